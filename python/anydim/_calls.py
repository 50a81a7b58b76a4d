"""The library's operations, on arrays of any kind. Their outputs have been allocated."""

import ctypes
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from . import _structs
from ._library import destroy_with, library
from ._structs import LEFT_OUT, address_of


class Device(Protocol):
    """Where one call's arrays are, and of which kind."""

    def view(self, name: str, array: Any) -> bytes:
        """The anydim_tensor of an array, which has been found to be of this kind and here. None is left out."""

    def run(self, operation: str, args: bytes) -> None: ...


class AttentionOptions(NamedTuple):
    """In the order of anydim_attention_args."""

    scale: float | None = None
    softcap: float = 0.0
    causal: bool = False
    align: int = 0
    offset: int = 0
    window_left: int = -1
    window_right: int = -1
    dropout: float = 0.0


class Attention(NamedTuple):
    """A forward call's arrays, in the order of anydim_attention_args."""

    q: Any
    k: Any
    v: Any
    out: Any
    lse: Any
    mask: Any
    kv_lengths: Any


def attention_shape(q: Any, v: Any) -> tuple[int, int, int, int]:
    """That of the output."""
    if q.ndim != 4 or v.ndim != 4:
        name, array = ("q", q) if q.ndim != 4 else ("v", v)
        raise ValueError(f"attention: {name} has shape {list(array.shape)}, and must be [batch, heads, seq, dim]")
    batch, heads, queries, _ = q.shape
    return batch, heads, queries, v.shape[3]


def _attention_args(device: Device, arrays: Attention, options: Sequence[Any], seed: int) -> bytes:
    scale, *rest = options
    layout = _structs.ATTENTION
    views = map(device.view, Attention._fields, arrays)
    return layout.pack(layout.size, *views, math.nan if scale is None else scale, *rest, seed)


def attention(device: Device, arrays: Attention, options: Sequence[Any], seed: int) -> None:
    device.run("anydim_attention", _attention_args(device, arrays, options, seed))


def attention_backward(
    device: Device, arrays: Attention, options: Sequence[Any], seed: int, grad_out: Any, gradients: Sequence[Any]
) -> None:
    forward = _attention_args(device, arrays, options, seed)
    views = map(device.view, ("grad_out", "grad_q", "grad_k", "grad_v", "grad_mask"), (grad_out, *gradients))
    layout = _structs.ATTENTION_BACKWARD
    device.run("anydim_attention_backward", layout.pack(layout.size, address_of(forward), *views))


def _norm_views(device: Device, kind: str, prefix: str, arrays: Sequence[Any]) -> list[bytes]:
    names = ("x", "weight", "bias") if kind == "layer_norm" else ("x", "weight")
    return [device.view(prefix + name, array) for name, array in zip(names, arrays, strict=False)]


def norm(device: Device, kind: str, inputs: Sequence[Any], out: Any, eps: float) -> None:
    """`kind` is "layer_norm" or "rms_norm", and `inputs` are x, weight and bias."""
    layout = _structs.NORMS[kind]
    views = _norm_views(device, kind, "", inputs)
    device.run(f"anydim_{kind}", layout.pack(layout.size, *views, device.view("out", out), eps))


def norm_backward(
    device: Device, kind: str, inputs: Sequence[Any], eps: float, grad_out: Any, gradients: Sequence[Any]
) -> None:
    layout = _structs.NORMS[kind]
    forward = layout.pack(layout.size, *_norm_views(device, kind, "", inputs), LEFT_OUT, eps)
    views = device.view("grad_out", grad_out), *_norm_views(device, kind, "grad_", gradients)
    layout = _structs.NORMS_BACKWARD[kind]
    device.run(f"anydim_{kind}_backward", layout.pack(layout.size, address_of(forward), *views))


class Program:
    """A compiled expression. Its operands are passed as `views` gives them."""

    def __init__(self, text: str) -> None:
        if "\0" in text:
            raise ValueError(f"the expression has a NUL character, in column {text.index(chr(0)) + 1}")
        self.handle = ctypes.c_void_p()
        library.anydim_expr_create(text.encode(errors="replace"), None, ctypes.byref(self.handle))
        destroy_with(self, functools.partial(library.anydim_expr_destroy, self.handle))
        count = library.anydim_expr_operand_count(self.handle)
        self.names = tuple(library.anydim_expr_operand_name(self.handle, i).decode() for i in range(count))
        self.kernel_count: int = library.anydim_expr_kernel_count(self.handle)

    def views(self, view: Callable[[str, Any], bytes], operands: Sequence[Any]) -> bytes:
        if len(operands) != len(self.names):
            raise TypeError(f"the expression has {len(self.names)} operands, and was given {len(operands)}")
        return b"".join(map(view, self.names, operands))

    def shape(self, views: bytes) -> tuple[int, ...]:
        """That of the result."""
        info = _structs.ExprInfo(ctypes.sizeof(_structs.ExprInfo))
        library.anydim_expr_describe(self.handle, views, len(self.names), ctypes.byref(info))
        return tuple(info.shape[: info.rank])

    def run(self, device: Device, views: bytes, out: Any) -> None:
        layout = _structs.EVALUATE
        args = layout.pack(layout.size, self.handle.value, address_of(views), len(self.names), device.view("out", out))
        device.run("anydim_evaluate", args)


program = functools.lru_cache(maxsize=1024)(Program)
PRODUCT = "a @ b"


def product_shape(a: Any, b: Any, out: Any = None) -> tuple[int, ...]:
    """As NumPy's matmul, which `out` must agree with. The sizes may be PyTorch's symbols."""
    axes = range(-max(a.ndim, b.ndim), -2)
    batches = [(a.shape[i] if -i <= a.ndim else 1, b.shape[i] if -i <= b.ndim else 1) for i in axes]
    problem = None
    if a.ndim == 0 or b.ndim == 0:
        problem = "each needs an axis"
    elif a.shape[-1] != b.shape[-2 if b.ndim > 1 else 0]:
        problem = "their inner sizes must be equal"
    elif any(m != 1 and n != 1 and m != n for m, n in batches):
        problem = "their leading axes must broadcast together"
    if problem:
        raise ValueError(f"matmul: a has shape {list(a.shape)} and b has {list(b.shape)}, but {problem}")
    if a.dtype != b.dtype:
        raise TypeError(f"matmul: a has dtype {a.dtype} and b has {b.dtype}, but they must share one")
    shape = (*[n if m == 1 else m for m, n in batches], *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))
    if out is not None and tuple(out.shape) != shape:
        raise ValueError(f"matmul: out has shape {list(out.shape)}, and the product has {list(shape)}")
    return shape
