"""Attention and its backward pass as PyTorch operators. The schema of each ends with the fields of `Arguments`."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake

from .. import _calls
from .batching import first, for_each, is_shared, one_by_one, with_rank
from .derivatives import Gradients, allocate_wanted, refuse_second_derivative
from .device import allocate, context_of
from .registry import define, define_writer
from .shortcut import try_directly


class Arguments(NamedTuple):
    """The arguments of the forward operator. The dispatcher drops trailing ones that are None, hence the defaults."""

    q: Any
    k: Any
    v: Any
    mask: Any
    kv_lengths: Any
    seed: Any  # A tensor, on the CPU, so that a compiled graph can draw a new one each time that it runs.
    scale: float | None
    softcap: float
    causal: bool
    align: int
    offset: int
    window_left: int
    window_right: int
    dropout: float
    sinks: Any = None
    alibi_slopes: Any = None
    q_offsets: Any = None
    kv_offsets: Any = None
    kv_starts: Any = None
    block_table: Any = None


# In Arguments, the tensors come first, then the scalar options, and then the optional tensors of _calls.EXTRAS.
OPTIONS_START, EXTRAS_START = Arguments._fields.index("scale"), Arguments._fields.index("sinks")

_ARGUMENTS = (
    "Tensor q, Tensor k, Tensor v, Tensor? mask, Tensor? kv_lengths, Tensor? seed, float? scale, float softcap, "
    "bool causal, int align, SymInt offset, SymInt window_left, SymInt window_right, float dropout, "
    + ", ".join(f"Tensor? {name}=None" for name in _calls.EXTRAS)
)


def _read_seed(seed: Tensor | None, q: Tensor) -> int:
    if seed is None:
        return 0
    if q.is_cuda and torch.cuda.is_current_stream_capturing():
        raise NotImplementedError(
            "attention: a CUDA graph cannot hold dropout: each replay would drop the same weights"
        )
    return int(seed) % 2**64


def _allocate_out(q: Tensor, v: Tensor) -> Tensor:
    shape = _, heads, queries, dim = _calls.attention_shape(q, v)
    # As in PyTorch, if q is stored as [B, L, H, D] then so is the output, whose heads then merge without a copy. A head
    # stride of 0 is a broadcast, and not that layout.
    _, head_stride, query_stride, _ = q.stride()
    if 0 < head_stride < query_stride:
        return allocate(q, shape, (queries * heads * dim, dim, heads * dim, 1))
    return allocate(q, shape)


def allocate_results(q: Tensor, k: Tensor, v: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return _allocate_out(q, v), allocate(q, tuple(q.shape)[:3], None, torch.float32)


def library_problem(out: Tensor, lse: Tensor, arguments: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any], int]:
    """The arrays, options and seed that `_calls` takes."""
    q, k, v, mask, kv_lengths, seed = arguments[:OPTIONS_START]
    arrays = q, k, v, out, lse, mask, kv_lengths, *arguments[EXTRAS_START:]
    return arrays, arguments[OPTIONS_START:EXTRAS_START], _read_seed(seed, q)


def _attend_into(out: Tensor, lse: Tensor, *arguments: Any) -> None:
    _calls.attention(context_of(arguments[0]), *library_problem(out, lse, arguments))


def _attend(*arguments: Any) -> tuple[Tensor, Tensor]:
    out, lse = allocate_results(*arguments)
    _attend_into(out, lse, *arguments)
    return out, lse


def _differentiable(arguments: Sequence[Any], absent: Any = None) -> list[Any]:
    """Picks the entries for q, k, v, the mask and the sinks, which is the order of `wanted` and of the gradients."""
    return [*arguments[:4], arguments[EXTRAS_START] if len(arguments) > EXTRAS_START else absent]


def _allocate_gradients(wanted: list[bool], grad_out: Tensor, out: Tensor, lse: Tensor, *arguments: Any) -> Gradients:
    return allocate_wanted(_differentiable(arguments), wanted)


def _differentiate(wanted: list[bool], grad_out: Tensor, out: Tensor, lse: Tensor, *arguments: Any) -> Gradients:
    gradients = allocate_wanted(_differentiable(arguments), wanted)
    problem = library_problem(out, lse, arguments)
    _calls.attention_backward(context_of(arguments[0]), *problem, grad_out, gradients)
    return gradients


# ---- Autograd


def refuse_trained_slopes(arguments: Sequence[Any]) -> None:
    slopes = Arguments(*arguments).alibi_slopes
    if slopes is not None and slopes.requires_grad:
        raise ValueError("alibi_slopes requires a gradient, and can be given none: detach it, or add a mask instead")


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    if len(inputs) > EXTRAS_START:
        refuse_trained_slopes(inputs)
    ctx.save_for_backward(*output, *inputs[:OPTIONS_START], *inputs[EXTRAS_START:])
    ctx.options = inputs[OPTIONS_START:EXTRAS_START]
    ctx.set_materialize_grads(False)


def _gradients_through_lse(wanted: list[bool], grad_lse: Tensor, lse: Tensor, call: Arguments) -> Gradients:
    """The inputs' gradients for a gradient of lse, from a second call of the ordinary backward kernel."""
    # That kernel computes dS = P * grad_out·(v - out), where P is the softmax. lse needs dS = P * grad_lse, which is
    # the same with v = 0, out = -1 and grad_out = grad_lse.
    zeros, minus_ones = call.v.new_zeros(()).expand(*call.v.shape[:3], 1), lse.new_full((), -1).expand(*lse.shape, 1)
    wants_q, wants_k, _, wants_mask, wants_sinks = wanted
    # A mask that is constant along a row does not change the softmax, and the kernel relies on that. It does shift lse,
    # with a derivative of the keys' total weight: 1, less the sink's. So that gradient is computed here.
    shifts_rows = wants_mask and (call.mask.ndim == 0 or call.mask.shape[-1] == 1)
    wanted = [wants_q, wants_k, False, wants_mask and not shifts_rows, wants_sinks]
    call = call._replace(v=zeros, seed=None, dropout=0.0)
    gradients: Gradients = attention_backward(wanted, grad_lse[..., None], minus_ones, lse, *call)
    if not shifts_rows:
        return gradients
    shifts = grad_lse if call.sinks is None else grad_lse * -torch.expm1(call.sinks[:, None] - lse)
    return (
        *gradients[:3],
        shifts.masked_fill(lse == -torch.inf, 0)[..., None].sum_to_size(call.mask.shape),
        gradients[4],
    )


