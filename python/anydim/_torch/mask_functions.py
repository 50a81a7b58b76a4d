"""Finds the Pattern of a mask that Transformers gives as a function of (batch, head, query, key).

The function is called once on symbolic indices, which record the formula that it computes as text. That text is then
matched against the known formulas for causality, windows and packing. Unlike inspecting the function's closure, this is
something that torch.compile can trace.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .implied_masks import Pattern

# A formula, in which # stands for a number and T for a tensor, and the values of those in order.
_Clause = tuple[str, list[Any]]

_SAME_SEQUENCE = "(T[b,q]==T[b,k])"


class _Symbol:
    """A traced value, as the `and` of its clauses. An index or a number has exactly one clause."""

    device = None

    def __init__(self, *clauses: _Clause) -> None:
        self.clauses = clauses

    def __and__(self, other: Any) -> "_Symbol":
        return _Symbol(*self.clauses, *(other.clauses if isinstance(other, _Symbol) else [("?", [])]))

    def __or__(self, other: Any) -> "_Symbol":
        return _formula("({}|{})", self, other)

    def __sub__(self, other: Any) -> "_Symbol":
        return _formula("({}-{})", self, other)

    def __floordiv__(self, other: Any) -> "_Symbol":
        return _formula("({}//{})", self, other)

    def __abs__(self) -> "_Symbol":
        return _formula("abs{}", self)

    def __le__(self, other: Any) -> "_Symbol":
        return _formula("({}<={})", self, other)

    def __gt__(self, other: Any) -> "_Symbol":
        return _formula("({}>{})", self, other)

    def __ge__(self, other: Any) -> "_Symbol":
        return _formula("({}>={})", self, other)

    def __eq__(self, other: Any) -> Any:
        return _formula("({}=={})", self, other)

    def __bool__(self) -> bool:
        raise TypeError("a mask function may not branch on an index")

    def new_ones(self, *_: Any, **__: Any) -> "_Symbol":
        return _Symbol()

    def new_zeros(self, *_: Any, **__: Any) -> "_Symbol":
        return _Symbol(("false", []))

    def to(self, _: Any) -> "_Symbol":
        return self


class _Lookups(TorchFunctionMode):
    """Records `tensor[symbol, symbol]`. It is a mode, since under torch.compile the symbols would not be consulted."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> _Symbol:
        if function is Tensor.__getitem__ and isinstance(arguments[1], tuple) and len(arguments[1]) == 2:
            return _formula("{}[{},{}]", arguments[0], *arguments[1])
        return _Symbol(("?", []))


def _formula(template: str, *operands: Any) -> _Symbol:
    texts, values = [], []
    for operand in operands:
        if isinstance(operand, _Symbol):
            text, own = operand.clauses[0] if len(operand.clauses) == 1 else ("?", [])
        else:
            text, own = "T" if isinstance(operand, Tensor) else "#" if isinstance(operand, int) else "?", [operand]
        texts.append(text)
        values += own
    return _Symbol((template.format(*texts), values))


def _tighter(reach: int, other: int) -> int:
    return other if reach < 0 else min(reach, other)


def read_rule(function: Callable[..., Any]) -> tuple[Pattern, Tensor | None] | None:
    """Returns the function's causality and window, and its [B, L] sequence ids if it packs sequences, or else None.

    The whole result is None if the function computes anything that a Pattern cannot express.
    """
    try:
        with _Lookups():
            clauses = function(*[_Symbol((name, [])) for name in "bhqk"]).clauses
    except (AttributeError, IndexError, TypeError):
        return None
    packings = [values for text, values in clauses if text == _SAME_SEQUENCE]
    if len(packings) > 1 or any(of_query is not of_key for of_query, of_key in packings):
        return None
    causal, left, right = False, -1, -1
    for text, values in clauses:
        if text == _SAME_SEQUENCE:
            continue
        # Packed masks may compare looked-up positions, whose differences within a sequence equal those of the indices.
        if packings:
            text = text.replace("T[b,q]", "q").replace("T[b,k]", "k")
        if text == "(k<=q)":
            causal = True
        elif text == "(k>(q-#))" and values[-1] >= 1:
            left = _tighter(left, values[-1] - 1)
        elif text == "(abs(q-k)<=#)" and values[-1] >= 0:
            left, right = _tighter(left, values[-1]), _tighter(right, values[-1])
        elif text != "(q>=#)" or values[-1] != 0:
            return None
    return Pattern(causal, (left, right)), packings[0][0] if packings else None


def with_padding(pattern: Pattern, is_real: Tensor, may_read: bool) -> Pattern:
    """Adds the padding mask `is_real`, of [B, Lk], to a pattern.

    If `may_read` allows looking at its values, and each row's real keys are contiguous, it becomes `kv_starts` and
    `kv_lengths`, which let the kernels skip the padding.
    """
    as_mask = pattern._replace(mask=is_real[:, None, None, :])
    if not may_read:
        return as_mask
    counts, starts = is_real.sum(1, dtype=torch.int32), is_real.byte().argmax(1).int()
    ends, key = starts + counts, torch.arange(is_real.shape[1], device=is_real.device)
    if not torch.equal(is_real, (key >= starts[:, None]) & (key < ends[:, None])):
        return as_mask
    pattern = pattern._replace(kv_starts=starts) if starts.any() else pattern
    if pattern.kv_lengths is not None:  # These lengths also align the queries, so they cannot be changed.
        return pattern if (ends >= pattern.kv_lengths).all() else as_mask
    return pattern if (ends == len(key)).all() else pattern._replace(kv_lengths=ends)


def packed_offsets(sequence_ids: Tensor, may_read: bool) -> Tensor:
    """The cu_seqlens of the sequences in all B rows, laid end to end. In each row, the ids count up from 0."""
    batch, length = sequence_ids.shape
    rows = torch.arange(batch, device=sequence_ids.device)[:, None]
    ids = (sequence_ids + rows * length).flatten()
    # Without reading the ids, the shape must allow for one sequence per token. Ids that do not occur give empty
    # sequences.
    offsets = torch.searchsorted(ids, torch.arange(batch * length + 1, device=ids.device), out_int32=True)
    return offsets.unique_consecutive() if may_read else offsets
