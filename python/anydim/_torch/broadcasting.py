"""Maps PyTorch's SDPA, with its arbitrary leading axes, broadcasting and autocast, onto the library's [B, H, L, D]."""

import math
from typing import Any

import torch
from torch import Tensor

from .._calls import AttentionOptions
from . import attention_operators, check, dropout_seed
from .shortcut import try_directly


def _autocast(tensor: Any, dtype: torch.dtype) -> Any:
    is_eligible = tensor is not None and tensor.is_floating_point() and tensor.dtype != torch.float64
    return tensor.to(dtype) if is_eligible else tensor


def as_autocast_would(q: Tensor, k: Tensor, v: Tensor, mask: Any) -> list[Any]:
    kind = "cuda" if q.is_cuda else "cpu"
    if not torch.is_autocast_enabled(kind):
        return [q, k, v, mask]
    return [_autocast(tensor, torch.get_autocast_dtype(kind)) for tensor in (q, k, v, mask)]


def _shapes(q: Tensor, k: Tensor, v: Tensor) -> str:
    return f"query, key and value have shapes {list(q.shape)}, {list(k.shape)} and {list(v.shape)}"


def _with_rank(tensor: Tensor, rank: int) -> Tensor:
    return tensor if tensor.ndim == rank else tensor[(None,) * (rank - tensor.ndim)]


def _expanded(tensor: Tensor, leading: list[int]) -> Tensor:
    return tensor if list(tensor.shape[:-2]) == leading else tensor.expand(*leading, -1, -1)


def _broadcast(q: Tensor, k: Tensor, v: Tensor, enable_gqa: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Expands q, k and v, which have one rank, to the same batch axes, and k and v to the same number of heads."""
    leading = []
    for axis in range(q.ndim - 2):
        sizes = q.shape[axis], k.shape[axis], v.shape[axis]
        common = sizes[0] if sizes[0] != 1 else sizes[1] if sizes[1] != 1 else sizes[2]
        is_heads = axis == q.ndim - 3
        if is_heads and enable_gqa:
            common = sizes[0]
            if any(size != common and (size == 0 or common % size != 0) for size in sizes):
                raise ValueError(f"{_shapes(q, k, v)}: the heads of key and of value must divide those of query")
        elif any(size != 1 and size != common for size in sizes):
            hint = "; grouped heads need enable_gqa=True" if is_heads else ""
            raise ValueError(f"{_shapes(q, k, v)}, whose leading axes do not broadcast{hint}")
        leading.append(common)

    k_heads, v_heads = k.shape[-3], v.shape[-3]
    kv_heads = v_heads if k_heads == 1 else k_heads
    if v_heads != 1 and v_heads != kv_heads:
        kv_heads = math.lcm(int(k_heads), int(v_heads))
        k, v = k.repeat_interleave(kv_heads // k_heads, -3), v.repeat_interleave(kv_heads // v_heads, -3)
    shared = [*leading[:-1], kv_heads]
    return _expanded(q, leading), _expanded(k, shared), _expanded(v, shared)


def _attend_batches(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, options: AttentionOptions) -> Tensor:
    if q.ndim == 4:
        return attention_operators.attention_without_lse((q, k, v, mask, None, dropout_seed(options.dropout)), options)
    batches = q.shape[:-3]
    if mask is not None and any(size != 1 for size in mask.shape[:-3]):
        if mask.shape[:-3] != batches and mask.shape[-2] != 1 and q.shape[0] > 0:
            # Flattening the batch axes would materialize the broadcast mask at the size of the scores, so loop over the
            # first of them instead.
            masks = [mask.squeeze(0)] * q.shape[0] if mask.shape[0] == 1 else mask.unbind()
            parts = zip(q.unbind(), k.unbind(), v.unbind(), masks, strict=True)
            return torch.stack([_attend_batches(*part, options) for part in parts])
        mask = mask.expand(*batches, -1, -1, -1)
    q, k, v = q.flatten(0, -4), k.flatten(0, -4), v.flatten(0, -4)
    out = _attend_batches(q, k, v, None if mask is None else mask.flatten(0, -4), options)
    return out.reshape(*batches, *out.shape[1:])


def _needs_no_reshaping(q: Tensor, k: Tensor, v: Tensor, enable_gqa: bool) -> bool:
    shapes = q.shape, k.shape, v.shape
    if len(shapes[0]) != 4 or len(shapes[1]) != 4 or len(shapes[2]) != 4:
        return False
    (batch, heads, _, _), (k_batch, k_heads, _, _), (v_batch, v_heads, _, _) = shapes
    return batch == k_batch and batch == v_batch and k_heads == v_heads and (enable_gqa or heads == k_heads)


def _attend_as_given(q: Tensor, k: Tensor, v: Tensor, mask: Any, options: AttentionOptions, enable_gqa: bool) -> Any:
    """The fast path. None if the call needs dropout, autocast or reshaping, or has mismatched dtypes."""
    if (
        options.dropout
        or torch._C._is_any_autocast_enabled()
        or q.dtype != k.dtype
        or not _needs_no_reshaping(q, k, v, enable_gqa)
    ):
        return None
    return attention_operators.attend_without_lse(q, k, v, mask, None, None, options)


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, options: AttentionOptions, enable_gqa: bool) -> Tensor:
    out = try_directly(_attend_as_given, (q, k, v, mask), options, enable_gqa)
    if out is not None:
        return out
    check({"query": q, "key": k, "value": v}, attn_mask=mask)
    q, k, v, mask = as_autocast_would(q, k, v, mask)
    if q.dtype != k.dtype or q.dtype != v.dtype:
        raise TypeError(f"query, key and value have dtypes {q.dtype}, {k.dtype} and {v.dtype}, and must share one")
    if _needs_no_reshaping(q, k, v, enable_gqa):
        return _attend_batches(q, k, v, mask, options)
    if min(q.ndim, k.ndim, v.ndim) < 2:
        raise ValueError(f"{_shapes(q, k, v)}, and each must end in [seq, dim]")

    given_rank = max(q.ndim, k.ndim, v.ndim)
    rank = max(given_rank, 4)
    q, k, v = _broadcast(_with_rank(q, rank), _with_rank(k, rank), _with_rank(v, rank), enable_gqa)
    if mask is not None:
        scores = (*q.shape[:-1], k.shape[-2])[-given_rank:]
        if mask.ndim > given_rank or any(
            m != 1 and m != s for m, s in zip(mask.shape[::-1], scores[::-1], strict=False)
        ):
            raise ValueError(f"attn_mask has shape {list(mask.shape)}, which does not broadcast to {list(scores)}")
        mask = _with_rank(mask, rank)
    out = _attend_batches(q, k, v, mask, options)
    return out if given_rank == rank else out.reshape(out.shape[-given_rank:])
