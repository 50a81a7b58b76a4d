"""What flash_attn_with_kvcache does before attention: checking, rotating, and appending to the cache.

If the lengths and page numbers can be read without a GPU sync or a graph break, a wrong one gets a clear error before
anything is written. Otherwise PyTorch's indexing refuses it.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _api, _arguments
from .._torch import as_int32, check, refuse_gradients


def _is_readable(tensor: Tensor) -> bool:
    return not torch.compiler.is_compiling() and tensor.is_cpu and type(tensor) is Tensor and tensor.numel() > 0


def check_inputs(q: Tensor, k_cache: Tensor, v_cache: Tensor, k: Any, v: Any, cos: Any, sin: Any) -> None:
    required, optional = {"q": q, "k_cache": k_cache, "v_cache": v_cache}, {"k": k, "v": v}
    check(required, **optional, rotary_cos=cos, rotary_sin=sin)
    refuse_gradients("flash_attn_with_kvcache", {**required, **optional, "rotary_cos": cos, "rotary_sin": sin})
    for name, tensor in {**required, **optional}.items():
        if tensor is not None and tensor.ndim != 4:
            raise ValueError(f"{name} has shape {list(tensor.shape)}, and must be [batch or pages, seq, heads, dim]")
    if (k is None) != (v is None) or (cos is None) != (sin is None):
        raise ValueError("k and v come as a pair, and so do rotary_cos and rotary_sin, but one was left out")
    if cos is not None and k is None:
        raise ValueError("rotary_cos and rotary_sin need k and v, which were left out")
    if k_cache.shape[:3] != v_cache.shape[:3]:
        raise ValueError(f"k_cache has shape {list(k_cache.shape)}, which differs from v_cache's {list(v_cache.shape)}")
    for name, new, cache in () if k is None else (("k", k, k_cache), ("v", v, v_cache)):
        wanted = [q.shape[0], k.shape[1], *cache.shape[2:]]
        if list(new.shape) != wanted:
            raise ValueError(f"{name} has shape {list(new.shape)}, and must be {wanted} for q and {name}_cache")
        if new.dtype != cache.dtype:
            raise TypeError(f"{name} has dtype {new.dtype}, and must have {name}_cache's {cache.dtype}")


def _for_each_sequence(name: str, given: Tensor, batch: int, rank: int = 1) -> Tensor:
    check({name: given})
    if given.ndim != rank or given.shape[0] != batch:
        raise ValueError(f"{name} has shape {list(given.shape)}, and must be [{batch}{', pages' * (rank - 1)}]")
    return as_int32(name, given)


def page_table(batch: int, cache_batch_idx: Tensor | None, block_table: Tensor | None) -> Tensor | None:
    """The call's block table, if any. `cache_batch_idx` becomes one in which each cache row is a page."""
    if cache_batch_idx is None:
        return None if block_table is None else _for_each_sequence("block_table", block_table, batch, 2)
    if block_table is not None:
        raise ValueError("cache_batch_idx and block_table were both given: choose the rows of block_table instead")
    return _for_each_sequence("cache_batch_idx", cache_batch_idx, batch)[:, None]


def lengths_before(cache_seqlens: int | Tensor | None, q: Tensor, capacity: int, new: int) -> Tensor:
    if isinstance(cache_seqlens, Tensor):
        lengths = _for_each_sequence("cache_seqlens", cache_seqlens, q.shape[0])
        known = lengths.tolist() if _is_readable(lengths) else []
    else:
        known = [
            capacity if cache_seqlens is None else _arguments.integer("cache_seqlens", cache_seqlens, 0, 2**31 - 1)
        ]
        lengths = torch.full(q.shape[:1], known[0], dtype=torch.int32, device=q.device)
    for length in known:
        if length < 0 or length + new > capacity:
            raise ValueError(f"cache_seqlens has {length}, and with {new} new keys a cache holds 0 to {capacity - new}")
    return lengths


def positions_from(starts: Tensor, count: int) -> Tensor:
    """The int64 [B, count] positions that count up from each of `starts`."""
    return starts[:, None] + torch.arange(count, device=starts.device)


def rotate(x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor, interleaved: bool) -> Tensor:
    """`positions` has the axes of x before its heads."""
    if cos.ndim != 2 or 2 * cos.shape[1] > x.shape[-1]:
        raise ValueError(f"cos has shape {list(cos.shape)}, and must be [positions, up to {x.shape[-1] // 2} pairs]")
    return _api.rope(x, cos, sin, positions=positions[..., None], interleaved=interleaved)


def append(caches: Sequence[Tensor], news: Sequence[Tensor], table: Tensor | None, positions: Tensor) -> None:
    page_count, page_size = caches[0].shape[:2]
    if table is None:
        table = torch.arange(positions.shape[0], device=positions.device)[:, None]
    pages, rows = table.gather(1, positions // page_size).long(), positions % page_size
    for page in pages.aminmax() if _is_readable(pages) else ():
        if not 0 <= int(page) < page_count:
            raise ValueError(f"the new keys belong in page or row {int(page)} of the caches, which have {page_count}")
    pages = pages.where(pages >= 0, page_count)  # A negative index would count from the end.
    for cache, new in zip(caches, news, strict=True):
        cache[pages, rows] = new
