"""The counts of matrix products."""

import functools

from counting import Count, tensor

M = 128 * 512  # Enough blocks that k is not split.
K_TILE = 32


@functools.cache
def last_block(card, m, n, k, layout="nt", dtype="float16"):
    b = tensor("float16", n, k).T if layout == "nt" else tensor("float16", k, n)
    launches = card.launches("gemm", {"a": tensor("float16", m, k), "b": b, "d": tensor(dtype, m, n)})
    (main,) = (launch for launch in launches if launch.file == "gemm")
    trace = card.trace(main, -1)
    assert not trace.guesses
    return trace


def instructions_per_hmma(card, m, n, layout):
    """Of one more k-tile."""
    longer, shorter = (last_block(card, m, n, k_tiles * K_TILE, layout) for k_tiles in (5, 4))
    assert longer.count("HMMA.*") - shorter.count("HMMA.*") == 128 * 128 * K_TILE // (16 * 8 * 16)
    return (longer.count() - shorter.count()) / (longer.count("HMMA.*") - shorter.count("HMMA.*"))


def ragged_over_whole(card, layout):
    return instructions_per_hmma(card, M - 21, 107, layout) / instructions_per_hmma(card, M, 128, layout)


def block_instructions(card, m, n, k):
    """Each k-tile after the fourth takes what the fifth does."""
    longer, shorter = (last_block(card, m, n, k_tiles * K_TILE, "nt").count() for k_tiles in (5, 4))
    return shorter + (k // K_TILE - 4) * (longer - shorter)


def narrow_percent(card, n, dtype):
    trace = last_block(card, M, n, 4 * K_TILE, "nt", dtype)
    columns = (n - 1) % 128 + 1
    assert trace.bytes_of("STG.*") == 128 * columns * (4 if dtype == "float32" else 2)
    return 100 - 100 * trace.bytes_of(r"STG.*\.128") / trace.bytes_of("STG.*")


COUNTS = [
    Count("GEMM: main loop, instructions for each HMMA", 2.6, lambda card: instructions_per_hmma(card, M, 128, "nt")),
    Count("GEMM: main loop of 107 x 107 over a whole tile's, nt", 1.1, lambda card: ragged_over_whole(card, "nt")),
    Count("GEMM: main loop of 107 x 107 over a whole tile's, nn", 1.1, lambda card: ragged_over_whole(card, "nn")),
    Count(
        "GEMM: all of a block of 107 x 107 over a whole one, k = 1024",
        1.1,
        lambda card: block_instructions(card, M - 21, 107, 1024) / block_instructions(card, M, 128, 1024),
    ),
    Count("GEMM: % of d not in 16-byte stores, f16 rows of 128", 0, lambda card: narrow_percent(card, 128, "float16")),
    Count("GEMM: % of d not in 16-byte stores, f16 rows of 107", 0, lambda card: narrow_percent(card, 107, "float16")),
    Count("GEMM: % of d not in 16-byte stores, f32 rows of 107", 0, lambda card: narrow_percent(card, 107, "float32")),
    Count("GEMM: % of d not in 16-byte stores, f16 rows of 235", 7, lambda card: narrow_percent(card, 235, "float16")),
]
