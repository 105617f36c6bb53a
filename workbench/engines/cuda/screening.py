"""Runs NVRTC's front end on several configs in a process of its own, since one of them may never finish."""

import pickle
import signal
import subprocess
import sys
from collections.abc import Sequence

from workbench.engines.cuda import nvrtc
from workbench.engines.sources import KernelSource

SECONDS = 15  # for each config
_PROGRAM = f"import sys; sys.path = sys.argv[1:]; from {__name__} import serve; serve()"


def failing(sources: Sequence[KernelSource], arch: str) -> list[int]:
    """The positions of those that have errors. One that takes too long, or crashes NVRTC, is passed over."""
    command, verdicts = [sys.executable, "-c", _PROGRAM, *map(str, sys.path)], list[bytes]()
    while left := sources[len(verdicts) :]:
        done = subprocess.run(command, input=pickle.dumps((left, arch, SECONDS)), capture_output=True)
        verdicts += [*done.stdout.split(), b"unknown"]
    return [position for position, verdict in enumerate(verdicts) if verdict == b"errors"]


def serve() -> None:
    sources, arch, seconds = pickle.load(sys.stdin.buffer)
    for source in sources:
        signal.alarm(seconds)  # it ends this process, even inside NVRTC or after the parent has gone
        print("errors" if nvrtc.syntax_errors(source, arch) else "fine", flush=True)
