"""Child processes that answer requests, can be killed at any moment, and never outlive their parent."""

import contextlib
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
from multiprocessing.connection import Connection
from typing import Any

_POLL_SECONDS = 0.05
_LOG_TAIL_BYTES = 1500


class Stopped(Exception):
    """The sweep is ending, so nobody wants the answer."""


class ChildTimeout(Exception):
    pass


class ChildDied(Exception):
    """The message says how, with the child's last output."""


class Child:
    """Runs `python -m module`. It is no fork and never imports the user's script, so that needs no guard."""

    def __init__(
        self, module: str, stop: threading.Event, environment: Mapping[str, str] | None = None
    ) -> None:
        self._stop = stop
        self._scratch = tempfile.mkdtemp(prefix="workbench-")
        self._log_path = os.path.join(self._scratch, "log")
        ours, theirs = socket.socketpair()
        lifeline, self._lifeline = os.pipe()
        # With our import path, the child finds whatever a pickle names.
        path = os.pathsep.join(entry or os.getcwd() for entry in map(str, sys.path))
        with theirs, open(self._log_path, "ab") as log:
            try:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", module, str(theirs.fileno()), str(lifeline), self._scratch],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=(theirs.fileno(), lifeline),
                    env={**os.environ, **(environment or {}), "PYTHONPATH": path, "TMPDIR": self._scratch},
                    start_new_session=True,  # Ctrl-C is for the parent, and one signal reaches its compilers
                )
            finally:
                os.close(lifeline)
        self._connection = Connection(ours.detach())

    def request(self, message: bytes, timeout: float) -> Any:
        """Any exception leaves the child in an unknown state, so the caller must then kill it."""
        deadline = time.monotonic() + timeout
        os.truncate(self._log_path, 0)
        try:
            self._connection.send_bytes(message)
            while not self._connection.poll(_POLL_SECONDS):
                if self._stop.is_set():
                    raise Stopped
                if time.monotonic() > deadline:
                    raise ChildTimeout
            return pickle.loads(self._connection.recv_bytes())
        except (EOFError, OSError):
            raise ChildDied(self._last_words()) from None

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._connection.close()
        os.close(self._lifeline)
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _last_words(self) -> str:
        try:
            code = self._process.wait(2)
        except subprocess.TimeoutExpired:
            return "The process closed its connection."
        if code < 0:
            name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
            how = f"died of {name} ({signal.strsignal(-code)})"
        else:
            how = f"exited with status {code}"
        with open(self._log_path, "rb") as log:
            log.seek(max(os.path.getsize(self._log_path) - _LOG_TAIL_BYTES, 0))
            return f"The process {how}. {log.read().decode(errors='replace')}".strip()


def serve(answer: Callable[[Any], Any]) -> None:
    """The child's side."""
    connection, lifeline, scratch = Connection(int(sys.argv[1])), int(sys.argv[2]), sys.argv[3]

    def die_with_parent() -> None:
        os.read(lifeline, 1)  # returns when the parent's end closes, however the parent ended
        shutil.rmtree(scratch, ignore_errors=True)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=die_with_parent, daemon=True).start()
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            connection.send_bytes(pickle.dumps(answer(pickle.loads(connection.recv_bytes()))))
    die_with_parent()
