"""What it costs to call anydim from Python: a tiny call, and attention between PyTorch's own operators."""

import timeit
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from timing import medians, seconds

import anydim


def tiny_calls() -> None:
    x = np.ones((1, 1, 4, 8), np.float32)
    matrix, tensor, relu = np.ones((8, 8), np.float32), torch.from_numpy(x), anydim.fuse("relu(x + y)")
    calls: dict[str, Callable[[], object]] = {
        "attention, NumPy": lambda: anydim.attention(x, x, x, causal=True),
        "matmul, NumPy": lambda: anydim.matmul(x, matrix),
        "fuse, NumPy": lambda: relu(x=x, y=x),
        "layer_norm, NumPy": lambda: anydim.layer_norm(x),
        "the drop-in": lambda: anydim.torch.scaled_dot_product_attention(tensor, tensor, tensor),
        "PyTorch's own attention": lambda: torch.nn.functional.scaled_dot_product_attention(tensor, tensor, tensor),
    }
    trials = {name: partial(timeit.timeit, call, number=500) for name, call in calls.items()}
    print("A tiny call:")
    for name, time in medians(trials, rounds=15).items():
        print(f"  {time / 500 * 1e6:5.1f} µs  {name}")


def between_operators(seq: int, heads: int = 12, dim: int = 64) -> None:
    """Alone, attention runs back to back on NumPy arrays. Between, it is fed by a linear layer and feeds another."""
    width = heads * dim
    x, before, after = torch.randn(1, seq, width), torch.nn.Linear(width, 3 * width), torch.nn.Linear(width, width)

    def project() -> torch.Tensor:
        qkv: torch.Tensor = before(torch.nn.functional.layer_norm(x, [width]))
        return qkv.view(1, seq, 3, heads, dim).permute(2, 0, 3, 1, 4)

    def between(attention: Callable[..., torch.Tensor]) -> float:
        q, k, v = project()
        outputs = []
        time = seconds(lambda: outputs.append(attention(q, k, v)))
        after(outputs[0].transpose(1, 2).flatten(2)).add_(x)
        return time

    q, k, v = project().numpy()
    trials = {
        "alone": partial(second_time, partial(seconds, lambda: anydim.attention(q, k, v))),
        "ours": partial(second_time, partial(between, anydim.torch.scaled_dot_product_attention)),
        "theirs": partial(second_time, partial(between, torch.nn.functional.scaled_dot_product_attention)),
    }
    alone, ours, theirs = (time * 1e3 for time in medians(trials, rounds=16384 // seq + 9).values())
    print(
        f"  seq {seq:4}: {alone:5.2f} ms alone, {ours:5.2f} between: {alone / ours:4.0%}. PyTorch's takes {theirs:5.2f}"
    )


def second_time(trial: Callable[[], float]) -> float:
    """The first finds the caches as its rival left them."""
    trial()
    return trial()


if __name__ == "__main__":
    anydim.set_num_threads(torch.get_num_threads())
    with torch.no_grad():
        tiny_calls()
        print(f"Attention between PyTorch's operators (f32, 12 heads of 64, {torch.get_num_threads()} threads):")
        for length in (128, 256, 512, 1024):
            between_operators(length)
