"""What a function returned: naming its parts, and putting them where a check can compare them."""

import numbers
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.core.errors import Error
from workbench.engines.base import Meter
from workbench.workloads.bench import Slot, Wrong
from workbench.workloads.user.calls.views import is_host, view_at
from workbench.workloads.user.elements import as_numbers, kind_of
from workbench.workloads.user.layout import Layout
from workbench.workloads.user.libraries import is_array, library_of, to_numpy

RESULT = "result"
_WIDENING = ("integer", "float", "complex")


def named_results(returned: Any, *name_lists: Sequence[str]) -> dict[str, Any]:
    """A dict keeps its keys. Other results take the first list of names that is as long as they are."""
    if isinstance(returned, Mapping):
        return {str(name): value for name, value in returned.items() if _is_result(value)}
    parts = list(parts_of(returned))
    unnamed = [RESULT] if len(parts) == 1 else [f"{RESULT}_{number}" for number in range(len(parts))]
    names = next((names for names in name_lists if len(names) == len(parts)), unnamed)
    return dict(zip(names, parts, strict=True))


def parts_of(returned: Any) -> Iterator[Any]:
    """Its arrays and numbers. Anything else is no result, such as None or the handle that a launch gives."""
    if _is_result(returned):
        yield returned
    elif isinstance(returned, tuple | list | Mapping):
        for part in returned.values() if isinstance(returned, Mapping) else returned:
            yield from parts_of(part)


def is_on_gpu(value: Any) -> bool:
    return library_of(value) == "cupy" or (library_of(value) == "torch" and value.is_cuda)


def dtype_of(name: str, value: Any) -> np.dtype:
    """Without copying it from a GPU."""
    if is_on_gpu(value):
        return value.dtype if library_of(value) == "cupy" else values_of(name, value.new_empty(0)).dtype
    return values_of(name, value).dtype


def values_of(name: str, value: Any) -> np.ndarray:
    try:
        return to_numpy(name, value)
    except Error as error:
        raise Wrong(f"The result {error}") from None


def store(meter: Meter, slot: Slot, layout: Layout, value: Any) -> None:
    """Copies a result into a buffer. A flat array stands for any other of its size."""
    shape, dtype = tuple(np.shape(value)), dtype_of(slot.name, value)
    axes = [[size for size in each if size != 1] for each in (shape, layout.shape)]
    if axes[0] != axes[1] and not (min(map(len, axes)) == 1 and np.prod(shape) == layout.size):
        raise Wrong(f"It returned the shape {shape} for {slot.name}, which has {layout.shape}.")
    if is_on_gpu(value) and dtype == layout.dtype and not is_host(meter.engine):
        alike = replace(layout, library=str(library_of(value)), is_on_host=False)
        target = view_at(meter.engine, slot.buffer.pointer, alike)
        source = value.detach() if alike.library == "torch" else value
        meter.call_clock().run(meter.engine, lambda: target.__setitem__(..., source.reshape(layout.shape)))
    else:
        values = _converted(slot.name, values_of(slot.name, value), layout.dtype).reshape(layout.shape)
        meter.engine.upload(slot.buffer.pointer, layout.stored(values, slot.guard))


def _converted(name: str, values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Floats may be rounded. Any other change of a value could hide an error."""
    if values.dtype == dtype:
        return values
    kinds = kind_of(values.dtype), kind_of(dtype)
    if set(kinds) <= set(_WIDENING) and kinds != ("complex", "float") and kinds != ("complex", "integer"):
        source = values if kinds[0] == "complex" else as_numbers(values, values.dtype).reshape(values.shape)
        with np.errstate(all="ignore"):
            converted = source.astype(dtype)
        if kinds[1] != "integer" or np.array_equal(converted, source):
            return converted
    raise Wrong(f"It returned {values.dtype} for {name}, with values that {dtype} cannot hold.")


def _is_result(value: Any) -> bool:
    is_number = isinstance(value, numbers.Number | np.generic) and not isinstance(value, str)
    is_listed = isinstance(value, list) and bool(value) and all(isinstance(v, numbers.Number) for v in value)
    return is_number or is_listed or is_array(value)
