"""Each workload's implementations agree with the oracle, and its work, bytes, kernels and memory are as documented."""

import pytest
from measuring import measured


def amount(record, rate, unit):
    return pytest.approx(record[rate] * unit * record["timing"]["p50"] / 1e3, rel=1e-4)


def kept_pairs(case):
    shift = case["kv_seq"] - case["seq"] if case["align"] == "end" else 0
    distances = {(i, j): j - i - shift for i in range(case["seq"]) for j in range(case["kv_seq"])}
    window = case["window"]
    return [
        at for at, d in distances.items() if (d <= 0 or not case["causal"]) and (window is None or abs(d) <= window)
    ]


ATTENTION_CASES = (
    {"dtype": ["f32", "f16", "bf16"], "mask": "bias", "softcap": 2.5},
    {"causal": True, "kv_seq": 50, "align": ["start", "end"]},
    {"causal": True, "kv_seq": 9, "align": ["start", "end"], "mask": "bool"},
    {"window": [0, 7, 100], "kv_seq": 20, "causal": [False, True]},
    {"kv_heads": 2, "layout": ["bhsd", "bshd"], "value_dim": 5},
    {"seq": 1, "kv_seq": 300, "kv_heads": 1, "head_dim": 1},
    {"pad_to": 16, "padding": ["ahead", "per_call"], "layout": "bshd", "causal": True},
)


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_attention_and_its_baseline_are_right_and_count_only_kept_pairs(anydim, direction):
    sizes = {"batch": 2, "heads": 4, "seq": 33, "head_dim": 11, "pass": direction}
    for record in measured(anydim, "attention", "anydim naive", *ATTENTION_CASES, **sizes):
        case = record["case"]
        work = 2 * case["batch"] * case["heads"] * len(kept_pairs(case)) * (case["head_dim"] + case["value_dim"])
        assert amount(record, "tflops", 1e12) == work * (2.5 if direction == "backward" else 1), case


def test_attention_moves_no_scores_and_the_baseline_keeps_them(anydim):
    flash, naive = measured(anydim, "attention", "anydim naive", heads=8, seq=512, head_dim=8)
    assert [amount(record, "bandwidth_gbs", 1e9) for record in (flash, naive)] == [4 * 8 * 512 * 8 * 4] * 2
    assert flash["memory_bytes"] < 8 * 512 * 512 * 4 <= naive["memory_bytes"]
    assert (flash["kernel_count"], naive["kernel_count"]) == (1, 3)


def test_attention_counts_no_bytes_that_a_window_or_causal_leaves_unread(anydim):
    shapes = ({"seq": 3, "window": 4}, {"seq": 3, "causal": True}, {"seq": 70, "causal": True})
    axes = {"heads": 1, "kv_seq": 50, "head_dim": 8, "mask": "bias", "align": ["start", "end"]}
    for record in measured(anydim, "attention", "anydim", *shapes, **axes):
        pairs = kept_pairs(record["case"])
        queries, keys = (len(set(places)) for places in zip(*pairs, strict=True))
        rows = queries + 2 * keys + record["case"]["seq"]
        assert amount(record, "bandwidth_gbs", 1e9) == 4 * (8 * rows + len(pairs)), record["case"]


def test_a_padding_mask_shortens_the_sequences_and_their_work(anydim):
    lengths = [28, 26, 24, 22, 20, 18, 16, 14, 28, 26]
    shapes = ({"pass": ["forward", "backward"]}, {"causal": True}, {"window": 3})
    axes = {"batch": 10, "heads": 1, "seq": 28, "head_dim": 8, "mask": "padding"}
    records = measured(anydim, "attention", "anydim naive", *shapes, **axes)
    for record in records:
        case = record["case"]
        work = 4 * 8 * sum(key < length for length in lengths for _, key in kept_pairs(case))
        assert amount(record, "tflops", 1e12) == work * (2.5 if case["pass"] == "backward" else 1), case
    assert amount(records[0], "bandwidth_gbs", 1e9) == 4 * 8 * 2 * (10 * 28 + sum(lengths)) + 10 * 28


def test_groups_give_one_answer_grouped_separate_or_padded(anydim):
    axes = {"groups": "2x16+3x7", "seq": 40, "dtype": ["f32", "bf16"], "padding": ["ahead", "per_call"]}
    records = measured(anydim, "attention", "anydim separate padded", {"mask": "bool"}, {"pass": "backward"}, **axes)
    assert [record["kernel_count"] for record in records[:3]] == [1, 2, 1]
    assert (records[0]["case"]["heads"], records[0]["case"]["head_dim"]) == (5, 16)
    assert amount(records[2], "tflops", 1e12) == 4 * 40 * 40 * (2 * 16 + 3 * 7)


def test_gemm_is_right_in_every_layout_and_padding_adds_no_work(anydim):
    shapes = (
        {"layout": ["nn", "nt", "tn", "tt"], "batch": [1, 3]},
        {"n": 1100, "dtype": ["f16", "bf16"]},
        {"pad_to": 16, "layout": ["nn", "tt"]},
        {"pad_to": 48, "n": 50, "layout": ["nn", "tt"], "padding": "per_call"},
    )
    for record in measured(anydim, "gemm", "anydim", *shapes, m=21, n=13, k=37):
        case = record["case"]
        assert amount(record, "tflops", 1e12) == 2 * case["batch"] * case["m"] * case["n"] * case["k"]


