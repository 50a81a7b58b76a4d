"""The operations on NumPy arrays."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _calls, _structs
from ._context import context_on

_DTYPES: dict[Any, int] = {
    np.dtype(np.float32): _structs.F32,
    np.dtype(np.float16): _structs.F16,
    np.dtype(np.int32): _structs.I32,
    np.dtype(np.bool_): _structs.BOOL,
}


def _other_dtype(name: str, dtype: Any) -> int:
    if not dtype.isnative:
        raise TypeError(f"{name} has dtype {dtype.str}, whose byte order is not this machine's")
    if dtype.name != "bfloat16":  # That of ml_dtypes, which need not be installed.
        raise TypeError(f"{name} has dtype {dtype}, and anydim computes on float32, float16 and bfloat16")
    return _DTYPES.setdefault(dtype, _structs.BF16)


def check(name: str, array: object) -> None:
    if not isinstance(array, np.ndarray):
        raise TypeError(
            f"{name} is of type {type(array).__name__}, and a call takes all NumPy arrays or all PyTorch tensors"
        )
    if type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array, whose mask would be ignored")


class _Host:
    @staticmethod
    def view(name: str, array: Any) -> bytes:
        if array is None:
            return _structs.LEFT_OUT
        if type(array) is not np.ndarray:
            check(name, array)
        dtype = _DTYPES.get(array.dtype) or _other_dtype(name, array.dtype)
        size = array.itemsize
        if not array.flags.aligned:
            raise ValueError(f"{name} is not aligned: its address and strides must be multiples of {size} bytes")
        return _structs.tensor(name, array.ctypes.data, dtype, array.shape, [step // size for step in array.strides])

    @staticmethod
    def run(operation: str, args: bytes) -> None:
        context_on("cpu").run_on_threads(operation, args, 0)


_HOST = _Host()


def _output(out: Any, shape: Sequence[int], dtype: Any) -> Any:
    if out is None:
        return np.empty(shape, dtype)
    check("out", out)
    if not out.flags.writeable:
        raise ValueError("out is read-only")
    return out


def _lengths(kv_lengths: Any) -> Any:
    if isinstance(kv_lengths, list | tuple):
        kv_lengths = np.array(kv_lengths) if kv_lengths else np.empty(0, np.int32)
    check("kv_lengths", kv_lengths)
    if kv_lengths.dtype.kind not in "iu":
        raise TypeError(f"kv_lengths has dtype {kv_lengths.dtype}, and must hold integers")
    if kv_lengths.dtype == np.int32:
        return kv_lengths
    return np.asarray(kv_lengths.astype(np.float64).clip(0, 2**31 - 1), np.int32)


def attention(
    arrays: _calls.Attention, options: _calls.AttentionOptions, seed: int | None, wants_lse: bool
) -> tuple[Any, Any]:
    q, k, v, out, lse, mask, kv_lengths = arrays
    check("q", q)
    check("v", v)
    shape = _calls.attention_shape(q, v)
    out = _output(out, shape, q.dtype)
    if wants_lse:
        lse = np.empty(shape[:3], np.float32)
    if kv_lengths is not None:
        kv_lengths = _lengths(kv_lengths)
    if seed is None:
        # Not from a generator, whose state every forked child would share.
        seed = int.from_bytes(os.urandom(8), "little") if options.dropout else 0
    _calls.attention(_HOST, _calls.Attention(q, k, v, out, lse, mask, kv_lengths), options, seed)
    return out, lse


def matmul(a: Any, b: Any, out: Any) -> Any:
    check("a", a)
    check("b", b)
    if out is not None:
        check("out", out)
    program = _calls.program(_calls.PRODUCT)
    views = program.views(_HOST.view, (a, b))
    out = _output(out, _calls.product_shape(a, b, out), a.dtype)
    program.run(_HOST, views, out)
    return out


def evaluate(text: str, operands: dict[str, Any], out: Any) -> Any:
    program = _calls.program(text)
    arrays = [np.array(x, np.float32) if isinstance(x, float) else x for x in operands.values()]
    views = program.views(_HOST.view, arrays)
    dtypes = {x.dtype for x in operands.values() if not isinstance(x, float) and x.dtype != np.bool_}
    out = _output(out, program.shape(views), dtypes.pop() if len(dtypes) == 1 else np.float32)
    program.run(_HOST, views, out)
    return out


def norm(kind: str, x: Any, weight: Any, bias: Any, eps: float) -> Any:
    check("x", x)
    out = np.empty(x.shape, x.dtype)
    _calls.norm(_HOST, kind, (x, weight, bias), out, eps)
    return out
