"""One call of PyTorch's scaled_dot_product_attention."""

from __future__ import annotations

import math
import warnings
from functools import partial
from typing import Any

import torch
from torch.nn.attention import SDPBackend

from .task import Call, RefusalError, Task


def true_scale(task: Task) -> dict[str, float]:
    """The `scale` keyword that a padded head dim needs, so that the scores keep the scale of the true one."""
    dim = task.true_shapes["q"][-1]
    return {} if dim == task.inputs["q"].shape[-1] else {"scale": 1 / math.sqrt(dim)}


def sdpa_call(task: Task, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, **options: Any) -> Call:
    """`options` say which keys each query sees. Refuses what no back end takes, or what would not fit in memory."""
    if task.case["softcap"] is not None:
        raise RefusalError("unsupported", "scaled_dot_product_attention has no softcap")
    options |= true_scale(task)
    if q.shape[1] != k.shape[1]:
        options["enable_gqa"] = True
    is_implicit = type(options.get("attn_mask")).__name__ == "CausalBias"
    plain_options = {**options, "attn_mask": None} if is_implicit else options
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            choice = torch._fused_sdp_choice(q, k, v, **plain_options)
        except RuntimeError:
            choice = SDPBackend.ERROR.value
    if choice == SDPBackend.ERROR.value:
        raise RefusalError("unsupported", f"PyTorch's {task.mode} back end does not take this case on this device")
    if choice == SDPBackend.MATH.value:
        # It holds the scores, the weights and a mask of them, and computes in f32 whatever the inputs.
        task.require_memory("PyTorch's math back end", 10.0 * math.prod(q.shape[:3]) * k.shape[2])
    return task.eager_or_compiled(partial(torch.nn.functional.scaled_dot_product_attention, **options), q, k, v)
