"""Picks a solver and a config for one problem, without measuring anything."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from workbench.core.errors import Error
from workbench.core.files import digest
from workbench.history.code import build_record, sources_object
from workbench.history.schema import Row
from workbench.history.winners import config_of, ranked
from workbench.solvers.base import Solution
from workbench.solvers.offers import Offer
from workbench.solvers.own.problem import KernelProblem
from workbench.solvers.settings import BUSY_WAIT
from workbench.space.knobs import Config, Knob


@dataclass(frozen=True)
class Decision:
    offer: Offer
    config: Config
    origin: str  # "heuristic", "stored", "measured" or "given"
    trial: Row | None = None

    @cached_property
    def solution(self) -> Solution:
        return self.offer.solver.solution(self.offer.problem, self.offer.device, self.config)

    @property
    def has_same_source(self) -> bool:
        return self.trial is None or self.trial["source_hash"] == digest(
            sources_object(self.solution.kernels)
        )

    @property
    def note(self) -> str | None:
        """Says so when the winner's time was measured with other tools than will now build it."""
        if self.trial is None:
            return None
        changes = [] if self.has_same_source else ["an earlier version of its kernel"]
        if self.trial["compiler"] != self.offer.device.compiler:
            changes.append(f"{self.trial['compiler']}, not {self.offer.device.compiler}")
        if not changes:
            return None
        return f"The winner of `{self.offer.problem}` was measured with {' and '.join(changes)}. retune=True measures again."


def by_heuristic(offers: Sequence[Offer]) -> Decision:
    return Decision(offers[0], offers[0].guesses[0], "given" if offers[0].is_narrowed else "heuristic")


def from_trials(
    offers: Sequence[Offer], trials: Iterable[Row], values: Mapping[str, Sequence[Any]], origin: str
) -> Decision | None:
    """The fastest trial that is legal today and agrees with the user's knobs."""
    by_id = {offer.solver.id: offer for offer in offers}
    for row in ranked(trials):
        offer = by_id.get(row["solver"])
        config = {id: value for id, value in config_of(row).items() if id != BUSY_WAIT}
        if offer and _is_legal(offer, config, values):
            decision = Decision(offer, {knob.id: config[knob.id] for knob in offer.space.knobs}, origin, row)
            if not isinstance(offer.problem, KernelProblem) or _is_this_kernel(decision, row):
                return decision
    return None


def _is_this_kernel(decision: Decision, row: Row) -> bool:
    """Our solvers are checked in every config, but an edited kernel's old verdicts say nothing."""
    return decision.has_same_source and row["build"] == build_record(decision.solution.kernels)


def _is_legal(offer: Offer, config: Config, values: Mapping[str, Sequence[Any]]) -> bool:
    knobs = offer.space.knobs
    if config.keys() != {knob.id for knob in knobs}:
        return False
    if any(id in values and value not in values[id] for id, value in config.items()):
        return False
    if offer.is_tiled:
        return config in map(offer.space.config, offer.space.listing.points)
    takes_tiles = bool(offer.solver.tile_families)
    return all(_allows(knob, config[knob.id], takes_tiles) for knob in knobs) and not offer.space.broken_rule(
        config
    )


def _allows(knob: Knob, value: Any, takes_tiles: bool) -> bool:
    """A value reaches generated source, and a history may come from anywhere."""
    if takes_tiles and knob.type == "int64":  # a tile configuration may go beyond a knob's list
        return type(value) is int and 0 < value < 2**31
    try:
        knob.check(value)
    except Error:
        return False
    return True