def input_gradients(
    needs: Sequence[Any], grads: Sequence[Tensor | None], results: Sequence[Tensor], arguments: Sequence[Any]
) -> Gradients:
    """The gradients of the arguments, given `grads` of (out, lse).

    `needs` and the result are in the order of `Arguments`, and may both be shorter than it.
    """
    wanted, (grad_out, grad_lse) = _differentiable(needs, False), grads
    gradients: Gradients = (None,) * len(wanted)
    if grad_out is not None:
        gradients = attention_backward(wanted, grad_out, *results, *arguments)
    if grad_lse is not None:
        pairs = zip(gradients, _gradients_through_lse(wanted, grad_lse, results[1], Arguments(*arguments)), strict=True)
        gradients = tuple(b if a is None else a if b is None else a + b for a, b in pairs)
    return (*gradients[:4], *[None] * (EXTRAS_START - 4), gradients[4]) if wanted[4] else gradients[:4]


def _backward(ctx: Any, *grads: Tensor | None) -> Gradients:
    out, lse, *tensors = ctx.saved_tensors
    arguments = *tensors[:OPTIONS_START], *ctx.options, *tensors[OPTIONS_START:]
    return input_gradients(ctx.needs_input_grad, grads, (out, lse), arguments)


# ---- vmap: where possible, the mapped axis is folded into the batch axis.


def _can_fold(call: Arguments) -> bool:
    """Not with dropout, which depends on the batch index, nor with packed or paged sequences, or mapped sinks."""
    are_absent = all(x is None for x in (call.seed, call.q_offsets, call.kv_offsets, call.block_table))
    return are_absent and is_shared(call.sinks)


