"""`wb.Launch` and `wb.Scratch`, with which several functions of one source are tuned as one kernel."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from workbench.core.errors import Error
from workbench.workloads.user.geometry import Size, names_read, resolve_sizes, size_parts, sizes_key


@dataclass(frozen=True)
class Launch:
    """One function of a kernel's source. `block`, `grid` and `shared` default to the kernel's.

    Each parameter gets the kernel's argument of the same name. `args` says otherwise, as a dict by parameter
    or a list of them all. Each entry is an argument's name, an expression, or a value.
    """

    name: str
    args: Mapping[str, Any] | Sequence[Any] | None = None
    _: KW_ONLY
    block: Any = None
    grid: Any = None
    shared: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise Error(f"name must be a function's name, such as 'reduce<float, BLOCK>', not {self.name!r}.")
        if not isinstance(self.args, Mapping | list | tuple | None):
            raise Error(f"The args of a launch are a dict or a list, not {type(self.args).__name__}.")


@dataclass(frozen=True)
class Scratch:
    """An argument that holds no input and no result. Its shape takes the forms that `grid` does."""

    shape: Any
    dtype: Any = np.float32

    def checked(self, name: str, names: Collection[str]) -> "ScratchSize":
        try:
            dtype = np.dtype(self.dtype)
        except TypeError:
            raise Error(f"The dtype of {name!r} must be one of NumPy's, not {self.dtype!r}.") from None
        return ScratchSize(name, size_parts(f"The shape of {name!r}", self.shape, names), dtype)


@dataclass(frozen=True)
class ScratchSize:
    name: str
    shape: tuple[Size, ...]
    dtype: np.dtype

    def nbytes(self, values: Mapping[str, Any]) -> int:
        shape = resolve_sizes(f"The shape of {self.name!r}", self.shape, values)
        if min(shape) < 0:
            raise Error(f"The shape of {self.name!r} cannot be {shape}.")
        return math.prod(shape) * self.dtype.itemsize


@dataclass(frozen=True)
class Geometry:
    grid: tuple[Size, ...]
    block: tuple[Size, ...]
    shared: tuple[Size, ...]

    @property
    def key(self) -> tuple[Any, ...]:
        return tuple(sizes_key(part) for part in (self.grid, self.block, self.shared))

    def names(self, known: Collection[str]) -> set[str]:
        return names_read((*self.grid, *self.block, *self.shared), known)

    def resolve(self, values: Mapping[str, Any]) -> dict[str, Any]:
        grid, block, shared = (
            resolve_sizes(part, getattr(self, part), values) for part in ("grid", "block", "shared")
        )
        if len(shared) != 1 or shared[0] < 0:
            raise Error(f"shared must be one number of bytes, 0 or more, not {shared}.")
        return {"grid": grid, "block": block, "shared": shared[0]}
