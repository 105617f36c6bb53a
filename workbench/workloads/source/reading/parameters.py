"""What a signature says of one parameter."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Parameter:
    """A fact that is unknown, or differs from config to config, is None."""

    name: str
    text: str
    is_pointer: bool | None
    # Of the value, or of a pointer's element. A vector has that of its lanes, and a struct a structured one.
    dtype: np.dtype | None
    is_const: bool  # of the value, or of a pointer's element
    lanes: int = 1  # 4 for a float4
    size: int | None = None  # bytes of the value, or of a pointer's element
    has_default: bool = False
    default: int | float | None = None  # None is a null pointer
