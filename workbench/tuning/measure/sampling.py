"""When to stop sampling, and when two times cannot be told apart."""

import statistics
from collections.abc import Callable, Sequence

from workbench.core.medians import confidence_interval
from workbench.objectives.base import LEAST_TIME_ERROR

FEWEST = 3
FEWEST_STABLE = 7
MOST = 50
RETIMING_ROUNDS = 25

# A config cannot win if it would lose with figures this many times better than its best of three samples.
LOSER_RATIO = 1.2
_STABLE_INTERVAL = 0.005


def spread(samples: Sequence[float]) -> float:
    """The interquartile range, as a share of the median."""
    if len(samples) < 2:
        return 0.0
    low, median, high = statistics.quantiles(samples, method="inclusive")
    return (high - low) / median if median else 0.0


def why_stop(
    samples: Sequence[float], cannot_win: Callable[[float], bool], is_out_of_time: bool
) -> str | None:
    """The row's `sampling`, or None to go on. `cannot_win` is asked of the fastest sample."""
    if len(samples) >= FEWEST and cannot_win(min(samples)):
        return "loser"
    if len(samples) >= FEWEST_STABLE and confidence_interval(samples) <= _STABLE_INTERVAL:
        return "stable"
    return "limit" if len(samples) >= MOST or (samples and is_out_of_time) else None


def is_tie(a: Sequence[float], b: Sequence[float]) -> bool:
    fast, slow = sorted(map(statistics.median, (a, b)))
    return slow - fast <= fast * max(confidence_interval(a, b), LEAST_TIME_ERROR)


def summarise(samples: Sequence[float], sampling: str) -> dict[str, object]:
    return {
        "time_us": statistics.median(samples),
        "samples_us": list(samples),
        "spread": spread(samples),
        "sampling": sampling,
    }
