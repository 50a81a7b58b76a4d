"""Lowers attention: anydim's own operators, PyTorch's fused SDPA operators, and the pattern bmm-softmax-bmm."""

import math
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from .. import _calls
from .._torch import attention_operators
from .graph import FLOATS, Graph, Unsupported, aten, lowers, packet, require, traced
from .layout import Ref, temporary
from .patterns import matches
from .sizes import size

MAX_HEAD_DIM = 1024
_ALIGN_START = 1

# where(keep, 0, -inf), by which PyTorch makes a boolean mask additive. The kernels take `keep` itself.
_BOOLEAN_MASK = (aten.where, "keep", (aten.scalar_tensor, 0.0), (aten.scalar_tensor, -math.inf))


def _check_head_dims(*dims: Any) -> None:
    """Requires head dims that the library supports. A symbolic dim gains a guard, so a larger one recompiles."""
    require(all(dim >= 1 and dim <= MAX_HEAD_DIM for dim in dims), f"its head dim is not from 1 to {MAX_HEAD_DIM}")


def _mask(graph: Graph, node: Node | None) -> Ref | None:
    if node is None:
        return None
    for found in matches(_BOOLEAN_MASK, node, {}):
        return graph.ref(found["keep"], [torch.bool])
    return graph.ref(node, FLOATS)


