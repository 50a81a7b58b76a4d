"""The files of a run: reading journals, and writing reports and plots."""

import base64
import csv
import json
import re
import resource
import shlex
import shutil
import signal
from html.parser import HTMLParser
from urllib.parse import unquote

import pytest
from journals import confirmation, journal_path, read_journal, read_json, record, write_journal, write_run

DERIVED = ("raw.json", "summary.json", "results.csv", "report.md", "report.html")
NO_PLOTS = {"study": {"plots": []}}
PNG = b"\x89PNG"

needs_gnuplot = pytest.mark.skipif(not shutil.which("gnuplot"), reason="gnuplot is not installed")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def impls_in_raw(folder):
    return [one["impl"] for one in read_json(folder / "raw.json")["records"]]


def test_a_run_of_format_1_is_still_read(anydim):
    folder = shutil.copytree(anydim.root / "tests/lab/format-1", anydim.folder / "old")
    result = anydim("report", folder)
    assert "left out" not in result.stderr
    stored = read_journal(folder)
    derived = read_json(folder / "raw.json")["records"]
    assert [one["timing"] for one in derived] == [one["timing"] for one in stored if one["phase"] == "sweep"]

    # Later versions may add fields and axes, but what was written then must still be written.
    kept, summary = read_json(anydim.root / "tests/lab/format-1/summary.json"), read_json(folder / "summary.json")
    assert kept["counts"].items() <= summary["counts"].items()
    for name in ("cliffs", "steps", "speedups", "roofline"):
        assert len(kept[name]) == len(summary[name]) > 0
        for then, now in zip(kept[name], summary[name], strict=True):
            assert then.pop("case").items() <= now["case"].items()
            assert {key: now[key] for key in then} == pytest.approx(then)


def test_a_later_format_is_refused_and_nothing_is_written(anydim):
    folder = write_run(anydim.folder / "run", [record(), record("torch", format=2)])
    assert "shard-0-of-1.jsonl:2: it is of format 2" in anydim.refusal("report", folder)


def test_a_folder_that_is_no_run_is_refused(anydim):
    assert "is not the folder of a run" in anydim.refusal("report", anydim.folder)


def test_damaged_lines_cost_only_themselves(anydim):
    folder = write_run(anydim.folder / "run", [], experiments=NO_PLOTS)
    a, b, c = (json.dumps(record(impl)).encode() for impl in "abc")
    journal_path(folder).write_bytes(b"\n".join([a, b"\0\0\xff", b"[1]", b'{"format": 1}', b"", b + b"\r", c[:100]]))
    (folder / "env.json").write_text("{")
    warnings = anydim("report", folder).stderr
    assert impls_in_raw(folder) == ["a", "b"]
    assert "shard-0-of-1.jsonl:2: it is not JSON" in warnings
    assert "3 more damaged lines" in warnings
    assert "env.json:1:1" in warnings


def test_the_latest_measurement_of_a_record_stands(anydim):
    folder = write_run(anydim.folder / "run", [record(ms=1, measured_at="2030-01-02")], experiments=NO_PLOTS)
    earlier = record(ms=2, measured_at="2030-01-01")
    earlier["case"] = dict(reversed(earlier["case"].items()), layout="nn")
    (folder / "journal/shard-1-of-2.jsonl").write_text(json.dumps(earlier) + "\n")
    anydim("report", folder)
    assert [one["timing"]["p50"] for one in read_json(folder / "raw.json")["records"]] == [1]


def test_resume_keeps_a_last_record_that_lacks_only_its_newline(anydim):
    anydim("bench", *anydim.tiny_attention, *anydim.once, "--impl", "anydim")
    path = journal_path(anydim.only_run())
    whole = path.read_text()
    path.write_text(whole.rstrip("\n"))
    anydim("run", "--resume", anydim.only_run())
    assert path.read_text() == whole


def test_a_full_disk_leaves_the_earlier_files_whole(anydim):
    def fill_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))

    folder = write_run(anydim.folder / "run", [record(), record("torch")], experiments=NO_PLOTS)
    anydim("report", folder)
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    result = anydim("report", folder, status=1, preexec_fn=fill_disk)
    assert "raw.json: File too large" in result.stderr
    assert "2 records: 2 ok." in result.stdout
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before


