"""`wb.sweep`."""

import contextlib
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from workbench.core.errors import Error
from workbench.engines.device import Device
from workbench.graph.graph import Graph
from workbench.history.analysis.runs import hash_of
from workbench.history.history import open_history
from workbench.history.store.run_records import Call, subject_hash
from workbench.history.store.schema import Row
from workbench.history.store.writer import RunWriter
from workbench.objectives.registry import find_objective
from workbench.space.patience import listing_within
from workbench.space.tiles import parse_one_or_many
from workbench.tuning import resuming
from workbench.tuning.measure.energy import check_meter
from workbench.tuning.result import SweepResult, keep_subjects
from workbench.tuning.search.candidates import Candidates
from workbench.tuning.search.claims import claimed
from workbench.tuning.search.live import LiveStudy
from workbench.tuning.search.loop import Study, search
from workbench.tuning.search.options import Options
from workbench.tuning.search.replay import Replay
from workbench.tuning.search.run import Run
from workbench.tuning.workers.children import Stopped
from workbench.tuning.workers.cluster import cluster_runners
from workbench.tuning.workers.runner import DeviceRunner, LocalRunner, start_ahead
from workbench.workloads.registry import is_tunable
from workbench.workloads.search_spaces import Request, Task
from workbench.workloads.user.tunable import Tunable

_SELECTION = ("engine", "device", "solver", "knobs", "tiles")


def sweep(
    subject: Graph | Tunable | Replay,
    *,
    engine: str | None = None,
    device: int | None = None,
    solver: Any = None,
    knobs: Mapping[str, Any] | None = None,
    tiles: Any = None,
    objective: Any = None,
    strategy: Any = None,
    start: Any = None,
    seed: int | None = None,
    budget: int | None = None,
    seconds: float | None = None,
    timeout: float | None = None,
    cache: str | None = None,
    reuse: bool = True,
    baseline: bool | None = None,
    resume: bool | str | SweepResult | None = None,
    history: Any = None,
    label: str | None = None,
    client: Any = None,
    progress: bool = True,
    on_trial: Callable[[Row], object] | None = None,
    stop: threading.Event | None = None,
) -> SweepResult:
    """Compiles, checks and times configs, and stores a row for each. docs/sweeps.md has every option.

    Ctrl-C, or setting `stop`, returns the trials so far, and `resume` continues that run. Unless the run
    had others, the objective is "time", the strategy is "model", the cache is "cold", and a baseline is
    timed. `objective` may also be "sustained", "energy" or a function of the row, and the least wins.
    """
    if not isinstance(label, str | None):
        raise Error(f"label must be text, not {label!r}.")
    if not (on_trial is None or callable(on_trial)):
        raise Error(f"on_trial must be a function of one row, not {on_trial!r}.")
    if not (stop is None or hasattr(stop, "is_set")):
        raise Error(f"stop must be a threading.Event, not {stop!r}.")
    given = {"engine": engine, "device": device, "solver": solver, "knobs": knobs, "tiles": tiles}
    given |= {"strategy": strategy, "seed": seed, "budget": budget, "seconds": seconds, "timeout": timeout}
    given |= {"cache": cache, "baseline": baseline, "objective": objective, "start": start}
    history, resume = resuming.history_for(resume, history), None if resume is False else resume
    if isinstance(subject, Replay):
        for name, value in (given | {"client": client, "resume": resume}).items():
            if name in ("engine", "device", "tiles", "client", "resume", "start") and value is not None:
                raise Error(f"A Replay runs nothing, so it takes no {name}.")
    elif resume is not None and is_tunable(subject) and (store := open_history(history)):
        wanted = None if objective is None else find_objective(objective).name
        resumed = resuming.asked_sweep(store.folder, resume, hash_of(subject), engine, label, wanted)
        if resumed and resumed.record.call.subject == hash_of(subject):
            given, resume = resuming.with_defaults(given, resumed.record), resumed.record.run_id
    engine, device, solver, knobs, tiles = (given.pop(name, None) for name in _SELECTION)
    options = Options.checked(**{k: v for k, v in given.items() if v is not None}, reuse=reuse, resume=resume)
    with Sweeper(options, history, label=label, progress=progress, on_trial=on_trial, stop=stop) as sweeper:
        if isinstance(subject, Replay):
            sweeper.add_replay(subject, solver, knobs)
            return sweeper.run()
        request = Request.of(subject, engine, solver)
        if not request.program.steps:
            raise Error("There is nothing to tune: every output of the graph is empty.")
        for target in sweeper.open_devices(request, device, client):
            catalog = request.catalog(target)
            values = catalog.check(knobs)
            for task in catalog.tasks(values, tiles):
                sweeper.add(task)
        return sweeper.run(
            device=None if device is None else int(device),
            solver=None if solver is None else [each.id for each in request.solvers or ()],
            knobs=values or None,
            tiles=None if tiles is None else list(map(str, parse_one_or_many(tiles))),
        )


