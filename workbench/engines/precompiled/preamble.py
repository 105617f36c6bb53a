"""The includes with which a source begins, which every config and every edit repeats."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path

from workbench.engines.directives import Directive, blank_comments, directives
from workbench.engines.sources import LIBRARY, KernelSource

_COMMENT = re.compile(rb"//[^\n]*|/\*.*?\*/", re.DOTALL)


def preamble(source: KernelSource, stand_ins: Mapping[str, str] | None = None) -> list[Directive]:
    """Its first includes of others' headers, and the defines among them, followed into its own headers.

    Put ahead of the knobs, these leave the originals nothing to do, as headers have guards. That changes no
    meaning, provided that the headers mention no knob.
    """
    files, lines = {**(stand_ins or {}), **source.own_files}, []
    knobs = macro_names(source)
    taken = {*knobs, *re.findall(r"-D ?(\w+)", " ".join(source.flags))}  # so no guard, if they look like one
    for line in _leading(source.filename, files, set(), taken):
        if line is None or (line.word == "define" and not knobs.isdisjoint(re.findall(r"\w+", line.rest))):
            break
        lines.append(line)
        taken.add(line.name)
    while lines and lines[-1].word != "include":
        lines.pop()
    return lines


def spelt(lines: Iterable[Directive]) -> str:
    return "".join(f"#{line.word} {line.rest}\n" for line in lines)


def macro_names(source: KernelSource) -> set[str]:
    return {name.partition("(")[0] for name in source.defines}


@lru_cache(maxsize=1024)
def words_in(path: Path) -> frozenset[str]:
    return frozenset(map(bytes.decode, set(re.findall(rb"\w+", _COMMENT.sub(b" ", path.read_bytes())))))


def _leading(
    name: str, files: Mapping[str, str], seen: set[str], taken: set[str]
) -> Iterator[Directive | None]:
    """None stands for anything else, which no later line may be moved across."""
    seen.add(name)
    code, lines, done = blank_comments(files[name]), directives(files[name]), 0
    guards = (lines[0], lines[1], lines[-1]) if _is_guarded(lines) and lines[0].name not in taken else ()
    taken.update(line.name for line in guards[:1])
    for line in lines:
        if code[done : line.start].strip():
            yield None
        done, header = line.end, line.header or ""
        if line in guards or (line.word, line.rest) == ("pragma", "once"):
            continue
        if header in files:
            yield from () if header in seen else _leading(header, files, seen, taken)
        else:
            is_plain = line.word == "define" and not re.search(r"[\"']", line.rest)  # spaces in it are kept
            yield line if is_plain or header.startswith(LIBRARY) or (header and line.rest[0] == "<") else None
    if code[done:].strip():
        yield None


def _is_guarded(lines: tuple[Directive, ...]) -> bool:
    if len(lines) < 3 or [lines[0].word, lines[1].word, lines[-1].word] != ["ifndef", "define", "endif"]:
        return False
    guard = f"!{lines[0].name}"
    is_inside = all(line.conditions[:1] == (guard,) for line in lines[1:-1])
    return lines[0].name == lines[1].rest and lines[-1].closes == guard and is_inside
