"""NVRTC: the fast compiler, which takes device code alone."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any

from workbench.core.errors import CompileError, Error, LimitError
from workbench.core.machine import MachineError, is_machine_trouble, is_short_of_memory
from workbench.engines.base import Compiled
from workbench.engines.cuda import libc
from workbench.engines.cuda.cubin import launch_facts
from workbench.engines.cuda.toolkit import header_folders
from workbench.engines.directives import hidden_from_libraries
from workbench.engines.precompiled.for_nvrtc import make_room, precompiling
from workbench.engines.sources import KernelSource, compiler_trouble

WITH_LIBC = "libc"  # the dialect of a source that needs names from the host's headers
# Its words for host code, a header that it lacks, a flag that it does not know, and C++'s library.
NEEDS_NVCC = re.compile(
    r'error.*(in JIT mode|open source file|unrecognized option|namespace "std"|namespace name\n.*\bstd::)'
)
_OTHER_FLAGS_WITH_VALUE = ("-gencode", "--generate-code", "-L")
_OTHER_FLAG = re.compile(r"-O\d|-l(cu|nv|nccl|gomp|pthread|m$)\w*|-L.+|(-gencode|--generate-code)=.+")


@cache
def nvrtc_version() -> tuple[int, int]:
    try:
        from cuda.bindings import nvrtc

        _, major, minor = nvrtc.nvrtcVersion()
    except Exception as error:  # cuda-bindings raises several types for a missing library
        cause = str(error).partition("\n")[0]
        raise MachineError(
            f"NVRTC is missing ({cause}). Install this package's cuda13 extra, or cuda12 for CUDA 12."
        ) from error
    return major, minor


def nvrtc_name() -> str:
    return "NVRTC {}.{}".format(*nvrtc_version())


def compile(source: KernelSource, arch: str, *, precompiles: bool = False) -> Compiled:
    with _compiled(source, arch, precompiles=precompiles) as (nvrtc, program):
        _, symbol = nvrtc.nvrtcGetLoweredName(program, source.entry.encode())
        cubin = _fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
        if not cubin or not symbol:
            raise CompileError(
                f"NVRTC made no machine code for {source.entry} with the flags {source.flags}."
            )
        facts = launch_facts(source, symbol.decode(), lambda: _ptx(nvrtc, program))
        return Compiled(cubin, symbol.decode(), _log(nvrtc, program), facts)


def ptx(source: KernelSource, arch: str) -> str:
    with _compiled(source, arch) as (nvrtc, program):
        return _ptx(nvrtc, program)


def syntax_errors(source: KernelSource, arch: str) -> str:
    """The log of a failure in the front end, or nothing."""
    try:
        with _compiled(source, arch, "--fdevice-syntax-only", precompiles=True):
            return ""
    except CompileError as error:
        return str(error)


def standard_flag(source: KernelSource) -> list[str]:
    return [] if any(flag.lstrip("-").startswith("std") for flag in source.flags) else ["--std=c++17"]


def failure(log: str) -> Error:
    return (LimitError if "uses too much" in log else CompileError)(log)


@contextmanager
def _compiled(
    source: KernelSource, arch: str, *more: str, precompiles: bool = False
) -> Iterator[tuple[Any, Any]]:
    options = [
        f"--gpu-architecture={arch}",
        "--ptxas-options=-v",
        *_device_flags(source.flags),
        *standard_flag(source),
        *more,
    ]
    hidden, stand_ins = hidden_from_libraries(source), {}
    if source.dialect == WITH_LIBC:
        stand_ins = libc.headers(hidden)
        options.append(f"--pre-include={libc.HEADER}")
    if _may_need_toolkit(hidden):
        options += [f"--include-path={folder}" for folder in header_folders()]
    if nvrtc_version() >= (12, 9):
        options.append("--no-cache")  # a hit in the driver's cache would skip ptxas, and lose its report
    with ExitStack() as held:
        quick = None
        if precompiles and nvrtc_version() >= (12, 8):
            # Any failure, or any message about a macro, is left to a plain compile to put into words.
            with suppress(Error, OSError), precompiling(source, stand_ins, options) as plan:
                if plan:
                    quick = held.enter_context(_program(hidden, stand_ins, [*options, *plan[1]], plan[0]))
                    make_room(*quick)
        is_usable = quick and not re.search("redefinition|precompiled header", _log(*quick))
        yield quick if quick and is_usable else held.enter_context(_program(hidden, stand_ins, options))


@contextmanager
def _program(
    source: KernelSource, stand_ins: Mapping[str, str], options: Sequence[str], ahead: str = ""
) -> Iterator[tuple[Any, Any]]:
    from cuda.bindings import nvrtc

    headers = {**stand_ins, **source.headers}
    names = [name.encode() for name in headers]
    texts = [text.encode() for text in headers.values()]
    text = (ahead + source.text_with_defines).encode()
    # NVRTC looks for headers beside this path. One from the working folder would be missing from the key.
    path = f"/workbench-source/{source.filename}".encode()
    _, program = nvrtc.nvrtcCreateProgram(text, path, len(names), texts, names)
    try:
        nvrtc.nvrtcAddNameExpression(program, source.entry.encode())
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = _log(nvrtc, program) or status.name
            is_broken = status == nvrtc.nvrtcResult.NVRTC_ERROR_BUILTIN_OPERATION_FAILURE
            if is_broken or is_machine_trouble(log) or is_short_of_memory(f"{status.name}\n{log}"):
                raise compiler_trouble(source, log)
            raise failure(log)
        yield nvrtc, program
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _device_flags(flags: Sequence[str]) -> Iterator[str]:
    """A Makefile has flags for host code, the linker and its author's GPU, which NVRTC refuses."""
    words = iter(flags)
    for word in words:
        if word in _OTHER_FLAGS_WITH_VALUE:
            next(words, None)
        elif not _OTHER_FLAG.fullmatch(word):
            yield word


def _may_need_toolkit(source: KernelSource) -> bool:
    """Finding the toolkit's headers costs 0.1 s in each process, so it is skipped where it cannot matter."""
    named = (name for text in source.files.values() for name in re.findall(r"include(.*)", text))
    has_std = any("std::" in text for text in source.files.values())
    return bool(source.flags) or has_std or any(name.strip(' "') not in source.headers for name in named)


def _ptx(nvrtc: Any, program: Any) -> str:
    return _fetch(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX).rstrip(b"\0").decode()


def _log(nvrtc: Any, program: Any) -> str:
    raw = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
    return raw.rstrip(b"\0").decode(errors="replace").strip()


def _fetch(program: Any, get_size: Any, get: Any) -> bytes:
    # NVRTC writes in place, so this must not be `bytes`: short ones are shared by the whole interpreter.
    buffer = bytearray(get_size(program)[1])
    if buffer:
        get(program, buffer)
    return bytes(buffer)
