"""C's integer arithmetic as Python's syntax trees.

libclang drops each statement that names something from a header it has not read, and every `<<<...>>>`.
"""

import ast
import re
from collections.abc import Iterator

from workbench.core import syntax

_TYPE = r"(?:const\s+)?(?:unsigned|int|long|short|float|double|uint|[\w:]+_t)(?:\s+(?:int|long))*"
_CAST = re.compile(rf"\(\s*{_TYPE}\s*\)|\b(?:static_cast\s*<[^<>]*>|{_TYPE})\s*(?=\()")
_SIZES = {
    "char": 1,
    "half": 2,
    "__half": 2,
    "short": 2,
    "__nv_bfloat16": 2,
    "double": 8,
    "float2": 8,
    "float4": 16,
}
_LONGEST = 400


def tree_of(text: str) -> ast.expr | None:
    """Without casts and suffixes. None if it is not arithmetic."""
    text = re.sub(r"\bsizeof\s*\(([^()]*)\)", lambda found: str(_SIZES.get(found[1].strip(), 4)), text)
    text = re.sub(r"\b(\d+)(?:\.0*f?(?!\d)|[uUlL]+\b)", r"\1", _CAST.sub("", text))
    text = re.sub(r"\w+::", "", " ".join(text.split())).replace("{", "(").replace("}", ")")
    try:
        return syntax.parse(text, mode="eval").body if len(text) < _LONGEST else None
    except (SyntaxError, ValueError):
        return None


def until(text: str, start: int, stops: str = "") -> str:
    """Up to the first of `stops` outside brackets, or to the bracket that closes the one before `start`."""
    depth = 0
    for index in range(start, len(text)):
        depth += (text[index] in "([{") - (text[index] in ")]}")
        if depth < 0 or (not depth and text[index] in stops):
            return text[start:index]
    return text[start:]


def split(text: str) -> list[str]:
    """At the commas outside brackets."""
    parts, start = [], 0
    while start < len(text):
        parts.append(until(text, start, ","))
        start += len(parts[-1]) + 1
    return [part.strip() for part in parts]


def following(pattern: str, text: str, stops: str = ",;") -> Iterator[str]:
    """The expression after each match."""
    return (until(text, found.end(), stops) for found in re.finditer(pattern, text))


def assigned(name: str, text: str) -> list[ast.expr]:
    """What the text assigns to a name, in order."""
    values = following(rf"(?<![\w.]){re.escape(name)}\s*=(?!=)", text)
    return [tree for value in values if (tree := tree_of(value))]


def names_in(tree: ast.AST) -> set[str]:
    called = {id(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and id(node) not in called}
