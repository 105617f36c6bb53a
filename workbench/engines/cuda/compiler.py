"""NVRTC, which needs no driver: any machine can compile for any GPU."""

import importlib.util
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from workbench.core.errors import CompileError, Error, LimitError
from workbench.core.machine import MachineError, is_machine_trouble, is_short_of_memory
from workbench.engines.base import Compiler
from workbench.engines.sources import KernelSource, compiler_trouble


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


def compile_cuda(source: KernelSource, arch: str) -> tuple[bytes, str, str]:
    """The cubin, the entry's mangled name, and the log, which has ptxas's resource report."""
    with _compiled(source, arch) as (nvrtc, program):
        _, symbol = nvrtc.nvrtcGetLoweredName(program, source.entry.encode())
        cubin = _fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
        if not cubin or not symbol:
            raise CompileError(
                f"NVRTC made no machine code for {source.entry} with the flags {source.flags}."
            )
        return cubin, symbol.decode(), _log(nvrtc, program)


def ptx_of(source: KernelSource, arch: str) -> str:
    with _compiled(source, arch) as (nvrtc, program):
        return _fetch(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX).rstrip(b"\0").decode()


def sass_of(source: KernelSource, arch: str) -> str:
    return disassemble(compile_cuda(source, arch)[0])


def disassemble(cubin: bytes) -> str:
    disassembler = find_disassembler()
    if disassembler is None:
        raise Error("SASS needs nvdisasm, from the CUDA toolkit or conda's cuda-nvdisasm, on PATH.")
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        result = subprocess.run([disassembler, "--print-code", file.name], capture_output=True, text=True)
    if result.returncode:
        raise Error(f"{disassembler} failed: {result.stderr.strip()}")
    return result.stdout


class Nvrtc(Compiler):
    listings: ClassVar = {"PTX": ptx_of, "SASS": sass_of}

    def compile(self, source: KernelSource, arch: str) -> tuple[bytes, str, str]:
        return compile_cuda(source, arch)


def find_disassembler() -> str | None:
    places = ["/usr/local/cuda/bin"]
    # Triton's wheel, which PyTorch installs, carries a copy.
    if (triton := importlib.util.find_spec("triton")) and triton.origin:
        places.append(str(Path(triton.origin).parent / "backends/nvidia/bin"))
    return shutil.which("nvdisasm") or shutil.which("nvdisasm", path=":".join(places))


@contextmanager
def _compiled(source: KernelSource, arch: str) -> Iterator[tuple[Any, Any]]:
    options = [f"--gpu-architecture={arch}", "--ptxas-options=-v", *source.flags]
    if _may_need_toolkit(source):
        options += _toolkit_includes()
    if not any(flag.lstrip("-").startswith("std") for flag in source.flags):
        options.append("--std=c++17")
    if nvrtc_version() >= (12, 9):
        options.append("--no-cache")  # a hit in the driver's cache would skip ptxas, and lose its report
    from cuda.bindings import nvrtc

    names = [name.encode() for name in source.headers]
    texts = [text.encode() for text in source.headers.values()]
    text = source.text_with_defines.encode()
    _, program = nvrtc.nvrtcCreateProgram(text, source.filename.encode(), len(names), texts, names)
    try:
        nvrtc.nvrtcAddNameExpression(program, source.entry.encode())
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = _log(nvrtc, program) or status.name
            is_broken = status == nvrtc.nvrtcResult.NVRTC_ERROR_BUILTIN_OPERATION_FAILURE
            if is_broken or is_machine_trouble(log) or is_short_of_memory(f"{status.name}\n{log}"):
                raise compiler_trouble(source, log)
            raise (LimitError if "uses too much" in log else CompileError)(log)
        yield nvrtc, program
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _may_need_toolkit(source: KernelSource) -> bool:
    """Finding the toolkit's headers costs 0.1 s in each process, so it is skipped where it cannot matter."""
    named = (name for text in source.files.values() for name in re.findall(r"include(.*)", text))
    return bool(source.flags) or any(name.strip(' "') not in source.headers for name in named)


@cache
def _toolkit_includes() -> list[str]:
    """For users' kernels that include cuda_fp16.h and the like. Ours include nothing."""
    try:
        from cuda.pathfinder import find_nvidia_header_directory
    except ImportError:
        return []
    folder = find_nvidia_header_directory("cudart")
    return [f"--include-path={path}" for path in (folder, f"{folder}/cccl") if folder and Path(path).is_dir()]


def _log(nvrtc: Any, program: Any) -> str:
    raw = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
    return raw.rstrip(b"\0").decode(errors="replace").strip()


def _fetch(program: Any, get_size: Any, get: Any) -> bytes:
    # NVRTC writes in place, so this must not be `bytes`: short ones are shared by the whole interpreter.
    buffer = bytearray(get_size(program)[1])
    if buffer:
        get(program, buffer)
    return bytes(buffer)
