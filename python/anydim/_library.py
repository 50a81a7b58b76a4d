"""libanydim through ctypes, which releases the GIL for the length of each call."""

import ctypes
import os
import re
import sys
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

_SONAME = "libanydim.so.0"


def _load() -> ctypes.CDLL:
    """The wheel's own copy, or else the one that the loader finds."""
    # An editable install spreads the package over two folders.
    copies = (Path(folder, _SONAME) for folder in sys.modules[__package__].__path__)
    try:
        return ctypes.CDLL(next((str(copy) for copy in copies if copy.exists()), _SONAME))
    except OSError as error:
        raise ImportError(f"anydim's C library did not load: {error}. `pip install .` builds it") from None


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


THREADS_WERE_LOST = _inherits_openmp()
library = _load()

_ERRORS = {1: ValueError, 2: NotImplementedError, 3: MemoryError}


def _raise_on_failure(status: int, *_: object) -> int:
    if status:
        message = library.anydim_last_error().decode(errors="replace")
        message = re.sub(r"ANYDIM_ALIGN_(\w+)", lambda name: f'"{name[1].lower()}"', message)
        raise _ERRORS.get(status, RuntimeError)(message)
    return status


def destroy_with(owner: object, destroy: Callable[[], object]) -> None:
    """But not at exit, when a daemon thread may still be in a call, nor in a fork, which loses such threads."""
    process = os.getpid()
    finalizer: Any = weakref.finalize(owner, lambda: os.getpid() == process and destroy())
    finalizer.atexit = False


def _declare() -> None:
    pointer, text, integer, status = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int
    prototypes: dict[str, tuple[type | None, ...]] = {  # The result, and then the parameters.
        "version": (text,),
        "last_error": (text,),
        "context_create": (status, text, pointer, pointer),
        "context_destroy": (None, pointer),
        "context_set_threads": (status, pointer, integer),
        "context_set_stream": (status, pointer, pointer),
        "context_set_workspace": (status, pointer, pointer, ctypes.c_size_t),
        "expr_create": (status, text, pointer, pointer),
        "expr_destroy": (None, pointer),
        "expr_operand_count": (integer, pointer),
        "expr_operand_name": (text, pointer, integer),
        "expr_kernel_count": (integer, pointer),
        "expr_describe": (status, pointer, pointer, integer, pointer),
    }
    differentiable = ("attention", "layer_norm", "rms_norm")
    for operation in ("evaluate", *differentiable, *(f"{name}_backward" for name in differentiable)):
        prototypes[operation] = (status, pointer, pointer)
        prototypes[f"{operation}_query"] = (status, pointer, pointer, pointer)
    for name, (result, *parameters) in prototypes.items():
        function = getattr(library, f"anydim_{name}")
        function.restype, function.argtypes = result, parameters
        if result is status:
            function.errcheck = _raise_on_failure


_declare()
