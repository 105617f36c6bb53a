"""A sweep's options, checked."""

import math
from dataclasses import dataclass
from typing import Any

from workbench.core.errors import Error, positive_number, unknown, whole_number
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

    @staticmethod
    def checked(
        *,
        strategy: Any = "model",
        seed: Any = None,
        budget: Any = None,
        seconds: Any = None,
        timeout: Any = None,
        cache: Any = "cold",
        reuse: Any = True,
        baseline: Any = True,
        resume: Any = None,
    ) -> "Options":
        maker = find_strategy(strategy)
        if not isinstance(cache, str) or cache not in _CACHE_MODES:
            raise unknown("cache mode", cache, _CACHE_MODES)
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
        )

    def to_record(self) -> dict[str, Any]:
        """As the arguments of `checked`."""
        values = {name: value for name, value in vars(self).items() if name != "resume"}
        return {name: None if value == math.inf else value for name, value in values.items()} | {
            "strategy": name_of(self.strategy)
        }
