"""Turns the `strategy=` option into a maker of strategies, and that into the name which a run stores."""

import functools
import re
from typing import Any

from workbench.core.errors import Error, unknown
from workbench.tuning.strategies.base import Exhaustive, Random, Strategy, StrategyMaker
from workbench.tuning.strategies.model import ModelGuided
from workbench.tuning.strategies.with_optuna import OptunaStrategy, is_sampler

BUILT_IN: dict[str, StrategyMaker] = {
    "model": ModelGuided,
    "random": Random,
    "exhaustive": Exhaustive,
    "optuna": OptunaStrategy,
}
STRATEGIES = dict(BUILT_IN)

_UNREGISTERED = "custom:"


def register_strategy(name: str, strategy: Any) -> None:
    """`strategy=` then takes this name, and new panels offer it. Registering a name again replaces it."""
    if not (isinstance(name, str) and re.fullmatch(r"[\w.-]+", name)):
        raise Error(f"A strategy's name has letters, digits, dots and dashes, not {name!r}.")
    if name in BUILT_IN:
        raise Error(f"{name!r} is a built-in strategy. Choose another name.")
    STRATEGIES[name] = find_strategy(strategy)


def unregister_strategy(name: str) -> None:
    if name not in (own := [each for each in STRATEGIES if each not in BUILT_IN]):
        raise unknown("registered strategy", name, own)
    del STRATEGIES[name]


def find_strategy(given: Any) -> StrategyMaker:
    if isinstance(given, str) and given.startswith(_UNREGISTERED):
        raise Error(
            f"The run's strategy was {given.removeprefix(_UNREGISTERED)}, and a history holds only its name. "
            "Pass it, or another, as strategy=."
        )
    if isinstance(given, Strategy):
        raise Error(f"Each search makes its own strategy, so pass the class {type(given).__name__} itself.")
    if is_sampler(given):
        return functools.partial(OptunaStrategy, sampler=given)
    if isinstance(given, type) and not issubclass(given, Strategy):
        raise Error(f"A strategy's class must derive from wb.Strategy, and {given.__name__} does not.")
    if callable(given):
        return given
    if not isinstance(given, str) or given not in STRATEGIES:
        raise unknown("strategy", given, STRATEGIES)
    return STRATEGIES[given]


def name_of(maker: StrategyMaker) -> str:
    if registered := next((name for name, each in STRATEGIES.items() if each is maker), None):
        return registered
    named = getattr(maker, "keywords", {}).get("sampler") or getattr(maker, "func", maker)
    return _UNREGISTERED + getattr(named, "__name__", type(named).__name__)


def may_learn(maker: StrategyMaker) -> bool:
    """Whether it is worth reading the history for it. A function does not say what it will make."""
    return getattr(getattr(maker, "func", maker), "learns", True)
