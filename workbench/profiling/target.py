"""The process that Nsight Compute watches. It checks each config, and launches it once more to be counted."""

import json
import os
import pickle
import resource
import signal
import sys
import threading
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from workbench.core.errors import Error
from workbench.engines.device import Device
from workbench.engines.registry import open_meter
from workbench.engines.sources import Binary
from workbench.tuning.measure.jobs import Assignment, Candidate
from workbench.tuning.measure.trials import Trials
from workbench.workloads.bench import Raised, Wrong

JOBS, OUTCOMES = "jobs.pickle", "outcomes.jsonl"


class Job(NamedTuple):
    device: Device
    assignment: Assignment
    candidate: Candidate
    binaries: Sequence[Binary]


def _launch(job: Job, streams: list[Any]) -> None:
    """Each job has a meter, and so a stream, of its own. That tells its launches from the next job's."""
    meter = open_meter(job.device)
    streams.append(meter.stream)
    with meter.engine.active():
        Trials(meter, job.assignment).observe(job.candidate, job.binaries)


def _die_with_parent() -> None:
    while os.read(0, 1):
        pass
    os.killpg(0, signal.SIGKILL)


def main(folder: Path) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.Thread(target=_die_with_parent, daemon=True).start()
    streams: list[Any] = []
    with (folder / OUTCOMES).open("w", buffering=1) as outcomes:
        for job in pickle.loads((folder / JOBS).read_bytes()):
            try:
                _launch(job, streams)
                outcome = {}
            except Wrong as wrong:
                outcome = {"failure": f"It fails its check. {wrong}"}
            except (Error, Raised) as error:
                outcome = {"failure": str(error)}
            except Exception:
                outcome = {"failure": traceback.format_exc(limit=-3)}
            print(json.dumps(outcome), file=outcomes)
            if "failure" in outcome:  # the device may be unusable now
                return


if __name__ == "__main__":
    main(Path(sys.argv[1]))
