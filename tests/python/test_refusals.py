"""Bad arguments raise an error that names the cause, and leave the output as it was."""

import pytest

np = pytest.importorskip("numpy")

import anydim  # noqa: E402

X = np.ones((2, 4, 3, 8), np.float32)
UNALIGNED = np.frombuffer(bytes(X.nbytes + 1), np.float32, offset=1).reshape(X.shape)
FIELD = np.zeros(X.shape, [("x", np.float32), ("y", np.int8)])["x"]
SWAPPED = X.astype(X.dtype.newbyteorder())

BAD_ARRAYS = [
    (X.astype(np.float64), TypeError, "has dtype float64"),
    (X.astype(np.complex64), TypeError, "has dtype complex64"),
    (X.astype(object), TypeError, "has dtype object"),
    (X.astype(np.int32), (TypeError, ValueError), "has (dtype )?i(nt)?32"),
    (SWAPPED, TypeError, "byte order"),
    (UNALIGNED, ValueError, "is not aligned"),
    (FIELD, ValueError, "is not aligned"),
    (X.tolist(), TypeError, "is of type list"),
    (None, (TypeError, ValueError), "None|left out"),
    (np.ma.masked_array(X), TypeError, "masked array"),
    (X.reshape((1,) * 5 + X.shape), ValueError, r"9 axes|\[1, 1, 1, 1, 1, 2, 4, 3, 8\]"),
]
CALLS = {
    "q": lambda x: anydim.attention(x, X, X),
    "k": lambda x: anydim.attention(X, x, X),
    "v": lambda x: anydim.attention(X, X, x),
    "a": lambda x: anydim.matmul(x, X[0, 0].T),
    "b": lambda x: anydim.matmul(X[0, 0, :, :3], x),
    "norm": anydim.layer_norm,
    "operand": lambda x: anydim.fuse("x + y")(x=X, y=x),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_bad_array_is_refused_in_every_place(call):
    for array, error, message in BAD_ARRAYS:
        with pytest.raises(error, match=message):
            call(array)


BAD_ATTENTION = [
    ({"q": X[0]}, ValueError, r"q has shape \[4, 3, 8\], and must be \[batch, heads, seq, dim\]"),
    ({"k": X[:, :3], "v": X[:, :3]}, ValueError, "attention: q has 4 heads, not a multiple of k's 3"),
    ({"k": X[..., :7]}, ValueError, "k has shape"),
    ({"v": X.astype(np.float16)}, ValueError, "must share one"),
    ({"k": X[:, :, :2], "v": X[:, :, :2], "causal": True}, ValueError, 'align must be set.*"end" to decode'),
    ({"mask": np.ones((2, 2), bool)}, ValueError, "mask has shape"),
    ({"mask": np.ones((3, 3), np.int64)}, TypeError, "mask has dtype int64, and must be bool"),
    ({"kv_lengths": np.ones(2)}, TypeError, "kv_lengths has dtype float64, and must hold integers"),
    ({"kv_lengths": [1, 2, 3]}, ValueError, "kv_lengths has shape"),
    ({"kv_lengths": 2}, TypeError, "kv_lengths is of type int"),
    ({"align": "left"}, ValueError, "align is 'left'"),
    ({"window": 3}, TypeError, r"must be a pair \(left, right\)"),
    ({"window": (1.5, 0)}, TypeError, "window is of type float"),
    ({"window": (-2, 0)}, ValueError, "window_left is -2"),
    ({"offset": 2**63}, ValueError, "offset is 9223372036854775808, outside"),
    ({"causal": "no"}, TypeError, "causal is 'no'"),
    ({"scale": float("nan")}, ValueError, "scale is nan"),
    ({"scale": 1e300}, ValueError, "finite in float32"),
    ({"scale": "1"}, TypeError, "scale is of type str"),
    ({"softcap": -1}, ValueError, "softcap is -1"),
    ({"softcap": 1e-46}, ValueError, "softcap is 1e-46, too small"),
    ({"softcap": -1e-46}, ValueError, "softcap is -1e-46, too small"),
    ({"dropout": 1.5}, ValueError, "dropout is 1.5"),
    ({"seed": -1}, ValueError, "seed is -1"),
]


@pytest.mark.parametrize(("arguments", "error", "message"), BAD_ATTENTION, ids=[row[2] for row in BAD_ATTENTION])
def test_attention_refuses(arguments, error, message):
    out = np.full_like(X, 7)
    with pytest.raises(error, match=message):
        anydim.attention(**{"q": X, "k": X, "v": X, **arguments}, out=out)
    assert (out == 7).all()


WRITERS = {
    "attention": lambda x, out: anydim.attention(x, x, x, out=out),
    "matmul": lambda x, out: anydim.matmul(x, np.eye(8, dtype=np.float32), out=out),
    "fuse": lambda x, out: anydim.fuse("x @ w")(x=x, w=np.eye(8, dtype=np.float32), out=out),
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_a_bad_output_is_refused(write):
    x = X.copy()
    for out, error, message in [
        (np.frombuffer(bytes(X.nbytes), np.float32).reshape(X.shape), ValueError, "out is read-only"),
        (np.lib.stride_tricks.as_strided(X.copy(), strides=(0, 96, 32, 4)), ValueError, "overlap"),
        (x, ValueError, "overlap"),
        (X[:, :, :2].copy(), ValueError, "out has shape"),
        (SWAPPED, TypeError, "byte order"),
        (X.astype(bool), ValueError, "out has dtype bool"),
        ([], TypeError, "out is of type list"),
    ]:
        with pytest.raises(error, match=message):
            write(x, out)


OTHERS = [
    (lambda: anydim.matmul(X, X), ValueError, "inner sizes must be equal"),
    (lambda: anydim.matmul(X[..., :3], X[:, :3]), ValueError, "leading axes must broadcast"),
    (lambda: anydim.matmul(X, np.array(1, np.float32)), ValueError, "each needs an axis"),
    (lambda: anydim.matmul(X, X[0, 0].T.astype(np.float16)), TypeError, "must share one"),
    (lambda: anydim.fuse("a + * b"), ValueError, "column 5"),
    (lambda: anydim.fuse("a\0 + b"), ValueError, "NUL character, in column 2"),
    (lambda: anydim.fuse("out + 1"), ValueError, 'may not be named "out"'),
    (lambda: anydim.fuse(b"a"), TypeError, "must be a str"),
    (lambda: anydim.fuse("a + b")(a=X, c=X), TypeError, r"takes the operands \['a', 'b'\], and was given \['a', 'c'\]"),
    (lambda: anydim.fuse("a + b")(a=X, b=X[..., :7]), ValueError, "does not broadcast"),
    (lambda: anydim.layer_norm(X, X[0, 0, 0, :7]), ValueError, "weight has shape"),
    (lambda: anydim.rms_norm(X, eps=-1), ValueError, "is -1"),
    (lambda: anydim.set_num_threads(-1), ValueError, "n is -1"),
    (lambda: anydim.set_num_threads(2.0), TypeError, "must be an integer"),
]


@pytest.mark.parametrize(("call", "error", "message"), OTHERS, ids=[row[2] for row in OTHERS])
def test_the_other_functions_refuse(call, error, message):
    with pytest.raises(error, match=message):
        call()
