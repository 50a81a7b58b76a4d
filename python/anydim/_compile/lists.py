"""Turns a segment into a native list of calls, which one call of the C extension runs."""

import re
from collections.abc import Sequence
from typing import Any

import torch

from .._torch.call_list import CallList, Value, View
from .ir import PRODUCT, Call, Group
from .layout import Buffer, Ref
from .placement import Arena, Segment
from .runtime import aligned, copy_elements, is_misaligned
from .sizes import Size, is_symbolic, size
from .weights import Matrix

_INDEX_OUT_OF_RANGE = re.compile(r"call \d+: (gather|scatter): .* out of range")


class Values:
    """Numbers the symbolic size expressions that a graph uses, so that each is evaluated only once per call."""

    def __init__(self) -> None:
        self.numbers: dict[Size, int] = {}

    def of(self, value: Size) -> int | Value:
        return value if isinstance(value, int) else Value(self.numbers.setdefault(value, len(self.numbers)))


class NativeList:
    """A segment, ready to run.

    `run` takes a tensor for each key of `buffer_indices`, and then a packed copy for each entry of `packed`.
    """

    def __init__(self, device: torch.device, segment: Segment, values: Values, packable: set[Buffer]) -> None:
        self.segment, self._values, self._device = segment, values, device
        self._arenas = {buffer: arena for arena in segment.arenas for buffer in arena.offsets}
        members = [call for op in segment.calls for call in (op.members if isinstance(op, Group) else [op])]
        self._packed_calls = {call: _matrix(call) for call in members if _is_packable(call, packable)}
        self.packed = list(dict.fromkeys(self._packed_calls.values()))
        buffers = (buffer for call in members for buffer in (*call.inputs, *call.outputs))
        self.buffer_indices: dict[Buffer | Arena, int] = {}
        for buffer in buffers:
            self.buffer_indices.setdefault(self._arenas.get(buffer, buffer), len(self.buffer_indices))
        self.calls = CallList(device, [self._entry(op) for op in segment.calls])

    def run(self, buffers: list[Any], values: Sequence[int]) -> None:
        try:
            return self.calls.run(buffers, values)
        except ValueError as error:
            if _INDEX_OUT_OF_RANGE.match(str(error)):  # PyTorch raises IndexError for these.
                raise IndexError(str(error)) from None
            if "not aligned" not in str(error) or not any(map(is_misaligned, buffers)):
                raise
        # A buffer is misaligned. The library checks a whole list before it runs any call, so nothing has been written
        # yet: run again on aligned copies, and copy the outputs back.
        moved = [aligned(buffer) if is_misaligned(buffer) else buffer for buffer in buffers]
        self.run(moved, values)
        written = {buffer for call in self.segment.calls for buffer in call.outputs}
        for buffer, index in self.buffer_indices.items():
            if buffer in written and moved[index] is not buffers[index]:
                copy_elements(buffers[index].data, moved[index])

    def unpacked(self) -> CallList:
        """The same list on plain weights, which can be queried without any tensor."""
        return NativeList(self._device, self.segment, self._values, set()).calls

    def _entry(self, op: Call | Group) -> tuple[str, Any]:
        if isinstance(op, Group):
            return "gemm_grouped", [self._fields(member) for member in op.members]
        return op.operation, self._fields(op)

    def _fields(self, call: Call) -> dict[str, Any]:
        fields: dict[str, Any] = {name: self._view(ref) for name, ref in (call.reads | call.writes).items()}
        fields |= {name: self._values.of(x) if is_symbolic(x) else x for name, x in call.options.items()}
        if call.formula:
            names = ("expr", "operands") if call.operation == "evaluate" else ("epilogue", "epilogue_operands")
            operands = [None if ref is PRODUCT else self._view(ref) for ref in call.formula.operands]
            fields |= dict(zip(names, (call.formula.text, operands), strict=True))
        if call in self._packed_calls:
            fields |= {"b": None, "packed_b": len(self.buffer_indices) + self.packed.index(self._packed_calls[call])}
        if call.operation.endswith("_backward"):  # A backward struct nests the forward call's fields.
            own = {name: fields.pop(name) for name in list(fields) if name.startswith("grad_")}
            return {"forward": fields, **own}
        return fields

    def _view(self, ref: Ref) -> View:
        arena = self._arenas.get(ref.buffer)
        offset_bytes = size(ref.offset * ref.dtype.itemsize + (arena.offsets[ref.buffer] if arena else 0))
        shape, strides = (tuple(map(self._values.of, sizes)) for sizes in (ref.shape, ref.strides))
        return View(self.buffer_indices[arena or ref.buffer], ref.dtype, shape, strides, self._values.of(offset_bytes))


def _is_packable(call: Call, packable: set[Buffer]) -> bool:
    if call.operation != "gemm" or call.reads["b"].buffer not in packable:
        return False
    b = call.reads["b"]
    return b.rank == 2 and all(isinstance(n, int) for n in (*b.shape, *b.strides, b.offset)) and 0 not in b.shape


def _matrix(call: Call) -> tuple[Buffer, Matrix]:
    b = call.reads["b"]
    return b.buffer, Matrix(b.shape, b.strides, b.offset)
