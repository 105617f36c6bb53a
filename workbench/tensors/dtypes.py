"""Element types, by oneDNN's names."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np

from workbench.core.errors import Unsupported, unknown

# Each float type, with the number of bits in its fraction.
FLOATS = {"f32": 23, "f16": 10, "bf16": 7, "f64": 52, "f8_e5m2": 2, "f8_e4m3": 3}
# Each integer type, with its range. A 4-bit value is stored in a whole byte.
INTEGERS = {
    "s32": (-(2**31), 2**31 - 1),
    "s8": (-128, 127),
    "u8": (0, 255),
    "s4": (-8, 7),
    "u4": (0, 15),
}
DTYPES = (*FLOATS, *INTEGERS)
HALVES, FP8, NIBBLES = ("f16", "bf16"), ("f8_e5m2", "f8_e4m3"), ("s4", "u4")
# Bytes that each hold two 4-bit values of a matmul's weights, with the dtype of those values. Shapes, strides
# and arrays count the bytes.
PACKED = {"s4x2": "s4", "u4x2": "u4"}
# Every operation takes these. The others are for matmuls and pointwise operations.
COMMON = ("f32", *HALVES)
# What `fpmath` may round operands to, with the bits of their fractions.
NARROW_MODES = {"tf32": 10, "bf16": 7, "f16": 10}

_SPELLINGS = {
    "float32": "f32",
    "float16": "f16",
    "bfloat16": "bf16",
    "float64": "f64",
    "int32": "s32",
    "int8": "s8",
    "uint8": "u8",
    "int4": "s4",
    "uint4": "u4",
    "float8_e5m2": "f8_e5m2",
    "float8_e4m3fn": "f8_e4m3",
    "float4_e2m1fn": "f4_e2m1",
}


def spell_dtype(dtype: Any) -> str:
    """oneDNN's name for a NumPy, ml_dtypes or PyTorch dtype, or its own name if oneDNN has none."""
    try:
        name = np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    except TypeError:  # an abstract type, such as np.floating
        name = dtype.__name__
    return _SPELLINGS.get(name, name)


def dtype_name(dtype: Any) -> str:
    """The name of a dtype that graphs can compute in."""
    name = spell_dtype(dtype)
    if name in DTYPES:
        return name
    if name in PACKED:
        raise Unsupported(f"The dtype {name} is only for inputs that hold a matmul's weights.")
    if name in _SPELLINGS.values():
        raise Unsupported(f"The dtype {name} is not supported. Supported: {', '.join(DTYPES)}.")
    raise unknown("dtype", name, DTYPES)


@cache
def numpy_dtype(name: str) -> np.dtype:
    stored = "u8" if name in PACKED else {"s4": "s8", "u4": "u8"}.get(name, name)
    spelling = next(spelling for spelling, ours in _SPELLINGS.items() if ours == stored)
    if name not in ("bf16", *FP8):
        return np.dtype(spelling)
    # Importing it can take most of a second, which every measuring process would otherwise pay.
    import ml_dtypes

    return np.dtype(getattr(ml_dtypes, spelling))


def itemsize(name: str) -> int:
    return {"f64": 8, "f32": 4, "s32": 4, "f16": 2, "bf16": 2}.get(name, 1)


def value_dtype(name: str) -> str:
    """The dtype of the values that a tensor holds, which is its own unless it is packed."""
    return PACKED.get(name, name)


def unpack_nibbles(packed: np.ndarray, name: str) -> np.ndarray:
    """The values of a packed dtype, one in each byte. Row i gives rows 2i (its low bits) and 2i + 1."""
    *batch, rows, columns = packed.shape
    codes = np.stack([packed & 15, packed >> 4], axis=-2).reshape(*batch, 2 * rows, columns)
    return (codes ^ 8).view(np.int8) - 8 if name == "s4x2" else codes


def promote(names: Iterable[str]) -> str:
    """As in PyTorch, a float outranks an integer, and f16 with bf16 gives f32: neither holds the other."""
    distinct = set(map(value_dtype, names))
    floats = distinct & FLOATS.keys()
    strongest = floats & {"f64"} or floats - set(FP8) or floats or distinct
    return strongest.pop() if len(strongest) == 1 else "f32" if floats else "s32"


def epsilon(name: str) -> float:
    return 2.0 ** -(FLOATS | NARROW_MODES)[name] if value_dtype(name) not in INTEGERS else 0.0


def finite_range(name: str) -> tuple[float, float]:
    if name in INTEGERS:
        return INTEGERS[name]
    exponent = {"f64": 1023, "f16": 15, "f8_e5m2": 15}.get(name, 127)
    # e4m3 spends its last code on NaN, and has no infinity.
    largest = 448.0 if name == "f8_e4m3" else (2 - epsilon(name)) * 2.0**exponent
    return -largest, largest


def rounded(values: Any, name: str) -> np.ndarray:
    """Rounds to nearest even, as kernels do. Integers and fp8 saturate, and NaN becomes the integer 0."""
    with np.errstate(all="ignore"):
        wide = np.asarray(values, np.float64 if name in ("f64", "s32") else np.float32)
        if name in INTEGERS:
            wide = np.where(np.isnan(wide), 0, np.rint(wide))
        if name in (*INTEGERS, *FP8):
            wide = np.clip(wide, *finite_range(name))
        return np.asarray(wide).astype(numpy_dtype(name))


def as_f32(number: float) -> float:
    """A graph's numbers reach its kernels in f32, unless those compute in f64."""
    return float(np.float32(number))
