"""The arrays of a plan's call, as its program describes them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from workbench.tensors.specs import TensorSpec


class Limits(NamedTuple):
    low: int
    high: int
    what: str  # completes "it holds ..."


@dataclass(frozen=True)
class Port:
    """A tensor that a plan reads or writes. `order` lists its axes from outermost to innermost in memory."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    order: tuple[int, ...]
    is_written: bool
    is_read: bool
    # Gives a kernel's own argument, for a call that leaves it out.
    default: Callable[[], np.ndarray] | None = None
    limits: Limits | None = None  # a host array is checked against them
    takes_bool: bool = False  # whether an array of bool may stand for bytes of 0 and 1
    may_write: bool = False  # a kernel's pointer that is not const, whether or not it holds a result
    view: TensorSpec | None = None  # set if it is not dense, but a view of a larger buffer
    # The output, and the byte in it, that this input is copied to unchanged. It may lie there already.
    copied_to: tuple[str, int] | None = None

    @cached_property
    def nbytes(self) -> int:
        """From its first element to its last."""
        return self.view.span_bytes if self.view else math.prod(self.shape) * self.dtype.itemsize

    @cached_property
    def strides(self) -> tuple[int, ...]:
        """In bytes."""
        if self.view:
            return tuple(stride * self.dtype.itemsize for stride in self.view.strides)
        inner = {axis: self.order[position + 1 :] for position, axis in enumerate(self.order)}
        return tuple(
            self.dtype.itemsize * math.prod(self.shape[i] for i in inner[axis]) for axis in sorted(inner)
        )

    @property
    def is_view(self) -> bool:
        return self.view is not None

    @property
    def start(self) -> int:
        """The offset in bytes of its first element, in the memory that `flatten` gives."""
        return 0

    @property
    def device_alignment(self) -> int:
        """Kernels on a GPU load 16 bytes at a time."""
        return 16

    def empty(self, library: Any = np) -> Any:
        if self.view:
            memory = library.empty(self.view.span, self.dtype)
            return library.ndarray(self.shape, self.dtype, memory.view(np.uint8).data, strides=self.strides)
        in_memory = library.empty([self.shape[axis] for axis in self.order], self.dtype)
        return in_memory.transpose([self.order.index(axis) for axis in range(len(self.order))])

    def flatten(self, array: np.ndarray) -> np.ndarray:
        """The array as a kernel finds it in memory; a copy only if it is laid out otherwise."""
        if self.view:
            return self.view.flatten(array)
        return np.ascontiguousarray(array.transpose(self.order)).reshape(-1)

    def read_back(self, array: np.ndarray, download: Callable[[np.ndarray], None]) -> None:
        """Fills the array from memory, which `download` copies into a flat array."""
        target = array.transpose(self.order)
        if target.flags.c_contiguous and not self.view:
            download(target.reshape(-1))
            return
        download(memory := np.empty(self.nbytes // self.dtype.itemsize, self.dtype))
        target[...] = (
            self.view.view(memory).transpose(self.order) if self.view else memory.reshape(target.shape)
        )
