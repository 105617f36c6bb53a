"""A loaded CUDA kernel, and its launches."""

import ctypes
import functools
import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
import pycuda.driver as cuda
from cuda.bindings import driver as bindings

from workbench.core.errors import CompileError, Error, LimitError
from workbench.engines.base import Buffer, Function, KernelArgument, Launch, Sampling, check_constant_fits
from workbench.engines.cuda.cubin import COOPERATIVE, parameter_layout, variable_symbol
from workbench.engines.cuda.driver import Stream, checked
from workbench.engines.cuda.texture import make_texture
from workbench.engines.device import Device
from workbench.engines.sources import Binary

_LARGEST_GRID = (2**31 - 1, 65535, 65535)
_LARGEST_BLOCK = (1024, 1024, 64)


class CudaFunction(Function):
    def __init__(self, binary: Binary, device: Device) -> None:
        self._binary, self.device, self.metadata = binary, device, binary.metadata
        cubin = binary.path.read_bytes()
        self._module = cuda.module_from_buffer(cubin)
        self._function = self._module.get_function(binary.symbol)
        # PyCUDA hides its handles, so cuda-bindings loads a second copy for the calls that PyCUDA lacks.
        self._raw_module = checked(bindings.cuModuleLoadData(cubin))
        self._raw = checked(bindings.cuModuleGetFunction(self._raw_module, binary.symbol.encode()))
        self._parameters = parameter_layout(cubin, binary.symbol)
        self._nbytes = max((offset + size for offset, size in self._parameters), default=0)
        self._function.prepare([f"{self._nbytes}s"])
        self._most_threads = self._function.max_threads_per_block
        self._static_shared = self._function.shared_size_bytes
        self._allowed_shared = self._threads = self._shared = 0

    def bind(
        self,
        *arguments: KernelArgument,
        grid: Sequence[int] = (1,),
        block: Sequence[int] = (1,),
        shared: int = 0,
        stream: Stream = None,
        dependent_launch: bool = False,
        starts_early: bool = False,
    ) -> Launch:
        grid, block = ((*sizes, 1, 1)[:3] for sizes in (grid, block))
        self._check_limits(grid, block, shared)
        self._allow_shared(shared)
        self._threads, self._shared = math.prod(block), shared
        packed = self._pack(arguments)
        attribute = None
        if (self.metadata or {}).get(COOPERATIVE):
            self._check_resident(math.prod(grid))
            attribute = _cooperative()
        elif (dependent_launch or starts_early) and _has_dependent_launch(self.device):
            attribute = _dependent()
        if attribute or isinstance(stream, int):
            handle = stream if isinstance(stream, int) else stream.handle if stream else 0
            offsets = [offset for offset, _ in self._parameters]
            return _DriverLaunch(self._raw, (*grid, *block, shared), handle, packed, offsets, attribute)
        launch = self._function.prepared_async_call
        return functools.partial(launch, grid, block, stream, packed, shared_size=shared)

    def set_constant(self, name: str, values: np.ndarray) -> None:
        symbol = variable_symbol(self._binary.path.read_bytes(), name)
        try:
            pointer, nbytes = self._module.get_global(symbol)
        except cuda.LogicError:
            raise CompileError(
                f"The kernel has no __constant__ or __device__ array named {name!r}."
            ) from None
        check_constant_fits(name, nbytes, values)
        raw_pointer, _ = checked(bindings.cuModuleGetGlobal(self._raw_module, symbol.encode()))
        for target in (pointer, raw_pointer):
            cuda.memcpy_htod(int(target), values.tobytes())
        cuda.Context.synchronize()  # a copy from pageable memory may return before it lands

    def make_texture(self, values: np.ndarray, sampling: Sampling) -> Buffer:
        return make_texture(values, sampling)

    def most_clusters(self, blocks: int, threads: int, shared: int) -> int:
        self._check_limits((blocks, 1, 1), (threads, 1, 1), shared)
        self._allow_shared(shared)
        config = _launch_config((blocks, 1, 1, threads, 1, 1, shared), 0)
        return checked(bindings.cuOccupancyMaxActiveClusters(self._raw, config))

    def resources(self) -> dict[str, Any]:
        blocks = self._blocks_per_sm()
        capacity = cuda.Context.get_device().max_threads_per_multiprocessor
        return {
            "registers": self._function.num_regs,
            "spill_bytes": self._binary.spill_bytes,
            "shared_bytes": self._static_shared + self._shared,
            "threads": self._threads,
            "occupancy": blocks * math.ceil(self._threads / 32) * 32 / capacity,
        }

    def _blocks_per_sm(self) -> int:
        count_blocks = bindings.cuOccupancyMaxActiveBlocksPerMultiprocessor
        return checked(count_blocks(self._raw, max(self._threads, 1), self._shared))

    def _check_resident(self, blocks: int) -> None:
        if blocks > (most := self._blocks_per_sm() * self.device.units):
            raise LimitError(
                f"This kernel synchronises its grid, so all {blocks} blocks must run at once, and the device "
                f"holds {most} of them."
            )

    def _pack(self, arguments: Sequence[KernelArgument]) -> bytes:
        name = self._binary.symbol
        if len(arguments) != len(self._parameters):
            raise Error(f"{name} takes {len(self._parameters)} arguments, and was given {len(arguments)}.")
        packed = bytearray(self._nbytes)
        for number, (argument, (offset, size)) in enumerate(zip(arguments, self._parameters, strict=True), 1):
            if isinstance(argument, np.generic):
                argument = argument.tobytes()
            raw = struct.pack("Q", argument) if isinstance(argument, int) else argument
            if len(raw) != size:
                raise Error(
                    f"Parameter {number} of {name} has {size} bytes, and its argument has {len(raw)}."
                )
            packed[offset : offset + size] = raw
        return bytes(packed)

    def _check_limits(self, grid: Sequence[int], block: Sequence[int], shared: int) -> None:
        for what, sizes, limits in (("grid", grid, _LARGEST_GRID), ("block", block, _LARGEST_BLOCK)):
            if not all(1 <= size <= limit for size, limit in zip(sizes, limits, strict=True)):
                raise LimitError(f"The {what} {sizes} is outside the device's limits, from 1 to {limits}.")
        if math.prod(block) > self._most_threads:
            raise LimitError(
                f"A block of {math.prod(block)} threads is over the limit of {self._most_threads} for this "
                f"kernel, which uses {self._function.num_regs} registers a thread."
            )
        if self._static_shared + shared > self.device.shared_memory:
            raise LimitError(
                f"{self._static_shared + shared} bytes of shared memory are over the device's limit of "
                f"{self.device.shared_memory} for a block."
            )

    def _allow_shared(self, shared: int) -> None:
        if shared > self._allowed_shared:
            self._function.set_attribute(cuda.function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES, shared)
            attribute = bindings.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            checked(bindings.cuFuncSetAttribute(self._raw, attribute, shared))
            self._allowed_shared = shared


