"""A kernel's block and grid, as its file launches it, in terms of its own parameters and knobs."""

import ast
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from workbench.core.errors import Error
from workbench.space.expressions import Expression
from workbench.workloads.source.guessing.arithmetic import (
    assigned,
    following,
    names_in,
    split,
    tree_of,
    until,
)
from workbench.workloads.source.guessing.indexing import UNBOUNDED, Body
from workbench.workloads.source.reading.contents import ListedKernel

USUAL_THREADS = 256
_CEIL_DIV = re.compile(r"ceil_?div|div_?(round_?)?(up|ceil)|^cdiv$", re.IGNORECASE)
_DEEPEST = 12


@dataclass
class Geometry:
    block: tuple[str, ...] = ()
    grid: tuple[str, ...] = ()
    shared: str = ""
    knobs: dict[str, int | str] = field(default_factory=dict)  # those that it reads, with the file's values
    is_from_the_file: bool = False


class _Untranslatable(Exception):
    pass


def launches_of(
    kernel: ListedKernel, functions: Sequence[str], outside: str, body: Body
) -> Iterator[Geometry]:
    """`outside` has the assignments that every function sees. A launch that cannot be read has only knobs."""
    bare = kernel.name.rpartition("::")[2]
    pattern = rf"\b{bare}\s*(?:<([^;<>]*)>)?\s*<<\s*<([^;]*?)>>\s*>\s*\("
    for function in functions:
        for found in re.finditer(pattern, function):
            site = _Site(kernel, f"{outside};{function[: found.start()]}", "blockDim" in body.text)
            yield site.read(split(found[1] or ""), split(found[2]), split(until(function, found.end())))


def usual_geometry(kernel: ListedKernel, body: Body, sizes: Sequence[str], elements: int) -> Geometry:
    """For a file that does not launch its kernel. `elements` are an array's, if no parameter is a size."""
    told = [each.name for each in kernel.parameters or () if is_named_as_threads(each.name)]
    named = [
        knob.name
        for knob in kernel.knobs
        if re.search(r"block|threads|tile", knob.name, re.IGNORECASE) and knob.kind != "template type"
        if not re.fullmatch(r"[0-7]", knob.value or "")
    ]
    is_flat = "threadIdx.y" not in body.text
    threads = [*told, *named] or ["THREADS"]
    block, grid = tuple(threads[:1] if is_flat else (2 * threads)[:2]), list[str]()
    for number, axis in enumerate("xyz"):
        if f"blockIdx.{axis}" in body.text or not number:
            index = body.index_along(axis)
            bound = body.range_of(index) if index else ()
            known = bound if bound and UNBOUNDED not in bound else sizes[number : number + 1] or sizes[:1]
            tile = _tile(kernel, body, axis, block[min(number, len(block) - 1)])
            count = " * ".join(known) or str((elements if is_flat else math.isqrt(elements)) if tile else 1)
            grid += ["1"] * (number - len(grid))
            grid.append(f"ceil_div({count}, {tile})" if tile else count if index else "1")
    knobs = dict.fromkeys((size for size in block if size not in told), USUAL_THREADS if is_flat else 16)
    return Geometry(block, tuple(grid), knobs={**knobs})


def is_named_as_threads(name: str) -> bool:
    return bool(re.fullmatch(r"block_?size|threads_?per_?block", name, re.IGNORECASE))


def _tile(kernel: ListedKernel, body: Body, axis: str, threads: str) -> str:
    """What a block's index is multiplied by, as far as knobs say."""
    if "this_grid" in body.text and "blockIdx" not in body.text:
        return threads
    index = "|".join([rf"blockIdx\.{axis}", *re.findall(rf"(\w+)\s*=\s*blockIdx\.{axis}\s*[;,]", body.text)])
    text = re.sub(r"(?<=\*)\s*\(([\w.\s*]+)\)", r"\1", body.text)
    own = {threads, *(knob.name for knob in kernel.knobs)}
    for product in re.finditer(rf"([\w.]+\s*\*\s*)*\b({index})\b(\s*\*\s*[\w.]+)*", text):
        factors = [threads if "blockDim" in each else each for each in re.findall(r"[\w.]+", product[0])]
        if own.intersection(factors):
            return " * ".join(each for each in factors if each in own or each.isdigit())
    return ""


