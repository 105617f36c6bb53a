"""A user's kernel as a problem: its arguments, and what it must make of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from workbench.core.files import digest
from workbench.graph.dtypes import spell_dtype
from workbench.graph.reference import Bounds
from workbench.graph.tensors import format_shape

_DEFAULT_RTOL = {"float64": 1e-9, "float32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}
_SCALE_SAMPLES = 1 << 16


@dataclass(frozen=True, eq=False)
class KernelProblem:
    name: str
    arguments: Mapping[str, Any]  # in the kernel's order: contiguous arrays and NumPy scalars
    constants: Mapping[str, np.ndarray]
    checked: tuple[str, ...]
    poisoned: tuple[str, ...]
    writable: tuple[str, ...]
    expected: Mapping[str, np.ndarray] | None  # None: whatever the first config gives
    rtol: float | None
    atol: float | None
    flops: float | None
    nbytes: float | None

    operation = "kernel"

    def __str__(self) -> str:
        return self.key

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {name: value for name, value in self.arguments.items() if isinstance(value, np.ndarray)}

    @property
    def scalars(self) -> dict[str, np.generic]:
        return {name: value for name, value in self.arguments.items() if isinstance(value, np.generic)}

    @cached_property
    def key(self) -> str:
        """Without the source, so that a history follows the problem through edits of the kernel."""
        parts = (f"{name}={_describe(value)}" for name, value in {**self.arguments, **self.constants}.items())
        return " ".join(["kernel", self.name, *parts])

    @cached_property
    def data_hash(self) -> str:
        """`inputs:expected`. A stored verdict says nothing about an `expect` that has since been mended."""
        inputs = [*(array for name, array in self.arrays.items() if name not in self.poisoned)]
        return f"{_hash([*inputs, *self.constants.values()])}:{_hash([*(self.expected or {}).values()])}"

    def columns(self) -> dict[str, Any]:
        return {"operation": self.operation, "flops": self.flops, "bytes": self.nbytes}

    def bounds(self, name: str, expected: np.ndarray) -> Bounds:
        """Flat arrays in memory order, of the argument's dtype, or of its parts' if it is complex."""
        argument = self.arrays[name]
        if argument.dtype.kind == "c":
            expected = flat(np.asarray(expected, argument.dtype, order=memory_order(argument)))
            expected = expected.view(argument.real.dtype)
        else:
            expected = expected.ravel(order=memory_order(argument))
        dtype = np.dtype(np.uint8) if argument.dtype == bool else argument.real.dtype
        rtol = _DEFAULT_RTOL.get(dtype.name, 0.0) if self.rtol is None else self.rtol
        with np.errstate(all="ignore"):
            rounded = expected.astype(dtype)
            if not rtol and not self.atol:
                return Bounds(rounded, rounded, rounded)
            centre = expected.astype(np.float64 if dtype.kind in "iu" or dtype.itemsize == 8 else np.float32)
            radius = rtol * np.abs(centre) + (rtol * _typical(centre) if self.atol is None else self.atol)
            radius[np.isinf(centre)] = 0
            low, high = centre - radius, centre + radius
            if dtype.kind in "iu":
                largest = np.nextafter(float(np.iinfo(dtype).max + 1), 0)
                low, high = np.maximum(np.ceil(low), np.iinfo(dtype).min), np.minimum(np.floor(high), largest)
                return Bounds(
                    rounded, np.minimum(low.astype(dtype), rounded), np.maximum(high.astype(dtype), rounded)
                )
            return Bounds(rounded, low.astype(dtype), high.astype(dtype))


def can_check(dtype: np.dtype) -> bool:
    return dtype.kind in "iub" or dtype.name in (*_DEFAULT_RTOL, "complex64", "complex128")


def memory_order(array: np.ndarray) -> Any:
    return "C" if array.flags.c_contiguous else "F"


def flat(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1, order=memory_order(array))


def _typical(values: np.ndarray) -> float:
    """A sum that cancels to near 0 still carries the rounding errors of a typical one."""
    sample = np.abs(values[:: values.size // _SCALE_SAMPLES | 1])
    sample = sample[np.isfinite(sample) & (sample > 0)]
    return float(np.median(sample)) if sample.size else 0.0


def _describe(value: np.ndarray | np.generic) -> str:
    dtype = f"struct{value.dtype.itemsize}" if value.dtype.names else spell_dtype(value.dtype)
    if isinstance(value, np.generic):
        return f"{dtype}({value.tobytes().hex() if value.dtype.names else value})"
    return f"{dtype}[{format_shape(value.shape)}]{'' if memory_order(value) == 'C' else 'F'}"


def _hash(arrays: list[np.ndarray]) -> str:
    return digest(*(array.ravel(order="K").view(np.uint8).data for array in arrays))[:16]
