"""Finds lasting changes in a problem's best value over many runs."""

from __future__ import annotations

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from workbench.history.analysis import noise, standings
from workbench.history.store.grouping import STUDY_KEY, studies_of
from workbench.history.store.schema import Row
from workbench.objectives.stored import rank_key

if TYPE_CHECKING:
    import pandas as pd

STEP_INPUTS = (
    *STUDY_KEY,
    *("run_id", "label", "timestamp", "origin", "problem_name", "engine", "solver", "config", "status"),
    *("is_baseline", "is_default", "time_us", "samples_us", "fingerprint", "source_hash", "build"),
    *(
        "operation",
        "data_hash",
        "check_terms",
        "objective_value",
        "objective_error",
        "energy_j",
        "energy_error",
    ),
    *(
        "compiler",
        "driver",
        "workbench_version",
        "busy_wait_us",
        "core_clock_mhz",
        "memory_clock_mhz",
        "throttle",
    ),
)
_OF_FIRST_RUN = (*STUDY_KEY, "problem_name", "run_id", "label", "timestamp")
_COLUMNS = (
    *_OF_FIRST_RUN,
    "verdict",
    "before_us",
    "after_us",
    "before_value",
    "after_value",
    "change",
    "runs_before",
    "runs_after",
    "changed",
)


@dataclass(frozen=True)
class RunBest:
    """One run's best trial of a problem, and the trials that it was the best of."""

    best: Row
    trials: list[Row]


@dataclass(frozen=True)
class Plateau:
    """Consecutive runs whose best values agree."""

    runs: Sequence[RunBest]

    @property
    def time_us(self) -> float:
        return statistics.median(run.best["time_us"] for run in self.runs)

    @property
    def value(self) -> float:
        return statistics.median(rank_key(run.best)[0] for run in self.runs)


def find_steps(table: pa.Table, threshold: float | None) -> pd.DataFrame:
    import pandas as pd

    least = noise.least_change(threshold)
    steps = [
        _step(before, after)
        for rows in studies_of(table)
        for before, after in itertools.pairwise(plateaus(rows, least))
    ]
    return pd.DataFrame(steps, columns=_COLUMNS)


def plateaus(rows: Sequence[Row], least: float) -> list[Plateau]:
    """Splits comparable rows, oldest first, where the best value moves by more than `least` and the noise."""
    runs = _run_bests(rows)
    if len(runs) < 2:
        return [Plateau(runs)] if runs else []
    values = [rank_key(run.best)[0] for run in runs]
    levels = np.cumsum([0, *itertools.starmap(noise.change, itertools.pairwise(values))])
    # Most consecutive runs have no step between them, so their differences estimate the noise.
    scatter = noise.scatter(np.diff(levels).tolist()) or 0.0
    margin = max(scatter, statistics.median(noise.between_runs(run.best, run.best) for run in runs))
    steady = levels.copy()
    # One odd run between two others is no step. In place, or runs that alternate would only swap places.
    for index in range(1, len(levels) - 1):
        steady[index] = np.median(steady[index - 1 : index + 2])
    ends = _partition(steady, penalty=margin**2 / 2)

    def excess(start: int, middle: int, end: int) -> float:
        change = abs(np.median(steady[middle:end]) - np.median(steady[start:middle]))
        # More runs give a plateau a tighter margin, but never tighter than the machine's drift.
        shrunk = margin * min(1.0, math.sqrt(2 / (middle - start) + 2 / (end - middle)))
        return float(change - max(least, noise.value_drift(runs[middle].best), shrunk))

    while len(ends) > 2:
        weakest, index = min((excess(*ends[i - 1 : i + 2]), i) for i in range(1, len(ends) - 1))
        if weakest > 0:
            break
        del ends[index]
    return [Plateau(runs[start:end]) for start, end in itertools.pairwise(ends)]


def _run_bests(rows: Sequence[Row]) -> list[RunBest]:
    by_run = defaultdict(list)
    for row in rows:
        if not row["is_baseline"] and row["origin"] != "replayed":
            by_run[row["run_id"]].append(row)
    runs: list[RunBest] = []
    for trials in by_run.values():
        if best := standings.leader(trials):
            is_no_better = bool(runs) and rank_key(best) >= rank_key(runs[-1].best)
            if not (is_no_better and standings.continues(trials, runs[-1].trials)):
                runs.append(RunBest(best, trials))
    return runs


def _partition(values: np.ndarray, penalty: float) -> list[int]:
    """The boundaries, from 0 to the length, that minimise the squared error plus a penalty for each piece."""
    sums, squares = (np.concatenate([[0], np.cumsum((values - values[0]) ** power)]) for power in (1, 2))
    costs, starts = np.zeros(len(values) + 1), [0]
    for end in range(1, len(values) + 1):
        errors = squares[end] - squares[:end] - (sums[end] - sums[:end]) ** 2 / np.arange(end, 0, -1)
        starts.append(int(np.argmin(costs[:end] + errors)))
        costs[end] = costs[starts[end]] + errors[starts[end]] + penalty
    ends = [len(values)]
    while ends[-1]:
        ends.append(starts[ends[-1]])
    return ends[::-1]


def _step(before: Plateau, after: Plateau) -> Row:
    last, first = before.runs[-1], after.runs[0]
    return {name: first.best[name] for name in _OF_FIRST_RUN} | {
        "verdict": "slower" if after.value > before.value else "faster",
        "before_us": before.time_us,
        "after_us": after.time_us,
        "before_value": before.value,
        "after_value": after.value,
        "change": math.expm1(noise.change(before.value, after.value)),
        "runs_before": len(before.runs),
        "runs_after": len(after.runs),
        "changed": ", ".join(standings.differences(last.best, first.best, last.trials, first.trials)),
    }
