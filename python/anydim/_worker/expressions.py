"""Expressions in eager PyTorch: an operator at a time, each into a buffer that is reused from call to call."""

from __future__ import annotations

import ast
import math
import re
from functools import partial
from typing import Any, Callable, Union

import torch

from .task import Call, Task

Value = Union[torch.Tensor, float]
Apply = Callable[[str, "list[Value]"], Value]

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
    "silu": torch._C._nn.silu,  # type: ignore[attr-defined]
}


def parse(text: str) -> ast.expr:
    """The library has accepted the text, whose grammar is Python's. The suffix frees names such as `in` or `lambda`."""
    words = re.sub(r"(?<![\w.])[A-Za-z_]\w*", r"\g<0>_", text)
    return ast.parse("(" + re.sub(r"(?<![\w.])0+(?=\d)", "", words) + ")", mode="eval").body


Step = tuple[Callable[..., torch.Tensor], list[int]]


class Plan:
    """The expression as steps over a list of values, which starts with the operands and the constants."""

    def __init__(self, text: str, operands: dict[str, torch.Tensor], dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.values = list(operands.values())
        self.places = {name + "_": index for index, name in enumerate(operands)}
        self.steps: list[tuple[Callable[..., torch.Tensor], list[int], int]] = []
        self.result = self.as_number(self.visit(parse(text)))

    def add_value(self, value: torch.Tensor) -> int:
        self.values.append(value)
        return len(self.values) - 1

    def apply(self, function: Callable[..., torch.Tensor], *arguments: int) -> int:
        """Runs the step now, which gives it a buffer. One on constants alone is not run again."""
        place = self.add_value(function(*(self.values[index] for index in arguments)))
        if self.values[place].dim() > 0 or function is torch.matmul or any(self.varies(index) for index in arguments):
            self.steps.append((function, list(arguments), place))
        return place

    def varies(self, place: int) -> bool:
        return place in self.places.values() or any(place == step[2] for step in self.steps)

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


def eager_call(plan: Plan, out: torch.Tensor) -> Call:
    """A step writes over a value of its own shape that nothing else will read, as `x.add_(y)` would."""
    buffers = dict(enumerate(plan.values))
    computed = {place for _, _, place in plan.steps}
    # Working back from the result, so that a chain of steps all runs in `out`.
    if plan.result in computed and plan.values[plan.result].dtype == out.dtype:
        buffers[plan.result] = out
    for function, arguments, place in reversed(plan.steps):
        target = buffers[place]
        for index in arguments if function is not torch.matmul else []:
            if index in computed and (buffers[index].shape, buffers[index].dtype) == (target.shape, target.dtype):
                buffers[index] = target
                break
    steps = [
        partial(function, *(buffers[index] for index in arguments), out=buffers[place])
        for function, arguments, place in plan.steps
    ]
    if buffers[plan.result] is not out:
        steps.append(partial(out.copy_, buffers[plan.result]))

    def call() -> torch.Tensor:
        for step in steps:
            step()
        return out

    return call


def build_expression(task: Task, text: str) -> Call:
    if task.function:
        return task.user_call(**task.inputs)
    out = task.outputs["out"]
    plan = Plan(text, task.inputs, out.dtype)
    if task.mode != "compile":
        return eager_call(plan, out)

    def compute(*operands: torch.Tensor) -> torch.Tensor:
        values = [*operands, *constants]
        for function, arguments, place in steps:
            values[place] = function(*[values[index] for index in arguments])
        return values[result].to(out.dtype).reshape(out.shape)

    constants, steps, result = plan.values[len(task.inputs) :], plan.steps, plan.result
    return task.eager_or_compiled(compute, *task.inputs.values())


def build_fused(task: Task) -> Call:
    return build_expression(task, task.case["expr"])


def build_chain(task: Task) -> Call:
    return build_expression(task, "relu(x * scale + bias)")
