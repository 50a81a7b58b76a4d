"""Gives the tests, and the Pythons that they start, the checkout's package on a build's library."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
LIBRARIES = Path(os.environ.get("ANYDIM_COMMAND", ROOT / "build/bin/anydim")).resolve().parents[1] / "lib"

# Only to end a hung test.
PATIENCE_SECONDS = 600

sys.path.insert(0, str(ROOT / "python"))
ctypes.CDLL(str(LIBRARIES / "libanydim.so.0"))  # The package then finds it by that name.


@pytest.fixture
def libraries():
    return LIBRARIES


@pytest.fixture
def run_python(tmp_path):
    """Runs a script in a new interpreter, and gives what it printed."""

    def run(script, *arguments, **variables):
        search_paths = {"PYTHONPATH": [ROOT / "python"], "LD_LIBRARY_PATH": [LIBRARIES]}
        for name, folders in search_paths.items():
            variables[name] = ":".join(map(str, filter(None, [variables.get(name), *folders, os.environ.get(name)])))
        if isinstance(script, str):
            (tmp_path / "script.py").write_text(script)
            script = "script.py"
        result = subprocess.run(
            [sys.executable, script, *arguments],
            cwd=tmp_path,
            env={**os.environ, **variables},
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
            check=False,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run
