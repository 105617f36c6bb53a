"""Runs a compiler that is a program, in a folder that holds nothing but the source's own files."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from workbench.core.machine import (
    OUTSIDE_SIGNALS,
    blaming_the_machine,
    is_machine_trouble,
    is_short_of_memory,
)
from workbench.engines.sources import KernelSource, compiler_trouble

Finished = subprocess.CompletedProcess[str]


@contextmanager
def written(files: Mapping[str, str]) -> Iterator[Path]:
    """A computed include's header is named by a path. If that is absolute, it is read where it lies."""
    relative = {Path(name): text for name, text in files.items() if not os.path.isabs(name)}
    depth = max((path.parts.count("..") for path in relative), default=0)
    with (
        blaming_the_machine("compile in its temporary folder"),
        tempfile.TemporaryDirectory(prefix="workbench-") as root,
    ):
        folder = Path(root, *["nested"] * depth)  # deep enough that no name leads out of the root
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in relative.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text, encoding="utf-8")
        yield folder


def run(command: Sequence[str], folder: Path | None = None, **variables: str) -> Finished:
    # The messages must be in English, because we read them to tell a bad source from a broken machine.
    environment = os.environ | {"LANGUAGE": "en"} | variables
    with blaming_the_machine("start the compiler"):
        return subprocess.run(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
        )


def raise_machine_trouble(source: KernelSource, failed: Finished) -> None:
    """Returns if the source may be to blame."""
    # A shell that wraps the compiler reports a signal as 128 more than its number.
    if any(failed.returncode in (-number, 128 + number) for number in OUTSIDE_SIGNALS):
        raise compiler_trouble(
            source, f"It was killed by {signal.Signals(abs(failed.returncode) % 128).name}."
        )
    if is_machine_trouble(failed.stderr) or is_short_of_memory(failed.stderr):
        raise compiler_trouble(source, failed.stderr.strip())
