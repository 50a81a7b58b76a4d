"""The optimisation passes: copy elimination, fusion and in-place updates. Each rewrites `graph.ops`.

`_PASSES`, at the end of this file, gives their order.
"""

import re
from collections.abc import Callable

import torch
from torch.fx import Node

from .graph import Graph
from .ir import PRODUCT, Call, Fallback, Formula, Group, Op, is_exact
from .layout import Buffer, Ref, dense, memory_order, rebase, repeats
from .precision import ANY_FLOAT, HALVES, may_skip_rounding, widen_activations
from .sizes import quotient
from .unread_rows import skip_unread_rows
from .uses import Uses, calls

# Captures the number of the operand that opens an activation's argument: 1 in "silu(x1) * x0".
_ACTIVATED = re.compile(r"(?:relu|gelu|gelu_tanh|silu|sigmoid|tanh)\(+x(\d+)")


def _has_effect(node: Node) -> bool:
    """Whether a fallback must run even if its result is unused. An unknown function is assumed to have effects."""
    is_known = isinstance(node.target, torch._ops.OpOverload) or getattr(node.target, "__module__", "") == "_operator"
    return not is_known or node.is_impure()


def _drop_dead_ops(graph: Graph) -> None:
    live, kept = set(graph.outputs), []
    for op in reversed(graph.ops):
        if isinstance(op, Fallback):
            is_needed = op.outputs[0] in live or _has_effect(op.node)
        else:
            is_needed = any(buffer.is_external or (buffer in live and buffer.elements != 0) for buffer in op.outputs)
        if is_needed:
            kept.append(op)
            live.update(op.inputs)
    graph.ops = kept[::-1]


def _mark_escaping(graph: Graph) -> None:
    """Marks the buffers that PyTorch will see: the graph's outputs and the inputs of fallbacks."""
    for buffer in [*graph.outputs, *(b for op in graph.ops if isinstance(op, Fallback) for b in op.inputs)]:
        buffer.escapes = True


def _keeps_rows_dense(old: Ref, new: Ref) -> bool:
    """Whether replacing `old` by `new` keeps a unit stride where a kernel can use it.

    If it does not, the copy between them is worth keeping: it lets the kernel load whole vectors.
    """
    return 1 not in old.strides or new.strides[-1] == 1 or new.strides[old.strides.index(1)] == 1


def _read_through_copies(graph: Graph) -> None:
    """Copy propagation: a reader of a copy reads its source, if strides can express that. Fills become constants."""
    uses = Uses(graph.ops)

    def original(ref: Ref, reader: Call, may_be_narrower: bool) -> Ref:
        copy = uses.producer(ref.buffer, reader)
        if copy is None or (source := copy.copied) is None:
            return ref
        is_widening = may_be_narrower and source.dtype in HALVES and ref.dtype == torch.float32
        return (rebase(source, copy.out, ref) if source.dtype == ref.dtype or is_widening else None) or ref

    def operand(ref: Ref | None, reader: Call) -> Formula:
        if ref is PRODUCT:
            return Formula.of(ref)
        fill = uses.producer(ref.buffer, reader)
        if fill and fill.operation == "evaluate" and fill.formula and not fill.operands:
            return fill.formula
        return Formula.of(original(ref, reader, True))

    for call in calls(graph.ops):
        for name, ref in call.reads.items():
            source = original(ref, call, name in ANY_FLOAT.get(call.operation, ()) and call.operation != "scatter")
            if _keeps_rows_dense(ref, source) or (call.operation == "gemm" and 1 in source.strides[-2:]):
                call.reads[name] = source
        if call.formula:
            formula = call.formula.substituted(lambda ref: operand(ref, call))  # noqa: B023
            if is_exact(formula, call.out) == is_exact(call.formula, call.out) and formula.fits_one_kernel():
                call.formula = formula


def _undo_repeated_heads(graph: Graph) -> None:
    """Undoes `repeat_kv`, which copies each key and value head for its query heads. The kernels have native GQA."""
    uses = Uses(graph.ops)

    def unrepeated(ref: Ref, reader: Call) -> Ref | None:
        if ref.strides[1] == 0:
            return ref.narrowed(1, 0, 1)
        copy = uses.producer(ref.buffer, reader)
        if copy is None or (source := copy.copied) is None or source.dtype != ref.dtype:
            return None
        batch, heads, *rest = ref.shape
        for group, stride in zip(source.shape, source.strides, strict=True):
            if stride == 0 and group != 1 and (kv_heads := quotient(heads, group)):
                split = ref.reshaped([batch, kv_heads, group, *rest])
                found = split and rebase(source, copy.out, split)
                if found and found.strides[2] == 0:
                    return found.axes([0, 1, 3, 4])
        return None

    for call in calls(graph.ops, "attention"):
        for _ in range(2):  # Twice, since flattening for a bmm may have copied the repeated heads again.
            k, v = (unrepeated(call.reads[name], call) for name in "kv")
            if k and v and k.shape[1] == v.shape[1]:
                call.reads |= {"k": k, "v": v}


