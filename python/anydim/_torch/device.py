"""Runs a call where its tensors are, with PyTorch's threads, or its stream and its allocator."""

import torch

from .. import _structs
from .._context import context_on

_DTYPES = {
    torch.float32: _structs.F32,
    torch.float16: _structs.F16,
    torch.bfloat16: _structs.BF16,
    torch.int32: _structs.I32,
    torch.bool: _structs.BOOL,
}


def dtype_of(name: str, tensor: torch.Tensor) -> int:
    if tensor.dtype not in _DTYPES:
        raise TypeError(f"{name} has dtype {tensor.dtype}, and anydim computes on float32, float16 and bfloat16")
    return _DTYPES[tensor.dtype]


def check_place(name: str, tensor: torch.Tensor, device: torch.device) -> None:
    if tensor.device != device:
        raise ValueError(f"{name} is on {tensor.device}, and the call's first tensor is on {device}")


class TorchDevice:
    def __init__(self, device: torch.device) -> None:
        self.device = device

    def view(self, name: str, array: torch.Tensor | None) -> bytes:
        if array is None:
            return _structs.LEFT_OUT
        check_place(name, array, self.device)
        return _structs.tensor(name, array.data_ptr(), dtype_of(name, array), array.shape, array.stride())

    def run(self, operation: str, args: bytes) -> None:
        kind = self.device.type
        if kind == "cpu":
            # OpenMP's threads are PyTorch's too, and a team of another size would end some and start others.
            context_on(kind).run_on_threads(operation, args, torch.get_num_threads())
        elif kind == "cuda":  # As a ROCm build of PyTorch calls AMD's cards too.
            context = context_on(f"{'hip' if torch.version.hip else 'cuda'}:{self.device.index}")
            context.run_on_stream(operation, args, torch.cuda.current_stream(self.device).cuda_stream, self._allocate)
        else:
            raise ValueError(f"the tensors are on {self.device}, and anydim runs on CPUs and on NVIDIA and AMD GPUs")

    def _allocate(self, size_bytes: int) -> torch.Tensor:
        return torch.empty(size_bytes, dtype=torch.uint8, device=self.device)
