"""A sweep's options, checked."""

import math
from dataclasses import dataclass, field
from typing import Any

from workbench.core.errors import Error, positive_number, unknown, whole_number
from workbench.objectives.base import BY_TIME, BaseObjective
from workbench.objectives.registry import find_objective
from workbench.tuning.search.starting import Start
from workbench.tuning.strategies.base import StrategyMaker
from workbench.tuning.strategies.registry import find_strategy, name_of

DEFAULT_BUDGET = 100
DEFAULT_TIMEOUT = 60.0
_CACHE_MODES = ("cold", "hot")


@dataclass(frozen=True)
class Options:
    strategy: StrategyMaker
    seed: int
    budget: float
    seconds: float
    timeout: float
    cache: str
    reuse: bool
    baseline: bool
    resume: Any = None  # True, or what names a run
    objective: BaseObjective = BY_TIME
    start: Start = field(default_factory=Start)

    @staticmethod
    def checked(
        *,
        strategy: Any = "model",
        seed: Any = None,
        budget: Any = None,
        seconds: Any = None,
        timeout: Any = None,
        cache: Any = None,
        reuse: Any = True,
        baseline: Any = True,
        resume: Any = None,
        objective: Any = None,
        start: Any = None,
    ) -> "Options":
        maker, objective = find_strategy(strategy), find_objective(objective)
        if cache is None:
            cache = "hot" if objective.is_back_to_back else "cold"
        if not isinstance(cache, str) or cache not in _CACHE_MODES:
            raise unknown("cache mode", cache, _CACHE_MODES)
        if cache == "cold" and objective.is_back_to_back:
            raise Error(
                f"The objective {objective.name} is measured back to back, with no flush between launches, "
                'so the cache cannot be "cold". Leave that option out.'
            )
        for what, value in (("reuse", reuse), ("baseline", baseline)):
            if value not in (True, False):
                raise Error(f"{what} must be True or False, not {value!r}.")
        unlimited = strategy == "exhaustive" or seconds is not None
        return Options(
            maker,
            0 if seed is None else whole_number("seed", seed),
            (math.inf if unlimited else DEFAULT_BUDGET)
            if budget is None
            else whole_number("budget", budget, 1),
            math.inf if seconds is None else positive_number("seconds", seconds),
            DEFAULT_TIMEOUT if timeout is None else positive_number("timeout", timeout),
            cache,
            bool(reuse),
            bool(baseline),
            None if resume is False else resume,
            objective,
            Start.of(start),
        )

    def to_record(self) -> dict[str, Any]:
        """As the arguments of `checked`."""
        values = {name: value for name, value in vars(self).items() if name not in ("resume", "start")}
        return {name: None if value == math.inf else value for name, value in values.items()} | {
            "strategy": name_of(self.strategy),
            "objective": self.objective.name,
        }
