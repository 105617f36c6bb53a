"""Turns a plan, a sweep's result or a trial into rows, and finds how each can be launched again."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from workbench.core.errors import Error
from workbench.engines.compiling import compile_all
from workbench.engines.registry import BACKENDS
from workbench.graph.graph import Graph
from workbench.history.history import History
from workbench.history.store.code import trial_id_of
from workbench.history.store.objects import read_object
from workbench.history.store.schema import SCHEMA, Row
from workbench.history.store.selection import select
from workbench.history.store.writer import RunWriter
from workbench.plans.choosing import from_config
from workbench.plans.plan import Plan
from workbench.profiling.target import Job
from workbench.solvers.implementation import fingerprint
from workbench.solvers.settings import solver_config
from workbench.space.knobs import Config
from workbench.tuning.result import SweepResult, live_result_of, swept_folders
from workbench.tuning.search.candidates import Candidates
from workbench.tuning.search.options import Options
from workbench.workloads.base import Program
from workbench.workloads.registry import is_tunable, stored_workload
from workbench.workloads.search_spaces import Request, SearchSpace, Task
from workbench.workloads.source.kernel import Kernel
from workbench.workloads.triton.kernel import TritonKernel
from workbench.workloads.user.tunable import live_tunables


class CannotLaunch(Error):
    """A stored trial cannot be run again here."""


@dataclass(frozen=True)
class Launchable:
    program: Program
    search_space: SearchSpace
    config: Config | None  # None: the workload's baseline
    is_cold: bool

    @cached_property
    def _candidates(self) -> Candidates:
        options = Options.checked(cache="cold" if self.is_cold else "hot")
        return Candidates(Task(self.program, [self.search_space]), options, RunWriter(None))

    @cached_property
    def _described(self) -> tuple[Any, Row]:
        if self.config is not None:
            return self._candidates.describe(0, self.config)
        if described := self._candidates.describe_baseline():
            return described
        raise CannotLaunch("Its baseline is not available here.")

    @property
    def row(self) -> Row:
        """What a sweep would store of it today, without the measurements."""
        return dict.fromkeys(SCHEMA.names) | self._candidates.columns | self._described[1]

    @cached_property
    def solution(self) -> Any:
        space = self.search_space
        return (
            None if self.config is None else space.solver.solution(space.problem, space.device, self.config)
        )

    @property
    def cuda_source(self) -> str:
        """The user's own, if that is what it runs."""
        subject = getattr(self.search_space.workload, "subject", None)
        return (
            subject.source_text()
            if isinstance(subject, Kernel) and not isinstance(subject, TritonKernel)
            else ""
        )

    def job(self) -> Job:
        candidate, device = self._described[0], self.search_space.device
        return Job(device, self._candidates.assignment(), candidate, compile_all(candidate.kernels, device))

    def differences(self, trial: Row) -> list[str]:
        """How it differs from what the trial ran."""
        today = self.row
        changed = {
            "its code": (trial["source_hash"], trial["build"]) != (today["source_hash"], today["build"]),
            "the compiler": trial["compiler"] != today["compiler"],
            "its inputs": trial["data_hash"] != today["data_hash"],
        }
        if self.solution and not changed["its code"]:
            parts = trial["solver"], trial["config"], *self.solution.fingerprint_parts
            changed["its launch or its check"] = all(
                fingerprint(trial, wait_us, *parts) != trial["fingerprint"]
                for wait_us in (None, trial["busy_wait_us"])
            )
        return [what for what, has_changed in changed.items() if has_changed]


@dataclass(eq=False)
class Subject:
    """One config of one problem. `row` has no `trial_id` if a plan chose the config without a trial."""

    row: Row
    history: History | None  # where its profiles are kept
    launchable: Launchable | None = None
    result: SweepResult | None = None
    notes: list[str] = field(default_factory=list)
    changes: Sequence[str] = ()  # what differs between the trial and `launchable`

    @property
    def has_counters(self) -> bool:
        """Whether it ran on a device that Nsight Compute can read."""
        backend = BACKENDS.get(self.row["engine"])
        return bool(backend and backend.has_nsight_counters)

    def graph(self) -> Graph:
        if self.result and (text := self.result.bundle().find_object(self.row["graph_hash"])):
            return Graph.from_json(text)
        try:
            return Graph.from_json(read_object((self.history or History()).folder, self.row["graph_hash"]))
        except Error as error:
            raise CannotLaunch(f"{error} Name the trial's own history with history=.") from None

    def find_launchable(self, given: Any, device: int | None) -> Launchable:
        """`given` is the user's kernel, function or graph, if they named one."""
        if self.launchable:
            return self.launchable
        if self.row["origin"] != "measured" or self.row["fingerprint"] is None:
            raise CannotLaunch(f"This trial was {self.row['origin']}, so its kernel is not known.")
        found, refusal = [], None
        for each in [given] if given is not None else self._sources():
            try:
                launchable = self._launchable_from(each, device)
            except Error as error:
                refusal = refusal or CannotLaunch(str(error))
            else:
                found.append((launchable.differences(self.row), launchable))
                if not found[-1][0]:
                    break
        if not found:
            if refusal and (given is not None or self.row["graph_hash"]):
                raise refusal
            # A live kernel of the same name may be another one.
            kind = stored_workload(self.row["operation"]).made_by
            cause = refusal or "A history holds no arguments."
            raise CannotLaunch(f"{cause} Pass the wb.{kind} that was swept as subject=.")
        self.changes, self.launchable = min(found, key=lambda pair: len(pair[0]))
        return self.launchable

    def as_launched(self) -> "Subject":
        """A profile of other code, or on other inputs, is not the trial's."""
        if not (self.changes and self.launchable):
            return self
        return Subject(self.launchable.row, self.history, self.launchable)

    def _sources(self) -> Iterator[Any]:
        if self.row["graph_hash"]:
            yield self.graph()
        else:
            name = self.row["problem_name"]
            yield from (each for each in live_tunables() if getattr(each, "name", None) == name)

    def _launchable_from(self, source: Any, index: int | None) -> Launchable:
        row = self.row
        request = Request.of(source, row["engine"], None if row["is_baseline"] else row["solver"])
        device = request.find_device(index)
        if device.name != row["device"]:
            raise CannotLaunch(f"This trial ran on {row['device']}, and the device here is {device.name}.")
        workload = next((each for each in request.program.workloads if each.key == row["problem"]), None)
        if workload is None:
            raise CannotLaunch(
                f"{request.program.name} does not have this trial's problem, `{row['problem']}`."
            )
        spaces, is_cold = request.applicable(workload, device), _is_cold(row)
        if row["is_baseline"]:
            return Launchable(request.program, spaces[0], None, is_cold)
        decision = from_config(spaces, row["solver"], solver_config(row), "stored")
        if decision is None:
            raise CannotLaunch(f"{row['solver']} no longer takes this trial's config.")
        return Launchable(request.program, decision.search_space, decision.config, is_cold)


