"""Checks the types of a call's options, and that they fit their C types. The library checks their values."""

import numbers
from typing import Any

import numpy as np

from ._calls import AttentionOptions

_ALIGNMENTS = {None: 0, "start": 1, "end": 2}  # anydim_align
_SMALLEST_NORMAL_F32, _LARGEST_F32 = 2.0**-126, 3.4028234e38


def integer(name: str, value: Any, lowest: int = -(2**63), highest: int = 2**63 - 1) -> int:
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, numbers.Integral)):
        raise TypeError(f"{name} is of type {type(value).__name__}, and must be an integer")
    if not lowest <= int(value) <= highest:
        raise ValueError(f"{name} is {value}, outside {lowest}..{highest}")
    return int(value)


def real(name: str, value: Any) -> float:
    if type(value) is not float:
        if isinstance(value, bool) or not hasattr(value, "__float__") or getattr(value, "shape", ()) != ():
            raise TypeError(f"{name} is of type {type(value).__name__}, and must be a number")
        if getattr(value, "requires_grad", False):
            raise TypeError(f"{name} requires a gradient, and can be given none")
    if not -_LARGEST_F32 <= float(value) <= _LARGEST_F32:
        raise ValueError(f"{name} is {value}, and must be finite in float32")
    return float(value)


def flag(name: str, value: Any) -> bool:
    if type(value) is not bool and value not in (0, 1):
        raise TypeError(f"{name} is {value!r}, and must be True or False")
    return bool(value)


def operand(name: str, value: Any) -> Any:
    """An array as it is, and a number as a float."""
    if value is None:
        raise TypeError(f"{name} is None, and must be an array or a number")
    return float(value) if isinstance(value, (int, float, np.integer, np.floating)) else value


def attention_options(
    scale: Any, softcap: Any, causal: Any, align: Any, offset: Any, window: Any, dropout: Any
) -> AttentionOptions:
    if align not in (None, "start", "end"):
        raise ValueError(f'align is {align!r}, and must be "start", "end" or None')
    left = right = -1
    if window is not None:
        if not isinstance(window, (tuple, list)) or len(window) != 2:
            raise TypeError(f"window is {window!r}, and must be a pair (left, right)")
        left, right = [-1 if reach is None else integer("window", reach) for reach in window]
    softcap = 0.0 if softcap is None else real("softcap", softcap)
    if softcap and -_SMALLEST_NORMAL_F32 < softcap < _SMALLEST_NORMAL_F32:
        raise ValueError(f"softcap is {softcap}, too small for float32. None, or 0, is no softcap")
    # The usual values are checked inline, since three more function calls would add 5% to a tiny attention call.
    return AttentionOptions(
        None if scale is None else real("scale", scale),
        softcap,
        causal if type(causal) is bool else flag("causal", causal),
        _ALIGNMENTS[align],
        offset if type(offset) is int and -(2**63) <= offset < 2**63 else integer("offset", offset),
        left,
        right,
        dropout if type(dropout) is float and 0 <= dropout <= 1 else real("dropout", dropout),
    )
