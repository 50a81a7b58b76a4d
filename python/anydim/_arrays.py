"""The operations on NumPy arrays, and on any other that speaks DLPack but is not PyTorch's."""

import os
import sys
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _calls, _dlpack
from ._calls import Description, Packed
from ._library import native

# Each thread has its own context on each device, so calls share nothing and take no lock.
_of_this_thread = threading.local()


def _context_of(array: Any) -> native.Context:
    device = array.device if type(array) is Description else "cpu"
    contexts: dict[str, native.Context] = _of_this_thread.__dict__
    if device not in contexts:
        contexts[device] = native.Context(device) if device == "cpu" else native.Context(device, stream=lambda: 0)
    return contexts[device]


class _Blocking:
    """A GPU context that synchronizes after each call, since DLPack cannot tell which stream will use the result."""

    def __init__(self, context: native.Context) -> None:
        self.context = context

    def call(self, operation: str, fields: Any, /) -> None:
        self.context.call(operation, fields)
        self.context.synchronize()


def _device_of(array: Any) -> _calls.Device:
    context = _context_of(array)
    return _Blocking(context) if type(array) is Description and _is_on_gpu(array) else context


def _is_on_gpu(array: Any) -> bool:
    return type(array) is Description and array.device != "cpu"


def _take(name: str, array: Any) -> Any:
    """Accepts a caller's array: a NumPy array as it is, and any other as a Description."""
    if type(array) is np.ndarray:
        return array
    if isinstance(array, np.ndarray):
        if isinstance(array, np.ma.MaskedArray):
            raise TypeError(f"{name} is a masked array, whose mask would be ignored")
        return array
    if not hasattr(array, "__dlpack_device__") or isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ())):
        raise TypeError(
            f"{name} is of type {type(array).__name__}, and a call takes all NumPy arrays or all PyTorch tensors, or "
            "other arrays that speak DLPack"
        )
    return _dlpack.describe(name, array)


def _take_optional(name: str, array: Any) -> Any:
    return None if array is None else _take(name, array)


def _give(array: Any) -> Any:
    """The inverse of `_take`: the array to hand back to the caller."""
    return array.owner.array if type(array) is Description else array


def _create(like: Any, function: str, argument: Any, dtype: Any) -> Any:
    """Makes an array with `function`, "empty" or "asarray", of the library that `like` belongs to, or else of NumPy."""
    if type(like) is Description:
        created = _dlpack.create_beside(like, function, argument, str(dtype))
        if created is not None:
            return created
        if _is_on_gpu(like):
            raise TypeError(
                f"a new array on {like.device} is needed, and {type(_give(like))}'s library has no {function}"
            )
    return getattr(np, function)(argument, dtype)


def _output(out: Any, like: Any, shape: Sequence[int], dtype: Any) -> Any:
    if out is None:
        return np.empty(shape, dtype) if type(like) is np.ndarray else _create(like, "empty", shape, dtype)
    out = _take("out", out)
    if not (out.is_writable if type(out) is Description else out.flags.writeable):
        raise ValueError("out is read-only")
    return out


def _integers(name: str, given: Any, like: Any, dtype: str) -> Any:
    """Converts a list or an array of integers to `dtype`, on the device of `like`. Values out of range are clamped.

    An array that is already on a GPU is passed on as it is, for the library to check.
    """
    if isinstance(given, list | tuple):
        given = np.array(given) if given else np.empty(0, dtype)
    array = _take(name, given)
    if array.dtype == dtype and _is_on_gpu(array) == _is_on_gpu(like):
        return array
    if type(array) is Description:
        if _is_on_gpu(array):
            return array
        array = np.from_dlpack(given)
    if array.dtype.kind not in "iu":
        raise TypeError(f"{name} has dtype {array.dtype}, and must hold integers")
    limit = min(np.iinfo(dtype).max, 2**53)
    clamped = np.asarray(array.astype(np.float64).clip(-limit, limit), dtype)
    return _create(like, "asarray", clamped, dtype) if _is_on_gpu(like) else clamped


def _take_extras(extras: Sequence[Any], like: Any) -> list[Any]:
    return [
        _integers(name, x, like, "int32")
        if x is not None and name in _calls.INTEGER_ARRAYS
        else _take_optional(name, x)
        for name, x in zip(_calls.EXTRAS, extras, strict=True)
    ]


