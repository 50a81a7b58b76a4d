"""Arrays of any other library that speaks DLPack, such as JAX or CuPy."""

import sys
from typing import Any, NamedTuple

from ._calls import Description
from ._library import native

# For each of DLPack's GPU types, its number for the default stream: CUDA, ROCm, and CUDA's managed memory.
_DEFAULT_STREAMS = {2: 1, 10: 0, 13: 1}


class Owner(NamedTuple):
    array: Any
    capsule: object


def describe(name: str, array: Any) -> Description:
    """Exports an array through DLPack. On a GPU, its library makes the default stream wait until the data is ready."""
    stream = _DEFAULT_STREAMS.get(array.__dlpack_device__()[0])
    keywords = {} if stream is None else {"stream": stream}
    try:
        capsule = array.__dlpack__(**keywords, max_version=(1, 0), copy=False)
    except TypeError:  # Before DLPack 1.0.
        capsule = array.__dlpack__(**keywords)
    description = Description(*native.describe_capsule(capsule), Owner(array, capsule))
    if description.device.partition(":")[0] not in ("cpu", "cuda", "hip"):
        raise ValueError(f"{name} is on {description.device}, and anydim runs on CPUs and on NVIDIA and AMD GPUs")
    return description


def create_beside(like: Description, function: str, argument: Any, dtype: str) -> Description | None:
    """Calls `empty` or `asarray` of the library that `like` belongs to, if it has them."""
    array = like.owner.array
    if hasattr(array, "__array_namespace__"):
        library, keywords = array.__array_namespace__(), {"device": array.device}
    else:
        library, keywords = sys.modules.get(type(array).__module__.partition(".")[0]), {}
    if not hasattr(library, function):
        return None
    own_dtype = array.dtype if dtype == like.dtype else getattr(library, dtype)
    return describe("the result", getattr(library, function)(argument, dtype=own_dtype, **keywords))
