"""The operators under opcheck and torch.compile."""

import pytest
import torch
from tensors import normals, results_and_gradients

import anydim
from anydim._calls import AttentionOptions
from anydim.torch import scaled_dot_product_attention

pytestmark = pytest.mark.filterwarnings("ignore:dynamo_pgo force disabled")


@pytest.fixture(autouse=True)
def no_cached_graphs():
    """A graph from an earlier run would hide a change to an operator's shapes or gradients."""
    torch.compiler.reset()
    with torch.compiler.config.patch(force_disable_caches=True):
        yield


def examples():
    q, k, v, mask, weight = normals((2, 5, 4, 8), (2, 2, 7, 8), (2, 2, 7, 3), (4, 1, 7), (8,))
    q = q.detach().transpose(1, 2).requires_grad_()
    lengths, seed = torch.tensor([7, 6], dtype=torch.int32), torch.tensor(1)
    options = AttentionOptions(0.3, 2.0, True, 2, 0, 4, -1, 0.25)
    forward = [q.detach(), k.detach(), v.detach(), mask.detach(), lengths, seed, *options]
    out, lse = torch.ops.anydim.attention(*forward)
    x, w = k.detach(), weight.detach()
    return {
        "attention": [q, k, v, mask, lengths, seed, *options],
        "attention_into": [out.clone(), lse.clone(), *forward],
        "attention_backward": [[True, False, True, True], torch.ones_like(out), out, lse, *forward],
        "matmul": [k.detach().mT.requires_grad_(), v],
        "evaluate": ["relu(x @ w)", [x, w], torch.float16],
        "evaluate_into": [torch.empty_like(x), "x * w", [x, w]],
        "norm": [q, weight, None, "rms_norm", 1e-6],
        "norm_backward": [[True, True, False], torch.ones_like(x), x, w, None, "layer_norm", 1e-5],
    }


@pytest.mark.parametrize("name", examples())
def test_opcheck_passes(name):
    assert set(torch.library.opcheck(getattr(torch.ops.anydim, name), examples()[name]).values()) == {"SUCCESS"}


def test_every_operator_has_an_example():
    names = {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("anydim::")}
    assert names == {f"anydim::{name}" for name in examples()}


def block(x, weight, gain, bias):
    q, k, v = anydim.matmul(anydim.rms_norm(x, gain), weight).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
    out = scaled_dot_product_attention(q, k[:, :2], v[:, :2], bias, scale=q.shape[-1] ** -0.5, enable_gqa=True)
    out, lse = anydim.attention(out, k, v, causal=True, window=(x.shape[1] // 2, None), softcap=5, return_lse=True)
    return anydim.layer_norm(out.transpose(1, 2).flatten(2)), lse


@torch._dynamo.config.patch(error_on_recompile=True)
def test_one_graph_serves_every_size():
    compiled = torch.compile(block, fullgraph=True, dynamic=True, backend="aot_eager")
    for batch, seq in (3, 9), (5, 14), (7, 33):
        inputs = normals((batch, seq, 10), (10, 72), (10,), (seq, seq))
        torch.testing.assert_close(results_and_gradients(compiled, inputs), results_and_gradients(block, inputs))


def test_inductor_draws_new_dropout_in_each_run_and_repeats_it_backward():
    def attend(q, k, v):
        return scaled_dot_product_attention(q.transpose(1, 2), k, v, dropout_p=0.5, is_causal=True)

    compiled = torch.compile(attend, fullgraph=True)
    q, k = normals((1, 16, 2, 8), (1, 2, 16, 8))
    v = torch.eye(16).repeat(1, 2, 1, 1).requires_grad_()  # The output is then the weights.
    first, second = compiled(q, k, v), compiled(q, k, v)
    assert not torch.equal(first, second)
    torch.testing.assert_close(
        first, 2 * (first != 0) * scaled_dot_product_attention(q.transpose(1, 2), k, v, is_causal=True)
    )
    first.sum().backward()
    torch.testing.assert_close(v.grad[..., 0], first.sum(2))


def test_outputs_expressions_batch_axes_and_autocast_compile():
    swish = anydim.fuse("x * sigmoid(beta * x)")

    def function(x, mask, out):
        with torch.autocast("cpu"):
            y = scaled_dot_product_attention(x, x, x, mask)
        anydim.attention(y[0], y[0], y[0], kv_lengths=[3, 4, 5], dropout=0.5, seed=2**63, out=out)
        return swish(x=swish(x=y, beta=2), beta=1, out=x)

    def run(function):
        x, mask = (x.detach() for x in normals((2, 3, 2, 5, 8), (2, 1, 1, 5, 5)))
        out = torch.zeros(3, 2, 5, 8)
        return function(x, mask, out), x, out

    torch.testing.assert_close(run(torch.compile(function, fullgraph=True, backend="aot_eager")), run(function))


def test_the_first_use_may_be_inside_a_compiled_function(run_python):
    script = """
import anydim, torch
@torch.compile(fullgraph=True, backend="eager")
def function(x):
    return anydim.torch.scaled_dot_product_attention(anydim.rms_norm(x), x, x)
print(function(torch.full((1, 4), 3.0)).tolist())
"""
    assert run_python(script) == "[[3.0, 3.0, 3.0, 3.0]]\n"
