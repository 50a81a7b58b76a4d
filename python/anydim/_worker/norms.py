"""Layer norm and RMS norm in PyTorch."""

from __future__ import annotations

import torch

from .task import Call, Task

EPSILON = 1e-5


def layer_norm(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.layer_norm(x, weight.shape, weight, bias, EPSILON)


def rms_norm(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.rms_norm(x, list(weight.shape), weight, EPSILON)


def build(task: Task) -> Call:
    inputs = [task.leaf(tensor) for name, tensor in task.inputs.items() if name != "grad_out"]
    if task.function:
        forward = task.user_call(*inputs)
    else:
        forward = task.eager_or_compiled(layer_norm if task.case["kind"] == "layer" else rms_norm, *inputs)
    return task.differentiated(forward, inputs)
