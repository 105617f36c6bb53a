"""Device runners on a dask.distributed cluster: one for each device, however many Dask workers can see it.

Only the sweeping process writes rows, and only from answers that it has received, so a lost worker
can neither lose a row nor double one.
"""

import math
import socket
import threading
import time
import uuid
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import cloudpickle

from workbench.core.errors import Error
from workbench.engines.compiling import usable_cores
from workbench.engines.device import Device
from workbench.engines.registry import find_device
from workbench.tuning.measure.jobs import Assignment, Job, Outcome
from workbench.tuning.workers.children import Stopped
from workbench.tuning.workers.runner import LocalRunner

_POLL_SECONDS = 0.2
_WORKER_WAIT_SECONDS = 30
_JOBS_IN_FLIGHT_PER_CORE = 5

# On a Dask worker, by the sweep's token and the worker's address: its runner and current assignment.
_hosted: dict[tuple[str, str], tuple[LocalRunner, Assignment]] = {}
_hosting = threading.Lock()


def cluster_runners(client: Any, engine: str | None, index: int | None) -> list["ClusterRunner"]:
    """A runner for each kind of device, since unlike devices are never ranked together."""
    if not all(hasattr(client, name) for name in ("submit", "run", "nthreads")):
        raise Error(f"client must be a dask.distributed Client, not {type(client).__name__}.")
    sites = _survey(client, engine, index)
    kinds = {_kind(site[0]): site[0] for site in sites.values()}
    return [ClusterRunner(client, device, engine, index) for _, device in sorted(kinds.items())]


class ClusterRunner:
    """All the cluster's devices of one kind."""

    def __init__(self, client: Any, device: Device, engine: str | None, index: int | None) -> None:
        self.device = device
        self._client, self._selection, self._token = client, (engine, index), uuid.uuid4().hex
        self._stop, self._lock = threading.Event(), threading.Lock()
        self._workers: dict[str, Device] = {}
        self._assigned: dict[str, str] = {}
        self._load: dict[str, int] = defaultdict(int)
        self._current = ""  # the id of the assignment whose answers are still wanted
        self._roll: tuple[float, set[str]] = (-math.inf, set())
        self.width = self._recruit()
        self._waiting = ThreadPoolExecutor(_JOBS_IN_FLIGHT_PER_CORE * self.width, "workbench-cluster")

    def submit(self, assignment: Assignment, job: Job) -> Future[list[Outcome]]:
        self._current = assignment.id
        return self._waiting.submit(self._run, assignment, job)

    def close(self) -> None:
        self._stop.set()
        self._waiting.shutdown(cancel_futures=True)
        if hosts := list(self._assigned.keys() & self._client.nthreads().keys()):
            self._client.run(_close, self._token, workers=hosts, on_error="ignore")

    def _recruit(self) -> int:
        """Keeps one Dask worker for each device, preferring those already at work. Returns their cores."""
        sites = _survey(self._client, *self._selection)
        chosen: dict[tuple[str, str], str] = {}
        for address in sorted(sites, key=lambda address: (address not in self._workers, address)):
            device, host, _ = sites[address]
            if _kind(device) == _kind(self.device):
                chosen.setdefault((host, device.uuid), address)
        if not chosen:
            raise Error(f"No Dask worker with a {self.device.name} is left.")
        self._workers = {address: sites[address][0] for address in chosen.values()}
        return sum(sites[address][2] for address in self._workers)

    def _run(self, assignment: Assignment, job: Job) -> list[Outcome]:
        while not self._stop.is_set() and assignment.id == self._current:
            with self._lock:
                address = min(self._workers, key=self._load.__getitem__)
                self._load[address] += 1
            try:
                return self._run_at(address, assignment, job)
            except (Error, Stopped):
                raise
            except Exception as error:
                self._replace(address, error)
            finally:
                with self._lock:
                    self._load[address] -= 1
        raise Stopped

    def _run_at(self, address: str, assignment: Assignment, job: Job) -> list[Outcome]:
        with self._lock:
            if assignment.id != self._current:  # assigning it again would displace the next problem
                raise Stopped
            if self._assigned.get(address) != assignment.id:
                payload = cloudpickle.dumps(assignment)
                self._client.run(_assign, self._token, self._workers[address], payload, workers=[address])
                self._assigned[address] = assignment.id
        # As bytes, so that Dask does not search the job for keys of its own.
        payload = cloudpickle.dumps((job, assignment.leader.value))
        arguments = (self._token.encode(), assignment.id.encode(), payload)
        task = self._client.submit(_measure, *arguments, workers=[address], pure=False)
        finished = threading.Event()
        task.add_done_callback(lambda _: finished.set())
        try:
            # A task that is tied to a dead worker waits for ever, so its worker is watched instead.
            while not finished.wait(_POLL_SECONDS):
                if self._stop.is_set():
                    raise Stopped
                if not self._is_alive(address):
                    raise ConnectionError(f"{address} has left the cluster")
            if outcomes := task.result(timeout=_WORKER_WAIT_SECONDS):
                return outcomes
            raise Stopped if assignment.id != self._current else ConnectionError("it gave up the job")
        finally:
            task.cancel()

    def _is_alive(self, address: str) -> bool:
        """Hundreds of jobs may be waiting, so they share the scheduler's answer."""
        with self._lock:
            asked_at, addresses = self._roll
            if address not in addresses or time.monotonic() - asked_at > _POLL_SECONDS:
                self._roll = (time.monotonic(), set(self._client.nthreads()))
            return address in self._roll[1]

    def _replace(self, address: str, cause: Exception) -> None:
        for _ in range(int(5 / _POLL_SECONDS)):  # the scheduler may learn of a death after we do
            if not self._is_alive(address) or self._stop.wait(_POLL_SECONDS):
                break
        else:
            raise Error(f"The Dask worker {address} failed: {cause!r}.") from cause
        with self._lock:
            if address in self._workers and not self._stop.is_set():
                self._recruit()


