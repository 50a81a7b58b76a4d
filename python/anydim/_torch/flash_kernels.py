"""CPU kernels for PyTorch's FlashAttention operators, which have only CUDA's. `varlen_attn` calls them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._compile import _disable_dynamo

from .. import _arguments, _calls
from . import dropout_seed
from .device import context_on
from .flash_conventions import flip_empty_rows, heads_first, window_of


def _problem(
    tensors: tuple[Tensor, ...],
    lse: Tensor,
    cum_seq_q: Tensor | None,
    cum_seq_k: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None = None,
    window_size_left: int | None = None,
    window_size_right: int | None = None,
    seqused_k: Tensor | None = None,
    alibi_slopes: Tensor | None = None,
    block_table: Tensor | None = None,
    num_splits: int | None = None,  # It would choose only how the work is divided.
) -> tuple[_calls.Attention, _calls.AttentionOptions]:
    """The library's arrays and options. `tensors` are (query, key, value, out), and the keywords are ATen's."""
    if alibi_slopes is not None:
        raise NotImplementedError("PyTorch's backward pass would leave out alibi_slopes: use anydim.attention for them")
    query, key, value, out = tensors
    has_packed_queries, has_packed_keys = cum_seq_q is not None, cum_seq_q is not None and block_table is None
    if has_packed_keys and cum_seq_k is None:
        raise ValueError("cu_seq_k is None, which only a call with a block_table allows")
    if block_table is not None and seqused_k is None:
        raise ValueError("block_table needs seqused_k, which was left out")
    arrays = _calls.Attention(
        heads_first("query", query, has_packed_queries),
        heads_first("key", key, has_packed_keys),
        heads_first("value", value, has_packed_keys),
        heads_first("out", out, has_packed_queries),
        lse[None] if has_packed_queries else lse,
        mask=None,
        kv_lengths=seqused_k,
        q_offsets=cum_seq_q,
        kv_offsets=cum_seq_k if has_packed_keys else None,
        block_table=block_table,
    )
    window = window_of([-1 if reach is None else reach for reach in (window_size_left, window_size_right)])
    return arrays, _arguments.attention_options(scale, None, is_causal, "end", 0, window, dropout_p)


def _attend_into(
    out: Tensor, seed: int, query: Tensor, key: Tensor, value: Tensor, *rest: Any, **options: Any
) -> Tensor:
    cum_seq_q, cum_seq_k, _, _, dropout_p, is_causal, return_debug_mask = rest
    if return_debug_mask:
        raise NotImplementedError("return_debug_mask asks for the attention weights, which anydim never stores")
    lse = query.new_empty(query.transpose(-2, -3).shape[:-1], dtype=torch.float32)
    problem = _problem((query, key, value, out), lse, cum_seq_q, cum_seq_k, dropout_p, is_causal, **options)
    _calls.attention(context_on(query.device), *problem, seed)
    return flip_empty_rows(lse, torch.inf)


def _forward(query: Tensor, key: Tensor, value: Tensor, *rest: Any, **options: Any) -> tuple[Tensor, ...]:
    drawn = dropout_seed(rest[4])
    seed = 0 if drawn is None else int(drawn)
    out = torch.empty_like(query)
    lse = _attend_into(out, seed, query, key, value, *rest, **options)
    rng_state, unused = torch.tensor([seed, 0], dtype=torch.uint64), torch.zeros((), dtype=torch.uint64)
    return out, lse, rng_state, unused, query.new_empty(0)


def _forward_in_place(out: Tensor, query: Tensor, key: Tensor, value: Tensor, *rest: Any, **options: Any) -> Tensor:
    if rest[4]:
        raise ValueError(f"dropout_p is {rest[4]}, and this operator has no dropout")
    return _attend_into(out, 0, query, key, value, *rest, **options)


def _backward(grad_out: Tensor, *arguments: Any, **options: Any) -> tuple[Tensor, ...]:
    query, key, value, out, lse, cum_seq_q, cum_seq_k, _, _, dropout_p, is_causal, rng_state, _ = arguments
    lse = flip_empty_rows(lse, -torch.inf)
    problem = _problem((query, key, value, out), lse, cum_seq_q, cum_seq_k, dropout_p, is_causal, **options)
    gradients = tuple(torch.empty_like(x) for x in (query, key, value))
    grad_out, *views = (heads_first("grad_out", x, cum_seq_q is not None) for x in (grad_out, *gradients))
    seed = rng_state.tolist()[0] if dropout_p else 0
    _calls.attention_backward(context_on(query.device), *problem, seed, grad_out, [*views, None, None])
    return gradients


class Registration:
    """Registers the kernels. PyTorch creates this when anydim is activated, and removes it on activating another."""

    def __init__(self) -> None:
        library = torch.library.Library("aten", "IMPL")
        kernels: dict[str, Callable[..., Any]] = {
            "_flash_attention_forward": _forward,
            "_flash_attention_forward_no_dropout_inplace": _forward_in_place,
            "_flash_attention_backward": _backward,
        }
        for name, kernel in kernels.items():
            if hasattr(torch.ops.aten, name):
                library.impl(name, _disable_dynamo(kernel), "CPU")
        self._library: torch.library.Library | None = library

    def remove(self) -> None:
        self._library = None  # Its kernels are registered for as long as it lives.
