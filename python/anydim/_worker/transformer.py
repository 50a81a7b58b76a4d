"""The encoder stack, by nn.TransformerEncoder or by the user's function of (x, weights, heads)."""

from __future__ import annotations

import math
import time
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .task import Call, RefusalError, Task

RELUS = (torch.relu, torch.relu_, torch.nn.functional.relu, torch.Tensor.relu, torch.Tensor.relu_)


class ReluRecorder(TorchFunctionMode):
    """Records the output of each ReLU. The float64 reference takes its ReLU masks from these in the backward pass."""

    def __init__(self) -> None:
        super().__init__()
        self.results: list[torch.Tensor] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in RELUS:
            self.results.append(result.detach())
        return result


def create_model(case: dict[str, Any], weights: dict[str, torch.Tensor]) -> torch.nn.Module:
    sizes = case["d_model"], case["heads"], case["ffn"]
    layer = torch.nn.TransformerEncoderLayer(*sizes, dropout=0.0, batch_first=True, device="meta")
    model = torch.nn.TransformerEncoder(layer, case["layers"], enable_nested_tensor=False)
    model.load_state_dict(weights, assign=True)
    return model


def seconds_with_fast_path(call: Call, enabled: bool) -> float:
    torch.backends.mha.set_fastpath_enabled(enabled)
    start = time.perf_counter()
    call().flatten()[0].item()  # which waits for a GPU
    return time.perf_counter() - start


def choose_path(call: Call) -> bool:
    """Whether the "fast path" for inference is faster. It keeps the scores in memory, so it may not be."""
    least = {True: math.inf, False: math.inf}
    for enabled in (True, False, False, True):
        least[enabled] = min(least[enabled], seconds_with_fast_path(call, enabled))
    return least[True] < least[False]


def inference(task: Task, forward: Call) -> Call:
    def call() -> Any:
        with torch.inference_mode():
            return forward()

    if task.function or task.mode == "compile":
        return call
    if "fast_path" not in task.notes:
        task.notes["fast_path"] = choose_path(call)

    def call_on_chosen_path() -> Any:
        torch.backends.mha.set_fastpath_enabled(task.notes["fast_path"])
        return call()

    return call_on_chosen_path


def with_autocast(task: Task, forward: Call) -> Call:
    x, dtype = task.inputs["x"], torch.float16 if task.case["dtype"] == "f16" else torch.bfloat16

    def call() -> Any:
        with torch.autocast(x.device.type, dtype):
            return forward().to(x.dtype)  # The fast path's result is in 16 bits.

    return call if task.case["amp"] else forward


def build(task: Task) -> Call:
    trains = task.case["pass"] == "backward"
    x = task.inputs["x"].detach().requires_grad_(trains)
    weights: dict[str, torch.Tensor] = {
        name: torch.nn.Parameter(tensor) for name, tensor in task.inputs.items() if name.startswith("layers.")
    }
    if task.function:
        forward = task.user_call(x, weights, task.case["heads"])
    else:
        forward = task.eager_or_compiled(create_model(task.case, weights).train(trains), x)
    forward = with_autocast(task, forward)
    if not trains:
        return inference(task, forward)

    wanted = [tensor for name, tensor in task.outputs.items() if name.endswith(".hidden")]
    recorder = ReluRecorder()
    with recorder if wanted else nullcontext():
        out = forward()
    if [each.numel() for each in recorder.results] != [each.numel() for each in wanted]:
        raise RefusalError("unsupported", "its gradients cannot be checked unless each layer calls torch.relu once")
    hidden = [got.reshape(like.shape).to(like.dtype) for got, like in zip(recorder.results, wanted, strict=True)]
    backward = partial(torch.autograd.grad, out, [x, *weights.values()], task.inputs["grad_out"], retain_graph=True)
    return (lambda: [*backward(), *(each.clone() for each in hidden)]) if wanted else backward
