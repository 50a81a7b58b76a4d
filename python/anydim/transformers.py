"""Runs the attention of Hugging Face Transformers models on anydim."""

import functools
import sys
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.masking_utils import sdpa_mask

from . import _arguments
from ._torch import broadcasting

__all__ = ["register"]

_NAME = "anydim"

# Keywords by which a model asks for what the kernels lack. To ignore one would give a wrong answer.
_LACKING = {
    "s_aux": "attention sinks",
    "sinks": "attention sinks",
    "block_indices": "block-sparse attention",
    "cache": "a paged cache",
    "head_mask": "a mask over heads",
    "output_attentions": "the attention weights",
}


def _refusal(model: object, need: str) -> NotImplementedError:
    return NotImplementedError(f'{type(model).__name__} {need}: use attn_implementation="eager" for it')


def _mask(*, q_length: int, kv_length: int, allow_is_causal_skip: bool = True, **keywords: Any) -> Tensor | None:
    """A boolean mask of everything: padding, causality, windows, chunks and packed sequences.

    None stands for one that is all true, or that is causal with the last query at the last key. SDPA's would also be
    None where a static cache is first filled, and the queries stand at the first keys.
    """
    may_skip = allow_is_causal_skip and (q_length == 1 or q_length == kv_length)
    return sdpa_mask(q_length=q_length, kv_length=kv_length, allow_is_causal_skip=may_skip, **keywords)


def _attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    position_bias: Tensor | None = None,
    **keywords: Any,
) -> tuple[Tensor, None]:
    for keyword, feature in _LACKING.items():
        if keywords.get(keyword) is not None and keywords[keyword] is not False:
            raise _refusal(module, f"asks for {feature} ({keyword}), which anydim does not provide")

    causal = False
    if attention_mask is None:
        causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    mask = attention_mask
    if position_bias is not None:
        if mask is None:
            mask = position_bias
        else:
            mask = position_bias.where(mask, -torch.inf) if mask.dtype == torch.bool else position_bias + mask

    options = _arguments.attention_options(scaling, softcap, causal, "end", 0, None, dropout)
    return broadcasting.attend(query, key, value, mask, options, enable_gqa=True).transpose(1, 2).contiguous(), None


def _check_model(model: PreTrainedModel) -> None:
    """Transformers accepts any registered name for any model, and one that is not ready would misread the mask."""
    names: dict[str, Any] = {}  # The globals of the modules that define it.
    for kind in type(model).__mro__:
        if PreTrainedModel in kind.__mro__[1:]:
            names |= getattr(sys.modules.get(kind.__module__), "__dict__", {})
    layers = [name for name, value in names.items() if isinstance(value, type) and issubclass(value, torch.nn.Module)]
    if not any(name.endswith("Attention") for name in layers):
        return  # Such as a convolutional backbone, or a shell around other models, which are checked in their turn.
    if "ALL_ATTENTION_FUNCTIONS" not in names:
        raise _refusal(model, "computes attention itself, and not through Transformers' AttentionInterface")
    if not (model._supports_sdpa or model._supports_flash_attn):
        raise _refusal(model, "does not support fused attention, whether SDPA, FlashAttention or anydim")


@functools.cache
def register() -> None:
    """Lets models take `attn_implementation="anydim"`.

    A model that cannot use it then raises NotImplementedError, with the reason. Calling this again does nothing.
    """
    AttentionInterface.register(_NAME, _attention)
    AttentionMaskInterface.register(_NAME, _mask)

    # Transformers has no hook for a check of the model, so this wraps its own.
    choose = PreTrainedModel.get_correct_attn_implementation

    @functools.wraps(choose)
    def check_and_choose(model: PreTrainedModel, *arguments: Any, **keywords: Any) -> str:
        chosen = choose(model, *arguments, **keywords)
        if chosen == _NAME:
            _check_model(model)
        return chosen

    PreTrainedModel.get_correct_attn_implementation = check_and_choose  # type: ignore[method-assign, assignment]
