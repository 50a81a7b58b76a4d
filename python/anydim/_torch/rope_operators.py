"""Rotary position embedding and its gradients, as operators."""

from typing import Any

import torch
from torch import Tensor

from .. import _calls
from .batching import for_each, is_shared, with_rank
from .derivatives import Gradients
from .device import context_on
from .registry import define, define_writer

_ARGUMENTS = "Tensor x, Tensor cos, Tensor sin, Tensor? positions, bool interleaved, bool transposed"


def _allocate(x: Tensor, *_: Any) -> Tensor:
    return torch.empty_like(x)  # In x's order of axes, as PyTorch's element-wise operators would give it.


def _rotate_into(out: Tensor, x: Tensor, *arguments: Any) -> None:
    cos, sin, positions, interleaved, transposed = arguments
    _calls.rope(context_on(x.device), x, cos, sin, positions, interleaved, transposed, out)


def rotate(x: Tensor, *arguments: Any) -> Tensor:
    out = _allocate(x)
    _rotate_into(out, x, *arguments)
    return out


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, cos, sin, positions, ctx.interleaved, ctx.transposed = inputs
    ctx.save_for_backward(x if cos.requires_grad or sin.requires_grad else None, cos, sin, positions)


def _table_gradients(x: Tensor, grad: Tensor, table: Tensor, positions: Tensor | None, interleaved: bool) -> Any:
    """The gradients of cos and sin. The tables are seldom trained, so this uses PyTorch's operators."""
    width = table.shape[-1]
    pairs = width // 2 if width == x.shape[-1] else width
    # Each pair (i, j) gets an axis of its own.
    axis, halves = (-1, (pairs, 2)) if interleaved else (-2, (2, pairs))
    (x_i, x_j), (grad_i, grad_j) = (
        t.narrow(-1, 0, 2 * pairs).float().reshape(*t.shape[:-1], *halves).unbind(axis) for t in (x, grad)
    )
    gradients = []
    for of_i, of_j in (grad_i * x_i, grad_j * x_j), (-grad_i * x_j, grad_j * x_i):
        rows = of_i + of_j if width == pairs else torch.stack((of_i, of_j), axis).flatten(-2)
        if positions is None:
            gradients.append(rows.sum_to_size(table.shape))
        else:
            rows = rows.sum_to_size(*positions.shape, width).reshape(positions.numel(), width)
            gradients.append(rows.new_zeros(table.shape).index_add(0, positions.flatten(), rows))
    return gradients


def _backward(ctx: Any, grad: Tensor) -> Gradients:
    x, cos, sin, positions = ctx.saved_tensors
    grad_x = grad_cos = grad_sin = None
    if ctx.needs_input_grad[0]:
        grad_x = rope(grad, cos, sin, positions, ctx.interleaved, not ctx.transposed)
    if x is not None:
        # grad·(R x) is the loss for a rotation R, and x·(R grad) for its transpose.
        rotated, other = (grad, x) if ctx.transposed else (x, grad)
        grad_cos, grad_sin = _table_gradients(rotated, other, cos, positions, ctx.interleaved)
    return grad_x, grad_cos, grad_sin


def _rotate_examples(count: int, x: Tensor, cos: Tensor, sin: Tensor, positions: Any, *options: bool) -> Any:
    x = for_each(count, x)
    if positions is not None:
        if is_shared(cos, sin):
            return rope(x, cos[0], sin[0], with_rank(positions, x.ndim - 1), *options)
        # The library has one pair of tables, so each example's rows are picked here.
        rows = for_each(count, positions).reshape(count, -1, 1).long().expand(-1, -1, cos.shape[-1])
        cos, sin = (for_each(count, t).gather(1, rows).view(count, *positions.shape[1:], -1) for t in (cos, sin))
    cos, sin = (with_rank(for_each(count, table), x.ndim) for table in (cos, sin))
    return rope(x, cos, sin, None, *options)


rope = define(
    f"rope({_ARGUMENTS}) -> Tensor", rotate, _allocate, batch=_rotate_examples, backward=_backward, save=_save
)
rope_into = define_writer(f"rope_into(Tensor(a!) out, {_ARGUMENTS})", _rotate_into)
