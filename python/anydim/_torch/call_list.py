"""Lists of the library's calls, built once and run many times on changing tensors, each time by one native call."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from .. import _calls
from .._library import native
from .device import context_on, dtype_name


class Value(NamedTuple):
    """Stands for `values[position]` of `CallList.run`, in a View or in a numeric field."""

    position: int


class View(NamedTuple):
    """A tensor in one of the `buffers` of `CallList.run`. Strides are in elements, and the offset is in bytes."""

    buffer: int
    dtype: torch.dtype
    shape: Sequence[int | Value]
    strides: Sequence[int | Value]
    offset: int | Value = 0


class CallInfo(NamedTuple):
    kernel: str
    launches: int
    workspace_bytes: int


class Packed(native.Packed):
    shape: torch.Size
    dtype: torch.dtype


def pack(b: torch.Tensor) -> Packed:
    """Packs a [K, N] matrix. The result goes among the `buffers`, at the index that a gemm names as `packed_b`."""
    packed = Packed(context_on(b.device), b)
    packed.shape, packed.dtype = b.shape, b.dtype
    return packed


def _lower(given: Any) -> Any:
    """Converts fields to the plain values that the extension takes."""
    if isinstance(given, View):
        return given.buffer, dtype_name(given.dtype), tuple(given.shape), tuple(given.strides), given.offset
    if isinstance(given, str):
        return _calls.program(given)
    if isinstance(given, dict):
        return {name: _lower(value) for name, value in given.items()}
    if isinstance(given, list | tuple) and not isinstance(given, Value):
        return [_lower(item) for item in given]
    return given


class CallList:
    """A list of pairs such as ("softmax", {"x": View(...), "out": View(...)}). Threads may share it.

    The fields are those of the operation's C struct. An expression is given as its text, `forward` as a dict of fields,
    and a grouped operation as a list of such dicts. `run` reads only a buffer's address and device, so the caller must
    make sure that each view lies inside its buffer.
    """

    def __init__(self, device: torch.device, calls: Sequence[tuple[str, Any]]) -> None:
        self._device = device
        self._calls = tuple((operation, _lower(fields)) for operation, fields in calls)
        # Running a native list patches its structs, so concurrent callers each take their own from this pool.
        self._idle = [native.CallList(self._calls)]

    def run(self, buffers: Sequence[Any], values: Sequence[float] = ()) -> None:
        try:
            calls = self._idle.pop()
        except IndexError:
            calls = native.CallList(self._calls)
        try:
            context_on(self._device).run(calls, buffers, values)
        finally:
            self._idle.append(calls)

    def query(self, values: Sequence[float] = (), buffers: Sequence[Any] | None = None) -> list[CallInfo]:
        """Checks the calls, and tells how each would run. Only packed weights need `buffers`."""
        infos = context_on(self._device).query(native.CallList(self._calls), buffers, values)
        return [CallInfo(*info) for info in infos]
