"""Parses with libclang, and adds the few calls that its Python binding lacks."""

import ctypes
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from workbench.core.errors import Error

Cursor = Any
Type = Any

_INSTALL = "pip install libclang"
_ROOT = "/workbench-source/"  # a folder that exists only in the parser's memory
_DETAILED_PREPROCESSING, _KEEP_GOING = 0x1, 0x200
_INTEGER, _FLOAT = 1, 2  # kinds of result from clang_Cursor_Evaluate


def parse(main: str, files: Mapping[str, str], options: Sequence[str]) -> Any:
    """Each character is given as one byte, so that the parser's offsets are those of the text."""
    cindex = _cindex()
    unsaved = [(_path(name), re.sub(r"[^\x01-\x7f]", "_", text)) for name, text in files.items()]
    arguments = ["-nostdinc", "-w", "-ferror-limit=0", "-fno-spell-checking", f"-I{_ROOT}", *options]
    try:
        return cindex.Index.create().parse(
            _path(main), arguments, unsaved, _DETAILED_PREPROCESSING | _KEEP_GOING
        )
    except cindex.TranslationUnitLoadError:
        return None


def include_first(name: str) -> list[str]:
    return ["-include", _path(name)]


def name_of(file: Any) -> str:
    return file.name.removeprefix(_ROOT) if file else ""


def cursor_at(unit: Any, name: str, offset: int) -> Cursor:
    return _cindex().Cursor.from_location(unit, unit.get_location(_path(name), offset))


def kind_of(node: Cursor | Type) -> str:
    """The binding raises for the kinds that it has no name for."""
    try:
        return node.kind.name
    except ValueError:
        return "UNKNOWN"


def is_invalid(declaration: Cursor) -> bool:
    return bool(_call("clang_isInvalidDeclaration", ctypes.c_uint, declaration))


def is_inline(function: Cursor) -> bool:
    return bool(_call("clang_Cursor_isFunctionInlined", ctypes.c_uint, function))


def template_of(instance: Cursor) -> Cursor | None:
    return _cindex().conf.lib.clang_getSpecializedCursorTemplate(instance)


def value_of(declaration: Cursor) -> int | float | None:
    """Of an initialiser or a default argument, if it is a constant number."""
    result = ctypes.c_void_p(_call("clang_Cursor_Evaluate", ctypes.c_void_p, declaration))
    if not result:
        return None
    try:
        kind = _call("clang_EvalResult_getKind", ctypes.c_int, result)
        if kind == _INTEGER and _call("clang_EvalResult_isUnsignedInt", ctypes.c_uint, result):
            return _call("clang_EvalResult_getAsUnsigned", ctypes.c_ulonglong, result)
        if kind == _INTEGER:
            return _call("clang_EvalResult_getAsLongLong", ctypes.c_longlong, result)
        return _call("clang_EvalResult_getAsDouble", ctypes.c_double, result) if kind == _FLOAT else None
    finally:
        _call("clang_EvalResult_dispose", None, result)


def skipped_ranges(unit: Any) -> list[tuple[str, int, int]]:
    """The file, start and end of each branch that the preprocessor left out."""
    found = _call("clang_getAllSkippedRanges", ctypes.POINTER(_range_list()), unit.obj)
    try:
        ranges = found.contents.ranges[: found.contents.count]
        return [(name_of(each.start.file), each.start.offset, each.end.offset) for each in ranges]
    finally:
        _call("clang_disposeSourceRangeList", None, found)


def _path(name: str) -> str:
    return name if name.startswith("/") else _ROOT + name


def _call(name: str, result: Any, argument: Any) -> Any:
    return ctypes.CFUNCTYPE(result, type(argument))((name, _cindex().conf.lib))(argument)


@cache
def _range_list() -> Any:
    fields = [("count", ctypes.c_uint), ("ranges", ctypes.POINTER(_cindex().SourceRange))]
    return type("CXSourceRangeList", (ctypes.Structure,), {"_fields_": fields})


@cache
def _cindex() -> Any:
    try:
        from clang import cindex
    except ImportError:
        raise Error(f"Reading a C, C++ or CUDA source needs libclang. Run: {_INSTALL}") from None
    try:
        cindex.Index.create()
    except cindex.LibclangError as error:  # the `clang` package has the same module, and no library
        raise Error(
            f"libclang does not load. Run: pip uninstall clang libclang; {_INSTALL}\n{error}"
        ) from None
    return cindex
