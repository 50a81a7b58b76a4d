"""How work is timed on a CPU and on a GPU. lab/workers/device.c does the same for the workers in C."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from .task import RefusalError

# As in lab/workers/protocol.h.
SAMPLES_FOR_A_HOST_TIME = 8

Work = Callable[[], None]


class Cpu:
    def __init__(self) -> None:
        self.place = torch.device("cpu")
        self.flusher = torch.empty(0)

    def isa(self) -> str:
        return str(torch.backends.cpu.get_cpu_capability()).lower()

    def wait(self) -> None:
        pass

    def release(self) -> None:
        pass

    def named_range(self, title: str) -> AbstractContextManager[Any]:
        return nullcontext()

    def flush(self, flush_bytes: int) -> None:
        """Evicts the tensors from the caches, by reading `flush_bytes` of another buffer."""
        if self.flusher.nbytes < flush_bytes:
            self.flusher = torch.ones(flush_bytes // 4 + 1, device=self.place)
        if flush_bytes:
            self.flusher.sum()

    def time_on_host(self, work: Work, flush_bytes: int = 0) -> tuple[float, float]:
        """The seconds until `work` has returned, and until the device has done it."""
        self.flush(flush_bytes)
        self.wait()
        start = time.perf_counter()
        work()
        queued = time.perf_counter()
        self.wait()
        return queued - start, time.perf_counter() - start

    def sample(self, work: Work, count: int, flush_bytes: int) -> tuple[list[float], list[float]]:
        """Seconds by the device's clock, and by the host's."""
        seconds = [self.time_on_host(work, flush_bytes)[0] for _ in range(count)]
        return seconds, seconds


class Gpu(Cpu):
    """A card of either vendor: PyTorch calls both "cuda"."""

    def __init__(self, name: str) -> None:
        super().__init__()
        vendor, _, number = name.partition(":")
        index = int(number or 0)
        if not getattr(torch.version, vendor) or index >= torch.cuda.device_count():
            raise RefusalError("skipped", f"PyTorch {torch.__version__} does not see {name}")
        self.place = torch.device("cuda", index)
        torch.cuda.set_device(self.place)
        # The backward pass then runs in this thread, where the profiler nests it under the timed call.
        torch.autograd.set_multithreading_enabled(False)
        # Ticks of torch.cuda._sleep. If they are core cycles, assume a fast clock, since the GPU may be idling now.
        rate = max(self.sleep_rate() for _ in range(3))
        self.ticks_per_second = rate if rate < 150e6 else 2.5e9

    def sleep_rate(self) -> float:
        """The ticks per second of torch.cuda._sleep: core cycles on most cards, and 100 MHz on a Radeon."""
        ticks = 2_000_000
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        torch.cuda._sleep(ticks)
        end.record()
        end.synchronize()
        return ticks / (float(start.elapsed_time(end)) / 1e3)

    def isa(self) -> str:
        card = torch.cuda.get_device_properties(self.place)
        return str(card.gcnArchName).partition(":")[0] if torch.version.hip else f"sm_{card.major}{card.minor}"

    def wait(self) -> None:
        torch.cuda.synchronize()

    def release(self) -> None:
        torch.cuda.empty_cache()

    def named_range(self, title: str) -> AbstractContextManager[Any]:
        named: AbstractContextManager[Any] = torch.cuda.nvtx.range("{}", title)
        return named

    def time_on_device(self, work: Work, flush_bytes: int, queued_seconds: float) -> float:
        """Times `work` with events. The GPU sleeps until all the work is queued, which hides launch latency."""
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self.flush(flush_bytes)
        torch.cuda._sleep(int(min(2 * queued_seconds + 100e-6, 0.05) * self.ticks_per_second))
        start.record()
        work()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3

    def sample(self, work: Work, count: int, flush_bytes: int) -> tuple[list[float], list[float]]:
        on_device, on_host, queued = [], [], 0.0
        for index in range(count):
            if index % SAMPLES_FOR_A_HOST_TIME == 0:
                queued, done = self.time_on_host(work, flush_bytes)
                on_host.append(done)
            on_device.append(self.time_on_device(work, flush_bytes, queued))
        return on_device, on_host