def _fold(count: int, tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else for_each(count, tensor).flatten(0, 1)


def _folded(count: int, call: Arguments, wants_grad_mask: bool = False) -> Arguments:
    batch, *_ = _calls.attention_shape(call.q[0], call.v[0])

    def broadcast(tensor: Tensor | None, rank: int, may_be_common: bool) -> Tensor | None:
        if tensor is None:
            return None
        tensor = with_rank(tensor, 1 + rank)
        is_common = may_be_common and tensor.shape[:2] == (1, 1)
        return tensor[0] if is_common else tensor.expand(count, batch, *tensor.shape[2:]).flatten(0, 1)

    by_sequence: Any = {name: _fold(count, getattr(call, name)) for name in ("q", "k", "v", "kv_lengths", "kv_starts")}
    return call._replace(
        **by_sequence,
        mask=broadcast(call.mask, 4, not wants_grad_mask),
        alibi_slopes=broadcast(call.alibi_slopes, 2, False),
        sinks=first(call.sinks),
    )


def attend_examples(count: int, *arguments: Any) -> Any:
    call = Arguments(*arguments)
    if not _can_fold(call):
        return one_by_one(attention, count, *arguments)
    return tuple(result.unflatten(0, (count, call.q.shape[1])) for result in attention(*_folded(count, call)))


def _differentiate_examples(count: int, wanted: list[bool], *arguments: Any) -> Any:
    call = Arguments(*arguments[3:])
    if not _can_fold(call) or wanted[4]:  # The library would sum the sinks' gradients over the examples.
        return one_by_one(attention_backward, count, wanted, *arguments)
    folded = attention_backward(wanted, *(_fold(count, x) for x in arguments[:3]), *_folded(count, call, wanted[3]))
    *gradients, grad_mask = (None if x is None else x.unflatten(0, (count, call.q.shape[1])) for x in folded[:4])
    if grad_mask is not None:
        grad_mask = grad_mask.sum_to_size(count, *with_rank(call.mask, 5).shape[1:])
        grad_mask = grad_mask.reshape(count, *call.mask.shape[1:])
    return *gradients, grad_mask, None


# ---- FLOPs, counted as PyTorch counts those of its own attention: all the scores of each sequence, masked or not.


def _score_count(call: Arguments) -> Any:
    q, k = call.q, call.k
    keys = k.shape[2] * (1 if call.block_table is None else call.block_table.shape[1])
    offsets = [x for x in (call.q_offsets, call.kv_offsets) if x is not None]
    if not offsets or any(x.is_meta or is_fake(x) for x in offsets):  # Without their values, this is an upper bound.
        return math.prod(q.shape[:3]) * keys
    queries = q.shape[2] if call.q_offsets is None else call.q_offsets.diff().long()
    keys = keys if call.kv_offsets is None else call.kv_offsets.diff().long()
    return int(q.shape[1] * (queries * keys).sum())


def flops(*arguments: Any) -> Any:
    call = Arguments(*arguments)
    return 2 * _score_count(call) * (call.q.shape[3] + call.v.shape[3])


def _backward_flops(wanted: Any, grad_out: Any, out: Any, lse: Any, *arguments: Any) -> Any:
    call = Arguments(*arguments)
    # Five GEMMs: the scores again, dQ and dK, over D; and dP and dV, over Dv.
    return 2 * _score_count(call) * (3 * call.q.shape[3] + 2 * call.v.shape[3])


attention = define(
    f"attention({_ARGUMENTS}) -> (Tensor, Tensor)",
    _attend,
    allocate_results,
    batch=attend_examples,
    backward=_backward,
    save=_save,
    flops=flops,
)
attention_into = define_writer(
    f"attention_into(Tensor(a!) out, Tensor(b!) lse, {_ARGUMENTS})",
    _attend_into,
    flops=lambda out, lse, *arguments: flops(*arguments),
)
attention_backward = define(
    f"attention_backward(bool[] wanted, Tensor grad_out, Tensor out, Tensor lse, {_ARGUMENTS}) "
    "-> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _differentiate,
    _allocate_gradients,
    batch=_differentiate_examples,
    backward=refuse_second_derivative("attention", "attention_backward"),
    flops=_backward_flops,
)


def attend_without_lse(q: Tensor, k: Tensor, v: Tensor, mask: Any, kv_lengths: Any, seed: Any, *rest: Any) -> Tensor:
    """The kernel that `try_directly` runs. `rest` is the extras, if there are any, and then the AttentionOptions."""
    out = _allocate_out(q, v)
    arrays = (q, k, v, out, None, mask, kv_lengths) + rest[:-1]  # noqa: RUF005  Faster than unpacking.
    _calls.attention(context_of(q), arrays, rest[-1], 0 if seed is None else _read_seed(seed, q))
    return out


def attention_without_lse(
    tensors: tuple[Any, ...], options: _calls.AttentionOptions, extras: tuple[Any, ...] = ()
) -> Tensor:
    """Attention's output, by the shortcut or else the operator. `tensors` are its arguments from q to the seed."""
    out = try_directly(attend_without_lse, tensors + extras, options)
    return attention(*tensors, *options, *extras)[0] if out is None else out