class Sweeper:
    """Gathers studies, so that every mistake in the request is found before any of them runs."""

    def __init__(
        self,
        options: Options,
        history: Any,
        *,
        label: str | None = None,
        progress: bool = True,
        on_trial: Callable[[Row], object] | None = None,
        stop: threading.Event | None = None,
        on_summary: Callable[[str], object] | None = None,
    ) -> None:
        """`on_summary` gets each study's summary as it ends."""
        self._on_summary, history = on_summary, resuming.history_for(options.resume, history)
        self._options, self._deadline = options, time.monotonic() + options.seconds
        store = open_history(history)
        self.folder: Path | None = store.folder if store else None
        self._writer = RunWriter(self.folder)
        self._run, self._label = Run(self._writer, stop, on_trial, progress, options.objective), label
        self._runners: dict[Device, DeviceRunner] = {}
        self._measured: list[Candidates] = []
        self._importances: list[float] = []  # of those
        self._replayed: list[Study] = []
        self._resumed: resuming.Resumed | None = None
        self._held = contextlib.ExitStack()

    def __enter__(self) -> "Sweeper":
        self._held.callback(self._options.objective.end_sweep)
        self._held.enter_context(listing_within(self._options.seconds))
        return self

    def __exit__(self, *exception: object) -> None:
        self._held.close()

    @property
    def rows(self) -> list[Row]:
        return self._run.rows

    def open_devices(self, request: Request, index: int | None, client: Any = None) -> list[Device]:
        """This machine's device, or one of each kind that a Dask client's cluster has."""
        if client is None:
            if request.engine and request.program.steps:
                start_ahead(request.engine, request.program.workloads[0], self._options.budget)
            return [request.find_device(index)]
        return [self._hold(runner) for runner in cluster_runners(client, request.engine, index)]

    def add(self, task: Task, *, importance: float = 1, **columns: Any) -> None:
        """`columns` go into each of its rows, and its share of a time limit follows `importance`.

        A device that is not the cluster's is this machine's.
        """
        self._options.objective.check_usable()
        self._importances.append(importance)
        if task.device not in self._runners:
            check_meter(self._options.objective, task.device)
            self._hold(LocalRunner(task.device))
        self._measured.append(Candidates(task, self._options, self._writer, **columns))

    def add_replay(self, replay: Replay, solver: Any, knobs: Any) -> None:
        self._options.objective.check_usable()
        self._replayed += replay.studies(solver, knobs, self._options, self.folder)

    def run(self, **selection: Any) -> SweepResult:
        """If it fails part-way, the error's `result` has the trials so far.

        `selection` is recorded with the options, as arguments of `sweep` that a resumed run takes up.
        """
        self._open(selection)
        is_finished = False
        try:
            try:
                self._search_each()
                is_finished = True
            except (KeyboardInterrupt, Stopped):
                pass
            finally:
                self._writer.close(is_finished=is_finished)
        except Error as error:
            error.result = self._result(interrupted=True)  # type: ignore[attr-defined]
            raise
        return self._result(interrupted=not is_finished)

    def _hold(self, runner: DeviceRunner) -> Device:
        """The runner closes with the sweeper."""
        self._runners[runner.device] = runner
        self._held.callback(runner.close)
        return runner.device

    def _open(self, selection: dict[str, Any]) -> None:
        studies, call = self._measured, Call()
        if studies:
            graphs = {each.columns["graph_hash"] or "" for each in studies}
            call = Call(
                "sweep",
                subject_hash(sorted({each.workload.key for each in studies})),
                sorted({each.device.name for each in studies}),
                self._options.to_record() | {"engine": studies[0].device.engine} | selection,
                graphs.pop() if len(graphs) == 1 else "",
            )
            self._resumed = self._find_resumed(call, studies)
        if self._resumed is None:
            self._writer.open(replace(self._writer.record, label=self._label or None, call=call))
            return
        if self._resumed.record.call.options.get("reuse") is False:
            self._options = replace(self._options, reuse=False)
            call = replace(call, options=call.options | {"reuse": False})
        self._resumed.reopen(self._writer, self._label, call)

    def _find_resumed(self, call: Call, studies: list[Candidates]) -> resuming.Resumed | None:
        folder, resume, label = self.folder, self._options.resume, self._label
        if folder is None:
            return None
        if resume is None:
            return (
                resuming.repeated_sweep(folder, call, label or None, studies) if self._options.reuse else None
            )
        engine, objective = call.options["engine"], call.options["objective"]
        if resumed := resuming.asked_sweep(folder, resume, call.subject, engine, label, objective):
            resumed.check_sweep(call, studies)
        else:
            self._run.note("The history has no unfinished sweep of this, so this one began afresh.")
        return resumed

    def _search_each(self) -> None:
        weights, options = [1.0] * len(self._replayed) + self._importances, self._options
        shares = (weight / sum(weights[index:]) for index, weight in enumerate(weights))
        earlier = self._resumed.rows if self._resumed else []
        for study in self._replayed:
            self._search(study, next(shares))
        for each in self._measured:
            runner = self._runners[each.device]
            with claimed(each.workload.key, each.device, self.folder, options, self._run, self._deadline):
                # Made as its turn comes, to start from the trials and winners of those before it.
                self._search(LiveStudy(each, runner, options, self.folder, earlier), next(shares))

    def _search(self, study: Study, share: float) -> None:
        """The study may take this share of the time that remains."""
        run, now = self._run, time.monotonic()
        first = len(run.rows)
        try:
            search(study, self._options, run, now + (self._deadline - now) * share)
        finally:
            run.end_progress()
            self._writer.flush()  # another sweep may be waiting for these trials
            if self._on_summary:
                self._on_summary(SweepResult(run.rows[first:], {}, [], False).summary())

    def _result(self, interrupted: bool) -> SweepResult:
        rows = self._resumed.with_rest(self.rows, self._writer) if self._resumed else self.rows
        result = SweepResult(rows, self._writer.objects, self._run.notes, interrupted, self._writer)
        return keep_subjects(result, [getattr(each.workload, "subject", None) for each in self._measured])
