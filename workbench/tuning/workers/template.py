"""A process that has done its imports and nothing else. Its forks are clean workers that start at once."""

import gc
import importlib
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, NoReturn

from workbench.core.machine import MachineError
from workbench.tuning.workers import serving
from workbench.tuning.workers.children import Child, ChildDied, ChildTimeout, late_variables, running

# On macOS, the system's libraries do not survive a fork.
CAN_FORK = sys.platform == "linux"

_IMPORT_SECONDS = 900
_ANSWER_SECONDS = 60
_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS = 0.0005, 0.01


class Template(Child):
    """For one thread at a time. Given the argument `template`, `module` must call `serve_forks`."""

    def __init__(self, module: str, environment: Mapping[str, str], modules: Collection[str] = ()) -> None:
        """It begins to import `modules` at once."""
        super().__init__(running(module, environment, "template", *modules))
        self.imported: set[str] = set()

    def load(self, modules: Collection[str], stop: threading.Event) -> None:
        """A module that fails is passed over, since whatever needs it will say what is wrong."""
        if not self.imported.issuperset(modules):
            with self._killed_on_failure():
                self.request(pickle.dumps(("import", sorted(modules))), _IMPORT_SECONDS, stop)
        self.imported.update(modules)

    def fork(self) -> Child:
        def start(descriptors: Sequence[int], scratch: str, log: BinaryIO) -> _Fork:
            variables = late_variables() | {"TMPDIR": scratch}
            with self._killed_on_failure():
                self.connection.send_bytes(pickle.dumps(("fork", variables)))
                with _as_socket(self.connection) as channel:
                    socket.send_fds(channel, [b"!"], [*descriptors, log.fileno()])
                pid = self.answer(_ANSWER_SECONDS)
            if isinstance(pid, OSError):
                raise pid
            return _Fork(self, pid)

        return Child(start, within=self.scratch)

    def status_of(self, pid: int) -> int | None:
        """As `Popen.poll`. A fork keeps its number until its status has been given."""
        try:
            with self._killed_on_failure():
                return self.request(pickle.dumps(("poll", pid)), _ANSWER_SECONDS)
        except MachineError:
            return -signal.SIGKILL

    @contextmanager
    def _killed_on_failure(self) -> Iterator[None]:
        if self.connection.closed:
            raise MachineError("This machine cannot start a process to measure in.")
        try:
            yield
        except BaseException as error:
            self.kill()
            if isinstance(error, ChildDied | ChildTimeout | OSError):
                cause = str(error) or "It did not answer."
                raise MachineError(f"This machine cannot start a process to measure in. {cause}") from None
            raise


class _Fork:
    def __init__(self, template: Template, pid: int) -> None:
        self._template, self.pid = template, pid
        self._status: int | None = None

    def wait(self, timeout: float | None = None) -> int:
        started, pause = time.monotonic(), _FIRST_POLL_SECONDS
        while self._status is None:
            if timeout is not None and time.monotonic() - started > timeout:
                raise subprocess.TimeoutExpired("the worker", timeout)
            time.sleep(pause)
            self._status, pause = self._template.status_of(self.pid), min(2 * pause, _LAST_POLL_SECONDS)
        return self._status


def serve_forks(work: Callable[[], None]) -> None:
    """The template's side. Each fork calls `work`, as if it had been started with `running`."""

    def answer(request: tuple[str, Any]) -> Any:
        action, argument = request
        if action == "fork":
            return _fork(work, argument)
        if action == "poll":
            pid, status = os.waitpid(argument, os.WNOHANG)
            serving.forks.discard(pid)
            return os.waitstatus_to_exitcode(status) if pid else None
        return _import(argument)

    _import(sys.argv[5:])
    serving.serve(answer)


def _import(modules: Sequence[str]) -> None:
    for module in modules:
        with suppress(Exception):
            importlib.import_module(module)
    gc.freeze()  # a fork's collector would otherwise copy every page that holds an object


def _fork(work: Callable[[], None], variables: Mapping[str, str | None]) -> int | OSError:
    with _as_socket(serving.to_parent()) as channel:
        descriptors = socket.recv_fds(channel, 1, 3)[1]
    try:
        # Python warns of the other threads, but they only wait, and hold no lock.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            pid = os.fork()
        if not pid:
            _become_worker(work, descriptors, variables)
        with suppress(ProcessLookupError):
            os.setpgid(pid, pid)  # the parent may kill the group before the fork has run
        serving.forks.add(pid)
        return pid
    except OSError as error:
        return error
    finally:
        for descriptor in descriptors:
            os.close(descriptor)


def _become_worker(
    work: Callable[[], None], descriptors: Sequence[int], variables: Mapping[str, str | None]
) -> NoReturn:
    status = 1
    try:
        os.setpgid(0, 0)
        serving.to_parent().close()
        serving.forks, serving.started = set(), time.time()
        connection, lifeline, log = descriptors
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log, stream.fileno())
        for name, value in variables.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})
        sys.argv[1:], tempfile.tempdir = [str(connection), str(lifeline), os.environ["TMPDIR"]], None
        importlib.invalidate_caches()  # the user may have written a module since
        if random := sys.modules.get("numpy.random"):
            random.seed()
        work()
    except SystemExit as exit:
        status = exit.code if isinstance(exit.code, int) else int(exit.code is not None)
        if not isinstance(exit.code, int | None):
            print(exit.code, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    finally:
        with suppress(Exception):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(status)


def _as_socket(connection: Any) -> socket.socket:
    channel = socket.socket(fileno=os.dup(connection.fileno()))
    channel.setblocking(True)  # a default timeout would make the shared descriptor non-blocking
    return channel
