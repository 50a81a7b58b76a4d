"""Layer norm and RMS norm in PyTorch."""

from __future__ import annotations

from functools import partial

import torch

from .task import Call, RefusalError, Task

EPSILON = 1e-5


def layer_norm(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.layer_norm(x, weight.shape, weight, bias, EPSILON)


def rms_norm(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.rms_norm(x, list(weight.shape), weight, EPSILON)


def build(task: Task) -> Call:
    is_backward = task.case["pass"] == "backward"
    inputs = [tensor.detach().requires_grad_(is_backward) for name, tensor in task.inputs.items() if name != "grad_out"]
    if task.function:
        forward = task.user_call(*inputs)
    else:
        forward = task.eager_or_compiled(layer_norm if task.case["kind"] == "layer" else rms_norm, *inputs)
    if not is_backward:
        return forward
    out = forward()
    if isinstance(out, torch.Tensor) and not out.requires_grad:
        raise RefusalError("unsupported", "the function's result does not take part in autograd")
    return partial(torch.autograd.grad, out, inputs, task.inputs["grad_out"], retain_graph=True)
