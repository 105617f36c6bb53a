"""A device with its compilers and supervised worker. Jobs compile in parallel, and are measured in turn."""

import threading
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

import cloudpickle

from workbench.core.errors import Error
from workbench.core.machine import MachineError, blaming_the_machine, is_short_of_memory
from workbench.engines.compiling import usable_cores
from workbench.engines.device import Device
from workbench.engines.registry import get_backend
from workbench.engines.sources import Binary
from workbench.space.knobs import config_json
from workbench.tuning.measure.jobs import Assignment, Candidate, Job, Outcome, Reply, failure, status_of
from workbench.tuning.workers import locks, standby
from workbench.tuning.workers.children import ChildDied, ChildTimeout, Stopped
from workbench.tuning.workers.compile_pool import CompilePool, start_compilers
from workbench.tuning.workers.futures import submit_after
from workbench.tuning.workers.identical import IdenticalTrials
from workbench.tuning.workers.worker_host import WorkerHost, start_template
from workbench.workloads.base import Workload

# For work that is no candidate's doing: starting Python, computing a reference, importing a library.
_SET_UP_SECONDS = 900
# A function's first call gets this, and twice a trial's limit, for set-up that is not a known compiler's.
_FIRST_CALL_SECONDS = 10
# Kernels stay loaded for good, and a process can map only so many.
_JOBS_PER_WORKER = 2000
# A trial that is under way at a stop gets this long to end, as a new worker would take longer to start.
_GRACE_SECONDS = 0.2
_MOST_STARTED_AHEAD = 16
_IN_ORDER = 16

_started_ahead: set[str] = set()  # engines


class DeviceRunner(Protocol):
    device: Device
    width: int  # how many compiles can run at once

    def submit(self, assignment: Assignment, job: Job) -> Future[list[Outcome]]:
        """An outcome for each candidate, or one failure for them all."""

    def close(self) -> None:
        """Ends all work within a moment, and leaves no process at work."""


class SetUpError(Error):
    """A problem's buffers or reference could not be made, so none of its configs can run."""

    is_over_limit = False


class _Failed(Exception):
    def __init__(self, outcome: Outcome, is_doubtful: bool = False) -> None:
        self.outcome, self.is_doubtful = outcome, is_doubtful


def start_ahead(engine: str, workload: Workload, most_configs: float) -> None:
    """A process takes a while to find its first GPU, and meanwhile the sweep's processes can start."""
    backend, seconds = get_backend(engine), standby.idle_seconds()
    if seconds and not backend.hardware.shares_host_cores and engine not in _started_ahead:
        _started_ahead.add(engine)
        start_template(backend, workload, seconds)
        start_compilers(int(min(usable_cores(), most_configs, _MOST_STARTED_AHEAD)), engine, seconds)


