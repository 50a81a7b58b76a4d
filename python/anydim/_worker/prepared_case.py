"""A case made ready to run: its tensors mapped from shared memory, padded if need be, and its call built."""

from __future__ import annotations

import math
import mmap
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from . import attention, expressions, norms, products, transformer
from .counting import CALL_MARKER, counted
from .devices import Cpu
from .task import Call, Pieces, RefusalError, Task, UserKernel

MEMORY_DESCRIPTOR = 4
EVERY_PART = -1
DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16, "bool": torch.bool, "i32": torch.int32}

BUILDERS: dict[str, Callable[[Task], Call]] = {
    "attention": attention.build,
    "gemm": products.build_gemm,
    "addmm": products.build_addmm,
    "bandwidth": products.build_bandwidth,
    "fused": expressions.build_fused,
    "chain": expressions.build_chain,
    "elementwise": expressions.build_elementwise,
    "reduce": products.build_reduce,
    "norm": norms.build,
    "transformer": transformer.build,
}


def map_region(region: dict[str, int], flags: int) -> mmap.mmap:
    return mmap.mmap(MEMORY_DESCRIPTOR, region["bytes"], flags=flags, offset=region["offset"])


def as_list(result: Any) -> list[Any]:
    return list(result) if isinstance(result, (tuple, list)) else [result]


def returned(result: Any) -> list[Any]:
    """All that a call handed back, whether or not it is in the outputs' shapes."""
    return [one for each in as_list(result) for one in (each.tensors if isinstance(each, Pieces) else [each])]


def joined(result: Any) -> list[Any]:
    return [
        one for each in as_list(result) for one in (each.join(each.tensors) if isinstance(each, Pieces) else [each])
    ]


class Operand:
    """One tensor of a case, in up to three forms.

    `shared` is in the lab's shared memory, `resident` is its copy on the device, and `seen` is the padded copy of that
    which the kernel is given. Where no copying or padding is needed, they are the same tensor.
    """

    def __init__(self, description: dict[str, Any], region: mmap.mmap, place: torch.device) -> None:
        self.name: str = description["name"]
        self.part: int = description["part"]
        self.is_output: bool = description["is_output"]
        self.changes: bool = description["changes"]  # from turn to turn
        layout, padded = description["layout"], description["padded"]
        dtype, shape = DTYPES[layout["dtype"]], layout["shape"]
        flat = torch.frombuffer(region, dtype=dtype, count=math.prod(shape), offset=description["offset"])
        self.shared = flat.as_strided(shape, layout["strides"]).detach()
        self.resident = self.seen = self.shared if description["stays_on_host"] else self.shared.to(place)
        self.is_padded = padded is not None
        self.corner = tuple(slice(length) for length in shape)
        if self.is_padded:
            self.seen = torch.empty_strided(padded["shape"], padded["strides"], dtype=dtype, device=place).zero_()
            self.pad()

    def pad(self) -> None:
        # Write through `.data`, so that autograd does not think that a saved tensor has been modified.
        self.seen.data[self.corner].copy_(self.resident)


