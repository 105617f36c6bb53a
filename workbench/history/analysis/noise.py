"""How far apart two trials may lie by chance. Every figure is a natural logarithm of a ratio."""

import math
import statistics
from collections.abc import Sequence

from workbench.core.errors import Error, positive_number
from workbench.core.medians import confidence_interval, log_spread
from workbench.engines.registry import stored_timing
from workbench.history.store.schema import Row
from workbench.objectives.base import LEAST_TIME_ERROR
from workbench.objectives.stored import error_of, is_a_time, objective_of, rank_key

DEFAULT_THRESHOLD = 0.03

_FEWEST_SAMPLES = 3
_FEWEST_PAIRS = 5
# The noise that is assumed for a time with too few samples.
_UNKNOWN_NOISE = 0.2


def least_change(threshold: float | None) -> float:
    share = DEFAULT_THRESHOLD if threshold is None else positive_number("threshold", threshold)
    if share >= 1:
        raise Error(f"threshold is a share below 1, such as 0.05 for 5%, not {threshold!r}.")
    return math.log1p(share)


def spread(row: Row) -> float | None:
    """The samples' interquartile range, or None if there are too few."""
    return log_spread(row["samples_us"]) if _has_samples(row) else None


def interval(*rows: Row) -> float | None:
    """The confidence interval of a row's value, or of the ratio of two. None if there are too few samples."""
    of_times = _time_interval(*rows)
    if of_times is None or _is_a_time(rows[0]):
        return of_times
    return _as_change(math.hypot(*map(error_of, rows)), *rows)


def change(before: float, after: float) -> float:
    """Above zero if it is worse. Values that have no ratio, as a function's may not, differ by a share."""
    if before * after > 0:
        return math.copysign(1, before) * math.log(after / before)
    return (after - before) / (max(abs(before), abs(after)) or 1)


def value_change(base: Row, new: Row) -> float:
    return change(rank_key(base)[0], rank_key(new)[0])


def value_drift(row: Row) -> float:
    return drift(row) if _is_a_time(row) else _as_change(_moved_by(row, drift(row)), row)


def drift(row: Row) -> float:
    """How far a time moves between runs. One trial's samples cannot show it, since they share a process."""
    timing = stored_timing(row["engine"])
    return math.log1p(timing.drift + timing.drift_us / row["time_us"])


def between_runs(base: Row, new: Row, scattered: float | None = None) -> float:
    """The noise between two trials. `scattered` is the `scatter` of unchanged trials of the same two runs."""
    of_times = _between_times(base, new, scattered)
    if _is_a_time(base):
        return of_times
    moved = max(_moved_by(base, of_times), _moved_by(new, of_times))
    return max(_as_change(moved, base, new), interval(base, new) or 0)


def _between_times(base: Row, new: Row, scattered: float | None) -> float:
    error = _time_interval(base, new)
    if error is None:
        return max(_UNKNOWN_NOISE, drift(base))
    # A time that varies within a trial varies between trials too, however many samples there are.
    width = math.hypot(*(spread(row) or 0 for row in (base, new)))
    if not (preemption := _preemption(base)):
        return max(drift(base), error + width / 2)
    # Other programs share the cores, and can slow every sample of a trial alike.
    shown = math.hypot(_reach(base), _reach(new)) if scattered is None else scattered
    return max(drift(base), min(max(error + width, shown), preemption))


def firm_change(base: Row, new: Row) -> float:
    """The change of the median. Where samples can be preempted, only what the fastest ones confirm counts."""
    moved = value_change(base, new)
    if not (_preemption(base) and _is_a_time(base)) or interval(base, new) is None:
        return moved
    return statistics.median([0, moved, moved + _head_start(base) - _head_start(new)])


def scatter(changes: Sequence[float]) -> float | None:
    """Three standard deviations of the changes, estimated robustly from their median absolute deviation."""
    if len(changes) < _FEWEST_PAIRS:
        return None
    centre = statistics.median(changes)
    return 3 * 1.4826 * statistics.median(abs(change - centre) for change in changes)


def _is_a_time(row: Row) -> bool:
    return is_a_time(objective_of(row))


def _time_interval(*rows: Row) -> float | None:
    return confidence_interval(*(row["samples_us"] for row in rows)) if all(map(_has_samples, rows)) else None


def _as_change(distance: float, *rows: Row) -> float:
    """A distance between values, on the scale of their `change`."""
    values = [rank_key(row)[0] for row in rows]
    if min(values) * max(values) > 0:
        return math.log1p(distance / min(map(abs, values)))
    return distance and distance / (max(map(abs, values)) or distance)


def _moved_by(row: Row, noise: float) -> float:
    """How far the value moves when the measured figures do so by this much."""
    own = row["energy_error"] or max(_time_interval(row) or 0, LEAST_TIME_ERROR)
    return error_of(row) * math.expm1(noise) / own


def _has_samples(row: Row) -> bool:
    return len(row["samples_us"]) >= _FEWEST_SAMPLES


def _preemption(row: Row) -> float:
    return math.log(stored_timing(row["engine"]).preemption)


def _reach(row: Row) -> float:
    """The distance from the fastest sample to the 90th percentile."""
    samples = _log_samples(row)
    return statistics.quantiles(samples, n=10, method="inclusive")[-1] - min(samples)


def _head_start(row: Row) -> float:
    samples = _log_samples(row)
    return statistics.median(samples) - min(samples)


def _log_samples(row: Row) -> list[float]:
    return [math.log(sample) for sample in row["samples_us"]]
