"""The default strategy: a Gaussian process for each solver says what to try next."""

import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from threadpoolctl import ThreadpoolController

from workbench.tuning.strategies.arm_model import ArmModel, Settings
from workbench.tuning.strategies.base import Arm, Choice, Strategy, in_turns
from workbench.tuning.strategies.gaussian import scores_of

_FEWEST_PER_ARM = 3
_FEWEST_TOLD = 4  # before there is a model
_PRIOR_LEADERS = 5  # of all priors together, in the opening


class ModelGuided(Strategy):
    """Arms compete on one scale, so the budget flows to the solver that promises most."""

    learns = True

    def __init__(self, arms: Sequence[Arm], seed: int, settings: Settings | None = None) -> None:
        super().__init__(arms, seed)
        settings = settings or Settings()
        self._values: dict[Choice, float] = {}
        self._models = [
            ArmModel(arm, listing.points, self.rng, settings)
            for arm, listing in zip(arms, self.listings, strict=True)
        ]
        guesses = [self.choices_of(number, arm.guesses[:_FEWEST_PER_ARM]) for number, arm in enumerate(arms)]
        hints = [self.choices_of(number, arm.hints) for number, arm in enumerate(arms)]
        favourites = self.choices_of(0, arms[0].guesses)
        self._informed = itertools.chain(self.default(), in_turns(hints), in_turns(guesses), favourites)
        self._blind = self._blind_choices()
        self._opening = max(settings.opening, (_FEWEST_PER_ARM + 1) * len(arms))

    def tell(self, choice: Choice, value: float | None) -> None:
        super().tell(choice, value)
        self._values[choice] = np.inf if value is None else value

    def ask(self, count: int) -> list[Choice]:
        chosen = self.take(self._informed, count)
        chosen += self.take(self._blind, min(count - len(chosen), max(self._opening - len(self.taken), 0)))
        untried = sum(listing.size for listing in self.listings) - len(self.taken)
        has_evidence = len(self._values) >= _FEWEST_TOLD and min(self._values.values()) < np.inf
        if 0 < count - len(chosen) < untried and has_evidence:
            # More threads would be slower on such small matrices, and would spin while a CPU kernel is timed.
            with _libraries().limit(limits=1, user_api="blas"):
                chosen += self._most_promising(count - len(chosen))
        return chosen + self.take(self._blind, count - len(chosen))

    def _blind_choices(self) -> Iterator[Choice]:
        """What to try without a model: random configs, with the priors' leaders among the first."""
        drawn = in_turns([self.listed(number, model.draw()) for number, model in enumerate(self._models)])
        leaders = [[(number, p) for p in model.prior_leaders] for number, model in enumerate(self._models)]
        fresh = (choice for choice in in_turns(leaders) if choice not in self.taken)
        yield from in_turns([itertools.islice(fresh, _PRIOR_LEADERS), drawn])
        yield from self.shuffled()

    def _most_promising(self, count: int) -> list[Choice]:
        scores = scores_of(np.array(list(self._values.values())))
        arm_of = np.array([number for number, _ in self._values])
        pending = sorted(self.taken - self._values.keys())
        for number, model in enumerate(self._models):
            told = [point for arm, point in self._values if arm == number]
            waiting = [point for arm, point in pending if arm == number]
            model.update(told, scores[arm_of == number], waiting, scores.max())
        chosen: list[Choice] = []
        while len(chosen) < count:
            number = int(np.argmax([model.promise for model in self._models]))
            if self._models[number].promise == -np.inf:
                break
            chosen += self.take([(number, self._models[number].pop())], 1)
        return chosen


@functools.cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()