def test_an_unfinished_run_says_so(anydim):
    anydim("bench", *anydim.tiny_attention, *anydim.once, "--impl", "anydim", "--causal", "no", "yes")
    folder = anydim.only_run()
    assert "--resume" not in (folder / "report.md").read_text()
    write_journal(folder, read_journal(folder)[:1])
    assert "Only 1 of 2 cases were finished; anydim run --resume" in anydim("report", folder).stdout


def test_the_command_in_the_report_repeats_its_case(anydim):
    flags = ("--expr=-x * y", "--shape", "x=3x5", "y=5", "--dtype", "bf16", "--seed", "7", "--tolerance", "2")
    (first,) = anydim.records("bench", "fused", *flags, *anydim.once, "--impl", "my kernel=anydim", "--threads", "1")
    command = shlex.split((anydim.only_run() / "report.md").read_text().splitlines()[-1])
    assert command[0] == "anydim"
    (again,) = anydim.records(*command[1:])
    for key in ("workload", "device", "case", "impl", "threads", "isa", "cache", "seed", "tolerance"):
        assert again[key] == first[key]
    assert len(again["timing"]["times_ms"]) == 1


def report_text(anydim, records, **run):
    folder = write_run(anydim.folder / f"run{len(anydim.runs())}", records, experiments={"study": {"plots": []}}, **run)
    anydim("report", folder)
    return (folder / "report.md").read_text()


def test_the_command_has_the_settings_of_the_run_and_not_those_of_a_peer_or_a_card(anydim):
    records = [record("torch", isa="default"), record(device="cuda:0", isa="sm_80")]
    text = report_text(anydim, records, environment={"isa": "generic"}, options={"python": "venv/python"})
    on_cpu, on_gpu = text.splitlines()[-2:]
    assert "--isa generic --python venv/python" in on_cpu
    assert "--device cuda:0" in on_gpu and "--isa" not in on_gpu


@pytest.mark.parametrize(("load", "is_said"), [(4.2, False), (9, True)])
def test_a_report_says_when_the_machine_was_overloaded(anydim, load, is_said):
    environment = {"cpu": {"model": "a CPU", "logical_cores": 4}, "threads": 4, "load": load}
    assert ("overloaded" in report_text(anydim, [record()], environment=environment)) == is_said


def test_cliffs_are_marked_on_plots_of_speed_and_not_of_memory(anydim):
    slow = record(ms=2, case={"n": 107})
    records = [slow, record(case={"n": 112}), confirmation(slow, "n", 112, 2)]
    plots = [{"file": y, "x": "n", "y": y} for y in ("latency", "memory")]
    folder = write_run(anydim.folder / "run", records, experiments={"study": {"plots": plots}})
    anydim("report", folder, env={"PATH": ""})
    assert ["cliff" in (folder / f"plots/{plot['file']}.gp").read_text() for plot in plots] == [True, False]


@needs_gnuplot
@pytest.mark.parametrize(
    "name",
    ["../x", "=1+1", "<script>alert(1)</script>", "a\"'`touch made`$(touch made)\\", "%s%n|*é*_{x}\n!touch made"],
)
def test_a_hostile_name_stays_text(anydim, name):
    named = {"experiment": name, "workload": name, "kernel": name}
    records = [record(name, case={"layout": layout}, **named) for layout in (name, "nn")]
    records.append(record("other", case={"layout": "nn"}, status="failed", reason=name, **named))
    plots = [{"file": name, "x": "layout", "y": "latency"}, {"file": name, "x": "layout", "y": "kernel"}]
    folder = write_run(anydim.folder / "a run", records, experiments={name: {"plots": plots, "description": name}})
    assert "gnuplot" not in anydim("report", folder).stderr

    pictures = list(anydim.folder.rglob("*.png"))
    assert [path.parent for path in pictures] == [folder / "plots"] * 2
    assert not list(anydim.folder.rglob("made"))

    page = Page(folder / "report.html")
    assert "script" not in page.tags
    assert f"other failed at layout nn: {name.replace(chr(10), ' ')}." in page.text

    markdown = (folder / "report.md").read_text()
    prose = [re.sub(r"\\.", "", line) for line in markdown.splitlines() if not line.startswith("    ")]
    assert not any(mark in line for line in prose for mark in "<`*")
    results_table = [line for line in prose[prose.index("## Tables") : prose.index("## Environment")] if "|" in line]
    assert len(results_table) == 2 + len(records)
    assert len({line.count("|") for line in results_table}) == 1
    assert {folder / unquote(link) for link in re.findall(r"\]\((plots/.*)\)", markdown)} == set(pictures)

    with (folder / "results.csv").open(newline="") as rows:
        assert {row["experiment"] for row in csv.DictReader(rows)} == {"'" + name if name[0] == "=" else name}


