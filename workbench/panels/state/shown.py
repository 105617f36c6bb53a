"""The trials that the Sweep and Analyse tabs show, and who leads among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd
import pyarrow as pa

from workbench.history.history import History
from workbench.history.store.schema import SCHEMA, Row
from workbench.panels.state.stored import stored_frame
from workbench.plots.trials import best_first, flag, passed
from workbench.tuning.result import SweepResult

# Ties are looked for among this many leaders. Judging one costs 30 µs, and a run may have 100,000 trials.
_MOST_CONTENDERS = 1000


@dataclass(frozen=True, eq=False)
class Standing:
    """One problem's trials. `best` is a row like those of `result.best`, or None if no config has passed."""

    trials: pd.DataFrame
    best: dict[str, Any] | None
    tied: frozenset[str]  # trial ids

    @staticmethod
    def of(trials: pd.DataFrame) -> "Standing":
        timed = passed(trials)
        contenders = pd.concat(
            [
                best_first(timed).head(_MOST_CONTENDERS),
                timed[flag(timed, "is_default")].head(1),
                passed(trials, baselines=True).tail(1),
            ]
        )
        result = as_result(as_rows(contenders.drop_duplicates("trial_id")))
        tied = frozenset(result.frame.loc[result.frame["tied"], "trial_id"])
        return Standing(trials, next(iter(result.best.to_dict("records")), None), tied)


@dataclass(frozen=True, eq=False)
class Shown:
    trials: pd.DataFrame  # of one device
    history: History | None = None  # where their sources are
    python: str = ""  # makes `frame`
    badge: str = ""  # "recorded" or "replayed", for times that this machine did not measure
    caption: str = ""
    notes: Sequence[str] = ()
    origin: object = None  # the job or the past run, which is the same as more trials arrive
    subject_python: str = ""  # of what the Graph tab held, if that is what was swept

    @cached_property
    def problems(self) -> tuple[str, ...]:
        return tuple(self.trials["problem"].dropna().unique())

    @cached_property
    def frame(self) -> pd.DataFrame:
        """With the columns of `result.frame`, wherever the trials came from."""
        if "tied" in self.trials:
            return self.trials
        tied = [id for problem in self.problems for id in self.standing(problem).tied]
        return self.trials[SCHEMA.names].assign(reused=False, tied=self.trials["trial_id"].isin(tied))

    def standing(self, problem: str) -> Standing:
        if problem not in self._standings:
            is_only = len(self.problems) == 1
            trials = self.trials if is_only else self.trials[self.trials["problem"] == problem]
            self._standings[problem] = Standing.of(trials)
        return self._standings[problem]

    def context(self) -> pd.DataFrame:
        """Every trial of the history that these belong to."""
        return stored_frame(self.history) if self.history else self.trials

    @cached_property
    def _standings(self) -> dict[str, Standing]:
        return {}


def as_result(rows: Sequence[Row]) -> SweepResult:
    """Live and stored rows are ranked by the very rule that ranks a finished sweep's."""
    return SweepResult([{"reused": False, **row} for row in rows], {}, [], interrupted=False)


def as_rows(frame: pd.DataFrame) -> list[Row]:
    return pa.Table.from_pandas(frame, SCHEMA, preserve_index=False).to_pylist()


def nothing_shown() -> Shown:
    return Shown(as_result([]).frame)
