"""Child processes that answer requests, can be killed at any moment, and never outlive their parent."""

import math
import os
import pickle
import resource
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import Any, BinaryIO, Protocol

from workbench.core.machine import OUTSIDE_SIGNALS, blaming_the_machine
from workbench.tuning.workers.serving import IS_CURRENT, RENEWAL

# These may change with every sweep, and nothing reads them at import. A fork is given their present values.
_LATE_VARIABLES = ("WORKBENCH_HISTORY", "PYTEST_CURRENT_TEST")

_POLL_SECONDS = 0.05
_LOG_TAIL_BYTES = 1500
_PROMPT_ANSWER_SECONDS = 5
_LIMITS = [getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")]


class Stopped(Exception):
    """The sweep is ending, so nobody wants the answer."""


class ChildTimeout(Exception):
    pass


class ChildDied(Exception):
    """The message says how, with the child's last output."""

    was_killed = False  # from outside, rather than by a fault of its own


class Process(Protocol):
    pid: int  # of its process group too

    def wait(self, timeout: float | None = None) -> int: ...


# Takes the child's ends of its connection and lifeline, its scratch folder and its log.
Starter = Callable[[Sequence[int], str, BinaryIO], Process]

_children: "weakref.WeakSet[Child]" = weakref.WeakSet()


def surroundings() -> Hashable:
    """What a child inherits. One that was started in other surroundings must not be used again."""
    variables = {name: value for name, value in os.environ.items() if name not in _LATE_VARIABLES}
    with blaming_the_machine("start a process"):
        folder = os.stat(".")
        return (
            frozenset(variables.items()),
            (folder.st_dev, folder.st_ino),
            (sys.executable, _import_path(), tempfile.gettempdir(), os.geteuid(), os.nice(0)),
            frozenset(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()),
            tuple(map(resource.getrlimit, _LIMITS)),
        )


def late_variables() -> dict[str, str | None]:
    return {name: os.environ.get(name) for name in _LATE_VARIABLES}


def running(module: str, environment: Mapping[str, str], *arguments: str) -> Starter:
    """Starts `python -m module`, which never imports the user's script, so that needs no guard."""

    def start(descriptors: Sequence[int], scratch: str, log: BinaryIO) -> Process:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", module, *map(str, descriptors), scratch, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=descriptors,
            # With our import path, the child finds whatever a pickle names.
            env={**os.environ, **environment, "PYTHONPATH": _import_path(), "TMPDIR": scratch},
            start_new_session=True,  # Ctrl-C is for the parent, and one signal reaches its compilers
        )

    return start


class Child:
    def __init__(self, start: Starter, within: str | None = None) -> None:
        """Its scratch folder is made `within` another, or else in the temporary folder."""
        with blaming_the_machine("start a process"), ExitStack() as kept, ExitStack() as handed_over:
            self.scratch = tempfile.mkdtemp(prefix="workbench-", dir=within)
            kept.callback(shutil.rmtree, self.scratch, ignore_errors=True)
            self._log = kept.enter_context(open(os.path.join(self.scratch, "log"), "a+b", buffering=0))
            ours, theirs = socket.socketpair()
            self.connection = kept.enter_context(Connection(ours.detach()))
            handed_over.enter_context(theirs)
            lifeline, our_end = os.pipe()
            self._lifeline = kept.enter_context(Connection(our_end, readable=False))
            handed_over.callback(os.close, lifeline)
            _children.add(self)
            self._process = start((theirs.fileno(), lifeline), self.scratch, self._log)
            self._resources = kept.pop_all()
        self._has_ended = False

    def request(
        self, message: bytes, timeout: float, stop: threading.Event | None = None, grace_s: float = 0
    ) -> Any:
        """Any exception leaves the child in an unknown state, so the caller must then kill it.

        After `stop`, it still waits `grace_s` for the answer, which would spare the process.
        """
        self._log.truncate(0)
        try:
            self.connection.send_bytes(message)
        except OSError:
            raise self._death() from None
        return self.answer(timeout, stop, grace_s)

    def answer(self, timeout: float, stop: threading.Event | None = None, grace_s: float = 0) -> Any:
        deadline, last_moment = time.monotonic() + timeout, math.inf
        try:
            while True:
                if self.connection.poll(_POLL_SECONDS):
                    if (answer := self.connection.recv_bytes()) != RENEWAL:
                        return pickle.loads(answer)
                    deadline = time.monotonic() + timeout
                if stop and stop.is_set():
                    last_moment = min(last_moment, time.monotonic() + grace_s)
                if time.monotonic() >= last_moment:
                    raise Stopped
                if time.monotonic() > deadline:
                    raise ChildTimeout
        except (EOFError, OSError):
            raise self._death() from None

    def is_alive(self) -> bool:
        """Between requests, only its end makes the connection readable."""
        return not (self.connection.closed or self.connection.poll()) and os.path.isdir(self.scratch)

    def is_current(self) -> bool:
        """Whether it is alive, and nothing that it has imported has been edited. If not, kill it."""
        try:
            return self.is_alive() and self.request(IS_CURRENT, _PROMPT_ANSWER_SECONDS)
        except (ChildDied, ChildTimeout):
            return False

    def tend(self) -> bool:
        return self.is_alive()

    def start_killing(self) -> None:
        """A large process takes a while to end, and several can do so at once. `kill` must follow."""
        if not self._has_ended:  # or its number may be another's by now
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def kill(self) -> None:
        self.start_killing()
        self._has_ended = True
        self._process.wait()
        self._resources.close()

    def _death(self) -> ChildDied:
        try:
            code = self._process.wait(2)
        except subprocess.TimeoutExpired:
            return ChildDied("The process closed its connection.")
        if code < 0:
            name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
            how = f"died of {name} ({signal.strsignal(-code)})"
        else:
            how = f"exited with status {code}"
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES, 0))
        death = ChildDied(f"The process {how}. {self._log.read().decode(errors='replace')}".strip())
        death.was_killed = -code in OUTSIDE_SIGNALS
        return death


def _import_path() -> str:
    return os.pathsep.join(entry or os.getcwd() for entry in map(str, sys.path))


def _disown_children() -> None:
    """In a fork of the parent, such as a DataLoader's. Its copies of the lifelines would keep them alive."""
    for child in list(_children):
        child.connection.close()
        child._lifeline.close()
    _children.clear()


os.register_at_fork(after_in_child=_disown_children)
