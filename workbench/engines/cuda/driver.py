"""The seam between PyCUDA, cuda-bindings and other libraries' streams, and their errors as ours."""

import gc
import itertools
from contextlib import suppress
from typing import Any, TypeAlias

import pycuda.driver as cuda
from cuda.bindings import driver as bindings

from workbench.core.errors import DeviceError, Error

# None is the default stream. An int is another library's stream, which PyCUDA has no way to wrap.
Stream: TypeAlias = "cuda.Stream | int | None"

_LEGACY_STREAM = 1  # CU_STREAM_LEGACY, the default stream's other handle


def checked(result: tuple[Any, ...]) -> Any:
    """The value that a cuda-bindings call returned after its status."""
    status, *values = result
    if status != bindings.CUresult.CUDA_SUCCESS:
        raise DeviceError(f"{status.name}: {bindings.cuGetErrorString(status)[1].decode()}")
    return values[0] if len(values) == 1 else values


def as_stream(stream: Any) -> Stream:
    """Takes a PyCUDA, PyTorch or CuPy stream, or a raw handle."""
    if stream is None or isinstance(stream, cuda.Stream):
        return stream
    if hasattr(stream, "__cuda_stream__"):
        handle = stream.__cuda_stream__()[1]
    else:
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if isinstance(handle, bool) or not isinstance(handle, int | bindings.CUstream) or int(handle) < 0:
        raise Error(f"stream must be a PyCUDA, PyTorch or CuPy stream, or its handle, not {stream!r}.")
    return None if int(handle) in (0, _LEGACY_STREAM) else int(handle)


def live_streams() -> dict[int, Any]:
    """By handle, the other streams that Python's libraries hold in this context. The driver lists none."""
    objects = gc.get_objects()
    kinds = {kind for kind in set(map(type, objects)) if _is_stream_class(kind)}
    context, found = int(checked(bindings.cuCtxGetCurrent())), {}
    for each in itertools.compress(objects, map(kinds.__contains__, map(type, objects))):
        with suppress(Exception):  # it may be closed, or of another kind of device
            handle = as_stream(each)
            if isinstance(handle, int) and int(checked(bindings.cuStreamGetCtx(handle))) == context:
                found[handle] = each
    return found


def _is_stream_class(kind: type) -> bool:
    """An external stream is left out, because its owner may have destroyed it."""
    declared = {name for base in kind.__mro__ for name in vars(base)} if "Stream" in kind.__name__ else ()
    is_known = "__cuda_stream__" in declared or "cuda_stream" in declared or "launch_host_func" in declared
    return is_known and "External" not in kind.__name__


def handle_of(stream: Stream) -> int:
    return stream if isinstance(stream, int) else stream.handle if stream else 0


def is_capturing(stream: Stream) -> bool:
    """The default stream counts as capturing while a stream that synchronises with it is."""
    status, capture = bindings.cuStreamIsCapturing(handle_of(stream))
    if status == bindings.CUresult.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT:
        return True
    return checked((status, capture)) != bindings.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE


class ForeignEvent:
    """The part of PyCUDA's Event that we use, for streams that PyCUDA cannot name."""

    def __init__(self, flags: int) -> None:
        self.handle = checked(bindings.cuEventCreate(flags))
        self._destroy = bindings.cuEventDestroy

    def __del__(self) -> None:
        if hasattr(self, "handle"):
            self._destroy(self.handle)

    def record(self, stream: int) -> None:
        checked(bindings.cuEventRecord(self.handle, stream))

    def hold_back(self, stream: int) -> None:
        checked(bindings.cuStreamWaitEvent(stream, self.handle, 0))

    def query(self) -> bool:
        result = bindings.cuEventQuery(self.handle)
        return result[0] != bindings.CUresult.CUDA_ERROR_NOT_READY and checked(result) == []

    def synchronize(self) -> None:
        checked(bindings.cuEventSynchronize(self.handle))

    def time_since(self, start: "ForeignEvent") -> float:
        return checked(bindings.cuEventElapsedTime(start.handle, self.handle))


def record_event(stream: Stream, flags: int = 0) -> Any:
    event: Any = ForeignEvent(int(flags)) if isinstance(stream, int) else cuda.Event(flags)
    event.record(stream)
    return event
