"""Runs a set's problems on our solvers: one checked, timed config for each, or a sweep."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from workbench.batches.rows import main_problem, traffic, whole_columns
from workbench.batches.settings import Settings
from workbench.batches.verdicts import Collection, Verdict
from workbench.core.errors import Error, LimitError, Unsupported
from workbench.core.machine import is_machine_failure
from workbench.core.units import format_bytes
from workbench.engines.registry import get_backend
from workbench.history.store.lookup import latest_trials
from workbench.history.store.schema import Row
from workbench.plans.choosing import by_heuristic, from_trials
from workbench.problems.listed import ListedProblem
from workbench.solvers.baselines.labels import SUPERSEDED, baseline_label, is_superseded
from workbench.tuning.measure.jobs import failure
from workbench.tuning.search.candidates import Candidates
from workbench.tuning.search.live import LiveStudy
from workbench.tuning.search.loop import search
from workbench.tuning.search.options import Options
from workbench.tuning.search.run import Run
from workbench.tuning.strategies.base import Random
from workbench.tuning.workers.runner import DeviceRunner, SetUpError
from workbench.workloads.base import Workload
from workbench.workloads.search_spaces import Request, Task, without_empty

# For each element, with the CPU's float64 reference. Running out invites the kernel to kill any process.
_REFERENCE_BYTES = 40

# Waits for one part of a problem, and gives where its config came from and the rows that it made.
_Part = Callable[[], tuple[str | None, list[Row]]]


class Collector:
    def __init__(
        self, settings: Settings, options: Options, runner: DeviceRunner, run: Run, collection: Collection
    ) -> None:
        self._settings, self._runner, self._run, self._collection = settings, runner, run, collection
        # A strategy that learns would read the history for hints, which one config has no use for.
        self._options = options if settings.tune else replace(options, strategy=Random)
        self._device, self._hardware = runner.device, get_backend(runner.device.engine).hardware
        self._folder: Path | None = collection.folder
        self._earlier: dict[tuple[str, str], list[Row]] = defaultdict(list)
        self._said_at = time.monotonic()

    def run(self, problems: Sequence[ListedProblem], earlier: Iterable[Row]) -> None:
        """`earlier` holds the rows of the run that this one continues."""
        for row in earlier:
            self._earlier[row["problem"], row["problem_name"]].append(row)
        # Every shape compiles its own kernels, so later problems compile while this one is measured.
        # A re-timing would have to wait behind them, and then set its problem up again.
        ahead = 0 if self._settings.tune or self._options.baseline else 2 * self._runner.width
        pending: deque[Callable[[], None]] = deque()
        for index, listed in enumerate(problems):
            pending.append(partial(self._conclude, index, listed, self._start(listed)))
            if len(pending) > ahead:
                pending.popleft()()
        while pending:
            pending.popleft()()

    def _start(self, listed: ListedProblem) -> list[_Part]:
        if listed.graph is None:
            return [self._skip(listed, listed.reason)]
        try:
            request = Request.of(listed.graph, self._device.engine)
            workloads = [step.workload for step in request.program.steps]
            problems = [workload.problem for workload in workloads]
            tasks = [self._task(request, each, each.problem is main_problem(problems)) for each in workloads]
        except Error as error:
            return [self._skip(listed, error)]
        return [self._recall(task.workload.key, listed.name) or self._measure(task, listed) for task in tasks]

    def _task(self, request: Request, workload: Workload, is_filtered: bool) -> Task:
        problem, search_spaces = workload.problem, without_empty(request.applicable(workload, self._device))
        needed = _REFERENCE_BYTES * sum(spec.size for spec in (*problem.inputs, problem.output))
        if self._hardware.shares_host_memory and needed > self._device.memory:
            raise LimitError(f"Not enough RAM: checking it would take about {format_bytes(needed)}.")
        if allowed := [s for s in search_spaces if not is_filtered or self._settings.allows(s.solver.id)]:
            return Task(request.program, allowed)
        ids = ", ".join(search_space.solver.id for search_space in search_spaces)
        raise Unsupported(f"Skip-impl option hit: the filter leaves none of {ids}.")

    def _skip(self, listed: ListedProblem, reason: object) -> _Part:
        columns = whole_columns(listed)
        return self._recall(columns["problem"], listed.name) or (
            lambda: (None, [self._record_failure(columns, "unsupported", reason)])
        )

    def _recall(self, key: str, name: str) -> _Part | None:
        """None if the resumed run has left something to measure."""
        rows = self._earlier.get((key, name), [])
        ours = [row for row in rows if not row["is_baseline"]]
        if not ours:
            return None
        if self._settings.tune and ours[-1]["solver"] is not None:
            return None  # its sweep goes on from its trials, and ends at once if they fill the budget
        if ours[0]["solver"] is not None and is_machine_failure(ours[0]):
            return None
        baselines = [row for row in rows if row["is_baseline"]]
        if self._options.baseline and ours[0]["status"] == "ok" and ours[0]["sampling"] != "final":
            return None
        rows.remove(ours[0])  # a problem that is listed twice has a row for each time
        rows = [ours[0], *baselines]
        return lambda: (None, [row | {"reused": True} for row in rows])

    def _measure(self, task: Task, listed: ListedProblem) -> _Part:
        run, problem, search_spaces = self._run, task.workload.problem, task.search_spaces
        key, columns = (
            (problem.key, listed.name),
            {"problem_name": listed.name, "weight": float(listed.weight)},
        )
        candidates = Candidates(task, self._options, run.writer, **columns)
        earlier = self._earlier.get(key, []) if self._settings.tune else self._earlier.pop(key, [])
        study = LiveStudy(candidates, self._runner, self._options, self._folder, earlier)
        if self._settings.tune:
            origin = "measured"

            def measure() -> None:
                search(study, self._options, run, math.inf)

        else:
            trials = latest_trials(self._folder, problem.key, self._device.name) if self._folder else []
            decision = from_trials(search_spaces, trials, {}, "stored") or by_heuristic(search_spaces, trials)
            choices = [*study.resumed(), (search_spaces.index(decision.search_space), decision.config)]
            origin, future = decision.origin, study.submit(*choices[0])

            def measure() -> None:
                study.open(run, math.inf)
                study.observe(run.record(run.wait_for(future, math.inf)))
                if self._options.baseline:
                    study.finish(run, math.inf)

        def finish() -> tuple[str, list[Row]]:
            first = len(run.rows)
            try:
                measure()
            except SetUpError as error:
                refusal = ("unsupported", f"Not enough RAM: {str(error).splitlines()[-1]}")
                outcome = refusal if error.is_over_limit else ("crashed", str(error))
                named = {"problem": problem.key, "graph_hash": candidates.columns["graph_hash"]}
                self._record_failure(named | problem.columns() | columns, *outcome)
            return origin, run.rows[first:]

        return finish

    def _record_failure(self, columns: Row, status: str, reason: object) -> Row:
        device = self._device
        where = {"origin": "measured", "engine": device.engine, "device": device.name, "arch": device.arch}
        flags = {"is_baseline": False, "is_default": False}
        return self._run.record(columns | where | flags | failure(status, reason))

    def _conclude(self, index: int, listed: ListedProblem, parts: list[_Part]) -> None:
        self._run.check_stop()
        verdict = _verdict(index, listed, [part() for part in parts])
        # benchdnn leaves its default engine out of a reproducer.
        engine = "" if self._hardware.kind == "cpu" else f"--engine={self._hardware.kind} "
        is_perf, now = self._settings.is_perf, time.monotonic()
        options = f"{f'--mode=F {engine}--cold-cache=all ' if is_perf else engine}--{listed.driver}"
        self._collection.say(verdict.status_line(options, 1e3 * (now - self._said_at)))
        if is_perf and verdict.time_us is not None:
            self._collection.say(verdict.sample_line(options, self._settings.name))
        self._said_at = now
        self._collection.add(verdict)


def _verdict(index: int, listed: ListedProblem, parts: list[tuple[str | None, list[Row]]]) -> Verdict:
    verdict = Verdict(index, listed.name, listed.weight, "PASSED", listed.text)
    if not parts:  # an empty result needs no kernel
        return verdict
    chosen = [min((row for row in rows if not row["is_baseline"]), key=_rank) for _, rows in parts]
    main = max(chosen, key=lambda row: (row["status"] != "ok", row["operation"] != "pointwise", row["flops"]))
    verdict = replace(
        verdict,
        solver=main["solver"],
        origin=parts[chosen.index(main)][0],
        resumed=all(row["reused"] for _, rows in parts for row in rows),
    )
    if main["status"] == "unsupported":
        return replace(verdict, status="SKIPPED", reason=main["message"], origin=None)
    if main["status"] != "ok":
        return replace(verdict, status="FAILED", reason=f"{main['status']}: {main['message']}")
    assert listed.graph
    time_us = sum(row["time_us"] for row in chosen)
    baselines = [next((r for r in reversed(rows) if r["is_baseline"]), None) for _, rows in parts]
    timed = [row for row in baselines if row and row["time_us"]]
    if any(map(is_superseded, timed)):
        verdict = replace(verdict, baseline=SUPERSEDED)
    elif len(timed) == len(parts):
        label = " + ".join(dict.fromkeys(map(baseline_label, timed)))
        verdict = replace(verdict, baseline=label, baseline_us=sum(row["time_us"] for row in timed))
    return replace(
        verdict,
        time_us=time_us,
        gflops=main["flops"] / time_us / 1e3,
        gbw=traffic(listed.graph) / time_us / 1e3,
    )


def _rank(row: Row) -> float:
    return row["time_us"] if row["status"] == "ok" else math.inf
