"""How many configs a sweep may try, why not the others, how long it should take, and how far it has got."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from workbench.engines.registry import get_backend
from workbench.history.store.lookup import latest_trials
from workbench.history.text import counted
from workbench.objectives.stored import TIME
from workbench.space.rules import Rule
from workbench.space.space import Space
from workbench.workloads.search_spaces import SearchSpace

# A larger product of knob values is sampled. A rule that is a function costs a call for each point.
_MOST_TESTED = {True: 1 << 18, False: 1 << 13}
_SECONDS_PER_RULE = 0.5
_FEWEST_TIMED = 4
_CALLS_PER_TRIAL = 8


def legal_count(search_spaces: Sequence[SearchSpace]) -> int:
    return sum(len(search_space.space) for search_space in search_spaces)


def is_estimate(search_spaces: Sequence[SearchSpace]) -> bool:
    return not all(search_space.space.listing.is_complete for search_space in search_spaces)


def exclusions(space: Space) -> tuple[dict[Rule, int], bool]:
    """How many combinations each rule is the first to break, and whether those counts are exact."""
    total, most = math.prod(space.radices), _MOST_TESTED[all(rule.is_expression for rule in space.rules)]
    if total <= most:
        points = np.indices(space.radices).reshape(len(space.radices), total).T
    else:
        points = np.random.default_rng(0).integers(space.radices, size=(most, len(space.radices)))
    tested, counts, is_exact = float(len(points)), {}, total <= most
    for rule in space.rules:
        legal, share = Space(space.knobs, [rule], space.constants).legal_within(points, _SECONDS_PER_RULE)
        tested, is_exact = tested * share, is_exact and share == 1
        if broken := round(len(points) * share) - int(legal.sum()):
            counts[rule] = int(broken * total / tested)
        points = points[legal]
    return counts, is_exact


def seconds_per_trial(
    search_space: SearchSpace, history: Path | None, objective: str = TIME
) -> tuple[float, bool]:
    """The pace of the problem's latest sweep on this device, and True; or else a guess, and False."""
    runs: dict[str, list[Any]] = {}
    for row in (
        latest_trials(history, search_space.problem.key, search_space.device.name, objective)
        if history
        else []
    ):
        runs.setdefault(row["run_id"], []).append(row["timestamp"])
    for times in reversed(runs.values()):
        if len(times) >= _FEWEST_TIMED:
            return (max(times) - min(times)).total_seconds() / (len(times) - 1), True
    scale, flops = (
        get_backend(search_space.device.engine).scale,
        search_space.problem.columns().get("flops") or 0,
    )
    return scale.trial_overhead_s + _CALLS_PER_TRIAL * flops / scale.typical_flops, False


def format_duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{max(seconds, 1):.0f} s"


def tally(
    rows: Sequence[Mapping[str, Any]], planned: int = 0, resumed: str | None = None
) -> tuple[str, float]:
    """The progress in words, and the share that is done.

    `planned` is 0 if it is not known. `resumed` is the id of the run that these rows continue.
    """
    trials = [row for row in rows if not row["is_baseline"]]
    stored = [row["run_id"] for row in trials if row["reused"]]
    counts = {
        "from before it stopped": stored.count(resumed),
        "reused": len(stored) - stored.count(resumed),
        "failed": sum(row["status"] != "ok" for row in trials),
    }
    words = "".join(f", {count:,} {word}" for word, count in counts.items() if count)
    if not planned:
        return f"{counted(len(trials), 'trial')}{words}", 0.0
    return f"{len(trials):,} of {max(planned, len(trials)):,} trials{words}", len(trials) / planned