class _Site:
    """One `kernel<...><<<...>>>(...)`, with the text before it."""

    def __init__(self, kernel: ListedKernel, before: str, reads_block_size: bool) -> None:
        self._kernel, self._before, self._reads_block_size = kernel, before, reads_block_size
        self._passed: dict[str, str] = {}  # the kernel's name for an expression, by its dump
        self._own = {knob.name for knob in kernel.knobs}
        self._knobs: dict[str, int | str] = {}

    def read(self, template: list[str], launch: list[str], arguments: list[str]) -> Geometry:
        open_ = [knob for knob in self._kernel.knobs if knob.kind.startswith("template")]
        for knob, text in zip(open_, template, strict=False):
            if knob.kind == "template value":
                self._pass(text, knob.name)
                if (value := self._number(tree_of(text))) is not None:
                    self._knobs[knob.name] = value
            elif re.fullmatch(r"(unsigned )?(float|double|int|long|short|char)\d?", text):
                self._knobs[knob.name] = text
        for parameter, text in zip(self._kernel.parameters or (), arguments, strict=False):
            if not parameter.is_pointer:
                self._pass(text, parameter.name)
        of_template = dict(self._knobs)
        try:
            grid, block, shared = map(tree_of, [*launch, "0"][:3] if launch[1:] else [""] * 3)
            threads = self._sizes(block, is_block=True)
            sizes, (nbytes, *_) = self._sizes(grid), self._sizes(shared)
        except _Untranslatable:
            return Geometry(knobs=of_template)
        return Geometry(threads, sizes, "" if nbytes == "0" else nbytes, self._knobs, is_from_the_file=True)

    def _pass(self, text: str, name: str) -> None:
        if (tree := tree_of(text)) and names_in(tree):
            self._passed.setdefault(ast.dump(tree), name)

    def _sizes(self, tree: ast.expr | None, *, is_block: bool = False) -> tuple[str, ...]:
        parts = self._components(tree)
        for part in parts if is_block else ():
            self._free(part, USUAL_THREADS if len(parts) == 1 else 16)
        texts = [ast.unparse(self._translated(part, 0)) for part in parts]
        while texts[1:] and texts[-1] == "1":
            texts.pop()
        return tuple(texts)

    def _free(self, size: ast.expr, usual: int) -> None:
        """A block's size becomes a knob if the launcher is told it, or if the kernel adapts to it."""
        if isinstance(size, ast.Name) and ast.dump(size) not in self._passed and size.id not in self._own:
            if namesakes := [name for name in self._own if name.lower() == size.id.lower()]:
                self._passed[ast.dump(size)] = namesakes[0]
            elif not assigned(size.id, self._before):
                self._knobs[size.id] = usual
            elif self._reads_block_size and (value := self._number(size)):
                self._knobs[size.id] = value

    def _components(self, tree: ast.expr | None, depth: int = 0) -> list[ast.expr]:
        """Those of a dim3, however it is made."""
        match tree:
            case None:
                raise _Untranslatable
            case ast.Call(func=ast.Name(id="dim3"), args=parts) | ast.Tuple(elts=parts):
                return parts
            case ast.Name(id=name) if self._is_dim3(name) and depth < _DEEPEST:
                made = [tree_of(f"({text},)") for text in following(rf"\b{name}\s*[({{]", self._before, "")]
                first = [*made, *assigned(name, self._before)]
                parts = self._components(first[-1], depth + 1) if first else []
                parts = [*parts, *[ast.Constant(1)] * 3][:3]
                parts = [
                    [part, *assigned(f"{name}.{a}", self._before)][-1]
                    for part, a in zip(parts, "xyz", strict=True)
                ]
                while parts[1:] and getattr(parts[-1], "value", None) == 1:
                    parts.pop()
                return parts
        return [tree]

    def _is_dim3(self, name: str) -> bool:
        """One that a statement declares. The sizes of one that the launcher is given are not known."""
        declarations = following(r"[;{}]\s*(?:\w+\s+)*dim3\s", self._before, ";")
        return any(re.match(rf"{name}\b", each) for text in declarations for each in split(text))

    def _number(self, tree: ast.expr | None) -> int | None:
        """Its value in the file, if that is a constant."""
        constants = _Site(ListedKernel("", "", "", 0, (), ()), self._before, False)
        try:
            return int(Expression(ast.unparse(constants._translated(tree, 0))).value({})) if tree else None
        except (_Untranslatable, Error, ValueError, TypeError):
            return None

    def _translated(self, tree: ast.expr, depth: int) -> ast.expr:
        def inner(part: ast.expr) -> ast.expr:
            return self._translated(part, depth)

        if depth > _DEEPEST:
            raise _Untranslatable
        if name := self._passed.get(ast.dump(tree)):
            return ast.Name(name)
        match tree:
            case ast.Constant(value=int()):
                return tree
            case ast.Name(id="true" | "false" as truth):
                return ast.Constant(int(truth == "true"))
            case ast.Name(id=name):
                return self._meaning(name, depth)
            case ast.Attribute(value=ast.Name() as whole, attr="x" | "y" | "z" as axis) if self._is_dim3(
                whole.id
            ):
                parts = [*self._components(whole), *[ast.Constant(1)] * 2]
                return self._translated(parts["xyz".index(axis)], depth + 1)
            case ast.BinOp(left=left, op=op, right=right):
                return ast.BinOp(inner(left), ast.FloorDiv() if isinstance(op, ast.Div) else op, inner(right))
            case ast.Call(
                func=ast.Name(id="ceil" | "ceilf"), args=[ast.BinOp(left=a, op=ast.Div(), right=b)]
            ):
                return ast.Call(ast.Name("ceil_div"), [inner(a), inner(b)], [])
            case ast.Call(func=ast.Name(id=name), args=[a, b]) if _CEIL_DIV.search(name):
                return ast.Call(ast.Name("ceil_div"), [inner(a), inner(b)], [])
            case ast.Call(func=ast.Name(id=name), args=[a, b]) if name.lower() in ("min", "max"):
                return ast.Call(ast.Name(name.lower()), [inner(a), inner(b)], [])
        raise _Untranslatable

    def _meaning(self, name: str, depth: int) -> ast.expr:
        if name in self._own and (value := self._number(ast.Name(name))) is not None:
            self._knobs.setdefault(name, value)
        if name in self._knobs or name in self._own:
            return ast.Name(name)
        if any(each.name == name and not each.is_pointer for each in self._kernel.parameters or ()):
            return ast.Name(name)
        if values := assigned(name, self._before):
            return self._translated(values[-1], depth + 1)
        raise _Untranslatable


def names_read(sizes: Sequence[str]) -> set[str]:
    return set().union(*(Expression(size).names for size in sizes if size))
