"""`wb.Texture`: an array that a CUDA kernel reads through a `cudaTextureObject_t`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from workbench.core.errors import Error, unknown
from workbench.engines.base import Sampling
from workbench.workloads.user.libraries import is_array, to_numpy

_DTYPES = ("float32", "float16", "int8", "int16", "int32", "uint8", "uint16", "uint32")
_FILTERS = ("point", "linear")
_ADDRESS_MODES = ("clamp", "border", "wrap", "mirror")


@dataclass(frozen=True, eq=False)
class Texture:
    """Its last axis is x, or else holds a texel's `lanes`. docs/kernel-arguments.md describes the options."""

    values: Any
    _: KW_ONLY
    lanes: int = 1
    filter: str = "point"
    address: str | Sequence[str] = "clamp"
    normalized_coords: bool = False
    normalized_values: bool = False
    layered: bool = False
    linear_memory: bool | None = None

    def read(self, name: str, *, is_fetched: bool) -> tuple[np.ndarray, Sampling]:
        """Its values as they are now. `is_fetched` says whether the source calls tex1Dfetch."""
        if not is_array(self.values):
            raise Error(f"The texture {name!r} must be made of an array, not {type(self.values).__name__}.")
        values = np.array(to_numpy(name, self.values), order="C")
        try:
            self._check_texels(values)
            axes = values.ndim - (self.lanes > 1) - bool(self.layered)
            if not (1 <= axes <= (2 if self.layered else 3) and values.size):
                raise Error(
                    f"It has the shape {values.shape}. A texture has 1 to 3 axes, its layers among them, "
                    "and is not empty."
                )
            return values, Sampling(
                int(self.lanes),
                self.filter,
                self._address_modes(axes),
                bool(self.normalized_coords),
                bool(self.normalized_values),
                bool(self.layered),
                self._is_in_linear_memory(axes, is_fetched),
            )
        except Error as error:
            raise Error(f"In the texture {name!r}: {error}") from None

    def _check_texels(self, values: np.ndarray) -> None:
        dtype = values.dtype
        if str(dtype) not in _DTYPES:
            raise Error(f"It is {dtype}, and a texture holds one of {', '.join(_DTYPES)}.")
        if self.lanes not in (1, 2, 4):
            raise Error(f"lanes must be 1, 2 or 4, not {self.lanes!r}.")
        if self.lanes > 1 and values.shape[-1:] != (self.lanes,):
            raise Error(f"Its last axis must hold the {self.lanes} lanes, and its shape is {values.shape}.")
        if self.filter not in _FILTERS:
            raise unknown("filter", str(self.filter), _FILTERS)
        if self.normalized_values and (dtype.kind == "f" or dtype.itemsize > 2):
            raise Error(f"normalized_values is for integers of 8 or 16 bits, not {dtype}.")
        if self.filter == "linear" and dtype.kind != "f" and not self.normalized_values:
            raise Error("Only floats can be interpolated. Give floats, or set normalized_values=True.")

    def _address_modes(self, axes: int) -> tuple[str, ...]:
        modes = tuple(self.address) if isinstance(self.address, list | tuple) else (self.address,) * axes
        if len(modes) != axes:
            raise Error(f"address has {len(modes)} modes, and the texture has {axes} coordinates.")
        for mode in modes:
            if mode not in _ADDRESS_MODES:
                raise unknown("address mode", str(mode), _ADDRESS_MODES)
        return tuple(map(str, modes))

    def _is_in_linear_memory(self, axes: int, is_fetched: bool) -> bool:
        may_be = axes == 1 and self.filter == "point" and not (self.layered or self.normalized_coords)
        if self.linear_memory and not may_be:
            raise Error("Linear memory has one axis, and no layers, interpolation or normalized_coords.")
        return may_be and bool(is_fetched if self.linear_memory is None else self.linear_memory)
