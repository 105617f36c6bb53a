"""Where the elements of a user's array lie in memory."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from workbench.tensors.specs import overlaps_itself

# The widest load that a GPU has. A view keeps its address modulo this, because a kernel may depend on it.
ALIGNMENT = 16


@dataclass(frozen=True)
class Layout:
    """An array's storage is the aligned stretch of bytes that holds all its elements. The rest are gaps."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    dtype: np.dtype
    misalignment: int = 0  # of its first element, in bytes
    library: str = "numpy"  # of the array that the user gave: "numpy", "torch" or "cupy"
    is_on_host: bool = True

    @staticmethod
    def dense(array: np.ndarray) -> "Layout":
        """That of an aligned copy without gaps: column-major if the array is, and else row-major."""
        return Layout(array.shape, _dense_strides(array.shape, array.itemsize, order_of(array)), array.dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def order(self) -> Literal["C", "F"] | None:
        """None unless it is row-major or column-major. The stride of an axis of one element is free."""
        for order in ("C", "F"):
            dense = _dense_strides(self.shape, self.dtype.itemsize, order)
            triples = zip(self.shape, self.strides, dense, strict=True)
            if not self.size or all(size == 1 or own == wanted for size, own, wanted in triples):
                return order
        return None

    @property
    def listing_order(self) -> Literal["C", "F"]:
        return self.order or "C"

    @property
    def is_dense(self) -> bool:
        """Whether its storage is just its elements, in row-major or column-major order."""
        return self.order is not None and not self.misalignment

    @cached_property
    def start(self) -> int:
        """The offset in its storage of the first element, whose address a kernel is given."""
        below = -sum(min(reach, 0) for reach in self._reaches)
        return below + (self.misalignment - below) % ALIGNMENT

    @cached_property
    def nbytes(self) -> int:
        """Of its storage."""
        above = sum(max(reach, 0) for reach in self._reaches)
        return self.start + above + self.dtype.itemsize if self.size else 0

    @property
    def element_strides(self) -> tuple[int, ...] | None:
        """None if a stride is no whole number of elements, as for a field of packed structs."""
        itemsize = self.dtype.itemsize
        if any(stride % itemsize for stride in self.strides):
            return None
        return tuple(stride // itemsize for stride in self.strides)

    @property
    def overlaps_itself(self) -> bool:
        return overlaps_itself(self.shape, self.strides, self.dtype.itemsize)

    def view(self, storage: np.ndarray) -> np.ndarray:
        """The array, over the bytes of its storage."""
        if not self.size:
            return np.empty(self.shape, self.dtype)
        return np.ndarray(self.shape, self.dtype, storage.data, self.start, self.strides)

    def stored(self, values: np.ndarray, gap: int = 0) -> np.ndarray:
        """The bytes of a storage that holds these values, with `gap` in every other byte."""
        if self.is_dense:
            return values.ravel(self.order).view(np.uint8)
        storage, raw = np.full(self.nbytes, gap, np.uint8), np.dtype((np.void, self.dtype.itemsize))
        self.view(storage).view(raw)[...] = values.view(raw)  # as bytes, so that padding is copied too
        return storage

    def filled(self, element: int, gap: int) -> np.ndarray:
        """A storage with one value in every byte of its elements, and another in its gaps."""
        one = np.full(self.dtype.itemsize, element, np.uint8).view(self.dtype).reshape(())
        return self.stored(np.broadcast_to(one, self.shape), gap)

    def listed(self, values: np.ndarray) -> np.ndarray:
        """Flat and without gaps. For a dense layout, this is the order in memory."""
        return values.ravel(self.listing_order)

    def unlisted(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(self.shape, order=self.listing_order)

    def describe_strides(self) -> str:
        strides = self.element_strides
        return f"{self.strides} bytes" if strides is None else str(strides)

    @property
    def _reaches(self) -> list[int]:
        return [stride * (size - 1) for size, stride in zip(self.shape, self.strides, strict=True) if size]


def order_of(array: np.ndarray) -> Any:
    """The order in which its values are listed: "F" if it is column-major, and else "C"."""
    return "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"


def flat(array: np.ndarray) -> np.ndarray:
    return array.ravel(order_of(array))


def _dense_strides(shape: tuple[int, ...], itemsize: int, order: str) -> tuple[int, ...]:
    inner = (shape[axis + 1 :] if order == "C" else shape[:axis] for axis in range(len(shape)))
    return tuple(itemsize * math.prod(sizes) for sizes in inner)
