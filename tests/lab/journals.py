"""Makes runs on disk without measuring anything, so that tests of the analysis know the right answers."""

import json
import statistics

CEILING_TFLOPS = 0.2
CEILING_GBS = 40.0
GEMM = {"dtype": "f32", "m": 256, "n": 256, "k": 256}


def record(impl="anydim", ms=1.0, *, times=None, rounds=None, case=None, flops=1e8, moved_bytes=1e6, **fields):
    """An ok record of eight rounds that each took `ms`, or with the given `times`, cut into `rounds` of samples."""
    times = times or [ms] * 8
    p50 = statistics.median(times)
    tflops, gbs = flops / p50 / 1e9, moved_bytes / p50 / 1e6
    ceilings = {"ceiling_tflops": fields.pop("ceiling_tflops", CEILING_TFLOPS), "ceiling_gbs": CEILING_GBS}
    return {
        "format": 1,
        "experiment": "study",
        "workload": "gemm",
        "device": "cpu",
        "case": {**GEMM, **(case or {})} if fields.get("workload", "gemm") == "gemm" else case,
        "impl": impl,
        "kernel": "a_kernel",
        "status": "ok",
        "reason": None,
        "phase": "sweep",
        "threads": 2,
        "isa": "generic",
        "cache": "warm",
        "seed": 42,
        "timing": {"p50": p50, "mean": statistics.mean(times), "min": min(times), "times_ms": times},
        "rounds": [{"samples": samples, **ceilings} for samples in rounds or [1] * len(times)],
        "host_ms": p50,
        "tflops": tflops,
        "bandwidth_gbs": gbs,
        "peak_fraction": max(tflops / ceilings["ceiling_tflops"], gbs / CEILING_GBS),
        "memory_bytes": 491520,
        "kernel_count": 1,
        **fields,
    }


def confirmation(slow, axis, other_size, loss, kind="cliff", verdict="confirmed"):
    """The record of a test of `slow` against another size."""
    against = {**slow["case"], axis: other_size}
    confirm = {"kind": kind, "axis": axis, "against": against, "verdict": verdict, "loss": loss}
    return {**slow, "phase": "confirm", "confirm": confirm}


def write_run(folder, records, *, options=None, experiments=None, environment=None):
    (folder / "journal").mkdir(parents=True)
    write_journal(folder, records)
    config = {"format": 1, "name": "study", "options": options or {}, "experiments": experiments or {}}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "env.json").write_text(json.dumps({"format": 1, "host": "elsewhere", **(environment or {})}))
    return folder


def journal_path(folder):
    return folder / "journal/shard-0-of-1.jsonl"


def write_journal(folder, records):
    journal_path(folder).write_text("".join(json.dumps(one) + "\n" for one in records))


def read_journal(folder):
    return [json.loads(line) for line in journal_path(folder).read_text().splitlines()]


def read_json(path):
    return json.loads(path.read_text())
