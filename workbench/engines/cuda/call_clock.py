"""Times a Python function's work on a GPU, on whichever streams it uses. docs/timing.md gives the method."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from cuda.bindings import driver as bindings

from workbench.engines.base import Buffer, Clock, Engine, Launch
from workbench.engines.cuda.driver import ForeignEvent, Stream, checked, live_streams

Holding = Callable[[Stream, float, bool], AbstractContextManager[None]]

_DEFAULT_STREAM = 0
_GATING_DRIVER = 12050  # the CUDA release that added cuCtxWaitEvent and cuCtxRecordEvent
# Until a function is known to wait for the device, the hold outlasts any likely pause of the host.
_PATIENT_HOLD_US = 50_000
_SPARE_HOLD_US = 500
_EXPIRIES_TO_BELIEVE = 2
_LONGEST_CALIBRATED_US = 400
_CALIBRATING_SAMPLES = 5
_LEAST_GAIN_US = 0.2
_MOST_STREAMS = 16


def call_clock(holding: Holding) -> Clock:
    return (CallClock if checked(bindings.cuDriverGetVersion()) >= _GATING_DRIVER else WaitingClock)(holding)


class WaitingClock(Clock):
    """An older driver cannot gate every stream. This waits for them all, so its times are never too short."""

    def __init__(self, holding: Holding) -> None:
        self._holding, self._start, self._end = holding, ForeignEvent(0), ForeignEvent(0)

    def run(self, engine: Engine, launch: Launch) -> None:
        checked(bindings.cuCtxSynchronize())
        launch()
        checked(bindings.cuCtxSynchronize())

    def time_us(self, launch: Launch, evict: Sequence[Buffer] = ()) -> float:
        with self._holding(None, 0, bool(evict)):
            checked(bindings.cuCtxSynchronize())
        self._start.record(_DEFAULT_STREAM)
        self._start.synchronize()
        launch()
        checked(bindings.cuCtxSynchronize())
        self._end.record(_DEFAULT_STREAM)
        self._end.synchronize()
        return 1000 * self._end.time_since(self._start)

    def host_cost(self, engine: Engine, launch: Launch, restore: Launch) -> dict[str, float]:
        return {}

    def columns(self) -> dict[str, Any]:
        return {"message": "Its time includes the host's. Timing the device alone needs driver 555 or later."}


class CallClock(Clock):
    """It holds one stream, at first the default one, and gates all the others."""

    def __init__(self, holding: Holding) -> None:
        self._holding, self._context = holding, checked(bindings.cuCtxGetCurrent())
        self._start, self._end = ForeignEvent(0), ForeignEvent(0)
        self._joined = ForeignEvent(int(bindings.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        self._unheld_us = math.inf  # the host's shortest time for a call on an idle device
        self._held_us: list[float] = []  # its time for each call that returned while the device was held
        self._expiries = 0
        self._calls = 1  # in a sample
        self._stream, self._stream_owner = _DEFAULT_STREAM, None

    def run(self, engine: Engine, launch: Launch) -> None:
        # A non-blocking stream does not wait for the inputs to be restored, nor the check for that stream.
        checked(bindings.cuCtxSynchronize())
        self._unheld_us = min(self._unheld_us, _host_us(launch))
        checked(bindings.cuCtxSynchronize())

    def calibrate(self, sample: Callable[[], float]) -> None:
        """Finds the function's own stream, since a hop from the held one and back takes about 2 µs.

        A sample spans every stream whichever is held, so a poor choice cannot make it too short.
        """
        if sample() > _LONGEST_CALIBRATED_US or self._expiries or not (others := live_streams()):
            return

        def time_on(stream: int) -> float:
            self._stream = stream
            return statistics.median(sample() for _ in range(_CALIBRATING_SAMPLES))

        times = {_DEFAULT_STREAM: time_on(_DEFAULT_STREAM) - _LEAST_GAIN_US}
        times |= {stream: time_on(stream) for stream in list(others)[-_MOST_STREAMS:]}
        self._stream = min(times, key=times.__getitem__)
        self._stream_owner = others.get(self._stream)  # or it could be destroyed

    def time_us(self, launch: Launch, evict: Sequence[Buffer] = ()) -> float:
        if self._stream != _DEFAULT_STREAM:  # it may not wait for the inputs to be restored
            checked(bindings.cuCtxSynchronize())
        with self._holding(self._stream or None, self._hold_us(), bool(evict)):
            self._start.record(self._stream)
            # Gated by an earlier event, another stream would start before the clock does.
            checked(bindings.cuCtxWaitEvent(self._context, self._start.handle))
            host_us = _host_us(launch)
            # A timed event for the whole context would come microseconds late, so one stream waits instead.
            checked(bindings.cuCtxRecordEvent(self._context, self._joined.handle))
            self._joined.hold_back(self._stream)
            self._end.record(self._stream)
            if self._start.query():
                self._expiries += 1
            else:
                self._held_us.append(host_us / self._calls)
        self._end.synchronize()
        return 1000 * self._end.time_since(self._start)

    def elapsed_us(self, launch: Launch) -> float:
        """By the wall clock, so a function that the host cannot call fast enough runs at the host's pace."""
        started = time.perf_counter_ns()
        launch()
        checked(bindings.cuCtxSynchronize())
        return (time.perf_counter_ns() - started) / 1000

    def repeated(self, launch: Launch, count: int) -> Launch:
        """Without a CUDA graph, which cannot capture the default stream or a wait for the device."""
        self._calls = count

        def launch_all() -> None:
            launch()
            for _ in range(count - 1):
                # Calls that use other streams would otherwise overlap.
                checked(bindings.cuCtxRecordEvent(self._context, self._joined.handle))
                checked(bindings.cuCtxWaitEvent(self._context, self._joined.handle))
                launch()

        return launch_all

    def host_cost(self, engine: Engine, launch: Launch, restore: Launch) -> dict[str, float]:
        """It has no latency of ours to report, and only refines the host's time for `columns`."""
        restore()
        self.run(engine, launch)
        return {}

    def columns(self) -> dict[str, Any]:
        waits = self._expiries > len(self._held_us)
        is_pure = self._calls == 1 and not waits  # the held calls then took no time but the function's own
        return {
            "host_us": statistics.median(self._held_us) if is_pure else self._unheld_us,
            "synchronises": waits,
        }

    def _hold_us(self) -> float:
        """A function that waits for the device is released only by this limit, and so pays it in full."""
        if self._expiries >= len(self._held_us) + _EXPIRIES_TO_BELIEVE:
            return min(2 * self._unheld_us + _SPARE_HOLD_US, _PATIENT_HOLD_US)
        return 2 * self._calls * self._unheld_us + _PATIENT_HOLD_US


def _host_us(launch: Launch) -> float:
    started = time.perf_counter_ns()
    launch()
    return (time.perf_counter_ns() - started) / 1000
