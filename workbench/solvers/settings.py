"""The knobs that belong to no solver."""

from workbench.engines.waiting import ENVIRONMENT_VARIABLE, LONGEST_BUSY_WAIT_US, default_busy_wait_us
from workbench.space.knobs import Constraint, Knob

BENCHMARKING = "global.benchmarking"
DETERMINISTIC = "global.deterministic"
WORKSPACE_LIMIT = "global.workspace_size_limit"
BUSY_WAIT = "runtime.busy_wait_us"


def general_knobs() -> dict[str, Knob]:
    benchmarking = "1: a plan tunes each problem that has no stored winner. 0: it measures nothing"
    busy_wait = f"Microseconds to poll for a kernel or copy before blocking; overrides {ENVIRONMENT_VARIABLE}"
    return {
        BENCHMARKING: Knob.of(BENCHMARKING, (0, 1), benchmarking),
        BUSY_WAIT: Knob(
            BUSY_WAIT, "int64", default_busy_wait_us(), Constraint(0, LONGEST_BUSY_WAIT_US, 1), busy_wait
        ),
    }


def deterministic_knob() -> Knob:
    return Knob.of(DETERMINISTIC, (0, 1), "1: only solvers whose results are the same bits on every call")


def workspace_limit_knob(least: int, most: int) -> Knob:
    description = "The most bytes of workspace that a plan may need, its intermediates included"
    return Knob(WORKSPACE_LIMIT, "int64", most, Constraint(least, most, 1), description)