def _kind(device: Device) -> tuple[str, ...]:
    return device.name, device.arch, device.compiler


def _survey(client: Any, engine: str | None, index: int | None) -> dict[str, tuple[Device, str, int]]:
    try:
        client.wait_for_workers(1, timeout=_WORKER_WAIT_SECONDS)
    except TimeoutError:
        raise Error(f"The Dask cluster has had no worker for {_WORKER_WAIT_SECONDS} s.") from None
    answers = client.run(_describe, engine, index, on_error="return")
    sites = {address: answer for address, answer in answers.items() if isinstance(answer, tuple)}
    if not sites:
        raise Error(f"No Dask worker can run this sweep: {next(iter(answers.values()), 'there is none')}")
    return sites


def _describe(engine: str | None, index: int | None) -> tuple[Device, str, int]:
    return find_device(engine, index), socket.gethostname(), usable_cores()


def _assign(token: str, device: Device, payload: bytes, dask_worker: Any) -> None:
    key = (token, dask_worker.address)
    with _hosting:
        _hosted[key] = (
            _hosted[key][0] if key in _hosted else LocalRunner(device, keeps_warm=False),
            cloudpickle.loads(payload),
        )


def _measure(token: bytes, assignment_id: bytes, payload: bytes) -> list[Outcome]:
    from distributed import get_worker, secede

    runner, assignment = _hosted.get((token.decode(), get_worker().address), (None, None))
    if runner is None or assignment is None or assignment.id != assignment_id.decode():
        return []  # a job that its sweep has given up
    job, leader = cloudpickle.loads(payload)
    assignment.leader.report(leader)  # this host has only a copy of the assignment
    future = runner.submit(assignment, job)
    secede()  # frees Dask's thread, so that the next jobs compile meanwhile
    try:
        return future.result()
    except Stopped:
        return []


def _close(token: str, dask_worker: Any) -> None:
    with _hosting:
        runner, _ = _hosted.pop((token, dask_worker.address), (None, None))
    if runner:
        runner.close()
