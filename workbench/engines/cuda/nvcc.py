"""nvcc, for the files that NVRTC cannot take. It needs g++, and no driver."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from workbench.core.errors import CompileError
from workbench.core.machine import MachineError
from workbench.engines.base import Compiled
from workbench.engines.commands import raise_machine_trouble, run, written
from workbench.engines.cuda.cubin import launch_facts
from workbench.engines.cuda.nvrtc import failure, nvrtc_version, standard_flag
from workbench.engines.cuda.toolkit import find_programs, header_folders
from workbench.engines.directives import directives, edited, hidden_from_libraries
from workbench.engines.sources import ENTRY_POINTER, KernelSource

HOW_TO_INSTALL = (
    'Put the CUDA toolkit\'s nvcc on PATH, or with CUDA 13 run: pip install "gpu-tuning-workbench[nvcc]"'
)

# nvcc hands file names to a shell, so the source's own name appears only in a #line.
_MAIN, _PTX, _CUBIN = "workbench-main.cu", "workbench.ptx", "workbench.cubin"
# A line from a Makefile names the author's GPU, and the device at hand replaces it.
_TARGET_FLAG = re.compile(r"(-arch|-code|-gencode|--gpu-architecture|--gpu-code|--generate-code)(=.*)?")
PRAGMA_MACROS = """\
#define workbench_quoted(...) #__VA_ARGS__
#define workbench_pragma(...) _Pragma(workbench_quoted(__VA_ARGS__))
"""
_NO_HOST_COMPILER = re.compile(r"Failed to preprocess host compiler|unsupported (GNU|clang) version")


@dataclass(frozen=True)
class Nvcc:
    path: str
    version: tuple[int, int]
    folders: tuple[Path, ...]  # of its own headers

    def __str__(self) -> str:
        return "nvcc {}.{}".format(*self.version)

    def compile(self, source: KernelSource, arch: str) -> Compiled:
        with self._translated(source, arch) as (folder, log):
            pointer = re.search(rf"\b{ENTRY_POINTER} = ([\w$]+);", (folder / _PTX).read_text())
            if not pointer:
                raise CompileError(f"nvcc made no kernel for {source.entry} with the flags {source.flags}.")
            # The file's other kernels would cost time, and a config may put them over a limit.
            options = ["-cubin", f"-arch={arch}", f"-Xptxas=-v,--entry={pointer[1]}", _PTX, "-o", _CUBIN]
            log += self._run(source, options, folder)
            facts = launch_facts(source, pointer[1], (folder / _PTX).read_text)
            return Compiled((folder / _CUBIN).read_bytes(), pointer[1], log.strip(), facts)

    def ptx(self, source: KernelSource, arch: str) -> str:
        with self._translated(source, arch) as (folder, _):
            return (folder / _PTX).read_text()

    @contextmanager
    def _translated(self, source: KernelSource, arch: str) -> Iterator[tuple[Path, str]]:
        """Taking the entry's address instantiates a template, keeps a static kernel, and tells its symbol."""
        entry = f'#line 1 "name"\n__device__ void *{ENTRY_POINTER} = (void *){source.entry};\n'
        options = [
            *("-ptx", f"-arch={arch.replace('sm_', 'compute_')}", *standard_flag(source)),
            *("--expt-relaxed-constexpr", "--extended-lambda", "-Xcompiler=-idirafter,."),
            # PyTorch's wheels bring cuBLAS's headers, among others, to NVRTC's folder.
            *(word for folder in header_folders() for word in ("-isystem", str(folder))),
            *(_MAIN, "-o", _PTX),
        ]
        source = hidden_from_libraries(source)
        files = {**source.headers, _MAIN: PRAGMA_MACROS + source.text_with_defines + entry}
        with written({name: expanding_pragmas(text) for name, text in files.items()}) as folder:
            yield folder, self._run(source, options, folder)

    def _run(self, source: KernelSource, options: list[str], folder: Path) -> str:
        result = run([self.path, *options, *_without_target(source.flags)], folder, TMPDIR=".")
        log = result.stdout + result.stderr
        if not result.returncode:
            return log
        if _NO_HOST_COMPILER.search(log):
            raise MachineError(f"{self} needs a g++ that it supports. It said: {log.strip()}")
        raise_machine_trouble(source, result)
        raise failure(log.strip())


def find_nvcc() -> Nvcc | None:
    """One of a later CUDA than NVRTC is passed over, because the driver may not load its code."""
    found = filter(None, map(_describe, find_programs("nvcc")))
    return next((nvcc for nvcc in found if nvcc.version[0] <= nvrtc_version()[0]), None)


def require_nvcc() -> Nvcc:
    if nvcc := find_nvcc():
        return nvcc
    raise MachineError(f"This source needs nvcc, which is missing. {HOW_TO_INSTALL}")


@cache
def _describe(path: str) -> Nvcc | None:
    release = re.search(r"release (\d+)\.(\d+)", run([path, "--version"]).stdout)
    if not release:
        return None
    steps = run([path, "--dryrun", "-E", _MAIN]).stderr
    folders = re.findall(r'"(?:-I|-isystem" ")(/[^"]+)"', steps)
    return Nvcc(path, (int(release[1]), int(release[2])), tuple(dict.fromkeys(map(Path, folders))))


def expanding_pragmas(text: str) -> str:
    """NVRTC expands macros in `#pragma unroll KNOB`. nvcc leaves that to g++, which does not."""
    lines = (
        line for line in directives(text) if line.word == "pragma" and line.name == "unroll" and line.body
    )
    return edited(text, [(line.start, line.end, f"workbench_pragma({line.rest})") for line in lines])


def _without_target(flags: tuple[str, ...]) -> Iterator[str]:
    words = iter(flags)
    for word in words:
        if not (target := _TARGET_FLAG.fullmatch(word)):
            yield word
        elif not target[2]:
            next(words, None)
