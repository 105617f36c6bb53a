"""A contest that is measured: it reuses stored trials, sends the rest to a station, and holds the final."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from workbench.core.errors import Error
from workbench.core.files import digest
from workbench.graph.problem import Problem
from workbench.history.code import build_record, sources_object
from workbench.history.lookup import latest_trials
from workbench.history.schema import Row
from workbench.history.winners import config_of, nearby_winners
from workbench.history.writer import RunWriter
from workbench.solvers.baselines import baseline_id
from workbench.solvers.offers import Offer
from workbench.solvers.own.problem import KernelProblem
from workbench.solvers.settings import BUSY_WAIT, general_knobs
from workbench.space.knobs import Config, config_json
from workbench.tuning.jobs import Assignment, Candidate, Job, Outcome, failure, status_of
from workbench.tuning.options import Options
from workbench.tuning.run import Run
from workbench.tuning.search import Contest, finished
from workbench.tuning.station import Station
from workbench.tuning.strategies import Arm

_FINALISTS = 5
_FINALIST_RATIO = 1.1
_MOST_FINALS = 4
# Part of every fingerprint: raise it when the method changes, so that old times are not reused.
_METHOD_VERSION = 1
_NO_TIME = dict.fromkeys(
    ("time_us", "samples_us", "spread", "sampling", "max_error", "host_latency_us", "cpu_share")
)


class LiveContest(Contest):
    def __init__(
        self,
        offers: Sequence[Offer],
        station: Station,
        options: Options,
        writer: RunWriter,
        history: Path | None,
        busy_wait_us: int | None,
        columns: Row,
    ) -> None:
        """`busy_wait_us` is the user's one value for that knob, and `columns` go into every row."""
        self._offers, self._station, self._options, self._writer = offers, station, options, writer
        self._problem, self._device = problem, device = offers[0].problem, station.device
        self._given_busy_wait = busy_wait_us
        self._busy_wait = int(general_knobs()[BUSY_WAIT].default) if busy_wait_us is None else busy_wait_us
        solvers = {offer.solver.id: offer.solver for offer in offers}
        self._assignment = Assignment(problem, solvers, options.cache == "cold", options.timeout)
        self._needs_witness = isinstance(problem, KernelProblem) and problem.expected is None
        self._columns = columns | self._common_columns()
        self.name = columns["problem_name"]

        stored = latest_trials(history, problem.key, device.name) if history and options.reuse else []
        self._stored = {row["fingerprint"]: row for row in stored if self._still_holds(row)}
        hints = (
            nearby_winners(history, problem.key, device.name) if history and options.strategy.learns else []
        )
        self.arms = [
            Arm(
                o.solver.id,
                o.space,
                o.guesses,
                [config_of(row) for row in hints if row["solver"] == o.solver.id],
            )
            for o in offers
        ]
        self._candidates: dict[str, Candidate] = {}  # by fingerprint
        self._passed: list[Row] = []
        self._leader_us: float | None = None
        self._witness: Candidate | None = None
        self._wants_baseline = options.baseline and isinstance(problem, Problem)
        self._pending_baseline: Future[Row] | None = None
        self._baseline: Row | None = None
        if self._needs_witness:
            self._recall_witness()

    def room(self, pending: int, learns: bool) -> int:
        width = self._station.width
        if self._needs_witness and self._witness is None:
            return 0 if pending else 1
        if self._device.engine == "cpu":  # compiling and timing take turns, so work goes in batches
            return 0 if pending else max(width, 4)
        # Enough to keep every core compiling while the worker starts, or the oldest is measured.
        free = (max(width, 4) + 4 if learns else 16 * width) - pending
        return free if free >= 4 else 0

    def stored(self) -> list[tuple[int, Config]]:
        known = sorted(self._reusable(), key=lambda found: found[2]["time_us"] or float("inf"))
        return [(arm, config) for arm, config, _ in known]

    def submit(self, arm: int, config: Config) -> Future[Row]:
        try:
            candidate, columns = self._describe(arm, config)
        except Error as error:  # such as a grid that is not a whole number for this config
            refusal = failure(status_of(error) or "invalid", error)
            return finished(self._columns | self._config_columns(arm, config) | refusal)
        self._candidates[columns["fingerprint"]] = candidate
        if stored := self._stored.get(columns["fingerprint"]):
            return finished(stored | {"reused": True, "is_default": columns["is_default"]})
        self._submit_baseline(may_reuse=False)
        # When waiting is what is swept, a slow kernel's host latency is wanted as much as a fast one's.
        drops_losers = BUSY_WAIT not in config
        job = Job([candidate], leader_us=self._leader_us, drops_losers=drops_losers, witness=self._witness)
        return self._measure(job, columns)

    def open(self, run: Run, deadline: float) -> None:
        if self._pending_baseline:
            self._baseline = run.record(run.wait_for(self._pending_baseline, deadline))
            self._pending_baseline = None
            if self._baseline["status"] != "ok":
                run.note(f"There is no baseline time. {self._baseline['message']}")

    def observe(self, row: Row) -> None:
        if row["status"] == "ok":
            self._passed.append(row)
            self._leader_us = min(row["time_us"], self._leader_us or row["time_us"])
            if self._needs_witness and self._witness is None:
                self._witness = self._candidates[row["fingerprint"]]

    def finish(self, run: Run, deadline: float) -> None:
        """The fastest of many noisy times is biased low, so the leaders and baseline are timed afresh."""
        if self._witness:
            run.note(
                "With no `expect`, configs were checked against the first that ran "
                f"({config_json(self._witness.config)}). They agree with it, but it may itself be wrong."
            )
        self._submit_baseline(may_reuse=True)
        self.open(run, deadline)
        fresh = [row for row in self._passed if not row["reused"]]
        baselines = [row for row in [self._baseline] if row and row["status"] == "ok" and not row["reused"]]
        finalists: list[Row] = []
        # A config outside the final may then look fastest, by its own biased time. It joins the next final.
        for _ in range(_MOST_FINALS):
            fresh.sort(key=lambda row: row["time_us"])
            if not fresh or fresh[0]["sampling"] == "final":
                break
            close = [row for row in fresh if row["time_us"] <= _FINALIST_RATIO * fresh[0]["time_us"]]
            waiting = [row for row in close if row["sampling"] != "final"]
            finalists += [row for rank, row in enumerate(waiting) if rank < _FINALISTS or row["is_default"]]
            rows = finalists + baselines
            outcomes = self._final(rows, run, deadline)
            if outcomes[0]["status"] == "ok":
                for row, outcome in zip(rows, outcomes, strict=True):
                    run.revise(row, outcome)
            elif self._disqualify(rows, outcomes[0], run, deadline):
                fresh, baselines = ([r for r in group if r["status"] == "ok"] for group in (fresh, baselines))
                finalists = [row for row in finalists if row["sampling"] == "final"]
            else:
                run.note(f"A finalist failed once, so do not trust the winner: {outcomes[0]['message']}")
                break

    def _final(self, rows: Sequence[Row], run: Run, deadline: float) -> list[Outcome]:
        candidates = [self._candidates[row["fingerprint"]] for row in rows]
        job = Job(candidates, is_final=True, witness=self._witness)
        return run.wait_for(self._station.submit(self._assignment, job), deadline)

    def _disqualify(self, rows: Sequence[Row], failed: Outcome, run: Run, deadline: float) -> bool:
        """A final fails as a whole, so each entrant runs alone. False if none of them fails again."""
        for row in rows:
            outcome = failed if len(rows) == 1 else self._final([row], run, deadline)[0]
            if outcome["status"] != "ok":
                message = f"It passed once, then failed in the final. {outcome['message']}"
                run.revise(row, _NO_TIME | outcome | {"message": message})
        return any(row["status"] != "ok" for row in rows)

    def _reusable(self) -> Iterator[tuple[int, Config, Row]]:
        """The stored rows that this contest could ask for, oldest first."""
        numbers = {arm.solver: number for number, arm in enumerate(self.arms)}
        for row in self._stored.values():
            arm, config = numbers.get(row["solver"]), config_of(row)
            if arm is not None and self.arms[arm].allows(config):
                with contextlib.suppress(Error):  # it becomes a row if it is asked for
                    if self._describe(arm, config)[1]["fingerprint"] == row["fingerprint"]:
                        yield arm, config, row

    def _recall_witness(self) -> None:
        """Stored verdicts hold only against a config that agreed with their own witness."""
        for arm, config, row in self._reusable():
            if row["status"] == "ok":
                self._witness = self._describe(arm, config)[0]
                return
        self._stored = {key: row for key, row in self._stored.items() if row["status"] != "wrong"}

    def _common_columns(self) -> Row:
        problem, device = self._problem, self._device
        is_own = isinstance(problem, KernelProblem)
        clock = "events" if device.engine == "cuda" else "wall"
        return problem.columns() | {
            "origin": "measured",
            "problem": problem.key,
            "engine": device.engine,
            "device": device.name,
            "arch": device.arch,
            "compiler": device.compiler,
            "driver": device.driver or None,
            "timing_method": f"{self._options.cache}-{clock}-{_METHOD_VERSION}",
            "timeout_s": self._options.timeout,
            "check": "first config" if self._needs_witness else "expect" if is_own else "reference",
            "data_hash": problem.data_hash if isinstance(problem, KernelProblem) else None,
        }

    def _still_holds(self, row: Row) -> bool:
        """Whether a stored verdict would be given again, its fingerprint being equal."""
        if row["status"] == "timeout" and (row["timeout_s"] or 0) < self._options.timeout:
            return False
        if row["status"] == "unsupported":  # what was missing may have been installed
            return False
        if row["data_hash"] == self._columns["data_hash"]:
            return True
        # Other data, as an unseeded script makes each time, leaves a time valid; another `expect` does not.
        has_same_inputs = str(row["data_hash"]).split(":")[0] == str(self._columns["data_hash"]).split(":")[0]
        return row["status"] != "wrong" and not (has_same_inputs and row["status"] == "ok")

    def _fingerprint(self, *parts: Any) -> str:
        context = [self._columns[name] for name in ("problem", "device", "arch", "compiler", "timing_method")]
        return digest(json.dumps([*context, self._given_busy_wait, *parts]))

    def _config_columns(self, arm: int, config: Config) -> Row:
        return {
            "solver": self.arms[arm].solver,
            "config": config_json(config),
            "is_baseline": False,
            "is_default": arm == 0 and config in self.arms[0].guesses[:1],
        }

    def _describe(self, arm: int, config: Config) -> tuple[Candidate, Row]:
        solver = self._offers[arm].solver
        own = {id: value for id, value in config.items() if id != BUSY_WAIT}
        solution = solver.solution(self._problem, self._device, own)
        candidate = Candidate(solver.id, own, solution.kernels, config.get(BUSY_WAIT, self._busy_wait))
        keys = [kernel.key for kernel in solution.kernels]
        return candidate, {
            **self._config_columns(arm, config),
            "busy_wait_us": candidate.busy_wait_us,
            "workspace_bytes": solution.workspace_for_any_call,
            "source_hash": self._writer.add_object(sources_object(solution.kernels)),
            "build": build_record(solution.kernels),
            "fingerprint": self._fingerprint(solver.id, config_json(config), keys, solution.identity),
        }

    def _submit_baseline(self, may_reuse: bool) -> None:
        """It is measured whenever anything else is, so that the two are from one sitting."""
        if not self._wants_baseline:
            return
        assert isinstance(self._problem, Problem)
        self._wants_baseline, id = False, baseline_id(self._problem, self._device)
        fingerprint = self._fingerprint(id)
        self._candidates[fingerprint] = candidate = Candidate(None, {}, (), self._busy_wait)
        if may_reuse and fingerprint in self._stored:
            self._pending_baseline = finished(self._stored[fingerprint] | {"reused": True})
        elif not may_reuse or self._passed:
            columns = {"solver": id, "config": "{}", "is_baseline": True, "is_default": False}
            columns |= {"fingerprint": fingerprint, "busy_wait_us": self._busy_wait}
            self._pending_baseline = self._measure(Job([candidate]), columns)

    def _measure(self, job: Job, columns: Row) -> Future[Row]:
        outcomes, row = self._station.submit(self._assignment, job), Future[Row]()

        def deliver(done: Future[list[Outcome]]) -> None:
            if not done.cancelled() and row.set_running_or_notify_cancel():
                if error := done.exception():
                    row.set_exception(error)
                else:
                    row.set_result(self._columns | columns | done.result()[0])

        outcomes.add_done_callback(deliver)
        row.add_done_callback(lambda _: outcomes.cancel())
        return row
