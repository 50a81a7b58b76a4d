"""Contexts. Each thread has its own on each device, so calls share nothing and take no lock."""

import ctypes
import threading
from collections.abc import Callable
from functools import partial
from typing import Protocol

from ._library import THREADS_WERE_LOST, destroy_with, library
from ._structs import CallInfo

MAX_THREADS = 4096
_DEFAULT_STREAM = 1  # ANYDIM_DEFAULT_STREAM: to the library, 0 means the context's own.

chosen_threads = 0  # By set_num_threads.


class Memory(Protocol):
    def data_ptr(self) -> int: ...


class Context:
    def __init__(self, device: str) -> None:
        self.handle = ctypes.c_void_p()
        self.threads = 0
        library.anydim_context_create(device.encode(), None, ctypes.byref(self.handle))
        destroy_with(self, partial(library.anydim_context_destroy, self.handle))

    def run_on_threads(self, operation: str, args: bytes, default_threads: int) -> None:
        """A default of 0 is the library's own."""
        threads = 1 if THREADS_WERE_LOST else chosen_threads or default_threads
        if threads != self.threads:
            library.anydim_context_set_threads(self.handle, threads)
            self.threads = threads
        getattr(library, operation)(self.handle, args)

    def run_on_stream(self, operation: str, args: bytes, stream: int, allocate: Callable[[int], Memory]) -> None:
        """Queues the call. Its workspace is let go at once, so `allocate` must reuse memory in the stream's order."""
        library.anydim_context_set_stream(self.handle, stream or _DEFAULT_STREAM)
        info = CallInfo(ctypes.sizeof(CallInfo))
        getattr(library, f"{operation}_query")(self.handle, args, ctypes.byref(info))
        workspace = allocate(info.workspace_bytes) if info.workspace_bytes else None
        address = None if workspace is None else workspace.data_ptr()
        library.anydim_context_set_workspace(self.handle, address, info.workspace_bytes)
        getattr(library, operation)(self.handle, args)


_of_this_thread = threading.local()


def context_on(device: str) -> Context:
    contexts: dict[str, Context] = _of_this_thread.__dict__
    if device not in contexts:
        contexts[device] = Context(device)
    return contexts[device]
