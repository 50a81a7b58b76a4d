"""Attention, by scaled_dot_product_attention or by the user's function of (q, k, v)."""

from __future__ import annotations

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from . import sequences
from .sdpa import sdpa_call, true_scale
from .task import Call, RefusalError, Task

BACK_ENDS = {
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "math": SDPBackend.MATH,
}


def setting(mode: str) -> AbstractContextManager[Any]:
    """Forces the mode's SDPA back end. The worker enters it only once, since entering costs as much as a small call."""
    return sdpa_kernel(BACK_ENDS[mode]) if mode in BACK_ENDS else nullcontext()


def is_serving(task: Task) -> bool:
    """Whether the case has packed sequences or pages, for which PyTorch has several methods and no obvious one."""
    return sequences.is_packed(task) or task.case["page_size"] is not None


def tries_each_method(task: Task) -> bool:
    """Whether to time all of sequences.METHODS and keep the best. Not under torch.compile: a loop would recompile."""
    return is_serving(task) and task.mode not in (*sequences.METHODS, "compile")


def user_options(task: Task) -> dict[str, Any]:
    """The keywords for a user's kernel: the options that differ from their defaults, named as in anydim.attention."""
    case = task.case
    options: dict[str, Any] = true_scale(task)
    if "mask" in task.inputs:
        options["mask"] = task.inputs["mask"]
    if case["causal"]:
        options["causal"] = True
    if case["window"] is not None:
        options["window"] = (case["window"], case["window"])
    needs_positions = case["causal"] or case["window"] is not None or case["alibi"]
    if needs_positions and (case["seq"] != case["kv_seq"] or is_serving(task)):
        options["align"] = case["align"]
    if case["softcap"] is not None:
        options["softcap"] = case["softcap"]
    keys = ("block_table", "kv_lengths") if case["page_size"] else ("kv_offsets",)
    return options | {name: task.inputs[name] for name in ("q_offsets", *keys, "alibi_slopes") if name in task.inputs}


def aligns_to_end_unaided(task: Task) -> bool:
    """Whether SDPA runs `causal_lower_right` natively, as flash and efficient do. Others build a mask in each call."""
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

    task.require_memory("PyTorch's mask", 8.0 * queries * keys)
    visible = q.new_ones(1, 1, queries, keys, dtype=torch.bool).tril(last).triu(first)
    if mask is not None and mask.dtype == torch.bool:
        visible, mask = visible & mask, None
    bias = q.new_zeros(()) if mask is None else mask
    return {"attn_mask": torch.where(visible, bias, -math.inf)}


def build_user_kernel(task: Task) -> Call:
    names = ("q", "k_pool", "v_pool") if task.case["page_size"] else ("q", "k", "v")
    leaves, options = [task.leaf(task.inputs[name]) for name in names], user_options(task)
    if task.case["sinks"]:
        leaves.append(task.leaf(task.inputs["sinks"].view(-1, 1, 1)))  # as the lab shapes their gradient
        options["sinks"] = leaves[-1].view(-1)
    return task.differentiated(task.user_call(*leaves[:3], **options), leaves)


def build(task: Task) -> Call:
    if task.function:
        return build_user_kernel(task)
    if task.case["sinks"]:
        raise RefusalError("unsupported", "scaled_dot_product_attention has no sinks")
    if task.mode in sequences.METHODS:
        return sequences.METHODS[task.mode](task)
    if tries_each_method(task):
        return sequences.build_fastest(task)
    if is_serving(task) or task.case["alibi"]:
        return sequences.build_padded(task)
    q, k, v = leaves = [task.leaf(task.inputs[name]) for name in "qkv"]
    return task.differentiated(sdpa_call(task, q, k, v, **mask_options(task)), leaves)
