"""Checking and timing on a GPU. docs/timing.md gives the method."""

import struct
import sys
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pycuda.driver as cuda
from cuda.bindings import driver as bindings

from workbench.engines.base import Buffer, CheckResult, Clock, Engine, KernelArgument, Launch, Meter
from workbench.engines.compiling import compile_all
from workbench.engines.cuda.call_clock import call_clock
from workbench.engines.cuda.clocks import Clocks
from workbench.engines.cuda.driver import Stream, checked
from workbench.engines.cuda.engine import CudaEngine, cuda_engine
from workbench.engines.device import Device
from workbench.engines.sources import KernelSource
from workbench.tensors.dtypes import DTYPES, spell_dtype

_TYPE_CODES = (*DTYPES, "int16", "uint16", "uint32", "int64", "uint64")
_KERNELS = ("flush_cache", "hold_stream", "checksum", "compare")
_LEAST_FLUSH_BYTES = 256 << 20
_HOLD_LIMIT_US = 50_000
_LEAST_FREE_SHARE = 0.25
_STACK = bindings.CUlimit.CU_LIMIT_STACK_SIZE
_COMPUTE_MODE = bindings.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_MODE


class CudaMeter(Meter):
    """Its stream synchronises with the default one, on which the engine copies."""

    engine: CudaEngine

    def __init__(self, device: Device, source: KernelSource, filling: KernelSource) -> None:
        self.engine = engine = cuda_engine(device)
        binary, fill = compile_all([source, filling], device)
        self._clocks = Clocks(device.uuid)
        self._ticket = 0
        with engine.active():
            self._kernels = {name: engine.load(replace(binary, symbol=name)) for name in _KERNELS}
            self._kernels["fill_normal"] = engine.load(fill)
            self.stream, self._stack_bytes = cuda.Stream(), checked(bindings.cuCtxGetLimit(_STACK))
            self._start, self._end = cuda.Event(), cuda.Event()
            self._released = cuda.pagelocked_zeros(1, np.uint32, mem_flags=cuda.host_alloc_flags.DEVICEMAP)
            self._released_pointer = int(self._released.base.get_device_pointer())
            self._answer = engine.allocate(24)
            self._zeros = zeros = engine.allocate(max(_LEAST_FLUSH_BYTES, 4 * device.l2_bytes))
            self.fill(zeros.pointer, 0, zeros.nbytes)
            self._flushed = zeros.pointer, zeros.nbytes // 16, self._answer.pointer
            self._flush = self._bind("flush_cache", *self._flushed)

    def fill(self, pointer: int, byte: int, nbytes: int) -> None:
        if nbytes:
            checked(bindings.cuMemsetD8Async(pointer, byte, nbytes, self.stream.handle))

    def copy(self, target: int, source: int, nbytes: int) -> None:
        if nbytes:
            cuda.memcpy_dtod_async(target, source, nbytes, self.stream)

    def fill_normal(self, pointer: int, count: int, dtype: str, seed: int, spread: float = 1.0) -> None:
        self._bind(
            "fill_normal", pointer, count, np.int32(_TYPE_CODES.index(dtype)), seed, np.float32(spread)
        )()

    def checksum(self, buffer: Buffer) -> int:
        return struct.unpack_from("Q", self._ask("checksum", buffer.pointer, buffer.nbytes // 4))[0]

    def compare(self, actual: int, bounds: Sequence[Buffer], dtype: np.dtype) -> CheckResult:
        count, code = bounds[0].nbytes // dtype.itemsize, np.int32(_TYPE_CODES.index(spell_dtype(dtype)))
        answer = self._ask("compare", actual, *(buffer.pointer for buffer in bounds), count, code)
        outside, complement, largest_error = struct.unpack("Qqd", answer)
        return CheckResult(outside, ~complement if outside else 0, largest_error)

    def time_us(self, launch: Launch, evict: Sequence[Buffer] = ()) -> float:
        with self._holding(self.stream, _HOLD_LIMIT_US, is_cold=bool(evict)):
            self._start.record(self.stream)
            launch()
            self._end.record(self.stream)
        self._end.synchronize()
        return 1000 * self._end.time_since(self._start)

    @contextmanager
    def _holding(self, stream: Stream, limit_us: float, is_cold: bool) -> Iterator[None]:
        """What is queued on the stream meanwhile starts when this ends, or else when the limit has passed."""
        self._ticket += 1
        arguments = (self._released_pointer, np.uint32(self._ticket), int(1000 * limit_us))
        hold = self._kernels["hold_stream"].bind(*arguments, stream=stream)
        if is_cold:
            (self._flush if stream is self.stream else self._bind_to(stream, "flush_cache", *self._flushed))()
        hold()
        try:
            yield
        finally:
            self._released[0] = self._ticket

    def call_clock(self) -> Clock:
        return call_clock(self._holding)

    def repeated(self, launch: Launch, count: int) -> Launch:
        stream = self.stream.handle
        checked(
            bindings.cuStreamBeginCapture(stream, bindings.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        )
        try:
            for _ in range(count):
                launch()
        finally:
            captured = bindings.cuStreamEndCapture(stream)
        graph = checked(captured)
        executable = checked(bindings.cuGraphInstantiate(graph, 0))
        checked(bindings.cuGraphDestroy(graph))

        def replay() -> None:
            checked(bindings.cuGraphLaunch(executable, stream))

        weakref.finalize(replay, bindings.cuGraphExecDestroy, executable)
        replay()  # the first replay also uploads the graph
        return replay

    def host_cost(self, engine: Engine, launch: Launch, restore: Launch) -> dict[str, float]:
        restore()
        kernel_us = self.time_us(launch)
        engine.run(restore, self.stream)
        wall, cpu = time.perf_counter_ns(), time.thread_time_ns()
        engine.run(launch, self.stream)
        cpu, wall = time.thread_time_ns() - cpu, time.perf_counter_ns() - wall
        return {"host_latency_us": max(wall / 1000 - kernel_us, 0), "cpu_share": min(cpu / wall, 1)}

    def rest(self, busy_us: float) -> None:
        # Long kernels back to back drive a GPU into its power cap, and their times then depend on the order.
        time.sleep(busy_us / 1e6)

    @contextmanager
    def counting(self) -> Iterator[None]:
        checked(bindings.cuCtxSynchronize())
        checked(bindings.cuProfilerStart())
        try:
            yield
        finally:
            bindings.cuProfilerStop()

    def is_at_full_speed(self) -> bool:
        return self._clocks.are_highest()

    def shed(self) -> None:
        # The driver grows every thread's stack for the kernel that needs most, and never shrinks it.
        if checked(bindings.cuCtxGetLimit(_STACK)) > self._stack_bytes:
            checked(bindings.cuCtxSetLimit(_STACK, self._stack_bytes))
        if torch := sys.modules.get("torch"):
            torch.cuda.empty_cache()

    def may_idle(self) -> bool:
        free, total = cuda.mem_get_info()
        is_exclusive = checked(bindings.cuDeviceGetAttribute(_COMPUTE_MODE, self.engine.device.index))
        return bool(not is_exclusive and free >= _LEAST_FREE_SHARE * total)

    def conditions(self) -> dict[str, Any]:
        return self._clocks.read()

    def _bind(self, name: str, *arguments: KernelArgument) -> Launch:
        return self._bind_to(self.stream, name, *arguments)

    def _bind_to(self, stream: Stream, name: str, *arguments: KernelArgument) -> Launch:
        grid = (8 * self.engine.device.sm_count,)
        return self._kernels[name].bind(*arguments, grid=grid, block=(256,), stream=stream)

    def _ask(self, name: str, *arguments: KernelArgument) -> bytes:
        self.fill(self._answer.pointer, 0, self._answer.nbytes)
        self._bind(name, *arguments, self._answer.pointer)()
        answer = np.empty(self._answer.nbytes, np.uint8)
        self.engine.download(answer, self._answer.pointer)
        return answer.tobytes()
