"""Rules for matrix products, norms, softmax and sums."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from .._torch import norm_operators
from .graph import FLOATS, Graph, aten, lowers, packet, require, traced
from .ir import PRODUCT, Formula
from .layout import Ref, temporary
from .pointwise import operand
from .sizes import Size, product


@lowers(aten.mm.default, aten.bmm.default)
def _gemm(graph: Graph, node: Node, a: Node, b: Node) -> None:
    left, right = graph.ref(a, FLOATS), graph.ref(b, FLOATS)
    require(left.dtype == right.dtype, "its two sides differ in dtype")
    graph.call("gemm", {"a": left, "b": right}, {"d": graph.result(node, FLOATS)})


@lowers(aten.addmm.default, aten.baddbmm.default)
def _gemm_with_bias(graph: Graph, node: Node, bias: Node, a: Node, b: Node, beta: Any = 1, alpha: Any = 1) -> None:
    require(isinstance(alpha, (int, float)) and isinstance(beta, (int, float)), "it has a symbolic factor")
    require(alpha != 0, "its alpha is 0")
    left, right, out = graph.ref(a, FLOATS), graph.ref(b, FLOATS), graph.result(node, FLOATS)
    require(left.dtype == right.dtype, "its two sides differ in dtype")
    call = graph.call("gemm", {"a": left, "b": right}, {"d": out}, alpha=float(alpha))
    if beta != 0:  # With beta 0, PyTorch ignores the bias, even if it holds NaN.
        addend, factor = graph.ref(bias).broadcast(out.shape), operand(graph, beta, torch.float32)
        call.formula = Formula.apply("x0 + x1" if beta == 1 else "x0 + x1 * x2", Formula.of(PRODUCT), addend, factor)


def _optional(graph: Graph, node: Node | None) -> Ref | None:
    return None if node is None else graph.ref(node, FLOATS)


def _is_epsilon(value: Any) -> bool:
    return isinstance(value, (int, float)) and 0 <= value < float("inf")


def normalize(graph: Graph, kind: str, x: Node, weight: Any, bias: Any, epsilon: Any, out: Ref) -> None:
    require(_is_epsilon(epsilon), "its epsilon is not a plain number")
    reads = {"x": graph.ref(x, FLOATS), "weight": _optional(graph, weight), "bias": _optional(graph, bias)}
    graph.call(kind, reads, {"out": out}, epsilon=float(epsilon))


@lowers(aten.native_layer_norm.default)
def _layer_norm(graph: Graph, node: Node, x: Node, shape: list[Any], weight: Any, bias: Any, epsilon: Any) -> None:
    require(len(shape) == 1, "it normalizes over several axes")
    for out in graph.results(node, "out").values():
        normalize(graph, "layer_norm", x, weight, bias, epsilon, out)


@lowers(aten._fused_rms_norm.default)
def _rms_norm(graph: Graph, node: Node, x: Node, shape: list[Any], weight: Any, epsilon: Any) -> None:
    require(len(shape) == 1, "it normalizes over several axes")
    for out in graph.results(node, "out").values():
        normalize(graph, "rms_norm", x, weight, None, epsilon, out)


@lowers(norm_operators.norm)
def _own_norm(graph: Graph, node: Node, x: Node, weight: Any, bias: Any, kind: str, epsilon: float) -> None:
    normalize(graph, kind, x, weight, bias, epsilon, graph.result(node, FLOATS))


@lowers(norm_operators.norm_backward)
def _norm_backward(
    graph: Graph, node: Node, wanted: list[bool], grad: Node, x: Node, weight: Any, _bias: Any, kind: str, eps: float
) -> None:
    reads = {"x": graph.ref(x, FLOATS), "weight": _optional(graph, weight), "grad_out": graph.ref(grad, FLOATS)}
    graph.call(f"{kind}_backward", reads, graph.results(node, "grad_x", "grad_weight", "grad_bias"), epsilon=eps)


def use_own_layer_norm_gradient(joint: GraphModule) -> None:
    """Replaces ATen's layer norm backward by anydim's in the joint graph, before that is partitioned.

    anydim's recomputes the mean and variance, so the forward graph need not produce and save them.
    """
    for node in joint.graph.find_nodes(op="call_function", target=aten.native_layer_norm_backward.default):
        grad, x, shape, mean, rstd, weight, bias, wanted = node.args
        forward: Any = mean.args[0] if mean.target is operator.getitem else None
        if packet(forward) != aten.native_layer_norm or not _is_epsilon(epsilon := forward.args[4]) or len(shape) != 1:
            continue
        tensors = [traced(each) for each in (grad, x, weight, bias) if each is not None]
        if any(each.dtype not in FLOATS or each.device.type not in ("cpu", "cuda") for each in tensors):
            continue
        node.target, node.args = norm_operators.norm_backward, (wanted, grad, x, weight, bias, "layer_norm", epsilon)
        for statistic in (mean, rstd):
            if not statistic.users:
                joint.graph.erase_node(statistic)


def _sum(graph: Graph, x: Ref, axes: Sequence[int]) -> Ref:
    """Sums `x` over `axes` into an f32 temporary, with keepdim. The library sums one axis per call."""
    kept: list[Size] = [1 if axis in axes else n for axis, n in enumerate(x.shape)]
    for last in sorted(axes, reverse=True):
        first = last
        if x.shape[last] == 1:
            continue
        merged = x
        while first - 1 in axes:  # Adjacent axes that merge into one take a single call.
            wider = x.reshaped([*x.shape[: first - 1], product(x.shape[first - 1 : last + 1]), *x.shape[last + 1 :]])
            if wider is None:
                break
            first, merged = first - 1, wider
        total = temporary(torch.float32, [1 if first <= axis <= last else n for axis, n in enumerate(x.shape)])
        out = graph.reshape(total, [*merged.shape[:first], 1, *merged.shape[first + 1 :]])
        graph.call("sum", {"x": merged}, {"out": out}, axis=first)
        x = total
    return graph.reshape(x, kept)


@lowers(aten.sum.default, aten.sum.dim_IntList, aten.mean.default, aten.mean.dim)
def _reduce(graph: Graph, node: Node, x: Node, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> None:
    source, out = graph.ref(x, FLOATS), graph.result(node, FLOATS)
    require(out.dtype in (source.dtype, torch.float32), "it rounds its terms")
    require(source.rank > 0 and 0 not in source.shape, "it has nothing to add")
    axes = [axis % source.rank for axis in dim or range(source.rank)]
    total = graph.reshape(_sum(graph, source, axes), out.shape)
    if packet(node) == aten.sum:
        graph.copy(total, out)
        return
    count = product(source.shape[axis] for axis in axes)
    divisor = (
        Formula(f"{count}.0") if isinstance(count, int) else graph.constant(torch.float32, (), torch.full, (), count)
    )
    graph.evaluate("x0 / x1", [total, divisor], out)


@lowers(aten._softmax.default, aten._safe_softmax.default)
def _softmax(graph: Graph, node: Node, x: Node, dim: int, *_: Any, **__: Any) -> None:
    source, out = graph.ref(x, FLOATS), graph.result(node, FLOATS)
    require(source.rank > 0, "it has no axes")
    require(out.dtype in (source.dtype, torch.float32), "it rounds its input")
    weights, axis = temporary(torch.float32, source.shape), dim % source.rank
    graph.call("softmax", {"x": source}, {"out": weights}, axis=axis)
    if node.target == aten._safe_softmax.default:
        graph.copy(weights, out)
    else:  # A row of -inf gives NaN in PyTorch and zeros in the library, so put the NaN back (inf - inf).
        graph.evaluate("where(x1 == 0, inf - inf, x0)", [weights, _sum(graph, weights, [axis])], out)


@lowers(aten._softmax_backward_data.default)
def _softmax_backward(graph: Graph, node: Node, grad: Node, weights: Node, dim: int, _dtype: Any) -> None:
    """grad_x = weights * (grad - sum(grad * weights))."""
    g, w, out = graph.ref(grad, FLOATS), graph.ref(weights, FLOATS), graph.result(node, FLOATS)
    require(out.rank > 0 and 0 not in out.shape, "it has nothing to add")
    terms = graph.evaluate("x0 * x1", [g, w], temporary(torch.float32, out.shape))
    graph.evaluate("x0 * (x1 - x2)", [w, g, _sum(graph, terms, [dim % out.rank])], out)
