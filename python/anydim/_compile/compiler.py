"""Compiles one ATen graph: lowers it, fuses the ops, plans their memory, and generates the function that runs them."""

import contextvars
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule

from . import attention, movement, operators, patterns, pointwise  # noqa: F401  They declare the rules.
from .fusion import fuse
from .graph import Graph, traced
from .ir import Fallback
from .layout import Buffer
from .placement import schedule
from .program import write

# While `explain` runs, each compiled graph that is called appends itself here, with the values of its symbolic sizes.
calls_seen: contextvars.ContextVar[list[tuple["CompiledGraph", list[int]]]] = contextvars.ContextVar("calls_seen")


@dataclass(frozen=True)
class Options:
    fallback: bool = True
    pack_weights: bool = False


def is_operator(op: Fallback) -> bool:
    """Whether a fallback is tensor work in PyTorch, as opposed to getitem, size arithmetic or an anydim operator."""
    target = op.node.target
    if target is operator.getitem or getattr(target, "namespace", None) == "anydim":
        return False
    values = [traced(node) for node in (op.node, *op.node.all_input_nodes)]
    return any(isinstance(value, (torch.Tensor, list, tuple)) for value in values)


def _refuse_fallbacks(graph: Graph) -> None:
    reasons = {str(s.node.target): s.reason for s in graph.ops if isinstance(s, Fallback) and is_operator(s)}
    if reasons:
        listed = "; ".join(f"{name}, since {reason}" for name, reason in reasons.items())
        raise NotImplementedError(f'the option "fallback" is off, and these would run in PyTorch: {listed}')


def _packable(graph: Graph, parameters: Sequence[int]) -> set[Buffer]:
    """The buffers of the parameters that the graph never writes. `parameters` are indices into Dynamo's inputs."""
    is_plain = torch._functorch._aot_autograd.descriptors.PlainAOTInput
    origins = {graph.buffers.get(node): node.meta.get("desc") for node in graph.inputs}
    buffers = {b for b, origin in origins.items() if b and isinstance(origin, is_plain) and origin.idx in parameters}
    return buffers - {buffer for op in graph.ops for buffer in op.outputs}


class CompiledGraph:
    """What AOTAutograd calls in place of a forward, backward or inference graph."""

    def __init__(
        self, module: GraphModule, options: Options, parameters: Sequence[int] = (), is_backward: bool = False
    ) -> None:
        # Asks AOTAutograd for the boxed convention, with all the inputs in one list. This must be an instance
        # attribute, since its wrappers do not copy those of the class.
        self._boxed_call = True
        graph = Graph(module)
        fuse(graph)
        if not options.fallback:
            _refuse_fallbacks(graph)
        self.symbols = graph.symbols
        self.operator_count = sum(isinstance(node.target, torch._ops.OpOverload) for node in module.graph.nodes)
        self.stages = schedule(graph)
        packable = _packable(graph, parameters)
        self._function, self.lists, self.values = write(
            graph, self.stages, packable, inputs_are_guarded=not is_backward
        )
        self._sources = [(graph.inputs.index(node), method) for node, method in graph.symbols.sources.values()]

    def __call__(self, inputs: list[Any]) -> Any:
        seen = calls_seen.get(None)
        if seen is not None:
            symbols = [getattr(inputs[i], m[0])(*m[1:]) if m else inputs[i] for i, m in self._sources]
            seen.append((self, symbols))
        return self._function(inputs)
