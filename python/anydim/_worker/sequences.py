"""PyTorch's ways to attend over sequences of different lengths: padded with a mask, in a loop, or by varlen_attn.

Each gets every advantage. Padded copies and masks are made ahead, keys are contiguous even where anydim reads pages,
and the results are put back into one tensor outside the timed call.
"""

from __future__ import annotations

import importlib
import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch

from .sdpa import sdpa_call, true_scale
from .task import Call, Pieces, RefusalError, Task, bind


def is_packed(task: Task) -> bool:
    return "q_offsets" in task.inputs


def by_sequence(task: Task, name: str, tensor: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Each sequence's [1, heads, tokens, dim] view of a tensor that is shaped like the operand of that name."""
    if not is_packed(task):
        return torch.split(tensor, 1)
    offsets = task.inputs["kv_offsets" if name in ("k", "v", "grad_k", "grad_v") else "q_offsets"]
    return torch.split(tensor, offsets.diff().tolist(), dim=2)


def copy_in(padded: torch.Tensor, views: tuple[torch.Tensor, ...]) -> None:
    for row, view in zip(padded.data, views, strict=True):
        row[:, : view.shape[2]] = view[0]


def visibility_options(task: Task, members: slice, queries: list[int], keys: list[int]) -> dict[str, Any]:
    """The cheapest options by which sequences of those lengths, padded on the right, see the right keys."""
    case, q = task.case, task.inputs["q"]
    mask = task.inputs.get("mask")
    if mask is not None and case["mask"] == "padding":
        mask = mask[members]
    shifts = [k - n if case["align"] == "end" else 0 for n, k in zip(queries, keys, strict=True)]
    is_plain = mask is None and case["window"] is None and not case["alibi"]
    if is_plain and case["causal"] and not any(shifts) and max(queries) > 1:
        return {"is_causal": True}  # which hides the padding too

    if len(set(zip(queries, keys, strict=True))) == 1:
        queries, keys, shifts = queries[:1], keys[:1], shifts[:1]
    varies_by_query = case["causal"] or case["window"] is not None or case["alibi"]
    rows, heads = max(queries) if varies_by_query else 1, q.shape[1] if case["alibi"] else 1
    batch = max(len(keys), 1 if mask is None else len(mask))
    task.require_memory("PyTorch's mask", (8.0 + 8.0 * heads) * batch * rows * max(keys))

    def per_sequence(values: list[int]) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.int32, device=q.device).view(-1, 1, 1, 1)

    key = torch.arange(max(keys), dtype=torch.int32, device=q.device)
    # A row of padding repeats the last true one, so that it has keys to see.
    query = torch.arange(rows, dtype=torch.int32, device=q.device).view(-1, 1).minimum(per_sequence(queries) - 1)
    ahead = key - (query + per_sequence(shifts))
    visible = key < per_sequence(keys)
    if case["causal"]:
        visible = visible & (ahead <= 0)
    if case["window"] is not None:
        visible = visible & (ahead.abs() <= case["window"])
    if mask is not None and mask.dtype == torch.bool:
        visible, mask = visible & mask, None
    if mask is None and not case["alibi"] and visible.all():
        return {}
    bias = q.new_zeros(()) if mask is None else mask
    if case["alibi"]:
        bias = bias - task.inputs["alibi_slopes"].view(-1, 1, 1) * ahead.abs()
    bias = torch.where(visible, bias, -math.inf)
    return {"attn_mask": bias.to(q.dtype) if q.is_cuda else bias}  # Only a CPU takes an f32 mask with 16-bit inputs.


class PaddedBatch:
    """Consecutive sequences in one call of scaled_dot_product_attention. One sequence alone needs no copy."""

    def __init__(self, task: Task, views: dict[str, tuple[torch.Tensor, ...]], members: slice) -> None:
        self.views = {name: each[members] for name, each in views.items()}
        self.copies: dict[str, torch.Tensor] = {}
        tensors = {name: self.stack(task, name, members) for name in views}
        queries, keys = ([view.shape[2] for view in self.views[name]] for name in "qk")
        options = visibility_options(task, members, queries, keys)
        self.heads = tensors["q"].shape[1]

        # With one query a sequence, the query heads of a GQA group can be the rows of one head. Its keys are then
        # read once, where enable_gqa reads them for each query head.
        kv_heads = tensors["k"].shape[1]
        self.is_folded = max(queries) == 1 and kv_heads < self.heads
        if self.is_folded:
            for holder, name in ((tensors, "q"), (tensors, "grad_out"), (options, "attn_mask")):
                if name in holder and holder[name].shape[1] > 1:
                    holder[name] = holder[name].unflatten(1, (kv_heads, -1)).squeeze(3)

        self.grad_out = tensors.get("grad_out")
        self.leaves = [tensors[name].detach().requires_grad_(self.grad_out is not None) for name in "qkv"]
        self.forward = sdpa_call(task, *self.leaves, **options)

    def stack(self, task: Task, name: str, members: slice) -> torch.Tensor:
        views = self.views[name]
        if len(views) == 1:
            return views[0]
        if not is_packed(task):
            return task.inputs[name][members]
        shape = (len(views), views[0].shape[1], max(view.shape[2] for view in views), views[0].shape[3])
        task.require_memory("a padded copy", math.prod(shape) * views[0].element_size())
        self.copies[name] = views[0].new_zeros(shape)
        copy_in(self.copies[name], views)
        return self.copies[name]

    def refresh(self, name: str) -> None:
        if name in self.copies:
            copy_in(self.copies[name], self.views[name])

    def unpad(self, name: str, result: torch.Tensor) -> list[torch.Tensor]:
        """Each sequence's part of a result that is shaped like the input of that name."""
        if self.is_folded and name == "q":
            result = result.reshape(len(result), self.heads, 1, -1)
        return [row[None, :, : view.shape[2]] for row, view in zip(result, self.views[name], strict=True)]


