"""Rehearses `make bundle` and its gpu-check against the emulator. ANYDIM_GPU_BUILD is the build folder to pack."""

import json
import re
import subprocess
import tarfile
from pathlib import Path

import pytest
from gpu_build import ROOT, build_folder

SMALL = ("--batch=1", "--heads=8", "--seq=20", "--kv-seq=40", "--m=40", "--n=40", "--warmup=0", "--iterations=1")


def run(*words, **options):
    return subprocess.run(words, capture_output=True, text=True, check=False, **options)


@pytest.fixture(scope="module")
def archive():
    result = run(ROOT / "scripts/bundle", build_folder())
    assert result.returncode == 0, result.stderr
    return Path(re.match(r"Wrote (.*\.tar\.gz) ", result.stdout)[1])


@pytest.fixture(scope="module")
def bundle(archive, tmp_path_factory):
    folder = tmp_path_factory.mktemp("a node")
    subprocess.run(["tar", "-xzf", archive, "-C", folder], check=True)
    (unpacked,) = folder.iterdir()
    return unpacked


def gpu_check(bundle, folder, *flags, emulator="emulator"):
    environment = {"PATH": f"{folder}:/usr/bin:/bin", "ANYDIM_PYTHON": "false"}
    environment |= {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1"}  # The emulators pay no heed.
    if emulator:
        environment["LD_LIBRARY_PATH"] = str(build_folder() / emulator)
    return run(bundle / "gpu-check", "--verify", "sum", *SMALL, *flags, cwd=folder, env=environment)


def install_sanitizer(folder, body):
    program = folder / "compute-sanitizer"
    program.write_text(f"#!/bin/sh\n{body}\n")
    program.chmod(0o755)


def test_the_archive_is_small_and_holds_no_emulator(archive):
    assert archive.stat().st_size < 40e6
    with tarfile.open(archive) as contents:
        assert [name for name in contents.getnames() if re.search("libcuda|libamdhip", name)] == []


def test_the_bundle_needs_only_glibc(bundle):
    for program in (bundle / "bin/anydim", *bundle.glob("lib*/libanydim.so")):
        libraries = re.findall(r"(\S+) => (.*?)(?: \(0x|$)", run("ldd", program, env={}).stdout, re.MULTILINE)
        outside = {name for name, path in libraries if not path.startswith(str(bundle))}
        assert "libc.so.6" in outside
        assert outside <= {"libc.so.6", "libm.so.6", "libdl.so.2", "librt.so.1", "libpthread.so.0"}


@pytest.mark.parametrize(
    ("emulator", "sanitizers"),
    [("emulator", ["memcheck", "racecheck"]), ("emulator/cdna", [])],
    ids=["nvidia_card", "amd_card"],
)
def test_gpu_check_leaves_one_archive_and_claims_no_speed_for_the_emulator(bundle, tmp_path, emulator, sanitizers):
    install_sanitizer(tmp_path, 'shift 4; exec "$@"')
    result = gpu_check(bundle, tmp_path, emulator=emulator)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.findall(r"(\w+) +passed", result.stdout) == ["env", "verify", *sanitizers, "comparisons"]
    assert result.stdout.count("not measured") == 9

    (results,) = tmp_path.glob("gpu-check-*")
    with tarfile.open(results) as contents:
        (raw,) = (name for name in contents.getnames() if name.endswith("raw.json"))
        records = json.load(contents.extractfile(raw))["records"]
    assert [(r["status"], r["timing"]) for r in records if r["impl"] == "anydim"] == [("ok", None)] * 9


def test_a_sanitizer_error_fails_gpu_check_and_the_results_are_kept(bundle, tmp_path):
    install_sanitizer(tmp_path, "exit 1")
    result = gpu_check(bundle, tmp_path)
    assert result.returncode == 1
    assert re.search("memcheck +FAILED", result.stdout)
    assert len(list(tmp_path.glob("gpu-check-*.tar.gz"))) == 1


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("========= Error: process didn't terminate successfully", 0),
        ("========= Invalid __global__ read of size 16 bytes", 1),
        ("========= Error: Race reported between Write access at prefill_f16_64+0x70", 1),
        ("========= ERROR SUMMARY: 2 errors", 1),
        ("FAILED on cuda:0, sm_80: norm one_row: out is NaN", 1),
    ],
)
def test_a_sanitizer_that_runs_out_of_time_fails_only_for_what_it_found(bundle, tmp_path, line, status):
    install_sanitizer(tmp_path, f'echo "{line}"; exit 124')
    assert gpu_check(bundle, tmp_path).returncode == status


def test_gpu_check_fails_without_a_gpu(bundle, tmp_path):
    result = gpu_check(bundle, tmp_path, emulator=None)
    assert result.returncode != 0
    assert re.search("verify +FAILED", result.stdout)


def test_ratios_are_set_beside_their_targets():
    table = """experiment,impl,head_dim,p50_ms,peak_fraction,status,reason
forward,anydim,107,10,0.5,ok,
forward,torch:flash,107,13,0.4,ok,
forward,torch:cudnn,107,8,0.6,ok,
forward,anydim,112,8,0.5,ok,
gemm,anydim,,,,wrong,"row 3, column 4"
gemm,torch,,2,0.5,ok,
chain,anydim,,1,0.83,ok,
"""
    lines = run("awk", "-F,", "-f", ROOT / "scripts/bundled/gpu-check.awk", input=table).stdout.splitlines()
    assert {
        "forward 107 speed over torch:flash 1.30 meets 1.20 0.80 times the fastest peer, torch:cudnn",
        "forward 107 speed over dim 112 0.80 MISSES 0.91",
        "gemm speed over torch not measured",
        "chain share of the bandwidth 0.83 meets 0.80",
    } <= {" ".join(line.split()) for line in lines}
