"""The fastest of many noisy times is biased low, so the leaders and the baseline are timed again."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Callable, Sequence

from workbench.history.analysis import noise
from workbench.history.store.schema import Row
from workbench.objectives.stored import TIME, rank_key
from workbench.tuning.measure.jobs import Outcome
from workbench.tuning.search.run import OutOfTime, Run
from workbench.tuning.search.slow_start import SlowStart, has_sped_up

_FINALISTS = 5
_FINALISTS_UNDER_LOAD = 3  # each takes seconds, and has been read at some length already
_FINALIST_RATIO = 1.1
_MOST_RETIMINGS = 4
_NO_TIME = dict.fromkeys(
    ("time_us", "samples_us", "spread", "sampling", "max_error", "host_latency_us", "cpu_share", "host_us")
) | dict.fromkeys(("energy_j", "energy_error", "power_w"))


class Retiming:
    def __init__(
        self,
        run: Run,
        measure: Callable[[Sequence[Row]], list[Outcome]],
        retime: Callable[[Row], Outcome],
        is_settled: Callable[[Row], bool],
    ) -> None:
        """`measure` times rows in turns, and `retime` times one as the search did.

        A row `is_settled` if another run has held its own re-timing, whose figures must stay as they are.
        """
        self._run, self._measure, self._retime, self._is_settled = run, measure, retime, is_settled
        self._finalists: list[Row] = []
        self._sharers: dict[int, list[Row]] = defaultdict(list)  # by the id of the row whose trial they share

    def hold(self, passed: Sequence[Row], baselines: Sequence[Row]) -> None:
        passed = self._without_sharers(passed)
        early = SlowStart([row for row in passed if not self._is_settled(row)], self._time_again)
        objective = self._run.objective
        # A device that has settled under load has no slow start.
        if not self._hold_rounds(passed, baselines, []) or objective.is_back_to_back:
            return
        leader_us = _ranking(passed)[0]["time_us"] if objective.name == TIME else math.inf
        # Without time for this second opinion, the re-timing's result still stands.
        with contextlib.suppress(OutOfTime):
            early.retime(self._finalists, leader_us, _FINALIST_RATIO)
        if early.sped_up:
            self._hold_rounds(passed, baselines, early.sped_up)
        if any(row is best for best in _ranking(passed)[:1] for row in early.sped_up):
            self._run.note("The device sped up during the sweep, so its first configs were timed again.")

    def _without_sharers(self, passed: Sequence[Row]) -> list[Row]:
        """Those that share the trial of a config which is not in this sweep must stand for themselves."""
        run_itself = {row["config"]: row for row in passed if not row["same_as"]}
        for row in passed:
            if row["same_as"] in run_itself:
                self._sharers[id(run_itself[row["same_as"]])].append(row)
        return [row for row in passed if row["same_as"] not in run_itself]

    def _hold_rounds(self, passed: Sequence[Row], baselines: Sequence[Row], latecomers: list[Row]) -> bool:
        """False if no config is left, or the re-timing could not be completed."""
        most = _FINALISTS_UNDER_LOAD if self._run.objective.is_back_to_back else _FINALISTS
        # A config that was not re-timed may then look fastest by its biased time. It joins the next round.
        for _ in range(_MOST_RETIMINGS):
            ranking, entered = _ranking(passed), {id(row) for row in self._finalists}
            close = [row for row in ranking if self._is_close(row, ranking[0])]
            waiting = [row for row in close if id(row) not in entered]
            if not any(row is ranking[0] or row in latecomers for row in waiting):
                break
            entering = [row for rank, row in enumerate(waiting) if rank < most or row["is_default"]]
            # A final under load takes seconds for each, and its figures hold from one round to the next.
            stands = self._run.objective.is_back_to_back and self._finalists
            rows = entering if stands else self._finalists + entering + _passing(baselines)
            outcomes = self._measure(rows)
            if outcomes[0]["status"] == "ok":
                self._take_times(rows, outcomes)
                self._finalists, latecomers = self._finalists + entering, []
            elif self._disqualify(rows, outcomes[0]):
                self._finalists = _passing(self._finalists)
            else:
                self._run.note(
                    f"A finalist failed once, so do not trust the winner: {outcomes[0]['message']}"
                )
                return False
        return bool(_passing(passed))

    def _is_close(self, row: Row, leader: Row) -> bool:
        return self._run.objective.could_reach(row, rank_key(leader)[0], _FINALIST_RATIO)

    def _time_again(self, row: Row) -> None:
        outcome = self._retime(row)
        if outcome["status"] != "ok":
            self._fail(row, outcome)
        elif has_sped_up(row["time_us"], row | outcome):
            self._update(row, outcome)

    def _take_times(self, rows: Sequence[Row], outcomes: Sequence[Outcome]) -> None:
        """A settled trial that the re-timing bears out stays as it is, and is not stored again."""
        for row, outcome in zip(rows, outcomes, strict=True):
            if not self._is_settled(row) or _has_moved(row, row | outcome):
                self._update(row, outcome)

    def _disqualify(self, rows: Sequence[Row], failed: Outcome) -> bool:
        """A re-timing fails as a whole, so each candidate runs alone. False if none of them fails again."""
        for row in rows:
            outcome = failed if len(rows) == 1 else self._measure([row])[0]
            if outcome["status"] != "ok":
                self._fail(row, outcome)
        return any(row["status"] != "ok" for row in rows)

    def _fail(self, row: Row, outcome: Outcome) -> None:
        message = f"It passed once, then failed in re-timing. {outcome['message']}"
        self._update(row, _NO_TIME | outcome | {"message": message})

    def _update(self, row: Row, columns: Row) -> None:
        for each in (row, *self._sharers[id(row)]):
            store = self._run.remeasure if self._is_settled(each) else self._run.revise
            store(each, columns | {"same_as": None if each is row else row["config"]})


def _passing(rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if row["status"] == "ok"]


def _ranking(rows: Sequence[Row]) -> list[Row]:
    return sorted(_passing(rows), key=rank_key)


def _has_moved(before: Row, after: Row) -> bool:
    measured = [name for name in ("time_us", "energy_j") if before.get(name) and after.get(name)]
    return any(abs(math.log(after[name] / before[name])) > noise.drift(before) for name in measured)
