"""Decides who runs each part, from what is stored. It measures nothing."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from workbench.core.cautions import warn
from workbench.core.errors import Error
from workbench.core.machine import is_machine_failure
from workbench.history.store.lookup import latest_trials, recent_problems
from workbench.history.store.schema import Row
from workbench.models.aten.parts import Part
from workbench.models.aten.symbols import evaluated
from workbench.models.aten.varying import VaryingPart
from workbench.models.record import ModelRecord, PartRecord, stored_records
from workbench.models.running.ranges import Ranges, range_tasks, sizes_among, task_at
from workbench.plans.choosing import Decision, by_heuristic, from_config, from_trials
from workbench.workloads.search_spaces import Request, Task

Choice = Decision | Ranges | str  # our config, one for each range of sizes, or why PyTorch runs a part

_ENDLESS = 2**31 - 1
NO_WINNER = "The history has no winner for it. wb.tune_model finds one."


def task_of(part: Part) -> Task:
    request = Request.of(part.graph, part.device.type)
    (workload,) = request.program.workloads
    return Task(request.program, request.applicable(workload, request.find_device(part.device.index)))


def winner_among(task: Task, trials: Iterable[Row]) -> Decision | None:
    own = task.workload.stored_trials((row for row in trials if not is_machine_failure(row)), task.device)
    return from_trials(task.search_spaces, own.rows, {}, "stored")


class Choices:
    """A record that is given fixes each of its parts' configs. Otherwise they are the history's winners."""

    def __init__(self, history: Path | None, record: ModelRecord | None = None) -> None:
        self._history, self._record = history, record

    def decide(self, parts: Sequence[Part], required: Mapping[Any, Any]) -> dict[Part, Choice]:
        """`required` has the `min` and `max` that the user gave for a symbol.

        A part whose size varies goes the way that it went at the nearest size that was tuned.
        """
        records = stored_records(self._history) if self._history else []
        varying = {(part.key, part.size): part for part in parts if isinstance(part, VaryingPart)}
        known = self._known_problems(records) if varying else set()
        tuned = {kind: sizes_among(part, known) for kind, part in varying.items()}
        tasks = {part.key: partial(task_of, part) for part in parts if not isinstance(part, VaryingPart)}
        nearest = {kind: _nearest(sizes, varying[kind].hint) for kind, sizes in tuned.items() if sizes}
        for kind, (size, is_range) in nearest.items():
            tasks[tuned[kind][size, is_range]] = partial(task_at, varying[kind], size, is_range=is_range)
        decisions = self._decide_each(tasks, records)
        ranges: dict[Any, Choice] = dict.fromkeys(varying, NO_WINNER)
        for kind, at in nearest.items():
            if isinstance(verdict := decisions[tuned[kind][at]], str):
                ranges[kind] = verdict
                continue
            try:
                most = _maximum(varying[kind], max(tuned[kind])[0], required)
                ranges[kind] = self._ranges(varying[kind], most, at[0], verdict)
            except Error as error:
                ranges[kind] = str(error)
        return {
            part: ranges[part.key, part.size] if isinstance(part, VaryingPart) else decisions[part.key]
            for part in parts
        }

    def _known_problems(self, records: Sequence[ModelRecord]) -> set[str]:
        listed = {key for each in (*records, self._record) if each for key in each.problems}
        return listed | (recent_problems(self._history) if self._history else set())

    def _ranges(self, part: VaryingPart, most: int, size: int, winner: Decision) -> Ranges:
        """A range that was not tuned takes the `winner` of that `size` if it holds it, and else a guess."""
        tasks = range_tasks(part, most)
        holder = min((top for top in tasks if top >= size), default=None)
        ranges = {}
        for top, task in tasks.items():
            trials = self._trials(task)
            decision = self._given_range(task) or winner_among(task, trials)
            if decision is None and top == holder:
                decision = from_config(
                    task.search_spaces, winner.search_space.solver.id, winner.config, "stored"
                )
            ranges[top] = decision or by_heuristic(task.search_spaces, trials)
            if ranges[top].is_known_to_fail:
                raise Error(f"No config passed its check for sizes up to {top}.")
        return ranges

    def _given_range(self, task: Task) -> Decision | None:
        if self._record and self._record.device == task.device.name:
            for each in self._record.ranges or ():
                if each.problem == task.workload.key:
                    if each.runs_on != "workbench":
                        raise Error(each.reason)
                    return from_config(task.search_spaces, each.solver, each.config or {}, "given")
        return None

    def _trials(self, task: Task) -> list[Row]:
        return latest_trials(self._history, task.workload.key, task.device.name) if self._history else []

    def _decide_each(
        self, tasks: Mapping[str, Callable[[], Task]], records: Sequence[ModelRecord]
    ) -> dict[str, Decision | str]:
        """For each problem, our config, or why PyTorch runs it."""
        given = {each.problem: each for each in self._record.parts} if self._record else {}
        decisions: dict[str, Decision | str] = {}
        misfits = []
        for key, make_task in tasks.items():
            try:
                task = make_task()
            except Error as error:
                decisions[key] = str(error)
                continue
            if key in given:
                try:
                    decisions[key] = self._as_given(task, given[key])
                    continue
                except Error as error:
                    misfits.append(str(error))
            own = [record for record in records if record.device == task.device.name]
            decisions[key] = self._from_history(task, _verdict(key, own, tasks.keys()))
        for misfit in dict.fromkeys(misfits):
            warn(f"{misfit} The history decides {misfits.count(misfit)} of the model's parts instead.")
        return decisions

    def _as_given(self, task: Task, given: PartRecord) -> Decision | str:
        assert self._record
        if self._record.device != task.device.name:
            raise Error(f"These choices were made on {self._record.device}, and this is {task.device.name}.")
        if given.runs_on != "workbench":
            return given.reason
        if decision := from_config(task.search_spaces, given.solver, given.config or {}, "given"):
            return decision
        raise Error(
            f"A config of {given.solver} from release {self._record.workbench_version} no longer applies."
        )

    def _from_history(self, task: Task, verdict: str | None) -> Decision | str:
        trials = self._trials(task)
        winner = winner_among(task, trials)
        if verdict or winner is None or winner.trial is None:
            return verdict or NO_WINNER
        baselines = [row for row in trials if row["is_baseline"] and row["status"] == "ok"]
        if faster := [row for row in baselines if row["time_us"] < winner.trial["time_us"]]:
            return f"The baseline {faster[-1]['solver']} was faster."
        return winner


def _nearest(sizes: Iterable[tuple[int, bool]], hint: int) -> tuple[int, bool]:
    """Fixed sizes come first, since only they have raced PyTorch."""
    return min(sizes, key=lambda each: (each[1], abs(math.log(each[0] / hint))))


def _maximum(part: VaryingPart, largest_tuned: int, required: Mapping[Any, Any]) -> int:
    """The user's, or else the largest size that was tuned, past which Dynamo then compiles another graph."""
    given = {symbol: each.max for symbol, each in required.items() if each.max and part.size.has(symbol)}
    if given.keys() == part.size.free_symbols:
        if max(given.values()) >= _ENDLESS:
            raise Error("Its size has no maximum. Give mark_dynamic a real one, or no range.")
        return evaluated(part.size, given)
    if part.symbolic_size > largest_tuned:  # either answer becomes a guard
        raise Error(f"Its size, {part.hint}, is past the maximum of {largest_tuned} that it was tuned for.")
    return largest_tuned


def _verdict(key: str, records: Sequence[ModelRecord], keys: Iterable[str]) -> str | None:
    """Why PyTorch should run a problem, if a race has shown it.

    A model that lost as a whole says so only of itself. Its parts' own times hold for any model.
    """
    for record in reversed(records):
        own = {each.problem: each for each in record.parts}
        if own.keys() >= set(keys) and record.timings:
            return None if own[key].runs_on == "workbench" else own[key].reason
    for record in reversed(records):
        for each in record.parts:
            if each.problem == key and each.pytorch_us and each.workbench_us:
                return None if each.workbench_us < each.pytorch_us else each.reason
    return None
