"""The C extension, whose sources are in python/native.

An array is a NumPy array, a tensor whose type has DLPack's C exchange API, or a `_calls.Description`. An operation's
fields are a dict with the names of its C struct: one that is left out, or None, keeps its default, and the counts are
filled in. A grouped operation takes a list of such dicts.
"""

from collections.abc import Callable, Sequence
from typing import Any

from typing_extensions import Self

version: str
MAX_THREADS: int

def choose_threads(threads: int, /) -> None:
    """Sets the thread count of every context. 0 lets each follow its own `threads` again."""

def describe_capsule(capsule: object, /) -> tuple[int, str, tuple[int, ...], tuple[int, ...], str, bool]:
    """The fields of a Description, except `owner`, for a DLPack capsule. The capsule is not consumed."""

class Expression:
    names: tuple[str, ...]
    kernel_count: int
    def __new__(cls, text: str, /) -> Self: ...
    def result_shape(self, operands: Sequence[Any], /) -> tuple[int, ...]: ...

class Packed:
    """A copy of a [K, N] matrix, for gemm's `packed_b`."""

    def __new__(cls, context: Context, matrix: Any, /) -> Self: ...

class CallList:
    """A list of (operation, fields) pairs, built once and run many times. One thread may use it at a time.

    A tensor is given as (buffer, dtype, shape, strides, offset in bytes), where `buffer` is an index into the `buffers`
    of `Context.run`. `packed_b` is such an index too. In place of any number, (i,) stands for `values[i]`.
    """

    def __new__(cls, calls: tuple[tuple[str, Any], ...], /) -> Self: ...

class Shortcut:
    def __new__(
        cls,
        plain_types: tuple[type, ...],
        watchers: tuple[Callable[[], object], ...],
        is_negated: Callable[[Any], bool],
        is_grad_enabled: Callable[[], bool],
    ) -> Self: ...
    def allows(self, *tensors: object) -> bool:
        """True if no watcher returns true, and each tensor is None or plain, not negated and needs no gradient."""

class Context:
    """One thread may use it at a time. A GPU context is never destroyed: it is kept for reuse.

    Args:
        device: As anydim_context_create takes it.
        describe: Gives the Description of an array of any other type.
        threads, stream: Called before each call, for the thread count and the stream to use.
        allocate: Gives each call a tensor of so many bytes for its workspace, in place of the context's own.
    """

    def __new__(
        cls,
        device: str,
        *,
        describe: Callable[[Any], tuple[Any, ...]] = ...,
        threads: Callable[[], int] = ...,
        stream: Callable[[], int] = ...,
        allocate: Callable[[int], Any] = ...,
    ) -> Self: ...
    def call(self, operation: str, fields: Any, /) -> None: ...
    def multiply(self, a: Any, b: Any, empty: Callable[..., Any], dtype: Any, /) -> Any:
        """a @ b on the CPU, in a result from `empty(shape, strides, dtype)`. On an error it returns None."""

    def evaluate(
        self, expression: Expression, operands: Sequence[Any], empty: Callable[..., Any], dtype: Any, /
    ) -> Any:
        """As `multiply`. It takes only row-major operands that are boolean or have the first one's `dtype`."""

    def run(self, calls: CallList, buffers: Sequence[Any], values: Sequence[float], /) -> None: ...
    def query(
        self, calls: CallList, buffers: Sequence[Any] | None, values: Sequence[float], /
    ) -> list[tuple[str, int, int]]: ...
    def synchronize(self) -> None: ...
