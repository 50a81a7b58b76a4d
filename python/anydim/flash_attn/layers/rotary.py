"""Rotary position embedding with FlashAttention's arguments, on anydim.rope.

cos and sin are [positions, pairs], and rotate the first 2 * pairs elements of each head. In-place rotation is an
ordinary in-place operation to autograd, which therefore refuses it for a leaf that requires a gradient.
"""

import torch
from torch import Tensor

from ... import _api
from .._cache import positions_from, rotate


def rotate_half(x: Tensor, interleaved: bool = False) -> Tensor:
    """Each pair (a, b) becomes (-b, a)."""
    axis, halves = (-1, (-1, 2)) if interleaved else (-2, (2, -1))
    a, b = x.unflatten(-1, halves).unbind(axis)
    return torch.stack([-b, a], axis).flatten(-2)


def apply_rotary_emb_torch(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False) -> Tensor:
    """Rotates x of [B, L, H, D] by tables of [L, pairs] or [B, L, pairs]."""
    if 2 * cos.shape[-1] > x.shape[-1]:
        raise ValueError(f"cos has {cos.shape[-1]} pairs, and x has only {x.shape[-1]} elements in each head")
    x = x.to(torch.promote_types(x.dtype, cos.dtype))
    return _api.rope(x, cos.unsqueeze(-2), sin.unsqueeze(-2), interleaved=interleaved)


def _positions(x: Tensor, seqlen_offsets: int | Tensor, cu_seqlens: Tensor | None) -> Tensor:
    if x.ndim != (4 if cu_seqlens is None else 3):
        layout = "[batch, seq, heads, dim]" if cu_seqlens is None else "[tokens, heads, dim] with cu_seqlens"
        raise ValueError(f"x has shape {list(x.shape)}, and must be {layout}")
    if cu_seqlens is None:
        if isinstance(seqlen_offsets, Tensor):
            return positions_from(seqlen_offsets, x.shape[1])
        return torch.arange(seqlen_offsets, seqlen_offsets + x.shape[1], device=x.device)
    tokens = torch.arange(x.shape[0], device=x.device)
    sequences = torch.bucketize(tokens, cu_seqlens[1:-1].contiguous(), right=True)
    positions = tokens + (seqlen_offsets - cu_seqlens[:-1])[sequences]
    # Padding that no sequence owns may be longer than the tables.
    return positions.where((tokens >= cu_seqlens[0]) & (tokens < cu_seqlens[-1]), 0)


def apply_rotary_emb(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool = False,
    inplace: bool = False,
    seqlen_offsets: int | Tensor = 0,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
) -> Tensor:
    """Rotates x of [B, L, H, D], or with `cu_seqlens` a packed one of [tokens, H, D].

    Args:
        interleaved: The pairs are neighbours, and not half the rotated width apart.
        seqlen_offsets: A number or [B] integers: the position of each sequence's first token.
        max_seqlen: Not needed.
    """
    rotated = rotate(x, cos, sin, _positions(x, seqlen_offsets, cu_seqlens), interleaved)
    return x.copy_(rotated) if inplace else rotated


apply_rotary_emb_func = apply_rotary_emb


