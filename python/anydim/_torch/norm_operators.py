"""The norms and their gradients, as operators. `kind` is "layer_norm" or "rms_norm"."""

from typing import Any

import torch
from torch import Tensor

from .. import _calls
from .batching import first, for_each, is_shared, with_rank
from .derivatives import Gradients, allocate_wanted, refuse_second_derivative
from .device import allocate, context_on
from .registry import define

_ARGUMENTS = "Tensor x, Tensor? weight, Tensor? bias, str kind, float eps"


def _allocate(x: Tensor, *_: Any) -> Tensor:
    return allocate(x, tuple(x.shape))


def normalize(x: Tensor, weight: Tensor | None, bias: Tensor | None, kind: str, eps: float) -> Tensor:
    out = _allocate(x)
    _calls.norm(context_on(x.device), kind, (x, weight, bias), out, eps)
    return out


def _allocate_gradients(wanted: list[bool], grad_out: Tensor, *arguments: Any) -> Gradients:
    return allocate_wanted(arguments[:3], wanted)


def _differentiate(wanted: list[bool], grad_out: Tensor, *arguments: Any) -> Gradients:
    *inputs, kind, eps = arguments
    gradients = allocate_wanted(inputs, wanted)
    _calls.norm_backward(context_on(grad_out.device), kind, inputs, eps, grad_out, gradients)
    return gradients


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.options = inputs[3:]


def _backward(ctx: Any, grad_out: Tensor) -> Any:
    return norm_backward(ctx.needs_input_grad[:3], grad_out, *ctx.saved_tensors, *ctx.options)


# Under vmap the examples are just more rows. But the library takes one weight and one bias for all rows, so per-example
# weights, biases and gradients are handled here, by PyTorch's operators in float32.


def _check_example(kind: str, x: Tensor, **vectors: Tensor | None) -> None:
    if x.ndim < 2:
        raise ValueError(f"{kind}: x has no axis, and needs one")
    for name, vector in vectors.items():
        if vector is not None and vector.shape[1:] != x.shape[-1:]:
            raise ValueError(f"{kind}: {name} has shape {list(vector.shape[1:])}, and must be {list(x.shape[-1:])}")


def _normalize_examples(count: int, x: Tensor, weight: Any, bias: Any, kind: str, eps: float) -> Any:
    _check_example(kind, x, weight=weight, bias=bias)
    if is_shared(weight, bias):
        return norm(x, first(weight), first(bias), kind, eps)
    out = norm(_widened(x), None, None, kind, eps)
    if weight is not None:
        out = out * with_rank(weight, x.ndim)
    return (out if bias is None else out + with_rank(bias, x.ndim)).to(x.dtype)


def _widened(x: Tensor) -> Tensor:
    """Converts 16-bit floats to float32. Other dtypes are left alone, so that the library still refuses them."""
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x


def _differentiate_examples(count: int, wanted: list[bool], grad_out: Tensor, *arguments: Any) -> Gradients:
    x, weight, bias, kind, eps = arguments
    grad_out = for_each(count, grad_out).float()

    def sum_rows(rows: Tensor, like: Tensor) -> Tensor:
        return rows.unsqueeze(1).flatten(1, -2).sum(1).to(like.dtype)

    grad_x = None
    if wanted[0]:
        weighted = grad_out if weight is None else grad_out * with_rank(weight, x.ndim)
        grad_x, _, _ = norm_backward([True, False, False], weighted, for_each(count, x), None, None, kind, eps)
    return (
        grad_x,
        sum_rows(grad_out * norm(x.float(), None, None, kind, eps), weight) if wanted[1] else None,
        sum_rows(grad_out, bias) if wanted[2] else None,
    )


norm = define(
    f"norm({_ARGUMENTS}) -> Tensor", normalize, _allocate, batch=_normalize_examples, backward=_backward, save=_save
)
norm_backward = define(
    f"norm_backward(bool[] wanted, Tensor grad_out, {_ARGUMENTS}) -> (Tensor, Tensor, Tensor)",
    _differentiate,
    _allocate_gradients,
    batch=_differentiate_examples,
    backward=refuse_second_derivative("a norm", "norm_backward"),
)
