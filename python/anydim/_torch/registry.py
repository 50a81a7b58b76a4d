"""Declares operators to PyTorch, which is how autograd, torch.func, torch.compile and the profiler come to see them."""

from collections.abc import Callable
from typing import Any

import torch
from torch._compile import _disable_dynamo
from torch.utils import flop_counter

from . import batching, derivatives

_LIBRARY = torch.library.Library("anydim", "FRAGMENT")


def define(
    schema: str,
    kernel: Callable[..., Any],
    allocate: Callable[..., Any],
    *,
    batch: Callable[..., Any],
    backward: Callable[..., Any] | None = None,
    save: Callable[..., None] | None = None,
    flops: Callable[..., int] | None = None,
) -> Any:
    """An operator that returns new tensors.

    Args:
        allocate: The fake kernel: takes the kernel's arguments, and returns its results uninitialized.
        batch: Its rule under vmap, as `batching` describes.
        backward, save: Its gradients, as `derivatives` describes. Without them, it refuses a tensor that needs one.
        flops: Counts the arithmetic of its products, from the kernel's arguments.
    """
    name = _LIBRARY.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    operator = getattr(torch.ops.anydim, name).default
    _LIBRARY.impl(name, _disable_dynamo(kernel), "CompositeExplicitAutograd")
    _LIBRARY.impl(name, derivatives.autograd_kernel(operator, backward, save), "Autograd", with_keyset=True)
    torch.library.register_fake(operator, allocate, lib=_LIBRARY)
    torch.library.register_vmap(operator, batching.adapt(batch), lib=_LIBRARY)
    if flops:
        _count_flops(operator, flops)
    return operator


def define_writer(schema: str, kernel: Callable[..., None], flops: Callable[..., int] | None = None) -> Any:
    """An operator that writes into the arguments that its schema marks, returns nothing, and has no gradient."""
    name, _, signature = schema.partition("(")
    written = [argument.split()[-1] for argument in signature.split(",") if "!" in argument]
    torch.library.custom_op(f"anydim::{name}", kernel, mutates_args=written, schema=f"({signature} -> ()")
    operator = getattr(torch.ops.anydim, name).default
    if flops:
        _count_flops(operator, flops)
    return operator


def _count_flops(operator: Any, flops: Callable[..., int]) -> None:
    def formula(*arguments: Any, out_val: object = None) -> int:
        return flops(*arguments)

    # FlopCounterMode copies the registry when it is created, which may be before this module's lazy import. So also add
    # the formula to a live counter when it meets the operator.
    def count(mode: Any, _: object, types: Any, arguments: Any, keywords: Any) -> Any:
        mode.counter.flop_registry.setdefault(operator.overloadpacket, formula)
        return mode.__torch_dispatch__(operator, types, arguments, keywords)

    flop_counter.register_flop_formula(operator.overloadpacket, get_raw=True)(formula)
    torch.library.register_torch_dispatch(operator, flop_counter._FlopCounterMode, count, lib=_LIBRARY)
