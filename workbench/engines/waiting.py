"""The active-then-blocked wait: polling answers soonest, and blocking frees the core."""

import os
import time
from collections.abc import Callable

from workbench.core.errors import Error

ENVIRONMENT_VARIABLE = "WORKBENCH_STREAM_BUSYWAIT"
DEFAULT_BUSY_WAIT_US = 2_000_000
LONGEST_BUSY_WAIT_US = 2**63 - 1


def default_busy_wait_us() -> int:
    text = os.environ.get(ENVIRONMENT_VARIABLE, "").strip()
    if not text:
        return DEFAULT_BUSY_WAIT_US
    if not (text.isascii() and text.isdigit() and len(text) < 20 and int(text) <= LONGEST_BUSY_WAIT_US):
        raise Error(
            f"{ENVIRONMENT_VARIABLE} must be a whole number of microseconds, 0 or more, not {text!r}."
        )
    return int(text)


def wait(
    is_done: Callable[[], bool],
    block: Callable[[], object],
    busy_wait_us: int,
    clock_ns: Callable[[], int] = time.perf_counter_ns,
) -> None:
    """Polls for `busy_wait_us`, then blocks. The limit only ends the polling; it never fails the wait."""
    if busy_wait_us:
        deadline = clock_ns() + 1000 * busy_wait_us
        while clock_ns() < deadline:
            if is_done():
                return
    block()
