"""Decides who runs each part, from what is stored. It measures nothing."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from workbench.core.cautions import warn
from workbench.core.errors import Error
from workbench.core.machine import is_machine_failure
from workbench.history.store.lookup import latest_trials
from workbench.history.store.schema import Row
from workbench.models.aten.parts import Part
from workbench.models.record import ModelRecord, PartRecord, stored_records
from workbench.plans.choosing import Decision, from_config, from_trials
from workbench.workloads.search_spaces import Request, Task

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

    def decide(self, parts: Sequence[Part]) -> dict[str, Decision | str]:
        """For each problem, our config, or why PyTorch runs it."""
        distinct = {part.key: part for part in parts}
        records = stored_records(self._history) if self._history else []
        given = {each.problem: each for each in self._record.parts} if self._record else {}
        decisions: dict[str, Decision | str] = {}
        misfits = []
        for key, part in distinct.items():
            try:
                task = task_of(part)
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
            decisions[key] = self._from_history(task, _verdict(key, own, distinct.keys()))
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
        trials = latest_trials(self._history, task.workload.key, task.device.name) if self._history else []
        winner = winner_among(task, trials)
        if verdict or winner is None or winner.trial is None:
            return verdict or NO_WINNER
        baselines = [row for row in trials if row["is_baseline"] and row["status"] == "ok"]
        if faster := [row for row in baselines if row["time_us"] < winner.trial["time_us"]]:
            return f"The baseline {faster[-1]['solver']} was faster."
        return winner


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
