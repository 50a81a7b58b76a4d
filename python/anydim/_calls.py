"""The library's operations, on arrays of any kind: the shapes of their results, and the calls that fill those."""

import functools
import os
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from ._library import native


class Device(Protocol):
    """Runs calls on the device that holds their arrays: a native.Context, or a wrapper of one."""

    def call(self, operation: str, fields: Any, /) -> None: ...


class Description(NamedTuple):
    """The address and layout of an array that the extension cannot read directly, with an array's interface."""

    address: int
    dtype: str  # As NumPy names it.
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # In elements.
    device: str  # As the library names it.
    is_writable: bool = True
    owner: Any = None  # Keeps the memory alive.

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> "Description":
        return self._replace(shape=self.shape[::-1], strides=self.strides[::-1])


def _as_row(vector: Any) -> Any:
    if isinstance(vector, Description):
        return vector._replace(shape=(1, *vector.shape), strides=(0, *vector.strides))
    return vector[None]


# ---- Attention


class AttentionOptions(NamedTuple):
    """Fields of anydim_attention_args."""

    scale: float | None = None
    softcap: float = 0.0
    causal: bool = False
    align: int = 0
    offset: int = 0
    window_left: int = -1
    window_right: int = -1
    dropout: float = 0.0


class Attention(NamedTuple):
    """The arrays of a forward call. Functions accept any sequence in this order, and it may leave out the EXTRAS."""

    q: Any
    k: Any
    v: Any
    out: Any
    lse: Any
    mask: Any
    kv_lengths: Any
    sinks: Any = None
    alibi_slopes: Any = None
    q_offsets: Any = None
    kv_offsets: Any = None
    kv_starts: Any = None
    block_table: Any = None


# The arrays that most calls lack. They come last wherever arguments are passed on, so they cost those calls no time.
EXTRAS = Attention._fields[7:]
INTEGER_ARRAYS = ("kv_lengths", "q_offsets", "kv_offsets", "kv_starts", "block_table")

# One call of attention: its arrays, its options, and dropout's seed if the caller chose one.
Problem = tuple[Sequence[Any], AttentionOptions, int | None]


def attention_shape(q: Any, v: Any) -> tuple[int, int, int, int]:
    """The shape of attention's output."""
    q_shape, v_shape = q.shape, v.shape
    if len(q_shape) != 4 or len(v_shape) != 4:
        name, shape = ("q", q_shape) if len(q_shape) != 4 else ("v", v_shape)
        raise ValueError(f"attention: {name} has shape {list(shape)}, and must be [batch, heads, seq, dim]")
    return q_shape[0], q_shape[1], q_shape[2], v_shape[3]


def _attention_fields(arrays: Sequence[Any], options: Sequence[Any], seed: int) -> dict[str, Any]:
    q, k, v, out, lse, mask, kv_lengths, *extras = arrays
    scale, softcap, causal, align, offset, left, right, dropout = options
    # Each field costs a tiny call time, so defaults are left out. A dict literal is three times as fast as
    # dict(zip(...)).
    fields = {"q": q, "k": k, "v": v, "out": out, "lse": lse, "mask": mask, "scale": scale}
    if causal or align or softcap or kv_lengths is not None:
        fields["kv_lengths"], fields["softcap"], fields["causal"], fields["align"] = kv_lengths, softcap, causal, align
    if offset or left != -1 or right != -1 or dropout:
        fields |= {"offset": offset, "window_left": left, "window_right": right, "dropout": dropout, "seed": seed}
    if extras:
        fields.update(zip(EXTRAS, extras, strict=False))
    return fields


def attention(device: Device, arrays: Sequence[Any], options: Sequence[Any], seed: int) -> None:
    device.call("attention", _attention_fields(arrays, options, seed))


def grouped_attention(device: Device, problems: Iterable[tuple[Sequence[Any], Sequence[Any], int]]) -> None:
    device.call("attention_grouped", [_attention_fields(*problem) for problem in problems])


def attention_backward(
    device: Device, arrays: Sequence[Any], options: Sequence[Any], seed: int, grad_out: Any, gradients: Sequence[Any]
) -> None:
    fields = dict(zip(("grad_q", "grad_k", "grad_v", "grad_mask", "grad_sinks"), gradients, strict=True))
    forward = _attention_fields(arrays, options, seed)
    device.call("attention_backward", {"forward": forward, "grad_out": grad_out, **fields})


# ---- Norms, softmax and RoPE


def _norm_fields(prefix: str, arrays: Sequence[Any]) -> dict[str, Any]:
    """Names the arrays x, weight and bias. Absent ones are omitted, since RMS norm's struct has no `bias` at all."""
    return {prefix + name: x for name, x in zip(("x", "weight", "bias"), arrays, strict=True) if x is not None}


def norm(device: Device, kind: str, inputs: Sequence[Any], out: Any, eps: float) -> None:
    """`kind` is "layer_norm" or "rms_norm"."""
    device.call(kind, {**_norm_fields("", inputs), "out": out, "epsilon": eps})


def norm_backward(
    device: Device, kind: str, inputs: Sequence[Any], eps: float, grad_out: Any, gradients: Sequence[Any]
) -> None:
    forward = {**_norm_fields("", inputs), "epsilon": eps}
    device.call(f"{kind}_backward", {"forward": forward, "grad_out": grad_out, **_norm_fields("grad_", gradients)})


def softmax(device: Device, x: Any, axis: int, out: Any) -> None:
    device.call("softmax", {"x": x, "out": out, "axis": axis})


