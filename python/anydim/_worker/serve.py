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
from .devices import Cpu, Gpu, Work
from .prepared_case import PreparedCase
from .task import RefusalError, UserKernel

Message = dict[str, Any]


def load_kernel(file: str, name: str) -> UserKernel:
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
    return UserKernel(function, getattr(module, f"{name}_setup", None))


def batch_of(case: PreparedCase, count: int) -> Work:
    call, repeats = case.call, range(count - 1)

    def work() -> None:
        # A result is dropped before the next is made, so that the allocator hands out the same pages again.
        case.result = None
        for _ in repeats:
            call()
        case.result = call()

    return work


class Server:
    def __init__(self) -> None:
        self.cases: dict[int, PreparedCase] = {}
        self.mode = ""
        self.kernel = UserKernel()
        self.seed = 0
        self.device = Cpu()
        self.settings = ExitStack()

    def open(self, request: Message) -> Message:
        if request["device"] != "cpu":
            self.device = Gpu(request["device"])
        torch.set_num_threads(request["threads"])
        torch.set_float32_matmul_precision("highest")
        torch.backends.cudnn.allow_tf32 = False
        self.seed = request["seed"]
        torch.manual_seed(self.seed)
        if request["function"]:
            self.kernel = load_kernel(request["argument"], request["function"])
        else:
            self.mode = request["argument"]
            self.settings.enter_context(attention.setting(self.mode))
        if self.mode == "compile":
            importlib.import_module("torch._inductor.config").cpp.enable_kernel_profile = True  # to be counted
            # The backward pass is run many times over one forward pass, so it may not reuse that one's buffers.
            importlib.import_module("torch._functorch.config").donated_buffer = False  # type: ignore[attr-defined]
        # Exempt the imported modules from the collection that follows each case.
        gc.freeze()
        peer: Message = {"version": str(torch.__version__), "python": sys.executable, "tf32": False}
        if torch.version.cuda or torch.version.hip:
            peer |= {"cuda": torch.version.cuda, "hip": torch.version.hip, "cudnn": torch.backends.cudnn.version()}
        return {"peer": peer}

    def prepare(self, request: Message) -> Message:
        torch.manual_seed(self.seed)
        self.cases[request["handle"]] = case = PreparedCase(request, self.device, self.mode, self.kernel)
        return {**case.prepare(), "isa": self.device.isa()}

    def time(self, request: Message) -> Message:
        case = self.cases[request["handle"]]
        if request.get("clears"):
            case.clear()
        warm_calls, least, once = 0, math.inf, batch_of(case, 1)
        deadline = time.perf_counter() + request["warm_seconds"]
        while warm_calls < request["warm_calls"] or time.perf_counter() < deadline:
            least = min(least, self.device.time_on_host(once)[1])
            warm_calls += 1
        if "samples" not in request:
            return {"call_seconds": least}

        samples, calls = request["samples"], request["calls_per_sample"]
        with self.device.named_range(case.title):
            on_device, on_host = self.device.sample(batch_of(case, calls), samples, request["flush_bytes"])
        return {
            "times_ms": [1e3 * seconds / calls for seconds in on_device],
            "host_ms": [1e3 * seconds / calls for seconds in on_host],
            "calls": warm_calls + samples * calls,
        }

    def repeat(self, request: Message) -> Message:
        self.device.time_on_host(batch_of(self.cases[request["handle"]], request["calls"]))
        return {}

    def fetch(self, request: Message) -> Message:
        self.cases[request["handle"]].fetch()
        return {}

    def release(self, _: Message) -> Message:
        self.cases.clear()
        if self.mode == "compile":
            torch.compiler.reset()  # or it stops compiling after a few shapes
        gc.collect()
        self.device.release()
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
    if isinstance(error, MemoryError) or "can't allocate memory" in reason or "out of memory" in reason.lower():
        status = "out_of_memory"
    elif isinstance(error, NotImplementedError) or "not implemented for" in reason:
        status = "unsupported"
    else:
        status = "failed"
    return {"status": status, "reason": reason.encode(errors="replace").decode().replace("\0", "?")}


def serve(channel: BufferedIOBase, greeting: Message) -> None:
    server = Server()
    gc.disable()  # A collection could otherwise fall inside a timing.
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
    os._exit(0)  # A normal exit, with PyTorch's teardown, would add half a second to each run.
