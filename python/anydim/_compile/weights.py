"""The cache behind the option `pack_weights`. All graphs share it, and it repacks a parameter that has changed."""

import weakref
from typing import NamedTuple

from torch import Tensor
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook
from torch.utils.weak import WeakIdKeyDictionary

from .._torch.call_list import Packed, pack
from .runtime import aligned


class Matrix(NamedTuple):
    """A [K, N] view of a parameter."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


class _Copy:
    """A packed copy of one matrix of a parameter. It holds the parameter weakly, and is dropped with it."""

    __slots__ = ("__weakref__", "address", "packed", "parameter", "storage", "version")

    def __init__(self, parameter: Tensor, matrix: Matrix) -> None:
        parameter = aligned(parameter)
        self.parameter, self.storage = weakref.ref(parameter), weakref.ref(parameter.untyped_storage())
        self.version, self.address = parameter._version, parameter.data_ptr()
        offset = int(parameter.storage_offset()) + matrix.offset
        self.packed = pack(parameter.detach().as_strided(matrix.shape, matrix.strides, offset))

    def is_of(self, parameter: Tensor) -> bool:
        """Whether this is a copy of the parameter as it is now.

        The storage is checked too: `model.half().float()` keeps the version and may reuse the old address, but it frees
        the old storage.
        """
        return (
            self.parameter() is parameter
            and self.version == parameter._version
            and self.address == parameter.data_ptr()
            and self.storage() is not None
        )


_copies: WeakIdKeyDictionary = WeakIdKeyDictionary()  # For each living parameter, a _Copy of each Matrix.


def _current_copy(parameter: Tensor, matrix: Matrix) -> _Copy:
    copies: dict[Matrix, _Copy] = _copies.setdefault(parameter, {})
    if matrix not in copies or not copies[matrix].is_of(parameter):
        copies.pop(matrix, None)  # First, so that the old copy and the new are not both in memory.
        copies[matrix] = _Copy(parameter, matrix)
    return copies[matrix]


def _drop_copies(optimizer: Optimizer, *_: object) -> None:
    """Runs after every optimizer step, since fused optimizers change parameters without bumping their versions."""
    for group in optimizer.param_groups if _copies else ():
        for parameter in group["params"]:
            _copies.pop(parameter, None)


register_optimizer_step_post_hook(_drop_copies)


class PackedWeights:
    """The packed weights of one segment."""

    def __init__(self, matrices: list[Matrix]) -> None:
        self._matrices = matrices
        self._last_used: list[weakref.ref[_Copy] | None] = [None] * len(matrices)  # Saves a lookup in `_copies`.

    def current(self, *parameters: Tensor) -> list[Packed]:
        """An up-to-date packed copy of each matrix, given the parameter that holds each."""
        packed = []
        for i, (parameter, last) in enumerate(zip(parameters, self._last_used, strict=True)):
            copy = last() if last else None
            if copy is None or not copy.is_of(parameter):
                del copy
                copy = _current_copy(parameter, self._matrices[i])
                self._last_used[i] = weakref.ref(copy)
            packed.append(copy.packed)
        return packed