def _prepare_attention(problem: _calls.Problem, wants_lse: bool) -> tuple[tuple[Any, ...], Any, int]:
    """Accepts the problem's arrays, allocates its results and draws its seed."""
    (q, k, v, out, lse, mask, kv_lengths, *extras), options, seed = problem
    q, k, v, mask = _take("q", q), _take("k", k), _take("v", v), None if mask is None else _take("mask", mask)
    shape = _calls.attention_shape(q, v)
    out = _output(out, q, shape, q.dtype)
    if wants_lse:
        lse = _output(None, q, shape[:3], "float32")
    if kv_lengths is not None:
        kv_lengths = _integers("kv_lengths", kv_lengths, q, "int32")
    if seed is None:
        # Not from a generator, whose state every forked child would share.
        seed = int.from_bytes(os.urandom(8), "little") if options.dropout else 0
    arrays = q, k, v, out, lse, mask, kv_lengths
    return (*arrays, *_take_extras(extras, q)) if extras else arrays, options, seed


def attention(problem: _calls.Problem, wants_lse: bool) -> tuple[Any, Any]:
    arrays, options, seed = _prepare_attention(problem, wants_lse)
    _calls.attention(_device_of(arrays[0]), arrays, options, seed)
    return _give(arrays[3]), _give(arrays[4]) if wants_lse else None


def grouped_attention(problems: Sequence[_calls.Problem], wants_lse: bool) -> tuple[list[Any], list[Any]]:
    prepared = [_prepare_attention(problem, wants_lse) for problem in problems]
    members = [_calls.Attention(*arrays) for arrays, _, _ in prepared]
    _calls.grouped_attention(_device_of(members[0].q), prepared)
    return [_give(member.out) for member in members], [_give(member.lse) for member in members]


def matmul(a: Any, b: Any, out: Any) -> Any:
    a, b = _take("a", a), _take("b", b)
    if a.dtype != b.dtype:  # An unsupported dtype is a clearer error than a mismatch, so check each first.
        _calls.program("a").result_shape([a])
        _calls.program("b").result_shape([b])
    out = _output(out, a, _calls.product_shape(a, b, _take_optional("out", out)), a.dtype)
    _calls.evaluate(_device_of(a), _calls.PRODUCT, (a, b), out)
    return _give(out)


def linear(x: Any, weight: Any, bias: Any) -> Any:
    x, bias = _take("x", x), _take_optional("bias", bias)
    if not isinstance(weight, Packed):
        weight = _take("weight", weight)
    out = _output(None, x, _calls.linear_shape(x, weight, bias), x.dtype)
    _calls.linear(_device_of(x), x, weight, bias, out)
    return _give(out)


def prepare_to_pack(weight: Any) -> tuple[native.Context, Any]:
    weight = _take("weight", weight)
    return _context_of(weight), weight


def evaluate(text: str, operands: dict[str, Any], out: Any) -> Any:
    arrays = {name: _take(name, x) for name, x in operands.items() if not isinstance(x, float)}
    first = next(iter(arrays.values())) if arrays else _take_optional("out", out)
    host = first if _is_on_gpu(first) else None
    inputs = [
        arrays[name] if name in arrays else _create(host, "asarray", x, "float32") for name, x in operands.items()
    ]
    dtypes = [x.dtype for x in arrays.values() if x.dtype != "bool"]
    dtype = dtypes[0] if dtypes and dtypes.count(dtypes[0]) == len(dtypes) else "float32"
    shape = _calls.program(text).result_shape(inputs)
    if out is None and type(first) is np.ndarray:
        models = [x for x in arrays.values() if isinstance(x, np.ndarray)]
        followed = _calls.layout_to_follow(text, shape, ((x.shape, x.strides) for x in models))
        out = None if followed is None else np.empty_like(models[followed], dtype, subok=False)
    out = _output(out, first, shape, dtype)
    _calls.evaluate(_device_of(first), text, inputs, out)
    return _give(out)


def norm(kind: str, x: Any, weight: Any, bias: Any, eps: float) -> Any:
    x = _take("x", x)
    out = _output(None, x, x.shape, x.dtype)
    _calls.norm(_device_of(x), kind, (x, _take_optional("weight", weight), _take_optional("bias", bias)), out, eps)
    return _give(out)


def softmax(x: Any, axis: int) -> Any:
    x = _take("x", x)
    out = _output(None, x, x.shape, x.dtype)
    _calls.softmax(_device_of(x), x, axis, out)
    return _give(out)


def rope(x: Any, cos: Any, sin: Any, positions: Any, interleaved: bool, out: Any) -> Any:
    x = _take("x", x)
    out = _output(out, x, x.shape, x.dtype)
    if positions is not None:
        positions = _integers("positions", positions, x, "int64")
    _calls.rope(_device_of(x), x, _take("cos", cos), _take("sin", sin), positions, interleaved, False, out)
    return _give(out)
