"""Rules for element-wise operators, fills and copies. Each becomes one expression, and fusion joins them later."""

import math
from typing import Any

import torch
from torch.fx import Node

from .graph import FLOATS, Graph, Unsupported, aten, lowers, packet, require, traced
from .ir import Formula, is_exact
from .layout import Ref

_LARGEST_LITERAL = 2**24 - 1  # A number in an expression is an f32, which holds every integer up to this.

# x0, x1 and x2 are the operator's arguments. These serve floats and integers alike.
_ARITHMETIC = {
    aten.mul: "x0 * x1",
    aten.neg: "-x0",
    aten.abs: "abs(x0)",
    aten.maximum: "max(x0, x1)",
    aten.minimum: "min(x0, x1)",
}

_FLOAT_FUNCTIONS = {
    **{getattr(aten, name): f"{name}(x0)" for name in "exp log sqrt rsqrt sin cos tanh erf sigmoid relu silu".split()},  # noqa: SIM905
    aten.reciprocal: "1 / x0",
    aten.hardsigmoid: "min(max(x0 + 3, 0), 6) / 6",
    aten.hardswish: "x0 * min(max(x0 + 3, 0), 6) / 6",
    # A gradient's first argument is the gradient of the result.
    aten.tanh_backward: "x0 * (1 - x1 * x1)",
    aten.sigmoid_backward: "x0 * (1 - x1) * x1",
    aten.silu_backward: "x0 * sigmoid(x1) * (1 + x1 * (1 - sigmoid(x1)))",
    aten.threshold_backward: "where(x1 <= x2, 0, x0)",
    aten.native_dropout_backward: "x0 * x1 * x2",
}

_COMPARISONS = {aten.lt: "<", aten.le: "<=", aten.gt: ">", aten.ge: ">=", aten.eq: "==", aten.ne: "!="}

_LOGIC = {
    (aten.logical_not, aten.bitwise_not): "x0 == 0",
    (aten.logical_and, aten.bitwise_and): "x0 * x1",
    (aten.logical_or, aten.bitwise_or): "max(x0, x1)",
    (aten.logical_xor, aten.bitwise_xor): "x0 != x1",
}

_POWERS = {1: "x0", 2: "x0 * x0", 3: "x0 * x0 * x0", 0.5: "sqrt(x0)", -0.5: "rsqrt(x0)", -1: "1 / x0"}

# The derivative of GELU: the normal CDF plus x times the normal density, where 0.39894228 is 1 / sqrt(2 pi).
_GELU_SLOPE = "0.5 * (1 + erf(x1 * 0.70710678)) + x1 * 0.39894228 * exp(-0.5 * x1 * x1)"
_TANH = "tanh(0.79788456 * (x1 + 0.044715 * x1 * x1 * x1))"
_GELU_TANH_SLOPE = f"0.5 * (1 + {_TANH}) + 0.5 * x1 * (1 - {_TANH} * {_TANH}) * 0.79788456 * (1 + 0.134145 * x1 * x1)"


def _rounded(number: float, dtype: torch.dtype) -> float:
    with torch.utils._python_dispatch._disable_current_modes():
        return torch.tensor(number, dtype=torch.float64, device="cpu").to(dtype).item()


def operand(graph: Graph, argument: Any, dtype: torch.dtype) -> Formula | Ref:
    """An argument as an operand of a formula: a tensor's Ref, or a scalar converted to `dtype`."""
    if isinstance(traced(argument), torch.Tensor):
        return graph.ref(argument)
    if isinstance(argument, Node):
        require(dtype in (torch.float32, torch.int64), f"it rounds a symbolic number to {dtype}")
        return graph.constant(dtype, (), torch.full, (), graph.size(argument))
    require(isinstance(argument, (int, float)), f"it has a number of type {type(argument).__name__}")
    if dtype.is_floating_point:
        value = _rounded(argument, dtype)
        return Formula("inf - inf" if math.isnan(value) else repr(value))
    require(math.isfinite(argument), "it converts an infinity or NaN to an integer")
    value = int(bool(argument) if dtype == torch.bool else argument)
    if abs(value) <= _LARGEST_LITERAL:
        return Formula(str(value))
    require(torch.iinfo(dtype).min <= value <= torch.iinfo(dtype).max, f"it has a number that {dtype} cannot hold")
    return graph.constant(dtype, (), torch.full, (), value)


