"""Mean power from an energy counter. It moves about every 0.1 s, so it is read from tick to tick."""

import threading
import time
from dataclasses import dataclass

from workbench.engines.base import EnergyCounter
from workbench.engines.device import Device
from workbench.engines.registry import get_backend
from workbench.objectives.base import BaseObjective

_POLL_SECONDS = 0.001
# A counter that moves at every reading is kept at this pace.
_LEAST_TICK_SECONDS = 0.04


@dataclass(frozen=True)
class Tick:
    at: float  # on the monotonic clock
    within: float  # it came this many seconds before or after that, at most
    joules: float


def check_meter(objective: BaseObjective, device: Device) -> None:
    """Raises if the objective needs an energy counter, and this machine's device has none."""
    if objective.reads_energy:
        get_backend(device.engine).energy_counter(device)


class TickWatcher:
    """Polls from a thread of its own, since a reading takes long enough to leave the device idle."""

    def __init__(self, counter: EnergyCounter) -> None:
        self._counter, self._is_done = counter, threading.Event()
        self._thread = threading.Thread(target=self._watch, name="workbench-energy", daemon=True)
        self._ticks: list[Tick] = []
        self._error: Exception | None = None

    def __enter__(self) -> "TickWatcher":
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._is_done.set()
        self._thread.join()

    def since(self, moment: float) -> list[Tick]:
        if self._error:
            raise self._error
        return [tick for tick in self._ticks if tick.at - tick.within >= moment]

    def _watch(self) -> None:
        try:
            asked, joules = time.monotonic(), self._counter()
            while not self._is_done.wait(_POLL_SECONDS):
                before, last = asked, joules
                asked, joules = time.monotonic(), self._counter()
                half = (time.monotonic() - before) / 2
                if joules < last:  # the driver was reloaded, or the counter wrapped
                    self._ticks = []
                elif joules > last and all(before - t.at > _LEAST_TICK_SECONDS for t in self._ticks[-1:]):
                    self._ticks.append(Tick(before + half, half, joules))
        except Exception as error:
            self._error = error


def mean_power(first: Tick, last: Tick) -> float:
    return (last.joules - first.joules) / (last.at - first.at)