class _DriverLaunch:
    """A launch that PyCUDA cannot make: on another library's stream, or with a launch attribute."""

    def __init__(
        self,
        function: Any,
        geometry: Sequence[int],
        stream: int,
        packed: bytes,
        offsets: list[int],
        attribute: Any,
    ) -> None:
        self._packed = ctypes.create_string_buffer(packed)
        start = ctypes.addressof(self._packed)
        self._pointers = (ctypes.c_void_p * len(offsets))(*(start + offset for offset in offsets))
        parameters = (ctypes.addressof(self._pointers), 0)
        if attribute:
            config = _launch_config(geometry, stream)
            config.attrs, config.numAttrs = [attribute], 1
            self._launch = functools.partial(bindings.cuLaunchKernelEx, config, function, *parameters)
        else:
            where = (*geometry, bindings.CUstream(stream))
            self._launch = functools.partial(bindings.cuLaunchKernel, function, *where, *parameters)

    def __call__(self) -> None:
        result = self._launch()
        if result[0]:
            checked(result)


@functools.cache
def _has_dependent_launch(device: Device) -> bool:
    """Any launch may be captured, and graphs have had programmatic dependencies only since CUDA 12.3."""
    return device.capability >= 90 and checked(bindings.cuDriverGetVersion()) >= 12030


def _launch_config(geometry: Sequence[int], stream: int) -> Any:
    config = bindings.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = geometry[:3]
    config.blockDimX, config.blockDimY, config.blockDimZ, config.sharedMemBytes = geometry[3:]
    config.hStream = bindings.CUstream(stream)
    return config


def _dependent() -> Any:
    attribute = bindings.CUlaunchAttribute()
    attribute.id = bindings.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    attribute.value.programmaticStreamSerializationAllowed = 1
    return attribute


def _cooperative() -> Any:
    attribute = bindings.CUlaunchAttribute()
    attribute.id = bindings.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
    attribute.value.cooperative = 1
    return attribute
