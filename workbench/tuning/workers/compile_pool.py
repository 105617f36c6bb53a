"""Compiles on every core, each compile under a time limit."""

import pickle
import queue
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from workbench.core.errors import CompileError, Error
from workbench.core.machine import MachineError, is_machine_trouble, is_short_of_memory
from workbench.engines.compiling import cached_binary, usable_cores
from workbench.engines.device import Device
from workbench.engines.sources import Binary, KernelSource, compiler_trouble
from workbench.tuning.workers import locks, standby
from workbench.tuning.workers.children import Child, ChildDied, ChildTimeout, running, surroundings

_START_SECONDS = 120
_KIND = "compile"
# A compiler's heap is kept, in huge pages. Returning it costs the next compile 3000 page faults.
_ALLOCATOR = {
    "GLIBC_TUNABLES": ":".join(
        f"glibc.malloc.{setting}"
        for setting in (
            "hugetlb=1",
            "top_pad=0x2000000",
            "mmap_threshold=0x2000000",
            "trim_threshold=0x10000000",
        )
    )
}


class CompilePool:
    def __init__(self, device: Device, stop: threading.Event, *, keeps_warm: bool = True) -> None:
        self._device, self._stop = device, stop
        self._idle_seconds, self._surroundings = standby.idle_seconds() * keeps_warm, surroundings()
        self._threads = ThreadPoolExecutor(usable_cores(), "workbench-compile")
        self._idle: queue.SimpleQueue[Child] = queue.SimpleQueue()

    def submit(self, sources: Sequence[KernelSource], timeout: float) -> Future[list[Binary]]:
        return self._threads.submit(lambda: [self._compile(source, timeout) for source in sources])

    def close(self) -> None:
        """Call it with `stop` set."""
        self._threads.shutdown(cancel_futures=True)
        children = [self._idle.get() for _ in range(self._idle.qsize())]
        standby.keep(children, _KIND, self._surroundings, self._idle_seconds, most=usable_cores())

    def _compile(self, source: KernelSource, timeout: float) -> Binary:
        if cached := cached_binary(source, self._device):
            return cached
        with locks.compiling(self._stop):
            try:
                child = self._idle.get_nowait()
            except queue.Empty:
                child = standby.take(_KIND, self._surroundings) or self._start_compiler()
            try:
                answer = child.request(pickle.dumps((source, self._device)), timeout, self._stop)
            except BaseException as error:
                child.kill()
                if not isinstance(error, ChildDied):
                    raise
                if error.was_killed or is_short_of_memory(str(error)) or is_machine_trouble(str(error)):
                    raise compiler_trouble(source, str(error)) from None
                raise CompileError(f"The compiler crashed. {error}") from None
        self._idle.put(child)
        if isinstance(answer, Error):
            raise answer
        return answer

    def _start_compiler(self) -> Child:
        """Starting Python is not the kernel's doing, so it is outside the kernel's time limit."""
        child = Child(running("workbench.tuning.workers.compile_server", _ALLOCATOR))
        try:
            child.request(pickle.dumps(None), _START_SECONDS, self._stop)
        except BaseException as error:
            child.kill()
            if isinstance(error, ChildDied | ChildTimeout):
                cause = str(error) or f"It took over {_START_SECONDS} s."
                raise MachineError(f"This machine cannot start a process to compile in. {cause}") from None
            raise
        return child
