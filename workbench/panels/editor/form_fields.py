"""Reads the kernel form's fields of text, and says which of them is at fault."""

import ast
import contextlib
import re
from collections.abc import Iterator
from typing import Any

from workbench.core.errors import Error
from workbench.space.expressions import Expression
from workbench.space.knobs import Knob

# The parts of the form that show a message of their own.
SOURCE, LAUNCH, KNOBS, WHERE, ARGUMENTS = "source", "launch", "knobs", "where", "arguments"
OPTIONS = "options"

_MOST_IN_A_RANGE = 10_000
_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_KNOB = re.compile(r"([A-Za-z_]\w*)\s*=\s*(.*?)[\s;]*", re.ASCII)
_RANGE = re.compile(r"(?:list\()?range\(([^()]*)\)\)?")
# Such as float4, unsigned int, std::size_t and 0.5f.
_MACRO_TEXT = re.compile(r"[A-Za-z_][\w: ]*|-?\.?\d[\d.]*(?:[eE]-?\d+)?[fFuUlL]+|0[xX][\da-fA-F]+[uUlL]+")
# With no minus, as 1-4 may mean a range.
_PRODUCT = re.compile(r"\d+(?:\s*(?:\*\*?|<<)\s*\d+)+")


class FieldError(Error):
    def __init__(self, message: str, part: str = SOURCE, line: int | None = None) -> None:
        super().__init__(message)
        self.part, self.line = part, line


@contextlib.contextmanager
def blaming(part: str, line: int | None = None, prefix: str = "") -> Iterator[None]:
    try:
        yield
    except FieldError:
        raise
    except Error as error:
        raise FieldError(f"{prefix}{error}", part, line) from None


def numbered_lines(text: str) -> list[tuple[int, str]]:
    """Without comments and blank lines. Here // starts a comment only at a line's start, as it divides."""
    lines = (re.sub(rf"({_QUOTED})|#.*|^\s*//.*", r"\1", line).strip() for line in text.split("\n"))
    return [(number, line) for number, line in enumerate(lines, 1) if line]


def split_at_commas(text: str) -> list[str]:
    """At those that are outside brackets and quotes."""
    parts, depth = [""], 0
    for piece in re.findall(rf"{_QUOTED}|.", text):
        depth += (piece in "([{") - (piece in ")]}")
        if piece == "," and not depth:
            parts.append("")
        else:
            parts[-1] += piece
    return [part.strip() for part in parts if part.strip()]


def knob_name(line: str) -> str:
    return line.partition("=")[0].strip()


def read_knobs(text: str) -> dict[str, list[Any]]:
    """A line for each, such as `BLOCK = 64, 128`."""
    knobs: dict[str, list[Any]] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if not (line := re.sub(rf"({_QUOTED})|#(?!define).*|//.*", r"\1", line).strip()):
            continue
        with blaming(KNOBS, number):
            if not (found := _KNOB.fullmatch(line)) or not found[2]:
                raise Error(f"Write a knob as NAME = 1, 2, 4, not {line!r}.")
            name, listed = found.groups()
            if name in knobs:
                raise Error(f"The knob {name} is named twice. Put all its values on one line.")
            is_bracketed = listed[0] + listed[-1] in ("[]", "()", "{}")
            parts = split_at_commas(listed[1:-1] if is_bracketed else listed)
            knobs[name] = [value for part in parts for value in _values(name, part)]
            Knob.of(name, knobs[name])
    return knobs


def _values(name: str, text: str) -> list[Any]:
    if found := _RANGE.fullmatch(text):
        return _range(name, text, split_at_commas(found[1]))
    if _PRODUCT.fullmatch(text):
        return [Expression(text).value({})]
    with contextlib.suppress(SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        if isinstance(value := ast.literal_eval(text), int | float | str):
            return [value]
    if _MACRO_TEXT.fullmatch(text):
        return [text]
    raise Error(
        f"Cannot read {text} as a value of {name}. List numbers or words with commas between them, or write "
        "range(start, stop, step). Put any other text for the macro in quotes."
    )


def _range(name: str, text: str, ends: list[str]) -> list[Any]:
    try:
        values = range(*(Expression(end).value({}) for end in ends))
        if len(values) <= _MOST_IN_A_RANGE:
            return list(values)
    except (Error, TypeError, ValueError, OverflowError):
        raise Error(f"In {name}: {text} needs one to three whole numbers, and a step other than 0.") from None
    raise Error(f"In {name}: {text} is over the form's limit of {_MOST_IN_A_RANGE:,} values.")
