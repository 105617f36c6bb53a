"""Reads NumPy, PyCUDA, CuPy and PyTorch arrays without copying them, and makes more of the same kind."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.core.errors import Error
from workbench.engines.base import Engine
from workbench.graph.dtypes import FP8, spell_dtype


@dataclass(frozen=True)
class Port:
    """A tensor that a plan reads or writes. `order` lists its axes from outermost to innermost in memory."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    order: tuple[int, ...]
    is_written: bool
    is_read: bool
    # Gives a kernel's own argument, for a call that leaves it out.
    default: Callable[[], np.ndarray] | None = None
    limits: tuple[int, int] | None = None  # of 4-bit values, which have a byte each

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes."""
        inner = {axis: self.order[position + 1 :] for position, axis in enumerate(self.order)}
        return tuple(
            self.dtype.itemsize * math.prod(self.shape[i] for i in inner[axis]) for axis in sorted(inner)
        )

    def empty(self, library: Any = np) -> Any:
        in_memory = library.empty([self.shape[axis] for axis in self.order], self.dtype)
        return in_memory.transpose([self.order.index(axis) for axis in range(len(self.order))])

    def in_memory_order(self, array: np.ndarray) -> np.ndarray:
        return array.transpose(self.order)


@dataclass(frozen=True)
class Array:
    pointer: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # in bytes; None is row-major
    dtype: str
    is_writable: bool
    host: np.ndarray | None  # None for device memory

    def is_laid_out_as(self, port: Port) -> bool:
        """An axis of one element is never stepped along, so its stride is free."""
        if self.strides is None:
            moving = [axis for axis in port.order if port.shape[axis] > 1]
            return port.nbytes == 0 or moving == sorted(moving)
        triples = zip(port.shape, port.strides, self.strides, strict=True)
        return port.nbytes == 0 or all(size == 1 or wanted == found for size, wanted, found in triples)


def read_array(port: Port, value: Any) -> Array:
    """Refuses a wrong shape or dtype, and a result that cannot be written."""
    if _library(value) == "torch":
        array = _read_torch(port, value)
    elif isinstance(value, np.ndarray | np.generic) and not np.ma.isMaskedArray(value):
        host = np.asarray(value)
        is_writable = host.flags.writeable and isinstance(value, np.ndarray)
        array = Array(host.ctypes.data, host.shape, host.strides, spell_dtype(host.dtype), is_writable, host)
    elif interface := getattr(value, "__cuda_array_interface__", None):
        # The interface has no code for bfloat16, so the array's own dtype comes first.
        dtype = spell_dtype(np.dtype(getattr(value, "dtype", interface["typestr"])))
        pointer, is_read_only = interface["data"]
        array = Array(
            int(pointer), tuple(interface["shape"]), interface.get("strides"), dtype, not is_read_only, None
        )
    else:
        raise Error(
            f"{port.name!r} must be a NumPy, PyCUDA, CuPy or PyTorch array, not {type(value).__name__}."
        )
    if array.shape != port.shape:
        raise Error(f"{port.name!r} must have the shape {port.shape}, and has {array.shape}.")
    if array.dtype != spell_dtype(port.dtype):
        raise Error(f"{port.name!r} must have the dtype {spell_dtype(port.dtype)}, and has {array.dtype}.")
    if port.limits and port.is_read and array.host is not None and array.host.size:
        (low, high), least, most = port.limits, array.host.min(), array.host.max()
        if least < low or most > high:
            raise Error(
                f"{port.name!r} holds 4-bit values, one in each byte, from {low} to {high}. "
                f"These run from {least} to {most}."
            )
    if port.is_written and not array.is_writable:
        raise Error(f"{port.name!r} is written by the plan, and this array is read-only.")
    return array


def new_array(port: Port, like: Any, engine: Engine) -> Any:
    """An array for a result, from the library of `like` and on its device."""
    library = _library(like)
    if library == "torch":
        torch, strides = sys.modules["torch"], [stride // port.dtype.itemsize for stride in port.strides]
        dtype = getattr(torch, port.dtype.name)
        return torch.empty_strided(port.shape, strides, dtype=dtype, device=like.device)
    if library == "cupy":
        with like.device:
            return port.empty(sys.modules["cupy"])
    if library == "pycuda":
        with engine.active():  # the calling thread may have no context of its own
            return sys.modules["pycuda.gpuarray"].GPUArray(
                port.shape, port.dtype, like.allocator, strides=port.strides
            )
    return port.empty()


def pool_stream(like: Any) -> Any:
    """The stream whose queued work may still use the memory of a new device array, or None.

    PyTorch and CuPy reuse freed memory at once, counting on their current stream to order its users.
    """
    library = _library(like)
    if library == "torch" and like.is_cuda:
        return sys.modules["torch"].cuda.current_stream(like.device)
    if library == "cupy":
        with like.device:
            return sys.modules["cupy"].cuda.get_current_stream()
    return None


def is_foreign(value: Any) -> bool:
    """Whether results should follow this array's library instead of being NumPy's."""
    return _library(value) is not None


def _library(value: Any) -> str | None:
    packages = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    return next((name for name in ("torch", "cupy", "pycuda") if name in packages), None)


def _read_torch(port: Port, tensor: Any) -> Array:
    torch = sys.modules["torch"]
    is_plain = isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided
    if not is_plain or tensor.device.type not in ("cpu", "cuda") or tensor.is_neg() or tensor.is_conj():
        raise Error(f"{port.name!r} must be a dense PyTorch tensor on the CPU or a CUDA device.")
    dtype, host = spell_dtype(tensor.dtype), None
    if tensor.device.type == "cpu" and dtype == spell_dtype(port.dtype):
        # NumPy knows bfloat16 and fp8 only through ml_dtypes, which PyTorch does not.
        plain = {"bf16": torch.int16, **dict.fromkeys(FP8, torch.uint8)}.get(dtype)
        bits = tensor.detach().view(plain) if plain else tensor.detach()
        host = bits.numpy().view(port.dtype)
    strides = tuple(stride * tensor.element_size() for stride in tensor.stride())
    return Array(tensor.data_ptr(), tuple(tensor.shape), strides, dtype, True, host)
