"""Moves arrays between NumPy, in which a problem holds them, and the library that they came from."""

import importlib
import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from workbench.core.errors import Error
from workbench.workloads.user.layout import ALIGNMENT, Layout


def library_of(value: Any) -> str | None:
    """The name of the array's library, if it is one in which results can be made instead of in NumPy."""
    return _library(type(value))  # type: ignore[arg-type]


@cache
def _library(kind: type) -> str | None:
    packages = {base.__module__.partition(".")[0] for base in kind.__mro__}
    return next((name for name in ("torch", "cupy", "pycuda") if name in packages), None)


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or (hasattr(value, "shape") and _is_foreign(value))


def is_sparse(value: Any) -> bool:
    return library_of(value) == "torch" and "sparse" in str(getattr(value, "layout", ""))


def host_arguments(given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Layout]]:
    """The arguments with each array's values in NumPy, and the layout that each array came in."""
    values = {name: to_numpy(name, value) if is_array(value) else value for name, value in given.items()}
    layouts = {name: _layout(value, values[name]) for name, value in given.items() if is_array(value)}
    for name, layout in layouts.items():
        if layout.order:
            values[name] = np.asarray(values[name], order=layout.order)
    return values, layouts


def to_numpy(name: str, value: Any) -> np.ndarray:
    """The values of an array of any library, on the host or a GPU. They may share its memory."""
    library = library_of(value)
    try:
        if library == "torch":
            return _from_torch(value)
        return value.get() if library else np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:  # such as ragged lists and sparse tensors
        raise Error(f"{name!r} cannot be read as a NumPy array: {error}") from None


def as_given(storage: np.ndarray, layout: Layout) -> Any:
    """An array like the user's own, in its library and on its kind of device, from a storage's bytes."""
    if layout.library == "torch":
        tensor = importlib.import_module("torch").from_numpy(storage)
        return view_in_library(tensor if layout.is_on_host else tensor.cuda(), layout)
    if layout.library == "cupy":
        return view_in_library(importlib.import_module("cupy").asarray(storage), layout)
    return layout.view(storage)


def view_in_library(storage: Any, layout: Layout) -> Any:
    """As `Layout.view`, over a flat array of bytes from NumPy, PyTorch or CuPy."""
    library = library_of(storage)
    if library == "torch":
        dtype = getattr(sys.modules["torch"], layout.dtype.name)
        if not layout.size:
            return storage.new_empty(layout.shape, dtype=dtype)
        elements = storage.view(dtype)
        start = elements.storage_offset() + layout.start // layout.dtype.itemsize
        return elements.as_strided(layout.shape, layout.element_strides, start)
    if library == "cupy":
        first = storage.data + layout.start
        return sys.modules["cupy"].ndarray(layout.shape, layout.dtype, first, layout.strides)
    return layout.view(storage)


def _is_foreign(value: Any) -> bool:
    return not isinstance(value, type) and (library_of(value) is not None or hasattr(value, "__dlpack__"))


def _layout(array: Any, values: np.ndarray) -> Layout:
    library = library_of(array)
    if library == "torch":
        strides = tuple(stride * values.itemsize for stride in array.stride())
        misalignment = array.data_ptr() % ALIGNMENT
        return Layout(values.shape, strides, values.dtype, misalignment, library, array.is_cpu)
    if library == "cupy":
        return Layout(values.shape, array.strides, values.dtype, array.data.ptr % ALIGNMENT, library, False)
    if values.flags.forc:
        return Layout.dense(values)
    return replace(Layout.dense(values), strides=values.strides, misalignment=values.ctypes.data % ALIGNMENT)


def _from_torch(tensor: Any) -> np.ndarray:
    torch, name = sys.modules["torch"], str(tensor.dtype).removeprefix("torch.")
    host = tensor.detach().cpu().resolve_conj().resolve_neg()
    if not name.startswith(("bfloat", "float8")):
        return host.numpy()
    import ml_dtypes  # it is slow to import, and PyTorch cannot give these types to NumPy

    bits = host.view({1: torch.uint8, 2: torch.int16}[host.element_size()])
    return bits.numpy().view(getattr(ml_dtypes, name))
