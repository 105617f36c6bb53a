"""A study that is measured: it reuses stored trials, sends the rest to a runner, and holds the re-timing."""

import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

from workbench.core.errors import Error
from workbench.engines.registry import get_backend
from workbench.history.analysis.versions import uncontradicted
from workbench.history.store.edits import edits_of, record_forgetting
from workbench.history.store.lookup import latest_trials
from workbench.history.store.schema import Row
from workbench.objectives.stored import objective_of, rank_key, value_of
from workbench.space.knobs import Config, config_json, config_of
from workbench.tuning.measure.jobs import Candidate, Job, Outcome, failure, status_of
from workbench.tuning.measure.sustained import final_seconds
from workbench.tuning.search.candidates import Candidates
from workbench.tuning.search.loop import Study, finished
from workbench.tuning.search.older_winners import illegal_winners, older_winners
from workbench.tuning.search.options import Options
from workbench.tuning.search.priors import with_priors
from workbench.tuning.search.retiming import Retiming
from workbench.tuning.search.run import OutOfTime, Run
from workbench.tuning.workers.runner import DeviceRunner
from workbench.workloads.user.reference_config import (
    passes_in_order,
    reference_config_of,
    shares_reference_config,
)


class LiveStudy(Study):
    def __init__(
        self,
        candidates: Candidates,
        runner: DeviceRunner,
        options: Options,
        history: Path | None,
        earlier: Iterable[Row] = (),
    ) -> None:
        """`earlier` has the trials of the run that is being resumed."""
        self._candidates, self._runner, self._device = candidates, runner, runner.device
        self._workload, self._assignment = candidates.workload, candidates.assignment()
        self._history, self._objective = history, options.objective.name
        self.name = candidates.columns["problem_name"]

        where = (self._workload.key, self._device.name)
        self._earlier = {(r["solver"], r["config"]): r for r in earlier if candidates.is_own(r)}
        stored = uncontradicted(latest_trials(history, *where, None)) if history and options.reuse else []
        # A function ranks what was measured for any objective, so editing it costs no measurement.
        borrowed = [] if options.objective.is_measured else [r for r in stored if not r["is_baseline"]]
        stored = [row for row in stored if objective_of(row) == self._objective]
        stored = [*stored, *self._earlier.values()]
        self._stored = {row["fingerprint"]: row for row in borrowed + stored if candidates.still_holds(row)}
        self._retimed_runs = {row["run_id"] for row in stored if row["sampling"] == "final"}
        self._records = edits_of(history).runs if history and stored else {}
        self.arms = with_priors(candidates.arms, history, *where, options)
        self._submitted: dict[str, Candidate] = {}  # by fingerprint
        self.overlaps_compiles = not get_backend(self._device.engine).hardware.shares_host_cores
        self._passed: list[Row] = []
        self._reference_config: Candidate | None = None
        self._reference_id: str | None = None  # as rows name it
        self._wants_baseline, self._start = options.baseline, options.start
        # A function of the row may drop one config early and not its like. Each wait must be measured.
        is_swept = candidates.busy_waits.is_swept
        self._shares_trials = options.reuse and options.objective.is_measured and not is_swept
        self._pending_baseline: Future[Row] | None = None
        self._baseline: Row | None = None
        if self._workload.needs_reference_config:
            self._recall_reference_config()

    def room(self, pending: int, learns: bool) -> int:
        width = self._runner.width
        if self._workload.needs_reference_config and self._reference_config is None:
            return 0 if pending else 1
        if not self.overlaps_compiles:
            # Compiling and timing take turns, so work goes in batches. The first row waits for one compile.
            return 0 if pending else max(width, 4 if self._submitted else 1)
        # Enough to keep every core compiling while the worker starts, or others are measured.
        free = (max(width + min(width // 2, 8), 8) if learns else 16 * width) - pending
        return free if free >= 4 else 0

    def resumed(self) -> list[tuple[int, Config]]:
        return [(arm, config) for arm, config, _ in self._candidates.legal(self._earlier.values())]

    def older_winners(self, run: Run) -> list[tuple[int, Config]]:
        candidates, history = self._candidates, self._history
        if history is None or (self._workload.needs_reference_config and self._reference_config is None):
            return []  # the default config must run first, to become the reference config
        trials = latest_trials(history, self._workload.key, self._device.name, self._objective)
        # `winners()` and reports read only the history, which cannot know a solver's rules.
        if illegal := illegal_winners(candidates.search_spaces, trials):
            record_forgetting(history, [row["trial_id"] for row in illegal])
            run.note(f"The stored winner {illegal[0]['config']} is no longer legal, so it was forgotten.")
        winners = older_winners(candidates.search_spaces, trials)
        return [(arm, candidates.busy_waits.widen_config(config)) for arm, config in winners]

    def starting(self, run: Run) -> list[tuple[int, Config]]:
        configs, notes = self._start.configs(self._workload.key, self.arms)
        for note in notes:
            run.note(note)
        if configs and self._workload.needs_reference_config:  # they are checked against the default config
            return [*((0, default) for default in self.arms[0].guesses[:1]), *configs]
        return configs

    def stored(self) -> list[tuple[int, Config]]:
        known = sorted(self._reusable(), key=lambda found: rank_key(found[2]))
        return [(arm, config) for arm, config, _ in known]

    def submit(self, arm: int, config: Config) -> Future[Row]:
        try:
            candidate, columns = self._candidates.describe(arm, config)
        except Error as error:  # such as a grid that is not a whole number for this config
            refusal = failure(status_of(error) or "invalid", error)
            return finished(self._new_row(self._candidates.config_columns(arm, config)) | refusal)
        self._submitted[columns["fingerprint"]] = candidate
        if stored := self._stored.get(columns["fingerprint"]):
            kept = stored | {"reused": True} if self._is_valued(stored) else self._borrowed(stored, columns)
            return finished(kept | {"is_default": columns["is_default"]})
        if self._reference_config or not self._workload.needs_reference_config:  # or it could not be checked
            self._submit_baseline(is_measuring=True)
        if self._workload.needs_reference_config:
            columns |= self._workload.columns(
                self._reference_id if self._reference_config else columns["config"]
            )
        return self._measure(replace(self._job(candidate), may_share=self._shares_trials), columns)

    def open(self, run: Run, deadline: float) -> None:
        if self._pending_baseline:
            self._baseline = run.record(run.wait_for(self._pending_baseline, deadline))
            self._pending_baseline = None
            if self._baseline["status"] != "ok":
                run.note(f"There is no baseline time. {self._baseline['message']}")

    def observe(self, row: Row) -> None:
        if row["status"] == "ok":
            self._passed.append(row)
            self._assignment.leader.report(value_of(row))
            if self._workload.needs_reference_config and self._reference_config is None:
                self._reference_config, self._reference_id = (
                    self._submitted[row["fingerprint"]],
                    reference_config_of(row),
                )

    def finish(self, run: Run, deadline: float) -> None:
        if self._reference_config:
            run.note(
                "With no `expect`, configs were checked against the first that ran "
                f"({config_json(self._reference_config.config)}). "
                "They agree with it, but it may itself be wrong."
            )
        if count := sum(bool(row["same_as"]) for row in self._passed):
            run.note(
                f"{count} of {len(self._passed)} passing configs have the same code and launches as another, "
                "and share its trial. `same_as` names it."
            )
        self._submit_baseline(is_measuring=False)
        self.open(run, deadline)
        baselines = [row for row in [self._baseline] if row and row["status"] == "ok"]
        if not self._passed or self._is_decided(baselines):
            return

        def measure(rows: Sequence[Row]) -> list[Outcome]:
            seconds = final_seconds(get_backend(self._device.engine).timing, len(rows))
            if run.objective.is_back_to_back and time.monotonic() + seconds > deadline:
                # The worker would otherwise spend the next problem's time on it.
                raise OutOfTime
            job = Job(
                [self._submitted[row["fingerprint"]] for row in rows],
                True,
                reference_config=self._reference_config,
            )
            return run.wait_for(self._runner.submit(self._assignment, job), deadline)

        def retime(row: Row) -> Outcome:
            job = self._job(self._submitted[row["fingerprint"]])
            return run.wait_for(self._runner.submit(self._assignment, job), deadline)[0]

        retiming = Retiming(
            run, measure, retime, lambda row: row["run_id"] != run.id and self._is_settled(row)
        )
        retiming.hold(self._passed, baselines)

    def _job(self, candidate: Candidate) -> Job:
        # When waiting is what is swept, a slow kernel's host latency is wanted as much as a fast one's.
        drops_losers = not self._candidates.busy_waits.is_swept
        return Job([candidate], drops_losers=drops_losers, reference_config=self._reference_config)

    def _is_valued(self, row: Row) -> bool:
        """Whether a stored trial has its value under this objective, if it should have one."""
        has_value = row["status"] != "ok" or value_of(row) is not None or row["objective_value"] is not None
        return objective_of(row) == self._objective and has_value

    def _borrowed(self, stored: Row, columns: Row) -> Row:
        """A new trial with a stored one's measurements. It has been through no re-timing of this run."""
        own = self._new_row(columns)
        copy = stored | {name: own[name] for name in ("problem_name", "graph_hash", "retries")}
        return copy | {
            "borrowed": True,
            "sampling": "borrowed" if stored["sampling"] == "final" else stored["sampling"],
        }

    def _is_settled(self, row: Row) -> bool:
        """Whether the run that stored it has had its say on this problem."""
        record = self._records.get(row["run_id"])
        return row["run_id"] in self._retimed_runs or bool(record and record.finished)

    def _is_decided(self, baselines: list[Row]) -> bool:
        """Whether everything was reused, and its leader has been through a re-timing."""
        leader = min(self._passed, key=rank_key)
        is_resumed = (leader["solver"], leader["config"]) in self._earlier
        was_retimed = all(
            row["sampling"] == "final" if is_resumed else row["run_id"] in self._retimed_runs
            for row in (leader, *baselines)
        )
        return was_retimed and all(row["reused"] for row in (*self._passed, *baselines))

    def _reusable(self) -> Iterator[tuple[int, Config, Row]]:
        """The stored rows that this study could ask for, oldest first."""
        rows = itertools.filterfalse(self._candidates.is_of_older_source, self._stored.values())
        legal = self._candidates.legal(filter(self._is_valued, rows))
        return (found for found in legal if self._candidates.is_same_build(*found))

    def _recall_reference_config(self) -> None:
        """Stored verdicts must share a reference config, which may lie outside the narrowed space."""
        candidates = self._candidates
        space = self._workload.space(candidates.search_spaces[0].solver, self._device)
        passes = passes_in_order(self._stored.values(), space)
        passed = next((row for row in passes if candidates.is_same_build(0, config_of(row), row)), None)
        if passed:
            self._reference_config, self._reference_id = (
                candidates.describe(0, config_of(passed))[0],
                reference_config_of(passed),
            )
        self._stored = {key: row for key, row in self._stored.items() if shares_reference_config(row, passed)}

    def _submit_baseline(self, is_measuring: bool) -> None:
        """It is measured whenever anything else is, unless it still awaits the re-timing of a stopped run."""
        described = self._candidates.describe_baseline() if self._wants_baseline else None
        self._wants_baseline = False
        if described is None:
            return
        candidate, columns = described
        self._submitted[columns["fingerprint"]] = candidate
        stored = self._stored.get(columns["fingerprint"])
        if stored and (not is_measuring or stored in self._earlier.values() or not self._is_settled(stored)):
            self._pending_baseline = finished(stored | {"reused": True})
        elif is_measuring or self._passed:
            if self._reference_config:
                columns |= self._workload.columns(self._reference_id)
            self._pending_baseline = self._measure(replace(self._job(candidate), drops_losers=False), columns)

    def _new_row(self, columns: Row) -> Row:
        """`retries` is the trial of a resumed run that this one takes the place of."""
        if columns["is_baseline"]:  # its solver is known only once it has run
            retried = next((row for row in self._earlier.values() if row["is_baseline"]), None)
        else:
            retried = self._earlier.get((columns["solver"], columns["config"]))
        return self._candidates.columns | columns | {"retries": retried}

    def _measure(self, job: Job, columns: Row) -> Future[Row]:
        outcomes, row = self._runner.submit(self._assignment, job), Future[Row]()

        def deliver(done: Future[list[Outcome]]) -> None:
            if not done.cancelled() and row.set_running_or_notify_cancel():
                if error := done.exception():
                    row.set_exception(error)
                else:
                    row.set_result(self._new_row(columns) | done.result()[0])

        outcomes.add_done_callback(deliver)
        row.add_done_callback(lambda _: outcomes.cancel())
        return row
