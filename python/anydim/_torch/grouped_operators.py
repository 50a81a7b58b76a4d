"""Grouped attention as one PyTorch operator.

A schema cannot have a list of structs, so the problems' arguments are concatenated into three flat lists: tensors,
floats and integers. The result is the list [out0, lse0, out1, lse1, ...].
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor

from .. import _calls
from . import attention_operators
from .attention_operators import EXTRAS_START, OPTIONS_START, Arguments
from .derivatives import Gradients
from .device import context_on
from .registry import define

_TENSORS, _REALS, _INTEGERS = OPTIONS_START + len(_calls.EXTRAS), 3, 5  # How many of each one problem has.


def _tensors_of(arguments: Sequence[Any]) -> list[Any]:
    """Picks the tensors' entries from a sequence in the order of `Arguments`. Missing ones at the end become None."""
    entries = [*arguments[:OPTIONS_START], *arguments[EXTRAS_START:]]
    return entries + [None] * (_TENSORS - len(entries))


def _with_options(tensors: Sequence[Any], options: Sequence[Any]) -> Arguments:
    return Arguments(*tensors[:OPTIONS_START], *options, *tensors[OPTIONS_START:])


def _chunks(entries: Sequence[Any], size: int) -> list[Sequence[Any]]:
    return [entries[start : start + size] for start in range(0, len(entries), size)]


def attend(members: Sequence[Sequence[Any]]) -> list[Tensor]:
    """Each member is the arguments of the operator `attention`."""
    tensors, reals, integers = [], [], []
    for member in members:
        scale, softcap, causal, align, offset, left, right, dropout = member[OPTIONS_START:EXTRAS_START]
        tensors += _tensors_of(member)
        reals += [math.nan if scale is None else scale, softcap, dropout]  # NaN is the library's own default.
        integers += [int(causal), align, offset, left, right]
    results: list[Tensor] = _grouped_attention(tensors, reals, integers)
    return results


def _members(tensors: Sequence[Any], reals: Sequence[float], integers: Sequence[int]) -> Iterator[Arguments]:
    parts = zip(_chunks(tensors, _TENSORS), _chunks(reals, _REALS), _chunks(integers, _INTEGERS), strict=True)
    for own, (scale, softcap, dropout), (causal, *positions) in parts:
        yield _with_options(own, (None if math.isnan(scale) else scale, softcap, bool(causal), *positions, dropout))


def _allocate(*lists: Any) -> list[Tensor]:
    return [result for member in _members(*lists) for result in attention_operators.allocate_results(*member)]


def _attend(*lists: Any) -> list[Tensor]:
    members = list(_members(*lists))
    results = [attention_operators.allocate_results(*member) for member in members]
    problems = [attention_operators.library_problem(*own, member) for own, member in zip(results, members, strict=True)]
    _calls.grouped_attention(context_on(members[0].q.device), problems)
    return [result for own in results for result in own]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    for member in _members(*inputs):
        attention_operators.refuse_trained_slopes(member)
    ctx.save_for_backward(*output, *inputs[0])
    ctx.numbers = inputs[1:]
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, *grads: Tensor | None) -> Gradients:
    """The library has no grouped backward pass, so each problem has its own call."""
    saved, gradients = ctx.saved_tensors, []
    results, members = _chunks(saved[: len(grads)], 2), _members(saved[len(grads) :], *ctx.numbers)
    needs = _chunks(ctx.needs_input_grad[:-1], _TENSORS)
    for own_needs, own_grads, own_results, member in zip(needs, _chunks(grads, 2), results, members, strict=True):
        wanted = _with_options(own_needs, [False] * (EXTRAS_START - OPTIONS_START))
        own = attention_operators.input_gradients(wanted, own_grads, own_results, member) if any(own_needs) else ()
        gradients += _tensors_of(own)
    return tuple(gradients)


def _attend_examples(count: int, *lists: Any) -> list[Tensor]:
    return [result for member in _members(*lists) for result in attention_operators.attend_examples(count, *member)]


_grouped_attention = define(
    "grouped_attention(Tensor?[] tensors, float[] reals, SymInt[] integers) -> Tensor[]",
    _attend,
    _allocate,
    batch=_attend_examples,
    backward=_backward,
    save=_save,
    flops=lambda *lists: sum(attention_operators.flops(*member) for member in _members(*lists)),
)
