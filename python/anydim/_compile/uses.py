"""Use-def information for the passes: which ops read and write each buffer."""

from collections import defaultdict

from .graph import mutates
from .ir import Call, Fallback, Op
from .layout import Buffer


class Uses:
    def __init__(self, ops: list[Op]) -> None:
        self.readers: dict[Buffer, dict[Op, None]] = defaultdict(dict)  # Ordered sets.
        self.writers: dict[Buffer, list[Op]] = defaultdict(list)
        self.position = {op: i for i, op in enumerate(ops)}
        # Work may move only within an epoch, so that no read crosses a mutation of an input. Each mutation has an epoch
        # to itself.
        self.epoch: dict[Op, int] = {}
        epoch = 0
        for op in ops:
            self.add_reader(op)
            for buffer in op.outputs:
                self.writers[buffer].append(op)
            is_mutation = mutates(op.node) if isinstance(op, Fallback) else any(b.is_external for b in op.outputs)
            self.epoch[op] = epoch + is_mutation
            epoch += 2 * is_mutation

    def add_reader(self, op: Op) -> None:
        for buffer in op.inputs:
            self.readers[buffer][op] = None

    def remove_reader(self, op: Op) -> None:
        for buffer in op.inputs:
            self.readers[buffer].pop(op, None)

    def producer(self, buffer: Buffer, reader: Op) -> Call | None:
        """The one call that writes the buffer, if its work may move to `reader`."""
        writers = self.writers[buffer]
        if len(writers) == 1 and isinstance(writers[0], Call) and self.epoch[writers[0]] == self.epoch[reader]:
            return writers[0]
        return None

    def is_private(self, buffer: Buffer) -> bool:
        """Whether the buffer is an intermediate with exactly one reader, so that fusion may eliminate it."""
        return len(self.readers[buffer]) == 1 and not buffer.escapes and not buffer.is_external


def calls(ops: list[Op], operation: str | None = None) -> list[Call]:
    return [op for op in ops if isinstance(op, Call) and operation in (None, op.operation)]
