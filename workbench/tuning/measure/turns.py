"""A turn is a run of launches that is long beside the gap after it, so turns keep a device under load."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

from workbench.engines.base import Clock, Launch

_TURN_US = 20_000  # the gap is then a few thousandths of the time
_MOST_IN_A_BATCH = 256


class Turn(NamedTuple):
    time_us: float  # of one launch
    launches: int


class Restoring(NamedTuple):
    """For a kernel that overwrites an argument, which it must get back before each launch."""

    restore: Launch
    time_alone: Callable[[], float]  # restores, and then times one launch


def turn_of(clock: Clock, launch: Launch, prepare: Launch, restoring: Restoring | None) -> Callable[[], Turn]:
    """`prepare` runs untimed before each turn."""
    count = min(_fitting(clock.elapsed_us(launch)), _MOST_IN_A_BATCH)
    if restoring:
        steps = itertools.cycle((restoring.restore, launch))
        batch = clock.repeated(lambda: next(steps)(), 2 * count)
    else:
        batch = clock.repeated(launch, count) if count > 1 else launch
    batches = _fitting(clock.elapsed_us(batch)) if count > 1 else 1

    def launch_all() -> None:
        for _ in range(batches):
            batch()

    def turn() -> Turn:
        prepare()
        launches, busy_us = batches * count, clock.elapsed_us(launch_all)
        if restoring:  # that time has the restoring in it
            return Turn(restoring.time_alone(), launches + 1)
        return Turn(busy_us / launches, launches)

    return turn


def _fitting(time_us: float) -> int:
    return max(round(_TURN_US / max(time_us, 1)), 1)
