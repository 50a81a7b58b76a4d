"""Dead code elimination by rows: an op computes only the rows of its result that are read.

A classifier keeps one token of its last layer, and so does a language model's prefill. A GEMM, a norm or an expression
computes each row independently, so it can skip the others. It then reads fewer rows of its own inputs, and the saving
spreads backwards.
"""

from typing import NamedTuple

from .graph import Graph
from .ir import PRODUCT, Call, Formula
from .layout import Ref, dense, strided
from .sizes import Size, product, quotient, size
from .uses import Uses, calls

# For each row-wise operation, the inputs that have a row for each row of the result, as a formula's operands all do.
_ROW_INPUTS = {"gemm": ["a"], "layer_norm": ["x"], "rms_norm": ["x"], "evaluate": []}


class _Rows(NamedTuple):
    start: Size
    count: Size
    stride: Size


def _as_matrix(ref: Ref) -> Ref | None:
    return ref.reshaped([product(ref.shape[:-1]), ref.shape[-1]]) if ref.rank else None


def _rows_read(ref: Ref, width: Size) -> _Rows | None:
    """The rows that `ref` reads of a dense matrix this wide. None unless they are whole and evenly spaced."""
    matrix = _as_matrix(ref)
    if matrix is None or matrix.shape[1] != width or matrix.strides[1] != 1:
        return None
    rows = _Rows(quotient(matrix.offset, width), matrix.shape[0], quotient(matrix.strides[0], width))
    return None if None in rows or (rows.stride == 0 and rows.count != 1) else rows


def _selected(ref: Ref, rows: _Rows) -> Ref | None:
    matrix = _as_matrix(ref)
    if matrix is None:
        return None
    strides = size(matrix.strides[0] * rows.stride), matrix.strides[1]
    offset = size(matrix.offset + matrix.strides[0] * rows.start)
    return strided(ref.buffer, (rows.count, ref.shape[-1]), strides, offset)


def _narrow(call: Call, rows: _Rows) -> None:
    names = _ROW_INPUTS[call.operation]
    wanted = [call.out, *call.operands, *(call.reads[name] for name in names)]
    narrowed = {ref: part for ref in wanted if (part := _selected(ref, rows))}
    if len(narrowed) == len(set(wanted)):
        call.reads |= {name: narrowed[call.reads[name]] for name in names}
        call.writes = {name: narrowed[ref] for name, ref in call.writes.items()}
        if call.formula:
            call.formula = call.formula.substituted(lambda ref: Formula.of(ref if ref is PRODUCT else narrowed[ref]))


def skip_unread_rows(graph: Graph) -> None:
    uses = Uses(graph.ops)
    for call in reversed(calls(graph.ops)):
        out, buffer = call.out, call.out.buffer
        if call.operation not in _ROW_INPUTS or out.rank < 2 or (call.operation == "gemm" and out.rank > 2):
            continue
        if buffer.escapes or buffer.is_external or len(uses.writers[buffer]) > 1 or out != dense(buffer, out.shape):
            continue
        reads = [ref for reader in calls([*uses.readers[buffer]]) for ref in reader.refs_to(buffer)]
        selections = {_rows_read(ref, out.shape[-1]) for ref in reads}
        if len(selections) == 1 and (rows := selections.pop()) and rows.count != product(out.shape[:-1]):
            _narrow(call, rows)
