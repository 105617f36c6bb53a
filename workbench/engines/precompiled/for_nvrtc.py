"""Precompiled headers for NVRTC. They work only in the process that made them, and end with it."""

import atexit
import functools
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from workbench.core.files import digest
from workbench.core.machine import usable_cores
from workbench.engines.cuda import libc
from workbench.engines.cuda.toolkit import header_folders
from workbench.engines.directives import configures_library, is_template_library
from workbench.engines.precompiled.preamble import macro_names, preamble, spelt, words_in
from workbench.engines.sources import LIBRARY, KernelSource

_MOST_KEPT = 2
_ROOM_PER_CORE = 512 << 20  # each compile process has its own, and cub's takes 170 MB
# 20283 says that a #line ends what can be precompiled, although ours comes after the stop.
_OPTIONS = ("--pch", "--pch-messages=false", "--diag-suppress=20283")
_SYNTAX_ONLY = "--fdevice-syntax-only"
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">]+)', re.MULTILINE)

_in_use = threading.Lock()  # the process has one heap for them
_folders: dict[str, str] = {}  # the latest last
_seen: set[str] = set()


@contextmanager
def precompiling(
    source: KernelSource, stand_ins: Mapping[str, str], options: Sequence[str]
) -> Iterator[tuple[str, list[str]] | None]:
    """Text to put ahead of the source, and more options. None if no header can be precompiled."""
    text = _hoisted(source, stand_ins)
    if not text or not _in_use.acquire(blocking=False):
        yield None
        return
    try:
        libraries = (each for name, each in source.headers.items() if name.startswith(LIBRARY))
        key = digest(text, stand_ins.get(libc.HEADER, ""), source.filename, *options, *libraries)
        # Making one takes half as long again. A source's syntax is checked again only if it is edited.
        is_wanted = key in _seen or _SYNTAX_ONLY not in options
        _seen.add(key)
        if is_wanted and (folder := _folder_for(key)):
            yield f"{text}#pragma nv_hdrstop\n", [*_OPTIONS, f"--pch-dir={folder}"]
        else:
            yield None
    finally:
        _in_use.release()


def make_room(nvrtc: Any, program: Any) -> None:
    """If this program's header did not fit NVRTC's heap, the next one's will."""
    if nvrtc.nvrtcGetPCHCreateStatus(program)[0] == nvrtc.nvrtcResult.NVRTC_ERROR_PCH_CREATE_HEAP_EXHAUSTED:
        nvrtc.nvrtcSetPCHHeapSize(nvrtc.nvrtcGetPCHHeapSizeRequired(program)[1])
        _keep_latest(0)  # they point into the old heap


def _folder_for(key: str) -> str | None:
    folder = _folders.pop(key, "")
    if not os.path.isdir(folder):
        if shutil.disk_usage(tempfile.gettempdir()).free < _ROOM_PER_CORE * usable_cores():
            return None
        folder = tempfile.mkdtemp(prefix="workbench-")
    _folders[key] = folder
    _keep_latest(_MOST_KEPT)
    return folder


@atexit.register
def _keep_latest(count: int = 0) -> None:
    for key in list(_folders)[: max(len(_folders) - count, 0)]:
        shutil.rmtree(_folders.pop(key), ignore_errors=True)


def _hoisted(source: KernelSource, stand_ins: Mapping[str, str]) -> str:
    lines, knobs = preamble(source, stand_ins), macro_names(source)
    for line in lines:
        if is_template_library(line):  # other knobs are hidden from these in any case
            if any(map(configures_library, knobs)):
                return ""
        elif line.header and ((words := _words_reached(line.header)) is None or knobs & words):
            return ""
    return spelt(lines)


@functools.cache
def _words_reached(header: str) -> frozenset[str] | None:
    """In one of the toolkit's headers, and all that it may include. None for any other header."""
    found: set[Path] = set()
    waiting = [(header, header_folders())]
    while waiting:
        name, folders = waiting.pop()
        path = next((folder / name for folder in folders if (folder / name).is_file()), None)
        if path and path.resolve() not in found:
            found.add(path.resolve())
            included = _INCLUDE.findall(path.read_text(errors="replace"))
            waiting += [(each, (path.parent, *header_folders())) for each in included]
    return frozenset().union(*map(words_in, found)) if found else None
