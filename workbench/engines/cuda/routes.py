"""Chooses once, for all of a kernel's configs, between NVRTC and nvcc.

The whole source is tried first. Where neither takes that, they are given only what the kernel reaches: host
code that was written for an older CUDA, or another kernel's macros, should not stand in its way.
"""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from workbench.core.errors import CompileError, Error
from workbench.core.files import digest, write_atomically
from workbench.core.folders import cache_folder
from workbench.core.machine import MachineError
from workbench.engines.cuda import libc, nvrtc, screening
from workbench.engines.cuda.nvcc import Nvcc, find_nvcc
from workbench.engines.directives import blank_comments, directives
from workbench.engines.sources import KernelSource

Trimmer = Callable[[], Mapping[str, str]]

_ARCH = "sm_90a"
# Both compilers have EDG's front end, and so word their errors alike.
_ERROR = re.compile(r"^(.+?\(\d+\)): (?:catastrophic )?error[^:\n]*: (.*)", re.MULTILINE)
_PLAIN_MISTAKE = re.compile(r"expected an? |static assertion failed|#error.*overrides the knob")
_USUAL_FLAG = re.compile(r"-D.+|-O\d|--?(use_fast_math|lineinfo|(std|maxrregcount|fmad|ftz)=.+)")
# Names that nvcc may know from the headers that it includes unasked.
_OF_HOST_HEADERS = re.compile(r"(?!size_t$)\w+_(t|MAX|MIN|DIG|C)|(M_|FLT_|DBL_|FP_|CU|cuda|__NVCC)\w*")


class _Route(NamedTuple):
    compiler: str = ""
    dialect: str = ""
    is_trimmed: bool = False


def routed(samples: Sequence[KernelSource], trimmed: Trimmer | None = None) -> KernelSource:
    """`samples` are a few configs. The answer is kept on disk, since finding it may take seconds."""
    files = cache(trimmed or (lambda: samples[0].files))
    if trimmed and all(map(_needs_nothing_outside, samples)) and files() == samples[0].files:
        return samples[0]  # trying it would delay a sweep by 0.2 s
    try:
        usual, nvcc = nvrtc.nvrtc_name(), find_nvcc()
    except MachineError:  # a kernel can be described where it cannot be compiled
        return samples[0]
    name = digest(usual, str(nvcc), str(bool(trimmed)), *(sample.key for sample in samples))
    path = cache_folder() / "kernels" / f"{name}.route"
    with suppress(OSError, ValueError, TypeError):
        return _sent(samples[0], _Route(*json.loads(path.read_bytes())), files)
    route = _best(_attempts(samples[0], _Route(), nvcc, files))
    others = [] if route.compiler else samples[1:]
    for position in screening.failing([_sent(sample, route, files) for sample in others], _ARCH):
        route = route if route.compiler else _best(_attempts(others[position], route, nvcc, files))
    with suppress(Error):  # the compile that follows reports a cache that cannot be written
        write_atomically(path, json.dumps(route).encode(), is_durable=False)
    return _sent(samples[0], route, files)


def _needs_nothing_outside(source: KernelSource) -> bool:
    includes = (line for text in source.files.values() for line in directives(text) if line.word == "include")
    code = [*map(blank_comments, source.files.values()), source.define_lines, source.entry, *source.flags]
    words = set(re.findall(r"\w+", " ".join(code)))
    return (
        all(line.header in source.files for line in includes)
        and all(map(_USUAL_FLAG.fullmatch, source.flags))
        and not (words & libc.names(source) or any(map(_OF_HOST_HEADERS.fullmatch, words)))
    )


def _sent(source: KernelSource, route: _Route, trimmed: Trimmer) -> KernelSource:
    source = source.with_files(trimmed()) if route.is_trimmed else source
    return replace(source, compiler=route.compiler, dialect=route.dialect)


def _best(attempts: Iterator[tuple[_Route, str]]) -> _Route:
    """A source moves on only if that cures some of its errors, so a plain mistake stays with NVRTC."""
    faults: dict[_Route, float] = {}
    for route, log in attempts:
        errors = _ERROR.findall(log)
        if not log:
            return route
        # A compiler that gave up, as at a missing header, has not seen the other errors.
        is_complete = errors and "catastrophic error" not in log
        faults[route] = len({place for place, _ in errors}) if is_complete else math.inf
        if errors and all(_PLAIN_MISTAKE.match(words) for _, words in errors):
            break
    return min(faults, key=faults.__getitem__)


def _attempts(
    source: KernelSource, route: _Route, nvcc: Nvcc | None, trimmed: Trimmer
) -> Iterator[tuple[_Route, str]]:
    """Each route from this one on, with the log of its failure or else nothing."""
    yield (attempt := _with_nvrtc(source, route, trimmed))
    trouble = None
    try:
        if nvcc:
            yield _with_nvcc(source, route, nvcc, trimmed)
    except MachineError as error:  # it lacks a g++, which matters only if NVRTC cannot do either
        trouble = error
    if not route.is_trimmed and trimmed() != source.files:
        route = attempt[0]._replace(is_trimmed=True)
        yield _with_nvrtc(source, route, trimmed)
        if nvcc and not trouble:
            yield _with_nvcc(source, route, nvcc, trimmed)
    if trouble and nvrtc.NEEDS_NVCC.search(attempt[1]):
        raise trouble


def _with_nvrtc(source: KernelSource, route: _Route, trimmed: Trimmer) -> tuple[_Route, str]:
    if any(libc.CUB in text for text in source.files.values()):
        route = route._replace(dialect=nvrtc.WITH_LIBC)
    log = nvrtc.syntax_errors(_sent(source, route, trimmed), _ARCH)
    quoted = {name for _, words in _ERROR.findall(log) for name in re.findall(r'"([^"]+)"', words)}
    if not route.dialect and (quoted & libc.names(source) or "namespace" in log):
        route = route._replace(dialect=nvrtc.WITH_LIBC)
        log = nvrtc.syntax_errors(_sent(source, route, trimmed), _ARCH)
    return route, log


def _with_nvcc(source: KernelSource, route: _Route, nvcc: Nvcc, trimmed: Trimmer) -> tuple[_Route, str]:
    route = route._replace(compiler=str(nvcc), dialect="")
    try:
        nvcc.ptx(_sent(source, route, trimmed), _ARCH)
    except CompileError as error:
        return route, str(error)
    return route, ""
