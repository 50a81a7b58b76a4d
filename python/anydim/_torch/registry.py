"""Declares operators to PyTorch, which is how autograd, torch.compile and the profiler come to see them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

Gradients = list[torch.Tensor | None]


def define(
    schema: str,
    kernel: Callable[..., Any],
    allocate: Callable[..., Any],
    backward: Callable[..., Any] | None = None,
    save: Callable[..., None] | None = None,
) -> Any:
    """`allocate` takes the kernel's arguments, and gives its results unfilled: all that tracing needs."""
    name, _, signature = schema.partition("(")
    written = [argument.split()[-1] for argument in signature.partition(") ->")[0].split(",") if "!" in argument]
    operator = torch.library.custom_op(f"anydim::{name}", kernel, mutates_args=written, schema=f"({signature}")
    operator.register_fake(allocate)
    if backward:
        operator.register_autograd(backward, setup_context=save)
    return getattr(torch.ops.anydim, name).default


# An operator cannot return None, so one that computes gradients returns a list of those that are wanted.


def allocate_wanted(inputs: Sequence[Any], wanted: Sequence[bool]) -> list[torch.Tensor]:
    return [torch.empty_like(tensor) for tensor, is_wanted in zip(inputs, wanted, strict=True) if is_wanted]


def spread(gradients: Sequence[torch.Tensor], wanted: Sequence[bool]) -> Gradients:
    remaining = iter(gradients)
    return [next(remaining) if is_wanted else None for is_wanted in wanted]