@needs_gnuplot
def test_every_kind_of_plot_is_drawn_into_one_page(anydim):
    records = [
        record(impl, ms * n / speed, case={"n": n}, device=device, tokens_per_s=1e3, memory_bytes=1000 * ms)
        for device, speed in (("cpu", 100), ("cuda:0", 1000))
        for n in (96, 107, 112)
        for impl, ms in (("anydim", 1), ("blas", 2))
    ]
    records.append(confirmation(records[3], "n", 112, 1.39))
    metrics = "latency tflops bandwidth tokens_per_s speedup host_speedup device_speedup memory memory_saved kernel"
    plots = [{"file": y, "x": "n", "y": y} for y in metrics.split()] + [
        {"file": "roofline", "y": "roofline"},
        {"file": "log", "x": "n", "y": "latency", "log": "xy", "style": "errorbars"},
        {"file": "bars", "y": "tflops", "where": {"n": [96, 107], "device": "cpu"}},
        {"file": "empty", "x": "n", "y": "latency", "where": {"m": 1}},
    ]
    folder = write_run(anydim.folder / "run", records, experiments={"study": {"plots": plots}})
    anydim("report", folder)

    pictures = [(folder / f"plots/{plot['file']}.png").read_bytes() for plot in plots]
    assert all(picture.startswith(PNG) for picture in pictures)
    page = Page(folder / "report.html")
    assert [base64.b64decode(link.removeprefix("data:image/png;base64,")) for link in page.links] == pictures
    headings = re.findall(r"^## (.*)", (folder / "report.md").read_text(), re.MULTILINE)
    assert headings == ["Findings", "Plots", "Tables", "Environment", "Commands"]

    scripts = {plot["file"]: (folder / f"plots/{plot['file']}.gp").read_text() for plot in plots}
    assert [name for name, script in scripts.items() if "Nothing to draw" in script] == ["empty"]
    assert "time per call (ms)" in scripts["latency"]
    assert "39% slower" in scripts["latency"]
    assert "\n96 2 2 2\n" in scripts["speedup"]
    assert "\n96 10 10 10\n" in scripts["device_speedup"]
    assert "n 112" not in scripts["bars"]


def test_an_implementation_keeps_its_colour_in_every_plot(anydim):
    records = [record(impl, experiment="first") for impl in ("a", "b")] + [record("b", experiment="second")]
    folder = write_run(anydim.folder / "run", records)
    anydim("report", folder, env={"PATH": ""})
    first, second = (
        re.findall(r"with boxes fc rgb '(#\w+)'", (folder / f"plots/{name}_latency.gp").read_text())
        for name in ("first", "second")
    )
    assert first[0] != first[1] == second[0]


def test_without_gnuplot_the_report_says_how_to_get_the_plots(anydim):
    records = [record(case={"m": m, "n": n, "k": n}) for m in (1, 2) for n in (8, 16)]
    folder = write_run(anydim.folder / "run", records)
    assert "gnuplot is not installed" in anydim("report", folder, env={"PATH": ""}).stderr
    assert all((folder / name).is_file() for name in DERIVED)
    assert f"then run: anydim report {folder}" in Page(folder / "report.html").text
    # n and k move together, and so make one sweep.
    expected = {f"study_{y}_vs_{x}.gp" for y in ("latency", "tflops") for x in "mn"}
    assert {path.name for path in (folder / "plots").iterdir()} == expected


