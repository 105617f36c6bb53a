"""What a function returned: naming its parts, and putting them where a check can compare them."""

import dataclasses
import numbers
from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace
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
    """A dict keeps its keys, and a dataclass its fields' names.

    Other results take the first list of names that is as long as they are.
    """
    if fields_of(returned):
        return {".".join(path): part for path, part in _leaves(returned)}
    parts = list(parts_of(returned))
    unnamed = [RESULT] if len(parts) == 1 else [f"{RESULT}_{number}" for number in range(len(parts))]
    names = next((names for names in name_lists if len(names) == len(parts)), unnamed)
    return dict(zip(names, parts, strict=True))


def parts_of(returned: Any) -> Iterator[Any]:
    """Its arrays and numbers. Anything else is no result, such as None or the handle that a launch gives."""
    return (part for _, part in _leaves(returned))


def fields_of(value: Any) -> Mapping[Any, Any]:
    """Empty for a value whose parts have no names."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type | Mapping):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return vars(value) if isinstance(value, SimpleNamespace) else value if isinstance(value, Mapping) else {}


def _leaves(value: Any, within: tuple[int, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each with the keys that lead to it. `within` has the ids of its containers, to which it may refer."""
    if _is_result(value):
        yield (), value
    elif id(value) not in within:
        for key, part in enumerate(value) if isinstance(value, tuple | list) else fields_of(value).items():
            for path, leaf in _leaves(part, (*within, id(value))):
                yield (str(key), *path), leaf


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
        alike = dataclasses.replace(layout, library=str(library_of(value)), is_on_host=False)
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
    is_like_array = hasattr(type(value), "__array__") and not isinstance(value, str | bytes)
    return isinstance(value, numbers.Number) or is_like_array or is_array(value) or _is_listed(value)


def _is_listed(value: Any) -> bool:
    """A list of numbers, or of such lists that are equally long."""
    if not isinstance(value, list) or not value:
        return False
    return all(isinstance(each, numbers.Number) for each in value) or all(
        _is_listed(each) and len(each) == len(value[0]) for each in value
    )
