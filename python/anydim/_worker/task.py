"""What a workload's module is given, and what it gives back."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch

# One call of an implementation. It returns the output, or a sequence of them in the workload's order.
Call = Callable[[], Any]


@dataclass
class Pieces:
    """What a call returns if its results are padded or split. `join` makes the outputs of them, and is not timed."""

    tensors: Sequence[torch.Tensor]
    join: Callable[[Sequence[torch.Tensor]], list[torch.Tensor]]


class UserKernel(NamedTuple):
    function: Callable[..., Any] | None = None
    setup: Callable[..., Any] | None = None


class RefusalError(Exception):
    """Ends a case with a status and a reason."""

    def __init__(self, status: str, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def bind(function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Call:
    """functools.partial, except that a function that lacks one of the keywords makes the case "unsupported"."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # a built-in function has none
        return partial(function, *arguments, **keywords)
    try:
        signature.bind(*arguments, **keywords)
    except TypeError as error:
        try:
            signature.bind_partial(**keywords)
        except TypeError:
            raise RefusalError("unsupported", f"the function does not take this case: {error}") from None
        raise
    return partial(function, *arguments, **keywords)


@dataclass
class Task:
    """What a workload's `build(task) -> Call` is given: one case, or one group of its heads if it has several."""

    case: dict[str, Any]
    inputs: dict[str, torch.Tensor]  # padded, if the case pads
    outputs: dict[str, torch.Tensor]  # for operations that can write into a tensor
    true_shapes: dict[str, list[int]]
    mode: str  # what follows "torch:"
    function: Callable[..., Any] | None  # the user's kernel
    setup: Callable[..., Any] | None  # its set-up step, whose result it is given as `state`
    wait: Callable[[], None]  # for the device
    headroom_bytes: float
    notes: dict[str, Any] = field(default_factory=dict)  # what a first `build` has found out, for the second
    refresh: Callable[[], None] | None = None  # passes the input that the lab has changed on to the call's own copy

    def require_memory(self, what: str, needed_bytes: float) -> None:
        if needed_bytes > self.headroom_bytes:
            needed, free = needed_bytes / 1e9, self.headroom_bytes / 1e9
            raise RefusalError("out_of_memory", f"{what} needs {needed:.3g} GB of memory, and {free:.3g} GB is free")

    def seconds_of(self, call: Call) -> float:
        self.wait()
        start = time.perf_counter()
        call()
        self.wait()
        return time.perf_counter() - start

    def user_call(self, *arguments: Any, **keywords: Any) -> Call:
        """The user's kernel, bound to these arguments. The first time, its set-up step runs on them too."""
        assert self.function is not None
        if self.setup is None:
            return bind(self.function, arguments, keywords)
        if "state" not in self.notes:
            setup = bind(self.setup, arguments, keywords)
            self.notes["setup_seconds"] = self.seconds_of(lambda: self.notes.update(state=setup()))
        return bind(self.function, arguments, {**keywords, "state": self.notes["state"]})

    def leaf(self, tensor: torch.Tensor) -> torch.Tensor:
        """An input as an autograd leaf, which requires a gradient in a backward case."""
        return tensor.detach().requires_grad_(self.case["pass"] == "backward")

    def differentiated(self, forward: Call, leaves: list[torch.Tensor]) -> Call:
        """`forward` itself, or for a backward case the call that gives the leaves' gradients."""
        if self.case["pass"] != "backward":
            return forward
        out = forward()
        if isinstance(out, torch.Tensor) and not out.requires_grad:
            raise RefusalError("unsupported", "the function's result does not take part in autograd")
        return partial(torch.autograd.grad, out, leaves, self.inputs["grad_out"], retain_graph=True)

    def eager_or_compiled(self, function: Callable[..., Any], *arguments: Any) -> Call:
        """`function` on these arguments, through torch.compile if that is the mode."""
        return partial(torch.compile(function, dynamic=False) if self.mode == "compile" else function, *arguments)
