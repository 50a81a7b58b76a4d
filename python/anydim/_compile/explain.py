"""Reports how the back end ran a call."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from . import backend
from .compiler import CompiledGraph, calls_seen, is_operator
from .ir import PRODUCT, Call, Fallback, Group
from .layout import Ref
from .lists import NativeList
from .placement import Segment
from .sizes import Size

_DTYPE_NAMES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}
_DTYPE_NAMES |= {torch.int32: "i32", torch.int64: "i64", torch.bool: "bool"}


@dataclass(frozen=True)
class Explanation:
    """What ran where. Printed, it lists each graph's kernels, what was fused into them, and its memory."""

    graphs: int  # More than one where the function has graph breaks.
    native_calls: int  # Lists of kernels, each run by one call into the library.
    operations: dict[str, int]  # How often the lists hold each of the library's operations, such as "gemm".
    fallbacks: dict[str, int]  # How often each operator ran in PyTorch, such as "aten.convolution.default".
    arena_bytes: int  # The most that a list allocated for the values between its kernels.
    _text: str

    def __str__(self) -> str:
        return self._text

    __repr__ = __str__


class _Report:
    """Describes one call of one compiled graph, at the sizes of that call."""

    def __init__(self, graph: CompiledGraph, symbols: list[int]) -> None:
        self.graph = graph
        self.symbols = dict(zip(graph.symbols.sources, symbols, strict=True))
        self.values = graph.symbols.evaluator(list(graph.values.numbers))(*symbols)
        self.fallbacks = [stage for stage in graph.stages if isinstance(stage, Fallback) and is_operator(stage)]
        self.operations = [_operation(call) for native in graph.lists for call in native.segment.calls]
        self.arena_bytes = max((self.allocated_bytes(native.segment) for native in graph.lists), default=0)

    def number(self, value: Size) -> int:
        return value if isinstance(value, int) else int(value.xreplace(self.symbols))

    def allocated_bytes(self, segment: Segment) -> int:
        """The total size of the segment's arenas, leaving out any that fits in its donor."""

        def room(arena: Any) -> int:
            return self.number(arena.donor.elements) * int(arena.donor.dtype.itemsize) if arena.donor else 0

        sizes = [(self.number(arena.size_bytes), room(arena)) for arena in segment.arenas]
        return sum(needed for needed, lent in sizes if needed > lent)

    def tensor(self, ref: Ref) -> str:
        return f"{_DTYPE_NAMES[ref.dtype]}[{', '.join(str(self.number(n)) for n in ref.shape)}]"

    def describe(self, call: Call | Group) -> str:
        if isinstance(call, Group):
            return "; ".join(map(self.describe, call.members))
        if call.operation == "gemm":
            text = f"{self.tensor(call.reads['a'])} @ {self.tensor(call.reads['b'])}"
            if call.formula:
                text += f", then {call.formula.text.replace(f'x{call.formula.operands.index(PRODUCT)}', 'product')}"
        elif call.formula:
            text = call.formula.text
        else:
            text = ", ".join(f"{name} {self.tensor(ref)}" for name, ref in call.reads.items())
        return f"{text} -> {self.tensor(call.out)}{' in place' if call.out.buffer.is_external else ''}"

    def list_lines(self, native: NativeList) -> Iterator[str]:
        infos = native.unpacked().query(self.values)
        workspace_bytes = max(info.workspace_bytes for info in infos)
        memory = f"an arena of {self.allocated_bytes(native.segment):,} bytes, a workspace of {workspace_bytes:,}"
        packed = f", {len(native.packed)} packed weights" if native.packed else ""
        yield f"  anydim: one call runs {_counted(len(infos), 'kernel')}, with {memory}{packed}"
        rows = Counter((info.kernel, self.describe(c)) for info, c in zip(infos, native.segment.calls, strict=True))
        width = max(len(kernel) for kernel, _ in rows)
        for (kernel, description), count in rows.items():  # Identical layers print once, with a count.
            yield f"    {count:4} x {kernel:{width}}  {description}"

    def lines(self) -> Iterator[str]:
        lists = iter(self.graph.lists)
        for stage in self.graph.stages:
            if isinstance(stage, Segment):
                yield from self.list_lines(next(lists))
            elif is_operator(stage):
                yield f"  PyTorch: {stage.node.target}, since {stage.reason}"
            elif getattr(stage.node.target, "namespace", None) == "anydim":
                yield f"  anydim: {stage.node.target}, by itself"


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _operation(call: Call | Group) -> str:
    return "gemm_grouped" if isinstance(call, Group) else call.operation


def record(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Explanation:
    is_compiled = isinstance(function, torch._dynamo.OptimizedModule) or hasattr(function, "_torchdynamo_orig_callable")
    seen: list[tuple[CompiledGraph, list[int]]] = []
    token = calls_seen.set(seen)
    try:
        (function if is_compiled else torch.compile(function, backend=backend))(*args, **kwargs)
    finally:
        calls_seen.reset(token)

    reports = [_Report(*call) for call in seen]
    lines = [] if reports else ["No graph ran on anydim."]
    for number, report in enumerate(reports, 1):
        lines.append(
            f"Graph {number}: {_counted(report.graph.operator_count, 'ATen operator')} became "
            f"{_counted(len(report.operations), 'kernel')}, with {len(report.fallbacks)} left to PyTorch"
        )
        lines.extend(report.lines())
    return Explanation(
        graphs=len(reports),
        native_calls=sum(len(report.graph.lists) for report in reports),
        operations=dict(Counter(name for report in reports for name in report.operations)),
        fallbacks=dict(Counter(str(op.node.target) for report in reports for op in report.fallbacks)),
        arena_bytes=max((report.arena_bytes for report in reports), default=0),
        _text="\n".join(lines),
    )
