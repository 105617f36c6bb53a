"""Runs NVRTC's front end on several configs in a process of its own, since one of them may never finish."""

import pickle
import signal
import subprocess
import sys
from collections.abc import Sequence

from workbench.engines.cuda import nvrtc
from workbench.engines.sources import KernelSource

SECONDS = 10
_PROGRAM = f"import sys; sys.path = sys.argv[1:]; from {__name__} import serve; serve()"


def failing(sources: Sequence[KernelSource], arch: str) -> list[int]:
    """The positions of those that have errors, as far as it came in its time."""
    if not sources:
        return []
    command, request = [sys.executable, "-c", _PROGRAM, *map(str, sys.path)], pickle.dumps((sources, arch))
    try:
        done = subprocess.run(command, input=request, capture_output=True, timeout=SECONDS)
    except subprocess.TimeoutExpired as late:
        return list(map(int, (late.stdout or b"").split()))
    return list(map(int, done.stdout.split()))


def serve() -> None:
    signal.alarm(2 * SECONDS)  # this ends it even if its parent has been killed
    sources, arch = pickle.load(sys.stdin.buffer)
    for position, source in enumerate(sources):
        if nvrtc.syntax_errors(source, arch):
            print(position, flush=True)
