"""The torch.compile back end's lists on a GPU, as far as the emulator can show. It needs a build with ANYDIM_CUDA.

PyTorch cannot use the emulator. So models are traced on the host and compiled as for a GPU, and each of their lists is
captured in a CUDA graph and launched on copies of its buffers. A GPU's own operators are traced on fake tensors.
"""

import ctypes

import pytest
import torch
from backend_checks import assert_agrees, fresh_compiler  # noqa: F401
from check_gpu import CAPTURE_GLOBALLY, NON_BLOCKING, CardTensor, Driver, upload
from test_backend_families import padded
from test_backend_models import NATIVE, bert, error, llama, loss_and_gradients
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from transformers import StaticCache

from anydim._compile import CompiledGraph, Options, fusion
from anydim._library import native
from anydim._torch import call_list, device
from anydim._torch.call_list import CallList

aten = torch.ops.aten


def bytes_from_start(tensor):
    storage = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())
    return storage[tensor.storage_offset() * tensor.itemsize :]


@pytest.fixture
def driver(libraries):
    return Driver(libraries.parent / "emulator/libcuda.so.1")


@pytest.fixture
def launches(driver, monkeypatch):
    run, graphs = CallList.run, []
    card = native.Context(
        "cuda:0",
        describe=device._describe,
        stream=lambda: driver.current_stream,
        allocate=lambda size_bytes: CardTensor(driver, torch.empty(size_bytes, dtype=torch.uint8)),
    )

    def run_on_the_card(calls, buffers, values):
        on_host = [bytes_from_start(tensor) for tensor in buffers]
        on_card, graph = upload(driver, on_host), ctypes.c_uint64()
        stream = driver.current_stream = driver.create("cuStreamCreate", NON_BLOCKING)
        driver.call("cuStreamBeginCapture_v2", stream, CAPTURE_GLOBALLY)
        run(calls, on_card, values)
        driver.call("cuStreamEndCapture", stream, ctypes.byref(graph))
        driver.call("cuGraphLaunch", driver.create("cuGraphInstantiateWithFlags", graph, 0), stream)
        driver.call("cuStreamSynchronize", stream)
        for host, copy in zip(on_host, on_card, strict=True):
            if not torch.equal(host, copy.cpu()):  # So a buffer that is only read cannot undo a write to its storage.
                host.copy_(copy.twin)
        graphs.append(graph)

    monkeypatch.setattr(call_list, "context_on", lambda _: card)
    monkeypatch.setattr(CallList, "run", run_on_the_card)
    monkeypatch.setattr(fusion, "_PASSES", [each for each in fusion._PASSES if each is not fusion.widen_activations])
    return graphs


@torch.no_grad()
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_prefill_and_decoding_are_each_one_graph(launches, dtype):
    model = llama().to(dtype)

    def logits(forward):
        cache = StaticCache(model.config, max_cache_len=16)
        steps = ([[5, 6, 7]], [[8]], [[9]])
        return torch.cat([forward(torch.tensor(ids), past_key_values=cache).logits for ids in steps], 1)

    ours, eagers, exact = logits(torch.compile(model, **NATIVE)), logits(model), logits(model.float())
    assert error(ours, exact) <= max(error(eagers, exact), 1e-4 * exact.norm())
    assert len(launches) == 3


def test_training_on_a_padded_batch(launches):
    model, inputs = bert().train(), padded("right")
    compiled = torch.compile(model, backend="anydim")
    assert_agrees(*(loss_and_gradients(model, forward, inputs) for forward in (compiled, model)))
    assert launches


def compiled_for(card, function, *shapes):
    with FakeTensorMode():
        inputs = [torch.empty(shape, dtype=torch.bfloat16, device=card) for shape in shapes]
    return CompiledGraph(make_fx(function, tracing_mode="fake")(*inputs), Options())


ATTENTIONS = {
    "flash": lambda q, k, v: aten._scaled_dot_product_flash_attention(q, k, v, 0.0, True, scale=0.5)[0],
    "efficient": lambda q, k, v: aten._scaled_dot_product_efficient_attention(
        q, k, v, None, False, 0.0, True, scale=0.5
    )[0],
    "cudnn": lambda q, k, v: aten._scaled_dot_product_cudnn_attention(q, k, v, None, False, 0.0, True, scale=0.5)[0],
}


@pytest.mark.parametrize("name", ATTENTIONS)
def test_a_gpus_attention_operator_becomes_the_cards_kernel(launches, name):
    graph = compiled_for("cuda:0", ATTENTIONS[name], *[(2, 4, 8, 16)] * 3)
    [segment], [only] = graph.stages, graph.lists
    [call], [info] = segment.calls, only.calls.query()
    assert (call.options["causal"], call.options["scale"]) == (True, 0.5)
    assert info.kernel.startswith("attention")


def test_a_card_that_the_library_cannot_open_is_left_to_pytorch(driver):
    with pytest.warns(
        UserWarning, match="the operators on cuda:3 will run in PyTorch, since .* the NVIDIA driver sees"
    ):
        assert not compiled_for("cuda:3", torch.mm, (2, 3), (3, 4)).lists
