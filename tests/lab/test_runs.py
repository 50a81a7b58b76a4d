"""A run's folder: making it, repeating it, sharding it, and finishing it after anything has stopped it."""

import json
import os
import resource
import shutil
import signal
import subprocess

import pytest
from journals import read_journal, write_journal

# Batches are no sweep, so these runs have no suspects to test.
BATCHES = ("attention", "--heads", 1, "--seq", 8, "--impl", "anydim", "--batch", "1..4")


def journal(run):
    lines = [line for path in sorted(run.glob("journal/*.jsonl")) for line in path.read_text().split("\n")[:-1]]
    return [record for record in map(json.loads, lines) if record["phase"] == "sweep"]


def batches(records):
    return [record["case"]["batch"] for record in records]


def stored(run, name):
    return json.loads((run / name).read_text())


def assert_resume_does_the_rest(anydim, run):
    kept = journal(run)
    assert 0 < len(kept) < 4
    assert batches(anydim.records("run", "--resume", run, *anydim.once)) == [1, 2, 3, 4][len(kept) :]
    assert journal(run)[: len(kept)] == kept
    assert batches(stored(run, "raw.json")["records"]) == [1, 2, 3, 4]


@pytest.mark.parametrize(("how", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_finished_records_survive_a_signal_and_resume_does_the_rest(anydim, how, status):
    spec = """
    experiments:
      a:
        workload: attention
        impls: anydim
        axes: {heads: 1, seq: 8}
        parts: [{axes: {batch: 1..2}, iterations: 1}, {axes: {batch: 3..4}, warmup: 100000000}]
    """
    process = anydim.start("run", anydim.write("spec.yaml", spec), "--json")
    assert batches(json.loads(process.stdout.readline()) for _ in range(2)) == [1, 2]
    process.send_signal(how)
    _, stderr = process.communicate()  # which also waits for the workers, since they hold the pipe
    assert process.returncode == status
    assert how == signal.SIGKILL or "anydim run --resume results/spec/" in stderr
    assert_resume_does_the_rest(anydim, anydim.only_run())


def without_a_reader(anydim, *words):
    read_end, write_end = os.pipe()
    os.close(read_end)
    result = anydim(*words, stdout=write_end, status=-signal.SIGPIPE)
    os.close(write_end)
    return result


def test_the_report_is_written_though_nobody_reads_the_table(anydim):
    without_a_reader(anydim, "bench", *BATCHES, *anydim.once)
    report = anydim.only_run() / "report.md"
    assert "4 records: 4 ok" in report.read_text()
    report.unlink()
    without_a_reader(anydim, "report", anydim.only_run())
    assert "4 records: 4 ok" in report.read_text()


def test_a_run_ends_tidily_when_nobody_reads_its_records(anydim):
    assert "anydim run --resume" in without_a_reader(anydim, "bench", *BATCHES, *anydim.once, "--json").stderr
    assert "Only 1 of 4 cases" in (anydim.only_run() / "report.md").read_text()
    assert_resume_does_the_rest(anydim, anydim.only_run())


def test_a_closed_standard_output_is_an_error_and_no_file_takes_its_place(anydim):
    result = anydim("bench", *BATCHES, *anydim.once, preexec_fn=lambda: os.close(1), status=1)
    assert "cannot write to standard output" in result.stderr
    assert "4 records: 4 ok" in (anydim.only_run() / "report.md").read_text()


def test_resume_measures_again_a_record_that_was_cut_mid_line(anydim):
    anydim("bench", *BATCHES, *anydim.once, "--json")
    (path,) = anydim.only_run().glob("journal/*.jsonl")
    os.truncate(path, path.stat().st_size - 100)
    assert_resume_does_the_rest(anydim, anydim.only_run())


def test_finished_records_survive_a_full_disk(anydim):
    anydim("bench", *BATCHES[:-1], 1, *anydim.once, "--json")
    run = anydim.only_run()
    (path,) = run.glob("journal/*.jsonl")
    # The limit holds for the workers' shared memory too, so the journal is made the largest file.
    path.write_text(" " * 1_000_000 + path.read_text())
    room = path.stat().st_size + 100

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    result = anydim("bench", *BATCHES, "--resume", run, preexec_fn=limit, status=1)
    assert f"cannot write {path}" in result.stderr
    assert_resume_does_the_rest(anydim, run)


def test_the_first_command_with_resume_adds_only_what_is_new(anydim):
    anydim("bench", *BATCHES[:-1], 1, 2, *anydim.once, "--seed", 7)
    run = anydim.only_run()
    added = anydim.records("bench", *BATCHES, "--resume", run)
    assert [(record["case"]["batch"], record["seed"]) for record in added] == [(3, 7), (4, 7)]
    assert anydim.records("run", "--resume", run) == []
    assert batches(anydim.records("run", run, "--dry-run")) == [1, 2, 3, 4]

    assert "not started with this --seed" in anydim.refusal("run", "--resume", run, "--seed", 8)
    assert "not a run of 'decode'" in anydim.refusal("run", "decode", "--resume", run)


def test_a_suspect_that_would_take_too_long_waits_for_a_resume_with_nothing_else_to_do(anydim):
    words = ("bench", "gemm", "--m", 8, "--n", 8, "--impl", "anydim", *anydim.once, "--threads", 1, "--k")
    anydim(*words, 8)
    run = anydim.only_run()
    (record,) = journal(run)
    record["timing"]["p50"], record["tflops"] = 3600e3, 1e-15
    write_journal(run, [record])
    assert "1 suspected cliff or step went untested" in anydim(*words, 8, 9, "--resume", run).stdout
    assert "untested" not in anydim("run", "--resume", run).stdout
    assert read_journal(run)[-1]["confirm"]["against"]["k"] == 9


def test_resume_warns_if_the_environment_gives_another_thread_count(anydim):
    anydim("bench", *BATCHES[:-1], 1, *anydim.once, "--json", env={"OMP_NUM_THREADS": "1"})
    resumed = anydim("run", "--resume", anydim.only_run(), "--json", env={"OMP_NUM_THREADS": "3"})
    assert "threads is 3 here, and was 1 when this run started" in resumed.stderr


def test_config_is_enough_to_run_again(anydim):
    spec = anydim.write(
        "spec.yaml", "experiments: {a: {workload: attention, impls: anydim, time: 9, cpu: {axes: {heads: 1, seq: 8}}}}"
    )
    words = ["run", "spec.yaml", "--device", "cpu", "--softcap", "0.1", "--threads", "1", "--num-runs", "2", "--json"]
    first = anydim(*words).stdout
    spec.unlink()
    run = anydim.only_run()
    config = stored(run, "config.json")
    assert config["command"][1:] == words

    anydim.write("copy.json", json.dumps(config, indent=1).replace("\n", "\r\n").encode("utf-16"))
    again = anydim.records("run", "copy.json", "--results-root", "second", "--run-id", "mine")

    def settings(record):
        return record["case"], record["impl"], record["threads"], len(record["timing"]["times_ms"])

    assert list(map(settings, again)) == [settings(json.loads(line)) for line in first.splitlines()]
    assert stored(anydim.folder / "second/spec/mine", "config.json")["experiments"] == config["experiments"]
    assert "--full needs a new run" in anydim.refusal("run", "--resume", run, "--full")
    assert "exists" in anydim.refusal("run", run, "--output-dir", "second", "--run-id", "mine")


def test_runs_that_start_together_get_a_folder_each(anydim):
    processes = [anydim.start("bench", *BATCHES[:-1], batch, *anydim.once, "--json") for batch in (1, 2)]
    for process in processes:
        process.communicate()
    assert sorted(batches(journal(run)) for run in anydim.runs()) == [[1], [2]]


def test_shards_cover_every_record_once_and_never_divide_a_sweep(anydim):
    def share(*flags):
        return anydim.records("run", "night-sweep", "--full", "--device", "cpu", "--dry-run", *flags)

    def sweep(record):
        case = record["case"]
        return record["experiment"], record["workload"], case["dtype"], None if case["groups"] else case["batch"]

    def identity(record):
        return json.dumps([record["experiment"], record["case"], record["impl"]])

    shards = [share("--shard", f"{index}/3") for index in range(3)]
    assert sorted(identity(record) for shard in shards for record in shard) == sorted(map(identity, share()))
    sweeps = [set(map(sweep, shard)) for shard in shards]
    assert all(sweeps)
    assert sum(map(len, sweeps)) == len(set().union(*sweeps))


def test_shards_with_one_run_id_make_one_run(anydim):
    words = ("bench", *BATCHES, *anydim.once, "--run-id", "shared", "--shard")
    assert batches(anydim.records(*words, "1/2")) == [2, 4]
    assert "another spec or other flags" in anydim.refusal(*words, "0/2", "--causal")
    assert batches(anydim.records(*words, "0/2")) == [1, 3]
    assert sorted(batches(stored(anydim.only_run(), "raw.json")["records"])) == [1, 2, 3, 4]


def test_a_shard_with_nothing_to_do_succeeds(anydim):
    assert "this shard has no cases" in anydim("bench", *anydim.tiny_attention, "--shard", "1/2").stderr


@pytest.mark.parametrize("name", ["../../x", "=1+1 <script> \"a\" 'b' `touch made` $(touch made)\x85\x7f\u2028"])
def test_a_hostile_name_stays_text_and_inside_the_results(anydim, name):
    axes = {"heads": 1, "seq": 8}
    plots = [{"file": name, "y": "latency", "title": name}]
    spec = {"experiments": {name: {"workload": "attention", "impls": "anydim", "axes": axes, "plots": plots}}}
    anydim.write("a/b/spec.yaml", json.dumps(spec))
    (record,) = anydim.records("run", "spec.yaml", "--name", name, *anydim.once, cwd=anydim.folder / "a/b")
    assert record["experiment"] == name
    run = anydim.only_run()
    assert run.parent.parent == anydim.folder / "a/b/results"
    assert all(path.name == "spec.yaml" or run in path.parents for path in anydim.folder.rglob("*") if path.is_file())
    assert not list(anydim.folder.rglob("made"))
    assert anydim.records("run", run, "--dry-run")[0]["experiment"] == name


def test_a_decimal_comma_locale_and_spaces_in_paths_make_no_difference(anydim):
    locales = anydim.folder / "locales"
    locales.mkdir()
    make = ["localedef", "-i", "de_DE", "-f", "ISO-8859-1", locales / "de_DE"]
    if not shutil.which("localedef") or subprocess.run(make, capture_output=True, check=False).returncode != 0:
        pytest.skip("cannot build the de_DE locale; install the package `locales`")
    german = {"LOCPATH": str(locales), "LC_ALL": "de_DE"}
    assert subprocess.check_output(["locale", "decimal_point"], env={**os.environ, **german}) == b",\n"

    anydim.write("my specs/a spec.yaml", "experiments: {a: {workload: attention, time: 0.01, axes: {softcap: 2.5}}}")
    flags = ("--seq", 8, "--impl", "anydim", "--output-dir", "my results")
    anydim("run", "my specs/a spec.yaml", *flags, env=german)
    run = anydim.only_run()
    assert run.parent == anydim.folder / "my results/a spec"
    (record,) = stored(run, "raw.json")["records"]
    assert (record["status"], record["case"]["softcap"]) == ("ok", 2.5)
    assert ",2.5," in (run / "results.csv").read_text()


def test_a_run_of_many_hours_says_so_at_its_start(anydim):
    process = anydim.start("bench", *BATCHES, "--iterations", 100_000_000)
    assert "will take about" in process.stderr.readline()
