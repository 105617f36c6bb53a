"""Reads a kernel's parameters from its text, to refuse arguments that do not fit before any launch.

It judges only what it is sure of. A type that depends on a knob or a template is left to the driver,
which compares sizes.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from workbench.core.errors import unknown
from workbench.engines.directives import blank_comments
from workbench.tensors.dtypes import numpy_dtype
from workbench.workloads.source.constness import PARENTHESES, points_to_const, read_typedefs
from workbench.workloads.source.reading.parameters import Parameter

_TYPES: dict[str, Any] = {
    "float": np.float32,
    "double": np.float64,
    **dict.fromkeys(("half", "__half", "_Float16"), np.float16),
    **dict.fromkeys(("nv_bfloat16", "__nv_bfloat16"), "bf16"),
    **dict.fromkeys(("bool", "_Bool"), np.bool_),
    **{"char": np.int8, "short": np.int16, "int": np.int32, "long": np.int64},
    **{"size_t": np.uint64, "ssize_t": np.int64, "ptrdiff_t": np.int64},
    **{f"{u}int{bits}_t": f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)},
}
_QUALIFIERS = {"const", "volatile", "restrict", "__restrict", "__restrict__", "__grid_constant__", "std"}
_NOT_FUNCTIONS = ("if", "for", "while", "switch", "__launch_bounds__", "constexpr")


def read_parameters(text: str, entry: str, knobs: Collection[str]) -> list[Parameter] | None:
    """None if the signature is made by macros, or differs from config to config.

    `knobs` names every macro that is defined outside the text.
    """
    code = blank_comments(text)
    lists = set(re.findall(rf"\b{re.escape(entry)}\s*({PARENTHESES})\s*\{{", code))
    if not lists and not re.search(rf"\b{re.escape(entry)}\b|##", code):
        defined = re.findall(rf"\b(\w+)\s*{PARENTHESES}\s*\{{", code)
        raise unknown(
            "function", entry, dict.fromkeys(name for name in defined if name not in _NOT_FUNCTIONS)
        )
    if len(lists) != 1:
        return None
    inside = lists.pop()[1:-1].strip()
    if re.search(r"[#(<]|\.\.\.", inside):
        return None
    aliases, typedefs = _aliases(code, knobs), read_typedefs(code)
    parameters = (
        [_parameter(part, aliases, typedefs) for part in inside.split(",")]
        if inside not in ("", "void")
        else []
    )
    is_plain = all(re.fullmatch(r"\w+", p.name) and p.name not in (*aliases, *knobs) for p in parameters)
    return parameters if is_plain else None


def _aliases(code: str, knobs: Collection[str]) -> dict[str, str]:
    """Typedefs and macros with one definition, whose meaning therefore cannot depend on the config."""
    found = [(name, meaning) for meaning, name in re.findall(r"\btypedef\s+([\w\s*]+?)\s*\b(\w+)\s*;", code)]
    found += re.findall(r"\busing\s+(\w+)\s*=\s*([\w\s*]+);", code)
    found += re.findall(r"^[ \t]*#[ \t]*define[ \t]+(\w+)[ \t]+(.*)$", code, re.MULTILINE)
    names = [name for name, _ in found]
    return {name: meaning for name, meaning in found if names.count(name) == 1 and name not in knobs}


def _parameter(text: str, aliases: Mapping[str, str], typedefs: Mapping[str, Any]) -> Parameter:
    declaration, brackets = re.subn(r"\[[^]]*\]", "", text.partition("=")[0])
    *words, name = re.findall(r"\w+|\*", declaration) or [""]
    for _ in range(4):  # aliases of aliases
        words = [part for word in words for part in re.findall(r"\w+|\*", aliases.get(word, word))]
    depth = words.count("*") + bool(brackets)
    pointee = words[: words.index("*")] if "*" in words else words
    dtype = _dtype([word for word in pointee if word not in _QUALIFIERS]) if depth < 2 else None
    is_pointer = True if depth else None if dtype is None else False
    # A const before a typedef of a pointer is the pointer's own, so only macros are spelt out.
    spelt = re.sub(
        r"\w+", lambda word: word[0] if word[0] in typedefs else aliases.get(word[0], word[0]), text
    )
    is_const = points_to_const(spelt, typedefs) if depth else "const" in pointee
    return Parameter(name if words else "", " ".join(text.split()), is_pointer, dtype, is_const)


def _dtype(words: list[str]) -> np.dtype | None:
    core = [word for word in words if word not in ("signed", "unsigned")]
    if "long" in core or "short" in core:
        core = list(dict.fromkeys(word for word in core if word != "int"))
    if words and not core:
        core = ["int"]
    if len(core) != 1 or core[0] not in _TYPES:
        return None
    dtype = numpy_dtype("bf16") if _TYPES[core[0]] == "bf16" else np.dtype(_TYPES[core[0]])
    return np.dtype(f"u{dtype.itemsize}") if "unsigned" in words else dtype
