"""Runs the attention of Hugging Face Transformers models on anydim."""

import functools
import sys
from typing import Any, NoReturn

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.generation.continuous_batching import ContinuousBatchingManager
from transformers.masking_utils import causal_mask_function, prepare_padding_mask, sdpa_mask
from transformers.utils.import_utils import is_jit_tracing, is_tracing

from . import _api, _arguments
from ._torch import broadcasting, mask_functions
from ._torch.implied_masks import ImpliedMask, Pattern, implied_mask

__all__ = ["register"]

_NAME, _FLASH_NAME = "anydim", "anydim_flash"

# Keywords by which a model asks for what the kernels lack. To ignore one would give a wrong answer.
_LACKING = {
    "sinks": "an attention sink for each token",
    "block_indices": "block-sparse attention",
    "cache": "an update of a paged cache",
    "block_table": "an update of a paged cache",
    "head_mask": "a mask over heads",
    "output_attentions": "the attention weights",
}


def _refusal(kind: type, need: str) -> NotImplementedError:
    return NotImplementedError(f'{kind.__name__} {need}: use attn_implementation="eager" for it')


# ---- Masks


def _pattern(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: Any = 0,
    kv_offset: Any = 0,
    mask_function: Any = causal_mask_function,
    attention_mask: Tensor | None = None,
    use_vmap: bool = False,
    **_: Any,
) -> Pattern | None:
    """None unless a Pattern has exactly the elements that sdpa_mask gives for these arguments."""
    # `use_vmap` marks a function of the model's own, and an exported graph can hold only plain tensors.
    if use_vmap or torch.compiler.is_exporting() or is_jit_tracing() or kv_length == 0:
        return None
    rule = mask_functions.read_rule(mask_function)
    if rule is None or isinstance(kv_offset, Tensor):
        return None
    pattern, sequence_ids = rule
    is_static = isinstance(q_offset, Tensor)  # A static cache keeps its length in a tensor.
    if sequence_ids is not None:
        is_square = not is_static and q_offset == 0 and kv_offset == 0 and q_length == kv_length
        if not is_square or attention_mask is not None or tuple(sequence_ids.shape) != (batch_size, q_length):
            return None
        return pattern._replace(offsets=mask_functions.packed_offsets(sequence_ids, not is_tracing(sequence_ids)))

    if not is_static:
        pattern = pattern._replace(offset=q_offset - kv_offset)
    elif pattern.causal and q_offset.numel() == 1:
        lengths = (q_offset + (q_length - kv_offset)).int().reshape(1).expand(batch_size)
        pattern = pattern._replace(align="end", kv_lengths=lengths)
    elif pattern.causal or pattern.window != (-1, -1):
        return None
    if attention_mask is None:
        return pattern
    if attention_mask.dtype != torch.bool or attention_mask.ndim != 2 or attention_mask.shape[0] != batch_size:
        return None
    padding: Any = prepare_padding_mask(attention_mask, kv_length, kv_offset)
    # With a static cache, never sync with a GPU.
    may_read = not is_tracing(padding) and (padding.is_cpu or not is_static)
    return mask_functions.with_padding(pattern, padding[:, kv_offset : kv_offset + kv_length], may_read)


def _mask(
    *, batch_size: int, q_length: int, kv_length: int, allow_is_causal_skip: bool = True, **keywords: Any
) -> Tensor | None:
    """The function for AttentionMaskInterface: a boolean mask of padding, causality, windows, chunks and packing.

    SDPA's function returns None for a mask that is plainly causal or all true, and each layer's `is_causal` must then
    tell which. Some models' flags are wrong (Pegasus-X, PaliGemma), so this always returns a mask, a lazy one if it
    can.
    """
    keywords |= {"batch_size": batch_size, "q_length": q_length, "kv_length": kv_length}
    pattern = _pattern(**keywords)
    if pattern is None:
        # A skipped mask becomes one that is aligned at the end. That would be wrong in the prefill of a static cache,
        # where the queries stand at the first keys.
        may_skip = allow_is_causal_skip and (q_length == 1 or q_length == kv_length)
        mask = sdpa_mask(allow_is_causal_skip=may_skip, **keywords)
        if mask is not None:
            return mask
        pattern = Pattern(causal=bool(may_skip), align="end")
    return implied_mask((batch_size, 1, q_length, kv_length), keywords.get("device"), pattern)


# ---- Attention


