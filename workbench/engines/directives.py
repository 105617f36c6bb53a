"""Reads a source's preprocessor lines. Only a compiler can say which of them take effect."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache

from workbench.core.errors import CompileError
from workbench.engines.sources import LIBRARY, KernelSource, spell

_COMMENT_OR_STRING = re.compile(r"""//(?:\\\n|[^\n])*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'\\?"'""", re.DOTALL)
_DIRECTIVE = re.compile(r"^[ \t]*#(?:[ \t]|\\\n)*(\w+)((?:\\\n|.)*)", re.MULTILINE)
_DEFINED = re.compile(r"(!?) ?defined ?\(? ?(\w+) ?\)?")
# These have template parameters such as T and BLOCK_THREADS, and macros that configure them.
_TEMPLATE_LIBRARY = re.compile(
    rf"""[<"]((cub|thrust|cuda)/|cooperative_groups|mma\.h|cuda_pipeline|{LIBRARY})"""
)
_LIBRARY_SETTING = re.compile(r"_|(CUB|THRUST|CCCL|LIBCUDACXX|CUTE|CUTLASS|EIGEN|GLM|BOOST)_|NDEBUG$")
# The warning about a redefined macro, as gcc, clang and NVRTC word it.
_REDEFINED = re.compile(
    r"""warning\b.*(?:["'\u2018](\w+)\W (?:macro )?redefined|redefinition of macro "(\w+)")"""
)


@dataclass(frozen=True)
class Directive:
    word: str
    rest: str
    line: int
    start: int
    end: int
    # The conditions of its enclosing branches: "NAME" for #ifdef, "!NAME" for #ifndef, or else the test.
    conditions: tuple[str, ...]
    closes: str = ""  # the condition of the branch that an #else, #elif or #endif ends

    @property
    def name(self) -> str:
        return re.split(r"\W", self.rest, maxsplit=1)[0]

    @property
    def body(self) -> str:
        return self.rest.removeprefix(self.name).strip()

    @property
    def header(self) -> str | None:
        """The name in a plain #include."""
        found = re.match(r'"([^"]+)"|<([^>]+)>', self.rest) if self.word == "include" else None
        return found and (found[1] or found[2])

    @property
    def is_computed_include(self) -> bool:
        return self.word == "include" and not self.header


def blanked(text: str, spans: Iterable[tuple[int, int]]) -> str:
    """The spans become spaces, so that every other character keeps its place."""
    parts, done = [], 0
    for start, end in sorted(spans):
        if end > (start := max(start, done)):
            parts += [text[done:start], "\n".join(" " * len(line) for line in text[start:end].split("\n"))]
            done = end
    return "".join([*parts, text[done:]])


def edited(text: str, edits: Iterable[tuple[int, int, str]]) -> str:
    """Each span is replaced by its one line of text. Later lines keep their numbers."""
    for start, end, new in sorted(set(edits), reverse=True):
        text = text[:start] + new + "\\\n" * text.count("\n", start, end) + text[end:]
    return text


@lru_cache(maxsize=4096)
def blank_comments(text: str) -> str:
    """Comments become spaces, so that every other character keeps its place."""
    return _COMMENT_OR_STRING.sub(lambda m: re.sub(r"[^\n]", " ", m[0]) if m[0][0] == "/" else m[0], text)


@lru_cache(maxsize=4096)
def directives(text: str) -> tuple[Directive, ...]:
    found: list[Directive] = []
    conditions: list[str] = []
    line, counted = 1, 0
    for match in _DIRECTIVE.finditer(blank_comments(text)):
        word, rest = match[1], " ".join(match[2].replace("\\\n", "").split())
        line, counted = line + text.count("\n", counted, match.start()), match.start()
        left = conditions.pop() if conditions and word.startswith(("el", "endif")) else ""
        end = match.start() + len(match[0].rstrip())  # before a comment, which may run on to other lines
        found.append(
            Directive(word, rest, line, match.start() + match[0].index("#"), end, tuple(conditions), left)
        )
        if word == "else":
            conditions.append(left[1:] if left.startswith("!") else f"!{left}")
        elif word.startswith(("if", "elif")):
            conditions.append(_condition(word, rest))
    return tuple(found)


