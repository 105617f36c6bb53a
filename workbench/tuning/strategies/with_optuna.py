"""An Optuna sampler as a strategy. Optuna is optional, so it is imported only when one is made."""

import copy
import math
import sys
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.core.errors import Error
from workbench.core.randomness import random_state_kept
from workbench.tuning.strategies.base import Arm, Choice, Strategy, in_turns

_SOLVER = "solver"


class OptunaStrategy(Strategy):
    """`sampler` is an instance, which each search copies, or a class, which gets the sweep's seed.

    A sampler knows no restrictions and repeats itself. The nearest legal config that is still untried takes
    the place of such a proposal, and Optuna learns of the config that really ran.
    """

    learns = True

    def __init__(self, arms: Sequence[Arm], seed: int, sampler: Any = None) -> None:
        super().__init__(arms, seed)
        self._optuna = optuna = _import_optuna()
        sampler = sampler or optuna.samplers.TPESampler
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(max(verbosity, optuna.logging.WARNING))  # it announces each study
        try:
            own = sampler(seed=seed % 2**32) if isinstance(sampler, type) else _copy_of(sampler)
            self.study = optuna.create_study(sampler=own)
        finally:
            optuna.logging.set_verbosity(verbosity)
        # A sampler that has run out calls `stop`, which raises outside `study.optimize`.
        self._run_out = threading.Event()
        self.study.stop = self._run_out.set
        # These two are given knobs' values by the user, and would take them for ranks.
        self._by_value = isinstance(own, optuna.samplers.GridSampler | optuna.samplers.PartialFixedSampler)
        self._axes = [self._axes_of(number) for number in range(len(arms))]
        self._solvers = optuna.distributions.CategoricalDistribution(range(len(arms)))
        self._hints = in_turns([self.choices_of(number, arm.hints) for number, arm in enumerate(arms)])
        self._running: dict[Choice, Any] = {}

    def ask(self, count: int) -> list[Choice]:
        chosen = self.take(self._hints, count)
        untried = sum(listing.size for listing in self.listings) - len(self.taken)
        for _ in range(min(count - len(chosen), untried)):
            if self._run_out.is_set():
                break
            trial = self.study.ask()
            proposal = self._proposal(trial)
            if self.take(self.choices_of(proposal[0], [self.config(proposal)]), 1):
                self._running[proposal] = trial
                chosen.append(proposal)
            else:
                self.study.tell(trial, state=self._optuna.trial.TrialState.FAIL)  # samplers ignore these
                chosen += self._take_nearest(proposal)
        return chosen

    def tell(self, choice: Choice, value: float | None) -> None:
        super().tell(choice, value)
        value = math.inf if value is None else value  # so that the sampler avoids what fails
        if choice in self._running:
            self.study.tell(self._running.pop(choice), value)
            return
        number, point = choice
        params = {
            name: distribution.choices[point[at]]
            if hasattr(distribution, "choices")
            else int(ranks[point[at]])
            for at, (name, ranks, distribution) in self._axes[number].items()
        }
        distributions = {name: distribution for name, _, distribution in self._axes[number].values()}
        if len(self.arms) > 1:
            params[_SOLVER], distributions[_SOLVER] = number, self._solvers
        ran = self._optuna.trial.create_trial(params=params, distributions=distributions, value=value)
        self.study.add_trial(ran)

    def _axes_of(self, number: int) -> dict[int, tuple[str, np.ndarray, Any]]:
        """By position, each varying knob's name, the rank of each of its values, and their distribution."""
        space, kinds, axes = self.arms[number].space, self._optuna.distributions, {}
        for position, (knob, values) in enumerate(zip(space.knobs, space.values, strict=True)):
            if len(values) > 1:
                axes[position] = (
                    f"{number}/{knob.id}" if len(self.arms) > 1 else knob.id,
                    np.argsort(np.argsort(values)),
                    kinds.CategoricalDistribution(values)
                    if self._by_value or isinstance(values[0], str)
                    else kinds.IntDistribution(0, len(values) - 1),
                )
        return axes

    def _proposal(self, trial: Any) -> Choice:
        number = trial.suggest_categorical(_SOLVER, self._solvers.choices) if len(self.arms) > 1 else 0
        point = [0] * len(self.arms[number].space.knobs)
        for position, (name, ranks, distribution) in self._axes[number].items():
            if hasattr(distribution, "choices"):
                value = trial.suggest_categorical(name, distribution.choices)
                point[position] = distribution.choices.index(value)
            else:
                rank = trial.suggest_int(name, distribution.low, distribution.high)
                point[position] = int(np.argmax(ranks == rank))
        return number, tuple(point)

    def _take_nearest(self, proposal: Choice) -> list[Choice]:
        number, point = proposal
        points = self.listings[number].points
        distances = self.rng.random(len(points)) * 1e-6
        for position, (_, ranks, distribution) in self._axes[number].items():
            steps = np.abs(ranks - ranks[point[position]])
            distances += (steps > 0 if hasattr(distribution, "choices") else steps / len(ranks))[
                points[:, position]
            ]
        enough = min(len(self.taken), len(points) - 1)
        nearest = np.argpartition(distances, enough)[: enough + 1]
        in_order = self.listed(number, nearest[np.argsort(distances[nearest])])
        return self.take(in_order, 1) or self.take(self.shuffled(), 1)


def is_sampler(given: Any) -> bool:
    """An instance or a class. Whoever has one has imported Optuna."""
    samplers = sys.modules.get("optuna.samplers")
    kind = given if isinstance(given, type) else type(given)
    return samplers is not None and issubclass(kind, samplers.BaseSampler)


def _copy_of(sampler: Any) -> Any:
    """A sampler caches what it knows of its study, so two cannot share it. Its locks cannot be copied."""
    kinds = type(threading.Lock()), type(threading.RLock())
    return copy.deepcopy(sampler, {id(each): each for each in vars(sampler).values() if type(each) in kinds})


def _import_optuna() -> Any:
    try:
        with random_state_kept():
            import optuna
    except ImportError:
        raise Error("This strategy needs Optuna: pip install optuna") from None
    return optuna
