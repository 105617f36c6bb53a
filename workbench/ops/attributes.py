"""Checks on attributes and operands that several operations share."""

import math
import numbers
from typing import Any

import numpy as np

from workbench.core.errors import Error
from workbench.tensors.specs import Shape, TensorSpec

_LARGEST_F32 = float(np.finfo(np.float32).max)


def parse_number(what: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or value != value:
        raise Error(f"{what} must be a number, not {value!r}.")
    size: Any = abs(value)  # converting a huge integer to a float would overflow
    if _LARGEST_F32 < size != math.inf:
        raise Error(f"{what} is {value}, which f32 cannot hold.")
    return float(value)


def parse_flag(what: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise Error(f"{what} must be true or false, not {value!r}.")
    return bool(value)


def parse_axes(axes: Any, rank: int) -> tuple[int, ...] | None:
    """The axes counted from the front, or None unless they are distinct and in range."""
    if not isinstance(axes, tuple | list) or not all(
        isinstance(axis, int | np.integer) and -rank <= axis < rank for axis in axes
    ):
        return None
    counted = tuple(int(axis) % rank for axis in axes)
    return counted if len(set(counted)) == len(counted) else None


def parse_axis(axis: Any, shape: tuple[int, ...]) -> int:
    """One axis, counted from the front."""
    if (axes := parse_axes([axis], len(shape))) is None:
        raise Error(f"The shape {shape} has no axis {axis!r}.")
    return axes[0]


def parse_index(what: str, value: Any) -> int:
    if not isinstance(value, int | np.integer) or isinstance(value, bool):
        raise Error(f"{what} must be a whole number, not {value!r}.")
    return int(value)


def parse_reduced_axes(axes: Any, shape: Shape) -> tuple[int, ...]:
    """One axis or several, in increasing order."""
    parsed = parse_axes(axes if isinstance(axes, tuple | list) else [axes], len(shape))
    if parsed is None:
        raise Error(f"The axes {axes!r} must be distinct axes of the shape {shape}.")
    return tuple(sorted(parsed))


def parse_eps(value: Any) -> float:
    eps = parse_number("eps", value)
    if not 0 <= eps < math.inf:
        raise Error(f"eps must be a finite number of 0 or more, not {eps}.")
    return eps


def check_per_channel(x: TensorSpec, *parameters: TensorSpec) -> None:
    if len(x.shape) < 2:
        raise Error(f"The input must be (N, C, ...), with at least 2 axes, not {x.shape}.")
    channels, ones = x.shape[1], (1,) * (len(x.shape) - 2)
    for spec in parameters:
        if spec.shape not in ((channels,), (channels, *ones), (1, channels, *ones)):
            raise Error(
                f"The input {x.shape} has {channels} channels, so each per-channel tensor must be "
                f"{(channels,)} or {(1, channels, *ones)}, not {spec.shape}."
            )
