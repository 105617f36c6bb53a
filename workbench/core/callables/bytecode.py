"""What a code object does and which names it reads, whatever its comments and line numbers."""

import bisect
import dis
import inspect
import itertools
from collections.abc import Iterator
from types import CodeType
from typing import Any

# These depend on the layout of lines, on docstrings, and on whether an import is compiled in the same cell.
_PADDING = ("NOP", "EXTENDED_ARG", "PUSH_NULL")
_SYNONYMS = {"LOAD_METHOD": "LOAD_ATTR"}
_CALLING_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")

# The attributes that follow a name where it is read: `helpers.norms.rms` is ("norms", "rms").
Attributes = tuple[str, ...]


def behaviour(code: CodeType) -> list[Any]:
    """The signature and the instructions. Constants, nested code among them, are left as objects."""
    instructions = _instructions(code)
    offsets = [instruction.offset for instruction in instructions]

    def operand(instruction: dis.Instruction) -> Any:
        if instruction.opcode in dis.hasjrel:
            return bisect.bisect_left(offsets, instruction.argval)
        return (
            code.co_consts[instruction.arg or 0] if instruction.opcode in dis.hasconst else instruction.argval
        )

    handlers = [
        [bisect.bisect_left(offsets, offset) for offset in (entry.start, entry.end, entry.target)]
        for entry in dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    ]
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags & _CALLING_FLAGS
    steps = [(_SYNONYMS.get(each.opname, each.opname), operand(each)) for each in instructions]
    return [counts, code.co_varnames, handlers, *steps]


def globals_read(code: CodeType) -> dict[str, set[Attributes]]:
    return _reads(code, _GLOBAL_LOADS)


def cells_read(code: CodeType) -> dict[str, set[Attributes]]:
    return _reads(code, ("LOAD_DEREF",))


def imports(code: CodeType) -> Iterator[tuple[int, str, tuple[str, ...]]]:
    """For each import statement: its leading dots, its module, and the names that it takes from it."""
    for each in nested(code):
        instructions = _instructions(each)
        for level, names, statement in zip(instructions, instructions[1:], instructions[2:], strict=False):
            if statement.opname == "IMPORT_NAME":
                yield level.argval, statement.argval, names.argval or ()


def _reads(code: CodeType, loads: tuple[str, ...]) -> dict[str, set[Attributes]]:
    found: dict[str, set[Attributes]] = {}
    for each in nested(code):
        instructions = _instructions(each)
        for index, instruction in enumerate(instructions):
            if instruction.opname in loads:
                following = itertools.takewhile(
                    lambda later: later.opname in ("LOAD_ATTR", "LOAD_METHOD"),
                    itertools.islice(instructions, index + 1, None),
                )
                found.setdefault(instruction.argval, set()).add(tuple(later.argval for later in following))
    return found


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [each for each in dis.get_instructions(code) if each.opname not in _PADDING]
