"""The command line: help, values and ranges, aliases, and the refusal of bad usage."""

import json
import re
import shlex

import pytest

COMMANDS = ["bench", "run", "list", "advise", "submit", "compare", "report", "verify", "env", "completion", "man"]


def cases(anydim, line):
    return [record["case"] for record in anydim.records(*shlex.split(line), "--dry-run") if record["impl"] == "anydim"]


def columns(found, *axes):
    return [tuple(case[axis] for axis in axes) for case in found]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_is_listed_and_has_help_with_examples(anydim, command):
    assert re.search(rf"^  {command} ", anydim("--help").stdout, re.MULTILINE)
    text = anydim(command, "--help").stdout
    assert text.startswith(f"usage: anydim {command}")
    assert f"Examples:\n  anydim {command}" in text
    assert anydim("help", command).stdout == text


def test_a_workloads_help_gives_its_axes_defaults_and_implementations(anydim):
    text = anydim("bench", "attention", "-h").stdout
    assert re.search(r"--head-dim N\.\.\. .*\(default: 64\)", text)
    assert re.search(r"--kv-heads N\.\.\. .*\(default: as heads\)", text)
    assert "torch:flash" in text


def test_version_is_that_of_the_header(anydim):
    header = (anydim.root / "include/anydim/core.h").read_text()
    assert anydim("--version").stdout.split()[:2] == ["anydim", ".".join(re.findall(r"_VERSION_\w+ (\d+)", header))]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ("64..67", [64, 65, 66, 67]),
        ("130..136:2 1..9:5", [130, 132, 134, 136, 1, 6]),
        ("32..256x2,3..100x10", [32, 64, 128, 256, 3, 30]),
        ("'96, 107' 112.0 1e2 --head_dim=5..5", [96, 107, 112, 100, 5]),
        ("7..9 9..10 8", [7, 8, 9, 10]),
    ],
)
def test_values_and_ranges_give_each_size_once_in_order(anydim, values, expected):
    assert [case["head_dim"] for case in cases(anydim, f"bench attention --head-dim {values}")] == expected


def test_cases_are_the_product_of_the_axes_and_twins_follow(anydim):
    found = cases(anydim, "bench attention --seq 8 16 --causal no yes --dtype FP16 --window none")
    assert columns(found, "seq", "kv_seq", "causal") == [(8, 8, False), (8, 8, True), (16, 16, False), (16, 16, True)]
    assert set(columns(found, "dtype", "window", "heads")) == {("f16", None, 12)}


def test_a_yes_no_axis_alone_means_yes_and_a_cpu_defaults_to_f32(anydim):
    assert columns(cases(anydim, "bench attention --causal --device cpu"), "causal", "dtype") == [(True, "f32")]


def test_an_expression_is_never_split_and_its_shapes_are_one_value(anydim):
    found = cases(anydim, "bench fused --expr '-max(a, b)' --shape a=4x107 --shape b=107")
    assert columns(found, "expr", "shape") == [("-max(a, b)", "a=4x107 b=107")]


@pytest.mark.parametrize(
    ("foreign", "ours"),
    [
        ("attention --config 2 3 16 7", "attention --batch 2 --heads 3 --seq 16 --head-dim 7"),
        ("attention --batch-sizes 1 2 --seq-lengths 8 --num-heads 3", "attention --batch 1 2 --seq 8 --heads 3"),
        ("attention --no-flash", "attention --impl naive"),
        (
            "transformer --nhead 4 --dim-feedforward 32 --num-layers 1 --use-amp",
            "transformer --heads 4 --ffn 32 --layers 1 --amp",
        ),
        ("bandwidth --sizes 1 2", "bandwidth --megabytes 1 2"),
        ("gemm --gemm-m-values 3 --gemm-n-values 4 --gemm-k-values 5", "gemm --m 3 --n 4 --k 5"),
    ],
)
def test_an_alias_means_what_our_flag_does(anydim, foreign, ours):
    def planned(line):
        return [(record["impl"], record["case"]) for record in anydim.records("bench", *line.split(), "--dry-run")]

    assert planned(foreign) == planned(ours)


def test_sizes_are_squares_and_not_a_product(anydim):
    assert columns(cases(anydim, "bench addmm --sizes 8 16"), "m", "n", "k") == [(8, 8, 8), (16, 16, 16)]


