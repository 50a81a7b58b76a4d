"""Attention, by scaled_dot_product_attention or by the user's function of (q, k, v)."""

from __future__ import annotations

import math
import warnings
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from .task import Call, RefusalError, Task

BACK_ENDS = {
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "math": SDPBackend.MATH,
}


def setting(mode: str) -> AbstractContextManager[Any]:
    """Forces the mode's back end. It is entered once for the process: entering costs as much as a small call."""
    return sdpa_kernel(BACK_ENDS[mode]) if mode in BACK_ENDS else nullcontext()


def true_scale(task: Task) -> dict[str, float]:
    dim = task.true_shapes["q"][-1]
    return {} if dim == task.inputs["q"].shape[-1] else {"scale": 1 / math.sqrt(dim)}


def user_options(task: Task) -> dict[str, Any]:
    """The options that are off their defaults, named as in anydim.attention."""
    case = task.case
    options: dict[str, Any] = true_scale(task)
    if "mask" in task.inputs:
        options["mask"] = task.inputs["mask"]
    if case["causal"]:
        options["causal"] = True
    if case["window"] is not None:
        options["window"] = (case["window"], case["window"])
    if ("causal" in options or "window" in options) and case["seq"] != case["kv_seq"]:
        options["align"] = case["align"]
    if case["softcap"] is not None:
        options["softcap"] = case["softcap"]
    return options


def require_memory(task: Task, what: str, needed_bytes: float) -> None:
    if needed_bytes > task.headroom_bytes:
        reason = f"{what} needs {needed_bytes / 1e9:.3g} GB of memory, and {task.headroom_bytes / 1e9:.3g} GB is free"
        raise RefusalError("out_of_memory", reason)


def aligns_to_end_unaided(task: Task) -> bool:
    """Two of a GPU's back ends need no tensor for `causal_lower_right`. For the others it makes one in each call."""
    q, k, v = (task.inputs[name] for name in "qkv")
    cuda = torch.backends.cuda
    call = cuda.SDPAParams(q, k, v, None, 0.0, False, q.shape[1] != k.shape[1])
    return q.is_cuda and (cuda.can_use_flash_attention(call) or cuda.can_use_efficient_attention(call))


def mask_options(task: Task) -> dict[str, Any]:
    """PyTorch's cheapest way to say which keys each query sees. Any mask is built once, and not in each call."""
    case, mask, q = task.case, task.inputs.get("mask"), task.inputs["q"]
    queries, keys = case["seq"], case["kv_seq"]
    position = keys - queries if case["align"] == "end" else 0
    first, last = -queries, keys  # of the keys that the first query sees
    if case["window"] is not None:
        first, last = position - case["window"], position + case["window"]
    if case["causal"]:
        last = position
    hides_earlier, hides_later = first > 1 - queries, last < keys - 1
    if mask is None and not hides_earlier and (last == 0 or not hides_later):
        return {"is_causal": hides_later}
    if mask is not None and not hides_earlier and not hides_later:
        return {"attn_mask": mask}

    if mask is None and not hides_earlier and last == keys - queries > 0 and aligns_to_end_unaided(task):
        from torch.nn.attention.bias import causal_lower_right  # slow to import

        return {"attn_mask": causal_lower_right(queries, keys)}

    require_memory(task, "PyTorch's mask", 8.0 * queries * keys)
    visible = q.new_ones(1, 1, queries, keys, dtype=torch.bool).tril(last).triu(first)
    if mask is not None and mask.dtype == torch.bool:
        visible, mask = visible & mask, None
    bias = q.new_zeros(()) if mask is None else mask
    return {"attn_mask": torch.where(visible, bias, -math.inf)}


def torch_forward(task: Task, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> Call:
    if task.case["softcap"] is not None:
        raise RefusalError("unsupported", "scaled_dot_product_attention has no softcap")
    options: dict[str, Any] = {**mask_options(task), **true_scale(task)}
    if q.shape[1] != k.shape[1]:
        options["enable_gqa"] = True
    is_implicit = type(options.get("attn_mask")).__name__ == "CausalBias"
    plain_options = {**options, "attn_mask": None} if is_implicit else options
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            choice = torch._fused_sdp_choice(q, k, v, **plain_options)
        except RuntimeError:
            choice = SDPBackend.ERROR.value
    if choice == SDPBackend.ERROR.value:
        raise RefusalError("unsupported", f"PyTorch's {task.mode} back end does not take this case on this device")
    if choice == SDPBackend.MATH.value:
        # It holds the scores, the weights and a mask of them, and computes in f32 whatever the inputs.
        require_memory(task, "PyTorch's math back end", 10.0 * math.prod(q.shape[:3]) * k.shape[2])
    return task.eager_or_compiled(partial(torch.nn.functional.scaled_dot_product_attention, **options), q, k, v)


def build(task: Task) -> Call:
    is_backward = task.case["pass"] == "backward"
    q, k, v = inputs = [task.inputs[name].detach().requires_grad_(is_backward) for name in "qkv"]
    forward = task.user_call(q, k, v, **user_options(task)) if task.function else torch_forward(task, q, k, v)
    if not is_backward:
        return forward
    out = forward()
    if isinstance(out, torch.Tensor) and not out.requires_grad:
        raise RefusalError("unsupported", "the function's result does not take part in autograd")
    return partial(torch.autograd.grad, out, inputs, task.inputs["grad_out"], retain_graph=True)
