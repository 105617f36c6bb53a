"""Starts and replaces a device's measuring process, and decides what of it may serve the next sweep.

A process that has run a user's host code, in C or Python, may hold any state, so it ends with its sweep.
One that has only launched GPU kernels stays, with its context and its last problem's buffers.
"""

import pickle
import threading
from collections.abc import Collection, Hashable
from contextlib import suppress
from typing import Any

from workbench.core.errors import Error
from workbench.engines.base import Backend
from workbench.engines.device import Device
from workbench.engines.registry import get_backend
from workbench.tuning.measure.jobs import Assignment
from workbench.tuning.workers import locks, standby
from workbench.tuning.workers.children import (
    Child,
    ChildDied,
    ChildTimeout,
    Stopped,
    late_variables,
    running,
    surroundings,
)
from workbench.tuning.workers.template import CAN_FORK, Template
from workbench.workloads.base import Workload

_WORKER = "workbench.tuning.workers.worker"
# Importing these starts nothing that a fork would break.
_SAFE_TO_FORK = frozenset({"torch"})
_IDLE_REQUEST_SECONDS = 30


def start_template(backend: Backend, workload: Workload, idle_seconds: float) -> None:
    """Returns at once. It is for a backend whose workers need no variables of their own."""
    if CAN_FORK:
        template = Template(_WORKER, {}, [type(workload).__module__, *backend.meter_modules])
        standby.keep([template], ("template", backend.name), surroundings(), idle_seconds, most=1)


class WorkerHost:
    def __init__(self, device: Device, kind: Hashable, inherited: Hashable) -> None:
        self._device, self._backend = device, get_backend(device.engine)
        self._place, self._idle_seconds = (kind, inherited), 0.0
        self._template: Template | None = None
        self.worker: Child | None = None
        self.jobs_done = 0  # by that worker
        self.may_idle = False  # whether the device has room for an idle worker, as a worker last said
        self.is_inherited = False  # whether it began before this sweep
        self._is_used = self._holds_state = False
        self._variables = late_variables()  # as the worker has them

    @staticmethod
    def lease(device: Device, assignment: Assignment, idle_seconds: float) -> "WorkerHost":
        """One that was kept warm, or else a new one. `give_back` keeps it for `idle_seconds`."""
        libraries = _SAFE_TO_FORK.intersection(assignment.workload.libraries)
        # A library in the template would lend its OpenMP or BLAS to a kernel that shares the process.
        shares_process = get_backend(device.engine).hardware.shares_host_memory
        place = ("measure", device.engine, device.uuid, shares_process and libraries), surroundings()
        host = standby.take(*place) if idle_seconds else None
        host = host or WorkerHost(device, *place)
        host._idle_seconds, host.is_inherited = idle_seconds, host.worker is not None
        # The user's Python must not find PyTorch's settings as a baseline has left them.
        is_fresh = not host._is_used and host._variables == late_variables()
        has_libraries = host._template is not None and libraries <= host._template.imported
        if assignment.leaves_state and not (is_fresh and has_libraries):
            host.retire()
        return host

    def give_back(self) -> None:
        try:
            if self._holds_state or not self._idle_seconds:
                self.retire()
            elif self.worker and self._is_used:
                self.tend()  # large buffers are freed before the sweep returns
        except BaseException:
            self.kill()
            raise
        standby.keep([self], *self._place, self._idle_seconds, most=1)

    def start(self, assignment: Assignment, stop: threading.Event) -> None:
        """Sees that there is a worker for this assignment."""
        workload = assignment.workload
        modules = {
            type(workload).__module__,
            *self._backend.meter_modules,
            *_SAFE_TO_FORK.intersection(workload.libraries),
        }
        self.worker = self.worker or self._new_worker(modules, stop)
        self._is_used = True
        self._holds_state |= assignment.leaves_state or self._backend.hardware.shares_host_memory

    def retire(self) -> None:
        worker, self.worker, self.jobs_done = self.worker, None, 0
        self._is_used = self._holds_state = self.is_inherited = False
        if worker:
            worker.kill()

    def is_current(self) -> bool:
        if self.worker and not self.worker.is_current():
            self.retire()
        return self._template is None or self._template.is_current()

    def tend(self) -> bool:
        """Opens the device in a spare worker, and gives up any worker when the device's memory runs short."""
        try:
            if self.worker:
                self.may_idle = self._ask("idle")
            elif self.may_idle:
                self._open_spare()
        except (Error, ChildDied, ChildTimeout):
            self.may_idle = False
        if not self.may_idle:
            self.retire()
        return True

    def start_killing(self) -> None:
        if worker := self.worker:
            worker.start_killing()

    def kill(self) -> None:
        try:
            self.retire()
        finally:
            if self._template:
                self._template.kill()

    def _new_worker(self, modules: Collection[str], stop: threading.Event) -> Child:
        environment = self._backend.worker_environment(self._device)
        if not (CAN_FORK and self._idle_seconds):
            return Child(running(_WORKER, environment))
        if self._template and not self._template.is_alive():
            self._template.kill()
            self._template = None
        if not (self._template or environment):
            self._template = standby.take(("template", self._backend.name), surroundings())
        self._template = self._template or Template(_WORKER, environment)
        self._template.load(modules, stop)
        self._variables = late_variables()
        return self._template.fork()

    def _open_spare(self) -> None:
        (impatient := threading.Event()).set()
        with suppress(Stopped), locks.timing(self._device, impatient):  # if another is timing, try later
            if self._template:
                self._variables, self.worker = late_variables(), self._template.fork()
            self.may_idle = bool(self.worker and self._ask("open", self._device))

    def _ask(self, action: str, *arguments: Any) -> bool:
        assert self.worker
        return bool(self.worker.request(pickle.dumps((action, arguments, {})), _IDLE_REQUEST_SECONDS).value)
