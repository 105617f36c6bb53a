"""The system compiler, for C and C++: `CC`, or else the first of cc, gcc and clang."""

import os
import platform
import re
import shlex
import shutil
import sys
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

from workbench.core.errors import CompileError
from workbench.core.machine import MachineError
from workbench.engines.base import Compiler
from workbench.engines.commands import raise_machine_trouble, run, written
from workbench.engines.precompiled.for_c import precompiled_header
from workbench.engines.sources import ENTRY_POINTER, KernelSource

SIZE_PREFIX = "workbench_size_of_"
CPP = "c++"  # a source's dialect

_EXPORTS = "workbench-exports.map"
_DEFINES = "workbench-defines.h"
NATIVE = "-mcpu=native" if platform.machine() in ("arm64", "aarch64") else "-march=native"
_AT_A_LINE = re.compile(r":\d+:\d+: error: ")
_TRIVIAL = KernelSource("empty.c", "#include <stdlib.h>\nvoid empty(void) {}\n", "empty")


def compiler_command() -> tuple[str, ...]:
    chosen = shlex.split(os.environ.get("CC", ""))
    if chosen and not shutil.which(chosen[0]):
        raise MachineError(
            f"The environment variable CC names {chosen[0]!r}, which is not a program on PATH."
        )
    for command in [chosen] if chosen else [["cc"], ["gcc"], ["clang"]]:
        if shutil.which(command[0]):
            return (*command, NATIVE)
    raise MachineError(
        "The cpu engine needs a C compiler, and none is on PATH. Install gcc or clang, or set CC."
    )


@cache
def predefined_macros(command: tuple[str, ...]) -> dict[str, str]:
    """The macros that give the compiler's version and the instruction sets that it will use here."""
    result = run([*command, "-dM", "-E", "-x", "c", os.devnull])
    if result.returncode:
        raise MachineError(
            f"The C compiler does not work. `{shlex.join(command)}` says: {result.stderr.strip()}"
        )
    definitions = (line.removeprefix("#define ").partition(" ") for line in result.stdout.splitlines())
    return {name: value for name, _, value in definitions}


class SystemCompiler(Compiler):
    # Without it, a call to a misspelt function builds on Linux.
    strict_flags = ("-Wl,--no-undefined",) if sys.platform == "linux" else ()

    def compile(self, source: KernelSource, arch: str) -> tuple[bytes, str, str]:
        header = precompiled_header(source, [*compiler_command(), *_options(source)], arch)
        library, log = _build(source, header)
        if header and (library is None or "redefined" in log):  # messages must not depend on it
            library, log = _build(source)
        if library is not None:
            return library, _symbol(source), log
        # If the log blames no line of the source, the compiler may be unable to build anything.
        if not _AT_A_LINE.search(log) and _build(replace(_TRIVIAL, dialect=source.dialect))[0] is None:
            language = "C++" if source.dialect == CPP else "C"
            raise MachineError(
                f"The {language} compiler cannot build even an empty function on this machine: {log}"
            )
        raise CompileError(log)

    def prepared(self, source: KernelSource, constants: Iterable[str]) -> KernelSource:
        """The loader does not know a global's size, so each constant's size is exported beside it."""
        linkage = 'extern "C" ' * (source.dialect == CPP)
        sizes = "".join(f"\n{linkage}const unsigned long {SIZE_PREFIX}{c} = sizeof {c};" for c in constants)
        return replace(source, text=source.text + sizes)


def _symbol(source: KernelSource) -> str:
    """A mangled, static or overloaded function is found through a pointer to it."""
    return source.entry if source.dialect != CPP and source.entry.isidentifier() else ENTRY_POINTER


def _options(source: KernelSource) -> list[str]:
    return ["-O3", "-fPIC", "-pthread", *["-std=gnu++17"] * (source.dialect == CPP)]


def _build(source: KernelSource, precompiled: Path | None = None) -> tuple[bytes | None, str]:
    # The defines get a file of their own, so that the lines quoted in a message are the right ones.
    files = {**source.files, _DEFINES: source.define_lines}
    options = [*_options(source), "-shared", "-idirafter", ".", "-o", "kernel.so"]
    options += ["-include", str(precompiled)] if precompiled else []
    libraries = ["-lm"]
    if _symbol(source) == ENTRY_POINTER:
        files[source.filename] += f"\nvoid *{ENTRY_POINTER} = (void *){source.entry};\n"
    if source.dialect == CPP:
        libraries.append("-lstdc++")
    if sys.platform == "linux" and (source.dialect == CPP or re.search(r"\bmain\s*\(", source.text)):
        # What the kernel does not reach is dropped, since main() may call into files that are not here.
        # Local symbols also keep configs that one process loads from sharing a template's static variables.
        constants = re.findall(rf"{SIZE_PREFIX}(\w+)", source.text)
        names = "; ".join([_symbol(source), f"{SIZE_PREFIX}*", *constants])
        files[_EXPORTS] = f"{{ global: {names}; local: *; }};"
        options += ["-ffunction-sections", f"-Wl,--gc-sections,--version-script={_EXPORTS}"]
    inputs = ["-include", _DEFINES, "-x", source.dialect or "c", f"./{source.filename}", "-x", "none"]
    with written(files) as folder:
        result = run([*compiler_command(), *options, *inputs, *source.flags, *libraries], folder)
        library = folder / "kernel.so"
        if result.returncode == 0 and library.exists():
            return library.read_bytes(), result.stderr
    raise_machine_trouble(source, result)
    return None, result.stderr.strip() or f"The compiler made no library ({result.returncode})."
