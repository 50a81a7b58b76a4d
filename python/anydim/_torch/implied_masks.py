"""Lazy boolean masks. Each carries a description of its pattern, and is materialized only if its elements are read."""

from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

# The metadata that models and torch.compile read from a tensor. These must not materialize the mask.
_QUESTIONS = """
    shape size ndim dim numel dtype device layout stride storage_offset untyped_storage requires_grad grad grad_fn
    _base _version _is_view is_leaf is_inference is_conj is_neg is_nested is_sparse is_mkldnn is_quantized is_meta
"""
_MEMBERS = [getattr(Tensor, name) for name in _QUESTIONS.split()]
_READS_NO_ELEMENT = {member if callable(member) else member.__get__ for member in _MEMBERS}


class Pattern(NamedTuple):
    """Which keys each query sees. The fields mean what the keywords of anydim.attention do."""

    causal: bool = False
    window: tuple[int, int] = (-1, -1)
    align: Literal["start", "end"] = "start"
    offset: int = 0
    kv_starts: Tensor | None = None
    kv_lengths: Tensor | None = None
    mask: Tensor | None = None  # [B, 1, 1, Lk]: padding that is not known to lie only at the ends.
    offsets: Tensor | None = None  # The cu_seqlens of sequences packed into all B * L tokens. They exclude padding.

    def elements(self, shape: tuple[int, ...], device: torch.device) -> Tensor:
        batch, _, queries, keys = shape
        key = torch.arange(keys, device=device)
        length = keys if self.kv_lengths is None else self.kv_lengths[:, None, None, None]
        position = torch.arange(queries, device=device)[:, None] + self.offset
        if self.align == "end":
            position = position + (length - queries)
        left, right = self.window[0], 0 if self.causal else self.window[1]
        keep = torch.ones(shape, dtype=torch.bool, device=device) & (key < length)
        if left >= 0:
            keep &= key >= position - left
        if right >= 0:
            keep &= key <= position + right
        if self.kv_starts is not None:
            keep &= key >= self.kv_starts[:, None, None, None]
        if self.mask is not None:
            keep &= self.mask
        if self.offsets is not None:
            owner = torch.bucketize(torch.arange(batch * keys, device=device), self.offsets, right=True)
            keep &= owner.view(batch, 1, keys, 1) == owner.view(batch, 1, 1, keys)
        return keep


class ImpliedMask(Tensor):
    """A tensor that stands for `pattern`. A PyTorch function that needs its elements gets the materialized mask."""

    pattern: Pattern
    elements: Tensor | None  # Set once it is materialized. The model may then change it, so `pattern` no longer holds.

    def spell_out(self) -> Tensor:
        if self.elements is None:
            self.elements = self.pattern.elements(tuple(self.shape), self.device)
        return self.elements

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if function in _READS_NO_ELEMENT:
            with torch._C.DisableTorchFunctionSubclass():
                return function(*arguments, **(keywords or {}))
        arguments, keywords = tree_map_only(cls, cls.spell_out, (arguments, keywords or {}))
        return function(*arguments, **keywords)


def implied_mask(shape: tuple[int, ...], device: Any, pattern: Pattern) -> ImpliedMask:
    mask = torch.ones((), dtype=torch.bool, device=device).expand(shape).as_subclass(ImpliedMask)
    mask.pattern, mask.elements = pattern, None
    return mask