class PreparedCase:
    def __init__(self, request: dict[str, Any], device: Cpu, mode: str, kernel: UserKernel) -> None:
        # A private mapping shares the lab's pages, but keeps a kernel's writes from reaching the other workers.
        inputs = map_region(request["inputs"], mmap.MAP_PRIVATE)
        outputs = map_region(request["outputs"], mmap.MAP_SHARED)
        self.operands = [
            Operand(each, outputs if each["is_output"] else inputs, device.place) for each in request["operands"]
        ]
        self.outputs = [operand for operand in self.operands if operand.is_output]
        self.pads_per_call = request["case"].get("padding") == "per_call" and any(o.is_padded for o in self.operands)
        self.device, self.title = device, request["title"]
        self.builder = BUILDERS[request["workload"]]
        self.tasks = []
        for part in sorted({operand.part for operand in self.outputs}):
            own = [operand for operand in self.operands if operand.part in (part, EVERY_PART)]
            task = Task(
                case=request["case"],
                inputs={operand.name: operand.seen for operand in own if not operand.is_output},
                outputs={operand.name: operand.seen for operand in own if operand.is_output},
                true_shapes={operand.name: list(operand.shared.shape) for operand in own},
                mode=mode,
                function=kernel.function,
                setup=kernel.setup,
                wait=device.wait,
                headroom_bytes=math.inf if request["headroom_bytes"] is None else request["headroom_bytes"],
            )
            self.tasks.append(task)
        self.result: Any = None
        self.versions = [operand.seen._version for operand in self.operands]
        self.call: Call = lambda: None

    def clear(self) -> None:
        """Before a checked turn, copies the poisoned outputs and the changed input to their other forms."""
        for operand in self.operands:
            if not operand.is_output and not operand.changes:
                continue
            if operand.resident is not operand.shared:
                operand.resident.data.copy_(operand.shared)
            if operand.is_padded:
                operand.pad()
        for task in self.tasks:
            if task.refresh:
                task.refresh()

    def build(self) -> None:
        calls = [self.builder(task) for task in self.tasks]
        padded_inputs = [operand for operand in self.operands if operand.is_padded and not operand.is_output]

        def call_all() -> list[Any]:
            return [result for call in calls for result in as_list(call())]

        def call_with_copies() -> list[torch.Tensor]:
            for operand in padded_inputs:
                operand.pad()
            self.store(joined(call_all()))
            return [operand.resident for operand in self.outputs]

        self.call = call_with_copies if self.pads_per_call else calls[0] if len(calls) == 1 else call_all

    def forget_call(self) -> None:
        self.call = lambda: None
        for task in self.tasks:
            task.refresh = None

    def prepare(self) -> dict[str, Any]:
        """Builds the call and makes it once, under the profiler."""
        task = self.tasks[0]
        # Compiling, tuning and the loading of a GPU's libraries are not to be counted.
        if task.mode == "compile" or task.function or self.device.place.type != "cpu":
            self.build()
            self.call()
        elif self.builder is transformer.build and task.case["pass"] == "forward":
            self.build()  # which tries the fast path
        elif self.builder is attention.build and attention.tries_each_method(task):
            self.build()
        self.forget_call()  # or the profiler would see memory freed that it never saw allocated
        with counted(self.device.place.type) as counts:
            self.build()
            self.device.wait()
            start = time.perf_counter()
            with torch.autograd.profiler.record_function(CALL_MARKER):
                self.result = self.call()
            self.device.wait()
            seconds = time.perf_counter() - start

        results = returned(self.result)
        allocated = sum(each.nbytes for each in results if isinstance(each, torch.Tensor) and not self.owns(each))
        if self.pads_per_call:
            allocated -= sum(operand.seen.nbytes for operand in self.operands if operand.is_padded)
        kernel = counts.back_end or "+".join(dict.fromkeys(counts.kernels)) or None
        return {
            "call_seconds": seconds,
            "setup_ms": 1e3 * sum(each.notes["setup_seconds"] for each in self.tasks) if task.setup else None,
            "kernel": f"{kernel} ({task.notes['method']})" if "method" in task.notes else kernel,
            # The profiler does not see a kernel that was launched around PyTorch's dispatcher.
            "kernel_count": len(counts.kernels) or None,
            "memory_bytes": max(counts.peak_bytes - allocated, 0),
        }

    def owns(self, tensor: torch.Tensor) -> bool:
        """Whether the tensor is a view of an operand."""
        address = tensor.untyped_storage().data_ptr()
        return any(address in (operand.seen.data_ptr(), operand.resident.data_ptr()) for operand in self.operands)

    def store(self, results: list[Any]) -> None:
        """Copies results into the outputs, less any padding."""
        if len(results) != len(self.outputs):
            raise RefusalError("wrong", f"it returned {len(results)} values, not {len(self.outputs)}")
        for operand, result in zip(self.outputs, results, strict=True):
            if result is operand.resident:
                continue
            if not isinstance(result, torch.Tensor):
                raise RefusalError("wrong", f"it returned {type(result).__name__}, not a tensor")
            result = torch.atleast_1d(result.detach())
            if result.shape != operand.seen.shape or result.dtype != operand.seen.dtype:
                got, wanted = (f"{each.dtype} {list(each.shape)}" for each in (result, operand.seen))
                raise RefusalError("wrong", f"{operand.name} is {got}, not {wanted}")
            operand.resident.copy_(result[operand.corner])

    def fetch(self) -> None:
        for operand, version in zip(self.operands, self.versions, strict=True):
            if not operand.is_output and operand.seen._version != version:
                raise RefusalError("wrong", f"it changes its input {operand.name}")
        self.store(joined(self.result))
        for operand in self.outputs:
            if operand.resident is not operand.shared:
                operand.shared.copy_(operand.resident)
        # Poison the returned tensors, to catch a kernel that returns a cached result or memory that it has not filled.
        for result in returned(self.result):
            if not self.owns(result):
                with suppress(RuntimeError):  # as for a view that repeats its elements
                    result.detach().fill_(math.nan)
