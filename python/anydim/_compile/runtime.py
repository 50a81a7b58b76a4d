"""Run-time helpers of the generated code, for tensors whose layout, size or alignment is not what tracing assumed."""

import threading

import torch
from torch import Tensor

_moving_parameter = threading.Lock()


def copy_elements(target: Tensor, source: Tensor) -> Tensor:
    """As `target.copy_(source)`, but the target may have strides of 0."""
    once = tuple(slice(1 if stride == 0 else None) for stride in target.stride())
    target[once] = source[once]
    return target


def as_traced(tensor: Tensor, shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """Returns `tensor`, or a copy of it, with the traced strides and dtype, which the native lists assume.

    A few of PyTorch's kernels return other strides than their meta functions predict, and so may a saved-tensor hook.
    """
    if tensor.stride() == strides and tensor.shape == shape and tensor.dtype == dtype:
        return tensor
    if tensor.shape != shape:
        raise RuntimeError(f"a tensor has shape {tuple(tensor.shape)}, but was traced with {shape}")
    strides_agree = all(n <= 1 or a == b for n, a, b in zip(shape, tensor.stride(), strides, strict=True))
    if strides_agree and tensor.dtype == dtype:
        return tensor
    return copy_elements(tensor.new_empty_strided(shape, strides, dtype=dtype), tensor)


def borrow(donor: Tensor, size_bytes: int) -> Tensor:
    """Memory for an arena: its donor, or a new tensor if the donor is too small at this call's sizes."""
    return donor if donor.nbytes >= size_bytes else donor.new_empty(size_bytes, dtype=torch.uint8)


def is_misaligned(buffer: object) -> bool:
    return isinstance(buffer, Tensor) and buffer.data_ptr() % buffer.itemsize != 0


def aligned(tensor: Tensor) -> Tensor:
    """Returns `tensor` at an address that is a multiple of its element size, as the library requires.

    A memory-mapped checkpoint, such as GPT-2's, can put weights at odd addresses. A parameter's data is moved for good,
    as by Module.to. Any other tensor is copied.
    """
    with _moving_parameter, torch.inference_mode(tensor.is_inference()), torch.no_grad():
        if not is_misaligned(tensor):
            return tensor
        copy = copy_elements(tensor.new_empty_strided(tensor.shape, tensor.stride()), tensor)
        if not isinstance(tensor, torch.nn.Parameter):
            return copy
        tensor.data = copy
        return tensor
