"""Chooses once, for all of a kernel's configs, between NVRTC and nvcc."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from workbench.core.errors import CompileError, Error
from workbench.core.files import digest, write_atomically
from workbench.core.folders import cache_folder
from workbench.engines.cuda import libc, nvrtc
from workbench.engines.cuda.nvcc import Nvcc, find_nvcc
from workbench.engines.sources import KernelSource

_ARCH = "sm_90a"
# Both compilers have EDG's front end, and so word their errors alike.
_ERROR = re.compile(r"^(.+?\(\d+\)): (?:catastrophic )?error[^:\n]*: (.*)", re.MULTILINE)
_PLAIN_MISTAKE = re.compile(r"expected an? |static assertion failed|#error.*overrides the knob")


def routed(samples: Sequence[KernelSource]) -> KernelSource:
    """`samples` are a few configs. The answer is kept on disk, since finding it may take seconds."""
    first, nvcc = samples[0], find_nvcc()
    name = digest(nvrtc.nvrtc_name(), str(nvcc), *(sample.key for sample in samples))
    path = cache_folder() / "kernels" / f"{name}.route"
    with suppress(OSError, ValueError, TypeError):
        return replace(first, **json.loads(path.read_bytes()))
    route = {"compiler": "", "dialect": ""}
    for sample in samples:
        if not route["compiler"]:
            found = _rerouted(replace(sample, dialect=route["dialect"]), nvcc)
            route = {"compiler": found.compiler, "dialect": found.dialect}
    with suppress(Error):  # the compile that follows reports a cache that cannot be written
        write_atomically(path, json.dumps(route).encode(), is_durable=False)
    return replace(first, compiler=route["compiler"], dialect=route["dialect"])


def _rerouted(source: KernelSource, nvcc: Nvcc | None) -> KernelSource:
    """A source moves on only if that cures some of its errors, so a plain mistake stays with NVRTC."""
    if any(libc.CUB in text for text in source.files.values()):
        source = replace(source, dialect=nvrtc.WITH_LIBC)
    log = nvrtc.syntax_errors(source, _ARCH)
    quoted = {name for _, words in _ERROR.findall(log) for name in re.findall(r'"([^"]+)"', words)}
    if not source.dialect and (quoted & libc.NAMES or "namespace" in log):
        source = replace(source, dialect=nvrtc.WITH_LIBC)
        log = nvrtc.syntax_errors(source, _ARCH)
    errors = _ERROR.findall(log)
    if not log or not nvcc or (errors and all(_PLAIN_MISTAKE.match(words) for _, words in errors)):
        return source
    if not nvrtc.NEEDS_NVCC.search(log):
        try:
            nvcc.ptx(source, _ARCH)
        except CompileError as error:
            remaining = {place for place, _ in _ERROR.findall(str(error))}
            if not remaining or not remaining < {place for place, _ in errors}:
                return source
    return replace(source, compiler=str(nvcc), dialect="")
