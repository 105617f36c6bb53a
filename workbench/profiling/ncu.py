"""Runs Nsight Compute's command line round a child process, and says how to mend its failures."""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from workbench.core.errors import Error
from workbench.engines.cuda.toolkit import find_programs
from workbench.profiling.metrics import METRICS, SECTIONS
from workbench.tuning.workers.children import Stopped

VARIABLE = "WORKBENCH_NCU"
_INSTALLED = "nvidia/nsight-compute/*/ncu"  # under /opt, where NVIDIA's own packages put it
_POLL_SECONDS = 0.05
_LOG_TAIL = 1500
_HOW_TO_INSTALL = (
    "Install it with the CUDA toolkit or by `conda install -c conda-forge nsight-compute`, "
    f"and put ncu on PATH or name it in {VARIABLE}."
)
# What ncu says, and what to do about it.
_REMEDIES = {
    "resource was unavailable": (
        "If another program holds the GPU's counters, let it end, or pause DCGM with `dcgmi profile --pause`."
    ),
    "ERR_NVGPUCTRPERM": (
        "By default only administrators may read the GPU's counters. Have one add `options nvidia "
        "NVreg_RestrictProfilingToAdminUsers=0` to a file in /etc/modprobe.d and reboot. "
        "In a container, `--cap-add SYS_ADMIN` also allows it."
    ),
    "LibraryNotLoaded|not compatible|failed to connect to the CUDA driver": (
        "Nsight Compute cannot use this driver. Install the version that goes with the driver's CUDA. "
        "A sandbox such as gVisor hides the counters from every version."
    ),
    "LaunchFailed": "The kernel ran, but failed when replayed. Try again while nothing else uses the GPU.",
    "not supported on": "`ncu --list-chips` lists the GPUs that this version knows. Try another version.",
}


class NoCounters(Error):
    """This machine cannot read them. The message says how to mend that."""


def find_ncu() -> str:
    if named := os.environ.get(VARIABLE):
        if not (os.path.isfile(named) and os.access(named, os.X_OK)):
            raise NoCounters(f"{VARIABLE} names {named}, which is not a program. {_HOW_TO_INSTALL}")
        return named
    for found in [*find_programs("ncu"), *sorted(Path("/opt").glob(_INSTALLED), reverse=True)]:
        return str(found)
    raise NoCounters(f"Nsight Compute (ncu) was not found. {_HOW_TO_INSTALL}")


def options(report: Path, is_cold: bool, most_launches: int) -> list[str]:
    return [
        *("--clock-control", "none"),  # by default it would lock the card's clocks
        *("--cache-control", "all" if is_cold else "none"),
        *("--profile-from-start", "no"),
        *("--target-processes", "all"),  # the interpreter may be behind a script
        *("--apply-rules", "no"),
        *("--launch-count", str(most_launches)),
        *(word for section in SECTIONS for word in ("--section", section)),
        *("--metrics", ",".join(METRICS.values())),
        *("--export", str(report)),
    ]


def run(command: Sequence[str], folder: Path, timeout: float, stop: threading.Event) -> str:
    """Gives what ncu and its child printed. The child must end when its standard input closes."""
    path = os.pathsep.join(entry or os.getcwd() for entry in map(str, sys.path))
    log, deadline = folder / "log", time.monotonic() + timeout
    try:
        with log.open("wb") as output:
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=os.environ | {"PYTHONPATH": path},
                start_new_session=True,
            )
    except OSError as error:
        raise NoCounters(f"Cannot start {command[0]}: {error.strerror}. {_HOW_TO_INSTALL}") from None
    with process:
        try:
            while process.poll() is None:
                if stop.wait(_POLL_SECONDS):
                    raise Stopped
                if time.monotonic() > deadline:
                    raise Error(
                        f"Profiling took over {timeout:g} s. Each kernel runs about a dozen times, some of "
                        "them much slowed. Raise timeout=, or profile a smaller problem."
                    )
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
    return log.read_text(errors="replace")


def refusal_in(log: str) -> NoCounters | None:
    """None if ncu had no complaint of its own."""
    lines = re.findall(r"^==ERROR== (.*)", log, re.MULTILINE)
    said = " ".join(dict.fromkeys(line for line in lines if "application returned" not in line))
    if not said:
        return None
    remedies = [remedy for pattern, remedy in _REMEDIES.items() if re.search(pattern, said)]
    return NoCounters(" ".join([*remedies, f"Nsight Compute said: {said[:_LOG_TAIL]}"]))


def last_words(log: str) -> str:
    return re.sub(r"^==PROF==.*\n", "", log, flags=re.MULTILINE)[-_LOG_TAIL:].strip()


def pages(ncu: str, report: Path) -> tuple[str, str]:
    """As CSV: a row for each launch, and a table of each launch's instructions."""

    def page(name: str) -> str:
        command = [ncu, "--import", str(report), "--page", name, "--csv", "--print-units", "base"]
        command += ["--print-kernel-base", "function"]
        # Numbers are printed in the locale's manner.
        done = subprocess.run(
            command, capture_output=True, errors="replace", env=os.environ | {"LC_ALL": "C"}
        )
        if done.returncode:
            raise NoCounters(
                f"Nsight Compute cannot read its report: {last_words(done.stdout + done.stderr)}"
            )
        return done.stdout

    with ThreadPoolExecutor() as pool:
        raw, source = pool.map(page, ("raw", "source"))
    return raw, source
