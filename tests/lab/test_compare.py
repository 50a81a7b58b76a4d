"""anydim compare."""

import time

import pytest
from journals import read_json, record, write_run
from measuring import compile_library


def pair(anydim, old, new, **new_run):
    return write_run(anydim.folder / "old", old), write_run(anydim.folder / "new", new, **new_run)


def by_n(entries):
    return {entry["case"]["n"]: entry["verdict"] for entry in entries}


def timed(times, **fields):
    return [record(ms=ms, case={"m": 8, "k": 8, "n": n}, **fields) for n, ms in times.items()]


def test_on_another_machine_a_slower_case_is_only_a_suspect(anydim):
    runs = pair(anydim, timed({1: 1, 2: 1, 3: 1, 4: 1}), timed({1: 1.09, 2: 0.8, 3: 1.9, 4: 0.95, 5: 1}))
    assert by_n(anydim.records("compare", *runs)) == {1: "same", 2: "faster", 3: "suspect", 4: "same", 5: "new"}
    assert by_n(anydim.records("compare", *runs, "--threshold", "5%"))[1] == "suspect"
    result = anydim("compare", *runs)
    assert "its host is 'elsewhere'" in result.stderr
    assert "1 suspect, 1 faster, 2 same, 1 new, at a threshold of 10%." in result.stdout


def test_twice_as_slow_is_a_regression_anywhere(anydim):
    runs = pair(anydim, timed({7: 1}), timed({7: 2}))
    assert "anydim is 100% slower in study (gemm): cpu, f32, m 8, n 7" in anydim("compare", *runs, status=1).stderr
    assert by_n(anydim.records("compare", *runs, "--threshold", "150%")) == {7: "same"}


def test_the_minimum_counts_and_not_the_median(anydim):
    runs = pair(anydim, [record(ms=1)], [record(times=[3, 3, 3, 1, 3])])
    assert by_n(anydim.records("compare", *runs)) == {256: "same"}


@pytest.mark.parametrize("status", ["missing", "skipped", "wrong", "failed", "unsupported", "out_of_memory"])
def test_a_case_that_was_ok_and_no_longer_is_fails_by_name(anydim, status):
    now = [] if status == "missing" else timed({107: 0.5}, status=status, reason="because")
    runs = pair(anydim, timed({96: 1, 107: 1}), timed({96: 1}) + now)
    (line,) = anydim("compare", *runs, status=1).stderr.splitlines()
    assert f"anydim was ok and is now {status}" in line
    assert "n 107" in line


def test_a_case_that_was_checked_but_not_timed_can_still_be_lost(anydim):
    runs = pair(anydim, timed({1: 1, 2: 1}, timing=None), timed({1: 1}) + timed({2: 1}, status="wrong"))
    assert by_n(anydim.records("compare", *runs, status=1)) == {1: "same", 2: "lost"}


@pytest.mark.parametrize("old", [[], [record(status="skipped")], [record(experiment="another")]])
def test_runs_with_no_case_in_common_fail(anydim, old):
    assert "no case matches" in anydim("compare", *pair(anydim, old, [record()]), status=1).stderr


def test_an_axis_that_an_older_record_lacks_has_its_default(anydim):
    runs = pair(anydim, [record()], [record(case={"layout": "nn", "pad_to": None})])
    assert by_n(anydim.records("compare", *runs)) == {256: "same"}


def test_differences_of_environment_are_listed(anydim):
    environment = {"load": 3.5, "peers": {"torch": {"version": "2.15"}}}
    printed = anydim("compare", *pair(anydim, [record()], [record()], environment=environment)).stdout
    assert "peers.torch.version" in printed
    assert "host" not in printed
    assert "load" not in printed


def test_bad_input_is_refused(anydim):
    runs = pair(anydim, [record()], [record()])
    assert "--threshold" in anydim.refusal("compare", *runs, "--threshold", "much")
    assert "nowhere is not the folder of a run" in anydim.refusal("compare", runs[0], "nowhere")


def test_on_the_same_machine_suspects_are_measured_twice_more(anydim):
    anydim("env", "--output", "here.json")
    here = read_json(anydim.folder / "here.json")
    # No machine takes a minute over the first case, or under a picosecond over the second.
    old, new = timed({1: 6e4, 2: 1e-10}, threads=None), timed({1: 3e5, 2: 1.5e-10}, threads=None)
    experiments = {"study": {"parts": [{"workload": "gemm", "warmup": 0, "iterations": 1}]}}
    runs = pair(anydim, old, new, environment=here, experiments=experiments)

    assert by_n(anydim.records("compare", *runs, "--no-remeasure", status=1)) == {1: "slower", 2: "suspect"}
    start = time.monotonic()
    entries = anydim.records("compare", *runs, status=1)
    assert time.monotonic() - start >= 6
    assert [(entry["verdict"], entry["remeasured"]) for entry in entries] == [("same", 1), ("slower", 2)]


def test_a_suspect_that_is_wrong_when_measured_again_is_lost(anydim):
    anydim("env", "--output", "here.json")
    wrong_at_1500 = {"impl_name": f"blas:{compile_library('plain_blas.c', anydim.folder / 'libplain.so')}"}
    old, new = timed({1500: 1}, **wrong_at_1500), timed({1500: 1.5}, **wrong_at_1500)
    runs = pair(anydim, old, new, environment=read_json(anydim.folder / "here.json"))
    assert "was ok and is now wrong" in anydim("compare", *runs, status=1).stderr


def test_another_build_on_the_same_machine_does_not_measure_again(anydim):
    anydim("env", "--output", "here.json")
    here = read_json(anydim.folder / "here.json")
    here["anydim"]["build"] = "another"
    runs = pair(anydim, timed({1: 6e4}), timed({1: 9e4}), environment=here)
    assert "its anydim.build is 'another'" in anydim("compare", *runs).stderr
