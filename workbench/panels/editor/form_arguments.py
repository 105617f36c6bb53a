"""A kernel's arguments as the form's rows hold them, and the Python that makes each."""

import ast
import contextlib
import keyword
import math
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from workbench.core import syntax
from workbench.core.errors import Error, whole_number
from workbench.core.units import format_bytes
from workbench.panels.editor.form_fields import (
    split_at_commas,
)
from workbench.panels.state.reproduce import Code, literal
from workbench.space.expressions import Expression
from workbench.tensors.structs import members
from workbench.workloads.source.fitting import struct_of
from workbench.workloads.source.guessing.setup import (
    GuessedArgument,
    is_named_as_a_size,
)
from workbench.workloads.source.reading.parameters import Parameter

FILLS = ("random", "zeros", "ones", "output", "null")
STRUCT = "struct"  # in place of a dtype. Its value is Python
_INTEGERS = [f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")]
_OF_ML_DTYPES = ("bfloat16", "float8_e4m3fn", "float8_e5m2")
DTYPES = ("float32", "float64", "float16", *_OF_ML_DTYPES, *_INTEGERS, "bool")
_MOST_BYTES = 2 << 30
_POINTER_FIELD = "rng.standard_normal(1 << 20, np.float32)"


@dataclass(frozen=True)
class Argument:
    dtype: str
    size: str  # an array's shape, as expressions with commas between; or a scalar's value
    fill: str | None = None  # None for a scalar
    expected: str = ""  # a NumPy expression of the arguments


def usual_argument(parameter: Parameter) -> Argument:
    if parameter.is_pointer:
        return argument_of(GuessedArgument(parameter, ("1048576",), "random"))
    is_integer = parameter.dtype is not None and parameter.dtype.kind in "iu" and parameter.dtype.itemsize > 1
    return argument_of(GuessedArgument(parameter, value=1024 if is_integer else 1))


def argument_of(guess: GuessedArgument) -> Argument:
    parameter, shape, fill = guess.parameter, guess.shape, guess.fill
    dtype, struct = parameter.dtype or np.dtype("float32"), struct_of(parameter)
    if parameter.is_texture:
        return Argument(STRUCT, "wb.Texture(rng.standard_normal((1024, 1024), np.float32))")
    if struct is not None and not fill:
        return Argument(STRUCT, _struct_python(struct))
    if struct is not None:  # an array of its members' one type, or else of its bytes
        kinds = {member.dtype for member in members(struct)}
        dtype, fill = (kinds.pop(), fill) if len(kinds) == 1 else (np.dtype("uint8"), "zeros")
        shape = (*shape, str(struct.itemsize // dtype.itemsize))
    name = str(dtype) if str(dtype) in DTYPES else f"uint{8 * min(dtype.itemsize, 8)}"
    return Argument(name, ", ".join(shape) if fill else str(guess.value), fill)


def _struct_python(dtype: np.dtype, name: str = "") -> str:
    """A pointer field cannot be told from a 64-bit size, except by its name."""
    if dtype.names:
        fields = (f"{literal(each)}: {_struct_python(dtype[each], each)}" for each in dtype.names)
        return f"{{{', '.join(fields)}}}"
    if dtype.shape:
        return f"np.ones({dtype.shape}, int)"
    is_size = dtype.kind in "iu" and dtype.itemsize > 1 and is_named_as_a_size(name)
    return "1024" if is_size else _POINTER_FIELD if dtype == np.uint64 else "1"


def parse_python(text: str, advice: str) -> ast.expr:
    try:
        return syntax.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError) as error:
        raise Error(f"{advice}: {getattr(error, 'msg', error)}.") from None


def value_python(name: str, argument: Argument, scalars: dict[str, Any]) -> str:
    if argument.dtype == STRUCT:
        return ast.unparse(
            parse_python(argument.size, f"The value of {name} must be a dict or a tuple, in Python")
        )
    if argument.fill is None:
        return f"{_type(argument.dtype)}({scalars[name]!r})"
    return "None" if argument.fill == "null" else _array(name, argument, scalars)


def _type(dtype: str) -> str:
    if dtype not in DTYPES:
        raise Error(f"The form has no dtype {dtype!r}.")
    return f"{'ml_dtypes' if dtype in _OF_ML_DTYPES else 'np'}.{dtype}"


def evaluate(text: str, scalars: dict[str, Any]) -> Any:
    expression = Expression(text)
    expression.require_names(scalars)
    return expression.value(scalars)


def scalar_value(name: str, argument: Argument) -> int | float:
    with contextlib.suppress(Error, ValueError, OverflowError, TypeError):
        value = evaluate(argument.size, {})
        if "float" in argument.dtype:
            if abs(value) <= float(ml_dtypes.finfo(argument.dtype).max):
                return value
        elif value == np.array(int(value), argument.dtype).item():
            return int(value)
    raise Error(f"The value of {name}, {argument.size!r}, is not a number that {argument.dtype} holds.")


def _array(name: str, argument: Argument, scalars: dict[str, Any]) -> str:
    shape = []
    for text in split_at_commas(unbracketed(argument.size)):
        size = evaluate(text, scalars)
        is_whole = isinstance(size, float) and size.is_integer()
        shape.append(whole_number(f"Each size of {name}", int(size) if is_whole else size, 1))
    if not shape:
        raise Error(f"Give {name} a shape, such as 1024, or rows, columns.")
    # Random numbers are drawn 8 bytes wide.
    if 8 * math.prod(shape) > _MOST_BYTES:
        raise Error(
            f"{name} has {math.prod(shape):,} elements, over the form's limit of {_MOST_BYTES // 8:,} "
            f"({format_bytes(_MOST_BYTES)} to draw). Make a larger wb.Kernel in a cell."
        )
    if argument.fill != "random":
        return f"np.{'ones' if argument.fill == 'ones' else 'zeros'}({tuple(shape)}, {_type(argument.dtype)})"
    draw = (
        f"standard_normal({tuple(shape)})"
        if "float" in argument.dtype
        else f"integers(0, {2 if argument.dtype == 'bool' else 100}, {tuple(shape)})"
    )
    return f"rng.{draw}.astype({_type(argument.dtype)})"


def expect_python(arguments: dict[str, Argument]) -> str:
    expected = {}
    for name, argument in arguments.items():
        try:
            if argument.expected.strip():
                expected[name] = Code(ast.unparse(syntax.parse(argument.expected.strip(), mode="eval")))
        except (SyntaxError, ValueError) as error:
            raise Error(f"Expected {name} must be a NumPy expression, such as 2 * x: {error}.") from None
    names = ", ".join(f"{name}_" if keyword.iskeyword(name) else name for name in arguments)
    values = ", ".join(f"args[{literal(name)}]" for name in arguments)
    entries = ", ".join(f"{literal(name)}: {code}" for name, code in expected.items())
    return f"def expect(**args):\n    {names} = {values}\n    return {{{entries}}}" if expected else ""


def unbracketed(text: str) -> str:
    """Sizes may be written as a tuple."""
    with contextlib.suppress(SyntaxError, ValueError, RecursionError):
        if isinstance(sizes := syntax.parse(text.strip(), mode="eval").body, ast.Tuple | ast.List):
            return ", ".join(map(ast.unparse, sizes.elts))
    return text
