"""Warms a device until its times settle. After idling it has low clocks, which slow the first configs."""

import math
import statistics
import time
from collections.abc import Callable

IDLE_SECONDS = 2.0
MOST_SECONDS = 2.0
_LEAST_WINDOWS = 4
_STEADY_WINDOWS = 2
_LEAST_GAIN = 0.02


def warm(
    sample: Callable[[], float], least_s: float, limit_s: float, clock: Callable[[], float] = time.monotonic
) -> None:
    """Takes samples until their median has stopped falling. Slow clocks are steady too, hence `least_s`."""
    started, best, steady = clock(), math.inf, 0
    while (elapsed := clock() - started) < limit_s and (steady < _STEADY_WINDOWS or elapsed < least_s):
        end, window = clock() + least_s / _LEAST_WINDOWS, [sample()]
        while clock() < end:
            window.append(sample())
        median = statistics.median(window)
        steady = 0 if median < (1 - _LEAST_GAIN) * best else steady + 1
        best = min(best, median)
