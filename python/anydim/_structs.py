"""The structs of include/anydim, as bytes. One `pack` costs what ctypes takes to set a few fields."""

import ctypes
from collections.abc import Sequence
from struct import Struct

MAX_RANK = 8
F32, F16, BF16, I32, BOOL = range(1, 6)
ALIGNMENTS = {None: 0, "start": 1, "end": 2}

_TENSORS = [Struct("Pii" + 2 * f"{rank}q{8 * (MAX_RANK - rank)}x") for rank in range(MAX_RANK + 1)]
_TENSOR = f"{_TENSORS[0].size}s"

# Each starts with its size. A tensor's field is padded with zeros, so LEFT_OUT leaves it out.
LEFT_OUT = b""
ATTENTION = Struct("N" + 7 * _TENSOR + "ff?iqqqdQ")
ATTENTION_BACKWARD = Struct("NP" + 5 * _TENSOR)
EVALUATE = Struct("NPPq" + _TENSOR)
NORMS = {"layer_norm": Struct("N" + 4 * _TENSOR + "d"), "rms_norm": Struct("N" + 3 * _TENSOR + "d")}
NORMS_BACKWARD = {"layer_norm": Struct("NP" + 4 * _TENSOR), "rms_norm": Struct("NP" + 3 * _TENSOR)}


class CallInfo(ctypes.Structure):
    """The head of anydim_call_info."""

    _fields_ = (
        ("struct_size", ctypes.c_size_t),
        ("kernel", ctypes.c_char * 64),
        ("launches", ctypes.c_int64),
        ("workspace_bytes", ctypes.c_size_t),
    )


class ExprInfo(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_size_t),
        ("rank", ctypes.c_int64),
        ("shape", ctypes.c_int64 * MAX_RANK),
        ("product_flops", ctypes.c_double),
    )


def tensor(name: str, address: int, dtype: int, shape: Sequence[int], strides: Sequence[int]) -> bytes:
    rank = len(shape)
    if rank > MAX_RANK:
        raise ValueError(f"{name} has {rank} axes, and may have at most {MAX_RANK}")
    return _TENSORS[rank].pack(address, dtype, rank, *shape, *strides)


def address_of(struct: bytes) -> int:
    """For a struct that points to this one. The caller keeps it alive."""
    return ctypes.c_void_p.from_buffer(ctypes.c_char_p(struct)).value or 0
