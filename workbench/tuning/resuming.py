"""Finds the run that a call continues, and carries it on under the same id."""

import os
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from workbench.core.errors import Error
from workbench.engines.registry import get_backend
from workbench.history.analysis.runs import is_running
from workbench.history.exchange.bundle import Bundle
from workbench.history.store.edits import edits_of, record_label
from workbench.history.store.run_records import Call, RunRecord
from workbench.history.store.schema import SCHEMA, Row
from workbench.history.store.selection import find_runs, run_labels, select
from workbench.history.store.writer import RunWriter
from workbench.history.text import some
from workbench.objectives.registry import find_objective
from workbench.objectives.stored import TIME
from workbench.tuning.search.candidates import Candidates
from workbench.tuning.strategies.registry import find_strategy, name_of

# A call that differs only in these is still the same call.
_LIMITS = {"budget", "seconds", "timeout"}


@dataclass(frozen=True)
class Resumed:
    """A stored run: its record, and the trials that it holds."""

    record: RunRecord
    rows: list[Row] = field(default_factory=list)

    @staticmethod
    def stored(folder: Path, run_id: str) -> "Resumed":
        rows = select(folder, SCHEMA.names, {"run_id": run_id, "forgotten": False}).to_pylist()
        # Earlier releases kept no record, and an import has none.
        record = edits_of(folder).runs.get(run_id) or RunRecord(run_id, rows[0]["label"] if rows else None)
        return Resumed(record, rows)

    @staticmethod
    def read(folder: Path, run_id: str) -> "Resumed":
        """Refuses a run that is still running."""
        resumed = Resumed.stored(folder, run_id)
        if is_running(folder, resumed.record):
            raise resumed.refusal("it is still running, in this process or another")
        return resumed

    def refusal(self, reason: str) -> Error:
        name = self.record.run_id + (f" ({self.record.label})" if self.record.label else "")
        return Error(f"Cannot resume the run {name}: {reason}.")

    def check_devices(self, devices: list[str]) -> None:
        used = self.record.call.devices or sorted({str(row["device"]) for row in self.rows})
        if not set(used) <= set(devices):
            raise self.refusal(f"it ran on {' and '.join(used)}, not on {' and '.join(devices)}")

    def check_sweep(self, call: Call, studies: list[Candidates]) -> None:
        own = self.record.call
        if own.kind == "collection":
            raise self.refusal("it is a collection, which wb.collect resumes")
        if any(row["origin"] != "measured" for row in self.rows):
            raise self.refusal("it was replayed or imported, not measured")
        keys = list(dict.fromkeys(each.workload.key for each in studies))
        strangers = dict.fromkeys(str(row["problem"]) for row in self.rows if row["problem"] not in keys)
        self.check_devices(call.devices)
        if strangers or own.subject not in ("", call.subject):
            raise self.refusal(f"it tuned {some(strangers, 3) or 'something else'}, not {some(keys, 3)}")
        if (then := objective_of_run(self.record)) != (now := call.options["objective"]):
            raise self.refusal(f"its objective was {then}, and is now {now}. Sweep without resume")
        for each in studies:
            if change := each.change_since(self.rows):
                raise self.refusal(f"for `{each.workload.key}`, {change}. Sweep without resume")

    def reopen(self, writer: RunWriter, label: str | None, call: Call) -> None:
        """With no `label`, the run keeps its own, and empty text removes it."""
        assert writer.folder
        run_id, label = self.record.run_id, self.record.label if label is None else label or None
        if label != self.record.label:
            record_label(writer.folder, [run_id], label)
        for row in self.rows:
            row["label"] = label if row["run_id"] == run_id else row["label"]
        trial_ids = tuple(row["trial_id"] for row in self.rows)
        changes: dict[str, Any] = {"label": label, "trial_ids": trial_ids, "call": call}
        writer.open(replace(self.record, timestamp=datetime.now(UTC), finished=False, **changes))

    def with_rest(self, rows: list[Row], writer: RunWriter) -> list[Row]:
        """The new call's rows, after those of the run that it did not come to, whose sources it fetches."""
        held = set(writer.record.trial_ids) - {row["trial_id"] for row in rows}
        rest = [row | {"reused": True} for row in self.rows if row["trial_id"] in held]
        writer.objects |= Bundle.of_rows(rest, writer.folder).objects()
        return rest + rows


