"""What a call runs and allocates, as PyTorch's profiler reports it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

CALL_MARKER = "anydim: the timed call"

# Operations that make a view, allocate or convert a number, and so touch no tensor's elements themselves.
NOT_KERNELS = re.compile(
    r"aten::(_?(unsafe_)?(view|reshape)(_as|_alias)?|as_strided_?|(new_)?empty(_like|_strided)?|resize_|resolve_\w+|"
    r"t|mT|numpy_T|transpose_?|permute|expand(_as)?|select|slice|narrow|(un)?squeeze_?|(un)?flatten|alias|detach_?|"
    r"split\w*|chunk|unbind|to|contiguous|item|_local_scalar_dense|lift_fresh|result_type|scalar_tensor|is_\w+)"
)

# Operations that only choose others, or chain them.
COMPOSITES = re.compile(
    r"aten::(scaled_dot_product_attention|_scaled_dot_product_attention_math|matmul|linear|einsum|softmax|"
    r"_safe_softmax|layer_norm|_transformer_encoder_layer_fwd|_native_multi_head_attention)"
)

BACK_END = re.compile(r"aten::_scaled_dot_product_(flash|efficient|cudnn|attention_math)")


@dataclass
class Counts:
    kernels: list[str] = field(default_factory=list)  # of the timed call, in order
    back_end: str | None = None  # of attention, in the timed call or before it
    peak_bytes: int = 0


def walk(events: list[Any]) -> Iterator[Any]:
    for event in events:
        yield event
        yield from walk(event.children)


def is_number_conversion(event: Any) -> bool:
    """A Python number beside a tensor becomes a tensor of no dimensions, and is then cast."""
    return bool(event.name == "aten::_to_copy" and getattr(event.extra_fields.inputs[0], "sizes", None) == [])


def kernels_in(events: list[Any]) -> Iterator[str]:
    for event in events:
        name = event.name
        if name.startswith("aten::") and not NOT_KERNELS.fullmatch(name) and not COMPOSITES.fullmatch(name):
            if not is_number_conversion(event):
                yield name[len("aten::") :]
        elif name.startswith(("cpp_fused", "graph_", "triton_")):
            yield name
        else:
            yield from kernels_in(event.children)


@contextmanager
def counted(device_type: str) -> Iterator[Counts]:
    """Fills the counts on leaving. Kernels count only inside `record_function(CALL_MARKER)`; memory, throughout."""
    counts = Counts()
    profiler: Any = torch.autograd.profiler.profile(profile_memory=True, record_shapes=True)
    with profiler:
        yield counts
    held = 0
    for event in sorted(walk(profiler.kineto_results.experimental_event_tree()), key=lambda event: event.start_time_ns):
        if event.name == "[memory]":
            held += event.extra_fields.alloc_size if event.extra_fields.device.type == device_type else 0
            counts.peak_bytes = max(counts.peak_bytes, held)
        elif event.name == CALL_MARKER:
            counts.kernels = list(kernels_in(event.children))
        elif match := BACK_END.match(event.name):
            counts.back_end = match[1].replace("attention_", "")
