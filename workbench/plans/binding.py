"""Matches one call's arrays to a plan's tensors. Each is used in place, copied or refused; never misread."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from workbench.core.errors import Error, unknown
from workbench.engines.base import Buffer, Engine
from workbench.plans.arrays import Array, Port, is_foreign, new_array, pool_stream, read_array

# Kernels on a GPU load 16 bytes at a time.
_DEVICE_ALIGNMENT = 16


class Binding:
    def __init__(
        self,
        ports: Mapping[str, Port],
        arguments: Mapping[str, Any],
        engine: Engine,
        busy_wait_us: int,
        *,
        may_copy: bool,
    ) -> None:
        self.engine, self._ports, self._busy_wait_us, self._may_copy = engine, ports, busy_wait_us, may_copy
        for name in arguments:
            if name not in ports:
                raise unknown("tensor", name, ports)
        absent = [port for name, port in ports.items() if name not in arguments]
        if missing := [p.name for p in absent if not may_copy or (p.is_read and p.default is None)]:
            lacking = ", ".join(map(repr, missing))
            raise Error(f"The call lacks {lacking}. The plan's tensors are {list(ports)}.")
        self._arrays = {name: read_array(ports[name], value) for name, value in arguments.items()}
        for name, array in self._arrays.items():  # before anything is made in its likeness
            if array.host is None and (obstacle := _wrong_memory(array, engine)):
                raise Error(f"{name!r} cannot be used in place: {obstacle}.")
        # Results follow a device array if there is one, and else a PyTorch tensor on the host.
        foreign = [name for name, value in arguments.items() if is_foreign(value)]
        foreign.sort(key=lambda name: self._arrays[name].host is not None)
        like = arguments[foreign[0]] if foreign else None
        made = {
            port.name: port.default() if port.default else new_array(port, like, engine) for port in absent
        }
        self._arrays |= {name: read_array(ports[name], value) for name, value in made.items()}
        self._pool_stream = pool_stream(like) if made else None
        values = {**arguments, **made}
        self.results = {name: values[name] for name, port in ports.items() if port.is_written}
        self._copies: dict[str, Buffer] = {}
        self._spans: dict[str, range] = {}

    def place(self) -> dict[str, int]:
        """Each tensor's pointer. Call it with the engine active."""
        pointers = {name: self._pointer(port, self._arrays[name]) for name, port in self._ports.items()}
        self._spans = {
            name: range(pointers[name], pointers[name] + port.nbytes) for name, port in self._ports.items()
        }
        for name in self.results:
            if not self._ports[name].is_read:
                self.refuse_overlap(name, self._spans[name])
        return pointers

    def wait_for_new_memory(self, stream: Any) -> None:
        """Waits, if need be, until kernels on `stream` may write the results that were just made."""
        if self._pool_stream is not None and (pool := self.engine.as_stream(self._pool_stream)) != stream:
            self.engine.wait(pool, self._busy_wait_us)

    def refuse_overlap(self, name: str, span: range) -> None:
        for other, taken in self._spans.items():
            if other != name and max(span.start, taken.start) < min(span.stop, taken.stop):
                raise Error(f"{name!r} shares memory with {other!r}, and would overwrite it.")

    def copy_back(self) -> None:
        for name in self.results.keys() & self._copies.keys():
            port, host = self._ports[name], self._arrays[name].host
            assert host is not None
            target = port.in_memory_order(host)
            landing = target if target.flags.c_contiguous else np.empty(target.shape, target.dtype)
            self.engine.download(landing.reshape(-1), self._copies[name].pointer, self._busy_wait_us)
            if landing is not target:
                target[...] = landing

    def _pointer(self, port: Port, array: Array) -> int:
        obstacle = _obstacle(port, array, self.engine)
        if obstacle is None:
            return array.pointer
        if array.host is None or not self._may_copy:
            raise Error(f"{port.name!r} cannot be used in place: {obstacle}.")
        self._copies[port.name] = copy = self.engine.allocate(port.nbytes)
        if port.is_read:
            flat = np.ascontiguousarray(port.in_memory_order(array.host)).reshape(-1)
            self.engine.upload(copy.pointer, flat, self._busy_wait_us)
        return copy.pointer


def workspace_pointer(workspace: Any, needed: int, binding: Binding) -> int:
    """Takes a contiguous array of any dtype, or PyCUDA's `mem_alloc`. Call it with the engine active."""
    if type(workspace).__name__ == "DeviceAllocation" and binding.engine.device.engine == "cuda":
        from pycuda.driver import mem_get_address_range

        shape, dtype = (mem_get_address_range(int(workspace))[1],), np.dtype(np.uint8)
        array = Array(int(workspace), shape, None, "u8", True, None)
        port = Port("workspace", shape, dtype, (0,), True, False)
    else:
        port, array = _as_workspace(workspace)
    if port.nbytes < needed:
        raise Error(f"The workspace has {port.nbytes} bytes, and the plan needs {needed}.")
    if needed and (obstacle := _obstacle(port, array, binding.engine) or _misalignment(array, 4)):
        raise Error(f"The workspace cannot be used: {obstacle}.")
    binding.refuse_overlap("workspace", range(array.pointer, array.pointer + needed))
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


def _obstacle(port: Port, array: Array, engine: Engine) -> str | None:
    """Why kernels cannot work on the array where it is."""
    if port.nbytes == 0:
        return None
    if wrong := _wrong_memory(array, engine):
        return wrong
    if not array.is_laid_out_as(port):
        found = array.strides or "row-major"
        return f"its strides are {found}, and the plan's layout has {port.strides}, in bytes"
    alignment = _DEVICE_ALIGNMENT if array.host is None else port.dtype.alignment
    return _misalignment(array, alignment) or engine.why_unreachable(array.pointer)


def _wrong_memory(array: Array, engine: Engine) -> str | None:
    name, memory = engine.device.engine, "GPU" if array.host is None else "host"
    if (name == "cuda") == (memory == "GPU"):
        return None
    return f"it is in {memory} memory, and the plan is for the {name} engine"


def _misalignment(array: Array, alignment: int) -> str | None:
    return f"its address is not aligned to {alignment} bytes" if array.pointer % alignment else None
