"""A kernel's `expect`, checked against the arrays that it is for."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from workbench.core.errors import Error, unknown
from workbench.space.rules import call_with_names, wanted_names
from workbench.workloads.user.elements import (
    as_numbers,
    field_of,
    fields,
    finite_values,
    kind_of,
    limits_of,
)
from workbench.workloads.user.layout import Layout
from workbench.workloads.user.libraries import as_given, to_numpy


def call_expect(expect: Any, arguments: Mapping[str, Any], layouts: Mapping[str, Layout]) -> Any:
    # On copies, so that a reference written in place changes nothing.
    wanted, copies = wanted_names(expect, arguments), dict(arguments)
    for name in arguments if wanted is None else wanted:
        value, layout = arguments[name], layouts.get(name)
        if layout and layout.library != "numpy":
            copies[name] = as_given(layout.stored(value).copy(), layout)
        elif isinstance(value, np.ndarray | np.generic):
            copies[name] = value.copy()
    result = call_with_names(expect, copies)
    if result is None:
        raise Error("The expect function returned nothing. It must return a dict of arrays, or one array.")
    return result


def expected_arrays(
    expect: Any, arrays: Mapping[str, np.ndarray], written: Sequence[str]
) -> dict[str, np.ndarray]:
    if not isinstance(expect, Mapping):
        if len(written) != 1:
            raise Error(f"expect must be a dict that says which of {list(written)} each array is.")
        expect = {written[0]: expect}
    if not expect:
        raise Error("expect is empty. Leave it out to check configs against the first one.")
    for name in expect:
        if name not in arrays:
            raise Error(f"In expect: {unknown('array', name, arrays)}")
    return {name: _expected(name, values, arrays[name]) for name, values in expect.items()}


def _expected(name: str, values: Any, argument: np.ndarray) -> np.ndarray:
    try:
        array = to_numpy(name, values)
    except Error as error:
        raise Error(f"In expect: {error}") from None
    wanted = dict(fields(argument.dtype))
    if wanted.keys() != dict(fields(array.dtype)).keys():
        kind = (
            f"structs with the fields {['.'.join(p) for p in wanted]}" if argument.dtype.names else "numbers"
        )
        raise Error(
            f"In expect: {name!r} must be an array of {kind}, as the argument is, not of {array.dtype}."
        )
    if array.size == argument.size == 1:
        array = array.reshape(argument.shape)
    for path, dtype in wanted.items():
        part, shape, label = field_of(array, path), field_of(argument, path).shape, ".".join([name, *path])
        if part.shape != shape:
            raise Error(f"In expect: {label!r} has the shape {part.shape}, and the argument {shape}.")
        if misfit := _misfit(part, dtype):
            raise Error(f"In expect: {label!r} {misfit}, and the argument is {dtype}.")
        if (lost := _first_lost(part, dtype)) is not None:
            raise Error(
                f"In expect: {label!r} holds {lost}, which the argument's {dtype} cannot. If the kernel "
                "should wrap, saturate or overflow there, make expect do the same."
            )
    return array


def _misfit(values: np.ndarray, dtype: np.dtype) -> str | None:
    given, wanted = kind_of(values.dtype), kind_of(dtype)
    if given is None or ("bytes" in (given, wanted) and values.dtype != dtype):
        return f"is an array of {values.dtype}"
    if given == "complex" != wanted:
        return "is complex"
    if (given, wanted) == ("float", "integer"):
        numbers = as_numbers(values, dtype)
        return "holds fractions or NaNs" if np.any(np.floor(numbers) != numbers) else None
    return None


def _first_lost(values: np.ndarray, dtype: np.dtype) -> Any:
    """A value that storing as `dtype` would do more to than round."""
    if values.dtype == dtype or not values.size:
        return None
    numbers = as_numbers(values, dtype)
    if kind_of(dtype) == "integer":
        least, most = (0, 1) if dtype.kind == "b" else (limits_of(dtype).min, limits_of(dtype).max)
        # As Python's numbers, which compare exactly.
        return next((v for v in (numbers.min().item(), numbers.max().item()) if not least <= v <= most), None)
    with np.errstate(all="ignore"):
        stored = numbers.astype(limits_of(dtype).dtype).astype(np.result_type(numbers, np.float32))
        is_kept = np.where(np.isfinite(numbers), np.isfinite(stored), stored == numbers)
        if dtype.itemsize == 1:  # the narrowest saturate
            table = finite_values(dtype).astype(np.float64)
            is_kept &= np.isinf(stored) | (np.abs(numbers) <= table[-1] + (table[-1] - table[-2]) / 2)
    lost = numbers[~(is_kept | (np.isnan(numbers) & np.isnan(stored)))]
    return lost[0] if lost.size else None
