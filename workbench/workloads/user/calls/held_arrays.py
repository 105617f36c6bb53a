"""Restores the arrays inside an argument that is a list, a tuple, a dict or a dataclass."""

import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from workbench.workloads.user.calls.returned import parts_of
from workbench.workloads.user.libraries import library_of


class HeldArrays:
    """They are in their library's memory and not a bench's, and every config is given the same ones."""

    def __init__(self) -> None:
        self._pairs: dict[int, tuple[Any, Any]] = {}  # by the array's id

    def keep(self, arguments: Iterable[Any]) -> None:
        """Copies those that it has not seen before."""
        for array in parts_of(tuple(arguments)):
            if _can_be_written(array) and id(array) not in self._pairs:
                pristine = array.detach().clone() if library_of(array) == "torch" else array.copy()
                self._pairs[id(array)] = weakref.ref(array), pristine
                weakref.finalize(array, self._pairs.pop, id(array))  # one that follows a knob is dropped

    def restore(self) -> None:
        for reference, pristine in list(self._pairs.values()):
            if (array := reference()) is None:
                continue
            # Only if it has changed: an array that is broadcast cannot be assigned to.
            if ((array != pristine) & ((array == array) | (pristine == pristine))).any():
                _detached(array)[...] = pristine


def _can_be_written(value: Any) -> bool:
    if library_of(value) == "torch":
        return str(value.layout) == "torch.strided" and not (value.is_quantized or value.is_nested)
    return library_of(value) == "cupy" or (isinstance(value, np.ndarray) and not value.dtype.hasobject)


def _detached(array: Any) -> Any:
    return array.detach() if library_of(array) == "torch" else array
