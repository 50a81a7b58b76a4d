"""Answers the lab's requests."""

from __future__ import annotations

import ctypes
import gc
import importlib.util
import json
import math
import os
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import torch

from . import attention
from .slot import Slot
from .task import RefusalError

Message = dict[str, Any]


def load_function(file: str, name: str) -> Callable[..., Any]:
    """Imports the user's file as `python FILE` would run it: with its folder first on the path."""
    path = Path(file).resolve()
    sys.path.insert(0, str(path.parent))
    sys.dont_write_bytecode = True
    loader = importlib.machinery.SourceFileLoader("_anydim_user_kernels", str(path))
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(loader.name, loader, origin=str(path)))
    module.__file__ = str(path)
    sys.modules[loader.name] = module
    loader.exec_module(module)
    function: Callable[..., Any] | None = getattr(module, name, None)
    if function is None or not callable(function):
        raise RefusalError("failed", f"{file} has no function '{name}'")
    return function


class Server:
    def __init__(self) -> None:
        self.slots: dict[int, Slot] = {}
        self.mode = ""
        self.function: Callable[..., Any] | None = None
        self.seed = 0
        self.flusher = torch.empty(0)
        self.settings = ExitStack()

    def open(self, request: Message) -> Message:
        torch.set_num_threads(request["threads"])
        torch.set_float32_matmul_precision("highest")
        torch.backends.cudnn.allow_tf32 = False
        self.seed = request["seed"]
        torch.manual_seed(self.seed)
        if request["function"]:
            self.function = load_function(request["argument"], request["function"])
        else:
            self.mode = request["argument"]
            self.settings.enter_context(attention.setting(self.mode))
        if self.mode == "compile":
            importlib.import_module("torch._inductor.config").cpp.enable_kernel_profile = True  # to be counted
            # The backward pass is run many times over one forward pass, so it may not reuse that one's buffers.
            importlib.import_module("torch._functorch.config").donated_buffer = False  # type: ignore[attr-defined]
        # What has been imported stays, so the collector need not go through it again after each case.
        gc.freeze()
        peer = {"version": str(torch.__version__), "python": sys.executable, "tf32": False}
        return {"peer": peer}

    def prepare(self, request: Message) -> Message:
        torch.manual_seed(self.seed)
        self.slots[request["slot"]] = slot = Slot(request, self.mode, self.function)
        return {**slot.prepare(), "isa": torch.backends.cpu.get_cpu_capability().lower()}

    def flush(self, flush_bytes: int) -> None:
        if self.flusher.nbytes < flush_bytes:
            self.flusher = torch.ones(flush_bytes // 4 + 1)
        self.flusher.sum()

    def time(self, request: Message) -> Message:
        slot = self.slots[request["slot"]]
        call, clock = slot.call, time.perf_counter

        def seconds_each(count: int) -> float:
            # A result is dropped before the next is made, so that the allocator hands out the same pages again.
            slot.result = None
            repeats = range(count - 1)
            start = clock()
            for _ in repeats:
                call()
            slot.result = call()
            return (clock() - start) / count

        warm_calls, least = 0, math.inf
        deadline = clock() + request["warm_seconds"]
        while warm_calls < request["warm_calls"] or clock() < deadline:
            least = min(least, seconds_each(1))
            warm_calls += 1

        times_ms, batch = [], request.get("calls_per_sample", 1)
        for _ in range(request.get("samples", 0)):
            if request["flush_bytes"]:
                self.flush(request["flush_bytes"])
            times_ms.append(1e3 * seconds_each(batch))
        calls = warm_calls + batch * len(times_ms)
        return {
            "times_ms": times_ms,
            "host_ms": times_ms,
            "call_seconds": least if warm_calls else None,
            "calls": calls,
        }

    def fetch(self, request: Message) -> Message:
        self.slots[request["slot"]].fetch()
        return {}

    def release(self, _: Message) -> Message:
        self.slots.clear()
        if self.mode == "compile":
            torch.compiler.reset()  # or it stops compiling after a few shapes
        gc.collect()
        with suppress(AttributeError):  # only glibc has it
            ctypes.CDLL(None).malloc_trim(0)
        return {}


def failure(error: BaseException) -> Message:
    """The status that an exception stands for, and its first line with the place where the user's code raised it."""
    if isinstance(error, RefusalError):
        return {"status": error.status, "reason": str(error)}
    lines = str(error).strip().splitlines()
    reason = type(error).__name__ + (f": {lines[0][:500]}" if lines else "")
    library = str(Path(torch.__file__).parent)
    frames = [
        each for each in traceback.extract_tb(error.__traceback__) if not each.filename.startswith(("<", library))
    ]
    if frames:
        reason += f" ({frames[-1].filename}, line {frames[-1].lineno})"
    if isinstance(error, MemoryError) or "can't allocate memory" in reason or "out of memory" in reason:
        status = "out_of_memory"
    elif isinstance(error, NotImplementedError) or "not implemented for" in reason:
        status = "unsupported"
    else:
        status = "failed"
    return {"status": status, "reason": reason.encode(errors="replace").decode().replace("\0", "?")}


def serve(channel: BufferedIOBase, greeting: Message) -> None:
    server = Server()
    gc.disable()  # It would run in the middle of somebody's turn.
    request: Message | None = greeting
    while request:
        try:
            reply = {"status": "ok", **getattr(server, request["op"])(request)}
        except (Exception, SystemExit) as error:
            reply = failure(error)
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        channel.write(json.dumps(reply).encode() + b"\n")
        channel.flush()
        request = json.loads(channel.readline() or "null")
    os._exit(0)  # Taking PyTorch down in good order would add half a second to each run.
