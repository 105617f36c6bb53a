"""Runs compiled C through ctypes. Pointers are addresses in this process."""

import ctypes
import functools
import os
import tempfile
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import numpy as np

from workbench.core.errors import CompileError, Error, LimitError
from workbench.core.machine import MachineError, blaming_the_machine, is_machine_trouble
from workbench.core.units import format_bytes
from workbench.engines.base import Buffer, Engine, Function, KernelArgument, Launch, check_constant_fits
from workbench.engines.compiling import compile_kernel
from workbench.engines.cpu.arguments import c_argument
from workbench.engines.cpu.compiler import SIZE_PREFIX
from workbench.engines.device import Device
from workbench.engines.sources import ENTRY_POINTER, Binary, shipped_source

_ALIGNMENT = 64
_OMP_PAUSE_SOFT = 1


def host_array(pointer: int, nbytes: int, dtype: Any = np.uint8) -> np.ndarray:
    return np.frombuffer(memoryview((ctypes.c_char * nbytes).from_address(pointer)), dtype)


class CpuFunction(Function):
    def __init__(self, binary: Binary, runtime: ctypes.CDLL) -> None:
        # The thread pool, to pass to a kernel that wants it: see threads.h.
        self.run_tasks = ctypes.cast(runtime.run_tasks, ctypes.c_void_p).value or 0
        self._binary, self._runtime = binary, runtime
        self._has_own_globals = False
        self._open(str(binary.path))

    def bind(
        self,
        *arguments: KernelArgument,
        grid: Sequence[int] = (1,),
        block: Sequence[int] = (1,),
        shared: int = 0,
        stream: Any = None,
        dependent_launch: bool = False,
        starts_early: bool = False,
    ) -> Launch:
        return functools.partial(self._function, *map(c_argument, arguments))

    def set_constant(self, name: str, values: np.ndarray) -> None:
        # The loader shares a file's globals between its users, so this function loads a private copy of the
        # file.
        if not self._has_own_globals:
            with (
                blaming_the_machine("copy a kernel in its cache"),
                tempfile.NamedTemporaryFile(suffix=".so", dir=self._binary.path.parent) as copy,
            ):
                copy.write(self._binary.path.read_bytes())
                copy.flush()
                self._open(copy.name)
            self._has_own_globals = True
        try:
            target = ctypes.c_char.in_dll(self._library, name)
            nbytes = ctypes.c_ulong.in_dll(self._library, SIZE_PREFIX + name).value
        except ValueError:
            raise CompileError(f"The kernel has no global named {name!r}; it must not be static.") from None
        check_constant_fits(name, nbytes, values)
        ctypes.memmove(ctypes.addressof(target), values.tobytes(), values.nbytes)

    def _open(self, path: str) -> None:
        self._library = _load(path, self._binary)
        try:
            self._function: Any = self._library[self._binary.symbol]
        except AttributeError as error:
            raise CompileError(str(error).removeprefix(f"{path}: ")) from None
        if self._binary.symbol == ENTRY_POINTER:
            self._function = type(self._function)(ctypes.c_size_t.in_dll(self._library, ENTRY_POINTER).value)
        self._function.restype = None
        if hasattr(self._library, "GOMP_parallel"):
            _adopt_openmp(self._library, self._runtime)


def _load(path: str, binary: Binary) -> ctypes.CDLL:
    # A library's constructors may set the floating-point mode, as those of -ffast-math do.
    process, environment = ctypes.CDLL(None), ctypes.create_string_buffer(256)
    process.fegetenv(environment)
    try:
        return ctypes.CDLL(path, mode=os.RTLD_NOW)
    except OSError as error:
        words = str(error).removeprefix(f"{path}: ")
        if not is_machine_trouble(words):
            raise CompileError(words) from None
        with suppress(OSError):  # so that it is compiled again
            binary.path.unlink()
        raise MachineError(f"This machine cannot load {path}: {words}.") from None
    finally:
        process.fesetenv(environment)


def _adopt_openmp(library: ctypes.CDLL, runtime: ctypes.CDLL) -> None:
    """Lets the runtime restore the floating-point mode of OpenMP's threads, which outlive a kernel."""
    for pointer, name in (("openmp_threads", "omp_get_max_threads"), ("openmp_parallel", "GOMP_parallel")):
        ctypes.c_void_p.in_dll(runtime, pointer).value = ctypes.cast(library[name], ctypes.c_void_p).value
    if hasattr(library, "omp_pause_resource_all"):
        library.omp_pause_resource_all(_OMP_PAUSE_SOFT)  # new threads start in their creator's mode


class CpuEngine(Engine):
    def __init__(self, device: Device) -> None:
        self.device = device
        binary = compile_kernel(shipped_source("cpu/runtime/runtime.c", "run_tasks"), device)
        try:
            self.runtime = _load(str(binary.path), binary)
        except CompileError as error:  # as from a folder that is mounted noexec
            raise MachineError(f"This machine cannot load {binary.path}: {error}.") from None
        self.runtime.set_busy_wait.argtypes = [ctypes.c_long]
        self.runtime.evict.argtypes = [ctypes.c_void_p, ctypes.c_size_t]

    def active(self) -> AbstractContextManager[None]:
        return nullcontext()

    def load(self, binary: Binary) -> Function:
        return CpuFunction(binary, self.runtime)

    def allocate(self, nbytes: int) -> Buffer:
        try:
            memory = np.empty(nbytes + _ALIGNMENT, np.uint8)
        except (MemoryError, ValueError):
            raise LimitError(f"Cannot allocate {format_bytes(nbytes)} of memory.") from None
        return Buffer(memory.ctypes.data + -memory.ctypes.data % _ALIGNMENT, nbytes, memory)

    def upload(self, pointer: int, source: np.ndarray) -> None:
        ctypes.memmove(pointer, source.ctypes.data, source.nbytes)

    def download(self, target: np.ndarray, pointer: int) -> None:
        ctypes.memmove(target.ctypes.data, pointer, target.nbytes)

    def run(self, launch: Launch, stream: Any) -> None:
        self.runtime.set_busy_wait(self.busy_wait_us)
        self.runtime.save_mode()
        try:
            launch()
        finally:
            self.runtime.restore_mode()

    def wait(self, stream: Any) -> None:
        """There is nothing to wait for, because a launch returns only when its kernel has ended."""

    def as_stream(self, stream: Any) -> None:
        if stream is not None:
            raise Error("The cpu engine has no streams, so leave stream= out.")

    def standalone(self, launch: Launch) -> Launch:
        return functools.partial(self.run, launch, None)

    def why_unreachable(self, pointer: int) -> None:
        return None

    def elapsed_us(self, launch: Launch, stream: Any) -> float:
        self.runtime.save_mode()
        try:
            start = time.perf_counter_ns()
            launch()
            elapsed = time.perf_counter_ns() - start
        finally:
            self.runtime.restore_mode()
        return elapsed / 1000


@functools.cache
def cpu_engine(device: Device) -> CpuEngine:
    return CpuEngine(device)
