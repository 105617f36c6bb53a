"""Compiles on every core, each compile under a time limit."""

import pickle
import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from workbench.core.errors import CompileError, Error
from workbench.core.machine import MachineError, is_machine_trouble, is_short_of_memory
from workbench.engines.compiling import cached_binary, usable_cores
from workbench.engines.device import Device
from workbench.engines.sources import Binary, KernelSource, compiler_trouble
from workbench.tuning.workers import locks, standby
from workbench.tuning.workers.children import Child, ChildDied, ChildTimeout, Stopped, running, surroundings
from workbench.tuning.workers.compile_order import CompileOrder
from workbench.tuning.workers.futures import fulfil

_START_SECONDS = 120
_KIND = "compile"
_SERVER = "workbench.tuning.workers.compile_server"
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


def start_compilers(count: int, engine: str, idle_seconds: float) -> None:
    """Returns at once. A pool then takes them as it would warm ones."""
    children = [Child(running(_SERVER, _ALLOCATOR, engine)) for _ in range(count - standby.count(_KIND))]
    standby.keep(children, _KIND, surroundings(), idle_seconds, most=usable_cores())


class CompilePool:
    def __init__(self, device: Device, stop: threading.Event, *, keeps_warm: bool = True) -> None:
        self._device, self._stop = device, stop
        self._idle_seconds, self._surroundings = standby.idle_seconds() * keeps_warm, surroundings()
        self._threads = ThreadPoolExecutor(usable_cores(), "workbench-compile")
        self._idle: queue.SimpleQueue[Child] = queue.SimpleQueue()
        self._order: CompileOrder[Callable[[], None]] = CompileOrder(usable_cores())

    def submit(self, sources: Sequence[KernelSource], timeout: float) -> Future[list[Binary]]:
        future: Future[list[Binary]] = Future()
        self._order.add(
            partial(fulfil, future, lambda: [self._compile(s, timeout) for s in sources]), sources
        )
        self._threads.submit(lambda: self._order.pop()())
        return future

    def close(self) -> None:
        """Call it with `stop` set."""
        self._threads.shutdown()  # each compile that is left ends at once
        children = [self._idle.get() for _ in range(self._idle.qsize())]
        standby.keep(children, _KIND, self._surroundings, self._idle_seconds, most=usable_cores())

    def _compile(self, source: KernelSource, timeout: float) -> Binary:
        if self._stop.is_set():
            raise Stopped
        if cached := cached_binary(source, self._device):
            return cached
        with locks.compiling(self._stop):
            try:
                child = self._idle.get_nowait()
            except queue.Empty:
                child = standby.take(_KIND, self._surroundings) or self._start_compiler()
            started = time.monotonic()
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
        self._order.observe(source, time.monotonic() - started)
        if isinstance(answer, Error):
            raise answer
        return answer

    def _start_compiler(self) -> Child:
        """Starting Python is not the kernel's doing, so it is outside the kernel's time limit."""
        child = Child(running(_SERVER, _ALLOCATOR))
        try:
            child.request(pickle.dumps(None), _START_SECONDS, self._stop)
        except BaseException as error:
            child.kill()
            if isinstance(error, ChildDied | ChildTimeout):
                cause = str(error) or f"It took over {_START_SECONDS} s."
                raise MachineError(f"This machine cannot start a process to compile in. {cause}") from None
            raise
        return child
