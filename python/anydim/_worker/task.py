"""What a workload's module is given, and what it gives back."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

# One run of an implementation. It returns the output, or a sequence of them in the workload's order.
Call = Callable[[], Any]


class RefusalError(Exception):
    """Ends a case with a status and a reason."""

    def __init__(self, status: str, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@dataclass
class Task:
    """One group of heads of one case, as a module's `build(task) -> Call` sees it."""

    case: dict[str, Any]
    inputs: dict[str, torch.Tensor]  # padded, if the case pads
    outputs: dict[str, torch.Tensor]  # for operations that can write into a tensor
    true_shapes: dict[str, list[int]]
    mode: str  # what follows "torch:"
    function: Callable[..., Any] | None  # the user's kernel
    headroom_bytes: float
    notes: dict[str, Any] = field(default_factory=dict)  # what a first `build` has found out, for the second

    def user_call(self, *arguments: Any, **keywords: Any) -> Call:
        """The user's kernel, bound to these arguments if it takes them."""
        assert self.function is not None
        try:
            signature = inspect.signature(self.function)
        except (TypeError, ValueError):  # a built-in function has none
            return partial(self.function, *arguments, **keywords)
        try:
            signature.bind(*arguments, **keywords)
        except TypeError as error:
            try:
                signature.bind_partial(**keywords)
            except TypeError:
                raise RefusalError("unsupported", f"the function does not take this case: {error}") from None
            raise
        return partial(self.function, *arguments, **keywords)

    def eager_or_compiled(self, function: Callable[..., Any], *arguments: Any) -> Call:
        """`function` on these arguments, through torch.compile if that is the mode."""
        return partial(torch.compile(function, dynamic=False) if self.mode == "compile" else function, *arguments)
