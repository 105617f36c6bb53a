"""Structs and vectors as arguments, held against the layout that the compiler gives them."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from workbench.tensors.structs import Member, members


class Misfit(Exception):
    """The message says why a value does not fit its parameter."""


def vector_dtype(lane: np.dtype, lanes: int, size: int | None) -> np.dtype:
    """Such as `float4`, as the struct that it is."""
    names = list("xyzw"[:lanes]) if lanes <= 4 else [f"s{number}" for number in range(lanes)]
    return np.dtype({"names": names, "formats": [lane] * lanes, "itemsize": size or lanes * lane.itemsize})


def build_struct(value: Any, dtype: np.dtype, fit_number: Callable[[Any, np.dtype], Any]) -> np.void:
    """From a dict by field, or from the fields in order. Nested structs and arrays take the same forms."""
    struct = np.zeros((), dtype)
    _fill(struct, value, "", fit_number)
    return struct[()]  # type: ignore[return-value]


def check_layout(given: np.dtype, declared: np.dtype, is_alike: Callable[[np.dtype, np.dtype], bool]) -> None:
    """Fields may have other names, and the given struct may spell out its padding."""
    theirs = members(declared)
    by_name = {member.name: member for member in theirs}
    by_byte: dict[int, list[Member]] = {}  # a union has several members there
    for member in theirs:
        for byte in range(member.offset, member.end):
            by_byte.setdefault(byte, []).append(member)
    for own in members(given):
        if (namesake := by_name.get(own.name)) and namesake.offset != own.offset:
            fault = f"its field {own.name} is at byte {own.offset}, and the kernel's at {namesake.offset}"
            raise Misfit(f"{fault}. {_advice(declared)}")
        there = [member for byte in range(own.offset, own.end) for member in by_byte.get(byte, ())]
        is_raw = own.dtype.kind in "SV" and own.dtype.type.__module__ == "numpy"
        if (
            there
            and not is_raw
            and not any(m.offset == own.offset and is_alike(own.dtype, m.dtype) for m in there)
        ):
            fault = (
                f"its field {own.name} is {own.dtype} at byte {own.offset}, where the kernel has "
                f"{there[0].name}, which is {there[0].dtype} at byte {there[0].offset}"
            )
            raise Misfit(f"{fault}. {_advice(declared)}")
    if given.itemsize != declared.itemsize:
        fault = f"its struct has {given.itemsize} bytes, and the kernel's has {declared.itemsize}"
        raise Misfit(f"{fault}. {_advice(declared)}")


def _advice(declared: np.dtype) -> str:
    return f"The compiler's layout is np.{declared!r}"


def _fill(target: np.ndarray, value: Any, label: str, fit_number: Callable[[Any, np.dtype], Any]) -> None:
    names, what = target.dtype.names, f"its field {label}" if label else "it"
    if isinstance(value, np.void) and value.dtype.names:
        value = value.tolist()
    if target.ndim or names:
        keys: Sequence[Any] = range(len(target)) if target.ndim else names or ()
        if isinstance(value, Mapping) and not target.ndim:
            if set(value) != set(keys):
                raise Misfit(f"{what} has the fields {list(value)}, and the kernel's struct has {list(keys)}")
            value = [value[key] for key in keys]
        if value is None and target.ndim:
            raise Misfit(f"{what} takes a list of {len(keys)} values. An array would stand for a pointer")
        if not isinstance(value, list | tuple | np.ndarray) or len(value) != len(keys):
            raise Misfit(f"{what} takes {len(keys)} values, not {value!r}")
        for key, part in zip(keys, value, strict=True):
            if target.ndim:
                _fill(target[key, ...], part, f"{label}[{key}]", fit_number)
            else:
                _fill(target[key], part, f"{label}.{key}".lstrip("."), fit_number)
    elif value is None and target.dtype == np.uint64:  # a null pointer
        target[...] = 0
    elif isinstance(value, numbers.Number | np.generic):
        try:
            target[...] = fit_number(value.item() if isinstance(value, np.generic) else value, target.dtype)
        except Misfit as misfit:
            raise Misfit(f"in {label}, {misfit}") from None
    else:
        raise Misfit(f"{what} takes a number, not {type(value).__name__}")
