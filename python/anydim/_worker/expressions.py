"""Expressions in eager PyTorch: an operator at a time, each into a buffer that is reused from call to call."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch

from .task import Call, Task

OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.MatMult: "matmul",
    ast.USub: "neg",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Eq: "eq",
    ast.NotEq: "ne",
}

# Each of these takes `out`. The other names are those of torch's own functions.
FUNCTIONS: dict[str, Callable[..., torch.Tensor]] = {
    "min": torch.minimum,
    "max": torch.maximum,
    "relu": partial(torch.clamp_min, min=0),
    "gelu": torch.nn.functional.gelu,
    "gelu_tanh": partial(torch.nn.functional.gelu, approximate="tanh"),
    "silu": torch._C._nn.silu,
}


def parse(text: str) -> ast.expr:
    """Parses text that the library has accepted as Python. Each name gains a "_", so that `in` or `lambda` is legal."""
    words = re.sub(r"(?<![\w.])[A-Za-z_]\w*", r"\g<0>_", text)
    return ast.parse("(" + re.sub(r"(?<![\w.])0+(?=\d)", "", words) + ")", mode="eval").body


class Op(NamedTuple):
    function: Callable[..., torch.Tensor]
    arguments: tuple[int, ...]
    result: int


class Plan:
    """The expression as ops over a list of values that starts with the operands.

    Constants are real tensors. Every other value is on the "meta" device, where it has only a shape and a dtype.
    """

    def __init__(self, text: str, operands: dict[str, torch.Tensor], dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.values = [torch.empty_like(operand, device="meta") for operand in operands.values()]
        self.places = {name + "_": index for index, name in enumerate(operands)}
        self.ops: list[Op] = []
        self.result = self.as_number(self.visit(parse(text)))

    def add_value(self, value: torch.Tensor) -> int:
        self.values.append(value)
        return len(self.values) - 1

    def apply(self, function: Callable[..., torch.Tensor], *arguments: int) -> int:
        values = [self.values[index] for index in arguments]
        if not any(value.is_meta for value in values):
            return self.add_value(function(*values))
        result = self.add_value(function(*(value.to("meta") for value in values)))
        self.ops.append(Op(function, arguments, result))
        return result

    def as_number(self, place: int) -> int:
        if self.values[place].dtype != torch.bool:
            return place
        return self.apply(torch.mul, place, self.add_value(torch.ones((), dtype=self.dtype)))

    def as_condition(self, place: int) -> int:
        if self.values[place].dtype == torch.bool:
            return place
        return self.apply(torch.ne, place, self.add_value(torch.zeros(())))

    def visit(self, node: ast.expr) -> int:
        if isinstance(node, ast.Name) and node.id in self.places:
            return self.places[node.id]
        if isinstance(node, (ast.Name, ast.Constant)):
            number: Any = node.value if isinstance(node, ast.Constant) else math.inf
            return self.add_value(torch.tensor(float(number)))
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.UAdd):
            return self.visit(node.operand)
        name, children = operation_of(node)
        places = [self.visit(child) for child in children]
        first = self.as_condition(places[0]) if name == "where" else self.as_number(places[0])
        return self.apply(FUNCTIONS.get(name) or getattr(torch, name), first, *map(self.as_number, places[1:]))


def operation_of(node: ast.expr) -> tuple[str, list[ast.expr]]:
    if isinstance(node, ast.BinOp):
        return OPERATORS[type(node.op)], [node.left, node.right]
    if isinstance(node, ast.UnaryOp):
        return OPERATORS[type(node.op)], [node.operand]
    if isinstance(node, ast.Compare) and len(node.ops) == 1:
        return OPERATORS[type(node.ops[0])], [node.left, node.comparators[0]]
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        return node.func.id[:-1], node.args
    raise ValueError(f"cannot translate {ast.unparse(node)} for PyTorch")


def eager_call(plan: Plan, operands: list[torch.Tensor], out: torch.Tensor) -> Call:
    """An op writes over an argument of its own shape that nothing else will read, as `x.add_(y)` would."""

    def is_like(place: int, tensor: torch.Tensor) -> bool:
        return plan.values[place].shape == tensor.shape and plan.values[place].dtype == tensor.dtype

    def argument(op: Op, place: int) -> torch.Tensor:
        """A constant stays on the host, as a Python number does: on a GPU it would be broadcast, by a slower kernel.

        `where` is the exception, since it would copy the constant to the GPU in each call.
        """
        return values[place].to(out.device) if op.function is torch.where else values[place]

    values = [*operands, *plan.values[len(operands) :]]
    if values[plan.result].is_meta and is_like(plan.result, out):
        values[plan.result] = out
    # Working back from the result, so that a whole chain of ops runs in `out`.
    for op in reversed(plan.ops):
        if values[op.result].is_meta:
            values[op.result] = torch.empty_like(values[op.result], device=out.device)
        reusable = [place for place in op.arguments if values[place].is_meta and is_like(place, values[op.result])]
        if reusable and op.function is not torch.matmul:
            values[reusable[0]] = values[op.result]

    calls: list[Call] = [
        partial(op.function, *(argument(op, place) for place in op.arguments), out=values[op.result]) for op in plan.ops
    ]
    if values[plan.result] is not out:
        calls.append(partial(out.copy_, values[plan.result].to(out.device)))

    def call_each() -> torch.Tensor:
        for call in calls:
            call()
        return out

    return call_each


def build_expression(task: Task, text: str) -> Call:
    if task.function:
        return task.user_call(**task.inputs)
    operands, out = list(task.inputs.values()), task.outputs["out"]
    plan = Plan(text, task.inputs, out.dtype)
    if task.mode != "compile":
        return eager_call(plan, operands, out)

    # Constants go in as numbers, for the compiler to fold.
    ops, result = plan.ops, plan.result
    numbers = [None if value.is_meta else (value.item(), value.dtype) for value in plan.values[len(operands) :]]

    def compute(*tensors: torch.Tensor) -> torch.Tensor:
        values: list[Any] = [
            *tensors,
            *(each and torch.full((), each[0], dtype=each[1], device=out.device) for each in numbers),
        ]
        for op in ops:
            values[op.result] = op.function(*[values[place] for place in op.arguments])
        computed: torch.Tensor = values[result]
        return computed.to(out.dtype)

    return task.eager_or_compiled(compute, *operands)


def build_fused(task: Task) -> Call:
    return build_expression(task, task.case["expr"])


def build_chain(task: Task) -> Call:
    return build_expression(task, "relu(x * scale + bias)")


ELEMENTWISE = {
    "copy": "x",
    "add": "x + y",
    "bias": "x + row",
    "scale_rows": "x * column",
    "swiglu": "silu(x) * y",
}


def build_elementwise(task: Task) -> Call:
    op, out = task.case["op"], task.outputs["out"]
    if op == "gelu" and task.case["layout"] == "nt" and not task.function and task.mode != "compile":
        # On a CPU, gelu of a contiguous tensor leaves an `out` that is not contiguous unwritten.
        x = task.inputs["x"]
        between = torch.empty_like(x)
        return lambda: out.copy_(FUNCTIONS["gelu"](x, out=between))
    return build_expression(task, ELEMENTWISE.get(op, f"{op}(x)"))