def test_foreign_flags_reach_only_their_own_experiment_of_irregular(anydim):
    flags = """--experiment all --gemm-reduction-k --gemm-m-values 8 --gemm-n-values 9 --gemm-k-values 10
               --sdpa-batch-sizes 2 --sdpa-seq-lengths 16 --sdpa-n-heads 3 --sdpa-head-dims 7"""
    found = cases(anydim, f"run --spec irregular {flags}")
    assert columns(found[:2], "m", "n", "k") == [(8, 9, 4096), (4096, 4096, 10)]
    assert columns(found[2:], "batch", "seq", "heads", "head_dim") == [(2, 16, 3, 7)] * 2


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "usage: anydim COMMAND"),
        ("bnech", "did you mean 'bench'"),
        ("bench", "name a workload"),
        ("bench atention", "did you mean 'attention'"),
        ("bench flash-attention", "did you mean 'attention'"),
        ("bench sdpa", "the workloads are attention, gemm, "),
        ("bench attention gemm", "unexpected 'gemm'"),
        ("bench attention --head-dims 8", "did you mean '--head-dim'"),
        ("bench attention --dim 8", "did you mean '--head-dim'"),
        ("bench attention --seqlen 8", "did you mean '--seq'"),
        ("bench attention --timeuot 8", "did you mean '--timeout'"),
        ("bench attention -d 8", "no flag -d; --help lists them"),
        ("bench attention -seq 8", "did you mean '--seq'"),
        ("bench attention --seq", "--seq needs a value"),
        ("bench attention --seq ,", "--seq needs a value"),
        ("bench attention --json=yes", "--json takes no value"),
        ("bench attention --seq 128..64", "--seq: the range '128..64' runs backward"),
        ("bench attention --seq 1..8:0", "the step is 0"),
        ("bench attention --seq 1..8x1", "the factor is 1"),
        ("bench attention --seq 1...8", "is no range"),
        ("bench attention --seq 96-128", "is no range; write 64..128"),
        ("bench attention --seq 96:128", "is no range; write 64..128"),
        ("bench attention --seq 8..", "not a whole number"),
        ("bench attention --window 0..8x2", "must start above 0"),
        ("bench attention --seq -1", "seq is -1, outside 1.."),
        ("bench attention --seq 1.5", "not a whole number"),
        ("bench attention --seq 1,024", "thousands separators"),
        ("bench attention --seq 99999999999999999999", "outside"),
        ("bench attention --head-dim 1..1025", "outside 1..1024"),
        ("bench attention --seq 1..1001 --batch 1..1000", "1001000, past the limit of 1000000"),
        ("bench attention --heads 12 --kv-heads 5", "not a multiple of kv_heads"),
        ("bench attention --dtype f64", "not one of f32, f16, bf16"),
        ("bench attention --m 4", "--m: attention has no axis 'm'"),
        ("bench transformer --d-model 2 --heads 1 --pass backward", "d_model is 2, and the backward pass needs 3"),
        ("bench attention --sizes 4", "--sizes: attention has no axis"),
        ("bench attention --config 1 2 3", "--config takes 4 values: batch heads seq head_dim"),
        ("bench attention --impl trch", "did you mean 'torch'"),
        ("bench attention --impl flash", "did you mean 'torch:flash'"),
        ("bench gemm --impl mkl", "did you mean 'blas:mkl'"),
        ("bench attention --impl anydim blas", "'blas' does not implement attention"),
        ("bench attention --impl torch", "cannot use torch"),
        ("bench attention --impl anydim --baseline naive", "'naive' is not among the implementations"),
        ("bench attention --fail-if-slower 5", "needs a percent sign"),
        ("bench attention --device cdua", "did you mean 'cuda'"),
        ("bench attention --device hip:63", "hip"),
        ("bench attention --isa avx3", "did you mean 'avx2'"),
        ("bench attention --threads 0", "--threads: threads is 0"),
        ("bench attention --time 0", "time must be above 0"),
        ("bench attention --time 0,5", "not a number"),
        ("bench attention --iterations 0", "outside 1.."),
        ("bench attention --shard 2/2", "counted from 0"),
        ("bench attention --shard 1", "not I/N"),
        ("bench attention --run-id ../up", "not a plain name"),
        ("bench attention --output-dir /dev/null/results", "cannot create the folder"),
        ("bench attention --resume nowhere", "nowhere is not the folder of a run"),
        ("run", "name a suite or a spec file"),
        ("run night_swep", "did you mean 'night-sweep'"),
        ("run missing.yaml", "cannot read missing.yaml"),
        ("run night-sweep --name S1", "did you mean 'S1_sdpa_dense_sweep'"),
        ("run irregular --layers 2", "--layers: no experiment here has the axis"),
        ("list quik", "did you mean 'quick'"),
        ("verify atention", "did you mean 'attention'"),
        ("verify matmul", "the operations are attention, "),
        ("verify --isa sse", "sse"),
        ("env --threads many", "not a whole number"),
    ],
)
def test_bad_usage_is_refused_with_its_cause_before_any_folder_is_made(anydim, line, cause):
    assert cause in anydim.refusal(*shlex.split(line))


def test_a_dry_run_lists_cases_with_estimates_and_writes_nothing(anydim):
    text = anydim("bench", "attention", "--seq", "64", "128", "--impl", "anydim", "naive", "--dry-run").stdout
    assert len(re.findall(r"[\d.]+ s +[\d.]+ MB .* seq (64|128) ", text)) == 2
    assert "for 2 cases and 4 records" in text
    assert list(anydim.folder.iterdir()) == []


def test_verify_runs_an_operation_on_every_instruction_set(anydim):
    anydim("env", "--output", "env.json")
    best = json.loads((anydim.folder / "env.json").read_text())["isa"]
    rows = re.findall(
        r"^cpu +(\w+) +softmax +(\d+) of (\d+)", anydim("verify", "softmax", "--device", "cpu").stdout, re.MULTILINE
    )
    assert (rows[0][0], rows[-1][0]) == ("generic", best)
    assert all(passed == count and int(count) > 0 for _, passed, count in rows)


def test_output_that_cannot_be_written_is_a_failure(anydim):
    with open("/dev/full", "w") as full:
        assert "cannot write to standard output" in anydim("list", stdout=full, status=1).stderr


def test_a_workloads_help_opens_with_its_axes_and_describes_its_implementations(anydim):
    text = anydim("bench", "attention", "--help").stdout
    assert text.index("--head-dim N") < text.index("with the scores in memory") < text.index("Examples:")
    assert "with the signature of anydim_attention" in " ".join(text.split())
