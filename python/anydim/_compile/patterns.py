"""Rules that recognise RMS norm, RoPE and GELU where a model spells them out in smaller operators.

A pattern is matched at its last node, and reads the pattern's inputs. The nodes in between have been lowered by then,
and are dropped as dead code unless something else uses them, as a backward pass may.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Node

from .graph import FLOATS, Graph, Unsupported, aten, lowers, packet, require, traced
from .layout import Ref
from .operators import normalize
from .sizes import quotient

Bindings = dict[str, Any]

_COMMUTATIVE = (aten.add, aten.mul)


def matches(pattern: Any, value: Any, bound: Bindings) -> Iterator[Bindings]:
    """Yields each extension of the bindings `bound` under which `value` matches `pattern`.

    A tuple is an operator and the patterns of its arguments, a list matches element by element, a string is a variable,
    and a number matches itself. add and mul are tried in both orders.
    """
    if isinstance(pattern, str):
        if pattern not in bound or bound[pattern] == value:
            yield {**bound, pattern: value}
    elif isinstance(pattern, tuple):
        target, *arguments = pattern
        if packet(value) == target and (not value.kwargs or target in (aten._to_copy, aten.scalar_tensor)):
            yield from matches(arguments, value.args, bound)
            if target in _COMMUTATIVE and len(value.args) == 2:
                yield from matches(arguments, value.args[::-1], bound)
    elif isinstance(pattern, list):
        if isinstance(value, (list, tuple)) and len(value) == len(pattern):
            if not pattern:
                yield bound
                return
            for partial in matches(pattern[0], value[0], bound):
                yield from matches(pattern[1:], value[1:], partial)
    elif isinstance(value, (int, float)) and math.isclose(value, pattern, rel_tol=1e-7):
        yield bound


def match(node: Any, *patterns: Any) -> Bindings:
    for pattern in patterns:
        for bound in matches(pattern, node, {}):
            return bound
    raise Unsupported("it is no part of a pattern")


_SCALE = (aten.add, (aten.mean, "square", "axes", True), "epsilon")
_RMS = [(aten.mul, "x", (aten.rsqrt, _SCALE)), (aten.mul, "x", (aten.pow, _SCALE, -0.5))]
_WEIGHTED_RMS = [(aten.mul, "weight", each) for rms in _RMS for each in (rms, (aten._to_copy, rms))]


def _rms_norm(graph: Graph, node: Node, found: Bindings) -> None:
    x, weight = graph.ref(found["x"], FLOATS), found.get("weight")
    require(match(found["square"], (aten.pow, "x", 2), (aten.mul, "x", "x"))["x"] is found["x"], "it is another norm")
    require(x.rank > 0 and found["axes"] in ([-1], [x.rank - 1]), "it normalizes another axis")
    out = graph.result(node, FLOATS)
    if weight is not None:
        require(graph.ref(weight, FLOATS).shape == x.shape[-1:], "its weight is not a row")
        normalized = node.args[0] if node.args[1] is weight else node.args[1]
        require(traced(normalized).dtype in (out.dtype, torch.float32), "it rounds before the weight")
    normalize(graph, "rms_norm", found["x"], weight, None, found["epsilon"], out)


@lowers(aten.mul, first=True)
def _plain_rms_norm(graph: Graph, node: Node, *_: Any) -> None:
    _rms_norm(graph, node, match(node, *_RMS))


@lowers(aten.mul, first=True)
def _weighted_rms_norm(graph: Graph, node: Node, *_: Any) -> None:
    _rms_norm(graph, node, match(node, *_WEIGHTED_RMS))


_CUBIC = (aten.add, "x", (aten.mul, (aten.pow, "x", 3), 0.044715))
_GELU_TANH = (aten.mul, (aten.mul, "x", 0.5), (aten.add, (aten.tanh, (aten.mul, _CUBIC, math.sqrt(2 / math.pi))), 1))


@lowers(aten.mul, first=True)
def _gelu_tanh(graph: Graph, node: Node, *_: Any) -> None:
    graph.evaluate("gelu_tanh(x0)", [graph.ref(match(node, _GELU_TANH)["x"], FLOATS)], graph.result(node))


# x * cos + rotated * sin, where each pair (first, second) of x has become (-second, first).
_TURNED = [(aten.neg, "second"), "first"]
_HALVES = (aten.cat, _TURNED, "axis")
_NEIGHBOURS = (aten.view, (aten.stack, _TURNED, "axis"), "shape")
_ROPES = [(aten.add, (aten.mul, "x", "cos"), (aten.mul, each, "sin")) for each in (_HALVES, _NEIGHBOURS)]


def _pair_members(x: Ref, is_interleaved: bool) -> tuple[Ref, Ref]:
    """The views of `x` that hold the first and the second element of each of RoPE's pairs."""
    half, last = quotient(x.shape[-1], 2), x.rank - 1
    require(isinstance(half, int), "its width is odd or symbolic")
    first, second = x.narrowed(last, 0, half), x.narrowed(last, 1 if is_interleaved else half, half)
    if is_interleaved:
        strides = (*first.strides[:last], 2 * first.strides[last])
        return first._replace(strides=strides), second._replace(strides=strides)
    return first, second


@lowers(aten.add, first=True)
def _rope(graph: Graph, node: Node, *_: Any, **__: Any) -> None:
    for found in (bound for pattern in _ROPES for bound in matches(pattern, node, {})):
        x, is_interleaved = graph.ref(found["x"], FLOATS), "shape" in found
        if x.rank == 0 or found["axis"] not in (-1, x.rank - (not is_interleaved)):
            continue
        if (graph.ref(found["first"]), graph.ref(found["second"])) != _pair_members(x, is_interleaved):
            continue
        cos, sin, out = graph.ref(found["cos"], FLOATS), graph.ref(found["sin"], FLOATS), graph.result(node, FLOATS)
        require(out.shape == x.shape and cos.dtype == sin.dtype, "its tables do not fit")
        if is_interleaved:
            factors = (each for term in node.all_input_nodes for each in term.all_input_nodes)
            rotated = next(each for each in factors if any(matches(_NEIGHBOURS, each, found)))
            require(graph.ref(rotated).shape == x.shape, "its pairs are not laid back in place")
        tables = {"cos": cos.broadcast(x.shape), "sin": sin.broadcast(x.shape)}
        graph.call("rope", {"x": x, **tables}, {"out": out}, interleaved=is_interleaved)
        return
    raise Unsupported("it is no part of a pattern")
