"""Tells the machine's failures from a config's, by the error message, and counts its cores."""

import contextlib
import os
import re
import signal
from collections.abc import Iterator, Mapping
from typing import Any

from workbench.core.errors import Error

# A person, a scheduler or a resource limit sends these. A fault in the code raises other signals.
OUTSIDE_SIGNALS = (
    signal.SIGKILL,
    signal.SIGTERM,
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGXCPU,
    signal.SIGXFSZ,
)
# No config causes these, and the next config would meet them too.
_CERTAIN = re.compile(
    r"""
    (^|[:\]]\ \W?)(No\ space\ left\ on\ device|Disk\ quota\ exceeded|File\ too\ large|Read-only\ file\ system
        |Too\ many\ open\ files|Input/output\ error|Stale\ file\ handle|Resource\ temporarily\ unavailable
        |file\ too\ short|invalid\ ELF\ header)
    |^(file\ too\ short|invalid\ ELF\ header|cannot\ open\ shared\ object\ file)
    |File\ size\ limit\ exceeded|No\ usable\ temporary\ directory|(create|make)\ temporary\ file
    |(Killed|Terminated)\ signal\ terminated
    |(execute\ command|internal\ compiler\ error):\ (Killed|Terminated)
    |terminated\ with\ signal\ (9|15)\b|cannot\ execute\ \W|error\ while\ loading\ shared\ libraries
    |libnvrtc-builtins|uncorrectable\ ECC|busy\ or\ unavailable
    """,
    re.VERBOSE | re.MULTILINE,
)
# A greedy config may be to blame for these, or else another process.
_SHORT_OF_MEMORY = re.compile(
    r"(?i:out[ _]of[ _]memory|cannot allocate|memory exhausted|memory allocation fail)|MemoryError|bad_alloc"
    r"|ALLOC_FAILED|failed to map segment|cannot map zero-fill"
)
# These may go away with no change to the kernel: a kill, a missing header or library, a compiler's crash.
_PASSING = re.compile(
    "".join(f"{number.name}|" for number in OUTSIDE_SIGNALS)
    + r"No such file or directory|file not found|open source file|cannot find "
    r"|Permission denied|signal terminated|unable to execute|compiler crashed|made no library"
    r"|closed its connection|^Cannot set up ",
    re.MULTILINE,
)
# A compiler quotes the source, which may hold any of those words.
_QUOTED_SOURCE = re.compile(
    r"^ *\d* *\|.*|^.*\n[ ~]*\^[ ~]*$|^.*((:\d+:\d+|\(\d+\)): (error|warning|note)|#\s*error).*", re.MULTILINE
)


class MachineError(Error):
    """This machine failed, so nothing was learnt about the kernel or its config."""


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_machine_trouble(words: str) -> bool:
    return bool(_CERTAIN.search(_QUOTED_SOURCE.sub("", words)))


def is_short_of_memory(words: str) -> bool:
    return bool(_SHORT_OF_MEMORY.search(_QUOTED_SOURCE.sub("", words)))


def is_machine_failure(row: Mapping[str, Any]) -> bool:
    """Whether a trial's failure may be the machine's. Such a row is never reused."""
    if row["status"] not in ("compile_error", "crashed", "invalid") or not isinstance(row["message"], str):
        return False
    words = _QUOTED_SOURCE.sub("", row["message"])
    return any(pattern.search(words) for pattern in (_CERTAIN, _SHORT_OF_MEMORY, _PASSING))


@contextlib.contextmanager
def blaming_the_machine(task: str) -> Iterator[None]:
    """`task` follows "cannot"."""
    try:
        yield
    except (OSError, MemoryError) as error:
        raise MachineError(f"This machine cannot {task}: {str(error) or 'it is out of memory'}.") from error