def subjects_of(what: Any, history: Any) -> list[Subject]:
    """A plan's problems, a result's winners, or one trial."""
    if isinstance(what, Plan):
        return _of_plan(what, _store(what.history if history is None else history))
    if isinstance(what, SweepResult):
        if what.best.empty:
            raise Error("No config of this sweep passed, so it has no winner to profile.")
        return [_of_trial(row, history, what) for row in what.best.to_dict("records")]
    if is_tunable(what):
        raise Error(
            f"A {type(what).__name__} has no config yet. Pass wb.plan(...) of it, or a sweep's result."
        )
    if not is_trial(what):
        raise Error(
            f"Expected a plan, a sweep's result, or a trial's row or trial_id, not {type(what).__name__}."
        )
    return [_of_trial(what, history, live_result_of(trial_id_of(what)))]


def is_trial(what: Any) -> bool:
    return (
        isinstance(what, str)
        or hasattr(what, "trial_id")
        or (isinstance(what, Mapping) and "trial_id" in what)
    )


def _of_plan(plan: Plan, history: History | None) -> list[Subject]:
    subjects = []
    for decision in {id(each): each for each in plan.decisions}.values():
        trial = decision.trial if decision.trial and decision.trial["status"] == "ok" else None
        launchable = Launchable(plan.program, decision.search_space, decision.config, _is_cold(trial or {}))
        row = launchable.row
        if trial and not launchable.differences(row | trial):
            row |= trial
        subjects.append(Subject(row, history, launchable))
    if not subjects:
        raise Error("This plan launches nothing: every output of its graph is empty.")
    return subjects


def _of_trial(trial: Any, history: Any, result: SweepResult | None) -> Subject:
    id = trial_id_of(trial)
    if history is None:
        holders = (f for f in swept_folders() if _holds(f, id))
        history = (result.folder or False) if result else next(holders, None)
    store = _store(history)
    rows: Sequence[Row] = result.rows_of(id) if result else []
    if not rows and isinstance(trial, Mapping) and trial.keys() >= set(SCHEMA.names):
        rows = _as_given(trial)
    rows = rows or (store.bundle(trial_id=id).table.to_pylist() if store else [])
    if not rows and not (rows := _as_given(trial)):
        where = f"The history {store.path} has" if store else "There is"
        raise Error(f"{where} no trial {id!r}. Name the history that holds it with history=.")
    return Subject(dict.fromkeys(SCHEMA.names) | rows[0], store, result=result)


def _holds(folder: Path, trial_id: str) -> bool:
    """The user did not name this history, so one that cannot be read must not stop the search."""
    try:
        return len(select(folder, ["trial_id"], {"trial_id": trial_id})) > 0
    except Error:
        return False


def _as_given(trial: Any) -> list[Row]:
    """A row of a frame, whose history is not known. pandas gives NaN for a null."""
    if hasattr(trial, "columns"):
        trial = trial.iloc[0]
    values = dict(trial) if hasattr(trial, "keys") else getattr(trial, "_asdict", dict)()
    if not {"problem", "solver", "config", "engine", "status"} <= values.keys():
        return []
    plain = {name: v.item() if getattr(v, "ndim", 1) == 0 else v for name, v in values.items()}
    row = {name: None if isinstance(v, float) and math.isnan(v) else v for name, v in plain.items()}
    waits = row.get("busy_wait_us")
    return [row | {"busy_wait_us": int(waits) if isinstance(waits, int | float) else None}]


def _store(history: Any) -> History | None:
    if isinstance(history, History) or history is False:
        return history or None
    return History(None if history is True else history)


def _is_cold(row: Row) -> bool:
    return not (row.get("timing_method") or "").startswith("hot")
