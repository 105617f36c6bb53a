"""Turns one task's configs into candidates and their rows' columns, and says which stored rows hold."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from workbench.core.errors import Error
from workbench.core.machine import is_machine_failure
from workbench.engines.registry import get_backend
from workbench.history.store.schema import Row
from workbench.history.store.writer import RunWriter
from workbench.objectives.stored import objective_of
from workbench.solvers.implementation import build_record, fingerprint, sources_object
from workbench.solvers.settings import split_busy_wait
from workbench.space.knobs import Config, config_json, config_of
from workbench.tuning.measure.jobs import BASELINE, Assignment, Candidate
from workbench.tuning.search.options import Options
from workbench.tuning.strategies.base import Arm
from workbench.workloads.search_spaces import Task

# Part of every fingerprint: raise it when the method changes, so that old times are not reused.
_METHOD_VERSION = 1


class Candidates:
    """Its configs are those of the search, which have the busy wait in them if that is swept."""

    def __init__(self, task: Task, options: Options, writer: RunWriter, **columns: Any) -> None:
        """`columns` go into every row."""
        self.search_spaces, self.device, self.busy_waits = task.search_spaces, task.device, task.busy_waits
        self.workload, self._options, self._writer = task.workload.with_expected(), options, writer
        self._older_sources: set[str] = set()
        self._usual_busy_wait_us = task.busy_waits.usual_us
        graph = task.program.graph_json()
        named = {"problem_name": task.program.name, "graph_hash": graph and writer.add_object(graph)}
        self.columns: Row = named | columns | self.workload.columns() | self._device_columns()

    @cached_property
    def arms(self) -> list[Arm]:
        waits = self.busy_waits
        return [
            Arm(
                search_space.solver.id,
                waits.widen(search_space.space),
                [*map(waits.widen_config, search_space.guesses)],
            )
            for search_space in self.search_spaces
        ]

    def assignment(self) -> Assignment:
        solvers, options = (search_space.solver for search_space in self.search_spaces), self._options
        return Assignment.of(
            self.workload, solvers, options.cache == "cold", options.timeout, options.objective
        )

    def config_columns(self, arm: int, config: Config) -> Row:
        return {
            "solver": self.search_spaces[arm].solver.id,
            "config": config_json(config),
            "is_baseline": False,
            "is_default": arm == 0 and config in self.arms[0].guesses[:1],
        }

    def describe(self, arm: int, config: Config) -> tuple[Candidate, Row]:
        solver, (own, swept_us) = self.search_spaces[arm].solver, split_busy_wait(config)
        solution = solver.solution(self.workload.problem, self.device, own)
        busy_wait_us = self._usual_busy_wait_us if swept_us is None else swept_us
        candidate = Candidate.of(solver.id, own, busy_wait_us, solution)
        columns = {
            **self.config_columns(arm, config),
            "busy_wait_us": busy_wait_us,
            "workspace_bytes": solution.workspace_for_any_call,
            "source_hash": self._writer.add_object(sources_object(solution.kernels)),
            "build": build_record(solution.kernels),
            "fingerprint": self._fingerprint(solver.id, config_json(config), *solution.fingerprint_parts),
        }
        if not self._options.objective.is_measured:
            candidate = replace(candidate, columns=self.columns | columns)
        return candidate, columns

    def describe_baseline(self) -> tuple[Candidate, Row] | None:
        """None if the workload has no baseline."""
        if (baseline := self.workload.baseline(self.device)) is None:
            return None
        return Candidate.of(BASELINE, {}, self._usual_busy_wait_us, baseline), {
            "solver": baseline.id,
            "config": "{}",
            "is_baseline": True,
            "is_default": False,
            "busy_wait_us": self._usual_busy_wait_us,
            "fingerprint": self._fingerprint(baseline.id, *baseline.fingerprint_parts),
        }

    def is_own(self, row: Row) -> bool:
        return (row["problem"], row["device"]) == (self.workload.key, self.device.name)

    def legal(self, rows: Iterable[Row]) -> Iterator[tuple[int, Config, Row]]:
        """The rows whose configs may be asked for, each with its search space's number."""
        arms = {arm.solver: (number, arm) for number, arm in enumerate(self.arms)}
        for row in rows:
            if row["solver"] in arms and not row["is_baseline"]:
                (number, arm), config = arms[row["solver"]], config_of(row)
                if arm.allows(config):
                    yield number, config, row

    def is_same_build(self, arm: int, config: Config, row: Row) -> bool:
        if self.is_of_older_source(row):
            return False
        with contextlib.suppress(Error):  # it becomes a row if it is asked for
            now = self.describe(arm, config)[1]
            if self.workload.has_one_source and row["source_hash"] not in (None, now["source_hash"]):
                self._older_sources.add(row["source_hash"])
            return bool(now["fingerprint"] == row["fingerprint"])
        return row["fingerprint"] is None

    def is_of_older_source(self, row: Row) -> bool:
        """As far as `is_same_build` has found out. It saves building every config of every earlier edit."""
        return row["source_hash"] in self._older_sources

    def still_holds(self, row: Row) -> bool:
        """Whether a stored verdict would be given again, its fingerprint being equal."""
        if row["status"] == "timeout" and (row["timeout_s"] or 0) < self._options.timeout:
            return False
        if row["status"] == "unsupported":  # what was missing may have been installed
            return False
        if is_machine_failure(row) or self.workload.predates_a_check(row):
            return False
        return bool(row["data_hash"] == self.columns["data_hash"])

    def change_since(self, rows: Iterable[Row]) -> str | None:
        """What keeps new trials from joining a run's earlier ones, if anything does."""
        own = [row for row in rows if self.is_own(row) and row["fingerprint"] and not row["is_baseline"]]
        if other := next((o for o in map(objective_of, own) if o != self.columns["objective"]), None):
            return f"its objective was {other}, and is now {self.columns['objective']}"
        for name in ("timing_method", "compiler"):
            if other := next((row[name] for row in own if row[name] != self.columns[name]), None):
                return f"its {name.replace('_', ' ')} was {other}, and is now {self.columns[name]}"
        if any(row["data_hash"] != self.columns["data_hash"] for row in own):
            return "its inputs or `expect` have changed, as unseeded random ones do"
        if not all(self.is_same_build(*found) for found in self.legal(own)):
            return "its source, flags, launch geometry, tolerance or busy wait has changed"
        return None

    def _device_columns(self) -> Row:
        device, objective = self.device, self._options.objective
        clock = get_backend(device.engine).timing.clock
        return {
            "origin": "measured",
            "engine": device.engine,
            "device": device.name,
            "arch": device.arch,
            # Only a user's kernel may need another than the device's, and that has one search space.
            "compiler": next((each.compiler for each in self.search_spaces), device.compiler),
            "driver": device.driver or None,
            "timing_method": f"{self._options.cache}-{clock}-{_METHOD_VERSION}{objective.method_suffix}",
            "objective": objective.name,
            "timeout_s": self._options.timeout,
        }

    def _fingerprint(self, *parts: object) -> str:
        return fingerprint(self.columns, self.busy_waits.given_us, *parts)