def test_padding_per_call_counts_its_copies_and_buffers(anydim):
    ahead, per_call = measured(anydim, "gemm", "anydim", m=21, n=13, k=37, pad_to=16, padding=["ahead", "per_call"])
    assert per_call["kernel_count"] == ahead["kernel_count"] + 2
    assert per_call["memory_bytes"] == ahead["memory_bytes"] + (37 + 21) * 16 * 4


def test_gemm_groups_are_heads_of_one_input(anydim):
    for record in measured(anydim, "gemm", "anydim separate padded", m=21, k=37, groups="2x16+3x7"):
        assert amount(record, "tflops", 1e12) == 2 * 21 * 37 * (2 * 16 + 3 * 7)


@pytest.mark.parametrize(
    ("workload", "sizes", "kernels"),
    [("chain", {"n": 40001}, [1, 3, 1]), ("addmm", {"m": 300, "n": 200, "k": 8}, [1, 4, 1])],
)
def test_fusion_saves_the_kernels_and_memory_that_hand_written_code_does(anydim, workload, sizes, kernels):
    records = measured(anydim, workload, "anydim separate manual", dtype=["f32", "f16", "bf16"], **sizes)
    assert [record["kernel_count"] for record in records] == kernels * 3
    assert max(records[0]["memory_bytes"], records[2]["memory_bytes"]) < records[1]["memory_bytes"]


def test_norms_are_checked_and_move_each_matrix_once(anydim):
    axes = {"rows": 70, "width": 1100, "kind": ["layer", "rms"], "pass": ["forward", "backward"]}
    records = measured(anydim, "norm", "anydim", **axes)
    for record, (matrices, vectors) in zip(records, [(2, 2), (3, 4), (2, 1), (3, 2)], strict=True):
        assert amount(record, "bandwidth_gbs", 1e9) == 4 * 1100 * (70 * matrices + vectors)


def test_fused_takes_any_expression_even_one_that_gives_nan(anydim):
    expressions = ["gelu(a @ b + bias)", "silu(a @ b) * (a @ b)", "log(out) / max(bias, 0)", "bias @ bias"]
    shape = "a=9x20 b=20x1100 bias=1100 out=3x1"
    records = measured(anydim, "fused", "anydim separate", expr=expressions, shape=shape, dtype=["f32", "f16"])
    first = records[0]
    assert (first["kernel_count"], first["case"]["shape"]) == (1, "a=9x20 b=20x1100 bias=1100")
    assert amount(first, "tflops", 1e12) == 2 * 9 * 20 * 1100


@pytest.mark.parametrize("isa", [None, "generic"])
def test_bandwidth_counts_each_array_once(anydim, isa):
    if isa:
        anydim.environment["ANYDIM_ISA"] = isa
    megabytes = {"read": 1.0001, "write": 1, "copy": 2, "triad": 3}
    for record in measured(anydim, "bandwidth", "anydim", megabytes=1, op=list(megabytes), dtype=["f32", "bf16"]):
        assert amount(record, "bandwidth_gbs", 1e3) == megabytes[record["case"]["op"]]
        assert record["tflops"] is None


def test_the_transformer_is_right_in_every_precision_and_fusing_saves_kernels(anydim):
    sizes = {"batch": 3, "seq": 21, "d_model": 33, "heads": 3, "ffn": 90, "layers": 3, "pass": ["forward", "backward"]}
    shapes = ({"dtype": "f32", "amp": [False, True]}, {"dtype": "f16"})
    records = measured(anydim, "transformer", "anydim naive", *shapes, **sizes)
    for fused, naive in zip(records[::2], records[1::2], strict=True):
        assert fused["kernel_count"] < naive["kernel_count"]
        assert amount(fused, "tokens_per_s", 1) == 3 * 21
        assert (fused["error"] > 1e-4) == (fused["case"]["amp"] or fused["case"]["dtype"] == "f16")
    assert records[0]["kernel_count"] == 3 * 7
    assert amount(records[0], "tflops", 1e12) == 3 * 63 * (2 * 33 * (4 * 33 + 2 * 90) + 4 * 21 * 33)


def test_a_transformer_with_heads_of_dim_one_can_be_checked(anydim):
    sizes = {"batch": 1, "seq": 1, "d_model": 8, "heads": 8, "ffn": 1, "layers": 1, "pass": "backward"}
    (record,) = measured(anydim, "transformer", "anydim", **sizes)
    assert record["error"] < record["error_bound"]


def test_the_seed_decides_the_inputs(anydim):
    words = ("bench", *anydim.tiny_attention, "--impl", "anydim", *anydim.once, "--seed")
    first, again, other = (anydim.records(*words, seed)[0]["error"] for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("attention --heads 12 --kv-heads 5", "not a multiple of kv_heads"),
        ("attention --head-dim 1025", "head_dim is 1025, outside 1..1024"),
        ("attention --head-dim 107 --pad-to 96", "less than head_dim"),
        ("attention --groups 8x128+8", "HEADSxDIM"),
        ("attention --groups 8x2000", "dim of 2000"),
        ("attention --layout bhds", "not one of bhsd, bshd"),
        ("transformer --d-model 500 --heads 8", "not a multiple of heads"),
        ("gemm --k 107 --pad-to 64", "less than k"),
        ("fused --expr x+y --shape x=4", "'y' has no shape"),
        ("fused --expr x+y --shape x=4 y=5", "broadcast"),
        ("fused --expr x+ --shape x=4", "column"),
        ("fused --expr x --shape x=4 x=5", "'x' twice"),
        ("fused --expr x --shape x=4x0", "positive sizes"),
    ],
)
def test_a_case_that_cannot_run_is_refused_with_its_cause(anydim, words, cause):
    assert cause in anydim.refusal("bench", *words.split())
