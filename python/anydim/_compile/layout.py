"""The IR's memory: buffers, strided views of them (Ref), and the stride algebra that fusion uses to compose views."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from .sizes import Size, product, quotient, size


@dataclass(eq=False)
class Buffer:
    """A storage. All its writers come before all its readers, unless it is an input that the graph mutates."""

    dtype: Any  # None for a value that only PyTorch handles, such as a tuple or a complex tensor.
    elements: Size = 0
    node: Node | None = None  # The ATen node whose value it holds, if any.
    is_external: bool = False  # PyTorch allocates and fills it: an input, a constant or an operator's result.
    escapes: bool = False  # PyTorch reads it, so it must be a real tensor with the traced dtype and strides.
    is_overwritten: bool = False  # Some elements are written twice, so the order of its writers matters.
    constant: tuple[Callable[..., torch.Tensor], tuple[Any, ...]] | None = None  # A factory and its arguments.


class Ref(NamedTuple):
    """A strided view of a buffer, counted in elements. An axis of size 1 has stride 0, so equal views compare equal."""

    buffer: Buffer
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    offset: Size = 0

    @property
    def dtype(self) -> torch.dtype:
        dtype: torch.dtype = self.buffer.dtype
        return dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    def axes(self, order: Sequence[int]) -> "Ref":
        """Permutes the axes. One that is left out is read at index 0."""
        return self._replace(shape=tuple(self.shape[i] for i in order), strides=tuple(self.strides[i] for i in order))

    def transposed(self) -> "Ref":
        return self.axes([*range(self.rank - 2), -1, -2])

    def narrowed(self, axis: int, start: Size, length: Size) -> "Ref":
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        return strided(self.buffer, shape, self.strides, size(self.offset + start * self.strides[axis]))

    def broadcast(self, shape: Sequence[Size]) -> "Ref":
        return strided(self.buffer, shape, (0,) * (len(shape) - self.rank) + self.strides, self.offset)

    def reshaped(self, shape: Sequence[Size]) -> "Ref | None":
        """As Tensor.view: the same elements in another shape, or None if strides cannot express that."""
        return rebase(self, dense(self.buffer, self.shape), dense(self.buffer, shape))


def strided(buffer: Buffer, shape: Sequence[Size], strides: Sequence[Size], offset: Size = 0) -> Ref:
    return Ref(buffer, tuple(shape), tuple(0 if n == 1 else s for n, s in zip(shape, strides, strict=True)), offset)


def dense(buffer: Buffer, shape: Sequence[Size]) -> Ref:
    return strided(buffer, shape, [product(shape[axis + 1 :]) for axis in range(len(shape))])


def temporary(dtype: torch.dtype, shape: Sequence[Size]) -> Ref:
    return dense(Buffer(dtype, product(shape)), shape)


def span(ref: Ref) -> Size:
    """The number of elements of storage from the view's first element to its last, inclusive."""
    if 0 in ref.shape:
        return 0
    return size(1 + sum((n - 1) * stride for n, stride in zip(ref.shape, ref.strides, strict=True)))


def repeats(ref: Ref) -> bool:
    """Whether it is broadcast along some axis."""
    return any(stride == 0 and n != 1 for n, stride in zip(ref.shape, ref.strides, strict=True))


def memory_order(ref: Ref) -> tuple[list[int], Size] | None:
    """For a permutation of a dense tensor at offset 0: its axes, innermost first, and its number of elements.

    Axes of stride 0 are left out. None if the view has gaps, overlaps or an offset.
    """
    axis_with_stride = {stride: axis for axis, stride in enumerate(ref.strides) if stride != 0}
    order: list[int] = []
    elements: Size = 1
    while elements in axis_with_stride:
        order.append(axis_with_stride.pop(elements))
        elements = size(elements * ref.shape[order[-1]])
    return (order, elements) if ref.offset == 0 and len(order) == ref.rank - ref.strides.count(0) else None


def rebase(ref: Ref, source: Ref, target: Ref) -> Ref | None:
    """Applies to `ref` whatever views turn `source` into `target`.

    `source` and `target` are views of one buffer, and `ref` has the shape of `source`. For example, let one op write
    `source = f(ref)` element by element, and let another read `target`. Then `target = f(rebase(ref, source, target))`,
    which is what fusing the two needs.

    None if strides cannot express the result, as when `target` merges two axes of which `ref` broadcasts one.
    """
    if source == target:
        return ref
    source_order = memory_order(source)
    if source_order is None or repeats(source) or 0 in source.shape:
        return None

    # Merge the axes of `source`, in memory order, into runs along which `ref` has a single stride: [length, stride].
    runs: list[list[Size]] = []
    for axis in source_order[0]:
        if runs and ref.strides[axis] == product(runs[-1]):
            runs[-1][0] = size(runs[-1][0] * source.shape[axis])
        else:
            runs.append([source.shape[axis], ref.strides[axis]])
    if len(runs) <= 1:  # `ref` is linear in the buffer's offset, so any view carries over, slices included.
        scale = runs[0][1] if runs else 0
        scaled = [size(stride * scale) for stride in target.strides]
        return strided(ref.buffer, target.shape, scaled, size(ref.offset + target.offset * scale))

    # Otherwise `target` must cover the whole buffer, and each of its axes must lie within one run.
    target_order = memory_order(target)
    if target_order is None or target_order[1] != source_order[1]:
        return None
    strides: list[Size] = [0] * target.rank
    remaining = iter(runs)
    length: Size = 1
    stride: Size = 0
    for axis in target_order[0]:
        if length == 1:
            length, stride = next(remaining)
        strides[axis] = stride
        length, stride = quotient(length, target.shape[axis]), size(stride * target.shape[axis])
        if length is None:
            return None
    return strided(ref.buffer, target.shape, strides, ref.offset)
