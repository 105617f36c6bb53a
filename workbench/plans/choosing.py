"""Picks a solver and a config for one problem, without measuring anything."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from workbench.core.files import digest
from workbench.core.machine import is_machine_failure
from workbench.history.analysis.upgrades import version_of
from workbench.history.analysis.winners import ranked_versions
from workbench.history.store.schema import Row
from workbench.objectives.stored import TIME
from workbench.solvers.base import Solution
from workbench.solvers.implementation import sources_object
from workbench.solvers.settings import BENCHMARKING, solver_config
from workbench.space.knobs import Config, config_json
from workbench.tuning.search.stored_configs import legal_config, with_gained_knobs
from workbench.workloads.base import ON_OTHER_INPUTS
from workbench.workloads.search_spaces import SearchSpace

Values = Mapping[str, Sequence[Any]]

# These say nothing against a config: the limit, or the machine's load, may have been the cause.
_NO_FAULT = ("ok", "timeout")


@dataclass(frozen=True)
class Decision:
    search_space: SearchSpace
    config: Config
    origin: str  # "heuristic", "stored", "measured", "given" or "saved"
    trial: Row | None = None
    # What the stored winner was checked with, if that rules it out.
    change: str | None = None
    saved_time_us: float | None = None  # of the trial that chose it, before it was saved
    objective: str = TIME  # what the plan was asked to choose by
    other_objectives: tuple[str, ...] = ()  # that have winners, where its own has none

    @cached_property
    def solution(self) -> Solution:
        return self.search_space.solver.solution(
            self.search_space.problem, self.search_space.device, self.config
        )

    @cached_property
    def source_hash(self) -> str:
        return digest(sources_object(self.solution.kernels))

    @property
    def has_same_source(self) -> bool:
        """Whether the trial ran the code that this decision builds."""
        return self.trial is None or self.trial["source_hash"] == self.source_hash

    @property
    def time_us(self) -> float | None:
        return self.trial["time_us"] if self.trial else self.saved_time_us

    @property
    def is_current(self) -> bool:
        """Whether the trial ran this code, built by this compiler."""
        compiler = self.search_space.compiler
        return self.trial is None or (self.trial["compiler"] == compiler and self.has_same_source)

    @property
    def is_known_to_fail(self) -> bool:
        trial = self.trial
        return trial is not None and trial["status"] not in _NO_FAULT and not is_machine_failure(trial)

    @property
    def is_on_other_inputs(self) -> bool:
        return self.trial is not None and ON_OTHER_INPUTS in self.trial

    @property
    def had_weaker_checks(self) -> bool:
        return self.trial is not None and self.search_space.workload.predates_a_check(self.trial)

    @property
    def doubt(self) -> str | None:
        """Why the config may be wrong, though the history might seem to vouch for it."""
        problem = self.search_space.problem
        if self.trial and self.is_known_to_fail:
            status, message = self.trial["status"], self.trial["message"]
            return f"The config for `{problem}` failed its last trial as {status}: {message}"
        if self.is_on_other_inputs:
            return (
                f"The config for `{problem}` was checked only on other input values. Seed the inputs, "
                f"or set {BENCHMARKING} to 1 to check it on these."
            )
        if self.change:
            return (
                f"`{problem}` was tuned with {self.change}, so this plan has an unchecked config and not "
                f"that winner. Set {BENCHMARKING} to 1 to tune again."
            )
        return None

    @property
    def note(self) -> str | None:
        """What a user should know of the trial behind the choice."""
        trial, problem, compiler = self.trial, self.search_space.problem, self.search_space.compiler
        if self.other_objectives and not self.doubt:
            return (
                f"`{problem}` has no winner by {self.objective}, but has by "
                f"{' and '.join(self.other_objectives)}. Pass objective= to choose by another."
            )
        if trial is None or self.doubt:
            return self.doubt
        changes = [] if self.has_same_source else ["an earlier version of its kernel"]
        if self.had_weaker_checks:
            changes.append("an earlier release's weaker checks")
        if trial["compiler"] != compiler:
            changes.append(f"{trial['compiler']}, not {compiler}")
        if not changes:
            return None
        return (
            f"The winner of `{problem}` was measured with {' and '.join(changes)}. retune=True tunes again."
        )


def by_heuristic(search_spaces: Sequence[SearchSpace], trials: Iterable[Row] = ()) -> Decision:
    """The best guess that has not failed here. If all have, the first, with its failed trial."""
    newest = {(row["solver"], config_json(solver_config(row))): row for row in trials}
    origin, failed = "given" if search_spaces[0].is_narrowed else "heuristic", []
    for search_space in search_spaces:
        for config in search_space.guesses:
            tried = Decision(
                search_space, config, origin, newest.get((search_space.solver.id, config_json(config)))
            )
            if not (tried.is_known_to_fail and tried.has_same_source):
                has_passed = tried.trial is not None and tried.trial["status"] == "ok"
                needs_trial = not search_space.workload.trusts_solvers
                return tried if has_passed and needs_trial else Decision(search_space, config, origin)
            failed.append(tried)
    return failed[0]


def from_config(
    search_spaces: Sequence[SearchSpace], solver: str | None, config: Mapping[str, Any], origin: str
) -> Decision | None:
    """A choice from a file, if it is legal today."""
    for each in search_spaces:
        if each.solver.id == solver:
            legal = legal_config(each, with_gained_knobs(each, {"config": config_json(config)}))
            return None if legal is None else Decision(each, legal, origin)
    return None


def from_trials(
    search_spaces: Sequence[SearchSpace], trials: Iterable[Row], values: Values, origin: str
) -> Decision | None:
    """The best stored config that is legal today and agrees with the user's knobs."""
    by_id = {each.solver.id: each for each in search_spaces}
    rows = [with_gained_knobs(by_id[row["solver"]], row) for row in trials if row["solver"] in by_id]

    def decide(row: Row) -> Decision | None:
        config = legal_config(by_id[row["solver"]], row)
        if config is None or any(id in values and value not in values[id] for id, value in config.items()):
            return None
        return Decision(by_id[row["solver"]], config, origin, row)

    # Today's version counts as the newest, even if another machine or release has used the history since.
    is_current: dict[Any, bool] = {}
    for row in rows:
        if version_of(row) not in is_current and row["status"] == "ok" and (decision := decide(row)):
            is_current[version_of(row)] = decision.is_current
    rows.sort(key=lambda row: is_current.get(version_of(row), False))
    doubtful = None
    for decision in filter(None, map(decide, ranked_versions(rows))):
        if not (decision.is_on_other_inputs or decision.had_weaker_checks):
            return decision
        doubtful = doubtful or decision
    return doubtful


def has_tried_all(search_space: SearchSpace, trials: Iterable[Row], values: Values) -> bool:
    """Whether there is a trial of the solver, and of each tiling and legal value that the user listed."""
    tried = [solver_config(row) for row in trials if row["solver"] == search_space.solver.id]
    space, points = search_space.space, search_space.space.listing.points
    if search_space.is_tiled:
        return all(space.config(point) in tried for point in points)
    for position, knob in enumerate(space.knobs):
        legal = {knob.choices[index] for index in points[:, position]} if knob.id in values else set()
        if not legal <= {config.get(knob.id) for config in tried}:
            return False
    return bool(tried)
