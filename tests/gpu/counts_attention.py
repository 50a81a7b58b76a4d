"""The counts of attention, in f16. A main loop's is the difference between a longer call's first block and a shorter's.

Scores are taken to be of an ordinary size, and so every branch of a main loop is known.
"""

import functools
import struct

from counting import WORKSPACE, Count, tensor

HEADS = 1 << 15  # So many that keys are not split.
OWN_ROWS = {"prefill": 128, "grad_q": 64, "grad_kv": 64}  # Of a block, at dim 128.
ALL_TRUE, MIXED, ALL_FALSE = 0x01010101, 0x03030303, 0  # Four cells of a mask's summary.
MASKED_KERNELS = ("prefill", "grad_q", "grad_kv")
ENTRY = struct.pack("<ii40x", 0, 1 << 30)  # In the backward pass's table: a query that sees every key.


def launches_of(card, kernel, own_rows, inner_rows, dim, mask):
    queries, keys = (inner_rows, own_rows) if kernel == "grad_kv" else (own_rows, inner_rows)
    rows = {"q": queries, "out": queries, "k": keys, "v": keys}
    forward = {name: tensor("float16", 1, HEADS, count, dim) for name, count in rows.items()}
    forward["lse"] = tensor("float32", 1, HEADS, queries)
    if mask:
        forward["mask"] = tensor(mask, queries, keys)
    if not kernel.startswith("grad"):
        return card.launches("attention", forward)
    gradients = {f"grad_{name}": tensor("float16", 1, HEADS, count, dim) for name, count in rows.items()}
    return card.launches("attention_backward", {"forward": forward} | gradients)


def copy_from_table(address):
    """The tables start the workspace of a backward pass that has aligned rows."""
    return ENTRY[(address - WORKSPACE) % len(ENTRY) :][:16] if address < 2 * WORKSPACE else None


@functools.cache
def first_block(card, kernel, inner_rows, dim, mask=None, summary=None):
    launches = launches_of(card, kernel, OWN_ROWS[kernel], inner_rows, dim, mask)
    (main,) = (launch for launch in launches if launch.file == f"attention_{kernel}")
    copied = copy_from_table if kernel.startswith("grad") else None
    return card.trace(main, loaded_word=summary, copied=copied, compared_float=1)


def more(card, kernel, dim, pattern=".*", *mask):
    """What a block executes for 128 more of the rows that it loops over."""
    longer, shorter = (first_block(card, kernel, rows, dim, *mask) for rows in (256, 128))
    assert longer.guesses == shorter.guesses  # Those of the division at the end.
    return longer.count(pattern) - shorter.count(pattern)


def per_hmma(card, kernel, dim):
    assert more(card, kernel, dim, "HMMA.*") == 2 * OWN_ROWS[kernel] * 128 * -(-dim // 16) // (16 * 8)
    return more(card, kernel, dim) / more(card, kernel, dim, "HMMA.*")


def backward_per_pair(card):
    assert sum(more(card, kernel, 128, "HMMA.*") for kernel in ("grad_q", "grad_kv")) == 7 * 64 * 128 * 128 // 2048
    return sum(more(card, kernel, 128) / (OWN_ROWS[kernel] * 128) for kernel in ("grad_q", "grad_kv"))


def masked_over_plain(card, kernel, summary):
    """Beside this, a block reads the summary once in 15 tiles."""
    return more(card, kernel, 128, ".*", "bool", summary) / more(card, kernel, 128)


def emptied_hmma(card):
    return sum(first_block(card, kernel, 256, 128, "bool", ALL_FALSE).count("HMMA.*") for kernel in MASKED_KERNELS)


def narrow_mask_loads(card):
    plain, mixed = (more(card, "prefill", 128, r"LDGSTS.*\.128.*", *mask) for mask in ((), ("bool", MIXED)))
    assert mixed - plain == OWN_ROWS["prefill"] * 128 // (32 * 16)
    return more(card, "prefill", 128, r"LDG\..*", "bool", MIXED)


def narrow_percent(card, kernel, dim):
    trace = first_block(card, kernel, 128, dim)
    lse_bytes = 0 if kernel.startswith("grad") else 4 * OWN_ROWS[kernel]
    result_bytes = OWN_ROWS[kernel] * dim * 2 * (2 if kernel == "grad_kv" else 1)
    assert trace.bytes_of("STG.*") == result_bytes + lse_bytes
    return 100 - 100 * trace.bytes_of(r"STG.*\.128") / result_bytes


COUNTS = [
    Count("Attention: prefill at dim 64, instructions for each HMMA", 4.81, lambda card: per_hmma(card, "prefill", 64)),
    Count("Attention: prefill at dim 128, likewise", 4.24, lambda card: per_hmma(card, "prefill", 128)),
    Count("Attention: backward at dim 128, instructions for each query and key", 1.5, backward_per_pair),
    Count(
        "Attention: a tile under an all-true mask over one with none, the worst kernel",
        1.0,
        lambda card: max(masked_over_plain(card, kernel, ALL_TRUE) for kernel in MASKED_KERNELS),
    ),
    Count("Attention: HMMA under an all-false mask", 0, emptied_hmma),
    Count(
        "Attention: prefill, a tile under a mixed mask over one with none",
        2,
        lambda card: masked_over_plain(card, "prefill", MIXED),
    ),
    Count("Attention: prefill, loads of a mixed mask that are not 16-byte copies", 0, narrow_mask_loads),
    Count(
        "Attention: % of out not in 16-byte stores, rows of 107", 0, lambda card: narrow_percent(card, "prefill", 107)
    ),
    Count("Attention: % of grad_k and grad_v, likewise", 0, lambda card: narrow_percent(card, "grad_kv", 107)),
]