def test_a_failing_gnuplot_costs_only_the_plots(anydim):
    anydim.write("bin/gnuplot", "#!/bin/sh\necho 'no such terminal' >&2\nexit 1\n").chmod(0o755)
    folder = write_run(anydim.folder / "run", [record()])
    assert "no such terminal" in anydim("report", folder, env={"PATH": str(anydim.folder / "bin")}).stderr
    assert not Page(folder / "report.html").links


def test_several_runs_are_overlaid_in_a_folder_of_their_own(anydim):
    runs = [
        write_run(anydim.folder / name, [record(ms=ms, case={"n": n}) for n in (8, 9)], environment={"host": name})
        for name, ms in (("monday", 3), ("friday", 2))
    ]
    result = anydim("report", *runs, "--run-id", "trend", env={"PATH": ""})
    assert "anydim in run friday is 1.50 times as fast as anydim in run monday" in result.stdout
    assert not any((run / "report.md").exists() for run in runs)
    folder = anydim.folder / "results/report/trend"
    assert "| host | monday | friday |" in (folder / "report.md").read_text()
    script = (folder / "plots/study_latency_vs_n.gp").read_text()
    assert "anydim, run monday" in script
    assert "anydim, run friday" in script
    assert "exists" in anydim.refusal("report", *runs, "--run-id", "trend")


def test_sibling_panels_share_a_scale(anydim):
    records = [record(ms=ms * n, case={"batch": batch, "n": n}) for batch, ms in ((1, 1), (2, 3)) for n in (1, 2)]
    plots = [{"file": "both", "x": "n", "y": "latency"}]
    folder = write_run(anydim.folder / "run", records, experiments={"study": {"plots": plots}})
    anydim("report", folder)
    ranges = [line for line in (folder / "plots/both.gp").read_text().splitlines() if line.startswith("set yrange")]
    assert len(ranges) == 2 and ranges[0] == ranges[1]


def test_the_export_for_gcompress_has_its_fields_and_its_statistics(anydim):
    records = [record(times=[1, 1, 4], case={"k": k}) for k in (96, 107)]
    records += [record("torch", case={"k": 96}, status="failed", reason="no kernel")]
    records += [
        record(workload="attention", experiment="sdpa", case={"dtype": "f16", "head_dim": 107}, kernel="efficient")
    ]
    folder = write_run(anydim.folder / "run", records, experiments={"study": {"plots": []}, "sdpa": {"plots": []}})
    anydim("report", folder, "--export", "gcompress")
    gemm, sdpa = read_json(folder / "gemm_results.json"), read_json(folder / "sdpa_results.json")
    assert (list(gemm), gemm["config"]["k_values"]) == (["config", "experiments"], [96, 107])
    entry = gemm["experiments"][1]
    assert [entry[key] for key in ("experiment_type", "m", "k", "dtype")] == ["reduction_k", 256, 107, "float32"]
    assert entry["shape"] == {"m": 256, "n": 256, "k": 107}
    timing, performance = entry["timing"], entry["performance"]
    assert [timing[key] for key in ("mean", "std", "p50", "p90", "p99")] == pytest.approx([2, 2**0.5, 1, 3.4, 3.94])
    assert (timing["times_ms"], timing["times_s"]) == ([1, 1, 4], [0.001, 0.001, 0.004])
    assert (performance["tflops_mean"], performance["tflops_stats"]["mean"]) == pytest.approx((0.05, 0.075))
    assert (performance["bandwidth_gbs_mean"], performance["bandwidth_gbs_stats"]["max"]) == pytest.approx((0.5, 1))
    (entry,) = sdpa["experiments"]
    keys = ("batch_size", "seq_len", "n_heads", "head_dim", "dtype", "backend_used")
    assert [entry[key] for key in keys] == [1, 1024, 12, 107, "float16", "mem_efficient"]

    anydim("report", folder, "--export", "gcompress", "--impl", "torch")
    (entry,) = read_json(folder / "gemm_results.json")["experiments"]
    assert entry["error"] == "no kernel" and "timing" not in entry
    assert "the only format is gcompress" in anydim.refusal("report", folder, "--export", "csv")