def apply_rotary_emb_qkv_(
    qkv: Tensor,
    cos: Tensor,
    sin: Tensor,
    cos_k: Tensor | None = None,
    sin_k: Tensor | None = None,
    interleaved: bool = False,
    seqlen_offsets: int | Tensor = 0,
    num_heads_q: int | None = None,
) -> Tensor:
    """Rotates q and k in place, in qkv of [B, L, 3, H, D], or with `num_heads_q` of [B, L, Hq + 2 * Hkv, D]."""
    places: list[int | slice]
    if qkv.ndim == 5 and qkv.shape[2] == 3:
        places = [0, 1]
    elif qkv.ndim == 4 and num_heads_q is not None and (qkv.shape[2] - num_heads_q) % 2 == 0:
        places = [slice(num_heads_q), slice(num_heads_q, (qkv.shape[2] + num_heads_q) // 2)]
    else:
        raise ValueError(
            f"qkv has shape {list(qkv.shape)}, and must be [batch, seq, 3, heads, dim], or "
            f"[batch, seq, num_heads_q + 2 * key heads, dim] with num_heads_q, which is {num_heads_q}"
        )
    k_tables = cos if cos_k is None else cos_k, sin if sin_k is None else sin_k
    for place, tables in zip(places, ((cos, sin), k_tables), strict=True):
        apply_rotary_emb(qkv[:, :, place], *tables, interleaved, True, seqlen_offsets)
    return qkv


def apply_rotary_emb_kv_(
    kv: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False, seqlen_offsets: int | Tensor = 0
) -> Tensor:
    """Rotates k in place, in kv of [B, L, 2, H, D]."""
    if kv.ndim != 5 or kv.shape[2] != 2:
        raise ValueError(f"kv has shape {list(kv.shape)}, and must be [batch, seq, 2, heads, dim]")
    apply_rotary_emb(kv[:, :, 0], cos, sin, interleaved, True, seqlen_offsets)
    return kv


class RotaryEmbedding(torch.nn.Module):
    """Keeps the tables for the first `dim` elements of each head: pair i turns by base ** (-2 * i / dim) a position.

    Its members have FlashAttention's names, since models read and override them. xPos (`scale_base`) is refused.
    """

    inv_freq: Tensor
    _cos_cached: Tensor
    _sin_cached: Tensor

    def __init__(
        self,
        dim: int,
        base: float = 10000.0,
        interleaved: bool = False,
        scale_base: float | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        super().__init__()
        if scale_base is not None:
            raise NotImplementedError(f"scale_base is {scale_base}, and anydim's RotaryEmbedding has no xPos")
        self.dim, self.base, self.interleaved = dim, float(base), interleaved
        self.scale = self.scale_base = None
        self.register_buffer("inv_freq", self._compute_inv_freq(device), persistent=False)
        self._seq_len_cached = 0
        self._cos_cached = self._sin_cached = torch.empty(0, dim // 2)

    def _compute_inv_freq(self, device: torch.device | str | None = None) -> Tensor:
        exponents = torch.arange(0, self.dim, 2, dtype=torch.float32, device=device) / self.dim
        return torch.pow(self.base, exponents).reciprocal()

    def _update_cos_sin_cache(
        self, seqlen: int, device: torch.device | None = None, dtype: torch.dtype | None = None
    ) -> None:
        table = self._cos_cached
        # Autograd cannot save a tensor that was made in inference mode.
        is_stale = not torch.compiler.is_compiling() and table.is_inference() and torch.is_grad_enabled()
        if seqlen <= self._seq_len_cached and (table.device, table.dtype) == (device, dtype) and not is_stale:
            return
        self._seq_len_cached = max(seqlen, self._seq_len_cached)
        # Casting a model to 16 bits rounds `inv_freq`, which would give large errors at late positions.
        frequencies = self.inv_freq if self.inv_freq.dtype == torch.float32 else self._compute_inv_freq(device)
        angles = torch.arange(self._seq_len_cached, device=device)[:, None] * frequencies.to(device)
        self._cos_cached, self._sin_cached = angles.cos().to(dtype), angles.sin().to(dtype)

    def forward(
        self,
        qkv: Tensor,
        kv: Tensor | None = None,
        seqlen_offset: int | Tensor = 0,
        max_seqlen: int | None = None,
        num_heads_q: int | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """Rotates in place as apply_rotary_emb_qkv_ does. With `kv`, the first argument is q, and both are returned.

        The tables grow as needed. For a `seqlen_offset` that is a tensor, `max_seqlen` says how far.
        """
        if max_seqlen is None:
            max_seqlen = 0 if isinstance(seqlen_offset, Tensor) else seqlen_offset + qkv.shape[1]
        self._update_cos_sin_cache(max_seqlen, qkv.device, qkv.dtype)
        cos, sin = self._cos_cached, self._sin_cached
        if kv is None:
            return apply_rotary_emb_qkv_(qkv, cos, sin, None, None, self.interleaved, seqlen_offset, num_heads_q)
        q = apply_rotary_emb(qkv, cos, sin, self.interleaved, True, seqlen_offset)
        return q, apply_rotary_emb_kv_(kv, cos, sin, self.interleaved, seqlen_offset)
