"""What the trials so far, and those of other shapes and cards, suggest of one solver's untried configs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from workbench.tuning.strategies.base import Arm, Prior, in_turns
from workbench.tuning.strategies.features import Features
from workbench.tuning.strategies.gaussian import (
    Forecast,
    GaussianProcess,
    Surface,
    log_improvement,
    scores_of,
)

Point = tuple[int, ...]

# These bound the cost of a proposal, however large the space and however long the search.
_MOST_FITTED, _MOST_PENDING, _DRAWN, _KEPT = 160, 64, 1024, 128
_FIT_STEPS = 3
_LEADERS = 3  # whose neighbours are always candidates
_REACH = 32  # values of a knob, to each side of a leader's
_NEIGHBOUR_SECONDS = 0.25  # for a slow restriction to test them in
_FEWEST_IN_A_PRIOR = 6
_ROUND_OPENING = 2  # each size that is no power of two makes a config about e² times rarer in the opening


@dataclass(frozen=True)
class Settings:
    """`benchmarks/search_quality.py --leave-out` chooses among values of the first four."""

    opening: int = 10  # choices made before there is a model
    boldness: float = 1.2  # how far the model's uncertainty is overstated, in favour of exploring
    doubt: float = 2.0  # how freely the coordinates' weights move
    roundness: float = 0.15  # the score that a candidate loses for each size that is no power of two
    trust: float = 0.5  # the priors' expected share in the scores, and its deviation


class ArmModel:
    def __init__(self, arm: Arm, listed: np.ndarray, rng: np.random.Generator, settings: Settings) -> None:
        self._space, self._listed, self._rng, self._settings = arm.space, listed, rng, settings
        self._features = Features(arm.space)
        self._process = GaussianProcess(self._features, settings.doubt)
        self._priors = [self._ranked(prior) for prior in arm.priors]
        self._neighbours: dict[Point, np.ndarray] = {}
        self._multipliers = rng.integers(2**63, size=len(arm.space.knobs))  # to hash points by

        leaders = self._array(list(in_turns([points[:_KEPT].tolist() for points, _ in self._priors])))
        # Candidates that outlast an update, since a fresh draw from a large space would lose them.
        self._kept = leaders[self._space.legal_within(leaders, _NEIGHBOUR_SECONDS)[0]]
        self.prior_leaders: list[Point] = list(map(tuple, self._kept.tolist()))

    def draw(self) -> np.ndarray:
        """Rows of the listing in random order, in which powers of two tend to come early."""
        rows = self._drawn_rows()
        oddness = self._features.oddness(self._listed[rows])
        return rows[np.argsort(_ROUND_OPENING * oddness - self._rng.gumbel(size=len(rows)))]

    def update(
        self, told: Sequence[Point], scores: np.ndarray, pending: Sequence[Point], best: float
    ) -> None:
        """`best` is the highest score of any arm."""
        order = np.argsort(-scores, kind="stable")
        tried = self._array([*told, *pending])
        self._candidates = self._untried(tried, [told[index] for index in order[:_LEADERS]])
        fitted, waiting = order[_thinned(len(order))], tried[len(told) :][:_MOST_PENDING]
        coordinates = self._features.encode(np.concatenate([tried[fitted], waiting, self._candidates]))

        # Each prior is a trend whose weight the trials decide, so one that misleads soon counts for nothing.
        share = self._settings.trust / max(len(self._surfaces), 1)
        suggested = [share * surface(coordinates) for surface in self._surfaces]
        trends = np.stack([np.ones(len(coordinates)), *suggested], axis=1)
        expected = trends[:, 1:].sum(axis=1)
        trends[:, 1:] *= len(self._surfaces) ** 0.5
        known, rest = len(fitted), scores[fitted] - expected[: len(fitted)]
        self._process.fit(coordinates[:known], trends[:known], rest, _FIT_STEPS)
        self._forecast = Forecast(self._process, coordinates, trends, rest, len(waiting))

        self._leads = self._forecast.mean + expected[known + len(waiting) :] - best
        self._leads -= self._settings.roundness * self._features.oddness(self._candidates)
        self._promises = self._improvements()
        self._kept = self._candidates[np.argsort(-self._promises, kind="stable")[:_KEPT]]

    @property
    def promise(self) -> float:
        """Of its best candidate. It is minus infinity when none is left."""
        return float(self._promises.max(initial=-np.inf))

    def pop(self) -> Point:
        index = int(self._promises.argmax())
        self._promises[index] = -np.inf
        self._forecast.add_pending(index)
        self._promises = np.minimum(self._promises, self._improvements())
        return tuple(self._candidates[index].tolist())

    def _improvements(self) -> np.ndarray:
        return log_improvement(self._leads, self._settings.boldness * self._forecast.deviation)

    @cached_property
    def _surfaces(self) -> list[Surface]:
        surfaces = []
        for points, values in self._priors:
            if len(values) >= _FEWEST_IN_A_PRIOR:
                rows, process = _thinned(len(values)), GaussianProcess(self._features, self._settings.doubt)
                surfaces.append(
                    Surface(process, self._features.encode(points[rows]), scores_of(values[rows]))
                )
        return surfaces

    def _ranked(self, prior: Prior) -> tuple[np.ndarray, np.ndarray]:
        """Its points and values, best first. A config with other knobs or values has no place here."""
        placed = ((self._space.point(config), np.inf if value is None else value) for config, value in prior)
        pairs = sorted((value, point) for point, value in placed if point is not None)
        pairs = pairs if pairs and pairs[0][0] < np.inf else []
        return self._array([point for _, point in pairs]), np.array([value for value, _ in pairs])

    def _untried(self, tried: np.ndarray, leaders: Sequence[Point]) -> np.ndarray:
        points = np.concatenate([self._kept, *map(self._near, leaders), self._listed[self._drawn_rows()]])
        hashes, rows = np.unique(points @ self._multipliers, return_index=True)
        return points[rows[~np.isin(hashes, tried @ self._multipliers)]]

    def _drawn_rows(self) -> np.ndarray:
        return self._rng.choice(len(self._listed), min(len(self._listed), _DRAWN), replace=False)

    def _near(self, leader: Point) -> np.ndarray:
        """The legal points that differ from it in one knob."""
        if leader not in self._neighbours:
            changed = [
                (*leader[:position], index, *leader[position + 1 :])
                for position, radix in enumerate(self._space.radices)
                for index in range(radix)[max(leader[position] - _REACH, 0) : leader[position] + _REACH + 1]
            ]
            points = self._array(changed)
            self._neighbours[leader] = points[self._space.legal_within(points, _NEIGHBOUR_SECONDS)[0]]
        return self._neighbours[leader]

    def _array(self, points: Sequence[Sequence[int]]) -> np.ndarray:
        return np.array(points, np.int64).reshape(len(points), len(self._space.knobs))


def _thinned(count: int) -> np.ndarray:
    """The ranks to fit: all of a few, or else the leaders and an even spread of the rest."""
    if count <= _MOST_FITTED:
        return np.arange(count)
    half = _MOST_FITTED // 2
    return np.concatenate([np.arange(half), np.linspace(half, count - 1, half).astype(int)])
