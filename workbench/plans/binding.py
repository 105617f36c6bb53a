"""Matches one call's arrays to a plan's tensors. Each is used in place, copied or refused; never misread."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from workbench.core.errors import Error, unknown
from workbench.engines.base import Buffer, Engine
from workbench.engines.registry import get_backend
from workbench.plans.arrays import Array, current_stream_of, new_array, read_array
from workbench.tensors.specs import overlaps_itself
from workbench.workloads.ports import Port
from workbench.workloads.user.libraries import library_of

_MOST_OVERLAP_WORK = 100_000  # the exact answer for two strided arrays can take exponential time


class Binding:
    """`current_stream` asks the arrays' library for its stream. `written` lists what may be overwritten."""

    def __init__(
        self, ports: Mapping[str, Port], arguments: Mapping[str, Any], engine: Engine, *, may_copy: bool
    ) -> None:
        self.engine, self._ports, self._may_copy = engine, ports, may_copy
        for name in arguments:
            if name not in ports:
                raise unknown("tensor", name, ports)
        absent = [port for name, port in ports.items() if name not in arguments]
        if missing := [p.name for p in absent if not may_copy or (p.is_read and p.default is None)]:
            lacking = ", ".join(map(repr, missing))
            raise Error(f"The call lacks {lacking}. The plan's tensors are {list(ports)}.")
        self._arrays = {name: read_array(ports[name], value) for name, value in arguments.items()}
        for name, array in self._arrays.items():  # before anything is made in its likeness
            if not array.is_on_host and (obstacle := _wrong_memory(array, engine)):
                raise Error(f"{name!r} cannot be used in place: {obstacle}.")
        # Results follow a device array if there is one, and else a PyTorch tensor on the host.
        foreign = [name for name, value in arguments.items() if library_of(value)]
        foreign.sort(key=lambda name: self._arrays[name].is_on_host)
        like = arguments[foreign[0]] if foreign else None
        made = {
            port.name: port.default() if port.default else new_array(port, like, engine) for port in absent
        }
        self._arrays |= {name: read_array(ports[name], value) for name, value in made.items()}
        # A new result is alone in its memory. A kernel's own argument may be the caller's array too.
        shareable = [name for name, port in ports.items() if name in arguments or port.default]
        self._views = {name: self._arrays[name].view(ports[name].dtype) for name in shareable}
        for name in arguments:
            if ports[name].is_written:
                self.refuse_overlap(name, self._views[name])
        values = {**arguments, **made}
        self.results = {name: values[name] for name, port in ports.items() if port.is_written}
        self.written = [v for name, v in arguments.items() if ports[name].is_written or ports[name].may_write]
        self.current_stream = next(filter(None, (current_stream_of(arguments[n]) for n in foreign)), None)
        self._streams = [array.stream for array in self._arrays.values() if array.stream is not None]
        self._copies: dict[str, Buffer] = {}

    @property
    def has_copies(self) -> bool:
        return bool(self._copies)

    def choose_stream(self, given: Any) -> Any:
        """The caller's; or else the current one of PyTorch or CuPy; or else one that an array exports."""
        if given is None:
            given = self.current_stream() if self.current_stream else next(iter(self._streams), None)
        return self.engine.as_stream(given)

    def place(self, stream: Any) -> dict[str, int]:
        """Each tensor's pointer, valid for work that is queued on `stream`. Call it with the engine active.

        A new result counts too: PyTorch and CuPy reuse freed memory that their stream may still be reading.
        """
        for producer in set(self._streams):
            self.engine.order(self.engine.as_stream(producer), stream)
        return {name: self._pointer(port, self._arrays[name], stream) for name, port in self._ports.items()}

    def refuse_overlap(self, name: str, view: np.ndarray) -> None:
        """For an array that is written."""
        if overlaps_itself(view.shape, view.strides, view.itemsize):
            raise Error(f"{name!r} is written by the plan, and elements of this array share memory.")
        if other := self._sharer(name, view):
            raise Error(f"{name!r} shares memory with {other!r}, and would overwrite it.")

    def add_workspace(self, array: Array, view: np.ndarray, value: Any) -> None:
        self.refuse_overlap("workspace", view)
        self.written.append(value)
        self._streams += filter(None, [array.stream])

    def copy_back(self) -> None:
        for name in self.results.keys() & self._copies.keys():
            port, pointer = self._ports[name], self._copies[name].pointer
            download = partial(self.engine.download, pointer=pointer)
            port.read_back(self._arrays[name].view(port.dtype), download)

    def _pointer(self, port: Port, array: Array, stream: Any) -> int:
        obstacle = _obstacle(port, array, self.engine)
        hazard = obstacle or self._hazard(port, array)
        if hazard is None:
            return array.pointer
        if not self._may_copy or (obstacle and not array.is_on_host):
            raise Error(f"{port.name!r} cannot be used in place: {hazard}.")
        self._copies[port.name] = copy = self.engine.allocate(port.nbytes)
        if not array.is_on_host:
            lowest, end = np.lib.array_utils.byte_bounds(array.view(port.dtype))
            self.engine.copy(copy.pointer + port.start + lowest - array.pointer, lowest, end - lowest, stream)
        elif port.is_read:
            self.engine.upload(copy.pointer, port.flatten(array.view(port.dtype)))
        return copy.pointer + port.start

    def _hazard(self, port: Port, array: Array) -> str | None:
        """Why a kernel must not be given an array that is no result, but whose pointer is not const."""
        if port.is_written or not port.may_write or not port.nbytes:
            return None
        if not array.is_writable:
            return "it is read-only, and the kernel's parameter is not const"
        if other := self._sharer(port.name, self._views[port.name]):
            return f"it shares memory with {other!r}, and the kernel's parameter is not const"
        return None

    def _sharer(self, name: str, view: np.ndarray) -> str | None:
        """Host and device memory have one address space, so their views are compared alike."""
        others = (n for n in self._views if n != name and not self._is_in_place(n, name))
        return next((n for n in others if _overlap(view, self._views[n])), None)

    def _is_in_place(self, part: str, whole: str) -> bool:
        """Whether an input is the very part of an output that it is copied to, as with a growing cache."""
        port, array = self._ports[part], self._arrays[part]
        if port.copied_to is None or port.copied_to[0] != whole:
            return False
        target = self._arrays[whole]
        are_laid_out = array.is_laid_out_as(port) and target.is_laid_out_as(self._ports[whole])
        return are_laid_out and array.pointer == target.pointer + port.copied_to[1]


