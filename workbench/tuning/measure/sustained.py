"""Runs a kernel back to back, for its time and energy under load. docs/objectives.md gives the method."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.core.machine import MachineError
from workbench.tuning.measure import sampling
from workbench.tuning.measure.energy import TickWatcher, mean_power
from workbench.tuning.measure.turns import Turn

_WINDOW_SECONDS = 0.1
_STEADY_CHANGE = 0.01
_MOST_SETTLING = 3  # times the least
# A tick's energy may have been drawn this long before it shows.
_COUNTER_LAG_SECONDS = 0.1
_SILENT_COUNTER_SECONDS = 3.0
# Shares of the energy. A card that warms draws more, and one that has not settled is at other clocks.
_DRIFT, _UNSETTLED = 0.015, 0.1
# Between launches, the device is taken to draw its mean power, give or take this share of it.
_GAP_DOUBT = 0.5


@dataclass(frozen=True)
class Reading:
    samples_us: list[float]
    is_settled: bool
    energy_j: float | None = None
    energy_error: float = 0.0

    def columns(self, why_ended: str) -> dict[str, Any]:
        columns = sampling.summarise(self.samples_us, why_ended)
        if self.energy_j is None:
            return columns
        error = math.hypot(self.energy_error, _DRIFT if self.is_settled else _UNSETTLED)
        watts = 1e6 * self.energy_j / statistics.fmean(self.samples_us)
        return columns | {"energy_j": self.energy_j, "energy_error": error, "power_w": watts}

    @staticmethod
    def joined(readings: Sequence["Reading"]) -> "Reading":
        """Readings of one config at different times. What they differ by counts as uncertainty."""
        samples = [sample for each in readings for sample in each.samples_us]
        is_settled = all(each.is_settled for each in readings)
        if not (energies := [each.energy_j for each in readings if each.energy_j is not None]):
            return Reading(samples, is_settled)
        mean = statistics.fmean(energies)
        own = math.hypot(*(each.energy_error for each in readings)) / len(readings)
        return Reading(samples, is_settled, mean, max(own, (max(energies) - min(energies)) / mean))


class Load:
    """Keeps a device busy for as long as it is being asked. After `deadline` it does the least it can."""

    def __init__(
        self,
        turn: Callable[[], Turn],
        ticks: TickWatcher | None,
        deadline: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._turn, self._ticks, self._deadline, self._clock = turn, ticks, deadline, clock
        self._began, self._is_settled = clock(), False

    def settle(self, least_s: float) -> None:
        """Runs for that long in all, and then until two windows agree. Under load, times rise as a rule."""
        last = math.inf
        # Half of the time that is left stays for the reading.
        limit = min(self._began + _MOST_SETTLING * least_s, (self._clock() + self._deadline) / 2)
        while self._clock() < limit:
            end = min(self._clock() + min(_WINDOW_SECONDS, least_s / 2), limit)
            window = [self._turn().time_us]
            while self._clock() < end:
                window.append(self._turn().time_us)
            mean = statistics.fmean(window)
            if self._clock() - self._began >= least_s and abs(mean - last) <= _STEADY_CHANGE * mean:
                break
            last = mean
        # Times that still move after the longest wait are noise, which the reading's own scatter shows.
        self._is_settled = self._clock() - self._began >= least_s

    def read(self, seconds: float) -> Reading:
        began, turns = self._clock(), [self._turn()]
        counted_from = max(began, self._began + _COUNTER_LAG_SECONDS)
        while not self._has_enough(len(turns), counted_from if self._ticks else began, seconds):
            turns.append(self._turn())
        samples = [turn.time_us for turn in turns]
        if self._ticks is None:
            return Reading(samples, self._is_settled)
        busy_s = sum(turn.time_us * turn.launches for turn in turns) / 1e6
        gaps = max((self._clock() - began) / busy_s - 1, 0)
        watts, error = mean_power(self._ticks.since(counted_from))
        energy_j = watts * statistics.fmean(samples) / 1e6
        return Reading(samples, self._is_settled, energy_j, math.hypot(error, _GAP_DOUBT * gaps))

    def _has_enough(self, turns: int, began: float, seconds: float) -> bool:
        now = self._clock()
        span = now - began
        if self._ticks:
            if len(ticks := self._ticks.since(began)) < 2:
                if span > _SILENT_COUNTER_SECONDS:
                    raise MachineError(f"The energy counter has not moved for {span:.0f} s under load.")
                return False
            span = ticks[-1].at - ticks[0].at
        return now > self._deadline or (span >= seconds and turns >= sampling.FEWEST)