def history_for(resume: Any, history: Any) -> Any:
    """Checks the `resume` option. A result knows its own history."""
    if not (isinstance(resume, bool | str | None) or hasattr(resume, "run_id")):
        raise Error(f"resume takes True, a run's id or label, or a result, not {type(resume).__name__}.")
    if history is None and isinstance(getattr(resume, "folder", None), os.PathLike):
        return resume.folder
    if resume not in (None, False) and (history is False or getattr(resume, "folder", True) is None):
        raise Error("A run is resumed from its history, so it needs one.")
    return history


def named_run(folder: Path, resume: Any) -> Resumed:
    """Of the runs that share a label, the newest. Only here does a run count that has no trial yet."""
    name, records = getattr(resume, "run_id", resume), edits_of(folder).runs
    if name in records:
        return Resumed.read(folder, name)
    named = [run for run in records.values() if run.label == name]
    newest = (named or list(records.values()) * (name == "latest"))[-1:]
    if newest and newest[0].run_id not in run_labels(folder):
        return Resumed.read(folder, newest[0].run_id)
    return Resumed.read(folder, find_runs(folder, name)[-1])


def runs_of(folder: Path, kind: str, subject: str) -> list[RunRecord]:
    """The recorded runs of a subject, newest first."""
    records = reversed(edits_of(folder).runs.values())
    return [run for run in records if (run.call.kind, run.call.subject) == (kind, subject)]


def objective_of_run(run: RunRecord) -> str:
    return str(run.call.options.get("objective") or TIME)


def asked_sweep(
    folder: Path, resume: Any, subject: str, engine: Any, label: str | None, objective: str | None = None
) -> Resumed | None:
    """True asks for the subject's newest unfinished sweep, of this objective and label if they are given."""
    if resume is not True:
        return named_run(folder, resume)
    runs = [run for run in runs_of(folder, "sweep", subject) if not run.finished]
    runs = [run for run in runs if objective in (None, objective_of_run(run))]
    if engine is not None:
        runs = [run for run in runs if run.call.options.get("engine") == get_backend(engine).name]
    runs.sort(key=lambda run: label is not None and run.label != label)
    return Resumed.read(folder, runs[0].run_id) if runs else None


def repeated_sweep(folder: Path, call: Call, label: str | None, studies: list[Candidates]) -> Resumed | None:
    """The subject's newest sweep by this objective, if it was interrupted and this is the same call again."""
    runs = [run for run in runs_of(folder, call.kind, call.subject) if run.call.devices == call.devices]
    runs = [run for run in runs if objective_of_run(run) == call.options["objective"]]
    if not runs or runs[0].finished or runs[0].label != label:
        return None
    compared = call.options.keys() - _LIMITS - {"objective"}
    if any(runs[0].call.options.get(name) != call.options[name] for name in compared):
        return None
    resumed = Resumed.stored(folder, runs[0].run_id)
    if resumed.record.revision != runs[0].revision or is_running(folder, resumed.record):
        return None  # another sweep has it, or had it just now
    legal = sum(1 for each in studies for _ in each.legal(filter(each.is_own, resumed.rows)))
    if legal < sum(not row["is_baseline"] for row in resumed.rows):
        return None
    return None if any(each.change_since(resumed.rows) for each in studies) else resumed


def with_defaults(given: dict[str, Any], run: RunRecord) -> dict[str, Any]:
    """A sweep's arguments, where those that the call left out are the run's own."""
    own = {name: value for name, value in run.call.options.items() if name in given}
    # The options of a group make sense only together.
    for group in (("engine", "device"), ("solver", "knobs", "tiles"), ("budget", "seconds")):
        if any(given[name] is not None for name in group):
            own = {name: value for name, value in own.items() if name not in group}
    objective = given.get("objective")
    if objective is not None and find_objective(objective).name != objective_of_run(run):
        own.pop("cache", None)  # so that the refusal names the objective
    strategy = None if given["strategy"] is None else name_of(find_strategy(given["strategy"]))
    if run.finished or strategy not in (None, own.get("strategy")):
        own.pop("budget", None)
    # An empty list lifts the run's own choice of solvers or tiles.
    named = {name: value for name, value in given.items() if value is not None}
    return own | {name: None if isinstance(v, list) and not v else v for name, v in named.items()}