def _lay_out_by_rows(graph: Graph) -> None:
    """Makes an intermediate row-major if a norm or RoPE reads it along a strided last axis.

    Such transposed layouts come from the residual stream after a convolution, and from RoPE's tables. Only a buffer
    that one expression writes is changed, since an expression can write any layout.
    """
    uses = Uses(graph.ops)
    readers = [call for call in calls(graph.ops) if call.operation in ("layer_norm", "rms_norm", "rope")]
    for reader, name in [(call, field) for call in readers for field in call.reads]:
        x = reader.reads[name]
        x = x._replace(shape=tuple(n if stride != 0 else 1 for n, stride in zip(x.shape, x.strides, strict=True)))
        buffer, writer = x.buffer, uses.producer(x.buffer, reader)
        if x.strides[-1] in (0, 1) or buffer.escapes or buffer.is_external or not writer:
            continue
        order = memory_order(x)
        if writer.operation != "evaluate" or order is None or order[1] != buffer.elements:
            continue
        users = calls([writer, *uses.readers[buffer]])
        refs = {ref for user in users for ref in user.refs_to(buffer)}
        moved = {ref: new for ref in refs if (new := rebase(dense(buffer, x.shape), x, ref))}
        if len(moved) == len(refs):
            for user in users:
                user.replace(buffer, moved.__getitem__)


def _is_logic(formula: Formula, out: Ref) -> bool:
    """Whether every tensor is boolean, so that f32 and integer arithmetic give the same result."""
    return all(ref.dtype == torch.bool for ref in (out, *formula.operands))


def _inlined(producer: Call, consumer: Call) -> Formula | None:
    """The consumer's formula with the producer's inlined, or None if that changes the result or does not pay."""
    inner, outer, buffer = producer.formula, consumer.formula, producer.out.buffer
    assert inner and outer
    if not may_skip_rounding(buffer, consumer) or buffer.dtype == torch.int32:  # Storing an int32 may wrap.
        return None
    parts = {}
    for ref in outer.operands:
        if ref.buffer is buffer:
            operands = tuple(rebase(each, producer.out, ref) for each in inner.operands)
            if None in operands or repeats(ref):  # Inlining under a broadcast would repeat the producer's work.
                return None
            parts[ref] = Formula(inner.text, operands)
    formula = outer.substituted(lambda ref: parts.get(ref) or Formula.of(ref))
    for part, out in ((inner, producer.out), (outer, consumer.out)):
        if is_exact(part, out) != is_exact(formula, consumer.out) and not _is_logic(part, out):
            return None
    return formula if formula.fits_one_kernel() else None


def _join_expressions(graph: Graph) -> None:
    """Element-wise fusion: inlines each expression into its only reader.

    It goes from the last op to the first, so that the several readers of a value may have fused into one by the time
    that value is reached.
    """
    uses, joined = Uses(graph.ops), set()
    for producer in reversed(calls(graph.ops, "evaluate")):
        buffer = producer.out.buffer
        if not uses.is_private(buffer):
            continue
        [consumer] = uses.readers[buffer]
        if isinstance(consumer, Call) and consumer.operation == "evaluate" and uses.producer(buffer, consumer):
            formula = _inlined(producer, consumer)
            if formula:
                uses.remove_reader(producer)
                consumer.formula = formula
                uses.add_reader(consumer)
                joined.add(producer)
    graph.ops = [op for op in graph.ops if op not in joined]


def _absorb(producer: Call, ref: Ref, consumer: Call) -> bool:
    """Tries to fold the expression `consumer` into the call that produces its operand `ref`.

    Any producer can absorb a copy, by writing to the copy's destination. Only a GEMM can absorb arithmetic, as its
    epilogue. Returns False, with nothing changed, if neither applies.
    """
    assert consumer.formula
    name, written = next((name, each) for name, each in producer.writes.items() if each.buffer is ref.buffer)
    order = memory_order(ref)
    if order is None or order[1] != ref.buffer.elements or not may_skip_rounding(ref.buffer, consumer):
        return False
    out = rebase(consumer.out, ref, written)
    if out is None or not _keeps_rows_dense(written, out):
        return False
    takes_floats = name in ANY_FLOAT.get(producer.operation, ()) and ref.dtype.is_floating_point
    if out.dtype != ref.dtype and not (takes_floats and out.dtype.is_floating_point):
        return False

    if consumer.copied is None:
        moved = {each: rebase(each, ref, written) for each in consumer.operands if each.buffer is not ref.buffer}
        if producer.operation != "gemm" or None in moved.values() or len(moved) + 1 != len(consumer.operands):
            return False
        inner = producer.formula or Formula.of(PRODUCT)
        formula = consumer.formula.substituted(lambda each: inner if each == ref else Formula.of(moved[each]))
        if not formula.fits_one_kernel():
            return False
        producer.formula = formula
    producer.writes[name] = out
    return True