def _problem(
    graph: Graph, q: Node, k: Node, v: Node, mask: Node | None, dropout: float, causal: bool, scale: float | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Checks the arguments of an ATen SDPA operator, and returns the tensors and options of the library's call."""
    require(dropout == 0, "it has dropout, whose random numbers must be PyTorch's")
    reads = {"q": graph.ref(q, FLOATS), "k": graph.ref(k, FLOATS), "v": graph.ref(v, FLOATS)}
    require(all(ref.rank == 4 and 0 not in ref.shape for ref in reads.values()), "it is empty, or has not four axes")
    # Compare example values, since two different symbols may stand for one length. The library checks the real sizes at
    # each call.
    q_shape, k_shape, v_shape = ([*map(graph.symbols.example, ref.shape)] for ref in reads.values())
    require(k_shape[:3] == v_shape[:3], "its keys and values differ in shape")
    require(q_shape[0] == k_shape[0], "its queries and keys differ in batch")
    require(scale is None or math.isfinite(scale), "its scale is not finite")
    _check_head_dims(traced(q).size(-1), traced(v).size(-1))
    return {**reads, "mask": _mask(graph, mask)}, {"causal": causal, "align": _ALIGN_START, "scale": scale}


def _attend(graph: Graph, results: dict[str, Ref], problem: tuple[dict[str, Any], dict[str, Any]]) -> None:
    require("out" in results, "its output is unused")
    graph.call("attention", problem[0], results, **problem[1])


def _own_problem(graph: Graph, arguments: tuple[Any, ...]) -> tuple[dict[str, Any], dict[str, Any]]:
    """As `_problem`, for the arguments of the operator anydim::attention."""
    call = attention_operators.Arguments(*arguments)
    require(call.seed is None, "it has dropout, whose seed is a tensor")
    tensors = {name: getattr(call, name) for name in ("q", "k", "v", "mask", "kv_lengths", *_calls.EXTRAS)}
    reads = {name: graph.ref(node) for name, node in tensors.items() if node is not None}
    require(reads["k"].rank == 4 and all(0 not in ref.shape for ref in reads.values()), "it is empty or malformed")
    options = {name: getattr(call, name) for name in _calls.AttentionOptions._fields}
    return reads, {name: graph.size(x) if isinstance(x, Node) else x for name, x in options.items()}


@lowers(attention_operators.attention)
def _own_attention(graph: Graph, node: Node, *arguments: Any) -> None:
    problem = _own_problem(graph, arguments)
    _attend(graph, graph.results(node, "out", "lse"), problem)


@lowers(attention_operators.attention_backward)
def _own_attention_backward(
    graph: Graph, node: Node, wanted: list[bool], grad_out: Node, out: Node, lse: Node, *arguments: Any
) -> None:
    reads, options = _own_problem(graph, arguments)
    reads |= {"out": graph.ref(out), "lse": graph.ref(lse), "grad_out": graph.ref(grad_out)}
    gradients = graph.results(node, "grad_q", "grad_k", "grad_v", "grad_mask", "grad_sinks")
    graph.call("attention_backward", reads, gradients, **options)


@lowers(aten._scaled_dot_product_flash_attention_for_cpu.default)
def _cpu_attention(
    graph: Graph,
    node: Node,
    q: Node,
    k: Node,
    v: Node,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    attn_mask: Node | None = None,
    scale: float | None = None,
) -> None:
    problem = _problem(graph, q, k, v, attn_mask, dropout_p, is_causal, scale)
    _attend(graph, graph.results(node, "out", "lse"), problem)


@lowers(aten._scaled_dot_product_flash_attention_for_cpu_backward.default)
def _cpu_attention_backward(
    graph: Graph, node: Node, *arguments: Any, attn_mask: Any = None, scale: Any = None
) -> None:
    grad_out, q, k, v, out, lse, dropout_p, is_causal = arguments
    reads, options = _problem(graph, q, k, v, attn_mask, dropout_p, is_causal, scale)
    reads |= {"out": graph.ref(out, FLOATS), "lse": graph.ref(lse, [torch.float32]), "grad_out": graph.ref(grad_out)}
    graph.call("attention_backward", reads, graph.results(node, "grad_q", "grad_k", "grad_v"), **options)


def _with_defaults(given: tuple[Any, ...], *defaults: Any) -> tuple[Any, ...]:
    return (*given, *defaults[len(given) :])[: len(defaults)]


# PyTorch's GPU operators return a padded lse and their RNG state, which these rules do not produce. If a backward graph
# uses either, both passes stay in PyTorch.


@lowers(aten._scaled_dot_product_flash_attention.default)
def _gpu_flash_attention(graph: Graph, node: Node, q: Node, k: Node, v: Node, *rest: Any, scale: Any = None) -> None:
    dropout_p, is_causal = _with_defaults(rest, 0.0, False)
    problem = _problem(graph, q, k, v, None, dropout_p, is_causal, scale)
    is_square = size(traced(q).size(2)) == size(traced(k).size(2))
    require(is_square or not is_causal, "it aligns its causal mask at the last key")
    _attend(graph, graph.results(node, "out"), problem)


@lowers(aten._scaled_dot_product_efficient_attention.default, aten._scaled_dot_product_cudnn_attention.default)
def _gpu_attention(
    graph: Graph, node: Node, q: Node, k: Node, v: Node, bias: Any, *rest: Any, scale: Any = None
) -> None:
    _, dropout_p, is_causal = _with_defaults(rest, False, 0.0, False)
    _attend(graph, graph.results(node, "out"), _problem(graph, q, k, v, bias, dropout_p, is_causal, scale))


_REGROUPINGS = (aten.view, aten._unsafe_view, aten.expand, aten.clone, aten.alias, aten._to_copy)


def _shape(node: Node) -> list[Any]:
    return [*map(size, traced(node).shape)]


def _is_same_matrices(node: Node, source: Any) -> bool:
    """Whether `source` has only one user, and is a float tensor of as many matrices as `node`, of the same shape."""
    if not isinstance(traced(source), torch.Tensor) or len(source.users) != 1 or traced(source).dtype not in FLOATS:
        return False
    is_as_large = size(traced(node).numel()) == size(traced(source).numel())
    return is_as_large and _shape(node)[-2:] == _shape(source)[-2:]


def _before_regrouping(node: Any) -> Any:
    """Looks back past casts, copies and reshapes of the batch axes."""
    while packet(node) in _REGROUPINGS and _is_same_matrices(node, node.args[0]):
        node = node.args[0]
    return node


class _Scores(NamedTuple):
    """Attention's scores: s = scale * product, or softcap * tanh(s / softcap) if softcap is not 0."""

    product: Node
    scale: float = 1.0
    softcap: float = 0.0


def _scores(node: Any) -> _Scores | None:
    """Matches a bmm followed by constant factors and at most one tanh. None if `node` is anything else."""
    node = _before_regrouping(node)
    if node.target == aten.bmm.default:
        return _Scores(node)
    if packet(node) not in (aten.mul, aten.div, aten.tanh) or node.kwargs or not _is_same_matrices(node, node.args[0]):
        return None
    inner = _scores(node.args[0])
    if inner is None:
        return None
    if packet(node) == aten.tanh:
        return None if inner.softcap else inner._replace(softcap=1.0)
    factor = node.args[1]
    if not isinstance(factor, (int, float)) or not 1e-12 < factor < 1e12:
        return None
    factor = factor if packet(node) == aten.mul else 1 / factor
    return _Scores(inner.product, inner.scale * factor, inner.softcap * factor)


def _masked_scores(graph: Graph, node: Node) -> tuple[_Scores, Ref | None]:
    """Matches the input of a softmax. Returns its scores, and its mask, if any, broadcast to their shape."""
    node = _before_regrouping(node)
    if found := _scores(node):
        return found, None
    for bound in matches((aten.add, "scores", "mask"), node, {}):
        if _is_same_matrices(node, bound["scores"]) and (found := _scores(bound["scores"])):
            return found, graph.ref(bound["mask"], FLOATS).broadcast(_shape(node))
    for bound in matches((aten.masked_fill, "scores", "drop", -math.inf), node, {}):
        if _is_same_matrices(node, bound["scores"]) and (found := _scores(bound["scores"])):
            drop = graph.ref(bound["drop"], [torch.bool])
            return found, graph.evaluate("x0 == 0", [drop], temporary(torch.bool, drop.shape)).broadcast(_shape(node))
    raise Unsupported("its scores are not a scaled and masked product")


@lowers(aten.bmm.default, first=True)
def _spelled_out_attention(graph: Graph, node: Node, weights: Node, values: Node) -> None:
    """Turns softmax(mask(scale * q @ k.T)) @ v into flash attention. The pattern is matched from its last bmm."""
    softmax = _before_regrouping(weights)
    require(packet(softmax) in (aten._softmax, aten._safe_softmax) and len(weights.users) == 1, "it is no attention")
    require(softmax.args[1] in (-1, traced(softmax).ndim - 1), "its softmax is along another axis")
    require(_is_same_matrices(softmax, softmax.args[0]), "its scores have another use")
    (scores, scale, softcap), mask = _masked_scores(graph, softmax.args[0])
    q, k = graph.ref(scores.args[0], FLOATS), graph.ref(scores.args[1], FLOATS).transposed()
    v, out = graph.ref(values, [k.dtype]), graph.result(node, FLOATS)
    require(0 not in (*q.shape, *v.shape), "it is empty")
    _check_head_dims(traced(scores.args[0]).size(-1), traced(values).size(-1))

    # bmm's inputs have the batch and head axes flattened into one. Splitting them again lets fusion drop the copies
    # that the flattening took.
    shape = mask.shape if mask else _shape(softmax)
    batch_and_heads = shape[:2] if len(shape) == 4 else (1, q.shape[0])
    tensors = {"q": q, "k": k, "v": v, "mask": mask}
    reads = {name: ref and graph.reshape(ref, [*batch_and_heads, *ref.shape[-2:]]) for name, ref in tensors.items()}
    attended = temporary(out.dtype, [*batch_and_heads, *out.shape[1:]])
    if mask is None or packet(softmax) == aten._safe_softmax:
        graph.call("attention", reads, {"out": attended}, scale=scale, softcap=softcap)
        graph.copy(graph.reshape(attended, out.shape), out)
        return
    # A fully masked row is NaN after PyTorch's softmax. The library gives zeros and an lse of -inf, so put the NaN back
    # (inf - inf).
    lse = temporary(torch.float32, attended.shape[:3])
    graph.call("attention", reads, {"out": attended, "lse": lse}, scale=scale, softcap=softcap)
    arguments = [graph.reshape(attended, out.shape), graph.reshape(lse, [*out.shape[:2], 1])]
    graph.evaluate("where(x1 == -inf, inf - inf, x0)", arguments, out)
