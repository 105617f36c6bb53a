"""Times a Python function's work on a GPU, on whichever streams it uses. docs/timing.md gives the method."""

import math
import statistics
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from cuda.bindings import driver as bindings

from workbench.engines.base import Buffer, Clock, Engine, Launch
from workbench.engines.cuda.driver import ForeignEvent, checked

if TYPE_CHECKING:
    from workbench.engines.cuda.meter import CudaMeter

_DEFAULT_STREAM = 0
# Until a function is known to wait for the device, the hold outlasts any likely pause of the host.
_PATIENT_HOLD_US = 50_000
_SPARE_HOLD_US = 500
_EXPIRIES_TO_BELIEVE = 2
_JOIN_SAMPLES = 9
_JOIN_NOISE_US = 1.0


class CallClock(Clock):
    """It holds the default stream, which libraries use unless told otherwise, and gates all the others."""

    def __init__(self, meter: "CudaMeter") -> None:
        self._meter, self._context = meter, checked(bindings.cuCtxGetCurrent())
        self._start, self._end, self._all_ended = ForeignEvent(0), ForeignEvent(0), ForeignEvent(0)
        self._joined = ForeignEvent(int(bindings.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        self._unheld_us = math.inf  # the shortest call on an idle device
        self._held_us: list[float] = []  # the calls that returned while the device was held
        self._expiries = 0
        self._join_us: float | None = None

    def run(self, engine: Engine, launch: Launch) -> None:
        # A non-blocking stream does not wait for the inputs to be restored, nor the check for that stream.
        checked(bindings.cuCtxSynchronize())
        started = time.perf_counter_ns()
        launch()
        self._unheld_us = min(self._unheld_us, (time.perf_counter_ns() - started) / 1000)
        checked(bindings.cuCtxSynchronize())

    def time_us(self, launch: Launch, evict: Sequence[Buffer] = ()) -> float:
        if self._join_us is None:  # it depends on the streams that the function has made
            empty = (self._sample(lambda: None, False) for _ in range(_JOIN_SAMPLES))
            self._join_us = statistics.median(all_us - default_us for default_us, all_us, _ in empty)
        default_us, all_us, host_us = self._sample(launch, bool(evict))
        if host_us is None:
            self._expiries += 1
        else:
            self._held_us.append(host_us / getattr(launch, "calls", 1))
        has_other_work = all_us - default_us > self._join_us + _JOIN_NOISE_US
        return all_us - self._join_us if has_other_work else default_us

    def host_cost(self, engine: Engine, launch: Launch, restore: Launch) -> dict[str, float]:
        restore()
        self.run(engine, launch)
        return {}

    def columns(self) -> dict[str, Any]:
        waits = self._expiries > len(self._held_us)
        return {
            "host_us": self._unheld_us if waits else statistics.median(self._held_us),
            "synchronises": waits,
        }

    def _sample(self, launch: Launch, is_cold: bool) -> tuple[float, float, float | None]:
        """The times until the default stream ends, until all do, and on the host unless the hold expired."""
        with self._meter.holding(None, self._hold_us(getattr(launch, "calls", 1)), is_cold):
            self._start.record(_DEFAULT_STREAM)
            checked(bindings.cuCtxWaitEvent(self._context, self._start.handle))
            started = time.perf_counter_ns()
            launch()
            host_us = (time.perf_counter_ns() - started) / 1000
            self._end.record(_DEFAULT_STREAM)
            checked(bindings.cuCtxRecordEvent(self._context, self._joined.handle))
            self._joined.hold_back(_DEFAULT_STREAM)
            self._all_ended.record(_DEFAULT_STREAM)
            has_expired = self._start.query()
        self._all_ended.synchronize()
        default_us, all_us = (1000 * end.time_since(self._start) for end in (self._end, self._all_ended))
        return default_us, all_us, None if has_expired else host_us

    def _hold_us(self, calls: int) -> float:
        """A function that waits for the device is released only by this limit, and so pays it in full."""
        if self._expiries >= len(self._held_us) + _EXPIRIES_TO_BELIEVE:
            return min(2 * self._unheld_us + _SPARE_HOLD_US, _PATIENT_HOLD_US)
        return 2 * calls * self._unheld_us + _PATIENT_HOLD_US
