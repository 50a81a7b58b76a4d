"""Decides which 16-bit intermediates are kept in f32.

Arithmetic inside a kernel is f32, so fusion skips roundings to 16 bits. It does so only when the reader's result has
that same 16-bit dtype: `x.bfloat16().float()` still rounds.
"""

import torch

from .graph import Graph
from .ir import Call, Op
from .layout import Buffer
from .uses import Uses, calls

HALVES = (torch.float16, torch.bfloat16)

# For each operation, the fields that may be f32, f16 or bf16 whatever dtype the others have. Any operand of a formula
# may too.
ANY_FLOAT = {
    "attention": {"q", "out"},
    "gather": {"x", "out"},
    "rope": {"x", "out"},  # And cos and sin, if they share a dtype.
    "scatter": {"x"},
    "evaluate": {"out"},
    "gemm": {"d"},
    **{kind: {"x", "weight", "bias", "out"} for kind in ("layer_norm", "rms_norm", "softmax", "sum")},
}


def may_skip_rounding(buffer: Buffer, reader: Call) -> bool:
    return buffer.dtype not in HALVES or reader.out.dtype == buffer.dtype


def widen_activations(graph: Graph) -> None:
    """On a CPU, keeps 16-bit intermediates in f32. They stay in cache, so converting costs more than their size."""
    if graph.device.type != "cpu":
        return
    _separate_residuals(graph)
    narrow: set[Buffer] = set()
    buffers: set[Buffer] = set()
    for call in calls(graph.ops):
        free = ANY_FLOAT.get(call.operation, set())
        if call.operation in ("gemm", "attention"):
            free = free | {"a"} if _has_few_rows(call) else free - {"q"}
        elif call.operation == "rope":
            free = free | {"cos", "sin"}
        buffers.update(call.outputs)
        narrow.update(ref.buffer for name, ref in (call.reads | call.writes).items() if name not in free)
        narrow.update(buffer for buffer in call.inputs if not may_skip_rounding(buffer, call))
    wide = {b for b in buffers - narrow if b.dtype in HALVES and not b.escapes and not b.is_external}
    tables = {call.reads[name].buffer for call in calls(graph.ops, "rope") for name in ("cos", "sin")}
    for buffer in wide if tables <= wide else wide - tables:
        buffer.dtype = torch.float32


def _has_few_rows(call: Call) -> bool:
    """Whether a GEMM or attention is memory-bound. Others keep 16-bit inputs, which the CPU's matrix unit needs."""
    rows = call.out.shape[-2]
    return isinstance(rows, int) and rows <= 4


def _separate_residuals(graph: Graph) -> None:
    """Duplicates a norm whose 16-bit result is both the input of a GEMM and a residual, as in BERT.

    The GEMM needs 16 bits, but the residual's rounding errors add up over the layers. With a second copy of the norm,
    the residual can be widened to f32, which halves the error.
    """
    uses = Uses(graph.ops)
    ops: list[Op] = []
    for op in graph.ops:
        ops.append(op)
        if not isinstance(op, Call) or op.operation not in ("layer_norm", "rms_norm"):
            continue
        buffer = op.out.buffer
        if buffer.dtype not in HALVES or buffer.escapes or buffer.is_external or len(uses.writers[buffer]) > 1:
            continue
        readers = calls([*uses.readers[buffer]])
        gemms = [reader for reader in readers if reader.operation == "gemm" and not _has_few_rows(reader)]
        adders = [reader for reader in readers if any(ref.buffer is buffer for ref in reader.operands)]
        if adders and any(gemm.reads["a"].buffer is buffer for gemm in gemms):
            second = Buffer(buffer.dtype, buffer.elements)
            ops.append(Call(op.operation, dict(op.reads), {"out": op.out._replace(buffer=second)}, op.options))
            for adder in adders:
                # Only the formula's operands move to the copy. A GEMM's `a` keeps the 16-bit buffer.
                fields = adder.reads
                adder.replace(buffer, lambda ref: ref._replace(buffer=second))  # noqa: B023
                adder.reads = fields
    graph.ops = ops
