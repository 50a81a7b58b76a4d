"""Lists of calls, as the back end of torch.compile builds and runs them."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from tensors import normals

from anydim._torch.call_list import CallList, Value, View, pack

CPU, F32 = torch.device("cpu"), torch.float32


def view(buffer, tensor):
    return View(buffer, tensor.dtype, tensor.shape, tensor.stride())


def layer():
    """softmax(alpha * norm(table[ids]) @ weight + bias), with the values (rows, offset of the norm, alpha)."""
    rows = Value(0)
    embedded, normed = (View(4, F32, (rows, 8), (8, 1), offset) for offset in (0, Value(1)))
    out = View(5, F32, (rows, 3), (3, 1))
    epilogue = {"epilogue": "product + bias", "epilogue_operands": [None, View(3, F32, (3,), (1,), 4)]}
    calls = [
        ("gather", {"x": View(0, F32, (10, 8), (8, 1)), "index": View(1, torch.int64, (rows,), (1,)), "out": embedded}),
        ("rms_norm", {"x": embedded, "weight": None, "out": normed, "epsilon": 0.5}),
        ("gemm", {"a": normed, "packed_b": 2, "d": out, "alpha": Value(2), **epilogue}),
        ("softmax", {"x": out, "out": out}),
    ]
    return CallList(CPU, calls)


def check_layer(calls, rows):
    table, weight, bias = (x.detach() + rows for x in normals((10, 8), (8, 3), (4,)))
    ids, out, arena = torch.arange(rows) % 10, torch.empty(rows, 3), torch.empty(64 * rows, dtype=torch.uint8)
    calls.run([table, ids, pack(weight - rows), bias, arena, out], (rows, 32 * rows, 1 / (rows + 1)))
    want = F.rms_norm(table[ids], (8,), eps=0.5) @ (weight - rows) / (rows + 1) + bias[1:]
    torch.testing.assert_close(out, want.softmax(-1), atol=1e-4, rtol=1e-4)


def test_each_run_has_its_own_addresses_sizes_and_numbers():
    calls = layer()
    gc.collect()
    for rows in (5, 0, 37, 1):
        check_layer(calls, rows)


def test_threads_may_share_a_list():
    calls = layer()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda rows: check_layer(calls, rows), range(200)))


def test_grouped_and_backward_calls():
    q, k, grad = normals((1, 2, 5, 8), (1, 2, 5, 8), (1, 2, 5, 8))
    out, lse, grad_q, left, right = (torch.empty(s) for s in (q.shape, q.shape[:3], q.shape, *[(1, 2, 5, 5)] * 2))
    forward = {"q": view(0, q), "k": view(1, k), "v": view(1, k), "out": view(3, out), "lse": view(4, lse)}
    forward["causal"] = Value(0)
    products = [{"a": view(i, q), "b": view(1, k.mT), "d": view(6 + i, left)} for i in range(2)]
    calls = [
        ("attention_grouped", [forward]),
        ("attention_backward", {"forward": forward, "grad_out": view(2, grad), "grad_q": view(5, grad_q)}),
        ("gemm_grouped", products),
    ]
    CallList(CPU, calls).run((q, k, grad, out, lse, grad_q, left, right), [True])
    want = F.scaled_dot_product_attention(q, k, k, is_causal=True)
    torch.testing.assert_close([out, grad_q], [want, *torch.autograd.grad(want, q, grad)])
    torch.testing.assert_close([left, right], [q @ k.mT, k @ k.mT])


X = torch.ones(4)
SOFTMAX = "softmax", {"x": view(0, X), "out": View(2, F32, (Value(0),), (1,))}


def test_a_query_names_each_kernel_and_needs_no_buffers():
    (info,) = CallList(CPU, [SOFTMAX]).query([4])
    assert info.kernel.startswith("softmax") and info.launches == 1


@pytest.mark.parametrize(
    ("buffers", "values", "error", "message"),
    [
        ([X, None, X.clone()], [3], ValueError, "call 0: softmax: out has shape"),
        ([X, None], [4], ValueError, "need 3 buffers"),
        ([X, None, X.clone()], [], ValueError, "need 1 values"),
        ([X, None, None], [4], TypeError, "buffer 2 is None"),
        ([X, None, X.clone()], [4.0], TypeError, "integer"),
    ],
)
def test_a_bad_run_is_refused(buffers, values, error, message):
    with pytest.raises(error, match=message):
        CallList(CPU, [SOFTMAX]).run(buffers, values)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (("softmin", {}), "no operation 'softmin'"),
        (("softmax", {"dim": 0}), "softmax lacks one of the fields"),
        (("softmax", {"x": view(0, X.double())}), "x has dtype float64"),
        (("softmax", {"x": X}), "must be a view"),
        (("softmax", {"x": View(0, F32, (1,) * 9, (1,) * 9)}), "9 axes"),
        (("softmax", {"x": View(-1, F32, (), ())}), "no buffer or value -1"),
        (("evaluate", {"expr": "a + b", "operands": [view(0, X)]}), "has 2 operands, and was given 1"),
    ],
)
def test_a_bad_call_is_refused_when_the_list_is_built(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        CallList(CPU, [call])
