"""Loads a source with its headers, and finds its language."""

import itertools
import math
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from workbench.core.errors import Error
from workbench.core.files import PathLike, plain_line_ends, read_text
from workbench.engines.base import Backend
from workbench.engines.cpu.compiler import CPP
from workbench.engines.cuda.toolkit import pycuda_folders
from workbench.engines.directives import blank_comments, blanked, directives
from workbench.engines.registry import BACKENDS, backend_of_source
from workbench.engines.sources import KernelSource
from workbench.workloads.source.reading.includes import Headers
from workbench.workloads.source.reading.knobs import Choices
from workbench.workloads.source.reading.parsing import outline
from workbench.workloads.source.reading.reach import steering

_CPP_SUFFIXES = (".cpp", ".cc", ".cxx", ".c++", ".C", ".hpp", ".hh", ".hxx")
SUFFIXES = (".cu", ".cuh", ".c", ".h", ".inl", *_CPP_SUFFIXES)
_ONLY_CPP = re.compile(
    r'\bextern\s*"C"|\btemplate\s*<|\bnamespace\b\s*\w*\s*[{=]|\busing\s+\w+\s*[\w=:]|\bstd::|_cast\s*<'
    r"|#\s*include\s*<\w+>|\bconstexpr\s+\w"
)
_MOST_COMBINATIONS = 64


class EditedFile(str):
    """A text that stands in for a file: it has the file's name and language, and the headers beside it."""

    path: Path

    def __new__(cls, text: str, path: PathLike) -> "EditedFile":
        edited = super().__new__(cls, text)
        edited.path = Path(path).expanduser().absolute()
        return edited

    def __getnewargs__(self) -> tuple[str, Path]:  # type: ignore[override]
        return str(self), self.path


def text_or_path(source: PathLike) -> str | Path:
    """A string is a path if it is one line with no braces, and has a source's suffix or names a file."""
    if not isinstance(source, str | os.PathLike):
        raise Error(f"source must be the kernel's text or a Path, not {type(source).__name__}.")
    if isinstance(source, str):
        is_path = not re.search(r"[\n{}]", source) and (source.endswith(SUFFIXES) or os.path.isfile(source))
        if not is_path or isinstance(source, EditedFile):
            return source
    return Path(source).expanduser().absolute()


def path_of(source: str | Path) -> Path | None:
    return source.path if isinstance(source, EditedFile) else source if isinstance(source, Path) else None


def load(
    source: str | Path, knobs: Choices, flags: tuple[str, ...], folders: Sequence[Path], home: Path
) -> tuple[KernelSource, Backend]:
    """`home` is where the includes of a text are looked for. The source has no entry yet."""
    text, path = read_text(source) if isinstance(source, Path) else str(source), path_of(source)
    text = plain_line_ends(text).removeprefix(
        "\ufeff"
    )  # a string may have been read in binary, or as plain UTF-8
    names = {name: path.name if path else each.language.filename for name, each in BACKENDS.items()}
    home = path.parent if path else home
    headers = Headers(text, [*names.values()], home, [*folders, *pycuda_folders()])
    while True:
        backend = backend_of_source([headers.text, *headers.files.values()])
        loaded = KernelSource(names[backend.name], headers.text, "", dict(headers.files), flags=flags)
        if not backend.language.has_grid and _is_cpp(loaded, knobs, path is not None):
            loaded = replace(loaded, dialect=CPP)
        if not _add_computed(headers, loaded, backend, knobs):
            return loaded, backend


def sample_configs(source: KernelSource, knobs: Choices) -> list[dict[str, Any]]:
    """The first and last, and enough others for each value that may change a type or the choice of lines."""
    steers = steering(source.files, knobs)
    count = max((len(c) for id, c in knobs.items() if id in steers or isinstance(c[0], str)), default=0)
    places = [0, *range(1, min(count, _MOST_COMBINATIONS) - 1), math.inf]
    configs = [{id: c[int(min(place, len(c) - 1))] for id, c in knobs.items()} for place in places]
    return [config for number, config in enumerate(configs) if config not in configs[:number]]


def _is_cpp(source: KernelSource, knobs: Choices, has_own_name: bool) -> bool:
    if has_own_name and source.filename.endswith((".c", *_CPP_SUFFIXES)):
        return not source.filename.endswith(".c")
    first = replace(source, defines={id: choices[0] for id, choices in knobs.items()})
    as_c = outline(first, is_cuda=False)
    for file, text in source.files.items():
        skipped = [(span.start, span.end) for span in as_c.skipped if span.file == file]
        if _ONLY_CPP.search(re.sub(r'"[^"\n]{2,}"', "", blanked(blank_comments(text), skipped))):
            return True
    if not as_c.errors:
        return False
    as_cpp = outline(replace(first, dialect=CPP), is_cuda=False)
    c_count, cpp_count = (sum(f.parameters is not None for f in each.functions) for each in (as_c, as_cpp))
    return not as_cpp.errors or cpp_count > c_count


def _add_computed(headers: Headers, source: KernelSource, backend: Backend, knobs: Choices) -> bool:
    """Only a preprocessor can say which header a macro names. True if that found any more."""
    lines = [
        (file, d)
        for file, text in source.own_files.items()
        for d in directives(text)
        if d.is_computed_include
    ]
    if not lines:
        return False
    steers = steering(source.files, knobs)
    varied = {id: choices if id in steers else choices[:1] for id, choices in knobs.items()}
    if math.prod(map(len, varied.values())) <= _MOST_COMBINATIONS:
        configs = [dict(zip(varied, values, strict=True)) for values in itertools.product(*varied.values())]
    else:
        first = {id: choices[0] for id, choices in varied.items()}
        configs = [first | {id: value} for id, choices in varied.items() for value in choices]
    outlines = [outline(replace(source, defines=config), backend.language.has_grid) for config in configs]
    for file, line in lines:
        is_undefined = (
            any(
                s.file == file and line.start <= s.start <= line.end and "FILENAME" in w
                for s, w in each.errors
            )
            for each in outlines
        )
        if all(is_undefined):
            raise Error(
                f"{file}:{line.line}: `#include {line.rest}` names its header by a macro that has no file's "
                "name. Define it in flags, or make it a knob."
            )
    wanted = dict.fromkeys(each for found in outlines for each in found.computed)
    return any([headers.add_computed(*each) for each in wanted])  # noqa: C419  (every one must be added)
