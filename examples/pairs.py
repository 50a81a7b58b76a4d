"""Ratios between different calls: head dims, thread counts and an epilogue. Each pair takes turns, so drift cancels."""

import statistics
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray
from timing import seconds

import anydim

Call = Callable[[], object]


def normal(*shape: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def time_ratio(first: Call, second: Call, rounds: int) -> float:
    """The median of the rounds' ratios, less a first round that warms up."""
    ratios = [seconds(first) / seconds(second) for _ in range(1 + rounds)]
    return statistics.median(ratios[1:])


def attention(heads: int, seq: int, dim: int) -> Call:
    q, k, v, out = normal(4, 1, heads, seq, dim)
    return partial(anydim.attention, q, k, v, out=out)


def on_threads(threads: int, call: Call) -> None:
    anydim.set_num_threads(threads)
    call()
    anydim.set_num_threads(0)


def main() -> None:
    round_dim = attention(4, 1024, 128)
    rates = [time_ratio(round_dim, attention(4, 1024, dim), 9) * dim / 128 for dim in range(64, 161)]
    print(f"Attention's rate at head dims 64 to 160, over that at 128: {min(rates):.2f} to {max(rates):.2f}")

    a, b, out = normal(3, 2048, 2048)
    calls: dict[str, Call] = {"attention": attention(12, 2048, 128), "matmul": partial(anydim.matmul, a, b, out=out)}
    for name, call in calls.items():
        speedup = time_ratio(partial(on_threads, 1, call), partial(on_threads, 2, call), 21)
        print(f"Two threads over one, {name}: {speedup:.2f}")

    a, b, out = normal(3, 1024, 1024)
    b /= 32
    fused = partial(anydim.fuse("gelu(a @ b + bias)"), a=a, b=b, bias=normal(1024), out=out)
    cost = time_ratio(fused, partial(anydim.matmul, a, b, out=out), 101)
    print(f"The time of gelu(a @ b + bias) over a @ b: {cost:.3f}")


if __name__ == "__main__":
    main()
