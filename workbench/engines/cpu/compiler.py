"""The system C compiler: `CC`, or else the first of cc, gcc and clang."""

import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from workbench.core.errors import CompileError, Error
from workbench.engines.sources import KernelSource

_DEFINES = "workbench-defines.h"
_NATIVE = "-mcpu=native" if platform.machine() in ("arm64", "aarch64") else "-march=native"


def compiler_command() -> tuple[str, ...]:
    chosen = shlex.split(os.environ.get("CC", ""))
    if chosen and not shutil.which(chosen[0]):
        raise Error(f"The environment variable CC names {chosen[0]!r}, which is not a program on PATH.")
    for command in [chosen] if chosen else [["cc"], ["gcc"], ["clang"]]:
        if shutil.which(command[0]):
            return (*command, _NATIVE)
    raise Error("The cpu engine needs a C compiler, and none is on PATH. Install gcc or clang, or set CC.")


@cache
def predefined_macros(command: tuple[str, ...]) -> dict[str, str]:
    """They name the compiler's version and every instruction set that it will use on this machine."""
    result = _run([*command, "-dM", "-E", "-x", "c", os.devnull])
    if result.returncode:
        raise Error(f"The C compiler does not work. `{shlex.join(command)}` says: {result.stderr.strip()}")
    definitions = (line.removeprefix("#define ").partition(" ") for line in result.stdout.splitlines())
    return {name: value for name, _, value in definitions}


def compile_c(source: KernelSource) -> tuple[bytes, str, str]:
    """The shared library, the entry's symbol and the compiler's log."""
    with tempfile.TemporaryDirectory(prefix="workbench-") as folder:
        # The defines get a file of their own, so that the lines quoted in a message are the right ones.
        for name, text in {**source.files, _DEFINES: source.define_lines}.items():
            Path(folder, name).write_text(text, encoding="utf-8")
        options = [
            "-O3",
            "-fPIC",
            "-shared",
            "-pthread",
            "-include",
            _DEFINES,
            "-o",
            "kernel.so",
            "-x",
            "c",
            f"./{source.filename}",
        ]
        result = _run([*compiler_command(), *options, "-x", "none", *source.flags, "-lm"], folder)
        library = Path(folder, "kernel.so")
        if result.returncode or not library.exists():
            raise CompileError(
                result.stderr.strip() or f"The compiler made no library ({result.returncode})."
            )
        return library.read_bytes(), source.entry, result.stderr


def _run(command: list[str], folder: str | None = None) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
    )
