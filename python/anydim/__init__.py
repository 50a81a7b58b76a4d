"""Transformer kernels that are fast at any dimension.

The functions take NumPy arrays or PyTorch tensors, of float32, float16 or bfloat16 and with any strides, and return the
same kind. They copy nothing, release the GIL, and may be called from any thread.

`anydim.torch` has a drop-in for PyTorch's attention, and `anydim.transformers` runs Hugging Face models on it.
"""

import importlib as _importlib
import typing as _typing

from ._api import Expression, attention, fuse, layer_norm, matmul, rms_norm, set_num_threads
from ._library import library as _c_library

__all__ = ["Expression", "attention", "fuse", "layer_norm", "matmul", "rms_norm", "set_num_threads"]
__version__: str = _c_library.anydim_version().decode()

if _typing.TYPE_CHECKING:
    from . import torch as torch
    from . import transformers as transformers
else:

    def __getattr__(name):
        """Imports PyTorch only once it is wanted."""
        if name in ("torch", "transformers"):
            return _importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
