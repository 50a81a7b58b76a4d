"""The operations on PyTorch tensors. torch.compile traces this file, and stops at the operators."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .. import _calls
from . import attention_operators, expression_operators, norm_operators
from .device import check_place


def check(required: dict[str, Any], **optional: Any) -> None:
    """That these are dense tensors, on one device."""
    device = None
    for name, tensor in {**required, **optional}.items():
        if tensor is None and name in optional:
            continue
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} is of type {type(tensor).__name__}, and must be a PyTorch tensor")
        if tensor.is_nested or tensor.layout != torch.strided:
            raise TypeError(f"{name} is nested or sparse, and anydim takes only dense tensors")
        # PyTorch would silently take the tangent of a custom operator's result to be 0.
        if forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None:
            raise NotImplementedError(f"{name} has a tangent, and anydim has no forward-mode derivatives")
        if name == "out" and not torch.compiler.is_compiling() and tensor.is_neg():
            raise ValueError("out is a negated view, which cannot be written")
        device = device or tensor.device
        check_place(name, tensor, device)


def is_causal_bias(mask: object) -> bool:
    """Whether it is a tensor whose elements mean nothing. By name, since that class takes seconds to import."""
    return type(mask).__name__ == "CausalBias"


def _refuse_gradients(what: str, tensors: dict[str, Any]) -> None:
    if torch.is_grad_enabled():
        for name, tensor in tensors.items():
            if tensor is not None and tensor.requires_grad:
                raise ValueError(f"{name} requires a gradient, and {what} has none: detach it, or use torch.no_grad()")


def _lengths(kv_lengths: Tensor) -> Tensor:
    if kv_lengths.is_floating_point() or kv_lengths.is_complex() or kv_lengths.dtype == torch.bool:
        raise TypeError(f"kv_lengths has dtype {kv_lengths.dtype}, and must hold integers")
    return kv_lengths if kv_lengths.dtype == torch.int32 else kv_lengths.long().clamp(0, 2**31 - 1).int()


def dropout_seed(dropout: float, seed: int | None = None) -> Tensor | None:
    if dropout == 0:
        return None
    if seed is None:
        return torch.randint(2**62, (), device="cpu")
    return torch.full((), seed if seed < 2**63 else seed - 2**64, dtype=torch.int64, device="cpu")


def attention(
    arrays: _calls.Attention, options: _calls.AttentionOptions, seed: int | None, wants_lse: bool
) -> tuple[Tensor, Tensor | None]:
    q, k, v, out, _, mask, kv_lengths = arrays
    if isinstance(kv_lengths, (list, tuple)):
        kv_lengths = torch.tensor(kv_lengths, dtype=None if kv_lengths else torch.int32, device=q.device)
    check({"q": q, "k": k, "v": v}, mask=mask, kv_lengths=kv_lengths, out=out)
    if is_causal_bias(mask):
        raise TypeError("mask is a CausalBias: here that is said with causal and align")
    if kv_lengths is not None:
        kv_lengths = _lengths(kv_lengths)
    arguments = q, k, v, mask, kv_lengths, dropout_seed(options.dropout, seed), *options
    if out is None and not wants_lse:
        return attention_operators.attention_without_lse(*arguments), None
    if out is None:
        results: tuple[Tensor, Tensor] = attention_operators.attention(*arguments)
        return results
    _refuse_gradients("a call with out=", {"q": q, "k": k, "v": v, "mask": mask, "out": out})
    lse = q.new_empty(q.shape[:3], dtype=torch.float32)
    attention_operators.attention_into(out, lse, *arguments)
    return out, lse


def matmul(a: Tensor, b: Tensor, out: Tensor | None) -> Any:
    check({"a": a, "b": b}, out=out)
    if out is None:
        return expression_operators.matmul(a, b)
    _calls.product_shape(a, b, out)
    _refuse_gradients("a call with out=", {"a": a, "b": b, "out": out})
    expression_operators.evaluate_into(out, _calls.PRODUCT, [a, b])
    return out


def evaluate(text: str, operands: dict[str, Any], out: Tensor | None) -> Any:
    tensors = {name: x for name, x in operands.items() if not isinstance(x, float)}
    check(tensors, out=out)
    _refuse_gradients("a fused expression", {**tensors, "out": out})
    first: Any = next(iter(tensors.values()), out)
    inputs = [first.new_full((), x, dtype=torch.float32) if isinstance(x, float) else x for x in operands.values()]
    if out is None:
        dtypes = {x.dtype for x in tensors.values() if x.is_floating_point()}
        return expression_operators.evaluate(text, inputs, dtypes.pop() if len(dtypes) == 1 else torch.float32)
    expression_operators.evaluate_into(out, text, inputs)
    return out


def norm(kind: str, x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Any:
    check({"x": x}, weight=weight, bias=bias)
    return norm_operators.norm(x, weight, bias, kind, eps)
