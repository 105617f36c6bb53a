"""The numbers that make up a NumPy structured dtype, as a C compiler sees them."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np


class Member(NamedTuple):
    name: str  # as C would spell it, such as `box.corner[2]`
    offset: int
    dtype: np.dtype

    @property
    def end(self) -> int:
        return self.offset + self.dtype.itemsize


@lru_cache(maxsize=64)
def members(dtype: np.dtype) -> tuple[Member, ...]:
    """Nested structs and arrays are spelt out, and a complex number is its two parts."""
    if dtype.subdtype:
        base, shape = dtype.subdtype
        indices = enumerate(np.ndindex(shape))
        parts = [
            ("".join(f"[{i}]" for i in index), number * base.itemsize, base) for number, index in indices
        ]
    elif dtype.fields:
        parts = [(f".{name}", offset, inner) for name, (inner, offset, *_) in dtype.fields.items()]
    elif dtype.kind == "c":
        half = np.finfo(dtype).dtype
        parts = [(".real", 0, half), (".imag", half.itemsize, half)]
    else:
        return (Member("", 0, dtype),)
    return tuple(
        Member(
            f"{name}{'.' * inner.name[:1].isidentifier()}{inner.name}".lstrip("."),
            offset + inner.offset,
            inner.dtype,
        )
        for name, offset, part in parts
        for inner in members(part)
    )


def without_padding(structs: np.ndarray) -> np.ndarray:
    """A flat copy whose padding is zero. NumPy leaves it uninitialised, so equal values differ in bytes."""
    mask = np.zeros(structs.itemsize, np.uint8)
    for member in members(structs.dtype):
        mask[member.offset : member.end] = 0xFF
    rows = structs.ravel().view(np.uint8).reshape(-1, structs.itemsize)
    return (rows & mask).reshape(-1).view(structs.dtype)
