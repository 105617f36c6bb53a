"""Precompiled headers for the system compiler, kept in the cache. immintrin.h is most of a small compile."""

import fcntl
import json
import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from workbench.core.errors import Error
from workbench.core.files import digest, write_atomically
from workbench.core.folders import cache_folder
from workbench.engines.commands import run
from workbench.engines.precompiled.preamble import macro_names, preamble, spelt, words_in
from workbench.engines.sources import KernelSource

# Those of C's library take 10 ms, which is not worth 5 MB each. C++'s have no suffix.
_HEAVY = re.compile(r"\w*intrin\.h|arm_\w+\.h|(?!c(std|math|float|limits|assert|string))[\w/]+")
_SEARCH_PATHS = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
_MOST_KEPT = 4  # of 10 to 100 MB each
_HEADER, _RECORD = "workbench-preamble.h", "record.json"


def precompiled_header(source: KernelSource, command: Sequence[str], arch: str) -> Path | None:
    """A header to include first. `command` has the options that the source is compiled with."""
    lines = preamble(source)
    headers = [line.header for line in lines if line.header]
    if not any(map(_HEAVY.fullmatch, headers)) or any(header in source.headers for header in headers):
        return None
    command = [*command, *source.flags, "-x", f"{source.dialect or 'c'}-header"]
    searched = (os.environ.get(name, "") for name in _SEARCH_PATHS)
    folder = cache_folder() / "headers" / digest(spelt(lines), arch, *command, *searched)
    with suppress(OSError, Error):  # the compile that follows says what is wrong with the machine
        record = _read(folder) or _build(folder, spelt(lines), command)
        if record and record["is_built"] and macro_names(source).isdisjoint(record["words"]):
            os.utime(folder)
            return folder / _HEADER
    return None


def _read(folder: Path) -> dict[str, Any] | None:
    """gcc does not notice that a header has changed since it was precompiled."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        record = json.loads((folder / _RECORD).read_bytes())
        if record["files"] == _stamps(record["files"]):
            return record
    return None


def _build(folder: Path, text: str, command: Sequence[str]) -> dict[str, Any] | None:
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # while one builds it, the others do without
        if record := _read(folder):
            return record
        (folder / _RECORD).unlink(missing_ok=True)
        (folder / _HEADER).write_text(text)
        result = run([*command, "-c", _HEADER, "-o", "partial", "-MD", "-MF", "files"], folder)
        files = []
        if not result.returncode:
            os.replace(folder / "partial", folder / f"{_HEADER}.gch")
            listed = re.findall(r"(?<!\S)/(?:\\ |\S)+", (folder / "files").read_text())
            files = [path.replace("\\ ", " ") for path in [*listed, str(folder / f"{_HEADER}.gch")]]
        words_in.cache_clear()
        words = set[str]().union(*(words_in(Path(path)) for path in files[:-1]))
        record = {"is_built": not result.returncode, "files": _stamps(files), "words": sorted(words)}
        write_atomically(folder / _RECORD, json.dumps(record).encode(), is_durable=False)
    for old in sorted(folder.parent.iterdir(), key=os.path.getmtime)[:-_MOST_KEPT]:
        shutil.rmtree(old, ignore_errors=True)
    return record


def _stamps(paths: Sequence[str]) -> dict[str, list[int]]:
    return {path: [(status := os.stat(path)).st_size, status.st_mtime_ns] for path in paths}
