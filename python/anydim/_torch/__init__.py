"""The operations on PyTorch tensors.

Each tries the shortcut past the dispatcher first (shortcut.py). Failing that, it checks its arguments and calls an
operator of torch.ops.anydim. Dynamo traces through this file, and records those operators in its graph.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import is_batchedtensor, is_gradtrackingtensor
from torch.autograd import forward_ad
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts

from .. import _calls
from .._library import native
from . import (
    attention_operators,
    expression_operators,
    grouped_operators,
    linear_operators,
    norm_operators,
    rope_operators,
    softmax_operators,
)
from .derivatives import refuse_tangent
from .device import context_on
from .shortcut import try_directly, try_product
from .shortcut import try_expression as try_expression

_SAVE_EVERYTHING = functools.partial(create_selective_checkpoint_contexts, lambda *_, **__: CheckpointPolicy.MUST_SAVE)


def check(required: dict[str, Any], **optional: Any) -> None:
    """Checks that the arguments are dense tensors on one device. The optional ones may be None."""
    device = None
    for name, tensor in {**required, **optional}.items():
        if tensor is None and name in optional:
            continue
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} is of type {type(tensor).__name__}, and must be a PyTorch tensor")
        if tensor.is_nested or tensor.layout != torch.strided:
            raise TypeError(f"{name} is nested or sparse, and anydim takes only dense tensors")
        device = device or tensor.device
        if tensor.device != device:
            raise ValueError(f"{name} is on {tensor.device}, and the call's first tensor is on {device}")


def is_causal_bias(mask: object) -> bool:
    """Whether the mask is a CausalBias, which has no real elements. By name, since importing it takes seconds."""
    return type(mask).__name__ == "CausalBias"


def refuse_gradients(what: str, tensors: dict[str, Any]) -> None:
    if torch.is_grad_enabled():
        for name, tensor in tensors.items():
            if tensor is not None and tensor.requires_grad:
                raise ValueError(f"{name} requires a gradient, and {what} has none: detach it, or use torch.no_grad()")


def _check_writing(out: Tensor, /, **inputs: Tensor | None) -> None:
    """Refuses a call with `out=` under autograd or torch.func, since such a call has no derivative and no vmap rule."""
    tensors = {**inputs, "out": out}
    refuse_gradients("a call with out=", tensors)
    is_transformed = torch._C._are_functorch_transforms_active()
    for name, tensor in tensors.items():
        if is_transformed and tensor is not None and (is_batchedtensor(tensor) or is_gradtrackingtensor(tensor)):
            raise NotImplementedError(f"{name} is under a transform of torch.func, which allows no call with out=")
        if forward_ad._current_level >= 0:
            refuse_tangent(name, tensor)
    if not torch.compiler.is_compiling() and out.is_neg():
        raise ValueError("out is a negated view, which cannot be written")


def _listed(integers: Any, beside: Tensor) -> Any:
    """Converts a list of integers to a tensor on the device of `beside`. Anything else is returned as it is."""
    if isinstance(integers, (list, tuple)):
        return torch.tensor(integers, dtype=None if integers else torch.int32, device=beside.device)
    return integers


def _check_integers(name: str, tensor: Tensor) -> None:
    if tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool:
        raise TypeError(f"{name} has dtype {tensor.dtype}, and must hold integers")


def as_int32(name: str, tensor: Tensor) -> Tensor:
    """Converts integers to int32. They are clamped, so that an invalid value cannot wrap around into a valid one."""
    _check_integers(name, tensor)
    return tensor if tensor.dtype == torch.int32 else tensor.long().clamp(-(2**31), 2**31 - 1).int()


def _draw_seed() -> Tensor:
    return torch.randint(2**62, (), device="cpu")


def _draw_seed_once() -> Tensor:
    """Draws a seed that torch.compile must save. Under a memory budget it might redraw it for the backward pass."""
    if torch._functorch.config.activation_memory_budget == 0:
        raise NotImplementedError("attention: an activation_memory_budget of 0 leaves no room for dropout's seed")
    seed: Tensor = checkpoint(_draw_seed, use_reentrant=False, context_fn=_SAVE_EVERYTHING)
    return seed


def dropout_seed(dropout: float, seed: int | None = None) -> Tensor | None:
    if dropout == 0:
        return None
    if seed is None:
        return _draw_seed_once() if torch.compiler.is_dynamo_compiling() and torch.is_grad_enabled() else _draw_seed()
    return torch.full((), seed if seed < 2**63 else seed - 2**64, dtype=torch.int64, device="cpu")


def _checked_attention(problem: _calls.Problem) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """Checks a problem's tensors. Returns the operator's arguments from q to the seed, and its trailing extras."""
    (q, k, v, out, _, mask, kv_lengths, *extras), options, seed = problem
    check({"q": q, "k": k, "v": v}, mask=mask, out=out)
    if is_causal_bias(mask):
        raise TypeError("mask is a CausalBias: here that is said with causal and align")
    if kv_lengths is not None:
        kv_lengths = _checked_beside(q, "kv_lengths", kv_lengths)
    for index, extra in enumerate(extras):
        if extra is not None:
            extras[index] = _checked_beside(q, _calls.EXTRAS[index], extra)
    return (q, k, v, mask, kv_lengths, dropout_seed(options.dropout, seed)), tuple(extras)


def _checked_beside(q: Tensor, name: str, given: Any) -> Tensor:
    holds_integers = name in _calls.INTEGER_ARRAYS
    tensor: Tensor = _listed(given, q) if holds_integers else given
    check({"q": q, name: tensor})
    return as_int32(name, tensor) if holds_integers else tensor


def attention(problem: _calls.Problem, wants_lse: bool) -> tuple[Tensor, Any]:
    (q, k, v, out, _, mask, kv_lengths, *given_extras), options, _ = problem
    is_simple = out is None and not wants_lse
    if is_simple and not options.dropout:
        given = q, k, v, mask, kv_lengths, None, *given_extras
        result = try_directly(attention_operators.attend_without_lse, given, options)
        if result is not None:
            return result, None
    tensors, extras = _checked_attention(problem)
    if is_simple:
        return attention_operators.attention_without_lse(tensors, options, extras), None
    if out is None:
        results: tuple[Tensor, Tensor] = attention_operators.attention(*tensors, *options, *extras)
        return results
    named_extras = dict(zip(_calls.EXTRAS, extras, strict=False))
    _check_writing(out, q=q, k=k, v=v, mask=mask, kv_lengths=tensors[4], **named_extras)
    lse = q.new_empty(q.shape[:3], dtype=torch.float32)
    attention_operators.attention_into(out, lse, *tensors, *options, *extras)
    return out, lse


def grouped_attention(problems: Sequence[_calls.Problem], wants_lse: bool) -> tuple[list[Tensor], list[Tensor]]:
    members = []
    for problem in problems:
        check({"the first q": problems[0][0][0], "q": problem[0][0]})
        tensors, extras = _checked_attention(problem)
        members.append((*tensors, *problem[1], *extras))
    results = grouped_operators.attend(members)
    return results[0::2], results[1::2]


def matmul(a: Tensor, b: Tensor, out: Tensor | None) -> Any:
    if out is None and (product := try_product(a, b)) is not None:
        return product
    if out is None and (product := try_directly(expression_operators.multiply, (a, b))) is not None:
        return product
    check({"a": a, "b": b}, out=out)
    if out is None:
        return expression_operators.matmul(a, b)
    _calls.product_shape(a, b, out)
    _check_writing(out, a=a, b=b)
    expression_operators.evaluate_into(out, _calls.PRODUCT, [a, b])
    return out


def linear(x: Tensor, weight: Tensor | _calls.Packed, bias: Tensor | None) -> Any:
    if isinstance(weight, _calls.Packed):
        if (out := try_directly(linear_operators.project, (x, bias), weight)) is not None:
            return out
        check({"x": x}, bias=bias)
        refuse_gradients("a call with packed weights", {"x": x, "bias": bias})
        return linear_operators.packed_linear(x, bias, weight._key)
    if (out := try_directly(linear_operators.project, (x, bias, weight))) is not None:
        return out
    check({"x": x, "weight": weight}, bias=bias)
    return linear_operators.linear(x, bias, weight)


def prepare_to_pack(weight: Tensor) -> tuple[native.Context, Tensor]:
    check({"weight": weight})
    if torch._C._are_functorch_transforms_active():
        raise NotImplementedError("pack_weights cannot run under a transform of torch.func: pack the weight before")
    weight = weight.detach().resolve_neg()
    # A checkpoint that is mapped into memory may lie at any address.
    return context_on(weight.device), weight.clone() if weight.data_ptr() % weight.itemsize else weight


def _as_tensors(operands: Iterable[Any], beside: Any) -> list[Tensor]:
    # torch.compile turns a number into an input of its graph only if it meets a tensor in arithmetic.
    return [beside.new_ones((), dtype=torch.float32) * x if isinstance(x, float) else x for x in operands]


def _shared_float(tensors: Iterable[Tensor]) -> torch.dtype:
    dtypes = {x.dtype for x in tensors if x.dtype.is_floating_point}
    return dtypes.pop() if len(dtypes) == 1 else torch.float32


def evaluate(text: str, operands: dict[str, Any], out: Tensor | None) -> Any:
    tensors = {name: x for name, x in operands.items() if not isinstance(x, float)}
    first = next(iter(tensors.values()), out)

    def directly(*given: Tensor) -> Tensor:
        return expression_operators.compute_directly(text, _as_tensors(operands.values(), first), _shared_float(given))

    if out is None and (result := try_directly(directly, tuple(tensors.values()))) is not None:
        return result
    check(tensors, out=out)
    refuse_gradients("a fused expression", {**tensors, "out": out})
    inputs = _as_tensors(operands.values(), first)
    if out is None:
        return expression_operators.evaluate(text, inputs, _shared_float(tensors.values()))
    _check_writing(out, **tensors)
    expression_operators.evaluate_into(out, text, inputs)
    return out


def norm(kind: str, x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Any:
    if (out := try_directly(norm_operators.normalize, (x, weight, bias), kind, eps)) is not None:
        return out
    check({"x": x}, weight=weight, bias=bias)
    return norm_operators.norm(x, weight, bias, kind, eps)


def softmax(x: Tensor, axis: int) -> Any:
    if (out := try_directly(softmax_operators.normalize, (x,), axis)) is not None:
        return out
    check({"x": x})
    return softmax_operators.softmax(x, axis)


def rope(x: Tensor, cos: Tensor, sin: Tensor, positions: Any, interleaved: bool, out: Tensor | None) -> Any:
    positions = _listed(positions, x)
    if out is None:
        rotated = try_directly(rope_operators.rotate, (x, cos, sin, positions), interleaved, False)
        if rotated is not None:
            return rotated
    check({"x": x, "cos": cos, "sin": sin}, positions=positions, out=out)
    if positions is not None and positions.dtype not in (torch.int32, torch.int64):
        _check_integers("positions", positions)
        positions = positions.long()
    arguments = x, cos, sin, positions, interleaved, False
    if out is None:
        return rope_operators.rope(*arguments)
    _check_writing(out, x=x, cos=cos, sin=sin, positions=positions)
    rope_operators.rope_into(out, *arguments)
    return out
