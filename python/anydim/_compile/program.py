"""Generates the Python function that runs a scheduled graph.

It is built as a new FX graph, whose nodes allocate tensors, run native lists, and call the operators that stay in
PyTorch. FX turns that into Python source that frees each tensor after its last use.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx import Node

from .graph import Graph, traced
from .ir import Fallback
from .layout import Buffer
from .lists import NativeList, Values
from .placement import Arena, Segment
from .runtime import as_traced, borrow
from .sizes import Size, size
from .weights import PackedWeights


def _with_packed(tensors: list[Tensor], weights: Callable[..., list[Any]], *parameters: Tensor) -> list[Any]:
    return tensors + weights(*parameters)


class _Writer:
    def __init__(self, graph: Graph, packable: set[Buffer]) -> None:
        self.graph, self.packable = graph, packable
        self.code, self.root = fx.Graph(), torch.nn.Module()
        self.values = Values()
        self.lists: list[NativeList] = []
        self.nodes: dict[Node, Any] = {node: self.code.placeholder(node.name) for node in graph.inputs}
        self.tensors: dict[Buffer, Node] = {}
        self.attribute_count = 0
        symbols = [
            self.code.call_method(method[0], (self.nodes[node], *method[1:])) if method else self.nodes[node]
            for node, method in graph.symbols.sources.values()
        ]
        # A placeholder: `finish` sets the real function, once it is known which size expressions are needed.
        self.root.evaluate_sizes = torch.nn.Module()
        self.sizes = self.invoke(self.code.create_node("get_attr", "evaluate_sizes"), *symbols) if symbols else ()
        self.size_nodes: dict[Size, Node] = {}

    def attribute(self, value: Any) -> Node:
        self.attribute_count += 1
        name = f"attribute_{self.attribute_count}"
        setattr(self.root, name, value)
        return self.code.create_node("get_attr", name)

    def invoke(self, function: Node, *arguments: Any) -> Node:
        return self.code.call_method("__call__", (function, *arguments))

    def number(self, value: Any) -> Any:
        """A size, or a tuple of sizes, as an FX argument: a constant, or the node that reads its value at run time."""
        if isinstance(value, (tuple, torch.Size)):
            return tuple(map(self.number, value))
        value = value if isinstance(value, float) else size(value)
        if isinstance(value, (int, float)):
            return value
        if value not in self.size_nodes:
            self.values.of(value)
            self.size_nodes[value] = self.code.call_function(operator.getitem, (self.sizes, self.values.numbers[value]))
        return self.size_nodes[value]

    def allocate(self, factory: Callable[..., Tensor], dtype: torch.dtype, *arguments: Any) -> Node:
        return self.code.call_function(factory, self.number(arguments), {"dtype": dtype, "device": self.graph.device})

    def value(self, node: Node) -> Any:
        """The FX argument for an ATen node's value. Views become real tensors only here, when PyTorch needs them."""
        if node in self.nodes:
            return self.nodes[node]
        if self.graph.is_size(node):
            return self.number(traced(node))
        if node.op == "get_attr":
            value = self.attribute(operator.attrgetter(str(node.target))(self.graph.module))
        elif self.graph.buffers[node].node is node:
            value = self.tensor(self.graph.buffers[node])
        elif node.target == torch.ops.aten.copy_.default:
            value = self.value(node.all_input_nodes[0])
        else:
            value = self.code.node_copy(node, self.value)
        self.nodes[node] = value
        return value

    def tensor(self, buffer: Buffer) -> Node:
        """The node of the tensor that holds a buffer. It is allocated when it is first asked for."""
        if buffer not in self.tensors:
            if buffer.constant:
                self.tensors[buffer] = self.constant(buffer.dtype, *buffer.constant)
            elif buffer.is_external and buffer.node:
                self.tensors[buffer] = self.value(buffer.node)
            elif buffer.escapes:
                example = traced(buffer.node)
                self.tensors[buffer] = self.allocate(torch.empty_strided, buffer.dtype, example.shape, example.stride())
            else:
                self.tensors[buffer] = self.allocate(torch.empty, buffer.dtype, buffer.elements)
        return self.tensors[buffer]

    def constant(self, dtype: torch.dtype, factory: Callable[..., Tensor], arguments: tuple[Any, ...]) -> Node:
        # On a GPU it is made at each call, on the stream of that call.
        if self.graph.device.type != "cpu" or not all(isinstance(each, (int, float, tuple)) for each in arguments):
            return self.allocate(factory, dtype, *arguments)
        with torch.utils._python_dispatch._disable_current_modes():
            return self.attribute(factory(*arguments, dtype=dtype, device="cpu"))

    def arena(self, arena: Arena) -> Node:
        if arena.donor:
            return self.code.call_function(borrow, (self.tensor(arena.donor), self.number(arena.size_bytes)))
        return self.allocate(torch.empty, torch.uint8, arena.size_bytes)

    def run_natively(self, segment: Segment) -> None:
        native = NativeList(self.graph.device, segment, self.values, self.packable)
        self.lists.append(native)
        buffers: Any = [
            self.arena(each) if isinstance(each, Arena) else self.tensor(each) for each in native.buffer_indices
        ]
        if native.packed:
            weights = self.attribute(PackedWeights([matrix for _, matrix in native.packed]).current)
            parameters = [self.tensor(buffer) for buffer, _ in native.packed]
            buffers = self.code.call_function(_with_packed, (buffers, weights, *parameters))
        self.invoke(self.attribute(native.run), buffers, self.sizes)

    def ensure_layout(self, node: Node) -> None:
        """Makes the generated code copy a tensor from PyTorch whose strides or dtype are not the traced ones."""
        if node in self.graph.buffers and self.graph.buffers[node].dtype is not None:
            example = traced(node)
            layout = self.number((example.shape, example.stride()))
            self.nodes[node] = self.code.call_function(as_traced, (self.nodes[node], *layout, example.dtype))

    def run_in_pytorch(self, op: Fallback) -> None:
        self.nodes[op.node] = self.code.node_copy(op.node, self.value)
        self.ensure_layout(op.node)

    def finish(self) -> Callable[[list[Any]], Any]:
        self.code.output(fx.map_arg(self.graph.module.graph.output_node().args[0], self.value))
        del self.root.evaluate_sizes
        self.root.evaluate_sizes = self.graph.symbols.evaluator(list(self.values.numbers))  # type: ignore[assignment]
        self.code.set_codegen(fx.graph._BoxedCodeGen())
        return fx.GraphModule(self.root, self.code).forward


def write(
    graph: Graph, stages: Sequence[Segment | Fallback], packable: set[Buffer], inputs_are_guarded: bool
) -> tuple[Callable[[list[Any]], Any], list[NativeList], Values]:
    """Returns the generated function, its native lists and the size expressions that they use.

    The function takes a list of the inputs and empties it, so that an input can be freed after its last use.
    `inputs_are_guarded` says that Dynamo's guards have already checked the inputs' strides.
    """
    writer = _Writer(graph, packable)
    for node in () if inputs_are_guarded else graph.inputs:
        writer.ensure_layout(node)
    for stage in stages:
        if isinstance(stage, Segment):
            writer.run_natively(stage)
        else:
            writer.run_in_pytorch(stage)
    return writer.finish(), writer.lists, writer.values
