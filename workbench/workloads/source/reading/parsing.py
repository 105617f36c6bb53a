"""Makes the outline of one config of a source, with libclang.

It reads only the source's own files, so host code is full of names that it does not know. It carries on past
those, and judges nothing: errors are for the compiler to report.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from typing import Any

from workbench.engines.cpu.compiler import CPP, NATIVE
from workbench.engines.directives import blank_comments, blanked, directives
from workbench.engines.sources import ENTRY_POINTER, KernelSource
from workbench.workloads.source.reading import libclang
from workbench.workloads.source.reading.c_types import PRELUDE, read_parameter
from workbench.workloads.source.reading.libclang import Cursor, is_invalid, kind_of, name_of, value_of
from workbench.workloads.source.reading.outline import (
    Declaration,
    Function,
    Item,
    Outline,
    Span,
    TemplateParameter,
)
from workbench.workloads.source.reading.parameters import Parameter
from workbench.workloads.source.reading.prelude import DEVICE, KERNEL, prelude

_DEFINES = "workbench-defines.h"
_MACRO_FLAG = re.compile(r"^(-D|--define-macro|-U|--undefine-macro)[\n=]?(.+)", re.MULTILINE)
_PUNCTUATION = re.compile(r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'|[{};]""")  # strings are passed over
_FUNCTIONS = ("FUNCTION_DECL", "FUNCTION_TEMPLATE")
_METHODS = ("CXX_METHOD", "CONSTRUCTOR", "DESTRUCTOR", "CONVERSION_FUNCTION")
_ALIASES = ("TYPEDEF_DECL", "TYPE_ALIAS_DECL")
_TYPES = ("STRUCT_DECL", "CLASS_DECL", "UNION_DECL", "CLASS_TEMPLATE", *_ALIASES)
_TEMPLATE_PARAMETERS = (
    "TEMPLATE_TYPE_PARAMETER",
    "TEMPLATE_NON_TYPE_PARAMETER",
    "TEMPLATE_TEMPLATE_PARAMETER",
)


def outline(source: KernelSource, is_cuda: bool, names: Collection[str] = ()) -> Outline:
    """`names` are those whose declarations are wanted."""
    flags = _MACRO_FLAG.findall("\n".join(source.flags))
    options = tuple(f"-{'U' if 'U' in flag or 'undef' in flag else 'D'}{macro}" for flag, macro in flags)
    is_cpp = is_cuda or source.dialect == CPP
    instance = source.entry if "<" in source.entry else ""
    files = tuple(source.own_files.items())
    return _outline(files, source.define_lines, options, instance, is_cpp, is_cuda, tuple(names))


@lru_cache(maxsize=128)
def _outline(
    given: tuple[tuple[str, str], ...],
    defines: str,
    options: tuple[str, ...],
    instance: str,
    is_cpp: bool,
    is_cuda: bool,
    names: tuple[str, ...],
) -> Outline:
    main, own = given[0][0], dict(given)
    files = {name: _without_other_headers(text, own) for name, text in given}
    if instance:
        files[main] += f"\n;auto *{ENTRY_POINTER} = {instance};"
    language = ["-xc++", "-std=gnu++20"] if is_cpp else ["-xc"]
    options += (*language, *[NATIVE] * (not is_cuda))
    options += (*libclang.include_first(PRELUDE), *libclang.include_first(_DEFINES))
    words = set(re.findall(r"\w+", " ".join([*files.values(), defines, *options])))
    while True:
        known = {PRELUDE: prelude(words, is_cpp=is_cpp, is_cuda=is_cuda), _DEFINES: defines}
        if (unit := libclang.parse(main, files | known, options)) is None:
            return Outline()
        reader = _Reader(unit, files)
        # The source's own `half` or `uint64_t` takes the place of the prelude's.
        if not (clashes := reader.redefined() & words & set(re.findall(r"\w+", known[PRELUDE]))):
            return reader.outline(main, names)
        words -= clashes


def _without_other_headers(text: str, own: Collection[str]) -> str:
    """The environment may lead the parser to a system's header, which would clash with the prelude."""
    others = [d for d in directives(text) if d.header and d.header not in own]
    return blanked(text, [(directive.start, directive.end) for directive in others])


