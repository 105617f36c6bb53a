"""The arrays of a call to the plan of a user's kernel or function."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np

from workbench.core.errors import Error
from workbench.workloads.ports import Port
from workbench.workloads.user.layout import ALIGNMENT, Layout
from workbench.workloads.user.libraries import as_given, view_in_library
from workbench.workloads.user.problem import UserProblem


@dataclass(frozen=True)
class StridedPort(Port):
    """An array that was tuned as a view. Its strides may be negative or zero, and its address unaligned."""

    _: KW_ONLY
    layout: Layout

    @property
    def nbytes(self) -> int:
        return self.layout.nbytes

    @property
    def strides(self) -> tuple[int, ...]:
        return self.layout.strides

    @property
    def is_view(self) -> bool:
        return self.layout.order is None

    @property
    def start(self) -> int:
        return self.layout.start

    @property
    def device_alignment(self) -> int:
        return math.gcd(self.layout.misalignment, ALIGNMENT)

    def empty(self, library: Any = np) -> Any:
        return view_in_library(library.empty(self.nbytes, np.uint8), self.layout)

    def flatten(self, array: np.ndarray) -> np.ndarray:
        storage = self.layout.stored(array)
        is_lossy = self.layout.overlaps_itself and array.strides != self.strides
        if is_lossy and self.layout.view(storage).tobytes() != array.tobytes():
            raise Error(
                f"{self.name!r} was tuned with the strides {self.layout.describe_strides()}, by which its "
                "elements share memory. This array has different values in those elements."
            )
        return storage

    def read_back(self, array: np.ndarray, download: Callable[[np.ndarray], None]) -> None:
        download(storage := np.empty(self.nbytes, np.uint8))
        array[...] = self.layout.view(storage)


def port_of(problem: UserProblem, name: str, *, can_use_gpu_arrays: bool) -> Port:
    layout, values = problem.layouts[name], problem.arguments[name]
    is_written, may_write = name in problem.checked, name in problem.writable
    default: Callable[[], Any] | None
    if name in problem.poisoned:
        default = None
    elif is_written and layout.library != "numpy" and (layout.is_on_host or can_use_gpu_arrays):
        default = lambda: as_given(layout.stored(values).copy(), layout)  # noqa: E731
    else:  # a copy wherever the kernel may write, so that a call never changes the user's own arguments
        default = partial(np.array, values, copy=may_write)
    order = tuple(range(values.ndim))[:: -1 if layout.order == "F" else 1]
    kind = Port if layout.is_dense else partial(StridedPort, layout=layout)
    return kind(
        name, layout.shape, layout.dtype, order, is_written, default is not None, default, may_write=may_write
    )