def workspace_pointer(workspace: Any, needed: int, binding: Binding) -> int:
    """Takes a contiguous array of any dtype, or PyCUDA's `mem_alloc`. Call it with the engine active."""
    if buffer := binding.engine.as_buffer(workspace):
        shape, dtype = (buffer.nbytes,), np.dtype(np.uint8)
        array = Array(buffer.pointer, shape, None, "u8", is_writable=True, is_on_host=False)
        port = Port("workspace", shape, dtype, (0,), True, False)
    else:
        port, array = _as_workspace(workspace)
    if port.nbytes < needed:
        raise Error(f"The workspace has {port.nbytes} bytes, and the plan needs {needed}.")
    if needed and (obstacle := _obstacle(port, array, binding.engine) or _misalignment(array, 4)):
        raise Error(f"The workspace cannot be used: {obstacle}.")
    used = Array(array.pointer, (needed,), None, "u8", True, array.is_on_host)
    binding.add_workspace(array, used.view(np.dtype(np.uint8)), workspace)
    return array.pointer


def _as_workspace(workspace: Any) -> tuple[Port, Array]:
    if not hasattr(workspace, "shape") or not hasattr(workspace, "dtype"):
        raise Error(f"The workspace must be an array, not {type(workspace).__name__}.")
    shape = tuple(workspace.shape)
    try:
        dtype = np.dtype(str(workspace.dtype).removeprefix("torch."))
    except TypeError:
        raise Error(f"The workspace must be an array of numbers, not of {workspace.dtype}.") from None
    if dtype.hasobject:
        raise Error("The workspace must be an array of numbers, not of objects.")
    port = Port("workspace", shape, dtype, tuple(range(len(shape))), True, False)
    return port, read_array(port, workspace)


def _overlap(a: np.ndarray, b: np.ndarray) -> bool:
    try:
        return np.shares_memory(a, b, _MOST_OVERLAP_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _obstacle(port: Port, array: Array, engine: Engine) -> str | None:
    """Why kernels cannot work on the array where it is."""
    if port.nbytes == 0:
        return None
    if wrong := _wrong_memory(array, engine):
        return wrong
    if not array.is_laid_out_as(port):
        found = array.strides or "row-major"
        return f"its strides are {found}, and the plan's layout has {port.strides}, in bytes"
    alignment = port.dtype.alignment if array.is_on_host else port.device_alignment
    return _misalignment(array, alignment) or engine.why_unreachable(array.pointer)


def _wrong_memory(array: Array, engine: Engine) -> str | None:
    name, memory = engine.device.engine, "host" if array.is_on_host else "GPU"
    if array.is_on_host == get_backend(name).hardware.shares_host_memory:
        return None
    return f"it is in {memory} memory, and the plan is for the {name} engine"


def _misalignment(array: Array, alignment: int) -> str | None:
    return f"its address is not aligned to {alignment} bytes" if array.pointer % alignment else None