def _fuse_into_producers(graph: Graph) -> None:
    """Epilogue fusion: an expression joins a GEMM that feeds it, and a copy joins any kernel that feeds it."""
    uses = Uses(graph.ops)
    ops: list[Op | None] = list(graph.ops)
    for consumer in calls(graph.ops, "evaluate"):
        assert consumer.formula
        # Of several GEMMs, prefer the one inside the activation: silu(product) * up is the faster epilogue.
        activated = [consumer.formula.operands[int(number)] for number in _ACTIVATED.findall(consumer.formula.text)]
        for ref in [*activated, *reversed(consumer.operands)]:
            producer = uses.producer(ref.buffer, consumer)
            if producer is None or producer.operation == "evaluate" or not uses.is_private(ref.buffer):
                continue
            # An epilogue's other operands, and earlier writes to the result, are ready only at the consumer's position.
            must_move = consumer.copied is None or consumer.out.buffer.is_overwritten
            if (must_move and len(producer.writes) > 1) or not _absorb(producer, ref, consumer):
                continue
            uses.remove_reader(consumer)
            uses.add_reader(producer)
            writers = uses.writers[consumer.out.buffer]
            writers[writers.index(consumer)] = producer
            ops[uses.position[consumer]] = None
            if must_move:
                ops[uses.position[producer]] = None
                ops[uses.position[consumer]] = producer
                uses.position[producer] = uses.position[consumer]
            break
    graph.ops = [op for op in ops if op]


def _mutate_in_place(graph: Graph) -> None:
    """Reinplacing: a functional graph computes an input's new value apart and copies it back. This writes it directly.

    That is what keeps an update of a KV cache from copying the whole cache.
    """
    uses = Uses(graph.ops)
    for commit in calls(graph.ops, "evaluate"):
        source, target = commit.copied, commit.out.buffer
        if source is None or not target.is_external or target.escapes or len(uses.writers[target]) > 1:
            continue
        buffer = source.buffer
        if buffer.escapes or buffer.is_external or buffer.dtype != target.dtype or source[1:] != commit.out[1:]:
            continue
        writers = calls(uses.writers[buffer])
        order = memory_order(source)
        if not (order and order[1] == buffer.elements) and any(source not in w.writes.values() for w in writers):
            continue

        # Skip the writes that only copy the input's old value. The first real change must come after every other read
        # of the input, and may itself read only the element that it writes.
        changes = [w for w in writers if w.copied != w.out._replace(buffer=target)]
        if changes:
            first = changes[0]
            if any(uses.position[reader] > uses.position[first] for reader in uses.readers[target]):
                continue
            same_view = first.out._replace(buffer=target)
            if any(ref.buffer is target for ref in first.reads.values()):
                continue
            if any(ref.buffer is target and ref != same_view for ref in first.operands):
                continue
        for call in calls([*writers, *uses.readers[buffer]]):
            call.replace(buffer, lambda ref: ref._replace(buffer=target))  # noqa: B023
    graph.ops = [op for op in graph.ops if not (isinstance(op, Call) and op.copied == op.out)]


def _group_products(graph: Graph) -> None:
    """Merges GEMMs of one input, such as the q, k and v projections, into a grouped call with one thread barrier."""
    ops: list[Op] = []
    members: list[Call] = []
    written: set[Buffer] = set()  # The buffers that have been written since the group's position in `ops`.
    place = 0
    for op in graph.ops:
        if isinstance(op, Call) and op.operation == "gemm":
            out = op.out.buffer
            is_free = not (out.is_overwritten or out.is_external or out in written) and written.isdisjoint(op.inputs)
            if members and op.reads["a"] == members[0].reads["a"] and is_free:
                members.append(op)
                ops[place] = Group(members)
                written.add(out)
                continue
            members, written, place = [op], set(), len(ops)
        elif isinstance(op, Fallback):
            members = []
        written.update(op.outputs)
        ops.append(op)
    graph.ops = ops


_PASSES: list[Callable[[Graph], None]] = [
    _drop_dead_ops,
    _mark_escaping,
    _read_through_copies,
    _undo_repeated_heads,
    _drop_dead_ops,
    _lay_out_by_rows,
    _join_expressions,
    _fuse_into_producers,
    _mutate_in_place,
    skip_unread_rows,
    widen_activations,
    _group_products,
]


def fuse(graph: Graph) -> None:
    for rewrite in _PASSES:
        rewrite(graph)
