"""Lowering: walks an ATen graph, and turns each node into ops by the rule for its operator.

Every tensor keeps the strides with which it was traced. A view is therefore just its base's buffer with the traced
shape, strides and offset, and needs no rule. A node that has no rule, or whose rules all raise Unsupported, becomes a
Fallback and runs in PyTorch.
"""

import operator
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch.fx import GraphModule, Node

from .._torch.device import context_on
from .ir import Call, Fallback, Formula, Op, evaluation
from .layout import Buffer, Ref, dense, memory_order, repeats, span, strided, temporary
from .sizes import Size, Symbols, product, size

aten = torch.ops.aten

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
DTYPES = (*FLOATS, torch.int32, torch.int64, torch.bool)
MAX_RANK = 8

# as_strided is left out: its offset counts from the start of the storage, which only PyTorch knows.
_VIEWS = {
    *(aten.view, aten._unsafe_view, aten._reshape_alias, aten.alias, aten.detach, aten.lift_fresh, aten.expand),
    *(aten.t, aten.transpose, aten.permute, aten.squeeze, aten.unsqueeze, aten.slice, aten.select),
    *(aten.split, aten.split_with_sizes, aten.unbind, aten.diagonal, aten.unfold),
}


class Unsupported(Exception):
    """Says why a rule does not apply to a node."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


Rule = TypeVar("Rule", bound=Callable[..., None])
_RULES: dict[Any, list[Callable[..., None]]] = defaultdict(list)


def lowers(*operators: Any, first: bool = False) -> Callable[[Rule], Rule]:
    """Registers a rule for these operators. It is called as rule(graph, node, *node.args, **node.kwargs).

    An operator's rules are tried in order. `first` puts this one in front, as a rule that matches a pattern of several
    nodes must be.
    """

    def declare(rule: Rule) -> Rule:
        for target in operators:
            _RULES[target].insert(0 if first else len(_RULES[target]), rule)
        return rule

    return declare


def traced(node: Any) -> Any:
    """The fake tensor or symbolic number that tracing recorded for a node. Any other argument is returned as it is."""
    return node.meta.get("val") if isinstance(node, Node) else node


def packet(node: Any) -> Any:
    """A node's overload packet, such as aten.add for aten.add.Tensor. None for an argument that is not a node."""
    return getattr(node.target, "overloadpacket", node.target) if isinstance(node, Node) else None


