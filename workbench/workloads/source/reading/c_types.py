"""Turns the parser's types into dtypes. It reads an unknown type as `int`, which must not be believed."""

import re
from typing import NamedTuple

import numpy as np

from workbench.workloads.source.reading.libclang import Cursor, Type, is_invalid, kind_of, name_of, value_of
from workbench.workloads.source.reading.parameters import Parameter
from workbench.workloads.source.reading.prelude import NUMBER_CLASSES

PRELUDE = "workbench-prelude.h"

_BUILT_IN = {
    **dict.fromkeys(("CHAR_S", "CHAR_U", "SCHAR", "SHORT", "INT", "LONG", "LONGLONG"), "i"),
    **dict.fromkeys(("UCHAR", "USHORT", "UINT", "ULONG", "ULONGLONG"), "u"),
    **{"BOOL": "b", "FLOAT": "f", "DOUBLE": "f"},
}
_ARRAYS = ("CONSTANTARRAY", "INCOMPLETEARRAY", "VARIABLEARRAY", "DEPENDENTSIZEDARRAY")
_POINTERS = ("POINTER", "LVALUEREFERENCE")
_NULL = re.compile(r"=\s*(\([^()]*\)\s*)?(nullptr|NULL|0|\{\s*\})\s*$")


class _Numbers(NamedTuple):
    dtype: np.dtype
    lanes: int = 1


def read_parameter(
    cursor: Cursor, declarations: list[Cursor], texts: list[str], is_of_kernel: bool
) -> Parameter:
    """`declarations` are the same parameter as the source writes it, with their `texts`.

    For a template's instance they are the template's, and a default may be on a prototype alone.
    """
    type = cursor.type.get_canonical()
    is_pointer = kind_of(type) in (*_POINTERS, *_ARRAYS)
    element = type.get_pointee() if kind_of(type) in _POINTERS else type
    is_const = element.is_const_qualified()
    while kind_of(element) in _ARRAYS:
        element = element.get_array_element_type()
        is_const |= element.is_const_qualified()
    is_known = all(map(_is_understood, [cursor, *declarations]))
    numbers = _numbers(element) if is_known else None
    if is_of_kernel and is_known and not is_pointer and _is_empty(type):
        byte = np.dtype(np.uint8)
        return Parameter(
            cursor.spelling, texts[0], False, byte, is_const, has_default=True, default=0, is_empty=True
        )
    is_value = is_known and kind_of(type) != "UNEXPOSED"
    defaults = [value for each in declarations if not is_pointer and (value := value_of(each)) is not None]
    return Parameter(
        cursor.spelling,
        texts[0],
        is_pointer or (False if is_value else None),
        numbers.dtype if numbers else None,
        is_const,
        lanes=numbers.lanes if numbers else 1,
        size=element.get_size() if numbers else None,
        has_default=any(map(_NULL.search, texts)) if is_pointer else bool(defaults) and is_known,
        default=defaults[0] if defaults and is_known else None,
    )


def _is_empty(type: Type) -> bool:
    if kind_of(type) != "RECORD" or type.get_size() != 1 or [*type.get_fields()]:
        return False
    return not is_invalid(type.get_declaration()) and not _has_base(type.get_declaration())


def _has_base(declaration: Cursor) -> bool:
    return any(kind_of(child) == "CXX_BASE_SPECIFIER" for child in declaration.get_children())


def _is_understood(declaration: Cursor) -> bool:
    """Whether the declaration is valid, and so is each typedef that it names."""
    named = (child.referenced for child in declaration.get_children() if kind_of(child) == "TYPE_REF")
    aliases = (each for each in named if kind_of(each) in ("TYPEDEF_DECL", "TYPE_ALIAS_DECL"))
    return not is_invalid(declaration) and all(map(_is_understood, aliases))


def _numbers(type: Type) -> _Numbers | None:
    kind = kind_of(type)
    if kind in _BUILT_IN:
        return _Numbers(np.dtype(f"{_BUILT_IN[kind]}{type.get_size()}"))
    if re.fullmatch(r"((const|volatile) )*(_Float16|__fp16)", type.spelling):
        return _Numbers(np.dtype(np.float16))
    if kind == "ENUM":
        return _numbers(type.get_declaration().enum_type.get_canonical())
    if kind != "RECORD":
        return None
    declaration = type.get_declaration()
    if name_of(declaration.location.file) == PRELUDE and declaration.spelling in NUMBER_CLASSES:
        name, lanes = NUMBER_CLASSES[declaration.spelling]
        if name not in np.sctypeDict:
            import ml_dtypes  # noqa: F401  (it teaches NumPy these names, and is slow to import)
        return _Numbers(np.dtype(name), lanes)
    return _struct(type, declaration)


def _struct(type: Type, declaration: Cursor) -> _Numbers | None:
    """None for what a structured dtype cannot show: a union, a base class or a bit field."""
    has_base = _has_base(declaration)
    if is_invalid(declaration) or type.get_size() <= 0 or has_base or kind_of(declaration) == "UNION_DECL":
        return None
    fields = list(type.get_fields())
    formats = [_field(field.type.get_canonical()) for field in fields]
    is_plain = all(f.spelling.isidentifier() and not f.is_bitfield() and _is_understood(f) for f in fields)
    if not fields or not is_plain or any(format is None for format in formats):
        return None
    layout = {
        "names": [field.spelling for field in fields],
        "formats": formats,
        "offsets": [field.get_field_offsetof() // 8 for field in fields],
        "itemsize": type.get_size(),
    }
    return _Numbers(np.dtype(layout))  # type: ignore[call-overload]


def _field(type: Type) -> np.dtype | None:
    if kind_of(type) == "POINTER":
        return np.dtype(np.uint64)
    if kind_of(type) == "CONSTANTARRAY":
        inner = _field(type.get_array_element_type())
        return None if inner is None else np.dtype((inner.base, (type.get_array_size(), *inner.shape)))
    numbers = _numbers(type)
    if numbers is None:
        return None
    return np.dtype((numbers.dtype, (numbers.lanes,))) if numbers.lanes > 1 else numbers.dtype
