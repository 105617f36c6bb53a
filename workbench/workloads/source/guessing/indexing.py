"""What a kernel's body says of its arrays: which scalars bound them, and whether they are written."""

import ast
import re
from collections.abc import Collection, Iterator
from functools import cache

from workbench.workloads.source.guessing.arithmetic import assigned, following, tree_of, until

UNBOUNDED = "?"  # an axis that only the launch bounds, as in `blockIdx.x`
_WHOLE = r"(?<![\w.>])"

Axes = tuple[str, ...]


class Body:
    def __init__(self, text: str, integers: Collection[str]) -> None:
        """`integers` are the parameters that could be sizes."""
        self.text, self._integers, self._open = text, integers, set[str]()
        self.range_of = cache(self._range_of)

    def axes(self, array: str) -> Axes:
        """The sizes whose product bounds its farthest index. Empty if nothing does."""
        name = rf"{_WHOLE}{array}\b"
        offsets = [
            *following(rf"{name}[\s)]*\[", self.text, ""),
            *following(rf"{name}\s*\+=?(?!\+)", self.text),
        ]
        return _largest([self._axes(tree_of(offset)) for offset in offsets])

    def uses(self, array: str) -> set[str]:
        """Among "read", "stored" and "summed". A use that is not understood counts as a read."""
        return set(self._uses(array, {array}))

    def index_along(self, axis: str) -> str | None:
        """The variable that is made from `blockIdx.x`, or from the axis that is named."""
        found = re.search(rf"(\w+)\s*=[^;,=]*\bblockIdx\.{axis}\b", self.text)
        return found[1] if found else None

    def _uses(self, array: str, seen: set[str]) -> Iterator[str]:
        for found in re.finditer(rf"{_WHOLE}{array}\b\s*", self.text):
            before, after = self.text[: found.start()][-200:], self.text[found.end() :]
            alias = re.search(r"\*\s*(?:\w+\s+)*(\w+)\s*=\s*&?\s*$", before)
            if re.search(r"\batomic\w+\s*\(\s*&?\s*\(?$", before):
                yield "summed"
            elif re.search(r"\b__st(cs|cg|wb|wt)\s*\(\s*&?$", before):
                yield "stored"
            elif alias and alias[1] not in seen:
                yield from self._uses(alias[1], seen | {alias[1]})
            elif after.startswith("["):
                rest = after[len(until(after, 1)) + 2 :]
                yield "stored" if re.match(r"\s*=(?!=)", rest) else "read"
            elif re.match(r"=(?!=)", after) and re.search(r"[;{})]\s*\*\s*$", before):
                yield "stored"
            elif not re.match(r"\+?=(?!=)", after):  # moving the pointer is no use of it
                yield "read"

    def _range_of(self, name: str) -> Axes:
        if name in self._integers:
            return (name,)
        if name in self._open:
            return ()
        self._open.add(name)
        limits = following(rf"{_WHOLE}{name}\s*(?:\+\s*\w+\s*)?(?:<=?(?!<)|>=)", self.text, ",;&|?")
        bound = _largest([self._axes(tree_of(limit)) for limit in limits])
        made = _largest([self._axes(value) for value in assigned(name, self.text)])
        self._open.remove(name)
        return bound if bound and UNBOUNDED not in bound else made or bound

    def _axes(self, tree: ast.expr | None) -> Axes:
        match tree:
            case ast.Name(id=name):
                return self.range_of(name)
            case ast.Attribute(value=ast.Name(id="blockIdx")):
                return (UNBOUNDED,)
            case ast.Call(func=ast.Name(id=name), args=[left, right]) if "mul" in name.lower():
                return self._axes(ast.BinOp(left, ast.Mult(), right))
            case ast.BinOp(left=left, op=ast.Mult(), right=right):
                # The stride comes last, whichever way round the product is written.
                is_stride_first = isinstance(left, ast.Name) and left.id in self._integers
                first, second = (right, left) if is_stride_first else (left, right)
                return self._axes(first) + self._axes(second)
            case ast.BinOp(op=ast.Mod(), right=right):
                return self._axes(right)
            case ast.BinOp(left=left, op=ast.Div() | ast.RShift(), right=right):
                axes = list(self._axes(left))
                for axis in self._axes(right):
                    if axis in axes:
                        axes.remove(axis)
                return tuple(axes)
            case ast.BinOp(left=left, right=right):
                return _largest([self._axes(left), self._axes(right)])
            case ast.Call(args=arguments):
                return _largest([self._axes(argument) for argument in arguments])
        return ()


def _largest(candidates: list[Axes]) -> Axes:
    """On a tie, an axis that is unbounded may be the longer."""
    return max(candidates, key=lambda axes: (len(axes), UNBOUNDED in axes), default=())
