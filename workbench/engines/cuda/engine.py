"""A CUDA context: memory, copies and waiting."""

import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np
import pycuda.driver as cuda
from cuda.bindings import driver as bindings

from workbench.core.errors import DeviceError, LimitError
from workbench.core.units import format_bytes
from workbench.engines.base import Buffer, Engine, Function, Launch
from workbench.engines.cuda.driver import (
    ForeignEvent,
    Stream,
    as_stream,
    checked,
    handle_of,
    is_capturing,
    record_event,
)
from workbench.engines.cuda.function import CudaFunction
from workbench.engines.device import Device
from workbench.engines.sources import Binary
from workbench.engines.waiting import wait

_STAGING_BYTES = 8 << 20
_STREAM_POLL_US = 100
_NOT_READY = bindings.CUresult.CUDA_ERROR_NOT_READY

_engines: dict[int, "CudaEngine"] = {}
_engines_lock = threading.Lock()


class _Staging:
    """Pinned memory for copies. With pageable memory the driver would block, ignoring our busy wait."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._pinned: np.ndarray | None = None

    def chunks(self, array: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each chunk's offset, its bytes in the array, and pinned memory for it. Hold the lock meanwhile."""
        if self._pinned is None:
            self._pinned = cuda.pagelocked_empty(_STAGING_BYTES, np.uint8)
        raw = array.view(np.uint8)
        for offset in range(0, raw.size, _STAGING_BYTES):
            host = raw[offset : offset + _STAGING_BYTES]
            yield offset, host, self._pinned[: host.size]