def _compute(graph: Graph, node: Node, template: str, *arguments: Any) -> None:
    """Lowers an arithmetic operator. As in PyTorch, its scalars are f32 even if its tensors have 16 bits."""
    out = graph.result(node)
    require(out.dtype != torch.bool, "it does arithmetic on bools")
    dtype = torch.float32 if out.dtype.is_floating_point else out.dtype
    graph.evaluate(template, [operand(graph, each, dtype) for each in arguments], out)


def _choose(graph: Graph, node: Node, template: str, *arguments: Any) -> None:
    """Lowers an operator that selects among its arguments, such as clamp. Scalars are rounded to the result's dtype."""
    out = graph.result(node)
    operands = [operand(graph, each, out.dtype) for each in arguments]
    has_floats = any(isinstance(each, Ref) and each.dtype.is_floating_point for each in operands)
    require(out.dtype.is_floating_point or not has_floats, "it converts floats to integers")
    graph.evaluate(template, operands, out)


@lowers(*_ARITHMETIC)
def _arithmetic(graph: Graph, node: Node, *arguments: Any) -> None:
    _compute(graph, node, _ARITHMETIC[packet(node)], *arguments)


@lowers(*_FLOAT_FUNCTIONS)
def _float_function(graph: Graph, node: Node, *arguments: Any) -> None:
    require(traced(node).dtype in FLOATS, f"it has a tensor of {traced(node).dtype}")
    _compute(graph, node, _FLOAT_FUNCTIONS[packet(node)], *arguments)


@lowers(aten.add, aten.sub, aten.rsub)
def _add(graph: Graph, node: Node, a: Any, b: Any, alpha: Any = 1) -> None:
    if packet(node) == aten.rsub:
        a, b = b, a
    sign = "+" if packet(node) == aten.add else "-"
    _compute(graph, node, f"x0 {sign} x1" if alpha == 1 else f"x0 {sign} x2 * x1", a, b, alpha)


@lowers(aten.div.Tensor, aten.div.Scalar)
def _divide(graph: Graph, node: Node, a: Any, b: Any) -> None:
    _compute(graph, node, "x0 / x1", a, b)


@lowers(aten.pow)
def _power(graph: Graph, node: Node, base: Any, exponent: Any) -> None:
    require(traced(node).dtype in FLOATS, f"it has a tensor of {traced(node).dtype}")
    _compute(graph, node, _POWERS.get(exponent, "pow(x0, x1)"), base, exponent)


@lowers(aten.gelu)
def _gelu(graph: Graph, node: Node, x: Node, approximate: str = "none") -> None:
    _compute(graph, node, "gelu_tanh(x0)" if approximate == "tanh" else "gelu(x0)", x)


@lowers(aten.gelu_backward)
def _gelu_backward(graph: Graph, node: Node, grad: Node, x: Node, approximate: str = "none") -> None:
    _compute(graph, node, f"x0 * ({_GELU_TANH_SLOPE if approximate == 'tanh' else _GELU_SLOPE})", grad, x)


@lowers(aten.leaky_relu)
def _leaky_relu(graph: Graph, node: Node, x: Node, negative_slope: Any = 0.01) -> None:
    _compute(graph, node, "where(x0 > 0, x0, x0 * x1)", x, negative_slope)


@lowers(aten.clamp, aten.clamp_min)
def _clamp(graph: Graph, node: Node, x: Node, min: Any = None, max: Any = None) -> None:
    raised = "x0" if min is None else "max(x0, x1)"
    _choose(
        graph, node, raised if max is None else f"min({raised}, x2)", x, *(0 if b is None else b for b in (min, max))
    )


@lowers(aten.clamp_max)
def _clamp_max(graph: Graph, node: Node, x: Node, max: Any) -> None:
    _clamp(graph, node, x, None, max)


@lowers(aten.where.self)
def _where(graph: Graph, node: Node, condition: Node, yes: Node, no: Node) -> None:
    _choose(graph, node, "where(x0, x1, x2)", condition, yes, no)


