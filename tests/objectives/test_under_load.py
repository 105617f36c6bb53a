"""Settling and reading, on a recorded trace and an invented counter, and NVML's refusals on a mock."""

import itertools
import json
import math
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from tuning.twins import DOUBLE, X, by_knob, doubling, sweep

import workbench as wb
from workbench.core.machine import MachineError
from workbench.engines.cuda.backend import CUDA, H100
from workbench.tuning.measure.energy import Tick, TickWatcher
from workbench.tuning.measure.sustained import CONTENDER, FINALIST, FIRST_FINALIST, GLANCE, Load, Reading
from workbench.tuning.measure.turns import Turn

RUNS = json.loads((Path(__file__).parents[1] / "fixtures/load-h200.json").read_text(encoding="utf-8"))["runs"]


class Playback:
    """Turns and ticks, under a clock that only the turns advance."""

    def __init__(self, turns, ticks, start=0.0):
        self.now, self._ticks = start, [Tick(*tick) for tick in ticks]
        self._turns = (turn for turn in turns if turn[0] > start)

    def turn(self):
        self.now, time_us, launches = next(self._turns)
        return Turn(time_us, launches)

    def since(self, moment):
        return [
            tick
            for tick in self._ticks
            if tick.at - tick.within >= moment and tick.at + tick.within <= self.now
        ]

    def load(self, deadline=math.inf):
        return Load(self.turn, self, CUDA.timing.load_period_s, deadline, lambda: self.now)


def long_run():
    """The counter over the launches, and the mean time, for the last three seconds of the longer run."""
    turns, (first, *_, last) = np.array(RUNS[0]["turns"]), RUNS[0]["ticks"][-31:]
    launches = np.ptp(np.interp([first[0], last[0]], turns[:, 0], np.cumsum(turns[:, 2])))
    return (last[2] - first[2]) / launches, turns[turns[:, 0] > first[0], 1].mean()


@pytest.mark.parametrize(
    ("run", "start", "stage"),
    [(0, 0, FIRST_FINALIST), (1, 0, FIRST_FINALIST), *((0, at / 4, FINALIST) for at in range(4, 11))],
)
def test_a_final_reading_agrees_with_the_long_run_wherever_it_starts(run, start, stage):
    row = Playback(**RUNS[run], start=start).load().take(stage).columns("final", CUDA.timing)
    energy_j, time_us = long_run()
    assert (
        abs(row["energy_j"] / energy_j - 1) < min(row["energy_error"], 0.015) and row["energy_error"] < 0.04
    )
    assert row["time_us"] == pytest.approx(time_us, rel=0.01) and 650 < row["power_w"] < 720


@pytest.mark.parametrize(("stage", "seconds"), [(GLANCE, 0.4), (CONTENDER, 1.1)])
def test_a_brief_reading_is_within_its_wider_uncertainty(stage, seconds):
    for start in np.arange(0, 3, 0.07):
        card = Playback(**RUNS[0], start=start)
        row = card.load().take(stage).columns("stable", CUDA.timing)
        assert abs(row["energy_j"] / long_run()[0] - 1) < row["energy_error"] < 0.3
        assert card.now - start < seconds


def steady(turn_s, busy=1.0, ticks=100):
    """200 W, in turns of one launch."""
    turns = ((n * turn_s, 1e6 * turn_s * busy, 1) for n in itertools.count(1))
    return Playback(turns, [(n / 10, 0.002, 20.0 * n) for n in range(ticks)])


def test_a_launch_may_outlast_many_ticks_and_the_time_limit():
    load = steady(2.0).load(deadline=1)
    reading = load.take(FINALIST)
    assert reading.energy_j == pytest.approx(400) and reading.samples_us == [2e6]


def test_gaps_and_a_cut_settling_widen_the_uncertainty():
    def error(card, deadline=math.inf):
        return card.load(deadline).take(FINALIST).columns("final", CUDA.timing)["energy_error"]

    assert error(steady(0.02)) < 0.015 < 0.1 <= error(steady(0.02), 0.4) < 0.5 <= error(steady(0.02, 0.5))
    assert Reading.joined([Reading([1.0], 0, 95.0), Reading([1.0], 0, 105.0)]).scatter == pytest.approx(0.1)


def test_a_counter_that_stands_still_is_the_machines_fault():
    with pytest.raises(MachineError, match="has not moved"):
        steady(0.02, ticks=1).load().take(GLANCE)


def test_the_watcher_keeps_only_ticks_since_a_reset_and_passes_on_a_failure():
    values, is_spent = iter([5.0, 5.0, 9.0, 1.0, 1.0, 3.0, 3.0]), threading.Event()

    def counter():
        if (value := next(values, None)) is None:
            is_spent.set()
            return 3.0
        return value

    with TickWatcher(counter) as watcher:
        assert is_spent.wait(60)
    assert [tick.joules for tick in watcher.since(0)] == [3.0] and not watcher.since(time.monotonic())
    with TickWatcher(lambda: 1 / 0) as broken:
        pass
    with pytest.raises(ZeroDivisionError):
        broken.since(0)


@pytest.mark.parametrize(
    ("broken", "words"),
    [
        ("", None),
        ("init", "NVML did not start"),
        ("GPU", "MIG slice"),
        ("GPU MIG", "does not list it"),
        ("read", "cannot read its counter"),
    ],
)
def test_a_card_without_a_counter_is_refused_by_name(monkeypatch, broken, words):
    def answer(step, value=None):
        if step in broken.split():
            raise LookupError("Not Supported")
        return value

    nvml = SimpleNamespace(  # it has no call that changes a setting
        NVMLError=LookupError,
        nvmlInit=lambda: answer("init"),
        nvmlDeviceGetHandleByUUID=lambda uuid: answer(uuid[:3]),
        nvmlDeviceGetTotalEnergyConsumption=lambda card: answer("read", 1500),
    )
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    if words is None:
        assert CUDA.energy_counter(H100)() == 1.5
        monkeypatch.setitem(sys.modules, "pynvml", None)
    with pytest.raises(wb.Error, match=f"an H100 has no energy meter: .*{words or 'nvidia-ml-py'}"):
        CUDA.energy_counter(H100)


@pytest.mark.parametrize("in_place", [False, True])
def test_sustained_time_on_the_cpu_settles_only_what_could_win(in_place):
    source = DOUBLE.replace("EACH", "for (volatile int spin = 0; spin < V; spin++) {} EACH")
    options = {"outputs": None, "args": {"y": X.copy(), "x": X, "n": X.size}} if in_place else {}
    source = source.replace("y[i] = 2 *", "y[i] +=") if in_place else source
    result = sweep(doubling(source=source, knobs={"V": [0, 1_000_000]}, **options), objective="sustained")
    quick, slow = by_knob(result.frame).values()
    assert (quick.status, quick.sampling, quick.timing_method) == ("ok", "final", "hot-wall-1-sustained")
    assert (slow.status, slow.sampling, len(slow.samples_us)) == ("ok", "loser", 3)
    assert ("restoring y" in str(quick.message)) == in_place
