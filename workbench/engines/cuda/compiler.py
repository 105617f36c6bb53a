"""Compiles CUDA with NVRTC or nvcc. Neither needs a driver, so any machine can compile for any GPU."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from workbench.core.errors import CompileError, Error
from workbench.engines.base import Compiled, Compiler
from workbench.engines.commands import run, written
from workbench.engines.cuda import libc, nvrtc
from workbench.engines.cuda.nvcc import HOW_TO_INSTALL, find_nvcc, require_nvcc
from workbench.engines.cuda.routes import Trimmer, routed
from workbench.engines.cuda.toolkit import find_programs, header_folders
from workbench.engines.device import Device
from workbench.engines.sources import LEFT_OUT, KernelSource

_ARCH = re.compile(r"sm_\d+[af]?")
_MISSING_HEADER = re.compile(r'open source file "([^"]+)"|fatal error: (.+): No such file')
_UNKNOWN_NAME = re.compile(r'is undefined|incomplete type|followed by "::"')
_UNKNOWN_CONSTANT = re.compile(r'identifier "([A-Z][A-Z\d_]+)" is undefined')
# Flags that name no program or file, and that mean nothing to a shell.
_HARMLESS_FLAGS = re.compile(
    r"""( ( -[DU]\ ?\w+(=[\w.+-]*)? | -O\d | -l\w+ | -[Gw] | --?std[=\ ]c\+\+\d+
          | --?(use_fast_math|restrict|generate-line-info|expt-[a-z-]+|extended-lambda)
          | --?(maxrregcount|ftz|fmad|prec-div|prec-sqrt|arch|gpu-architecture)[=\ ]\w+
          | (-Xptxas|--ptxas-options)[=\ ](-v|-O\d|-dlcm=\w+)
          )(\ |$) )*""",
    re.VERBOSE,
)


def compile_cuda(source: KernelSource, arch: str) -> tuple[bytes, str, str]:
    """The cubin, the entry's mangled name, and the log, which has ptxas's resource report."""
    return _build(source, arch)[:3]


def _build(source: KernelSource, arch: str, *, precompiles: bool = False) -> Compiled:
    try:
        if _is_for_nvcc(source):
            return require_nvcc().compile(source, arch)
        return nvrtc.compile(source, arch, precompiles=precompiles)
    except CompileError as error:
        if not (remedy := _remedy(source, str(error))):
            raise
        raise CompileError(f"{error}\n{remedy}") from None


def _remedy(source: KernelSource, log: str) -> str:
    missing = _MISSING_HEADER.search(log)
    header = missing and (missing[1] or missing[2])
    remedies = [f"{header} was not found. Add its folder to include_dirs."] if header else []
    if constant := _UNKNOWN_CONSTANT.search(log):
        remedies.append(
            f"If {constant[1]} is a constant from another file, give the file that includes both, "
            f"or give its value as a knob or with flags='-D{constant[1]}=...'."
        )
    left_out = dict.fromkeys(re.findall(rf'([^\s"]+) {LEFT_OUT}', "\n".join(source.files.values())))
    if left_out and _UNKNOWN_NAME.search(log):
        remedies.append(f"If the kernel needs {' or '.join(left_out)}, add its folder to include_dirs.")
    if target := re.search(r"not supported on \.target '(sm_(90|1\d\d))'", log):
        remedies.append(f"Instructions that only one architecture has need arch='{target[1]}a'.")
    if not _is_for_nvcc(source) and nvrtc.NEEDS_NVCC.search(log) and not find_nvcc():
        remedies.append(f"What NVRTC cannot take needs nvcc. {HOW_TO_INSTALL}")
    return "\n".join(remedies)


def ptx_of(source: KernelSource, arch: str) -> str:
    return require_nvcc().ptx(source, arch) if _is_for_nvcc(source) else nvrtc.ptx(source, arch)


def sass_of(source: KernelSource, arch: str) -> str:
    return disassemble(compile_cuda(source, arch)[0])


def disassemble(cubin: bytes, *options: str) -> str:
    disassembler = find_disassembler()
    if disassembler is None:
        raise Error("SASS needs nvdisasm. Put it on PATH, or run: pip install nvidia-cuda-nvdisasm")
    with written({}) as folder:
        (folder / "kernel.cubin").write_bytes(cubin)
        result = run([disassembler, "--print-code", *options, "kernel.cubin"], folder)
    if result.returncode:
        raise Error(f"{disassembler} failed: {result.stderr.strip()}")
    return result.stdout


def find_disassembler() -> str | None:
    return next(iter(find_programs("nvdisasm")), None)


def _is_for_nvcc(source: KernelSource) -> bool:
    return source.compiler.startswith("nvcc")


class CudaCompiler(Compiler):
    listings: ClassVar = {"PTX": ptx_of, "SASS": sass_of}

    def compile(self, source: KernelSource, arch: str) -> Compiled:
        return _build(source, arch)

    def compile_in_place(self, source: KernelSource, arch: str) -> Compiled:
        return _build(source, arch, precompiles=True)

    def load(self) -> None:
        nvrtc.nvrtc_version()

    def routed(self, samples: Sequence[KernelSource], trimmed: Trimmer | None = None) -> KernelSource:
        return routed(samples, trimmed)

    def retargeted(self, device: Device, arch: str) -> Device:
        if not isinstance(arch, str) or not _ARCH.fullmatch(arch):
            raise Error(f"arch must be a GPU's architecture, such as 'sm_80' or 'sm_90a', not {arch!r}.")
        return replace(device, arch=arch)

    def header_folders(self) -> Sequence[Path]:
        nvcc = find_nvcc() if header_folders() else None
        return (*header_folders(), *(nvcc.folders if nvcc else ()))

    def stand_in(self, header: str, text: str) -> str | None:
        return libc.stand_in(header, text) if libc.HOST_LIBRARY.fullmatch(header) else None

    def refuse_untrusted(self, source: KernelSource, arch: str) -> None:
        is_harmless = _ARCH.fullmatch(arch) and _HARMLESS_FLAGS.fullmatch(" ".join(source.flags))
        if _is_for_nvcc(source) and not is_harmless:
            raise Error(
                f"nvcc's flags can run any program, so it is not given a stored trial's: {source.flags}. "
                "For a kernel of your own, call kernel.compile(config)."
            )
