"""synthdnn's type configurations, and the patterns that select among them."""

import itertools
import re
import warnings
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from workbench.core.errors import Error

_PATTERN = re.compile(r"([^()]+)(?:\(([^()]*)\))?")
_FORM = "A pattern is dt or src:wei:dst, and may end in an fpmath mode: f32:f32:f32(tf32)."


class Types(NamedTuple):
    src: str
    wei: str
    dst: str
    fpmath: str = ""


def _all_types() -> list[Types]:
    halves, bytes_, fp8 = ("f16", "bf16"), ("u8", "s8"), ("f8_e5m2", "f8_e4m3")
    floats, integers = ("f32", *halves), (*bytes_, "u4", "s4")
    modes = ("tf32", "bf16", "f16")
    found = [Types("f64", "f64", "f64"), *(Types("f32", "f32", "f32", mode) for mode in ("", *modes))]
    for wei, dst, mode in itertools.product(bytes_, floats, ("strict", *modes)):
        found.append(Types("f32", wei, dst, f"{mode}:true"))
    for src in halves:
        for wei, dst in itertools.product((src, *integers), ("f32", src, *bytes_)):
            is_decompressed = wei in integers and dst in floats
            found.append(Types(src, wei, dst, f"{src}:true" if is_decompressed else ""))
    found += itertools.starmap(Types, itertools.product(bytes_, integers, (*floats, "s32", *bytes_)))
    found += itertools.starmap(Types, itertools.product((*fp8, *halves), fp8, (*floats, *fp8)))
    return found


ALL_TYPES = _all_types()


def select_types(patterns: Sequence[str]) -> list[Types]:
    """The union, in an order that does not depend on the patterns'."""
    selected = {pattern: _matching(pattern) for pattern in patterns}
    union = {types for matching in selected.values() for types in matching}
    if not union:
        names = ", ".join(dict.fromkeys(name for types in ALL_TYPES for name in types[:3]))
        raise Error(f"No type configuration matches {','.join(patterns)!r}. {_FORM} The types are {names}.")
    for pattern, matching in selected.items():
        if not matching:
            warnings.warn(f"No type configuration matches {pattern!r}.", stacklevel=3)
    return [types for types in ALL_TYPES if types in union]


def _matching(pattern: str) -> list[Types]:
    found = _PATTERN.fullmatch(pattern.lower())
    globs = found[1].split(":") if found else []
    if not found or len(globs) not in (1, 3):
        raise Error(f"Cannot read the type pattern {pattern!r}. {_FORM}")
    if any("%" in glob and glob not in ("%0", "%1", "%2") for glob in globs):
        raise Error(f"In the type pattern {pattern!r}, a reference must be %0 (src), %1 (wei) or %2 (dst).")

    def has_types(types: Types) -> bool:
        wanted = [types[int(glob[1])] if glob.startswith("%") else glob for glob in globs]
        if len(wanted) == 1:
            return any(fnmatchcase(name, wanted[0]) for name in types[:3])
        return all(map(fnmatchcase, types[:3], wanted))

    def has_mode(types: Types) -> bool:
        spellings = (types.fpmath, types.fpmath.removesuffix(":true") or "strict")
        return found[2] is None or any(fnmatchcase(spelling, found[2]) for spelling in spellings)

    return [types for types in ALL_TYPES if has_types(types) and has_mode(types)]
