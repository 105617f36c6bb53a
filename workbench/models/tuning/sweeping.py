"""Shares a model's tuning time among its problems."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from workbench.engines.compiling import compile_kernel, usable_cores
from workbench.history.store.schema import Row
from workbench.models.running.choices import winner_among
from workbench.models.tuning.contest import Search
from workbench.plans.choosing import Decision
from workbench.tuning.search.options import DEFAULT_BUDGET, Options
from workbench.tuning.sweep import Sweeper
from workbench.workloads.graph.device_reference import DEVICE_REFERENCES

_FIRST_BUDGET = 6
_SHORTEST_SEARCH_SECONDS = 3  # it must start, compile a round of configs, and time its leaders again
_RUNNERS_UP, _RUNNER_UP_RATIO = 4, 1.15


@contextlib.contextmanager
def compiling_guesses(searches: Sequence[Search]) -> Iterator[None]:
    """Uses the cores that Inductor leaves idle, while it compiles PyTorch's side."""

    def compile_guess(search: Search, rank: int, solver: int) -> None:
        for space in search.task.search_spaces[solver : solver + 1]:
            for config in space.guesses[rank : rank + 1]:
                for kernel in space.solver.solution(space.problem, space.device, config).kernels:
                    compile_kernel(kernel, space.device)  # the sweep will report any failure

    pool = ThreadPoolExecutor(max(usable_cores() - 2, 1))
    for task in (search.task for search in searches):
        reference = DEVICE_REFERENCES.get((task.workload.problem.operation, task.device.engine))
        for kernel in reference.sources(task.workload.problem) if reference else ():
            pool.submit(compile_kernel, kernel, task.device)
    for rank in range(_FIRST_BUDGET * 2):
        for search in searches:
            for solver in (0, 1) if rank < _FIRST_BUDGET // 2 else (0,):
                pool.submit(compile_guess, search, rank, solver)
    try:
        yield
    finally:
        pool.shutdown(cancel_futures=True)


@dataclass
class _Until(threading.Event):
    deadline: float
    stop: threading.Event

    def is_set(self) -> bool:
        return self.stop.is_set() or time.monotonic() > self.deadline


@dataclass
class Sweeps:
    """Each leaves its searches' winners. Ctrl-C sets `stop`."""

    history: Any
    label: str
    stop: threading.Event
    on_trial: Callable[[Search], object]

    def first_guesses(self, searches: Sequence[Search], deadline: float) -> None:
        """The dearest problems go first, in case the time runs out."""
        ordered = sorted(searches, key=lambda each: -each.model_us)
        options = Options.checked(budget=_FIRST_BUDGET, baseline=False)
        self._sweep(dict.fromkeys(ordered, 1.0), options, _Until(deadline, self.stop))

    def search(self, searches: Sequence[Search], deadline: float) -> None:
        """A problem's time follows what the model spends on it. One whose share is too short gets none."""
        seconds = deadline - time.monotonic()
        weights = {
            each: each.model_us
            for each in sorted(searches, key=lambda each: each.model_us)
            if each.is_worth_searching
        }
        for search, weight in list(weights.items()):
            if seconds * weight / sum(weights.values()) < _SHORTEST_SEARCH_SECONDS:
                del weights[search]
        if weights and not self.stop.is_set():
            # The cheapest go first, so that any time that they leave goes to the dearest.
            self._sweep(
                weights, Options.checked(budget=DEFAULT_BUDGET, seconds=seconds, baseline=False), self.stop
            )

    def _sweep(self, weights: dict[Search, float], options: Options, stop: threading.Event) -> None:
        by_problem = {each.task.workload.key: each for each in weights}

        def observe(row: Row) -> None:
            search = by_problem[row["problem"]]
            if row["status"] == "ok":
                search.record.workbench_us = min(search.record.workbench_us or row["time_us"], row["time_us"])
            self.on_trial(search)

        with Sweeper(
            options, self.history, label=self.label, progress=False, on_trial=observe, stop=stop
        ) as sweeper:
            for search, weight in weights.items():
                sweeper.add(search.task, importance=weight)
            if sweeper.run().interrupted and not stop.is_set():
                self.stop.set()
        for key, search in by_problem.items():
            rows = [row for row in sweeper.rows if row["problem"] == key]
            search.winner = winner_among(search.task, rows) or search.winner
            search.runners_up = _runners_up(search, rows) or search.runners_up
            if rows and not search.winner:
                search.record.reason = (
                    f"No config passed its check. One was {rows[0]['status']}: {rows[0]['message']}"
                )


def _runners_up(search: Search, rows: Sequence[Row]) -> list[Decision]:
    """The solvers' first guesses come first, as the fastest rows tend to be much alike."""
    if not (search.winner and (best_us := search.winner.time_us)):
        return []
    close = [row for row in rows if row["status"] == "ok" and row["time_us"] < _RUNNER_UP_RATIO * best_us]
    close.sort(key=lambda row: (not row["is_default"], row["time_us"]))
    decisions = filter(None, (winner_among(search.task, [row]) for row in close[: _RUNNERS_UP + 1]))
    return [each for each in decisions if each.config != search.winner.config][:_RUNNERS_UP]
