"""A stand-in for ncu. It runs the child, and prints pages that the real one printed for other kernels."""

from profiling.slowed_kernels import pages

from workbench.engines.cpu.backend import CpuBackend

_SCRIPT = """#!/bin/sh
here=$(dirname "$0")
if [ "$1" = --import ]; then exec cat "$here/$4.csv"; fi
echo "$@" >> "$here/calls"
{instead}
while [ "$1" != --export ]; do shift; done
touch "$2"
shift 2
exec "$@"
"""


def install(folder, monkeypatch, *names, instead=""):
    """The CPU's kernels then count as a GPU's. `instead` is a line of shell that runs before the child."""
    folder.mkdir(exist_ok=True)
    for page, text in zip(("raw", "source"), pages_of(*names), strict=True):
        (folder / f"{page}.csv").write_text(text)
    (program := folder / "ncu").write_text(_SCRIPT.format(instead=instead))
    program.chmod(0o755)
    monkeypatch.setenv("WORKBENCH_NCU", str(program))
    monkeypatch.setattr(CpuBackend, "has_nsight_counters", True)
    return folder / "calls"


def pages_of(*names):
    """As if one process had launched them all."""
    chosen = [pages()[name] for name in names]
    lines = [each["raw"].splitlines(keepends=True)[2 * bool(number) :] for number, each in enumerate(chosen)]
    return "".join(map("".join, lines)), "".join(each["source"] for each in chosen)