class CudaEngine(Engine):
    def __init__(self, device: Device, context: Any) -> None:
        self.device, self.context = device, context
        # PyCUDA can unload a module only from its context's thread, so modules are kept for good.
        self._functions: list[Function] = []
        self._staging, self._handle = _Staging(), context.handle

    @contextmanager
    def active(self) -> Iterator[None]:
        # PyCUDA aborts the process if a thread ends with a context pushed, so none is left pushed.
        try:
            self.context.push()
            try:
                yield
            finally:
                cuda.Context.pop()
        except cuda.Error as error:
            raise DeviceError(str(error)) from error

    def load(self, binary: Binary) -> Function:
        function = CudaFunction(binary, self.device)
        self._functions.append(function)
        return function

    def allocate(self, nbytes: int) -> Buffer:
        try:
            allocation = cuda.mem_alloc(max(nbytes, 1))
        except cuda.MemoryError:
            free = format_bytes(cuda.mem_get_info()[0])
            raise LimitError(f"Cannot allocate {format_bytes(nbytes)}: the GPU has {free} free.") from None
        buffer = Buffer(int(allocation), nbytes)
        weakref.finalize(buffer, self._free, allocation)
        return buffer

    def upload(self, pointer: int, source: np.ndarray) -> None:
        with self._staging.lock:
            for offset, host, pinned in self._staging.chunks(source):
                pinned[:] = host
                cuda.memcpy_htod_async(pointer + offset, pinned)
                self.wait(None)

    def download(self, target: np.ndarray, pointer: int) -> None:
        with self._staging.lock:
            for offset, host, pinned in self._staging.chunks(target):
                cuda.memcpy_dtoh_async(pinned, pointer + offset)
                self.wait(None)
                host[:] = pinned

    def run(self, launch: Launch, stream: Stream) -> None:
        launch()
        self.wait(stream)

    def run_standalone(self, launch: Launch, stream: Stream) -> None:
        if int(bindings.cuCtxGetCurrent()[1] or 0) != self._handle:
            return super().run_standalone(launch, stream)
        try:
            launch()
            # Asking the stream saves making an event. It is brief, as other threads may keep the stream busy.
            handle, now = bindings.CUstream(handle_of(stream)), time.perf_counter
            deadline = now() + 1e-6 * min(self.busy_wait_us, _STREAM_POLL_US)
            while now() < deadline:
                if not (result := bindings.cuStreamQuery(handle))[0]:
                    return None
                if result[0] != _NOT_READY:
                    checked(result)
        except cuda.Error as error:
            raise DeviceError(str(error)) from error
        with self.active():  # PyCUDA's events need the context on its own stack, even if it is current
            return self.wait(stream)

    def wait(self, stream: Stream) -> None:
        event = record_event(stream, cuda.event_flags.BLOCKING_SYNC | cuda.event_flags.DISABLE_TIMING)
        wait(event.query, event.synchronize, self.busy_wait_us)

    def order(self, earlier: Stream, later: Stream) -> None:
        # A stream that is being captured may not depend on work outside the capture.
        if handle_of(earlier) != handle_of(later) and not (is_capturing(later) or is_capturing(earlier)):
            event = ForeignEvent(int(cuda.event_flags.DISABLE_TIMING))
            event.record(handle_of(earlier))
            event.hold_back(handle_of(later))

    def copy(self, target: int, source: int, nbytes: int, stream: Stream) -> None:
        checked(bindings.cuMemcpyDtoDAsync(target, source, nbytes, handle_of(stream)))

    def zero(self, pointer: int, nbytes: int, stream: Stream) -> None:
        checked(bindings.cuMemsetD8Async(pointer, 0, nbytes, handle_of(stream)))

    def elapsed_us(self, launch: Launch, stream: Stream) -> float:
        start = record_event(stream)
        launch()
        end = record_event(stream)
        end.synchronize()
        return 1000 * end.time_since(start)

    def as_buffer(self, value: Any) -> Buffer | None:
        if not isinstance(value, cuda.DeviceAllocation):
            return None
        return Buffer(int(value), cuda.mem_get_address_range(int(value))[1], value)

    def as_stream(self, stream: Any) -> Stream:
        return as_stream(stream)

    def standalone(self, launch: Launch) -> Launch:
        """The context is pushed only if a launch fails, so the usual case costs nothing."""

        def launch_in_context() -> None:
            try:
                launch()
            except (cuda.Error, DeviceError):
                # Nothing was queued. Either another context is current, or the retry reports the fault.
                with self.active():
                    launch()
                self._adopt_thread()

        return launch_in_context

    def _adopt_thread(self) -> None:
        """Makes the context current in a thread that has none, as CUDA's runtime library does."""
        if not int(checked(bindings.cuCtxGetCurrent())):
            checked(bindings.cuCtxSetCurrent(bindings.CUcontext(self.context.handle)))

    def why_unreachable(self, pointer: int) -> str | None:
        ordinal = bindings.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        status, index = bindings.cuPointerGetAttribute(ordinal, pointer)
        if status == bindings.CUresult.CUDA_ERROR_INVALID_VALUE:
            return "its pointer is not to CUDA memory"
        if checked((status, index)) != self.device.index:
            return f"it is on GPU {index}, and the plan is for GPU {self.device.index}"
        return None

    def _free(self, allocation: Any) -> None:
        with suppress(DeviceError), self.active():  # after a fault or at exit, the context has freed it
            allocation.free()


def cuda_engine(device: Device) -> CudaEngine:
    """Uses the caller's current PyCUDA context, or else the primary one, as PyTorch and CuPy do."""
    with _engines_lock:
        cuda.init()  # a worker is handed its device, so it has not looked for one
        context = cuda.Context.get_current()
        if context is None or cuda.Context.get_device() != cuda.Device(device.index):
            context = _primary_context(device)
        if context.handle not in _engines:
            _engines[context.handle] = CudaEngine(device, context)
        return _engines[context.handle]


@cache
def _primary_context(device: Device) -> Any:
    """It is retained only once, because PyCUDA leaves a dropped primary context pushed over the caller's."""
    try:
        return cuda.Device(device.index).retain_primary_context()
    except cuda.Error as error:
        raise DeviceError(f"Cannot open {device.name}: {error}") from error
