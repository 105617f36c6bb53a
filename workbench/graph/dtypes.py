"""Element types, by oneDNN's names."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np

from workbench.core.errors import Unsupported, unknown

# The dtypes that graphs compute in, with the bits of their fractions.
DTYPES = {"f32": 23, "f16": 10, "bf16": 7}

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
    if name in _SPELLINGS.values():
        raise Unsupported(f"The dtype {name} is not supported. Supported: {', '.join(DTYPES)}.")
    raise unknown("dtype", name, DTYPES)


@cache
def numpy_dtype(name: str) -> np.dtype:
    if name != "bf16":
        return np.dtype({"f32": np.float32, "f16": np.float16}[name])
    # Importing it can take most of a second, which every measuring process would otherwise pay.
    import ml_dtypes

    return np.dtype(ml_dtypes.bfloat16)


def promote(names: Iterable[str]) -> str:
    """As in PyTorch, f16 with bf16 gives f32: neither holds the other."""
    distinct = set(names)
    return distinct.pop() if len(distinct) == 1 else "f32"


def epsilon(name: str) -> float:
    return 2.0 ** -DTYPES[name]


def as_f32(number: float) -> float:
    """A graph's numbers reach its kernels in f32."""
    return float(np.float32(number))
