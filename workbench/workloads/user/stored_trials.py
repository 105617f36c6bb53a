"""Which stored trials say something about a user's kernel or function as it is now."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property

from workbench.core.errors import Error
from workbench.core.files import digest
from workbench.engines.device import Device
from workbench.solvers.implementation import build_record, fingerprint, sources_object
from workbench.solvers.settings import solver_config
from workbench.workloads.base import ON_OTHER_INPUTS, Row
from workbench.workloads.user.problem import UserProblem
from workbench.workloads.user.reference_config import passes_in_order, shares_reference_config
from workbench.workloads.user.solver import UserSolver
from workbench.workloads.user.terms import Terms


class UserTrials:
    """`rows` are those that count. One that differs only in its input values is marked ON_OTHER_INPUTS."""

    def __init__(
        self,
        problem: UserProblem,
        solver: UserSolver,
        device: Device,
        trials: Iterable[Row],
        with_expected: Callable[[], UserProblem],
    ) -> None:
        """`with_expected` calls any `expect` function, so it is used only for a trial on the same inputs."""
        self._problem, self._solver, self._device = problem, solver, device
        self._with_expected = with_expected
        self.change: str | None = None  # what the newest passed trial of this code that does not count had
        self._source_hash: str | None = None  # known once a config has been solved
        rows = []
        for row in trials:
            if row["fingerprint"] is None and row["status"] != "ok":  # refused before it had any code
                rows.append(row)
            elif row["solver"] == solver.id and self._source_hash in (None, row["source_hash"]):
                rows += self._counted(row)
        if self._problem.needs_reference_config:
            rows = self._with_one_reference_config(rows)
        # A pass on other inputs must not hide a config's verdict on these.
        settled = {row["config"] for row in rows if not row.get(ON_OTHER_INPUTS)}
        self.rows = [
            row
            for row in rows
            if not (row.get(ON_OTHER_INPUTS) and row["status"] == "ok" and row["config"] in settled)
        ]

    def _with_one_reference_config(self, rows: list[Row]) -> list[Row]:
        """A row that was checked by an `expect`, since removed, needs none."""
        space = self._solver.space(self._problem, self._device)
        passed = next(passes_in_order([row for row in rows if not _had_expect(row)], space), None)
        return [row for row in rows if _had_expect(row) or shares_reference_config(row, passed)]

    def _counted(self, row: Row) -> list[Row]:
        try:
            config = {knob.id: knob.check(solver_config(row).get(knob.id)) for knob in self._solver.knobs}
            solution = self._solver.solution(self._problem, self._device, config)
        except Error:
            return []
        self._source_hash = self._source_hash or digest(sources_object(solution.kernels))
        if (row["source_hash"], row["build"]) != (self._source_hash, build_record(solution.kernels)):
            return []

        def were_used(terms: Terms) -> bool:
            then = self._solver.solution(self._problem.under(terms), self._device, config)
            parts = (self._solver.id, row["config"], *then.fingerprint_parts)
            return any(
                fingerprint(row, wait, *parts) == row["fingerprint"] for wait in (None, row["busy_wait_us"])
            )

        terms = next(filter(were_used, self._possible_terms(row)), None)
        change = self._difference(row, terms) if terms else "another launch geometry or check"
        if change is None:
            return [row if self._has_same_inputs(row) else row | {ON_OTHER_INPUTS: True}]
        if row["status"] == "ok":
            self.change = change
        return []

    def _possible_terms(self, row: Row) -> Iterator[Terms]:
        """An old row holds its terms only in its fingerprint, so they are guessed and tried against that."""
        if stored := Terms.from_json(row.get("check_terms")):
            yield stored
            return
        problem = self._problem
        constants = (
            problem.terms.constants if self._has_same_inputs(row) else problem.terms.constants and "unknown"
        )
        usual = replace(problem.terms, has_expect=_had_expect(row), constants=constants, verify=None)
        for checked in (problem.checked, problem.poisoned, problem.writable, *zip(problem.writable)):
            yield replace(usual, checked=checked)
        if problem.has_expect and self._has_same_inputs(row):
            yield replace(usual, checked=self._evaluated.checked)

    def _difference(self, row: Row, then: Terms) -> str | None:
        """What keeps the row's verdict from holding, apart from the values of the inputs."""
        problem, now = self._problem, self._problem.terms
        if then.constants != now.constants:
            return "other constants"
        if then.poisoned != now.poisoned:
            return "other `outputs`"
        if (then.makers, then.flags) != (now.makers, now.flags):
            return "other functions for its arguments, flags or `expect`"
        if row["status"] not in ("ok", "wrong"):
            return None
        if then.verify != now.verify:
            return "another `verify`" if then.verify else "no `verify`"
        # A pass holds under a looser tolerance, and a failure under a tighter one.
        if not (then.is_as_tight_as(now) if row["status"] == "ok" else now.is_as_tight_as(then)):
            return "a looser tolerance"
        if now.has_expect and self._has_same_inputs(row):
            is_same = row["data_hash"] == self._evaluated.data_hash and then.checks_as(self._evaluated.terms)
        elif now.has_expect:
            is_same = then.has_expect and set(then.checked) >= set(problem.expected or problem.poisoned)
        else:
            is_same = then.has_expect or then.checks_as(now)
        return None if is_same else "another `expect`"

    def _has_same_inputs(self, row: Row) -> bool:
        return str(row["data_hash"]).partition(":")[0] == self._problem.data_hash.partition(":")[0]

    @cached_property
    def _evaluated(self) -> UserProblem:
        return self._problem if self._problem.expected else self._with_expected()


def _had_expect(row: Row) -> bool:
    return "expect" in str(row["check"]).split()
