"""A user's function, bound to a bench's buffers."""

import sys
import time
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from workbench.engines.base import Buffer, Clock, Engine, Launch, Meter
from workbench.solvers.implementation import Invocation
from workbench.workloads.bench import Raised
from workbench.workloads.user.calls import torch_settings
from workbench.workloads.user.calls.allocators import poisoned_allocations
from workbench.workloads.user.calls.held_arrays import HeldArrays
from workbench.workloads.user.calls.returned import is_on_gpu, parts_of
from workbench.workloads.user.calls.views import HostCopy, is_host, view_at
from workbench.workloads.user.layout import Layout
from workbench.workloads.user.libraries import library_of

_MOST_FRAMES = 6


class Call:
    """`arrays` has each one's first element's address, and the form in which the function takes it.

    `settings` are PyTorch's, and `differentiated` names the tensors that require gradients.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        engine: Engine,
        arrays: Mapping[str, tuple[int, Layout]],
        others: Mapping[str, Any],
        *,
        settings: Mapping[str, Any],
        is_host_work: bool,
        held: HeldArrays,
        differentiated: Collection[str] = (),
        result_sizes: Collection[int] = (),
    ) -> None:
        self._function, self._settings, self._is_host_work = function, settings, is_host_work
        self._needs_host_clock = is_host_work and not is_host(engine)
        self._sizes = {*result_sizes, *(layout.nbytes for _, layout in arrays.values())}
        self._arguments, self._copies, self._held = dict(others), [], held
        held.keep(others.values())
        for name, (pointer, layout) in arrays.items():
            if layout.is_on_host and not is_host(engine):
                self._copies.append(HostCopy(engine, pointer - layout.start, layout))
                self._arguments[name] = self._copies[-1].array
            else:
                self._arguments[name] = view_at(engine, pointer - layout.start, layout)
        self._leaves = [self._arguments[name].requires_grad_() for name in differentiated]
        self._returned: Any = None
        self._waits: list[Callable[[Any], Any]] | None = None

    def invocation(self, **columns: Any) -> Invocation:
        return Invocation(
            self._launch_and_wait if self._is_host_work else self._launch,
            publish=self._publish,
            columns=columns,
            clock=lambda meter: WallClock() if self._needs_host_clock else meter.call_clock(),
            reset=self._reset,
            checking=self._checking,
        )

    def _launch(self) -> None:
        self._returned = None  # freed first, so that every call is given the same memory
        try:
            self._returned = self._function(**self._arguments)
        except BaseException as error:  # sys.exit raises no Exception
            raise Raised(_describe(error)) from None

    def _launch_and_wait(self) -> None:
        """The wall clock must not stop while work that the function started is still running."""
        self._launch()
        if self._waits is None:
            self._waits = _waits_for(self._returned)
        for wait in self._waits:
            wait(self._returned)

    def _reset(self) -> None:
        self._returned = None
        torch_settings.apply(self._settings)
        self._held.restore()
        for copy in self._copies:
            copy.restore()
        for leaf in self._leaves:
            leaf.grad = None

    def _checking(self, meter: Meter) -> AbstractContextManager[None]:
        return poisoned_allocations(meter, self._sizes)

    def _publish(self) -> Any:
        for copy in self._copies:
            copy.publish()
        return self._returned


class WallClock(Clock):
    """For a function that works on the host, beside configs that run on a GPU. It evicts nothing."""

    is_on_device = False

    def run(self, engine: Engine, launch: Launch) -> None:
        launch()

    def time_us(self, launch: Launch, evict: Sequence[Buffer] = ()) -> float:
        started = time.perf_counter_ns()
        launch()
        return (time.perf_counter_ns() - started) / 1000

    def host_cost(self, engine: Engine, launch: Launch, restore: Launch) -> dict[str, float]:
        return {}


def _waits_for(returned: Any) -> list[Callable[[Any], Any]]:
    waits: list[Callable[[Any], Any]] = []
    on_gpu = {library_of(part) for part in parts_of(returned) if is_on_gpu(part)}
    if "torch" in on_gpu:
        waits.append(lambda _: sys.modules["torch"].cuda.synchronize())
    if "cupy" in on_gpu:
        waits.append(lambda _: sys.modules["cupy"].cuda.runtime.deviceSynchronize())
    if "jax" in sys.modules:
        waits.append(sys.modules["jax"].block_until_ready)
    return waits


def _describe(error: BaseException) -> str:
    """The exception comes first, because a summary shows little else. The frames begin with the user's."""
    frames = traceback.extract_tb(error.__traceback__)[1 : _MOST_FRAMES + 1]
    return "".join([*traceback.format_exception_only(error), *traceback.format_list(frames)]).strip()
