"""Keeps processes between sweeps, and ends those that stay idle."""

import atexit
import math
import os
import threading
import time
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

from workbench.core.errors import Error

VARIABLE = "WORKBENCH_KEEP_WARM"
DEFAULT_SECONDS = 300.0

_TENDING_SECONDS = 0.25


class Kept(Protocol):
    def is_current(self) -> bool:
        """Whether it is fit for another sweep."""

    def tend(self) -> bool:
        """Called now and then while it is idle. False ends it."""

    def start_killing(self) -> None: ...

    def kill(self) -> None: ...


@dataclass(eq=False)
class _Idle:
    kept: Kept
    kind: Hashable
    surroundings: Hashable
    until: float
    in_hand: threading.Lock = field(default_factory=threading.Lock)  # held while it is being tended


class _Standby:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.idle: list[_Idle] = []
        self.keeper: threading.Thread | None = None

    def remove(self, entries: Sequence[_Idle]) -> list[_Idle]:
        """Those that no other thread has removed."""
        with self.lock:
            removed = [entry for entry in entries if entry in self.idle]
            self.idle = [entry for entry in self.idle if entry not in removed]
        return removed

    def end(self, entries: Sequence[_Idle]) -> None:
        removed = self.remove(entries)
        for entry in removed:
            entry.kept.start_killing()
        for entry in removed:
            with entry.in_hand:
                entry.kept.kill()

    def keep_watch(self) -> None:
        while True:
            time.sleep(_TENDING_SECONDS)
            with self.lock:
                if not (entries := self.idle):
                    self.keeper = None
                    return
            self.end([entry for entry in entries if not self._may_stay(entry)])

    def _may_stay(self, entry: _Idle) -> bool:
        with entry.in_hand, suppress(Exception):  # the others must still be watched
            return entry not in self.idle or (time.monotonic() < entry.until and entry.kept.tend())
        return False


_standby = _Standby()


def idle_seconds() -> float:
    text = os.environ.get(VARIABLE, "").strip()
    try:
        if 0 <= (seconds := float(text or DEFAULT_SECONDS)) < math.inf:
            return seconds
    except ValueError:
        pass
    raise Error(f"{VARIABLE} must be a number of seconds, or 0 to keep no process, not {text!r}.")


def count(kind: Hashable) -> int:
    return sum(entry.kind == kind for entry in _standby.idle)


def take(kind: Hashable, surroundings: Hashable) -> Any:
    """An idle one of this kind, or None. Those from other surroundings are ended."""
    _standby.end([e for e in _standby.idle if e.kind == kind and e.surroundings != surroundings])
    for entry in reversed(_standby.idle):
        if (entry.kind, entry.surroundings) == (kind, surroundings) and _standby.remove([entry]):
            with entry.in_hand:
                if entry.kept.is_current():
                    return entry.kept
                entry.kept.kill()
    return None


def keep(kept: Sequence[Kept], kind: Hashable, surroundings: Hashable, seconds: float, most: int) -> None:
    """Holds them for this long, and ends the oldest of their kind beyond `most`."""
    with _standby.lock:
        until = time.monotonic() + seconds
        _standby.idle = [*_standby.idle, *(_Idle(each, kind, surroundings, until) for each in kept)]
        alike = [entry for entry in _standby.idle if entry.kind == kind]
        if seconds and alike and _standby.keeper is None:
            _standby.keeper = threading.Thread(None, _standby.keep_watch, "workbench-standby", daemon=True)
            _standby.keeper.start()
    _standby.end(alike[:-most] if seconds else [entry for entry in alike if entry.kept in kept])


def release() -> None:
    """Ends the processes that are kept warm between sweeps, which frees their memory on the GPU.

    A sweep that is running keeps its own.
    """
    _standby.end(_standby.idle)


atexit.register(release)
os.register_at_fork(after_in_child=_standby.__init__)  # type: ignore[misc]  # they are the parent's
