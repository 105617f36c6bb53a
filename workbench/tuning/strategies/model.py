"""The default strategy: an ensemble of randomised trees for each solver says what to try next."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from workbench.core.randomness import random_state_kept
from workbench.space.space import Space
from workbench.tuning.strategies.base import Arm, Choice, Strategy, in_turns

_OPENING = 14  # choices made before there is a model
_FEWEST_PER_ARM = 3
_TREES = 24
_POOL = 4096  # points scored at each step, beside the leaders' neighbours
_LEADERS = 3
# Scores are (best / time) to this power, so that the trees spend their splits on the fast configs.
_SHARPNESS = 2
_RUNNER_UP_SCORE = 0.1  # the least that the config behind the leaders may score
# The trees' disagreement counts once up to this many choices, and twice from double that: by then the
# best region that they know of is worked out.
_CAUTIOUS_CHOICES = 50
_LOCAL_EVERY = 4  # one choice in this many is a neighbour of a leader
_NEIGHBOUR_SECONDS = 0.25  # for a slow restriction to test them in


class ModelGuided(Strategy):
    """Arms compete on one scale, so the budget flows to the solver that promises most."""

    learns = True

    def __init__(self, arms: Sequence[Arm], seed: int) -> None:
        super().__init__(arms, seed)
        self._times: list[dict[tuple[int, ...], float]] = [{} for _ in arms]
        self._features = [_feature_tables(arm.space) for arm in arms]
        self._random = self.shuffled()
        guesses = [self.choices_of(number, arm.guesses[:_FEWEST_PER_ARM]) for number, arm in enumerate(arms)]
        hints = [self.choices_of(number, arm.hints) for number, arm in enumerate(arms)]
        favourites = self.choices_of(0, arms[0].guesses)
        self._informed = itertools.chain(self.default(), in_turns(hints), in_turns(guesses), favourites)
        self._opening = max(_OPENING, (_FEWEST_PER_ARM + 1) * len(arms))

    def tell(self, choice: Choice, time_us: float | None) -> None:
        super().tell(choice, time_us)
        self._times[choice[0]][choice[1]] = np.inf if time_us is None else max(time_us, 1e-9)

    def ask(self, count: int) -> list[Choice]:
        chosen = self.take(self._informed, count)
        chosen += self.take(self._random, min(count - len(chosen), max(self._opening - len(self.taken), 0)))
        best = min((time for times in self._times for time in times.values()), default=np.inf)
        untried = sum(listing.size for listing in self.listings) - len(self.taken)
        if 0 < count - len(chosen) < untried and best < np.inf:
            anywhere, nearby = self._rankings(best)
            for _ in range(count - len(chosen)):
                is_local = len(self.taken) % _LOCAL_EVERY == 0
                chosen += self.take(nearby, int(is_local)) or self.take(anywhere, 1)
        return chosen + self.take(self._random, count - len(chosen))

    def _rankings(self, best: float) -> tuple[Iterator[Choice], Iterator[Choice]]:
        """The most promising choices of all, and of those one knob away from a leader."""
        points: dict[int, np.ndarray] = {}
        promises, is_near = [], []
        for number, times in enumerate(self._times):
            if times:
                neighbours, listed = self._neighbours(number), self.listings[number].points
                pool = listed if len(listed) <= _POOL else listed[self.rng.integers(len(listed), size=_POOL)]
                points[number] = np.concatenate([neighbours, pool])
                promises.append(self._promise(number, points[number], best))
                is_near.append(np.arange(len(points[number])) < len(neighbours))
        arm_of = np.concatenate([np.full(len(rows), number) for number, rows in points.items()])
        row_of = np.concatenate([np.arange(len(rows)) for rows in points.values()])
        near = np.concatenate(is_near)
        order = np.argsort(-np.concatenate(promises), kind="stable")

        def choices(ranks: np.ndarray) -> Iterator[Choice]:
            return ((int(arm_of[i]), tuple(points[arm_of[i]][row_of[i]].tolist())) for i in ranks)

        return choices(order), choices(order[near[order]])

    def _neighbours(self, number: int) -> np.ndarray:
        times, space = self._times[number], self.arms[number].space
        leaders = sorted(times, key=times.__getitem__)[:_LEADERS]
        changed = [
            (*leader[:position], index, *leader[position + 1 :])
            for leader in leaders
            for position, radix in enumerate(space.radices)
            for index in range(max(leader[position] - 32, 0), min(leader[position] + 33, radix))
        ]
        points = np.array(changed, int).reshape(len(changed), len(space.radices))
        return points[space.legal_within(points, _NEIGHBOUR_SECONDS)[0]]

    def _promise(self, number: int, candidates: np.ndarray, best: float) -> np.ndarray:
        """The trees' mean score, plus their disagreement."""
        config_context, ExtraTreeRegressor = _scikit_learn()
        times = self._times[number]
        known, unknown = self._encode(number, np.array(list(times), int)), self._encode(number, candidates)
        scores = (best / np.array(list(times.values()))) ** self._sharpness(best)
        tree = ExtraTreeRegressor(random_state=np.random.RandomState(self.rng.integers(2**32)))
        with config_context(skip_parameter_validation=True):
            votes = np.array(
                [
                    tree.fit(known, scores, check_input=False).tree_.predict(unknown).ravel()
                    for _ in range(_TREES)
                ]
            )
        boldness = np.clip(len(self.taken) / _CAUTIOUS_CHOICES, 1, 2)
        return votes.mean(axis=0) + boldness * votes.std(axis=0)

    def _sharpness(self, best: float) -> float:
        """Less when one config is so far ahead that all the others would score 0, and teach nothing."""
        passed = sorted(time for times in self._times for time in times.values() if time < np.inf)
        lead = np.log(passed[min(_LEADERS, len(passed) - 1)] / best)
        return min(_SHARPNESS, -np.log(_RUNNER_UP_SCORE) / lead) if lead else _SHARPNESS

    def _encode(self, number: int, points: np.ndarray) -> np.ndarray:
        columns = [table[points[:, position]] for position, table in self._features[number]]
        return np.ascontiguousarray(
            np.hstack([np.zeros((len(points), 0 if columns else 1)), *columns]), np.float32
        )


@functools.cache
def _scikit_learn() -> tuple[Any, Any]:
    with random_state_kept():  # it imports rich, which draws a random number
        from sklearn import config_context
        from sklearn.tree import ExtraTreeRegressor
    return config_context, ExtraTreeRegressor


def _feature_tables(space: Space) -> list[tuple[int, np.ndarray]]:
    """For each knob that varies, its position and a row of features for each of its values."""
    tables = []
    for position, knob in enumerate(space.knobs):
        values = knob.choices or knob.constraint.values
        if len(values) < 2:
            continue
        if isinstance(values[0], str):
            tables.append((position, np.eye(len(values), min(len(values), 64))))
            continue
        features = [np.argsort(np.argsort(values))]
        # Hardware is built in powers of two, so those values often stand apart from their neighbours.
        is_power = np.array(
            [isinstance(value, int) and value > 0 and value.bit_count() == 1 for value in values]
        )
        if len(values) > 2 and 0 < is_power.sum() < len(values):
            features.append(is_power)
        tables.append((position, np.stack(features, axis=1)))
    return tables