def rope(
    device: Device, x: Any, cos: Any, sin: Any, positions: Any, interleaved: bool, transposed: bool, out: Any
) -> None:
    tables = {"cos": cos, "sin": sin, "positions": positions}
    device.call("rope", {"x": x, **tables, "out": out, "interleaved": interleaved, "transposed": transposed})


# ---- Expressions and products

program = functools.lru_cache(maxsize=1024)(native.Expression)
PRODUCT = "a @ b"


def evaluate(device: Device, text: str, operands: Sequence[Any], out: Any) -> None:
    device.call("evaluate", {"expr": program(text), "operands": operands, "out": out})


def layout_to_follow(text: str, shape: tuple[int, ...], layouts: Iterable[tuple[Any, Any]]) -> int | None:
    """The index of the operand whose axis order an expression's result should have, or None for row-major.

    `layouts` has each operand's shape and strides. The library walks memory in the result's order, so if all the
    full-size operands are transposed, the result should be too.
    """
    followed = None
    for index, (own_shape, strides) in enumerate(() if "@" in text else layouts):
        if own_shape != shape:
            continue
        moving = [abs(stride) for size, stride in zip(shape, strides, strict=True) if size != 1]
        if 0 not in moving:
            if moving == sorted(moving, reverse=True):
                return None
            followed = index if followed is None else followed
    return followed


def product_shape(a: Any, b: Any, out: Any = None) -> tuple[int, ...]:
    """The shape of a @ b by NumPy's rules, which `out` must have if it is given. The sizes may be SymInts."""
    left, right = tuple(a.shape), tuple(b.shape)
    if not left or not right:
        raise _mismatch(left, right, "each needs an axis")
    if left[-1] != right[-2 if len(right) > 1 else 0]:
        raise _mismatch(left, right, "their inner sizes must be equal")
    shape = left[:-1] + right[1:] if len(right) <= 2 else _batches(left, right) + left[-2:-1] + right[-1:]
    if a.dtype != b.dtype:
        raise TypeError(f"matmul: a has dtype {a.dtype} and b has {b.dtype}, but they must share one")
    if out is not None and tuple(out.shape) != shape:
        raise ValueError(f"matmul: out has shape {list(out.shape)}, and the product has {list(shape)}")
    return shape


def _batches(left: tuple[int, ...], right: tuple[int, ...]) -> tuple[int, ...]:
    batches = []
    for axis in range(-max(len(left), len(right)), -2):
        m, n = left[axis] if -axis <= len(left) else 1, right[axis] if -axis <= len(right) else 1
        if m != 1 and n != 1 and m != n:
            raise _mismatch(left, right, "their leading axes must broadcast together")
        batches.append(n if m == 1 else m)
    return tuple(batches)


def _mismatch(left: Sequence[int], right: Sequence[int], rule: str) -> ValueError:
    return ValueError(f"matmul: a has shape {list(left)} and b has {list(right)}, but {rule}")


class Packed:
    """The weight of a linear layer, packed."""

    def __init__(self, context: native.Context, weight: Any) -> None:
        if weight.ndim != 2:
            raise ValueError(f"pack_weights: weight has shape {list(weight.shape)}, and must be {_WEIGHT_SHAPE}")
        self._copy = native.Packed(context, weight.T)
        self.shape: tuple[int, ...] = tuple(weight.shape)
        self.dtype: Any = weight.dtype
        # A PyTorch operator cannot take this object, so it takes this key. The key is random, so that a graph that was
        # saved in another process cannot name the wrong weights.
        self._key = int.from_bytes(os.urandom(7), "little")
        packed_by_key[self._key] = self


packed_by_key: weakref.WeakValueDictionary[int, Packed] = weakref.WeakValueDictionary()
_WEIGHT_SHAPE = "[out_features, in_features]"


def linear_shape(x: Any, weight: Any, bias: Any) -> tuple[int, ...]:
    """The shape of a linear layer's output."""
    x_shape, weight_shape = tuple(x.shape), tuple(weight.shape)
    if len(weight_shape) != 2:
        raise ValueError(f"linear: weight has shape {list(weight_shape)}, and must be {_WEIGHT_SHAPE}")
    if x_shape[-1:] != weight_shape[1:]:
        raise ValueError(f"linear: x has shape {list(x_shape)}, and must end in weight's {weight_shape[1]} in_features")
    if bias is not None and tuple(bias.shape) != weight_shape[:1]:
        raise ValueError(f"linear: bias has shape {list(bias.shape)}, and must be {list(weight_shape[:1])}")
    return x_shape[:-1] + weight_shape[:1]


def _explain_dtypes(x: Any, weight: Any, bias: Any) -> None:
    """Raises an error in terms of x, weight and bias if their dtypes are why gemm refused the call."""
    names = {}
    for name, array in ("x", x), ("weight", weight), ("bias", bias):
        names[name] = "float32" if array is None else str(array.dtype).removeprefix("torch.")
        if names[name] not in ("float32", "float16", "bfloat16"):
            raise TypeError(f"{name} has dtype {array.dtype}, and anydim computes on float32, float16 and bfloat16")
    if names["x"] not in ("float32", names["weight"]):
        raise TypeError(f"linear: x has dtype {x.dtype}, and must have weight's {weight.dtype} or be float32")


def linear(device: Device, x: Any, weight: Any, bias: Any, out: Any) -> None:
    if x.ndim == 1:
        x, out = _as_row(x), _as_row(out)
    fields = {"a": x, "c": bias, "beta": 0.0 if bias is None else 1.0, "d": out}
    if isinstance(weight, Packed):
        fields["packed_b"] = weight._copy
    else:
        fields["b"] = weight.T
    try:
        device.call("gemm", fields)
    except (TypeError, ValueError):
        _explain_dtypes(x, weight, bias)
        raise
