"""Expressions and the matrix product, as operators."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _calls
from .batching import one_by_one, with_rank
from .derivatives import Gradients
from .device import allocate, context_on, dtype_name
from .registry import define, define_writer


def _evaluate_into(out: Tensor, text: str, operands: list[Tensor]) -> None:
    _calls.evaluate(context_on(out.device), text, operands, out)


def _outline(tensor: Tensor) -> _calls.Description:
    """A tensor's dtype and shape, without data. The library takes no SymInts, so int() specializes a graph on them."""
    return _calls.Description(0, dtype_name(tensor.dtype), tuple(map(int, tensor.shape)), (0,) * tensor.ndim, "cpu")


def _allocate_shaped(text: str, operands: Sequence[Tensor], dtype: torch.dtype, shape: tuple[int, ...]) -> Tensor:
    followed = _calls.layout_to_follow(text, shape, ((x.shape, x.stride()) for x in operands))
    if followed is None:
        return operands[0].new_empty(shape, dtype=dtype)
    return torch.empty_like(operands[followed], dtype=dtype)


def _allocate_result(text: str, operands: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
    return _allocate_shaped(text, operands, dtype, _calls.program(text).result_shape([_outline(x) for x in operands]))


def compute(text: str, operands: list[Tensor], dtype: torch.dtype) -> Tensor:
    out = _allocate_result(text, operands, dtype)
    _evaluate_into(out, text, operands)
    return out


def compute_directly(text: str, operands: list[Tensor], dtype: torch.dtype) -> Tensor:
    """As `compute`, for the shortcut: its tensors are real, so the extension can read their shapes itself."""
    out = _allocate_shaped(text, operands, dtype, _calls.program(text).result_shape(operands))
    _evaluate_into(out, text, operands)
    return out


def _allocate_product(a: Tensor, b: Tensor) -> Tensor:
    return allocate(a, _calls.product_shape(a, b))


def multiply(a: Tensor, b: Tensor) -> Tensor:
    out = _allocate_product(a, b)
    _evaluate_into(out, _calls.PRODUCT, [a, b])
    return out


def _save_sides(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _summed_product(left: Tensor, right: Tensor, shape: torch.Size) -> Tensor:
    """left @ right, summed over the leading axes along which `shape` was broadcast.

    Where it pays, those axes are folded into the GEMM's k, so that the gradient of a shared weight is not stored once
    for each batch. Folding may copy both sides, so it is skipped if they are much larger than the products.
    """
    rank = max(left.ndim, right.ndim)
    left, right = (side.view((1,) * (rank - side.ndim) + side.shape) for side in (left, right))
    sizes = (1,) * (rank - len(shape)) + tuple(shape)
    summed = [axis for axis in range(rank - 2) if sizes[axis] == 1 and left.shape[axis] != 1]
    kept = [axis for axis in range(rank - 2) if axis not in summed]
    (rows, inner), columns = left.shape[-2:], right.shape[-1]
    if summed and (not kept or inner * (rows + columns) < 2 * rows * columns):
        order, length = (*kept, *summed, rank - 2, rank - 1), inner * math.prod(left.shape[axis] for axis in summed)
        left, right = (
            side.permute(order).reshape(*(side.shape[axis] for axis in kept), length, side.shape[-1])
            for side in (left.transpose(-1, -2), right)
        )
        return matmul(left.transpose(-1, -2), right).reshape(shape)  # type: ignore[no-any-return]
    return matmul(left, right).sum_to_size(shape)  # type: ignore[no-any-return]


def _product_backward(ctx: Any, grad: Tensor) -> Gradients:
    given_a, given_b = a, b = ctx.saved_tensors
    if b.ndim == 1:
        b, grad = b[:, None], grad.unsqueeze(-1)
    if a.ndim == 1:
        a, grad = a[None], grad.unsqueeze(-2)
    wants_a, wants_b = ctx.needs_input_grad[:2]
    return (
        _summed_product(grad, b.mT, a.shape).reshape(given_a.shape) if wants_a else None,
        _summed_product(a.mT, grad, b.shape).reshape(given_b.shape) if wants_b else None,
    )


def multiply_examples(count: int, a: Tensor, b: Tensor) -> Tensor:
    shape = _calls.product_shape(a[0], b[0])
    a, b = a if a.ndim > 2 else a[:, None], b if b.ndim > 2 else b[..., None]
    rank = max(a.ndim, b.ndim)
    return matmul(with_rank(a, rank), with_rank(b, rank)).reshape(count, *shape)  # type: ignore[no-any-return]


def _evaluate_examples(count: int, text: str, operands: list[Tensor], dtype: torch.dtype) -> Any:
    if "@" in text:  # A side of it may be a vector, which another axis would turn into a matrix.
        return one_by_one(evaluate, count, text, operands, dtype)
    rank = max(x.ndim for x in operands)
    return evaluate(text, [with_rank(x, rank) for x in operands], dtype)


def _product_flops(a: Tensor, b: Tensor) -> int:
    return 2 * math.prod(_calls.product_shape(a, b)) * a.shape[-1]


evaluate = define(
    "evaluate(str text, Tensor[] operands, ScalarType dtype) -> Tensor",
    compute,
    _allocate_result,
    batch=_evaluate_examples,
)
evaluate_into = define_writer(
    "evaluate_into(Tensor(a!) out, str text, Tensor[] operands)",
    _evaluate_into,
    flops=lambda out, text, operands: _product_flops(*operands) if text == _calls.PRODUCT else 0,
)
matmul = define(
    "matmul(Tensor a, Tensor b) -> Tensor",
    multiply,
    _allocate_product,
    batch=multiply_examples,
    backward=_product_backward,
    save=_save_sides,
    flops=_product_flops,
)