def _is_as_made(mask: ImpliedMask, query: Tensor, key: Tensor, has_bias: bool) -> bool:
    """Whether the mask's pattern still holds: it has not been materialized, and it fits this call's shapes."""
    if mask.elements is not None or query.ndim != 4 or key.ndim != 4:
        return False
    if has_bias and mask.pattern.offsets is not None:  # Packing flattens the batch, and the bias would not match.
        return False
    return mask.shape == (query.shape[0], 1, query.shape[2], key.shape[2]) and key.shape[0] == query.shape[0]


def _options_of(pattern: Pattern, query: Tensor, key: Tensor, keywords: dict[str, Any]) -> dict[str, Any]:
    """The pattern as keywords of anydim.attention, except for `mask`."""
    options = {"causal": pattern.causal, "window": pattern.window, "align": pattern.align, "offset": pattern.offset}
    vectors = {"kv_starts": pattern.kv_starts, "kv_lengths": pattern.kv_lengths}
    is_padded = pattern.mask is not None or pattern.kv_starts is not None or pattern.kv_lengths is not None
    # A collator for padding-free training says where the sequences lie.
    q_offsets, kv_offsets = keywords.get("cu_seq_lens_q"), keywords.get("cu_seq_lens_k")
    if is_padded or q_offsets is None or kv_offsets is None or query.shape[2] != key.shape[2]:
        q_offsets = kv_offsets = pattern.offsets
    vectors |= {"q_offsets": q_offsets, "kv_offsets": kv_offsets}
    return options | {name: vector for name, vector in vectors.items() if vector is not None}


def _configured_window(module: Any) -> int | None:
    layer_types = getattr(module.config, "layer_types", None)
    if layer_types and layer_types[module.layer_idx] != "sliding_attention":
        return None
    return getattr(module.config, "sliding_window", None) or None


def _batching_options(module: torch.nn.Module, has_mask: bool, keywords: dict[str, Any]) -> dict[str, Any]:
    """The options under continuous batching, which makes no mask: it packs the requests and gathers each one's keys."""
    if has_mask or not isinstance(keywords.get("cu_seq_lens_k"), Tensor):
        raise _refusal(type(module), "has a mask, a bias or a cache of its own, which continuous batching cannot pack")
    # Some layers (Phi-MoE, Qwen2-MoE) leave their window to the mask alone.
    window = keywords["sliding_window"] if "sliding_window" in keywords else _configured_window(module)
    if window is not None and not isinstance(window, tuple):
        window = window - 1, 0
    offsets = {"q_offsets": keywords["cu_seq_lens_q"], "kv_offsets": keywords["cu_seq_lens_k"]}
    return {"causal": True, "window": window, "align": "end", "offset": 0, **offsets}


def _as_one_row(tensor: Tensor) -> Tensor:
    """[B, H, L, D] as [1, H, B * L, D]. Models store it as [B, L, H, D], which makes this a view."""
    return tensor if tensor.shape[0] == 1 else tensor.transpose(1, 2).flatten(0, 1)[None].transpose(1, 2)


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
    s_aux: Tensor | None = None,
    **keywords: Any,
) -> tuple[Tensor, None]:
    for keyword, feature in _LACKING.items():
        if keywords.get(keyword) is not None and keywords[keyword] is not False:
            raise _refusal(type(module), f"asks for {feature} ({keyword}), which anydim does not provide")

    mask, has_bias = attention_mask, position_bias is not None
    options: dict[str, Any] = {"causal": False, "window": None, "align": "end", "offset": 0}
    if keywords.get("write_index") is not None:
        options = _batching_options(module, mask is not None or has_bias, keywords)
    elif mask is None:  # The model made none.
        options["causal"] = getattr(module, "is_causal", True) if is_causal is None else is_causal
    elif isinstance(mask, ImpliedMask) and _is_as_made(mask, query, key, has_bias):
        options = _options_of(mask.pattern, query, key, keywords)
        mask = mask.pattern.mask
    elif isinstance(mask, ImpliedMask):
        mask = mask.spell_out()
    if position_bias is not None:
        if mask is None:
            mask = position_bias
        else:
            mask = position_bias.where(mask, -torch.inf) if mask.dtype == torch.bool else position_bias + mask

    if s_aux is None and not any(isinstance(option, Tensor) for option in options.values()):
        # Some models' queries broadcast, as PyTorch's attention lets them.
        plain = _arguments.attention_options(scaling, softcap, dropout=dropout, **options)
        return broadcasting.attend(query, key, value, mask, plain, enable_gqa=True).transpose(1, 2).contiguous(), None
    *inputs, mask = broadcasting.as_autocast_would(query, key, value, mask)
    q, k, v = [_as_one_row(x) for x in inputs] if "q_offsets" in options else inputs
    out = _api.attention(q, k, v, mask=mask, scale=scaling, softcap=softcap, dropout=dropout, sinks=s_aux, **options)
    return out.transpose(1, 2).contiguous().view(query.shape[0], query.shape[2], out.shape[1], out.shape[3]), None


