"""Child processes that answer requests, can be killed at any moment, and never outlive their parent."""

import functools
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import Any

from workbench.core.machine import OUTSIDE_SIGNALS, blaming_the_machine

_POLL_SECONDS = 0.05
_LOG_TAIL_BYTES = 1500
_RENEWAL = b""  # no pickle is empty


class Stopped(Exception):
    """The sweep is ending, so nobody wants the answer."""


class ChildTimeout(Exception):
    pass


class ChildDied(Exception):
    """The message says how, with the child's last output."""

    was_killed = False  # from outside, rather than by a fault of its own


class Child:
    """Runs `python -m module`. It is no fork and never imports the user's script, so that needs no guard."""

    def __init__(
        self, module: str, stop: threading.Event, environment: Mapping[str, str] | None = None
    ) -> None:
        self._stop = stop
        # With our import path, the child finds whatever a pickle names.
        path = os.pathsep.join(entry or os.getcwd() for entry in map(str, sys.path))
        with blaming_the_machine("start a process"), ExitStack() as kept, ExitStack() as handed_over:
            scratch = tempfile.mkdtemp(prefix="workbench-")
            kept.callback(shutil.rmtree, scratch, ignore_errors=True)
            self._log = kept.enter_context(open(os.path.join(scratch, "log"), "a+b", buffering=0))
            ours, theirs = socket.socketpair()
            self._connection = kept.enter_context(Connection(ours.detach()))
            handed_over.enter_context(theirs)
            lifeline, our_end = os.pipe()
            kept.callback(os.close, our_end)
            handed_over.callback(os.close, lifeline)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(theirs.fileno()), str(lifeline), scratch],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=(theirs.fileno(), lifeline),
                env={**os.environ, **(environment or {}), "PYTHONPATH": path, "TMPDIR": scratch},
                start_new_session=True,  # Ctrl-C is for the parent, and one signal reaches its compilers
            )
            self._resources = kept.pop_all()

    def request(self, message: bytes, timeout: float) -> Any:
        """Any exception leaves the child in an unknown state, so the caller must then kill it."""
        deadline = time.monotonic() + timeout
        self._log.truncate(0)
        try:
            self._connection.send_bytes(message)
            while True:
                if self._connection.poll(_POLL_SECONDS):
                    if (answer := self._connection.recv_bytes()) != _RENEWAL:
                        return pickle.loads(answer)
                    deadline = time.monotonic() + timeout
                if self._stop.is_set():
                    raise Stopped
                if time.monotonic() > deadline:
                    raise ChildTimeout
        except (EOFError, OSError):
            raise self._death() from None

    def start_killing(self) -> None:
        """A large process takes a while to end, and several can do so at once. `kill` must follow."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def kill(self) -> None:
        self.start_killing()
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


@functools.cache
def _to_parent() -> Connection:
    return Connection(int(sys.argv[1]))


def renew_limit() -> None:
    """Starts the time limit of the request that the child is answering afresh."""
    _to_parent().send_bytes(_RENEWAL)


def serve(answer: Callable[[Any], Any]) -> None:
    """The child's side."""
    connection, lifeline, scratch = _to_parent(), int(sys.argv[2]), sys.argv[3]

    def die_with_parent() -> None:
        os.read(lifeline, 1)  # returns when the parent's end closes, however the parent ended
        shutil.rmtree(scratch, ignore_errors=True)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=die_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        while True:
            connection.send_bytes(pickle.dumps(answer(pickle.loads(connection.recv_bytes()))))
    die_with_parent()
