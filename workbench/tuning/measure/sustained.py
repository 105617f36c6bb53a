"""Runs a kernel back to back, for its time and energy under load. docs/objectives.md gives the method."""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench.core.machine import MachineError
from workbench.engines.traits import Timing
from workbench.tuning.measure import sampling
from workbench.tuning.measure.energy import Tick, TickWatcher, mean_power
from workbench.tuning.measure.turns import Turn

_WINDOW_SECONDS = 0.1
_STEADY_CHANGE = 0.01
_MOST_SETTLING = 2  # times the least
# A tick's energy may have been drawn this long before it shows.
_COUNTER_LAG_SECONDS = 0.03
# A span of ticks is no shorter for ending this early, since ticks are not placed exactly.
_TICK_SLACK_SECONDS = 0.03
_SILENT_COUNTER_SECONDS = 3.0
# Student's t at 95%, from two degrees of freedom. With more it is close to the last.
_STUDENT = (4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23)
# Between launches, the device is taken to draw its mean power, give or take this share of it.
_GAP_DOUBT = 0.5


@dataclass(frozen=True)
class Stage:
    """Its lengths are in periods of the device's clocks under load."""

    settling: float
    reading: float
    doubt: float  # the share by which its energy may be off, which its own scatter cannot show


# An H200 at its power cap holds one clock for 0.9 s, dips by a fifth, and then swings once a second.
GLANCE = Stage(0, 0, doubt=0.1)
CONTENDER = Stage(0.3, 0.3, doubt=0.04)
FINALIST = Stage(0.3, 1, doubt=0.01)  # it follows another without a pause
FIRST_FINALIST = replace(FINALIST, settling=1.2)
_GLANCE_SECONDS = 0.2  # of an energy counter's ticks


def final_seconds(timing: Timing, finalists: int) -> float:
    """The least that they take."""
    periods = 2 * finalists * (FINALIST.settling + FINALIST.reading) + FIRST_FINALIST.settling
    return periods * timing.load_period_s


@dataclass(frozen=True)
class Reading:
    samples_us: list[float]
    doubt: float
    energy_j: float | None = None
    scatter: float = 0.0  # of the energy: half of its 95% interval, as a share

    def columns(self, why_ended: str, timing: Timing) -> dict[str, Any]:
        mean_us, columns = statistics.fmean(self.samples_us), sampling.summarise(self.samples_us, why_ended)
        if timing.preemption == 1:  # slow turns are then the device's own doing, and count in full
            columns["time_us"] = mean_us
        if self.energy_j is not None:
            columns |= {"energy_j": self.energy_j, "energy_error": math.hypot(self.scatter, self.doubt)}
            columns["power_w"] = 1e6 * self.energy_j / mean_us
        return columns

    @staticmethod
    def joined(readings: Sequence["Reading"]) -> "Reading":
        """Readings of one config at different times. What they differ by counts as scatter."""
        samples = [sample for each in readings for sample in each.samples_us]
        doubt = max(each.doubt for each in readings)
        if not (energies := [each.energy_j for each in readings if each.energy_j is not None]):
            return Reading(samples, doubt)
        mean = statistics.fmean(energies)
        own = math.hypot(*(each.scatter for each in readings)) / len(readings)
        return Reading(samples, doubt, mean, max(own, (max(energies) - min(energies)) / mean))


class Load:
    """Keeps a device busy for as long as it is being asked. After `deadline` it does the least it can."""

    def __init__(
        self,
        turn: Callable[[], Turn],
        ticks: TickWatcher | None,
        period_s: float,
        deadline: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._turn, self._ticks, self._period_s, self._deadline = turn, ticks, period_s, deadline
        self._clock, self._began = clock, clock()
        self.was_cut_short = False

    def take(self, stage: Stage) -> Reading:
        self._settle(stage.settling * self._period_s)
        seconds = max(stage.reading * self._period_s, _GLANCE_SECONDS if self._ticks else 0)
        ends = [self._clock()]
        began = max(ends[0], self._began + _COUNTER_LAG_SECONDS) if self._ticks else ends[0]
        turns: list[Turn] = []
        while not turns or not self._has_enough(len(turns), began, seconds):
            turns.append(self._turn())
            ends.append(self._clock())
        samples, doubt = [turn.time_us for turn in turns], (GLANCE if self.was_cut_short else stage).doubt
        if self._ticks is None:
            return Reading(samples, doubt)
        gaps = max(1e6 * (ends[-1] - ends[0]) / sum(turn.time_us * turn.launches for turn in turns) - 1, 0)
        energy = _energy(self._ticks.since(began), turns, ends)
        return Reading(samples, math.hypot(doubt, _GAP_DOUBT * gaps), *energy)

    def _settle(self, least_s: float) -> None:
        """Until the load has lasted that long, and two windows agree. Times that still move are noise."""
        last = math.inf
        # Half of the time that is left stays for the reading.
        limit = min(self._began + _MOST_SETTLING * least_s, (self._clock() + self._deadline) / 2)
        while self._clock() < limit:
            end, window = min(self._clock() + min(_WINDOW_SECONDS, least_s / 2), limit), [self._turn()]
            while self._clock() < end:
                window.append(self._turn())
            mean = statistics.fmean(turn.time_us for turn in window)
            if self._clock() - self._began >= least_s and abs(mean - last) <= _STEADY_CHANGE * mean:
                break
            last = mean
        self.was_cut_short |= self._clock() - self._began < least_s

    def _has_enough(self, turns: int, began: float, seconds: float) -> bool:
        now = self._clock()
        span = now - began
        if self._ticks:
            if len(ticks := self._ticks.since(began)) < 2:
                if span > _SILENT_COUNTER_SECONDS:
                    raise MachineError(f"The energy counter has not moved for {span:.0f} s under load.")
                return False
            span = ticks[-1].at - ticks[0].at + _TICK_SLACK_SECONDS
        is_late = now > self._deadline
        self.was_cut_short |= is_late and span < seconds
        return is_late or (span >= seconds and turns >= sampling.FEWEST)


def _energy(ticks: Sequence[Tick], turns: Sequence[Turn], ends: Sequence[float]) -> tuple[float, float]:
    """Joules for a launch, and their scatter. `ends` has the start of the first turn, and each one's end."""
    launches = np.cumsum([0, *(turn.launches for turn in turns)])
    busy_s = np.cumsum([0, *(turn.launches * turn.time_us / 1e6 for turn in turns)])

    def between(first: Tick, last: Tick) -> float:
        """Power and pace swing together, so both are taken over the same span."""
        count, seconds = (np.ptp(np.interp([first.at, last.at], ends, each)) for each in (launches, busy_s))
        return mean_power(first, last) * float(seconds / count if count else busy_s[-1] / launches[-1])

    first, last = ticks[0], ticks[-1]
    joules, placing = between(first, last), math.hypot(first.within, last.within) / (last.at - first.at)
    steps = list(itertools.starmap(between, itertools.pairwise(ticks)))
    if len(steps) < 3:
        return joules, placing
    # A step's scatter already has the error of placing its ticks in it.
    student = _STUDENT[min(len(steps) - 3, len(_STUDENT) - 1)]
    return joules, max(placing, student * statistics.stdev(steps) / math.sqrt(len(steps)) / joules)