class LocalRunner:
    def __init__(self, device: Device, *, keeps_warm: bool = True) -> None:
        self.device, self.width = device, usable_cores()
        self._backend = get_backend(device.engine)
        self._stop = threading.Event()
        self._compilers = CompilePool(device, self._stop, keeps_warm=keeps_warm)
        self._meter_sources = self._backend.meter_sources()
        self._measuring = ThreadPoolExecutor(1, "workbench-measure")
        self._idle_seconds = standby.idle_seconds() * keeps_warm
        self._host: WorkerHost | None = None
        self._identical = IdenticalTrials()
        self._meter_builds: list[Future[list[Binary]]] = []
        self._submitted: Counter[str] = Counter()  # jobs, by assignment
        # What the worker has been given: an assignment's id, then each `_once` step that it has done.
        self._prepared: set[str] = set()

    def submit(self, assignment: Assignment, job: Job) -> Future[list[Outcome]]:
        if sources := self._meter_sources:  # the worker then finds them in the cache, or else builds them
            self._meter_sources = []
            self._meter_builds = [self._compilers.submit([source], _SET_UP_SECONDS) for source in sources]
        wanted = [*job.candidates, *filter(None, [job.reference_config])]
        builds = [self._compilers.submit(candidate.kernels, assignment.timeout) for candidate in wanted]
        run = partial(self._run, assignment, job, builds)
        self._submitted[assignment.id] += 1
        # The first configs run in order. After them, a GPU does not stand idle behind a slow compile.
        if (
            self._submitted[assignment.id] > max(self.width, _IN_ORDER)
            and not self._backend.hardware.shares_host_cores
        ):
            future = submit_after(builds[0], self._measuring, run)
        else:
            future = self._measuring.submit(run)
        future.add_done_callback(lambda _: [build.cancel() for build in builds])
        return future

    def close(self) -> None:
        self._stop.set()
        self._compilers.close()
        self._measuring.shutdown(cancel_futures=True)
        host, self._host = self._host, None
        if host:
            host.give_back()

    @blaming_the_machine("go on with the sweep")
    def _run(self, assignment: Assignment, job: Job, builds: Sequence[Future[list[Binary]]]) -> list[Outcome]:
        if self._stop.is_set():
            raise Stopped
        binaries: list[list[Binary]] = []
        try:
            # The worker can start while the first kernels compile.
            if self._backend.hardware.shares_host_cores:
                if assignment.id not in self._prepared:
                    with locks.compiling(self._stop):
                        self._assign(assignment)
            else:
                self._import_libraries(assignment)
                self._await_meter()
                with locks.timing(self.device, self._stop):
                    self._assign(assignment)
            binaries = [self._built(build, assignment.timeout) for build in builds]
            key = self._identical.key(assignment, job, binaries[0])
            if shared := self._identical.recall(key):
                return [shared]
            with locks.timing(self.device, self._stop):
                try:
                    outcomes = self._measure(assignment, job, binaries)
                except _Failed as failed:
                    if not failed.is_doubtful:
                        raise
                    outcomes = self._measure(assignment, job, binaries)
            self._identical.add(key, job.candidates[0], outcomes[0])
            return outcomes
        except _Failed as failed:
            return [_with_likely_cause(failed.outcome, binaries[0] if binaries else [])]

    def _built(self, build: Future[list[Binary]], timeout: float) -> list[Binary]:
        try:
            return build.result()
        except ChildTimeout:
            raise _Failed(failure("timeout", f"Compiling took over {timeout:g} s.")) from None
        except Error as error:
            if status := status_of(error):
                raise _Failed(failure(status, error)) from None
            raise

    def _measure(self, assignment: Assignment, job: Job, binaries: list[list[Binary]]) -> list[Outcome]:
        assert self._host
        if self._host.jobs_done >= _JOBS_PER_WORKER:
            self._retire_worker()
        self._assign(assignment)
        self._host.jobs_done += 1
        timeout = assignment.timeout
        if job.reference_config:
            self._prepare(job.reference_config, timeout)
            self._once(
                "reference_config", timeout, "adopt_reference_config", job.reference_config, binaries[-1]
            )
        for candidate in job.candidates:
            self._prepare(candidate, timeout)
        if job.is_retiming:
            finalists = list(zip(job.candidates, binaries, strict=False))
            return self._ask(2 * timeout * len(finalists), "retime", finalists)
        (candidate,) = job.candidates
        is_reference = assignment.workload.needs_reference_config and job.reference_config is None
        leader = assignment.leader.value if job.drops_losers else None
        outcome = self._ask(timeout, "measure", candidate, binaries[0], leader, is_reference=is_reference)
        if job.drops_losers:  # the next job starts before the search has seen this outcome
            assignment.report(outcome)
        return [outcome]

    def _prepare(self, candidate: Candidate, timeout: float) -> None:
        if candidate.compiles_when_called:
            step = f"call {candidate.builder} {config_json(candidate.config)}"
            self._once(step, 2 * timeout + _FIRST_CALL_SECONDS, "call_first", candidate)
        elif candidate.has_alternatives:
            self._once(f"select {candidate.builder}", _SET_UP_SECONDS, "select", candidate)

    def _start_worker(self, assignment: Assignment) -> WorkerHost:
        self._host = self._host or WorkerHost.lease(self.device, assignment, self._idle_seconds)
        self._host.start(assignment, self._stop)
        return self._host

    def _import_libraries(self, assignment: Assignment) -> None:
        """This takes seconds, for which other sweeps need not wait."""
        if assignment.id in self._prepared:
            return
        self._start_worker(assignment)
        if libraries := assignment.workload.libraries:
            with suppress(_Failed):  # whatever needs the library will say what is wrong
                self._ask(_SET_UP_SECONDS, "import", sorted(libraries))

    def _await_meter(self) -> None:
        """The worker would compile the meter's kernels too. It opens the device while it waits for them."""
        builds, self._meter_builds = self._meter_builds, []
        if not all(build.done() for build in builds):
            with suppress(_Failed), locks.timing(self.device, self._stop):  # assigning says what is wrong
                self._ask(_SET_UP_SECONDS, "connect", self.device)
            wait(builds)

    def _assign(self, assignment: Assignment) -> None:
        if assignment.id in self._prepared:
            return
        host, self._prepared = self._start_worker(assignment), set()
        is_inherited = host.is_inherited
        try:
            host.may_idle = self._ask(_SET_UP_SECONDS, "assign", self.device, assignment)
        except _Failed as failed:
            if is_inherited:  # an earlier sweep may be to blame
                self._retire_worker()
                return self._assign(assignment)
            message = failed.outcome["message"]
            error = SetUpError(f"Cannot set up `{assignment.workload}` on {self.device.name}: {message}")
            error.is_over_limit = failed.outcome["status"] == "invalid" or is_short_of_memory(message)
            raise error from None
        self._prepared.add(assignment.id)

    def _once(self, name: str, timeout: float, action: str, *arguments: Any) -> None:
        if name not in self._prepared:
            self._ask(timeout, action, *arguments)
            self._prepared.add(name)

    def _ask(self, timeout: float, action: str, *arguments: Any, **options: Any) -> Any:
        host = self._host
        assert host and host.worker
        try:
            message = cloudpickle.dumps((action, arguments, options))
        except Exception as error:  # pickling runs the objects' own code
            raise Error(f"Cannot send the solver or kernel to the measuring process: {error}.") from error
        reply: Reply
        try:
            reply = host.worker.request(message, timeout, self._stop, _GRACE_SECONDS)
        except ChildTimeout:
            reply = Reply(
                failure=failure(
                    "timeout",
                    f"{'The first call' if action == 'call_first' else 'Running'} took over {timeout:g} s.",
                ),
                is_spent=True,
            )
        except ChildDied as death:
            reply = Reply(failure=failure("crashed", death), is_spent=True, is_doubtful=death.was_killed)
        except BaseException:
            self._retire_worker()
            raise
        # Where kernels share the worker's heap, a crash may be the late effect of an earlier kernel's write.
        has_company = reply.is_spent and host.jobs_done > 1 and self._backend.hardware.shares_host_memory
        if reply.is_spent:
            self._retire_worker()
        if reply.failure and reply.blames_machine:
            cause = reply.failure["message"]
            raise MachineError(
                f"This machine could not run a config, so nothing is stored against it: {cause}"
            )
        if reply.failure:
            raise _Failed(
                reply.failure, reply.is_doubtful or (has_company and reply.failure["status"] == "crashed")
            )
        return reply.value

    def _retire_worker(self) -> None:
        self._prepared = set()
        if self._host:
            self._host.retire()


def _with_likely_cause(outcome: Outcome, binaries: Sequence[Binary]) -> Outcome:
    causes = filter(None, (binary.likely_cause(outcome["status"]) for binary in binaries))
    return outcome | {"message": " ".join([outcome["message"], *causes])}
