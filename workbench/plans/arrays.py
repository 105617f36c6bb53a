"""Reads callers' arrays without copying them, through their own interfaces, and makes more of their kind."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from workbench.core.errors import Error
from workbench.engines.base import Engine
from workbench.plans import dlpack
from workbench.tensors.dtypes import spell_dtype
from workbench.workloads.ports import Port
from workbench.workloads.user.libraries import library_of

LEGACY_STREAM = 1  # the default stream, as DLPack and the CUDA array interface number it


@dataclass(frozen=True)
class Array:
    pointer: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # in bytes; None is row-major
    dtype: str
    is_writable: bool
    is_on_host: bool
    stream: int | None = None  # where work on it may still be queued
    owner: Any = None  # the memory lives as long as this does

    def is_laid_out_as(self, port: Port) -> bool:
        """An axis of one element is never stepped along, so its stride is free."""
        if self.strides is None:
            moving = [axis for axis in port.order if port.shape[axis] > 1]
            return port.nbytes == 0 or (moving == sorted(moving) and not port.is_view)
        triples = zip(port.shape, port.strides, self.strides, strict=True)
        return port.nbytes == 0 or all(size == 1 or wanted == found for size, wanted, found in triples)

    def view(self, dtype: np.dtype) -> np.ndarray:
        """NumPy's view of the addresses. Only those of host memory may be read."""
        if isinstance(self.owner, np.ndarray):
            return self.owner.view(dtype) if self.dtype == "bool" else self.owner
        if 0 in self.shape:  # its pointer may be null
            return np.empty(self.shape, dtype)
        # The interface has no code for bfloat16 or fp8, so the elements pass as plain bytes.
        interface = {
            "shape": self.shape,
            "strides": self.strides,
            "typestr": f"|V{dtype.itemsize}",
            "data": (self.pointer, not self.is_writable),
            "version": 3,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface)).view(dtype)


def read_array(port: Port, value: Any) -> Array:
    """Refuses a wrong shape or dtype, and a result that cannot be written."""
    array = describe(port.name, value)
    if array.shape != port.shape:
        raise Error(f"{port.name!r} must have the shape {port.shape}, and has {array.shape}.")
    if array.dtype != _spelling(port.dtype) and not (port.takes_bool and array.dtype == "bool"):
        raise Error(f"{port.name!r} must have the dtype {_spelling(port.dtype)}, and has {array.dtype}.")
    if port.limits and port.is_read and array.is_on_host and port.nbytes:
        values = array.view(port.dtype)
        (low, high, what), least, most = port.limits, values.min(), values.max()
        if least < low or most > high:
            raise Error(
                f"{port.name!r} holds {what}, from {low} to {high}. These run from {least} to {most}."
            )
    if port.is_written and not array.is_writable:
        raise Error(f"{port.name!r} is written by the plan, and this array is read-only.")
    return array


def describe(name: str, value: Any) -> Array:
    if library_of(value) == "torch":
        return _from_torch(name, value)
    if isinstance(value, np.ndarray | np.generic):
        if np.ma.isMaskedArray(value):
            raise Error(f"{name!r} must be a plain array, not a {type(value).__name__}.")
        host = np.asarray(value)
        is_writable = host.flags.writeable and isinstance(value, np.ndarray)
        return Array(
            host.ctypes.data, host.shape, host.strides, _spelling(host.dtype), is_writable, True, owner=host
        )
    # It comes before DLPack because it names the array's own stream, and says if the array is read-only.
    if interface := getattr(value, "__cuda_array_interface__", None):
        return _from_cuda_interface(name, value, interface)
    if hasattr(value, "__dlpack__"):
        return _from_dlpack(name, value)
    raise Error(
        f"{name!r} must be a NumPy, PyCUDA, CuPy or PyTorch array, not {type(value).__name__}. "
        "Any other array must offer DLPack."
    )


def new_array(port: Port, like: Any, engine: Engine) -> Any:
    """An array for a result, from the library of `like` and on its device."""
    # Only NumPy is sure to have structs, and strides that run backwards.
    library = None if port.dtype.names or min(port.strides, default=0) < 0 else library_of(like)
    if library == "torch":
        torch, strides = sys.modules["torch"], [stride // port.dtype.itemsize for stride in port.strides]
        dtype = getattr(torch, port.dtype.name)
        return torch.empty_strided(port.shape, strides, dtype=dtype, device=like.device)
    if library == "cupy":
        with like.device:
            return port.empty(sys.modules["cupy"])
    if library == "pycuda":
        with engine.active():  # the calling thread may have no context of its own
            memory = (
                like.allocator(port.nbytes) if port.is_view else None
            )  # GPUArray's own would lack the gaps
            return sys.modules["pycuda.gpuarray"].GPUArray(
                port.shape, port.dtype, like.allocator, gpudata=memory, strides=port.strides
            )
    return port.empty()


def current_stream_of(value: Any) -> Callable[[], int] | None:
    """Asks an array's library for the handle of its current stream. None if it has no such thing."""
    library = library_of(value)
    if library == "torch" and value.is_cuda:
        # What Triton calls. torch.cuda.current_stream() would double the host time of a bound call.
        return partial(sys.modules["torch"]._C._cuda_getCurrentRawStream, value.get_device())
    if library == "cupy":
        current, device = sys.modules["cupy"].cuda.get_current_stream, value.device.id
        return lambda: current(device).ptr
    return None


_spelling = cache(spell_dtype)


def _from_torch(name: str, tensor: Any) -> Array:
    torch = sys.modules["torch"]
    is_plain = isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided
    if not is_plain or not (tensor.is_cpu or tensor.is_cuda) or tensor.is_neg() or tensor.is_conj():
        raise Error(f"{name!r} must be a dense PyTorch tensor on the CPU or a CUDA device.")
    strides = tuple(stride * tensor.element_size() for stride in tensor.stride())
    current = current_stream_of(tensor)
    stream = current() or LEGACY_STREAM if current else None
    return Array(
        tensor.data_ptr(), tuple(tensor.shape), strides, _spelling(tensor.dtype), True, tensor.is_cpu, stream
    )


def _from_cuda_interface(name: str, value: Any, interface: dict[str, Any]) -> Array:
    if interface.get("mask") is not None:
        raise Error(f"{name!r} must be a plain array, and has a mask.")
    # The interface has no code for bfloat16, so the array's own dtype comes first.
    dtype = _spelling(np.dtype(getattr(value, "dtype", interface["typestr"])))
    (pointer, is_read_only), shape, strides = interface["data"], interface["shape"], interface.get("strides")
    return Array(int(pointer), tuple(shape), strides, dtype, not is_read_only, False, interface.get("stream"))


def _from_dlpack(name: str, value: Any) -> Array:
    try:
        kind, exported = value.__dlpack_device__()[0], dlpack.export(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Error(f"{name!r} cannot be read through DLPack: {error}") from None
    is_on_host = kind in (dlpack.CPU, dlpack.CUDA_HOST)
    if not is_on_host and kind not in (dlpack.CUDA, dlpack.CUDA_MANAGED):
        raise Error(f"{name!r} must be on the CPU or a CUDA device, not on DLPack device type {kind}.")
    return Array(
        exported.pointer,
        exported.shape,
        exported.strides,
        spell_dtype(exported.dtype),
        exported.is_writable,
        is_on_host,
        None if is_on_host else LEGACY_STREAM,
        exported.capsule,
    )
