"""Decomposes PyTorch's fused encoder layer, so that the rules can see the GEMMs, attention and norms inside it."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_KEY_PADDING = 1  # The mask_type of a [batch, keys] mask. Other types broadcast to the scores as they are.


def _encoder_layer(x: Tensor, width: int, heads: int, *arguments: Any) -> Any:
    """aten._transformer_encoder_layer_fwd, the fast path of torch.nn.TransformerEncoderLayer in inference."""
    qkv, out, (use_gelu, norm_first, epsilon) = arguments[0:2], arguments[2:4], arguments[4:7]
    first_norm, second_norm, up, down = (arguments[i : i + 2] for i in range(7, 15, 2))
    mask, mask_type = (*arguments[15:], None, None)[:2]
    if x.is_nested:
        return NotImplemented

    def attend(x: Tensor) -> Tensor:
        q, k, v = F.linear(x, *qkv).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4).unbind()
        scores = q @ k.mT * (width // heads) ** -0.5
        if mask is not None:
            scores = scores.masked_fill((mask[:, None, None] if mask_type == _KEY_PADDING else mask) != 0, -torch.inf)
        return F.linear((scores.softmax(-1) @ v).transpose(1, 2).flatten(2), *out)

    def feed_forward(x: Tensor) -> Tensor:
        return F.linear((F.gelu if use_gelu else F.relu)(F.linear(x, *up)), *down)

    for block, (weight, bias) in ((attend, first_norm), (feed_forward, second_norm)):
        if norm_first:
            x = x + block(F.layer_norm(x, (width,), weight, bias, epsilon))
        else:
            x = F.layer_norm(x + block(x), (width,), weight, bias, epsilon)
    return x.contiguous()


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {torch.ops.aten._transformer_encoder_layer_fwd.default: _encoder_layer}
