"""Cuts the ops into segments at PyTorch fallbacks, and plans the memory of each segment's temporaries."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from torch.utils._sympy.functions import FloorDiv, Max

from .graph import Graph, mutates
from .ir import Call, Fallback, Group
from .layout import Buffer
from .sizes import Size, Symbols, quotient, size

_ALIGNMENT_BYTES = 64  # A cache line.


@dataclass(eq=False)
class Arena:
    """One allocation, which buffers share as their lifetimes allow."""

    offsets: dict[Buffer, Size]  # In bytes.
    size_bytes: Size
    # A result of the segment, first written after these buffers are dead, whose memory the arena borrows.
    donor: Buffer | None = None


@dataclass(eq=False)
class Segment:
    """Consecutive calls of the library that run as one native list, and the memory of their temporaries."""

    calls: list[Call | Group] = field(default_factory=list)
    arenas: list[Arena] = field(default_factory=list)


def _cut(graph: Graph) -> Iterator[Segment | Fallback]:
    """Yields the stages in order. A fallback that is independent of the open segment is hoisted above it."""
    segment = Segment()
    written: set[Buffer] = set()
    has_mutated = False
    for op in graph.ops:
        if not isinstance(op, Fallback):
            segment.calls.append(op)
            written.update(op.outputs)
            has_mutated |= any(buffer.is_external for buffer in op.outputs)
            continue
        if segment.calls and (has_mutated or mutates(op.node) or not written.isdisjoint(op.inputs)):
            yield segment
            segment, written, has_mutated = Segment(), set(), False
        yield op
    if segment.calls:
        yield segment


def _bytes(buffer: Buffer) -> Size:
    """The buffer's size, rounded up to the alignment."""
    exact = size(buffer.elements * buffer.dtype.itemsize)
    if quotient(exact, _ALIGNMENT_BYTES) is not None:
        return exact
    return size(FloorDiv(exact + _ALIGNMENT_BYTES - 1, _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES)


def _share(lifetimes: dict[Buffer, range], symbols: Symbols, donor: Buffer | None = None) -> Arena:
    """Packs buffers into an arena. Largest first, each joins the first bin with whose members its lifetime is disjoint.

    Symbolic sizes are sorted by their traced values, but the offsets hold for any values: a bin's size is the symbolic
    maximum of its members'.
    """
    bins: list[list[Buffer]] = []
    busy: list[set[int]] = []
    for buffer in sorted(lifetimes, key=lambda each: -symbols.example(_bytes(each))):
        free = next((i for i, times in enumerate(busy) if times.isdisjoint(lifetimes[buffer])), len(bins))
        if free == len(bins):
            bins.append([])
            busy.append(set())
        bins[free].append(buffer)
        busy[free].update(lifetimes[buffer])
    arena = Arena({}, 0, donor)
    for members in bins:
        arena.offsets |= dict.fromkeys(members, arena.size_bytes)
        arena.size_bytes = size(arena.size_bytes + Max(*set(map(_bytes, members))))
    return arena


def _place(segment: Segment, outliving: set[Buffer], symbols: Symbols) -> None:
    """Fills `segment.arenas`. Buffers in `outliving` are needed outside the segment, and get their own tensors."""
    lifetimes: dict[Buffer, range] = {}
    for time, call in enumerate(segment.calls):
        for buffer in (*call.inputs, *call.outputs):
            lifetimes[buffer] = range(lifetimes[buffer].start if buffer in lifetimes else time, time + 1)
    written = dict.fromkeys(buffer for call in segment.calls for buffer in call.outputs if not buffer.is_external)
    temporaries = {buffer: lifetimes[buffer] for buffer in written if buffer not in outliving}

    # The largest result lends its memory to the temporaries that die before it is written. A language model's logits,
    # which come last, are usually large enough for all its activations.
    donor = max((b for b in written if b in outliving), key=lambda each: symbols.example(_bytes(each)), default=None)
    if donor:
        early = {buffer: times for buffer, times in temporaries.items() if times.stop <= lifetimes[donor].start}
        early_arena = _share(early, symbols, donor)
        if early and symbols.example(early_arena.size_bytes) <= symbols.example(
            size(donor.elements * donor.dtype.itemsize)
        ):
            segment.arenas.append(early_arena)
            temporaries = {buffer: times for buffer, times in temporaries.items() if buffer not in early}
    if temporaries:
        segment.arenas.append(_share(temporaries, symbols))


def schedule(graph: Graph) -> list[Segment | Fallback]:
    """The graph as a sequence of segments, with their memory planned, and of fallbacks."""
    stages = list(_cut(graph))
    segments = [stage for stage in stages if isinstance(stage, Segment)]
    home: dict[Buffer, Segment] = {}
    outliving = set()
    for segment in segments:
        for buffer in (buffer for call in segment.calls for buffer in (*call.inputs, *call.outputs)):
            if buffer.escapes or home.setdefault(buffer, segment) is not segment:
                outliving.add(buffer)
    for segment in segments:
        _place(segment, outliving, graph.symbols)
    return stages
