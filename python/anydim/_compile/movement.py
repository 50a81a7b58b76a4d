"""Rules for operators that only move elements: concatenation, padding, gathers and scatters."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node, map_arg

from .graph import MAX_RANK, Graph, Unsupported, aten, lowers, require, traced
from .layout import Ref, temporary
from .pointwise import operand
from .sizes import Size, product, size

_INDICES = (torch.int32, torch.int64)


def _axis(axis: int, ref: Ref) -> int:
    require(ref.rank > 0, "it indexes a tensor with no axes")
    return axis % ref.rank


def _merged(shape: Sequence[Size], first: int, count: int) -> list[Size]:
    return [*shape[:first], product(shape[first : first + count]), *shape[first + count :]]


def _for_writing(out: Ref, shape: Sequence[Size]) -> Ref:
    """`out` in another shape. Unlike `Graph.reshape`, it cannot fall back on a copy."""
    reshaped = out.reshaped(shape)
    if reshaped is None or len(shape) > MAX_RANK:
        raise Unsupported("its result has axes that cannot be merged")
    return reshaped


@lowers(aten.cat.default, aten.stack.default)
def _concatenate(graph: Graph, node: Node, parts: list[Node], dim: int = 0) -> None:
    out = graph.result(node)
    axis, start = _axis(dim, out), 0
    for part in map(graph.ref, parts):
        if 0 in part.shape:  # torch.cat accepts an empty part of another rank.
            continue
        if node.target == aten.stack.default:
            part = graph.reshape(part, [*part.shape[:axis], 1, *part.shape[axis:]])
        graph.copy(part, out.narrowed(axis, start, part.shape[axis]))
        start = size(start + part.shape[axis])


@lowers(aten.repeat.default)
def _repeat(graph: Graph, node: Node, x: Node, counts: list[Any]) -> None:
    source, out = graph.ref(x), graph.result(node)
    shape = (1,) * (out.rank - source.rank) + source.shape
    pairs = [(graph.size(count), n) for count, n in zip(counts, shape, strict=True)]
    # A repeat is a broadcast copy: split each axis into (repeat, position within it), where the source has size 1 along
    # the first. Axes of size 1 are left out, to keep the rank low.
    split = [(1 if is_repeat else n, n) for pair in pairs for is_repeat, n in zip((1, 0), pair, strict=True) if n != 1]
    graph.copy(graph.reshape(source, [n for n, _ in split]), _for_writing(out, [n for _, n in split]))


def _part(graph: Graph, node: Node, out: Ref, view: Any, *arguments: Any) -> Ref:
    """The slice or selection of `out` that the caller is about to overwrite.

    `view` is applied to the node's fake tensor, so that PyTorch resolves negative and clamped bounds.
    """
    require(
        all(graph.is_size(each) for each in arguments if each is not None), "it has a bound that depends on the data"
    )
    with traced(node).fake_mode, torch._dispatch.python.enable_python_dispatcher():
        part = view(traced(node), *map_arg(arguments, traced))
    if reason := graph.why_unsupported(part):
        raise Unsupported(reason)
    out.buffer.is_overwritten = True
    return graph.view_of(out.buffer, part)


@lowers(aten.slice_scatter.default, aten.select_scatter.default)
def _replace_part(graph: Graph, node: Node, base: Node, source: Node, *where: Any) -> None:
    out = graph.copy(graph.ref(base), graph.result(node))
    view = aten.slice.Tensor if node.target == aten.slice_scatter.default else aten.select.int
    graph.copy(graph.ref(source), _part(graph, node, out, view, *where))


@lowers(aten.slice_backward.default, aten.select_backward.default)
def _part_backward(graph: Graph, node: Node, grad: Node, _shape: Any, *where: Any) -> None:
    out = graph.evaluate("0", [], graph.result(node))
    view = aten.slice.Tensor if node.target == aten.slice_backward.default else aten.select.int
    graph.copy(graph.ref(grad), _part(graph, node, out, view, *where))


@lowers(aten.constant_pad_nd.default)
def _pad(graph: Graph, node: Node, x: Node, pads: list[Any], value: Any = 0) -> None:
    require(all(isinstance(pad, int) and pad >= 0 for pad in pads), "its padding may be negative")
    source, out = graph.ref(x), graph.result(node)
    inner = graph.evaluate("x0", [operand(graph, value, out.dtype)], out)
    for axis, before in zip(reversed(range(out.rank)), pads[::2], strict=False):
        inner = inner.narrowed(axis, before, source.shape[axis])
    out.buffer.is_overwritten = True
    graph.copy(source, inner)


def _gather_rows(graph: Graph, table: Ref, axis: int, index: Ref, out: Ref) -> None:
    """In `out`, the axes of `index` take the place of `axis`."""
    rows = _for_writing(out, _merged(out.shape, axis, index.rank))
    graph.call("gather", {"x": table, "index": graph.reshape(index, [product(index.shape)])}, {"out": rows}, axis=axis)


@lowers(aten.embedding.default)
def _embedding(graph: Graph, node: Node, table: Node, index: Node, *_: Any, **__: Any) -> None:
    _gather_rows(graph, graph.ref(table), 0, graph.ref(index, _INDICES), graph.result(node))


@lowers(aten.index_select.default)
def _index_select(graph: Graph, node: Node, x: Node, dim: int, index: Node) -> None:
    table, rows = graph.ref(x), graph.ref(index, _INDICES)
    _gather_rows(graph, table, _axis(dim, table), graph.reshape(rows, [product(rows.shape)]), graph.result(node))


@lowers(aten.gather.default)
def _gather(graph: Graph, node: Node, x: Node, dim: int, index: Node, sparse_grad: bool = False) -> None:
    table, positions, out = graph.ref(x), graph.ref(index, _INDICES), graph.result(node)
    require(table.rank == positions.rank, "it indexes a tensor with no axes")
    axis = _axis(dim, table)
    for other in range(table.rank):  # torch.gather lets the index be shorter than x on the other axes.
        if other != axis:
            table = table.narrowed(other, 0, out.shape[other])
    graph.call("gather", {"x": table, "index": positions}, {"out": out}, axis=axis)


def _flat_index(graph: Graph, table: Ref, indices: list[Node | None]) -> tuple[int, int, Ref]:
    """Combines the index tensors of `x[:, i, j]` into one linear index over the axes that they cover.

    Returns the first of those axes, their number, and the index.
    """
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    require(axes == list(range(axes[0], axes[0] + len(axes))), "its indices are not next to each other")
    refs = [graph.ref(indices[axis], _INDICES) for axis in axes]
    rank = max(ref.rank for ref in refs)
    shapes = zip(*((1,) * (rank - ref.rank) + ref.shape for ref in refs), strict=True)
    shape = [next((n for n in sizes if n != 1), 1) for sizes in shapes]

    # A negative index counts from the end. One that is out of range becomes -1, which the library refuses.
    flat = graph.evaluate("0", [], temporary(torch.int64, shape))
    for axis, ref in zip(axes, refs, strict=True):
        length = graph.constant(torch.int64, (), torch.full, (), table.shape[axis])
        template = "where((x0 >= 0) * (x1 >= -x2) * (x1 < x2), x0 * x2 + where(x1 < 0, x1 + x2, x1), -1)"
        flat = graph.evaluate(template, [flat, ref, length], temporary(torch.int64, shape))
    return axes[0], len(axes), flat


@lowers(aten.index.Tensor)
def _index(graph: Graph, node: Node, x: Node, indices: list[Node | None]) -> None:
    table = graph.ref(x)
    axis, count, flat = _flat_index(graph, table, indices)
    _gather_rows(graph, graph.reshape(table, _merged(table.shape, axis, count)), axis, flat, graph.result(node))


def _scatter_rows(graph: Graph, base: Ref, axis: int, count: int, index: Ref, rows: Ref, out: Ref) -> None:
    table = _for_writing(graph.copy(base, out), _merged(out.shape, axis, count))
    out.buffer.is_overwritten = True
    index = graph.reshape(index, [product(index.shape)])
    rows = graph.reshape(rows, [*table.shape[:axis], *index.shape, *table.shape[axis + 1 :]])
    graph.call("scatter", {"x": rows, "index": index}, {"out": table}, axis=axis)


@lowers(aten.index_copy.default)
def _index_copy(graph: Graph, node: Node, x: Node, dim: int, index: Node, source: Node) -> None:
    base, out = graph.ref(x), graph.result(node)
    _scatter_rows(graph, base, _axis(dim, base), 1, graph.ref(index, _INDICES), graph.ref(source, [out.dtype]), out)


@lowers(aten.index_put.default)
def _index_put(graph: Graph, node: Node, x: Node, indices: list[Any], values: Node, accumulate: bool = False) -> None:
    require(not accumulate, "it accumulates")
    base, source, out = graph.ref(x), graph.ref(values, [traced(x).dtype]), graph.result(node)
    axis, count, flat = _flat_index(graph, base, indices)
    shape = [*base.shape[:axis], *flat.shape, *base.shape[axis + count :]]
    require(source.rank <= len(shape), "its values have more axes than their place")
    _scatter_rows(graph, base, axis, count, flat, source.broadcast(shape), out)
