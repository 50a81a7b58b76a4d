"""The IR that the passes rewrite: a list of ops, each a call of the library or a fallback to PyTorch."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch.fx import Node

from .._library import native
from .layout import Buffer, Ref

_OPERAND = re.compile(r"\bx(\d+)")

PRODUCT = None  # The operand of a GEMM's epilogue that stands for the matrix product.


class Formula(NamedTuple):
    """Text in the library's expression language. Its operands are x0, x1 and so on, in order of first appearance."""

    text: str
    operands: tuple[Any, ...] = ()  # Each is PRODUCT, or a Ref with the shape of the result.

    @staticmethod
    def of(operand: Ref | None) -> "Formula":
        return Formula("x0", (operand,))

    @staticmethod
    def apply(template: str, *arguments: "Formula | Ref") -> "Formula":
        """The formula `template`, with argument i substituted for each xi."""
        return Formula(template, arguments).substituted(lambda x: x if isinstance(x, Formula) else Formula.of(x))

    def substituted(self, replacement: Callable[[Any], "Formula"]) -> "Formula":
        """Replaces each operand by the formula that `replacement` gives for it, and renumbers the operands."""
        parts = [replacement(operand) for operand in self.operands]
        numbers: dict[Any, int] = {}

        def insert(place: re.Match[str]) -> str:
            part = parts[int(place[1])]
            text = _OPERAND.sub(lambda x: f"x{numbers.setdefault(part.operands[int(x[1])], len(numbers))}", part.text)
            return f"({text})" if place[0] != self.text and not _is_atom(text) else text

        text = _OPERAND.sub(insert, self.text)
        return Formula(text, tuple(numbers))

    def fits_one_kernel(self) -> bool:
        return _kernel_count(self.text) == 1


def _is_atom(text: str) -> bool:
    return re.fullmatch(r"[\w.]+|\w+\([^()]*\)", text) is not None


@functools.lru_cache(maxsize=1024)
def _kernel_count(text: str) -> int | None:
    try:
        return native.Expression(text).kernel_count
    except (ValueError, NotImplementedError):  # It exceeds a limit of the language, such as length or depth.
        return None


@dataclass(eq=False)
class Call:
    """A call of the library. The keys of `reads`, `writes` and `options` are field names of its C struct."""

    operation: str
    reads: dict[str, Ref]
    writes: dict[str, Ref]
    options: dict[str, Any] = field(default_factory=dict)
    formula: Formula | None = None  # What `evaluate` computes, or the epilogue of a GEMM.

    @property
    def out(self) -> Ref:
        """The main result."""
        return next(iter(self.writes.values()))

    @property
    def operands(self) -> list[Ref]:
        return [operand for operand in self.formula.operands if operand is not PRODUCT] if self.formula else []

    def refs_to(self, buffer: Buffer) -> list[Ref]:
        return [ref for ref in (*self.reads.values(), *self.operands, *self.writes.values()) if ref.buffer is buffer]

    def replace(self, buffer: Buffer, replacement: Callable[[Ref], Ref]) -> None:
        """Replaces each of its references to the buffer."""

        def moved(ref: Ref) -> Ref:
            return replacement(ref) if ref is not PRODUCT and ref.buffer is buffer else ref

        self.reads = {name: moved(ref) for name, ref in self.reads.items()}
        self.writes = {name: moved(ref) for name, ref in self.writes.items()}
        self.formula = self.formula and self.formula.substituted(lambda ref: Formula.of(moved(ref)))

    @property
    def inputs(self) -> list[Buffer]:
        return [ref.buffer for ref in (*self.reads.values(), *self.operands)]

    @property
    def outputs(self) -> list[Buffer]:
        return [ref.buffer for ref in self.writes.values()]

    @property
    def copied(self) -> Ref | None:
        """The source, if this is only a copy between strides or dtypes."""
        is_copy = self.operation == "evaluate" and self.formula is not None and self.formula.text == "x0"
        return self.operands[0] if is_copy else None


@dataclass(eq=False)
class Group:
    """Independent GEMMs that share one call."""

    members: list[Call]

    @property
    def inputs(self) -> list[Buffer]:
        return [buffer for member in self.members for buffer in member.inputs]

    @property
    def outputs(self) -> list[Buffer]:
        return [buffer for member in self.members for buffer in member.outputs]


@dataclass(eq=False)
class Fallback:
    """A node that runs in PyTorch."""

    node: Node
    reason: str
    inputs: list[Buffer]
    outputs: list[Buffer]


Op = Call | Group | Fallback


def evaluation(formula: Formula, out: Ref) -> Call:
    return Call("evaluate", {}, {"out": out}, formula=formula)


def is_exact(formula: Formula, out: Ref) -> bool:
    """Whether the library evaluates the formula in integer arithmetic, which it does if no tensor is a float."""
    return not any(ref is PRODUCT or ref.dtype.is_floating_point for ref in (out, *formula.operands))
