"""Where each knob goes in a source, so that a config is the file as its author would have edited it.

A knob is a macro, defined ahead of the source. Where the source gives the name a value itself, by a #define,
a constant or a typedef, that value is replaced where it stands, by a macro with a longer name.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from workbench.core.errors import CompileError, Error
from workbench.engines.directives import (
    Directive,
    blank_comments,
    describe_override,
    directives,
    edited,
    overrides,
)
from workbench.engines.sources import KernelSource
from workbench.workloads.source.reading.outline import Declaration, Outline
from workbench.workloads.source.reading.reach import reached, words

Choices = Mapping[str, Sequence[Any]]
Sample = tuple[KernelSource, Outline]

KERNEL_TUNER = "kernel_tuner"
IN_PLACE = "workbench_knob_"  # the prefix of a macro that stands where the source had a value

# The conditions of `#ifndef kernel_tuner`, `#if !kernel_tuner` and the `#else` of `#if kernel_tuner`.
_WITHOUT_TUNER = {f"!{KERNEL_TUNER}", f"(!{KERNEL_TUNER})", f"!({KERNEL_TUNER})"}
_DEFINE_FLAG = re.compile(r"(?:^| )(?:-D|--define-macro)[ =]?(\w+)")


def flag_macros(flags: Sequence[str]) -> set[str]:
    return set(_DEFINE_FLAG.findall(" ".join(flags)))


def kernel_tuner_defines(source: KernelSource, knobs: Collection[str]) -> dict[str, str]:
    """Its sources give defaults under `#ifndef kernel_tuner`. Those stay that no knob replaces."""
    found = [directive for text in source.files.values() for directive in directives(text)]
    is_tested = any(KERNEL_TUNER in words(d.rest) for d in found if d.word.startswith(("if", "elif")))
    taken = {*knobs, *flag_macros(source.flags)}
    if not knobs or not is_tested or KERNEL_TUNER in taken:
        return {}
    definitions = [directive for directive in found if directive.word == "define"]
    counts, needed = Counter(d.name for d in definitions), reached(source.files, [], in_tests=False) - taken
    return {KERNEL_TUNER: "1"} | {
        head[0]: d.rest.removeprefix(head[0]).strip()
        for d in definitions
        if _WITHOUT_TUNER.intersection(d.conditions) and d.name in needed and counts[d.name] == 1
        if (head := re.match(r"\w+(\([^)]*\))?", d.rest))
    }


def declared_knobs(source: KernelSource, bare: Outline, knobs: Choices) -> dict[str, Declaration]:
    """Those whose names the source declares, and which a macro would therefore break.

    `bare` is the source with no knob defined. There, a knob that stands for a keyword can look like a name.
    """
    return {
        each.name: each
        for each in reversed(bare.declarations)
        if not _is_default(source, each)
        and (each.kind != "other" or not isinstance(knobs[each.name][0], str))
    }


def placed(
    samples: Sequence[Sample], knobs: Choices, declared: Collection[str]
) -> tuple[dict[str, str], set[str]]:
    """The files with knobs in the place of their own values, and the knobs that are there."""
    source = samples[0][0]
    edits: dict[str, list[tuple[int, int, str]]] = {file: [] for file in source.files}
    in_place = set()
    for each in {each for _, found in samples for each in found.declarations if each.spelling}:
        if each.name in declared:
            _refuse_fractions(source, each, knobs[each.name])
            edits[each.span.file].append((*each.span[1:], each.spelling.format(IN_PLACE + each.name)))
            in_place.add(each.name)
    active = [[(f, d) for f, d in overrides(each) if found.is_active(f, d.start)] for each, found in samples]
    defined = {d.name for lines in active for _, d in lines if d.word == "define" and not _is_clamp(d)}
    for file, line in _definitions(source, {*defined, *declared}):
        if line.rest.startswith(f"{line.name}("):
            raise Error(
                f"{file}:{line.line}: {line.name} is a macro with parameters, so it cannot be a knob."
            )
        stop = f'#error "{describe_override(file, line)}"'
        edits[file].append(
            (line.start, line.end, stop if _is_clamp(line) else f"#define {line.name} {IN_PLACE}{line.name}")
        )
        in_place.add(line.name)
    refusals = [[describe_override(f, d) for f, d in lines if d.name not in in_place] for lines in active]
    if all(refusals):  # otherwise, only some configs fail to compile
        raise CompileError("\n".join(refusals[0]))
    return {file: edited(text, edits[file]) for file, text in source.files.items()}, in_place


def unused_knobs(source: KernelSource, found: Outline, knobs: Choices, roots: Sequence[str]) -> list[str]:
    """Those that neither the kernel nor a preprocessor's test reads, directly or through other names."""
    items = [
        item
        for item in found.items
        if item.name.isidentifier() and (not item.is_variable or item.name in knobs)
    ]
    used = reached(source.own_files, [*roots, *source.flags], items=items, values=knobs)
    # A name that the preprocessor pastes together cannot be seen whole.
    pieces = [
        piece
        for text in source.own_files.values()
        for piece in re.findall(r"(\w+)\s*##", blank_comments(text))
    ]
    return [knob for knob in knobs if knob not in used and not knob.startswith(tuple(pieces))]


def place_of(source: KernelSource, declaration: Declaration) -> str:
    file, start, _ = declaration.span
    return f"{file}:{len(source.files[file][: start + 1].splitlines())}"


def _definitions(source: KernelSource, names: Collection[str]) -> Iterator[tuple[str, Directive]]:
    for file, text in source.own_files.items():
        yield from ((file, line) for line in directives(text) if line.word == "define" and line.name in names)


def _is_clamp(line: Directive) -> bool:
    """Whether the line gives a macro another value because of the one that it has."""
    tests = (re.sub(r"defined\W*\w+", "", test) for test in line.conditions if "(" in test)
    return any(line.name in words(test) for test in tests)


def _is_default(source: KernelSource, declaration: Declaration) -> bool:
    """Whether it is under `#ifndef` its own name."""
    file, start, _ = declaration.span
    following = next((line for line in directives(source.files[file]) if line.start > start), None)
    return following is not None and f"!{declaration.name}" in (*following.conditions, following.closes)


def _refuse_fractions(source: KernelSource, declaration: Declaration, choices: Sequence[Any]) -> None:
    if declaration.kind == "integer constant" and any(isinstance(c, float) and c % 1 for c in choices):
        place = place_of(source, declaration)
        raise Error(f"{place}: {declaration.name} is an integer, which would round the knob's values.")