@lowers(aten.masked_fill.Scalar)
def _masked_fill(graph: Graph, node: Node, x: Node, mask: Node, value: Any) -> None:
    _choose(graph, node, "where(x0, x1, x2)", mask, value, x)


@lowers(*_COMPARISONS)
def _compare(graph: Graph, node: Node, a: Node, b: Any) -> None:
    """PyTorch promotes both sides to one dtype first. That rounding can decide the answer, so it is mirrored."""
    require(
        isinstance(traced(b), (torch.Tensor, torch.SymInt, int, float)),
        "it has a number that is known only at run time",
    )
    dtype = torch.result_type(traced(a), 1 if isinstance(traced(b), torch.SymInt) else traced(b))
    sides, out = [operand(graph, each, dtype) for each in (a, b)], graph.result(node)
    for side in sides:
        if isinstance(side, Ref) and side.dtype not in (dtype, torch.bool):
            require(dtype in (torch.float32, torch.int64), f"it rounds a tensor to {dtype} to compare it")
    formula = Formula.apply(f"x0 {_COMPARISONS[packet(node)]} x1", *sides)
    require(is_exact(formula, out) != dtype.is_floating_point, "it compares integers with a float")
    graph.evaluate("x0", [formula], out)


@lowers(*(each for operators in _LOGIC for each in operators))
def _logic(graph: Graph, node: Node, *arguments: Any) -> None:
    template = next(text for operators, text in _LOGIC.items() if packet(node) in operators)
    graph.evaluate(template, [graph.ref(each, [torch.bool]) for each in arguments], graph.result(node))


@lowers(aten.clone, aten._to_copy, aten.lift_fresh_copy)
def _clone(graph: Graph, node: Node, x: Node, pin_memory: bool | None = None, **_: Any) -> None:
    require(not pin_memory, "it pins memory")
    graph.copy(graph.ref(x), graph.result(node))


@lowers(aten.copy.default)
def _copy(graph: Graph, node: Node, like: Node, source: Node, non_blocking: bool = False) -> None:
    graph.copy(graph.ref(source), graph.result(node))


@lowers(aten.copy_.default)
def _copy_into(graph: Graph, node: Node, target: Node, source: Node, non_blocking: bool = False) -> None:
    """A functionalized graph writes a mutated input back with copy_."""
    source_ref, out = graph.ref(source), graph.ref(target)
    require(out.buffer.node in graph.inputs, "it writes to a tensor that is no input")
    require(not source_ref.buffer.is_external, "its source may overlap its target")
    graph.copy(source_ref, out)
    graph.buffers[node] = out.buffer


# For each operator that fills a tensor: (the value, None), or (None, the index of the argument that holds it).
_FILLS = {
    **dict.fromkeys([aten.zeros, aten.zeros_like, aten.new_zeros, aten.zero], (0, None)),
    **dict.fromkeys([aten.ones, aten.ones_like, aten.new_ones], (1, None)),
    **dict.fromkeys([aten.full, aten.full_like, aten.fill], (None, 1)),
    aten.new_full: (None, 2),
    aten.scalar_tensor: (None, 0),
}


@lowers(*_FILLS)
def _fill(graph: Graph, node: Node, *arguments: Any, pin_memory: bool | None = None, **_: Any) -> None:
    require(not pin_memory, "it pins memory")
    value, position = _FILLS[packet(node)]
    filling = operand(graph, value if position is None else arguments[position], traced(node).dtype)
    if isinstance(filling, Ref):
        graph.copy(filling, graph.result(node))
    else:
        graph.evaluate("x0", [filling], graph.result(node))


@lowers(aten.arange)
def _arange(graph: Graph, node: Node, *bounds: Any, pin_memory: bool | None = None, **_: Any) -> None:
    if pin_memory or not all(isinstance(each, float) or graph.is_size(each) for each in bounds):
        raise Unsupported("it pins memory, or has a bound that is known only at run time")
    out = graph.result(node)
    numbers = [each if isinstance(each, float) else graph.size(each) for each in bounds]
    graph.copy(graph.constant(out.dtype, out.shape, torch.arange, *numbers), out)
