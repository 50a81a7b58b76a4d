"""Contexts that follow PyTorch: its thread count on a CPU, and its current stream and caching allocator on a GPU."""

import functools
import threading
from collections.abc import Callable

import torch
from torch import Tensor
from torch._C._dynamo.guards import _empty_strided_cpu  # type: ignore[attr-defined]

from .._calls import Description
from .._library import native


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def device_name(device: torch.device) -> str:
    """The library's name for a device. A ROCm build of PyTorch calls AMD's cards "cuda" too."""
    return str(device).replace("cuda", "hip") if torch.version.hip else str(device)


def _describe(tensor: Tensor) -> Description:
    """Needed before PyTorch 2.10, whose tensors lack DLPack's C exchange API."""
    layout = tensor.shape, tensor.stride()
    return Description(tensor.data_ptr(), dtype_name(tensor.dtype), *layout, device_name(tensor.device))


def _open(device: torch.device) -> native.Context:
    if device.type == "cpu":
        # PyTorch shares the OpenMP runtime, which would stop and start threads if the two used teams of different
        # sizes.
        return native.Context("cpu", describe=_describe, threads=torch.get_num_threads)
    if device.type != "cuda":
        raise ValueError(f"the tensors are on {device}, and anydim runs on CPUs and on NVIDIA and AMD GPUs")
    return native.Context(
        device_name(device),
        describe=_describe,
        stream=lambda: torch.cuda.current_stream(device).cuda_stream,
        allocate=lambda size_bytes: torch.empty(size_bytes, dtype=torch.uint8, device=device),
    )


class _Contexts(threading.local):
    """Each thread has its own context on each device, so calls share nothing and take no lock."""

    def __init__(self) -> None:
        self._by_device: dict[torch.device, native.Context] = {}

    def on(self, device: torch.device) -> native.Context:
        return self._by_device.get(device) or self._by_device.setdefault(device, _open(device))

    @functools.cached_property
    def cpu(self) -> native.Context:
        return self.on(torch.device("cpu"))


contexts = _Contexts()
context_on = contexts.on


def context_of(tensor: Tensor) -> native.Context:
    """As `context_on(tensor.device)`, but faster on a CPU, where it makes no torch.device."""
    return contexts.cpu if tensor.is_cpu else contexts.on(tensor.device)


# The allocator that Inductor's generated code uses. Tensor.new_empty alone takes half as long as a whole tiny
# torch.matmul.
empty_on_cpu: Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], Tensor] = _empty_strided_cpu


@functools.lru_cache(maxsize=1024)
def _dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * max(shape[axis], 1)
    return tuple(strides)


def allocate(
    like: Tensor, shape: tuple[int, ...], strides: tuple[int, ...] | None = None, dtype: torch.dtype | None = None
) -> Tensor:
    """An uninitialized tensor on the device of `like`, which may be a fake tensor, and by default in its dtype."""
    if type(like) is Tensor and like.is_cpu:
        return empty_on_cpu(shape, strides or _dense_strides(shape), dtype or like.dtype)
    return (
        like.new_empty(shape, dtype=dtype) if strides is None else like.new_empty_strided(shape, strides, dtype=dtype)
    )
