"""A Gaussian process that learns how much each group of coordinates matters.

scikit-learn's takes a second to import and as long to fit, and a sweep refits after every few trials. This
one takes a few steps on from its last fit, in milliseconds.
"""

import math

import numpy as np

from workbench.tuning.strategies.features import Features

_NOISE = 0.01  # as believed before any trial, as a share of the variance
_LEAST_NOISE = 1e-3  # keeps the covariance invertible
_STEP = 0.25  # in the logarithm of a weight

# Tables of the normal distribution, which spare a sweep the import of SciPy.
_Z = np.linspace(-30, 30, 1201)
_SHARE_BELOW = np.array([math.erfc(-z / math.sqrt(2)) / 2 for z in _Z])
_LOG_GAIN = np.log(_Z * _SHARE_BELOW + np.exp(-(_Z**2) / 2) / math.sqrt(2 * math.pi))


class GaussianProcess:
    """Scores are a weighted sum of known trends, plus a function with a rational quadratic kernel.

    The function's variance is that of the scores, 1. Were it fitted, a solver whose few trials happened to be
    alike would never be tried again. `doubt` is the deviation of each weight's logarithm before any trial.
    """

    def __init__(self, features: Features, doubt: float) -> None:
        self._group_of, self._doubt = features.group_of, doubt
        self._believed = np.log([*features.weights, _NOISE])
        self._logs = self._believed.copy()
        self._momentum, self._energy, self._steps = np.zeros_like(self._logs), np.zeros_like(self._logs), 0

    def fit(self, coordinates: np.ndarray, trends: np.ndarray, scores: np.ndarray, steps: int) -> None:
        """Climbs the weights' posterior by Adam. `trends` has a column for each."""
        for _ in range(steps):
            placed = self.place(coordinates)
            near = _nearness(placed, placed)
            inverse = np.linalg.inv(near + trends @ trends.T + self.noise * np.eye(len(scores)))
            pull = inverse @ scores
            slopes = np.outer(pull, pull) - inverse
            by_pair = slopes * near * near
            by_column = (placed * (by_pair @ placed)).sum(axis=0) - by_pair.sum(axis=0) @ placed**2
            gradient = np.bincount(self._group_of, by_column, len(self._logs)).astype(float)
            gradient[-1] = math.exp(self._logs[-1]) * np.trace(slopes) / 2
            gradient -= (self._logs - self._believed) / self._doubt**2
            self._steps += 1
            self._momentum += 0.4 * (gradient - self._momentum)
            self._energy += 0.1 * (gradient**2 - self._energy)
            self._logs += _STEP * self._momentum / (np.sqrt(self._energy / (1 - 0.9**self._steps)) + 0.1)

    @property
    def noise(self) -> float:
        return math.exp(self._logs[-1]) + _LEAST_NOISE

    def place(self, coordinates: np.ndarray) -> np.ndarray:
        return coordinates * np.exp(self._logs[self._group_of] / 2)


class Surface:
    """What a finished search suggests of every point."""

    def __init__(self, process: GaussianProcess, coordinates: np.ndarray, scores: np.ndarray) -> None:
        process.fit(coordinates, np.ones((len(scores), 1)), scores, steps=16)
        self._process, self._known = process, process.place(coordinates)
        covariance = _nearness(self._known, self._known) + 1 + process.noise * np.eye(len(scores))
        self._pull = np.linalg.solve(covariance, scores)

    def __call__(self, coordinates: np.ndarray) -> np.ndarray:
        return (_nearness(self._process.place(coordinates), self._known) + 1) @ self._pull


class Forecast:
    """The mean and deviation of some candidates' scores.

    The rows are those with `scores`, then `pending` more that are being measured, then the candidates. A
    pending trial moves no mean, but it lessens the doubt around it, which spreads a batch out.
    """

    def __init__(
        self,
        process: GaussianProcess,
        coordinates: np.ndarray,
        trends: np.ndarray,
        scores: np.ndarray,
        pending: int,
    ) -> None:
        told, tried = len(scores), len(scores) + pending
        placed, self._noise = process.place(coordinates), process.noise
        covariance = _nearness(placed[:tried], placed) + trends[:tried] @ trends.T
        whiten = np.linalg.inv(np.linalg.cholesky(covariance[:, :tried] + self._noise * np.eye(tried)))
        white_scores = whiten[:told, :told] @ scores
        self._placed, self._trends = placed[tried:], trends[tried:]
        self._explained = whiten @ covariance[:, tried:]
        self._unexplained = 1 + (self._trends**2).sum(axis=1) - (self._explained**2).sum(axis=0)
        self.mean = white_scores @ self._explained[:told]

    @property
    def deviation(self) -> np.ndarray:
        return np.sqrt(np.maximum(self._unexplained, 1e-9))

    def add_pending(self, index: int) -> None:
        shared = _nearness(self._placed[[index]], self._placed)[0] + self._trends @ self._trends[index]
        shared -= self._explained[:, index] @ self._explained
        shared /= math.sqrt(max(self._unexplained[index], 0) + self._noise)
        self._explained = np.vstack([self._explained, shared])
        self._unexplained -= shared**2


def scores_of(values: np.ndarray) -> np.ndarray:
    """The normal quantile of each value's rank, highest for the least. Failures are infinite.

    Ranks make the model indifferent to the objective's scale and sign, and to how slow a slow config is.
    """
    ordered = np.sort(values)
    places = np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")
    return -np.interp(places / (2 * len(values)), _SHARE_BELOW, _Z)


def log_improvement(lead: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """The logarithm of the expected gain over the best score, for a mean that is `lead` above it."""
    return np.log(deviation) + np.interp(lead / deviation, _Z, _LOG_GAIN)


def _nearness(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    """1 / (1 + squared distance), for each pair."""
    result = (-2 * some) @ others.T
    result += 1 + np.einsum("ij,ij->i", some, some)[:, None]
    result += np.einsum("ij,ij->i", others, others)
    return np.reciprocal(result, out=result)
