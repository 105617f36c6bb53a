"""Cuts a source down to what one kernel reaches. Every line keeps its number."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate

from workbench.engines.directives import blank_comments, blanked, directives
from workbench.workloads.source.reading.knobs import Sample
from workbench.workloads.source.reading.outline import Item, Outline, Span
from workbench.workloads.source.reading.reach import reached, words

# The parser does not list these two. The compiler is asked for the kernel's own instance anyway.
_EXPLICIT_INSTANCE = re.compile(r"^[ \t]*(?:extern\s+)?template\s+\w[^;{}#]*;", re.MULTILINE)
_USING = re.compile(r"^[ \t]*using\s+std::(\w+)\s*;", re.MULTILINE)
# Aliases, and containers. An indented one may be a member that only a library names.
_DECLARATIONS = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        r"^[ \t]*namespace\s+(\w+)\s*=[^;{}#]*;",
        r"^(?:template\s*<[^;{}#]*>\s*)?using\s+(\w+)\s*=[^;{}#]*;",
        r"^typedef\s[^;{}#(),<]*(?:<[^;{}#]*>[^;{}#(),<>]*)?\b(\w+)\s*;",
        r"^(?:static\s+)?(?:const\s+)?std::\w+<[^;{}#=]*>[\s*]*(\w+)\s*(?:[={][^;#]*)?;",
    )
]
_FUNCTION_HEAD = re.compile(r"^[A-Za-z_][^;{}()]*?\b(\w+) ?\([^;{}]*\)\s*\{", re.MULTILINE)
_ENUM = re.compile(r"(typedef\s+)?enum\b")
_DEVICE_WORDS = {"__device__", "__global__", "__constant__"}


def trimmed(samples: Sequence[Sample], roots: Sequence[str]) -> dict[str, str]:
    """The files without the declarations that none of the names in `roots` leads to."""
    source, found = samples[0]
    code = {file: blank_comments(text) for file, text in source.own_files.items()}
    instances = [
        Span(file, *each.span()) for file in code for each in _EXPLICIT_INSTANCE.finditer(code[file])
    ]
    named = [item for item in found.items if _is_used_by_name(item, code)]
    # An unnamed struct goes with its typedef.
    others = [i for i in {*found.items} - {*named} if not any(i.span.overlaps(each.span) for each in named)]
    named += [
        Item(each[1], Span(file, *each.span()), is_variable=False, is_host_function=False)
        for file in code
        for each in _USING.finditer(code[file])
    ]
    named += [item for file in code for item in _unparsed_functions(file, code[file], found)]
    taken = [*(item.span for item in (*named, *others)), *found.skipped]
    named += [item for file in code for item in _unparsed_declarations(file, code[file], taken)]
    # Device code cannot use these, even if it has a variable of the same name.
    has_kernel = any(function.is_kernel for function in found.functions)
    on_host = {item for item in named if has_kernel and _is_surely_host(item, code)}
    usable = [item for item in named if item not in on_host]
    unread = [*instances, *_branches_never_taken(samples, code), *(item.span for item in on_host)]
    used = reached(source.own_files, roots, items=usable, skipped=unread)
    kept = [*others, *(item for item in usable if item.name in used)]
    dropped = [item.span for item in named if not any(item.span.overlaps(other.span) for other in kept)]
    return {
        file: _without(text, [span[1:] for span in (*dropped, *instances) if span.file == file])
        for file, text in source.files.items()
    }


def _without(text: str, spans: Sequence[tuple[int, int]]) -> str:
    code = blanked(text, spans)
    # Macros and conditions hold beyond the function that they are written in.
    for line in (line for line in directives(text) if line.word != "pragma" and code[line.start] != "#"):
        code = code[: line.start] + text[line.start : line.end] + code[line.end :]
    return re.sub(r"(?m)^ +$", "", code) if spans else text


def _unparsed_functions(file: str, code: str, found: Outline) -> Iterator[Item]:
    """The host functions that the parser passes over, and that would call ones which are dropped.

    It cannot read a type such as `std::map<std::pair<int, int>, int>`, and takes `#ifdef` of a guard for
    false, since it does not read that header.
    """
    lines = [(line.start, line.end) for line in directives(code)]
    rest = blanked(code, [*lines, *(item.span[1:] for item in found.items if item.span.file == file)])
    edges = sorted({len(code), *(edge for span in found.skipped if span.file == file for edge in span[1:])})
    done = 0
    for head in _FUNCTION_HEAD.finditer(rest):
        if head.start() < done or words(head[0]) & {*_DEVICE_WORDS, "constexpr"}:
            continue
        # Braces need not match across a branch's edge.
        body = rest[head.end() - 1 : next(edge for edge in edges if edge > head.start())]
        depths = accumulate((each == "{") - (each == "}") for each in body)
        if length := next((n for n, depth in enumerate(depths) if not depth), 0):
            done = head.end() + length
            yield Item(head[1], Span(file, head.start(), done), is_variable=False, is_host_function=True)


def _unparsed_declarations(file: str, code: str, taken: Sequence[Span]) -> Iterator[Item]:
    """The parser also passes over an alias or a variable that needs a header which it has not read."""
    rest = blanked(code, [(line.start, line.end) for line in directives(code)])
    for each in (each for pattern in _DECLARATIONS for each in pattern.finditer(code)):
        span = Span(file, *each.span())
        if rest[span.start : span.end] == each[0] and not any(map(span.overlaps, taken)):
            yield Item(each[1], span, is_variable=False, is_host_function=False)


def _is_used_by_name(item: Item, code: Mapping[str, str]) -> bool:
    """An operator is not, nor an enum whose values are."""
    file, start, _ = item.span
    return item.is_host_function or (item.name.isidentifier() and not _ENUM.match(code[file], start))


def _is_surely_host(item: Item, code: Mapping[str, str]) -> bool:
    """A macro from a header that the parser does not read may stand for `__device__`."""
    file, start, end = item.span
    head = re.split(rf"\(|\b{re.escape(item.name)}\b", re.sub(r"<[^<>]*>", "", code[file][start:end]))[0]
    has_macro = re.search(r"\b(?!__host__)([A-Z_][A-Z0-9_]{2,}|__\w+__)\b", head)
    return (item.is_host_function or item.is_host_variable) and not has_macro


def _branches_never_taken(samples: Sequence[Sample], code: Mapping[str, str]) -> list[Span]:
    """Outside any declaration. Another config or architecture may take one that no sample does."""
    source, found = samples[0]
    varying = {"__CUDA_ARCH__", *source.defines, *_DEVICE_WORDS}

    def may_be_taken(span: Span) -> bool:
        lines = [line for line in directives(source.files[span.file]) if span.start <= line.start < span.end]
        tests = (test for line in lines for test in (*line.conditions, line.closes))
        return bool(varying & words(" ".join([code[span.file][span.start : span.end], *tests])))

    return [
        span
        for span in found.skipped
        if span.file in code
        and all(span in other.skipped for _, other in samples)
        and not any(span.overlaps(item.span) for item in found.items)
        and not may_be_taken(span)
    ]