def overrides(source: KernelSource) -> list[tuple[str, Directive]]:
    """The lines that would change a knob's macro if they took effect, with their files."""
    return [
        (file, directive)
        for file, text in (source.own_files.items() if source.knobs else ())
        for directive in directives(text)
        if directive.name in source.knobs and _changes_knob(source, file, directive)
    ]


def describe_override(file: str, directive: Directive) -> str:
    knob = directive.name
    fix = "rename the knob" if directive.word == "undef" else f"put it between #ifndef {knob} and #endif"
    place = f"{file}:{directive.line}"
    return f"{place}: this #{directive.word} overrides the knob {knob}. Delete the line, or {fix}."


def guarding_knobs(source: KernelSource) -> KernelSource:
    """The source with an #error in place of each line that would override a knob."""
    if not source.knobs:
        return source
    files = source.files
    for file, directive in reversed(overrides(source)):
        stop = f'#error "{describe_override(file, directive)}"'
        files[file] = edited(files[file], [(directive.start, directive.end, stop)])
    # A system header redefines a macro with no warning, but defining the knob again after it gives one.
    again = "".join(f"\n#define {knob} {spell(source.defines[knob])}" for knob in source.knobs)
    return replace(source, text=f"{files.pop(source.filename)}\n{again}\n", headers=files, knobs=())


def is_template_library(line: Directive) -> bool:
    return line.word == "include" and bool(_TEMPLATE_LIBRARY.match(line.rest))


def configures_library(macro: str) -> bool:
    return bool(_LIBRARY_SETTING.match(macro))


def hidden_from_libraries(source: KernelSource) -> KernelSource:
    """The source with its defines undone round each of CUDA's template libraries. NVRTC has no push_macro."""
    hidden = {name: value for name, value in source.defines.items() if not configures_library(name)}
    undo = "".join(f"#undef {name.partition('(')[0]}\n" for name in hidden)
    redo = replace(source, defines=hidden).define_lines
    files = source.files
    for file, text in source.own_files.items():
        for line in reversed(directives(text)) if hidden and _TEMPLATE_LIBRARY.search(text) else ():
            if is_template_library(line):
                include = f"{undo}#line {line.line}\n#include {line.rest}\n{redo}#line {line.line + 1}"
                files[file] = files[file][: line.start] + include + files[file][line.end :]
    return source.with_files(files)


def refuse_redefined_knobs(source: KernelSource, log: str) -> None:
    """`log` is from compiling `guarding_knobs(source)`."""
    for names in _REDEFINED.findall(log):
        if (knob := "".join(names)) in source.knobs:
            raise CompileError(
                f"A system header's #define overrides the knob {knob}. Rename the knob.\n{log}"
            )


def _condition(word: str, rest: str) -> str:
    if word.endswith("def"):
        return "!" * word.endswith("ndef") + rest
    test = _DEFINED.fullmatch(rest)
    return test[1] + test[2] if test else f"({rest})"


def _changes_knob(source: KernelSource, file: str, directive: Directive) -> bool:
    knob, text = directive.name, source.files[file]
    if directive.word not in ("define", "undef") or f"!{knob}" in directive.conditions:
        return False
    if any(other.rest.replace(" ", "") == f'pop_macro("{knob}")' for other in directives(text)):
        return False
    if directive.word == "define":
        return directive.body != spell(source.defines[knob])
    # An #undef may only be tidying up.
    others = [blank_comments(other) for name, other in source.files.items() if name != file]
    return any(re.search(rf"\b{knob}\b", code) for code in [blank_comments(text)[directive.end :], *others])
