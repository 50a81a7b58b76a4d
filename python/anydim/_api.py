"""The public functions. Each checks its options, and hands its arrays to `_torch` for tensors or else to `_arrays`."""

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar, overload

import anydim

from . import _arguments, _arrays, _calls, _library

if TYPE_CHECKING:
    from typing_extensions import Unpack

# A numpy.ndarray, a torch.Tensor or another library's array. It is unbounded, since naming torch.Tensor would make
# PyTorch a requirement.
Array = TypeVar("Array")


def _kind_of(array: object) -> Any:
    """The module that implements the operations for this kind of array."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        return anydim._torch  # Imported on first use.
    return _arrays


class _ProblemKeywords(TypedDict, total=False):
    mask: Any
    causal: bool
    window: tuple[int | None, int | None] | None
    align: Literal["start", "end"] | None
    offset: int
    kv_lengths: Any
    scale: float | None
    softcap: float | None
    dropout: float
    seed: int | None
    q_offsets: Any
    kv_offsets: Any
    kv_starts: Any
    block_table: Any
    sinks: Any
    alibi_slopes: Any


class _AttentionKeywords(_ProblemKeywords, total=False):
    out: Any


class _GroupKeywords(_ProblemKeywords, total=False):
    overrides: Sequence[Mapping[str, Any]] | None


def _attention_problem(
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    causal: Any = False,
    window: Any = None,
    align: Any = None,
    offset: Any = 0,
    kv_lengths: Any = None,
    scale: Any = None,
    softcap: Any = None,
    dropout: Any = 0.0,
    seed: Any = None,
    q_offsets: Any = None,
    kv_offsets: Any = None,
    kv_starts: Any = None,
    block_table: Any = None,
    sinks: Any = None,
    alibi_slopes: Any = None,
    out: Any = None,
) -> _calls.Problem:
    arrays: tuple[Any, ...] = q, k, v, out, None, mask, kv_lengths
    is_dense = q_offsets is None and kv_offsets is None and kv_starts is None and block_table is None
    if not (is_dense and sinks is None and alibi_slopes is None):
        arrays += (sinks, alibi_slopes, q_offsets, kv_offsets, kv_starts, block_table)
        # With one array for both offsets, either alignment gives the same result, so none is required. Decide that
        # here: once the offsets have been converted or copied, the library cannot see that they were one array.
        if align is None and kv_lengths is None and q_offsets is not None and q_offsets is kv_offsets:
            align = "start"
    options = _arguments.attention_options(scale, softcap, causal, align, offset, window, dropout)
    return arrays, options, None if seed is None else _arguments.integer("seed", seed, 0, 2**64 - 1)


@overload
def attention(
    q: Array, k: Array, v: Array, *, return_lse: Literal[False] = False, **options: "Unpack[_AttentionKeywords]"
) -> Array: ...
@overload
def attention(
    q: Array, k: Array, v: Array, *, return_lse: Literal[True], **options: "Unpack[_AttentionKeywords]"
) -> tuple[Array, Array]: ...
@overload
def attention(
    q: Array, k: Array, v: Array, *, return_lse: bool, **options: "Unpack[_AttentionKeywords]"
) -> Array | tuple[Array, Array]: ...
def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    mask: Array | None = None,
    causal: bool = False,
    window: tuple[int | None, int | None] | None = None,
    align: Literal["start", "end"] | None = None,
    offset: int = 0,
    kv_lengths: Array | Sequence[int] | None = None,
    scale: float | None = None,
    softcap: float | None = None,
    dropout: float = 0.0,
    seed: int | None = None,
    q_offsets: Array | Sequence[int] | None = None,
    kv_offsets: Array | Sequence[int] | None = None,
    kv_starts: Array | Sequence[int] | None = None,
    block_table: Array | Sequence[Sequence[int]] | None = None,
    sinks: Array | None = None,
    alibi_slopes: Array | None = None,
    return_lse: bool = False,
    out: Array | None = None,
) -> Array | tuple[Array, Array]:
    """softmax(scale * q @ k.T + mask) @ v, in memory linear in the sequence length.

    A row that is left with no key gives zeros. Gradients flow to q, k, v, an additive mask and the sinks.

    The B sequences lie along the first axis, or are packed along the third, or have their keys in pages. Positions
    count within a sequence, which gives the same bits in each of these forms.

    Args:
        q: [B, Hq, Lq, D], with D up to 1024.
        k: [B, Hkv, Lk, D], where Hkv divides Hq. Its dtype may differ from q's.
        v: [B, Hkv, Lk, Dv], of k's dtype.
        mask: Broadcasts to [B, Hq, Lq, Lk]. A boolean one keeps the keys where it is true, and any other is added.
        causal: The query at position p sees the keys j <= p.
        window: (left, right): it sees the keys p - left <= j <= p + right. None or -1 is no bound.
        align: "start" puts the first query at the first key, as PyTorch does. "end" puts the last query at the last
            key, as decoding needs. Required with `causal`, `window` or `alibi_slopes`, unless the arguments show that
            each sequence has as many keys as queries: no `kv_lengths`, and Lq = Lk or one array for both offsets.
        offset: Added to each query's position.
        kv_lengths: [B] integers: how many keys each sequence has. What lies beyond them is never used.
        scale: By default 1 / sqrt(D).
        softcap: Each scaled score s becomes softcap * tanh(s / softcap), before the mask.
        dropout: The chance that a weight becomes 0.
        seed: Decides which do. By default it is drawn from PyTorch's CPU generator, or for NumPy from the system.
        q_offsets: [B + 1] non-decreasing integers. q and the results then have batch 1, and sequence b owns their rows
            from q_offsets[b] up to q_offsets[b + 1]. A row that none owns gives zeros.
        kv_offsets: Likewise for k and v. `kv_lengths` may shorten each sequence.
        kv_starts: [B] integers: the keys of left padding, which are never used. Positions and lengths still count them.
        block_table: [B, pages] integers. k and v are then pools of [P, Hkv, page, D], and key j of sequence b lies in
            page block_table[b, j // page]. It needs `kv_lengths`, and has no backward pass.
        sinks: [Hq]: one more score in the softmax of each row, which is not scaled and has no value.
        alibi_slopes: float32 [Hq] or [B, Hq]: slope * |p - j| is taken from each score, after the softcap.
        return_lse: Also return log(sum(exp(scores))), as float32 [B, Hq, Lq].
        out: Where to write, in any float dtype.

    Returns:
        [B, Hq, Lq, Dv] in the dtype of q, or `out`; with `return_lse`, the pair (out, lse).
    """
    problem = _attention_problem(
        q, k, v, mask, causal, window, align, offset, kv_lengths, scale, softcap, dropout, seed,
        q_offsets, kv_offsets, kv_starts, block_table, sinks, alibi_slopes, out,
    )  # fmt: skip
    results: tuple[Array, Array] = _kind_of(q).attention(problem, return_lse)
    return results if return_lse else results[0]


_PROBLEM_KEYWORDS = tuple(_ProblemKeywords.__annotations__)


@overload
def grouped_attention(
    qs: Sequence[Array],
    ks: Sequence[Array],
    vs: Sequence[Array],
    *,
    return_lse: Literal[False] = False,
    **options: "Unpack[_GroupKeywords]",
) -> list[Array]: ...
@overload
def grouped_attention(
    qs: Sequence[Array],
    ks: Sequence[Array],
    vs: Sequence[Array],
    *,
    return_lse: Literal[True],
    **options: "Unpack[_GroupKeywords]",
) -> tuple[list[Array], list[Array]]: ...
def grouped_attention(
    qs: Sequence[Array],
    ks: Sequence[Array],
    vs: Sequence[Array],
    *,
    overrides: Sequence[Mapping[str, Any]] | None = None,
    return_lse: bool = False,
    **options: "Unpack[_ProblemKeywords]",
) -> list[Array] | tuple[list[Array], list[Array]]:
    """Independent problems of any dims and lengths, such as heads of different dims, scheduled together in one call.

    Each gives the bits that `attention` gives for it alone, and has the same gradients.

    Args:
        qs, ks, vs: Lists, with the q, k and v of each problem.
        overrides: For each problem, a dict of keywords that take the place of those in `options`.
        return_lse: Also return each problem's lse.
        options: The keywords of `attention`, except `out`, for all the problems.

    Returns:
        A list of the outputs; with `return_lse`, the pair of lists (outputs, lses).
    """
    for name, given in ("qs", qs), ("ks", ks), ("vs", vs), ("overrides", qs if overrides is None else overrides):
        if not isinstance(given, (list, tuple)):
            raise TypeError(f"{name} is of type {type(given).__name__}, and must be a list with one for each problem")
        if len(given) != len(qs):
            raise ValueError(f"{name} has length {len(given)}, and qs has {len(qs)}")
    problems = []
    for q, k, v, own in zip(qs, ks, vs, overrides or [{}] * len(qs), strict=True):
        keywords = {**options, **own}
        for name in keywords:
            if name not in _PROBLEM_KEYWORDS:
                raise TypeError(f"grouped_attention has no keyword {name!r}")
        problems.append(_attention_problem(q, k, v, **keywords))
    outs, lses = _kind_of(qs[0]).grouped_attention(problems, return_lse) if problems else ([], [])
    return (outs, lses) if return_lse else outs


def matmul(a: Array, b: Array, *, out: Array | None = None) -> Array:
    """a @ b as in NumPy: leading axes broadcast, and either side may be a vector. Sums are float32.

    a and b share a dtype, which is the result's. `out` may have any float dtype.
    """
    product: Array = _kind_of(a).matmul(a, b, out)
    return product


class PackedWeights(_calls.Packed):
    """What `pack_weights` returns. It never changes, and threads may share it.

    Attributes:
        shape: (out_features, in_features).
        dtype: That of the weight.
    """

    def __init__(self, weight: Any) -> None:
        super().__init__(*_kind_of(weight).prepare_to_pack(weight))

    def __repr__(self) -> str:
        return f"<anydim.PackedWeights of shape {list(self.shape)} and dtype {self.dtype}>"

    def __reduce__(self) -> str:
        raise TypeError("packed weights suit only this machine, and cannot be pickled: store the weight itself")

    def __copy__(self) -> "PackedWeights":
        return self

    def __deepcopy__(self, memo: object) -> "PackedWeights":
        return self


def linear(x: Array, weight: Array | PackedWeights, bias: Array | None = None) -> Array:
    """x @ weight.T + bias, in the dtype of x. Sums are float32, and the result is rounded once.

    Args:
        x: [..., in_features], of weight's dtype, or float32 on a 16-bit weight.
        weight: [out_features, in_features], or what `pack_weights` made of it. The latter allows no gradients.
        bias: [out_features], of any float dtype.
    """
    out: Array = _kind_of(x).linear(x, weight, bias)
    return out


def pack_weights(weight: Any) -> PackedWeights:
    """Copies the weight of a linear layer into the order in which the kernels read it, for `linear` on that device.

    The copy does not follow later changes to `weight`, which is no longer needed.
    """
    return PackedWeights(weight)


class Expression:
    """What `fuse` returns. Threads may share it, and it can be pickled.

    Attributes:
        text: The expression.
        operands: Its names, in the order in which they first appear.
        kernel_count: The passes over memory, or GPU kernels, that it was fused into.
    """

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise TypeError(f"the expression is of type {type(text).__name__}, and must be a str")
        program = _calls.program(text)
        if "out" in program.names:
            raise ValueError('an operand may not be named "out", which is the keyword for the result')
        self.text = text
        self.operands: tuple[str, ...] = program.names
        self.kernel_count: int = program.kernel_count

    def __repr__(self) -> str:
        return f"anydim.fuse({self.text!r})"

    def __call__(self, /, *, out: Array | None = None, **operands: Array | float) -> Array:
        """Evaluates it on arrays and numbers, which broadcast as in NumPy. Arithmetic is float32.

        The result has the dtype that the float arrays share, or else float32. `out` may have any float dtype, and may
        be an operand that is not a side of a `@`.
        """
        if out is None and operands and len(operands) == len(self.operands):
            given = [operands.get(name) for name in self.operands]
            kind = _kind_of(given[0])
            if kind is not _arrays and (value := kind.try_expression(self.text, given)) is not None:
                return value  # type: ignore[no-any-return]
        if set(operands) != set(self.operands):
            raise TypeError(f"{self!r} takes the operands {list(self.operands)}, and was given {list(operands)}")
        ordered = {name: _arguments.operand(name, operands[name]) for name in self.operands}
        arrays = [operand for operand in ordered.values() if not isinstance(operand, float)]
        result: Array = _kind_of(arrays[0] if arrays else out).evaluate(self.text, ordered, out)
        return result


def fuse(expression: str) -> Expression:
    """Compiles text such as "gelu(a @ b + bias)" into fused kernels, to be called with its operands by name.

    It has Python's precedence, + - * / @, comparisons, where, min, max, pow, abs, exp, log, sqrt, rsqrt, sin, cos,
    tanh, erf, sigmoid, relu, gelu, gelu_tanh and silu. It has no gradient, and refuses tensors that need one.
    """
    return Expression(expression)


def layer_norm(x: Array, weight: Array | None = None, bias: Array | None = None, eps: float = 1e-5) -> Array:
    """(x - mean(x)) * weight / sqrt(variance(x) + eps) + bias, over the last axis and in the dtype of x."""
    out: Array = _kind_of(x).norm("layer_norm", x, weight, bias, _arguments.real("eps", eps))
    return out


def rms_norm(x: Array, weight: Array | None = None, eps: float = 1e-6) -> Array:
    """x * weight / sqrt(mean(x^2) + eps), over the last axis and in the dtype of x."""
    out: Array = _kind_of(x).norm("rms_norm", x, weight, None, _arguments.real("eps", eps))
    return out


def softmax(x: Array, axis: int = -1) -> Array:
    """exp(x) / sum(exp(x)) along `axis`, in the dtype of x. A row that is all -inf gives zeros."""
    out: Array = _kind_of(x).softmax(x, _arguments.integer("axis", axis))
    return out


def rope(
    x: Array,
    cos: Array,
    sin: Array,
    *,
    positions: Array | Sequence[int] | None = None,
    interleaved: bool = False,
    out: Array | None = None,
) -> Array:
    """Rotary position embedding: each pair (a, b) of a row of x becomes (a * cos - b * sin, b * cos + a * sin).

    Arithmetic is float32. Gradients flow to x, cos and sin.

    Args:
        x: [..., D].
        cos: [..., W], whose leading axes broadcast to those of x. With W = D it has a column for each element, as
            Hugging Face makes it. Otherwise it has one for each pair, and only the first 2 * W elements are rotated.
        sin: Of the shape and dtype of cos.
        positions: Integers that broadcast to the leading axes of x: the row of cos and sin, then [P, W], for each.
        interleaved: The pairs are neighbours, as in GPT-J. By default they are half the rotated width apart, as in
            Llama.
        out: Where to write, in any float dtype. It may be x.
    """
    rotated: Array = _kind_of(x).rope(x, cos, sin, positions, _arguments.flag("interleaved", interleaved), out)
    return rotated


def set_num_threads(n: int) -> None:
    """Sets how many threads each later call on the CPU uses, whichever thread makes it. The bits do not depend on it.

    0 restores the default: torch.get_num_threads() for tensors, and for NumPy arrays OMP_NUM_THREADS or else the cores
    that the process may use.
    """
    _library.choose_threads(_arguments.integer("n", n, 0, _library.native.MAX_THREADS))