def in_batches(task: Task, bounds: list[int]) -> Call:
    """One padded SDPA call for each range of sequences between consecutive `bounds`."""
    views = {
        name: by_sequence(task, name, task.inputs[name]) for name in ("q", "k", "v", "grad_out") if name in task.inputs
    }
    batches = [PaddedBatch(task, views, slice(*pair)) for pair in pairwise(bounds)]
    is_backward = "grad_out" in views
    like = "qkv" if is_backward else "q"

    def refresh() -> None:
        for batch in batches:
            batch.refresh("grad_out" if is_backward else "q")

    def join(results: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return [
            torch.cat(
                [
                    piece
                    for batch, result in zip(batches, results[index :: len(like)], strict=True)
                    for piece in batch.unpad(name, result)
                ],
                dim=2 if is_packed(task) else 0,
            )
            for index, name in enumerate(like)
        ]

    task.refresh = refresh
    forwards = [batch.forward for batch in batches]
    if not is_backward:
        return lambda: Pieces([forward() for forward in forwards], join)
    outs, leaves = [forward() for forward in forwards], [leaf for batch in batches for leaf in batch.leaves]
    grad_outs = [batch.grad_out for batch in batches if batch.grad_out is not None]
    return lambda: Pieces(torch.autograd.grad(outs, leaves, grad_outs, retain_graph=True), join)


def build_padded(task: Task) -> Call:
    """Decoding sequences get a call of their own, or their one query would be padded to a prefill's many."""
    return in_batches(task, sorted({0, task.case["decoding"] or 0, task.case["batch"]}))


def build_loop(task: Task) -> Call:
    return in_batches(task, list(range(task.case["batch"] + 1)))


def build_varlen(task: Task) -> Call:
    case, q = task.case, task.inputs["q"]
    aligns_to_start = case["align"] == "start" and (case["causal"] or case["window"] is not None)
    if not q.is_cuda or q.dtype == torch.float32 or not is_packed(task):
        raise RefusalError("unsupported", "varlen_attn is for packed sequences in 16 bits on a GPU")
    if q.shape[3] % 8 or q.shape[3] > 256 or q.shape[3] != task.inputs["v"].shape[3]:
        raise RefusalError("unsupported", "varlen_attn takes one head dim, a multiple of 8 up to 256")
    if case["alibi"] or case["softcap"] is not None or aligns_to_start:
        raise RefusalError("unsupported", "varlen_attn has no ALiBi and no softcap, and aligns to the end")
    window = -1 if case["window"] is None else case["window"]
    options = {**true_scale(task), "window_size": (window, 0 if case["causal"] else window), "enable_gqa": True}
    is_backward = case["pass"] == "backward"
    leaves = [task.inputs[name][0].transpose(0, 1).detach().requires_grad_(is_backward) for name in "qkv"]
    arguments = (*leaves, task.inputs["q_offsets"], task.inputs["kv_offsets"], case["seq"], case["kv_seq"])
    try:
        forward = bind(importlib.import_module("torch.nn.attention.varlen").varlen_attn, arguments, options)
    except ImportError:
        raise RefusalError("unsupported", "this PyTorch has no varlen_attn") from None

    def join(results: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return [result.transpose(0, 1)[None] for result in results]

    if not is_backward:
        return lambda: Pieces([forward()], join)
    out, grad_out = forward(), task.inputs["grad_out"][0].transpose(0, 1)
    return lambda: Pieces(torch.autograd.grad(out, leaves, grad_out, retain_graph=True), join)


METHODS = {"padded": build_padded, "loop": build_loop, "varlen": build_varlen}


def build_fastest(task: Task) -> Call:
    """Times each method that takes the case, once for each visit to it, and builds the best."""
    if "method" not in task.notes:
        seconds, refusals = {}, []
        for name, build in METHODS.items():
            try:
                call = build(task)
            except RefusalError as refusal:
                refusals.append(refusal)
            else:
                seconds[name] = min(task.seconds_of(call) for _ in range(3))
        if not seconds:
            raise refusals[0]
        task.notes["method"] = min(seconds, key=seconds.__getitem__)
        task.refresh = None
    return METHODS[task.notes["method"]](task)