def _refuse_flash_name(module: torch.nn.Module, *_: Any, **__: Any) -> NoReturn:
    raise ValueError(
        f'the config of {type(module).__name__} was given the name "{_FLASH_NAME}" directly, so the model would leave '
        f'its masks to FlashAttention: call model.set_attn_implementation("{_NAME}")'
    )


# ---- Models


def _check_model(model: PreTrainedModel) -> None:
    """Refuses a model that would misread anydim's masks. Transformers lets any model take any registered name."""
    kind = type(model)
    names: dict[str, Any] = {}  # The globals of the modules that define it.
    for base in kind.__mro__:
        if PreTrainedModel in base.__mro__[1:]:
            names |= getattr(sys.modules.get(base.__module__), "__dict__", {})
    layers = [name for name, value in names.items() if isinstance(value, type) and issubclass(value, torch.nn.Module)]
    if not any(name.endswith("Attention") for name in layers):
        return  # Such as a convolutional backbone, or a shell around other models, which are checked in their turn.
    if "ALL_ATTENTION_FUNCTIONS" not in names:
        raise _refusal(kind, "computes attention itself, and not through Transformers' AttentionInterface")
    if not (model._supports_sdpa or model._supports_flash_attn):
        raise _refusal(kind, "does not support fused attention, whether SDPA, FlashAttention or anydim")

    # Some layers are picked from a table by the implementation's name. The rest of the model may still use anydim.
    def refuse_layer(*_: Any, **__: Any) -> NoReturn:
        raise _refusal(kind, "picks an attention layer from a fixed table, outside Transformers' AttentionInterface")

    for name, table in names.items():
        if name.endswith("_ATTENTION_CLASSES"):
            table[_NAME] = refuse_layer


def _use_plain_name(config: Any) -> None:
    if getattr(config, "_attn_implementation", None) == _FLASH_NAME:
        config._attn_implementation_internal = _NAME
    for part in getattr(config, "sub_configs", ()):
        _use_plain_name(getattr(config, part, None))


@functools.cache
def register() -> None:
    """Lets models take `attn_implementation="anydim"`, or "anydim_flash", which is another name for it.

    A model that cannot use it then raises NotImplementedError, with the reason. Calling this again does nothing.
    """
    AttentionInterface.register(_NAME, _attention)
    AttentionMaskInterface.register(_NAME, _mask)
    AttentionInterface.register(_FLASH_NAME, _refuse_flash_name)

    # Transformers has no hooks for these, so this wraps its own methods.
    choose = PreTrainedModel._check_and_adjust_attn_implementation
    prepare_batching = ContinuousBatchingManager.switch_to_cb_friendly_attn

    @functools.wraps(choose)
    def check_and_choose(model: PreTrainedModel, attn_implementation: Any, *arguments: Any, **keywords: Any) -> Any:
        # Under a name with "flash" in it, some models leave out their masks, and others load a kernel of their own.
        if attn_implementation == _FLASH_NAME:
            attn_implementation = _NAME
            _use_plain_name(model.config)
        chosen = choose(model, attn_implementation, *arguments, **keywords)
        if chosen == _NAME:
            _check_model(model)
        return chosen

    @functools.wraps(prepare_batching)
    def check_batching(manager: Any, model: Any, *arguments: Any, **keywords: Any) -> None:
        if model.config._attn_implementation != _NAME:
            prepare_batching(manager, model, *arguments, **keywords)
        elif not model._supports_flash_attn:
            raise _refusal(type(model), "does not support FlashAttention, and so continuous batching without masks")

    PreTrainedModel._check_and_adjust_attn_implementation = check_and_choose  # type: ignore[method-assign, assignment]
    ContinuousBatchingManager.switch_to_cb_friendly_attn = check_batching  # type: ignore[method-assign, assignment]