class _Reader:
    def __init__(self, unit: Any, files: Mapping[str, str]) -> None:
        self._unit, self._files = unit, {name: blank_comments(text) for name, text in files.items()}
        self._errors = [
            (Span(name_of(place.file), place.offset, place.offset + 1), each.category_name, each.spelling)
            for each in unit.diagnostics
            for place in [each.location]
        ]
        self._parse_errors: dict[str, list[int]] = defaultdict(list)
        for span, category, _ in self._errors:
            if category == "Parse Issue":
                self._parse_errors[span.file].append(span.start)

    def redefined(self) -> set[str]:
        places = (span for span, _, words in self._errors if re.search("redefinition|conflicts with", words))
        return {
            re.split(r"\W", self._files.get(file, "")[start:], maxsplit=1)[0] for file, start, _ in places
        }

    def outline(self, main: str, names: tuple[str, ...]) -> Outline:
        functions, items, instance = [], [], None
        for cursor, span in self._top_level(self._unit.cursor):
            kind = kind_of(cursor)
            if cursor.spelling == ENTRY_POINTER:
                instance = self._instance(cursor)
            elif kind in (*_FUNCTIONS, *_METHODS, *_TYPES, "VAR_DECL"):
                items.append(self._item(cursor, span))
                has_body = cursor.is_definition() or self._text(span).endswith("}")
                if kind in _FUNCTIONS and has_body and not _is_member(cursor):
                    functions.append(self._function(cursor))
        read = {main, *(name_of(inclusion.include) for inclusion in self._unit.get_includes())}
        skipped = [Span(*each) for each in libclang.skipped_ranges(self._unit)]
        skipped += [Span(name, 0, len(text)) for name, text in self._files.items() if name not in read]
        includes = (
            each for each in self._unit.cursor.get_children() if kind_of(each) == "INCLUSION_DIRECTIVE"
        )
        computed = [
            (name_of(each.location.file), each.spelling)
            for each in includes
            if each.spelling not in self._files
        ]
        return Outline(
            tuple(functions),
            tuple(items),
            tuple(self._declarations(names, read)),
            instance,
            tuple(skipped),
            tuple(each for each in computed if each[0] in self._files),
            tuple((span, words) for span, _, words in self._errors),
        )

    def _top_level(self, parent: Cursor) -> Iterator[tuple[Cursor, Span]]:
        for cursor in parent.get_children():
            kind = kind_of(cursor)
            if kind.startswith(("MACRO", "INCLUSION")) or name_of(cursor.location.file) not in self._files:
                continue
            if kind == "NAMESPACE":
                yield from self._top_level(cursor)
            elif kind == "LINKAGE_SPEC":
                whole = _span(cursor)
                has_braces = re.match(r'extern\s*"[^"]*"\s*\{', self._text(whole))
                for inner, span in self._top_level(cursor):
                    is_alone = not has_braces and span.end >= whole.end - 1
                    yield inner, span._replace(start=whole.start) if is_alone else span
            else:
                yield cursor, self._extent(cursor)

    def _item(self, cursor: Cursor, span: Span) -> Item:
        kind = kind_of(cursor)
        name = cursor.semantic_parent.spelling if _is_member(cursor) else cursor.spelling
        is_function = kind in (*_FUNCTIONS, *_METHODS)
        is_host = (
            is_function and not _annotations(cursor) and "constexpr" not in self._text(span).split("(")[0]
        )
        is_variable = kind == "VAR_DECL"
        is_constant = (
            re.search(r"\bconst", self._text(span).partition("=")[0]) or cursor.type.is_const_qualified()
        )
        is_host_variable = is_variable and not (is_constant or _annotations(cursor) or _is_member(cursor))
        return Item(name, span, is_variable, is_host, is_host_variable)

    def _extent(self, cursor: Cursor) -> Span:
        """After a type that it does not know, the parser may skip an initialiser or a function's body."""
        span, kind = _span(cursor), kind_of(cursor)
        is_whole = self._text(span).endswith("}") or (kind != "VAR_DECL" and cursor.is_definition())
        if is_whole or kind not in (*_FUNCTIONS, *_METHODS, "VAR_DECL"):
            return span
        depth = 0
        for mark in _PUNCTUATION.finditer(self._files[span.file], span.end):
            depth += (mark[0] == "{") - (mark[0] == "}")
            if depth < 0 or (depth, mark[0]) == (0, ";"):
                return span._replace(end=mark.start())
            if (depth, mark[0]) == (0, "}"):
                return span._replace(end=mark.end())
        return span

    def _function(self, cursor: Cursor) -> Function:
        template = [child for child in cursor.get_children() if kind_of(child) in _TEMPLATE_PARAMETERS]
        # NVRTC and nvcc disagree about what the 64-bit typedefs are, so those keep their names.
        types = [
            each.type.spelling
            if template or re.search("int(64|ptr)_t", each.type.spelling)
            else each.type.get_canonical().spelling
            for each in _parameters_of(cursor)
        ]
        return Function(
            _scope_of(cursor) + cursor.spelling,
            name_of(cursor.location.file),
            cursor.location.line,
            KERNEL in _annotations(cursor),
            self._parameters(cursor, cursor),
            tuple(map(self._template_parameter, template)),
            is_exported=cursor.linkage.name == "EXTERNAL" and not libclang.is_inline(cursor),
            types=(cursor.result_type.spelling, *types),
        )

    def _template_parameter(self, cursor: Cursor) -> TemplateParameter:
        text = self._text(_span(cursor))
        default = text.partition("=")[2].strip() or ("" if "..." in text else None)
        return TemplateParameter(cursor.spelling, kind_of(cursor) != "TEMPLATE_NON_TYPE_PARAMETER", default)

    def _instance(self, pointer: Cursor) -> tuple[Parameter, ...] | None:
        named = (each.referenced for each in pointer.walk_preorder() if kind_of(each) == "DECL_REF_EXPR")
        function = next((each for each in named if each and kind_of(each) == "FUNCTION_DECL"), None)
        if function is None or is_invalid(pointer):
            return None
        template = libclang.template_of(function)
        return self._parameters(function, (template and template.get_definition()) or template or function)

    def _parameters(self, function: Cursor, written: Cursor) -> tuple[Parameter, ...] | None:
        own = list(function.get_arguments()) or _parameters_of(function)
        versions = [_parameters_of(each) for each in (written, written.canonical)]
        whole = _span(written)
        body = self._files.get(whole.file, "").find("{", written.location.offset, whole.end)
        head = range(written.location.offset, (whole.end if body < 0 else body) + 1)
        is_garbled = any(start in head for start in self._parse_errors[whole.file])
        is_variadic = kind_of(function.type) == "FUNCTIONPROTO" and function.type.is_function_variadic()
        if is_garbled or is_variadic or len(own) != len(versions[0]):
            return None
        declared = list(zip(*(each for each in versions if len(each) == len(own)), strict=True))
        return tuple(
            read_parameter(
                cursor, list(cursors), list(map(self._written, cursors)), KERNEL in _annotations(written)
            )
            for cursor, cursors in zip(own, declared, strict=True)
        )

    def _written(self, parameter: Cursor) -> str:
        """As the source has it, unless a macro made it."""
        text = " ".join(self._text(_span(parameter)).split())
        is_own = re.search(rf"\b{re.escape(parameter.spelling)}\b", text) and "#" not in text
        return text if is_own else f"{parameter.type.spelling} {parameter.spelling}".replace("* ", "*")

    def _declarations(self, names: tuple[str, ...], read: set[str]) -> Iterator[Declaration]:
        pattern = re.compile(rf"\b({'|'.join(names)})\b")
        for file in (read & self._files.keys()) if names else ():
            for found in pattern.finditer(self._files[file]):
                cursor = libclang.cursor_at(self._unit, file, found.start())
                is_named_here = cursor.location.offset == found.start() and cursor.spelling == found[0]
                if (
                    is_named_here
                    and kind_of(cursor).endswith(("_DECL", "_PARAMETER"))
                    and not is_invalid(cursor)
                ):
                    yield self._declaration(cursor, Span(file, *found.span()))

    def _declaration(self, cursor: Cursor, name: Span) -> Declaration:
        kind, whole = kind_of(cursor), _span(cursor)
        after = Span(name.file, name.end, whole.end)
        if kind in _TEMPLATE_PARAMETERS:
            return Declaration(cursor.spelling, "template parameter", name)
        if kind == "TYPE_ALIAS_DECL":
            return Declaration(cursor.spelling, "type", after, " = {}")
        before = Span(name.file, whole.start, name.start)
        if kind == "TYPEDEF_DECL" and re.fullmatch(r"typedef\b[^,;{}()]*", self._text(before)):
            return Declaration(cursor.spelling, "type", before, "typedef {} ")
        is_constant = kind == "ENUM_CONSTANT_DECL" or (
            kind == "VAR_DECL"
            and cursor.type.is_const_qualified()
            and re.match(r"\s*[={(]", self._text(after))
            and (value_of(cursor) is not None or "constexpr" in self._text(before))
        )
        if not is_constant:
            return Declaration(cursor.spelling, "other", name)
        is_integer = kind == "ENUM_CONSTANT_DECL" or isinstance(value_of(cursor), int)
        return Declaration(cursor.spelling, "integer constant" if is_integer else "constant", after, " = {}")

    def _text(self, span: Span) -> str:
        return self._files.get(span.file, "")[span.start : span.end]


def _span(cursor: Cursor) -> Span:
    extent = cursor.extent
    return Span(name_of(cursor.location.file), extent.start.offset, extent.end.offset)


def _parameters_of(function: Cursor) -> list[Cursor]:
    return [child for child in function.get_children() if kind_of(child) == "PARM_DECL"]


def _annotations(cursor: Cursor) -> set[str]:
    marks = {child.spelling for child in cursor.get_children() if kind_of(child) == "ANNOTATE_ATTR"}
    return marks & {KERNEL, DEVICE}


def _is_member(cursor: Cursor) -> bool:
    return cursor.semantic_parent is not None and kind_of(cursor.semantic_parent) in _TYPES


def _scope_of(cursor: Cursor) -> str:
    parent = cursor.semantic_parent
    if parent is None or kind_of(parent) == "TRANSLATION_UNIT":
        return ""
    return _scope_of(parent) + (
        f"{parent.spelling}::" if kind_of(parent) == "NAMESPACE" and parent.spelling else ""
    )
