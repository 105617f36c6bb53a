"""`wb.check_strategy`: the contract that every strategy must pass, on small made-up searches."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from workbench.core.errors import Error
from workbench.space.knobs import Config, Knob
from workbench.space.space import Space
from workbench.tuning.strategies.base import Arm, Choice, StrategyMaker
from workbench.tuning.strategies.referee import Referee
from workbench.tuning.strategies.registry import find_strategy

_BUDGET = 32


def _bowl(config: Config) -> float | None:
    return 1.0 + sum((value - 2) ** 2 for value in config.values() if not isinstance(value, str))


@dataclass(frozen=True)
class _Case:
    arms: Sequence[Arm]
    value: Callable[[Config], float | None] = _bowl
    batch: int = 3
    pending: int = 0  # choices that are still unanswered at each ask
    stored: Sequence[Choice] = ()  # told, though never asked for


def check_strategy(strategy: Any) -> None:
    """Takes what `strategy=` takes, and raises an Error that names the first case which it fails."""
    maker = find_strategy(strategy)
    for name, case in _cases().items():
        try:
            _check(maker, case)
        except Error as error:
            raise Error(f"With {name}: {error}") from error


def _cases() -> dict[str, _Case]:
    def arm(solver: str, *rules: str, **knobs: Iterable[Any]) -> Arm:
        return Arm(solver, Space([Knob.of(name, values) for name, values in knobs.items()], rules))

    ruled = replace(arm("ruled", "a <= b", a=range(6), b=range(6)), guesses=[{"a": 2, "b": 3}])
    mixed = arm("mixed", kind=["x", "y", "z"], scale=[2.0, -0.5], fixed=[7])
    strangers: list[Config] = [{"a": 5, "b": 0}, {"a": 99, "b": 99}, {"other": 1}, {"a": 1, "b": 1}]
    informed = replace(ruled, hints=strangers, priors=[[(config, 1.0) for config in strangers], []])
    return {
        "two solvers, a rule, and knobs of every type": _Case([ruled, mixed]),
        "one choice at a time": _Case([ruled], batch=1),
        "16 trials in flight": _Case([arm("wide", a=range(8), b=[1, 2, 4, 8, 12])], batch=4, pending=16),
        "stored trials": _Case([ruled], stored=[(0, (1, 4)), (0, (0, 0)), (0, (2, 3))]),
        "hints and priors that are not legal here": _Case([informed]),
        "no knobs": _Case([arm("bare"), mixed]),
        "some failures": _Case([ruled], lambda config: None if config["a"] % 2 else _bowl(config)),
        "nothing but failures": _Case([ruled], lambda config: None),
        "values that are all zero": _Case([ruled], lambda config: 0.0),
        "values of both signs": _Case([ruled], lambda config: 1e12 * (config["a"] - 2) - config["b"]),
    }


def _check(maker: StrategyMaker, case: _Case) -> None:
    referee = Referee(maker, case.arms, 1)
    tried, size = _search(referee, case), sum(len(arm.space) for arm in case.arms)
    if len(tried) < min(size, _BUDGET):
        raise referee.fault(f"stopped after {len(tried)} of the {size} configs")
    if tried != _search(Referee(maker, case.arms, 1), case):
        raise referee.fault("chose differently, given the same seed and the same values")


def _search(referee: Referee, case: _Case) -> list[Choice]:
    tried = referee.take(case.stored, len(case.stored))
    pending = deque(tried)
    while len(tried) < _BUDGET:
        asked = referee.ask(case.batch)
        if not (asked or pending):
            break
        tried += asked
        pending += asked
        while len(pending) > (case.pending if asked else 0):
            choice = pending.popleft()
            referee.tell(choice, case.value(referee.strategy.config(choice)))
    return tried