def mutates(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def _device_of(nodes: Sequence[Node]) -> torch.device:
    """The graph's first GPU if the library can use it, or else the CPU. Operators on other devices stay in PyTorch."""
    devices = (value.device for value in map(traced, nodes) if isinstance(value, torch.Tensor))
    gpu = next((device for device in devices if device.type == "cuda"), None)
    try:
        if gpu and context_on(gpu):
            return gpu
    except (RuntimeError, ValueError) as error:
        warnings.warn(f"the operators on {gpu} will run in PyTorch, since anydim cannot: {error}", stacklevel=1)
    return torch.device("cpu")


class Graph:
    """An ATen graph lowered to a list of ops. The methods from `size` on are what rules build those ops with."""

    def __init__(self, module: GraphModule) -> None:
        nodes = list(module.graph.nodes)
        self.module = module
        self.inputs = [node for node in nodes if node.op == "placeholder"]
        self.symbols = Symbols(self.inputs)
        self.device = _device_of(nodes)
        self.ops: list[Op] = []
        self.buffers: dict[Node, Buffer] = {}  # A view shares the buffer of its base.
        self._constants: dict[Any, Buffer] = {}
        self._sees_storage = any("as_strided" in str(packet(node)) for node in nodes)
        # A mutation other than copy_, such as set_, may move an input's memory.
        self._moves_memory = any(mutates(node) and packet(node) != aten.copy_ for node in nodes)
        for node in nodes:
            self._lower(node)
        self.outputs = self._buffers_read_by(nodes[-1])

    def _lower(self, node: Node) -> None:
        if node in self.buffers or node.op == "output" or self.is_size(node):
            return
        if node.op != "call_function":
            self.buffers[node] = self._external(node)
        elif self._is_view(node):
            self.buffers[node] = self.buffers[node.all_input_nodes[0]]
        elif node.target != aten._assert_tensor_metadata.default:  # Tracing has checked it.
            reason = self._apply_rules(node)
            if reason:
                self.buffers[node] = self._external(node)
                self.ops.append(Fallback(node, reason, self._buffers_read_by(node), [self.buffers[node]]))

    def _apply_rules(self, node: Node) -> str | None:
        """Lowers the node by the first rule that applies. If none does, returns the last one's reason."""
        if self._moves_memory:
            return "the graph changes an input's storage"
        reason, op_count = "anydim has no kernel for it", len(self.ops)
        for rule in _RULES.get(node.target) or _RULES.get(packet(node), []):
            try:
                rule(self, node, *node.args, **node.kwargs)
                return None
            except Unsupported as refusal:
                reason = str(refusal)
                del self.ops[op_count:]
                for user in node.users:
                    self.buffers.pop(user, None)
        return reason

    def _is_view(self, node: Node) -> bool:
        if node.target is operator.getitem:
            base = node.all_input_nodes[0]
            return packet(base) in _VIEWS and self.buffers[base].node is not base
        if packet(node) not in _VIEWS or node.target == aten.view.dtype:
            return False
        base, *others = node.all_input_nodes
        results = traced(node) if isinstance(traced(node), (list, tuple)) else [traced(node)]
        return all(map(self.is_size, others)) and not any(map(self.why_unsupported, [traced(base), *results]))

    def _external(self, node: Node) -> Buffer:
        value = traced(node)
        return Buffer(None if self.why_unsupported(value) else value.dtype, node=node, is_external=True)

    def _buffers_read_by(self, node: Node) -> list[Buffer]:
        return [self.buffers[each] for each in node.all_input_nodes if not self.is_size(each)]

    def why_unsupported(self, value: Any) -> str | None:
        """The reason why the library cannot take this fake tensor, or None if it can."""
        if not isinstance(value, torch.Tensor) or value.layout != torch.strided or value.is_nested or value.is_neg():
            return "an operand is not a plain tensor"
        if value.dtype not in DTYPES:
            return f"it has a tensor of {value.dtype}"
        if value.device != self.device:
            return f"it has a tensor on {value.device}"
        if value.ndim > MAX_RANK:
            return f"it has a tensor with more than {MAX_RANK} axes"
        if not self.symbols.can_evaluate(map(size, (*value.shape, *value.stride()))):
            return "it has a size that depends on the data"
        if any(n != 1 and self.symbols.example(n) == 1 for n in map(size, value.shape)):
            return "it has a size that may or may not broadcast"
        return None

    def is_size(self, argument: Any) -> bool:
        """Whether the argument is an integer that is constant, or can be computed from the sizes of the inputs."""
        value = traced(argument)
        if isinstance(argument, Node) and argument.op == "placeholder" and isinstance(value, int):
            return False  # An input's traced value is only an example, and may differ in later calls.
        is_integer = isinstance(value, (int, torch.SymInt)) and not isinstance(value, bool)
        return is_integer and self.symbols.can_evaluate([size(value)])

    # The interface for rules. Each method raises Unsupported if the library cannot take its argument.

    def size(self, argument: Any) -> Size:
        require(self.is_size(argument), "it has a number that is known only at run time")
        return size(traced(argument))

    def ref(self, node: Any, dtypes: Sequence[torch.dtype] = DTYPES) -> Ref:
        """The view through which a node's tensor is read. Its dtype must be one of `dtypes`."""
        value = traced(node)
        if reason := self.why_unsupported(value):
            raise Unsupported(reason)
        require(value.dtype in dtypes, f"it has a tensor of {value.dtype}")
        buffer = self.buffers[node]
        return self.view_of(buffer, value)

    def view_of(self, buffer: Buffer, value: torch.Tensor) -> Ref:
        """The Ref for a fake tensor that shares its storage with the buffer's own node."""
        offset = size(size(value.storage_offset()) - size(traced(buffer.node).storage_offset()))
        require(self.symbols.can_evaluate([offset]), "it has an offset that depends on the data")
        return strided(buffer, [*map(size, value.shape)], [*map(size, value.stride())], offset)

    def result(self, node: Node, dtypes: Sequence[torch.dtype] = DTYPES) -> Ref:
        """Gives the node's result a new buffer, and returns the view to write it through."""
        buffer = self.buffers[node] = Buffer(getattr(traced(node), "dtype", None), node=node)
        ref = self.ref(node, dtypes)
        buffer.elements = span(ref)
        require(buffer.elements == 0 or not repeats(ref), "its result overlaps itself")
        if self._sees_storage:
            is_whole = memory_order(ref) is not None and size(traced(node).storage_offset()) == 0
            require(is_whole, "as_strided may read around its result")
        return ref

    def results(self, node: Node, *names: str | None) -> dict[str, Ref]:
        """As `result`, for a node that returns a tuple. Only the elements that are used get buffers.

        `names` are the library's fields for the elements, in order. The rule does not apply if an element is used that
        has no name.
        """
        require(all(user.target is operator.getitem for user in node.users), "its results are used as a tuple")
        users: dict[Any, Node] = {user.args[1]: user for user in node.users if user.users and traced(user) is not None}
        require(len(users) == sum(bool(user.users) for user in node.users), "its results are not plain tensors")
        require(all(i < len(names) and names[i] for i in users), "a result that anydim does not compute is used")
        for user in node.users:
            self.buffers[user] = Buffer(None, node=user)
        return {str(names[i]): self.result(users[i], FLOATS) for i in sorted(users)}

    def constant(self, dtype: torch.dtype, shape: Sequence[Size], factory: Any, *arguments: Any) -> Ref:
        """A tensor that depends on no data, such as torch.arange(n). On a CPU, one of static size is made only once."""
        key = factory, arguments, dtype
        if key not in self._constants:
            self._constants[key] = Buffer(dtype, product(shape), is_external=True, constant=(factory, arguments))
        return dense(self._constants[key], shape)

    def call(self, operation: str, reads: dict[str, Any], writes: dict[str, Ref], **options: Any) -> Call:
        call = Call(operation, {name: ref for name, ref in reads.items() if ref is not None}, writes, options)
        self.ops.append(call)
        return call

    def evaluate(self, template: str, arguments: Sequence[Formula | Ref], out: Ref) -> Ref:
        """Appends the op `out = template(arguments)`, in which the arguments are named x0, x1 and so on."""
        formula = Formula.apply(template, *arguments).substituted(lambda ref: Formula.of(ref.broadcast(out.shape)))
        self.ops.append(evaluation(formula, out))
        return out

    def copy(self, source: Ref, out: Ref) -> Ref:
        is_integer = not out.dtype.is_floating_point and out.dtype != torch.bool
        require(not (is_integer and source.dtype.is_floating_point), "it converts floats to integers")
        return self.evaluate("x0 != 0" if out.dtype == torch.bool != source.dtype else "x0", [source], out)

    def reshape(self, ref: Ref, shape: Sequence[Size]) -> Ref:
        """`ref` in another shape, for reading only: it is a copy if strides cannot express the reshape."""
        require(len(shape) <= MAX_RANK, f"it needs more than {MAX_RANK} axes")
        return ref.reshaped(shape) or dense(self.copy(ref, temporary(ref.dtype, ref.shape)).buffer, shape)
