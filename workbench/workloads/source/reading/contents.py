"""Lists a source's kernels, with their parameters and what could be their knobs. It needs no GPU."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from workbench.core.files import PathLike
from workbench.engines.base import Backend
from workbench.engines.directives import blank_comments, directives
from workbench.engines.sources import KernelSource
from workbench.workloads.source.reading.entries import functions_named
from workbench.workloads.source.reading.files import load, sample_configs, text_or_path
from workbench.workloads.source.reading.includes import split_include_flags
from workbench.workloads.source.reading.knobs import Choices, declared_knobs
from workbench.workloads.source.reading.outline import Function, Outline
from workbench.workloads.source.reading.parameters import Parameter, shared_by
from workbench.workloads.source.reading.parsing import outline
from workbench.workloads.source.reading.reach import reached

_NUMBER = re.compile(r"\(?\s*(-?\d[\w.+-]*|true|false)\s*\)?")
_CONSTANT = re.compile(r"\b(?:const|constexpr|enum)\b[^;()]*")
_UNDECLARED = re.compile(r"use of undeclared identifier '([A-Z][A-Z0-9_]*|\w+_(?:size|factor)_\w+)'")
# Names in capitals that belong to the headers which the parser does not read.
_OF_HEADERS = re.compile(r"NAN|(M|U?INT\d*|FLT|DBL|CUDA|CUDART|CU|CUB|HUGE|EXIT|RAND)_.*")


@dataclass(frozen=True)
class PossibleKnob:
    name: str
    kind: str  # "define", "constant", "template value", "template type", or "undefined" if it must be given
    value: str | None  # as the source writes it


@dataclass(frozen=True)
class ListedKernel:
    name: str  # as `wb.Kernel` takes it
    engine: str
    file: str
    line: int
    parameters: tuple[Parameter, ...] | None  # None if they cannot be read
    knobs: tuple[PossibleKnob, ...]


def list_kernels(
    source: PathLike, *, flags: Sequence[str] = (), include_dirs: Sequence[PathLike] = ()
) -> list[ListedKernel]:
    """The `__global__` functions of a text or file and its headers, or for C and C++ all but `main`."""
    loaded, backend = load_with_flags(text_or_path(source), {}, flags, include_dirs)
    is_cuda = backend.language.has_grid
    declarations = (
        each for text in loaded.own_files.values() for each in _CONSTANT.findall(blank_comments(text))
    )
    names = dict.fromkeys(name for each in declarations for name in re.findall(r"(\w+)\s*[={]", each))
    found = outline(loaded, is_cuda, names)
    return [
        ListedKernel(
            each.name, backend.name, each.file, each.line, each.parameters, _knobs(each, loaded, found)
        )
        for each in found.functions
        if (each.is_kernel if is_cuda else each.name != "main")
    ]


def load_with_flags(
    source: str | Path, knobs: Choices, flags: Sequence[str] = (), include_dirs: Sequence[PathLike] = ()
) -> tuple[KernelSource, Backend]:
    folders, others = split_include_flags(flags)
    folders[:0] = [Path(folder).expanduser().absolute() for folder in include_dirs]
    return load(source, knobs, others, folders, Path.cwd())


def read_parameters(
    given: str | Path, name: str, knobs: Choices, flags: Sequence[str] = ()
) -> list[Parameter] | None:
    """Those of the last function of this name, as far as these knobs leave them alike."""
    source, backend = load_with_flags(given, knobs, flags)
    is_cuda = backend.language.has_grid
    bare = outline(source, is_cuda, knobs)
    macros = {id: knobs[id] for id in knobs.keys() - declared_knobs(source, bare, knobs)}
    signatures = []
    for config in sample_configs(source, macros):
        found = outline(replace(source, defines=config), is_cuda)
        signatures += [each.parameters for each in functions_named(name, source, found)[-1:]]
    return shared_by(signatures)


def _knobs(function: Function, source: KernelSource, found: Outline) -> tuple[PossibleKnob, ...]:
    distinct: dict[str, PossibleKnob] = {}
    for knob in _possible(function, source, found):
        distinct.setdefault(knob.name, knob)
    return tuple(distinct.values())


def _possible(function: Function, source: KernelSource, found: Outline) -> Iterator[PossibleKnob]:
    for each in function.template:
        yield PossibleKnob(each.name, "template type" if each.is_type else "template value", each.default)
    used = reached(source.own_files, [function.name], items=found.items, skipped=found.skipped)
    spans = [item.span for item in found.items if item.name in used]
    unreached = [item.span for item in found.items if item.name not in used]
    for file, text in source.own_files.items():
        for line in directives(text):
            is_number = line.word == "define" and _NUMBER.fullmatch(line.body)
            if is_number and line.name in used and found.is_active(file, line.start):
                yield PossibleKnob(line.name, "define", line.body)
    for name, kind, span, _ in found.declarations:
        value = source.files[span.file][span.start : span.end].strip("={} \n")
        is_elsewhere = any(other.overlaps(span) for other in unreached)
        if kind.endswith("constant") and name in used and _NUMBER.fullmatch(value) and not is_elsewhere:
            yield PossibleKnob(name, "constant", value)
    for place, words in found.errors:
        undeclared = _UNDECLARED.match(words)
        if undeclared and not _OF_HEADERS.fullmatch(undeclared[1]) and any(map(place.overlaps, spans)):
            yield PossibleKnob(undeclared[1], "undefined", None)
