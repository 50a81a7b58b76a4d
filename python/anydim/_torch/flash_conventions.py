"""Converts between the library's conventions and FlashAttention's, which PyTorch's flash operators share."""

from typing import Any

import torch
from torch import Tensor

from .. import _arguments


def heads_first(name: str, tensor: Tensor, is_packed: bool) -> Tensor:
    """A view as [B, H, L, D], of [B, L, H, D] or of a packed [L, H, D]."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} is of type {type(tensor).__name__}, and must be a PyTorch tensor")
    if tensor.ndim != (3 if is_packed else 4):
        layout = "[tokens, heads, dim]" if is_packed else "[batch or pages, seq, heads, dim]"
        raise ValueError(f"{name} has shape {list(tensor.shape)}, and must be {layout}")
    return (tensor[None] if is_packed else tensor).transpose(1, 2)


def heads_last(tensor: Tensor, is_packed: bool) -> Tensor:
    return tensor.transpose(1, 2).squeeze(0) if is_packed else tensor.transpose(1, 2)


def window_of(window_size: Any) -> tuple[int, int]:
    """Converts FlashAttention's `window_size`, in which any negative number means no bound, to (left, right)."""
    if isinstance(window_size, Tensor):
        window_size = window_size.tolist()
    if not isinstance(window_size, (tuple, list)) or len(window_size) != 2:
        raise TypeError(f"window_size is {window_size!r}, and must be a pair (left, right)")
    left, right = (_arguments.integer("window_size", x.item() if isinstance(x, Tensor) else x) for x in window_size)
    return max(left, -1), max(right, -1)


def flip_empty_rows(lse: Tensor, to: float) -> Tensor:
    """Gives rows with no key the lse `to`, which is -inf in the library and +inf in FlashAttention."""
    return torch.where(lse == -to, to, lse)
