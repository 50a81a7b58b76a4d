"""`pip install`, from the source archive through a wheel. Run by a Python that has `build` and PyTorch."""

import json
import os
import pty
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
# What the build takes where it finds a card, with an nvcc that is none.
CARD_WITHOUT_COMPILER = "-Ccmake.define.ANYDIM_CUDA=AUTO", "-Ccmake.define.ANYDIM_NVCC=/bin/false"
# Packaging is what is tested here, and the other sets would take most of the build's time.
ONE_SET_OF_KERNELS = "-Ccmake.define.ANYDIM_ONLY_VECTORS=generic"


def run(*words, folder, status=0, **variables):
    """With nothing in the environment that leads to the checkout."""
    hints = ("PYTHONPATH", "LD_LIBRARY_PATH", "ANYDIM_PYTHON", "ANYDIM_PEERS")
    environment = {name: value for name, value in os.environ.items() if name not in hints} | variables
    result = subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + (result.stderr if status else "")


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """`build` makes the source archive, and then the wheel from that alone."""
    folder = tmp_path_factory.mktemp("dist")
    run(
        sys.executable,
        "-m",
        "build",
        "--outdir",
        folder,
        *CARD_WITHOUT_COMPILER,
        ONE_SET_OF_KERNELS,
        ROOT,
        folder=folder,
    )
    return folder


@pytest.fixture(scope="module")
def programs(dist, tmp_path_factory):
    """The bin/ of a new environment with the wheel in it. It borrows this Python's NumPy and PyTorch."""
    environment = tmp_path_factory.mktemp("an environment")
    run(sys.executable, "-m", "venv", "--without-pip", environment, folder=dist)
    (packages,) = environment.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(path for path in sys.path if path.endswith("site-packages")))
    run(environment / "bin/python", "-m", "pip", "install", "--no-index", *dist.glob("*.whl"), folder=dist)
    return environment / "bin"


def test_the_archives_hold_what_they_should(dist):
    (wheel,), (source,) = dist.glob("anydim-*-cp310-abi3-linux_*.whl"), dist.glob("anydim-*.tar.gz")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {"anydim/py.typed", "anydim/libanydim.so.0", "anydim/_native.abi3.so"} <= set(names)
    assert all(name.startswith("anydim") and not name.endswith((".a", ".h", ".pyc")) for name in names)
    with tarfile.open(source) as archive:
        assert not {Path(name).parts[1] for name in archive.getnames()} & {"build", ".peers", ".tools", "results"}


def test_the_package_works_from_any_folder_and_shares_the_openmp_of_pytorch(programs, tmp_path):
    script = """
import importlib.metadata, json, os, re, anydim, torch
x = torch.randn(1, 2, 64, 8)
torch.testing.assert_close(anydim.attention(x, x, x), torch.nn.functional.scaled_dot_product_attention(x, x, x))
assert anydim.__version__ == importlib.metadata.version("anydim")
assert importlib.metadata.requires("anydim") == ["numpy>=1.24"]
print(json.dumps(sorted(set(re.findall(r"/.*/lib(?:anydim|[gi]?omp\\d?)[-.].*", open("/proc/self/maps").read())))))
"""
    libraries = [Path(path) for path in json.loads(run(programs / "python", "-c", script, folder=tmp_path))]
    (ours,) = [library for library in libraries if library.name.startswith("libanydim")]
    assert programs.parent in ours.parents
    assert len(libraries) == 2


def test_torch_compile_finds_the_back_end_by_name_and_needs_no_compiler(programs, tmp_path):
    script = """
import sys, torch
layer, x = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU()), torch.randn(3, 8)
assert "anydim" not in sys.modules
with torch.no_grad():
    torch.testing.assert_close(torch.compile(layer, backend="anydim", options={"fallback": False})(x), layer(x))
print(sys.modules["anydim"].__file__)
"""
    found = run(programs / "python", "-c", script, folder=tmp_path, PATH="/nowhere")
    assert programs.parent in Path(found.strip()).parents


def test_the_command_has_its_suites_and_finds_the_python_that_it_was_installed_with(programs, tmp_path):
    (tmp_path / "anydim").symlink_to(programs / "anydim")  # As pipx makes it.
    assert "quick" in run(tmp_path / "anydim", "list", folder=tmp_path)
    words = "bench", "attention", "--heads", "2", "--seq", "16", "--impl", "anydim,torch", "--iterations", "1", "--json"
    records = map(json.loads, run(tmp_path / "anydim", *words, folder=tmp_path, PATH="/nowhere").splitlines())
    assert {record["impl"]: record["status"] for record in records} == {"anydim": "ok", "torch": "ok"}


def test_a_build_that_lacked_the_compiler_says_so_when_the_card_is_wanted(programs, tmp_path):
    error = run(programs / "python", "-c", "import anydim._native as n; n.Context('cuda')", folder=tmp_path, status=1)
    assert "its compiler was missing (/bin/false is not of CUDA 12 or later): install that" in error


def test_it_says_so_on_the_terminal_too_where_pip_hides_the_build(tmp_path):
    """The build stops soon after, for want of libraries. pip's own output goes elsewhere."""
    terminal, device = pty.openpty()
    words = sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", *CARD_WITHOUT_COMPILER, ROOT
    hidden = {"PKG_CONFIG_LIBDIR": str(tmp_path), "PKG_CONFIG_PATH": "", "SKBUILD_SEARCH_SITE_PACKAGES": "false"}
    with open(terminal, "rb", 0) as screen, open(device, "rb", 0) as keyboard:
        command = "setsid", "--wait", "--ctty", *words
        subprocess.run(command, cwd=tmp_path, env=os.environ | hidden, stdin=keyboard, capture_output=True, check=False)
        os.set_blocking(terminal, False)
        assert b"anydim: Building without the NVIDIA back end: /bin/false is not" in (screen.read(4096) or b"")


def test_missing_packages_are_named(tmp_path):
    words = sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", ROOT
    # Only libyaml is left to be found.
    shutil.copy(
        Path(run("pkg-config", "--variable=pcfiledir", "yaml-0.1", folder=ROOT).strip(), "yaml-0.1.pc"), tmp_path
    )
    hidden = {"PKG_CONFIG_LIBDIR": str(tmp_path), "PKG_CONFIG_PATH": "", "SKBUILD_SEARCH_SITE_PACKAGES": "false"}
    assert "sudo apt-get install libjansson-dev\n" in run(*words, folder=tmp_path, status=1, **hidden)
