"""Gives a search's arms what the history knows of nearby shapes and other cards."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from workbench.history.analysis.related import related_searches
from workbench.objectives.stored import best_of, value_of
from workbench.space.knobs import config_of
from workbench.tuning.search.options import Options
from workbench.tuning.strategies.base import Arm
from workbench.tuning.strategies.registry import may_learn


def with_priors(
    arms: Sequence[Arm], history: Path | None, problem: str, device: str, options: Options
) -> list[Arm]:
    if history is None or not may_learn(options.strategy):
        return list(arms)
    searches = related_searches(
        history, problem, device, {arm.solver for arm in arms}, options.objective.name
    )
    winners = [row for row in map(best_of, searches) if row]

    def informed(arm: Arm) -> Arm:
        priors = [
            [(config_of(row), value_of(row)) for row in rows if row["solver"] == arm.solver]
            for rows in searches
        ]
        hints = [config_of(row) for row in winners if row["solver"] == arm.solver]
        return replace(arm, hints=hints, priors=[prior for prior in priors if prior])

    return list(map(informed, arms))
