"""Which names a kernel reaches, through the functions, types, variables and macros that it mentions."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from workbench.engines.directives import Directive, blank_comments, blanked, directives
from workbench.workloads.source.reading.outline import Item, Span

_STRING = re.compile(r'"(?:\\.|[^"\\\n])*"')


def words(code: str) -> set[str]:
    return set(re.findall(r"\w+", _STRING.sub("", code)))


def reached(
    files: Mapping[str, str],
    roots: Iterable[str],
    *,
    items: Sequence[Item] = (),
    skipped: Sequence[Span] = (),
    values: Mapping[str, Sequence[object]] | None = None,
    in_tests: bool = True,
) -> set[str]:
    """All code counts but `items`, which count once something names them, and `skipped`.

    `values` are the knobs' choices, which may name other macros. `in_tests` counts the conditions of #if.
    """
    meanings, found = _macros(files, values or {}), words(" ".join(roots))
    for file, text in files.items():
        lines = directives(text)
        if in_tests:
            found |= _tested(lines)
        dead = [*_under_if_0(lines), *((span.start, span.end) for span in skipped if span.file == file)]
        code = blanked(
            blank_comments(text), [*dead, *((d.start, d.end) for d in lines if d.word != "pragma")]
        )
        spans = [(item.name, item.span.start, item.span.end) for item in items if item.span.file == file]
        for name, start, end in spans:
            meanings[name] |= words(code[start:end])
        found |= words(blanked(code, [(start, end) for _, start, end in spans]))
    return _closure(found, meanings)


def steering(files: Mapping[str, str], values: Mapping[str, Sequence[object]]) -> set[str]:
    """The names that decide which lines and headers the preprocessor takes."""
    found: set[str] = set()
    for lines in map(directives, files.values()):
        found |= _tested(lines)
    return _closure(found, _macros(files, values))


def _macros(files: Mapping[str, str], values: Mapping[str, Sequence[object]]) -> dict[str, set[str]]:
    meanings: dict[str, set[str]] = defaultdict(set)
    for knob, choices in values.items():
        meanings[knob] = words(" ".join(choice for choice in choices if isinstance(choice, str)))
    for directive in (each for text in files.values() for each in directives(text)):
        if directive.word == "define" and "(0)" not in directive.conditions:
            meanings[directive.name] |= words(directive.body)
    return meanings


def _tested(lines: Sequence[Directive]) -> set[str]:
    """Asking whether a macro needs its default is no use of it."""
    defaults = {d.name for d in lines if d.word == "define" and f"!{d.name}" in d.conditions}
    found: set[str] = set()
    for test in (d for d in lines if d.word.startswith(("if", "elif")) and "(0)" not in d.conditions):
        asks = re.findall(r"^\w+" if test.word.endswith("def") else r"defined\W*(\w+)", test.rest)
        found |= words(test.rest) - (defaults & set(asks))
    return found | words(" ".join(d.rest for d in lines if d.is_computed_include))


def _under_if_0(lines: Sequence[Directive]) -> list[tuple[int, int]]:
    return [
        (line.end, following.start)
        for line, following in itertools.pairwise(lines)
        if "(0)" in line.conditions or (line.word, line.rest) == ("if", "0")
    ]


def _closure(waiting: set[str], meanings: Mapping[str, set[str]]) -> set[str]:
    found: set[str] = set()
    while waiting:
        found |= waiting
        waiting = set().union(*(meanings.get(name, ()) for name in waiting)) - found
    return found
