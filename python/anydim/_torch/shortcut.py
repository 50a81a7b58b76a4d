"""The fast path: calls a kernel directly when PyTorch's dispatcher would have nothing to add.

Dispatching an operator that is written in Python takes many times as long as a small GEMM, and decoding makes such
calls in each layer.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor, is_grad_enabled
from torch._C import (
    _are_functorch_transforms_active,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch._C._autograd import _profiler_enabled
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.nn import Parameter

from .._calls import program
from .._library import native
from .device import contexts, empty_on_cpu

# True if no mode, transform, tracer or profiler is active, and each tensor is plain and needs no gradient, or is None.
# Sparse, nested and meta tensors are not tested for, since that would cost as much as the kernel. They have no address,
# so the kernel fails on them, and the ordinary path then handles them or raises a clear error.
_is_unwatched = native.Shortcut(
    plain_types=(Tensor, Parameter),
    watchers=(
        _is_torch_function_mode_enabled,
        _len_torch_dispatch_stack,
        _are_functorch_transforms_active,
        _is_tracing,
        _profiler_enabled,
    ),
    is_negated=Tensor.is_neg,
    is_grad_enabled=is_grad_enabled,
).allows


def try_directly(kernel: Callable[..., Tensor], tensors: tuple[Any, ...], *options: Any) -> Tensor | None:
    """kernel(*tensors, *options), or None where the caller must check its arguments and call the operator.

    Nothing has been checked yet, so the kernel must write only to tensors of its own.
    """
    if is_dynamo_compiling() or forward_ad._current_level >= 0 or not _is_unwatched(*tensors):
        return None
    try:
        return kernel(*tensors, *options)
    except (AttributeError, RuntimeError, TypeError, ValueError):
        return None


def try_product(a: Tensor, b: Tensor) -> Any:
    """As try_directly, for a @ b on the CPU, but all in C: a tiny torch.matmul takes only a microsecond."""
    if is_dynamo_compiling() or forward_ad._current_level >= 0 or not _is_unwatched(a, b):
        return None
    return contexts.cpu.multiply(a, b, empty_on_cpu, a.dtype)


def try_expression(text: str, operands: list[Any]) -> Any:
    """As try_product, for an expression whose operands are all row-major tensors of one dtype."""
    if is_dynamo_compiling() or forward_ad._current_level >= 0 or not _is_unwatched(*operands):
        return None
    first = operands[0]
    return contexts.cpu.evaluate(program(text), operands, empty_on_cpu, first.dtype) if first.is_cpu else None
