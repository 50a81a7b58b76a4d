"""Finds the C extension, which loads libanydim."""

import os
import re
import sys
from pathlib import Path


def _library_folders() -> list[str]:
    """The folders where libanydim may be: that of a copy that is already loaded, and then LD_LIBRARY_PATH."""
    maps = Path("/proc/self/maps")
    loaded = re.findall(rb" (/.*)/libanydim\.so", maps.read_bytes()) if maps.exists() else []
    return [*map(os.fsdecode, loaded[:1]), *filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))]


# A wheel has the extension inside the package. In a checkout, the build leaves it beside the library.
for _folder in _library_folders():
    if os.path.exists(f"{_folder}/anydim/_native.abi3.so"):
        sys.modules[__package__].__path__.append(os.path.abspath(f"{_folder}/anydim"))


def _inherits_openmp() -> bool:
    """Whether this process is a fork of one that has GNU OpenMP, which would wait for ever for its parent's threads.

    The library notices the forks that happen once it is loaded. This finds one that came before.
    """
    forked_without_exec = 0x40  # PF_FORKNOEXEC, in the ninth field.
    try:
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
    except OSError:
        return False
    if not flags & forked_without_exec or b"libgomp" not in Path("/proc/self/maps").read_bytes():
        return False
    try:
        return b"libgomp" in Path(f"/proc/{os.getppid()}/maps").read_bytes()
    except OSError:
        return True


_THREADS_WERE_LOST = _inherits_openmp()  # Asked before loading the library, which links OpenMP itself.

try:
    import anydim._native as native
except ImportError as error:
    raise ImportError(
        f"anydim's C library did not load: {error}. `pip install .` builds it. To use a checkout instead, run `make` "
        "with Python's headers installed, and add build/lib to LD_LIBRARY_PATH"
    ) from None

__all__ = ["choose_threads", "native"]


def choose_threads(threads: int) -> None:
    native.choose_threads(1 if _THREADS_WERE_LOST else threads)


choose_threads(0)
