"""Headers that are not the user's own: which of them are missing, and how a kernel can do without those."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from workbench.core.machine import MachineError
from workbench.engines.base import Compiler
from workbench.engines.commands import run, written
from workbench.engines.cpu.compiler import compiler_command
from workbench.engines.directives import directives, edited
from workbench.engines.sources import LEFT_OUT, KernelSource
from workbench.workloads.source.reading.knobs import Sample

# C++'s own headers have no suffix. No kernel can do without CUDA's, so the compiler reports those.
_ALWAYS_THERE = re.compile(r"\w+|(cuda|cub|thrust|nv|bits|experimental|cooperative_groups)/.*")
_NO_EXTRA_FOLDERS = dict.fromkeys(("CPATH", "C_INCLUDE_PATH"), "")


class Foreign(NamedTuple):
    missing: list[str]
    outside: list[Path]  # files that the compiler reads, which are neither its own nor the system's


def foreign_headers(samples: Sequence[Sample], compiler: Compiler, flags: Sequence[str]) -> Foreign:
    """Asks the system's preprocessor for its list, unless the usual folders have every header."""
    names = {
        line.header: None
        for source, found in samples
        for file, text in source.own_files.items()
        for line in directives(text)
        if line.header and line.header not in source.files and found.is_active(file, line.start)
    } | {name: None for _, found in samples for _, name in found.computed}
    wanted = [name for name in names if not _ALWAYS_THERE.fullmatch(name)]
    try:
        usual = list(_system_folders(compiler_command())) if wanted else []
    except MachineError:  # CUDA needs no C compiler
        return Foreign([], [])
    if wanted := _absent(wanted, usual):
        usual += compiler.header_folders()
    if not (wanted := _absent(wanted, usual)):
        return Foreign([], [])
    listed = dict.fromkeys(path for source, _ in samples for path in _listed(source, wanted, flags))
    paths = [Path(path).resolve() for path in listed if os.path.isabs(path)]
    outside = [path for path in paths if not any(path.is_relative_to(folder.resolve()) for folder in usual)]
    return Foreign([name for name in wanted if name in listed], outside)


def without_missing(files: Mapping[str, str], missing: Sequence[str], compiler: Compiler) -> dict[str, str]:
    everything = "\n".join(files.values())
    return {
        file: edited(
            text,
            [
                (line.start, line.end, _stand_in(line.header, compiler, everything))
                for line in directives(text)
                if line.header and line.header in missing
            ],
        )
        for file, text in files.items()
    }


def _stand_in(header: str, compiler: Compiler, text: str) -> str:
    line = compiler.stand_in(header, text)
    return f'#warning "{header} {LEFT_OUT}"' if line is None else f"{line} /* {header} {LEFT_OUT} */"


def _absent(names: Sequence[str], folders: Sequence[Path]) -> list[str]:
    """A pipe counts as present, since asking the preprocessor about it would wait for its writer."""
    return [name for name in names if not any(os.path.exists(folder / name) for folder in folders)]


def _listed(source: KernelSource, names: Sequence[str], flags: Sequence[str]) -> list[str]:
    """The files that including these reads. One that is not found is listed as it was spelt."""
    text = source.define_lines + "".join(f"#include <{name}>\n" for name in names)
    with written({"list.c": text}) as folder:
        rule = run([*compiler_command(), "-M", "-MG", "-x", source.dialect or "c", "list.c", *flags], folder)
    words = re.findall(r"(?:\\.|[^\s\\])+", rule.stdout.replace("\\\n", " "))
    return [re.sub(r"\\(.)", r"\1", word).replace("$$", "$") for word in words]


@cache
def _system_folders(command: tuple[str, ...]) -> tuple[Path, ...]:
    """People install and edit headers of their own in /usr/local, so that is not counted as the system's."""
    log = run([*command, "-E", "-v", "-x", "c", os.devnull], None, **_NO_EXTRA_FOLDERS).stderr
    folders = re.findall(r"^ (/.*)$", log.partition("<...> search starts here:")[2], re.MULTILINE)
    return tuple(
        Path(folder) for folder in folders if folder != "/usr/local/include" and os.path.isdir(folder)
    )
