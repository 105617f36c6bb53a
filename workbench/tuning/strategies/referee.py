"""Stands between the loop and a strategy, so that a faulty one ends its sweep with a clear error."""

import contextlib
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from workbench.core.errors import Error
from workbench.tuning.strategies.base import Arm, Choice, Strategy, StrategyMaker
from workbench.tuning.strategies.registry import BUILT_IN, name_of


class Referee:
    def __init__(self, maker: StrategyMaker, arms: Sequence[Arm], seed: int) -> None:
        self.name, self._arms = name_of(maker).rpartition(":")[2], arms
        # Built-in strategies draw only from legal configs, and a user's restriction may be slow to ask again.
        self._tests_rules = maker not in BUILT_IN.values()
        with self._blamed("while it was made"):
            self.strategy = maker(arms, seed)
        if not isinstance(self.strategy, Strategy):
            raise self.fault(f"made a {type(self.strategy).__name__}, not a wb.Strategy")
        if not hasattr(self.strategy, "taken"):
            raise self.fault("must call super().__init__(arms, seed)")
        self._default = self.strategy.default()
        self._tried: set[Choice] = set()

    def take(self, choices: Sequence[Choice], count: int) -> list[Choice]:
        """Choices that the sweep makes by itself. The strategy is told their values all the same."""
        chosen = [choice for choice in dict.fromkeys(choices) if choice not in self._tried][:count]
        self._tried.update(chosen)
        self.strategy.taken.update(chosen)
        return chosen

    def ask(self, count: int) -> list[Choice]:
        """The default config comes first: a kernel without `expect` checks the others against it."""
        chosen = self.take(self._default, count)
        if count := count - len(chosen):
            with self._blamed("in ask"):
                answers = list(itertools.islice(self.strategy.ask(count), count + 1))
            if len(answers) > count:
                raise self.fault(f"was asked for at most {count}, and gave more")
            for answer in answers:
                chosen += self.take([self._checked(answer)], 1)
        return chosen

    def tell(self, choice: Choice, value: float | None) -> None:
        with self._blamed("in tell"):
            self.strategy.tell(choice, value if value is not None and math.isfinite(value) else None)

    def fault(self, what: str) -> Error:
        return Error(f"The strategy {self.name} {what.rstrip('.')}.")

    def _checked(self, answer: Any) -> Choice:
        try:
            number, indices = answer
            number, point = operator.index(number), tuple(map(operator.index, indices))
            limits = (len(self._arms), *self._arms[number].space.radices)
            is_inside = all(0 <= index < limit for index, limit in zip((number, *point), limits, strict=True))
        except (TypeError, ValueError, IndexError):
            is_inside = False
        if not is_inside:
            raise self.fault(
                f"gave {answer!r:.80}, which is not a choice: an arm's number, and an index for each of its "
                "knobs. choices_of(number, configs) makes them"
            )
        space = self._arms[number].space
        if (number, point) in self._tried:
            raise self.fault(f"chose {space.config(point)} again. take(choices, count) skips repeats")
        if self._tests_rules and not space.legal(np.array([point], int))[0]:
            raise self.fault(f"chose {space.config(point)}, which is not legal")
        return number, point

    @contextlib.contextmanager
    def _blamed(self, where: str) -> Iterator[None]:
        try:
            yield
        except Error:
            raise
        except Exception as error:
            raise self.fault(f"raised {type(error).__name__} {where}: {error}") from error
