"""A kernel before and after compiling."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from workbench.core.files import digest
from workbench.core.folders import kernel_text, shipped
from workbench.core.machine import MachineError

PROBLEM_HEADER = "problem.h"  # generated
ENTRY_POINTER = "workbench_entry"  # a variable with the address of an entry whose symbol is not its name
LIBRARY = "workbench-library-"  # begins the name of each header of a large template library, such as CUTLASS
LEFT_OUT = "was not found, and is left out"  # follows a header's name, where its #include was

# The `compiler` of a function's source, which is kept to be read and is never built.
PYTHON = "Python"
# Begins a flag that only identifies a config's values. It is no part of the code's version.
CONFIG_FLAG = "constants="


@dataclass(frozen=True)
class KernelSource:
    """Everything that a compiler reads. Headers travel as text, so no file can change behind the cache."""

    filename: str
    text: str
    entry: str
    headers: Mapping[str, str] = field(default_factory=dict)
    defines: Mapping[str, Any] = field(default_factory=dict)
    flags: tuple[str, ...] = ()
    knobs: tuple[str, ...] = ()  # those of `defines` that the text may not override
    compiler: str = ""  # with its version, such as "Triton 3.6.0", unless it is the backend's usual one
    dialect: str = ""  # such as "c++", unless it is the compiler's usual one
    # What that compiler reads in place of the text, which must describe it fully. It is never stored.
    payload: Any = field(default=None, compare=False, repr=False)

    @property
    def files(self) -> dict[str, str]:
        return {self.filename: self.text, **self.headers}

    @property
    def own_files(self) -> dict[str, str]:
        """Without the template libraries', which only the compiler reads."""
        return {name: text for name, text in self.files.items() if not name.startswith(LIBRARY)}

    def with_files(self, files: Mapping[str, str]) -> "KernelSource":
        headers = {name: text for name, text in files.items() if name != self.filename}
        return replace(self, text=files[self.filename], headers=headers)

    @property
    def recipe(self) -> dict[str, Any]:
        """With `files`, enough to build the kernel again."""
        usual = {"file": self.filename, "entry": self.entry, "defines": {**self.defines}, "flags": self.flags}
        unusual = {"compiler": self.compiler, "dialect": self.dialect}
        return usual | {name: value for name, value in unusual.items() if value}

    @cached_property
    def key(self) -> str:
        texts = (part for file in sorted(self.files.items()) for part in file)
        return digest(json.dumps(self.recipe, sort_keys=True), *texts)

    @property
    def define_lines(self) -> str:
        return "".join(f"#define {name} {spell(value)}\n" for name, value in self.defines.items())

    @property
    def text_with_defines(self) -> str:
        """As lines, not -D flags: NVRTC applies those to its built-in header too, which a knob `x` breaks."""
        return f"{self.define_lines}#line 1 {json.dumps(self.filename)}\n{self.text}\n"


@dataclass(frozen=True)
class Binary:
    path: Path
    symbol: str
    log: str
    metadata: Mapping[str, Any] | None = field(default=None, compare=False)  # see `Compiled`

    @property
    def spill_bytes(self) -> int | None:
        """What ptxas says that the entry function spills. None for C."""
        return self._reported(r"(\d+) bytes spill stores")

    @property
    def registers(self) -> int | None:
        return self._reported(r"Used (\d+) registers")

    def likely_cause(self, status: str) -> str | None:
        """What its compiler saw in the code that often gives a trial this status."""
        return (self.metadata or {}).get("likely_causes", {}).get(status)

    def _reported(self, figure: str) -> int | None:
        pattern = rf"Function properties for {re.escape(self.symbol)}\s.*?{figure}"
        found = re.search(pattern, self.log, re.DOTALL)
        return int(found[1]) if found else None


def compiler_trouble(source: KernelSource, words: str) -> MachineError:
    """It names the config, as one that needs too much memory to compile has to be left out."""
    config = "".join(f" {name}={value}" for name, value in source.defines.items())
    return MachineError(
        f"This machine could not compile {source.entry}{config}, so nothing is stored against it. Check its "
        f"memory, its limits and the temporary folder (TMPDIR). The compiler said: {words}"
    )


def shipped_source(path: str, entry: str, defines: Mapping[str, Any] | None = None) -> KernelSource:
    """A file of `kernels/`, such as `cuda/runtime/meter.cu`, with the headers that it includes."""
    return KernelSource(Path(path).name, kernel_text(path), entry, _included(path), defines or {})


@cache
def _included(path: str) -> dict[str, str]:
    headers: dict[str, str] = {}
    for name in re.findall(r'^#include "(.+)"', kernel_text(path), re.MULTILINE):
        if name != PROBLEM_HEADER:
            headers |= {name: kernel_text(_header_path(name)), **_included(_header_path(name))}
    return headers


@cache
def _header_path(name: str) -> str:
    """Kernels include headers by bare name, so no two folders may have a header of the same name."""
    (path,) = shipped("kernels").rglob(name)
    return path.relative_to(shipped("kernels")).as_posix()


def spell(value: Any) -> str:
    return str(int(value) if isinstance(value, bool) else value)
