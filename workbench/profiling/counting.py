"""Launches configs under Nsight Compute, in one child process, and gives each one's counters."""

import json
import sys
import tempfile
import threading
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import cloudpickle

from workbench.core.errors import Error
from workbench.core.machine import blaming_the_machine
from workbench.profiling import ncu, target
from workbench.profiling.reading import read_launches
from workbench.profiling.record import Counted
from workbench.profiling.target import Job
from workbench.tuning.workers import locks
from workbench.tuning.workers.children import Stopped

MOST_LAUNCHES = 32  # of one job. Only a function makes as many


def count(jobs: Sequence[Job], timeout: float, stop: threading.Event) -> list[list[Counted]]:
    """Each job's launches, in order. `timeout` is for each job."""
    program = ncu.find_ncu()
    with blaming_the_machine("profile in its temporary folder"):
        scratch = tempfile.TemporaryDirectory(prefix="workbench-")
    with scratch as name:
        report = write_report(program, jobs, Path(name), timeout, stop)
        launches = read_launches(*ncu.pages(program, report)) if report.exists() else []
    if len(jobs) == 1:
        return [[counted for _, counted in launches]]
    by_stream = [[counted for _, counted in own] for _, own in groupby(launches, lambda pair: pair[0])]
    if len(by_stream) == len(jobs):
        return by_stream
    return [count([job], timeout, stop)[0] for job in jobs]  # one launched nothing, or on other streams


def can_share_a_process(first: Job, second: Job) -> bool:
    """A library's launches are not on the job's own stream, so nothing would tell whose they are."""
    are_ours = all(job.binaries for job in (first, second))
    return are_ours and (first.device, first.assignment.is_cold) == (second.device, second.assignment.is_cold)


def write_report(
    program: str, jobs: Sequence[Job], folder: Path, timeout: float, stop: threading.Event
) -> Path:
    try:
        pickled = cloudpickle.dumps(list(jobs))
    except Exception as error:  # pickling runs the objects' own code
        raise Error(f"Cannot send the solver or kernel to the profiled process: {error}.") from error
    with blaming_the_machine("profile in its temporary folder"):
        (folder / target.JOBS).write_bytes(pickled)
    report = folder / "profile.ncu-rep"
    command = [program, *ncu.options(report, jobs[0].assignment.is_cold, MOST_LAUNCHES * len(jobs))]
    command += [sys.executable, "-P", "-m", target.__name__, str(folder)]
    try:
        with locks.timing(jobs[0].device, stop):
            log = ncu.run(command, folder, timeout * len(jobs), stop)
    except Stopped:
        raise Error("Profiling was stopped.") from None
    written = folder / target.OUTCOMES
    outcomes = [*map(json.loads, written.read_text().splitlines())] if written.exists() else []
    failure = outcomes[-1].get("failure") if outcomes else None
    if refusal := ncu.refusal_in(log):
        raise refusal
    if failure or len(outcomes) < len(jobs):
        job = jobs[len(outcomes) - bool(failure)]
        cause = failure or f"Its process ended early. {ncu.last_words(log)}"
        raise Error(f"Cannot profile `{job.assignment.workload}`. {cause}".strip())
    return report
