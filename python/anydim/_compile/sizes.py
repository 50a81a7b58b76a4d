"""Sizes that may be symbolic. Nothing here adds a guard: two sizes are equal only if they are for every input."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import sympy  # type: ignore[import-untyped]
import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._sympy.printers import PythonPrinter

# An int, or a SymPy expression in expanded form, so that `==` recognises equal polynomials.
Size: TypeAlias = Any


@functools.lru_cache(maxsize=4096)
def _expanded(expression: sympy.Expr) -> Size:
    expression = sympy.expand(expression)
    return int(expression) if expression.is_Integer else expression


def size(value: Any) -> Size:
    """Converts an int, a SymInt or a SymPy expression to a Size."""
    if isinstance(value, torch.SymInt):
        # A SymInt such as n // 2 stays symbolic even when a guard fixes it at 0 or 1. Make it a constant, so that a
        # size of 1 is seen to broadcast.
        is_fixed = value.node.hint in (0, 1) and statically_known_true(value == value.node.hint)
        value = value.node.hint if is_fixed else value.node.expr
    return value if isinstance(value, int) else _expanded(value)


def is_symbolic(value: Any) -> bool:
    return isinstance(value, sympy.Expr)


def product(factors: Iterable[Size]) -> Size:
    return size(math.prod(factors))


@functools.lru_cache(maxsize=4096)
def quotient(dividend: Size, divisor: Size) -> Size | None:
    """None unless the division is exact for every input."""
    if isinstance(dividend, int) and isinstance(divisor, int):
        return dividend // divisor if divisor and dividend % divisor == 0 else None
    if dividend == divisor:
        return 1
    numerator, denominator = sympy.cancel(dividend / divisor).as_numer_denom()
    return size(numerator) if denominator == 1 else None


class Symbols:
    """The symbols that a graph's inputs define, and where to read each at run time."""

    def __init__(self, inputs: Sequence[Node]) -> None:
        # For each symbol: the input that defines it, and the method to call on that input, such as ("size", 2). The
        # method is () if the input is the SymInt itself.
        self.sources: dict[sympy.Symbol, tuple[Node, tuple[Any, ...]]] = {}
        self._examples: dict[sympy.Symbol, sympy.Integer] = {}
        for node in inputs:
            self._define(node.meta.get("val"), node)
        for node in inputs:
            value = node.meta.get("val")
            if isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested:
                for axis in range(value.ndim):
                    self._define(value.size(axis), node, "size", axis)
                    self._define(value.stride(axis), node, "stride", axis)

    def _define(self, value: Any, node: Node, *method: Any) -> None:
        if isinstance(value, torch.SymInt) and value.node.has_hint():
            symbol = size(value)
            if isinstance(symbol, sympy.Symbol) and symbol not in self.sources:
                self.sources[symbol] = node, method
                self._examples[symbol] = sympy.Integer(value.node.hint)

    def can_evaluate(self, sizes: Iterable[Size]) -> bool:
        """Whether all these sizes follow from the inputs' symbols. A data-dependent one does not."""
        return all(isinstance(each, int) or each.free_symbols <= self.sources.keys() for each in sizes)

    def example(self, value: Size) -> int:
        """The size's hint: its value for the traced inputs. It may guide a heuristic, but never a result."""
        return value if isinstance(value, int) else int(value.xreplace(self._examples))

    def evaluator(self, sizes: Sequence[Size]) -> Callable[..., tuple[int, ...]]:
        """A function from the symbols' values, in the order of `sources`, to those of `sizes`."""
        printer = PythonPrinter()
        results = "".join(f"{printer.doprint(each)}, " for each in sizes)
        function: Callable[..., tuple[int, ...]] = eval(
            f"lambda {', '.join(map(str, self.sources))}: ({results})", {"math": math, "torch": torch}
        )
        return function
