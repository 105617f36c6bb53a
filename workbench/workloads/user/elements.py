"""The elements of a kernel's arrays, as numbers that NumPy can compare: structs, fp8 and the rest."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

FieldPath = tuple[str, ...]

_ON_DEVICE = ("float64", "float32", "float16", "bfloat16", "complex64", "complex128")


def meter_compares(dtype: np.dtype) -> bool:
    """Whether an engine's meter can compare it where it lies. The rest is compared on the host."""
    return dtype.kind in "iub" or dtype.name in _ON_DEVICE


def fields(dtype: np.dtype) -> Iterator[tuple[FieldPath, np.dtype]]:
    """Each innermost field's path and element type. A plain dtype is one field, with an empty path."""
    if dtype.base.names is None:
        yield (), dtype.base
    for name in dtype.base.names or ():
        yield from (((name, *path), inner) for path, inner in fields(dtype.base[name]))


def field_of(array: np.ndarray, path: FieldPath) -> np.ndarray:
    return field_of(array[path[0]], path[1:]) if path else array


@cache
def kind_of(dtype: np.dtype) -> str | None:
    """ "integer", "float", "complex" or "bytes". None if its values cannot be compared."""
    if dtype.type.__module__ == "ml_dtypes":
        return "integer" if "int" in dtype.name else "complex" if "complex" in dtype.name else "float"
    if issubclass(dtype.type, np.flexible | np.datetime64 | np.timedelta64):
        return "bytes"
    return {"b": "integer", "i": "integer", "u": "integer", "f": "float", "c": "complex"}.get(dtype.kind)


def limits_of(dtype: np.dtype) -> Any:
    """Its `iinfo` or `finfo`. That of a complex type is its parts'."""
    library: Any = np
    if dtype.type.__module__ == "ml_dtypes":  # only then is it worth the time that importing it takes
        import ml_dtypes as library
    return library.iinfo(dtype) if kind_of(dtype) == "integer" else library.finfo(dtype)


def as_numbers(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The values that elements of `dtype` have or should have, exactly, in one of NumPy's own real types.

    A complex number's two parts, and the bytes of what is no number, take a last axis.
    """
    if kind_of(dtype) == "bytes":
        return np.array(values[..., None], dtype, order="C").view(np.uint8)
    if values.dtype == bool:  # a kernel may have left any byte there
        values = values.view(np.uint8)
    elif values.dtype.type.__module__ == "ml_dtypes" or values.dtype == np.float16:
        wide = {"integer": np.int8, "float": np.float32}.get(kind_of(values.dtype) or "", np.complex64)
        values = values.astype(wide)
    return np.stack([values.real, values.imag], -1) if kind_of(dtype) == "complex" else values


@cache
def finite_values(dtype: np.dtype) -> np.ndarray:
    """All those of a float of one byte or less, in order."""
    values = np.arange(1 << limits_of(dtype).bits, dtype=np.uint8).view(dtype).astype(np.float32)
    return np.unique(values[np.isfinite(values)])
