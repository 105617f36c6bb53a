"""A user's kernel as the text of a form. It is turned into Python, and that Python makes the wb.Kernel."""

import ast
import contextlib
import keyword
import math
import re
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np

from workbench.core.errors import Error, positive_number, whole_number
from workbench.core.units import format_bytes
from workbench.engines.base import Backend
from workbench.engines.directives import blank_comments
from workbench.engines.registry import backend_of_source
from workbench.panels.editor.form_fields import (
    ARGUMENTS,
    KNOBS,
    LAUNCH,
    WHERE,
    FieldError,
    blaming,
    knob_name,
    numbered_lines,
    read_knobs,
    split_at_commas,
)
from workbench.panels.state.reproduce import Code, call, literal
from workbench.space.expressions import Expression
from workbench.workloads.source.fitting import fit_argument
from workbench.workloads.source.kernel import Kernel
from workbench.workloads.source.reading.contents import read_parameters
from workbench.workloads.source.reading.parameters import Parameter

FILLS = ("random", "zeros", "ones")
_INTEGERS = [f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")]
_OF_ML_DTYPES = ("bfloat16", "float8_e4m3fn", "float8_e5m2")
DTYPES = ("float32", "float64", "float16", *_OF_ML_DTYPES, *_INTEGERS, "bool")
GEOMETRY = ("block", "grid", "shared")
LABELS = {
    "name": "Function",
    "block": "Block",
    "grid": "Grid",
    "shared": "Shared bytes",
    "flops": "FLOPs a call",
    "bytes": "Bytes a call",
}
_MOST_BYTES = 2 << 30
_FUNCTION = re.compile(r"(__global__[^;{}]*?)?\b(\w+)\s*\(([^(){};]*)\)\s*\{")
_NOT_NAMES = ("if", "for", "while", "switch", "constexpr", "main")


@dataclass(frozen=True)
class Argument:
    dtype: str
    size: str  # an array's shape, as expressions with commas between; or a scalar's value
    fill: str | None = None  # None for a scalar
    expected: str = ""  # a NumPy expression of the arguments


@dataclass(frozen=True)
class KernelForm:
    source: str
    name: str = ""  # by default the source's last kernel, or else its last function that takes an array
    arguments: dict[str, Argument] = field(default_factory=dict)
    knobs: str = ""  # a line for each: BLOCK = 64, 128
    where: str = ""  # a line for each
    block: str = ""
    grid: str = ""
    shared: str = ""
    flops: str = ""
    bytes: str = ""

    @property
    def backend(self) -> Backend:
        return backend_of_source([self.source])

    @property
    def filename(self) -> str:
        """As wb.Kernel names a source that is given as text."""
        return self.backend.language.filename

    @property
    def function(self) -> str:
        found = [each for each in _FUNCTION.findall(blank_comments(self.source)) if each[1] not in _NOT_NAMES]
        names = (
            [name for is_global, name, _ in found if is_global]
            or [name for _, name, parameters in found if re.search(r"[*[]", parameters)]
            or [name for _, name, _ in found]
        )
        if not self.name.strip() and not names:
            raise Error("The source defines no function. Check its brackets, or give the function's name.")
        return self.name.strip() or names[-1]

    @property
    def bare_function(self) -> str:
        """Without a namespace or template arguments."""
        return self.function.partition("<")[0].rpartition("::")[2].strip()

    def parameters(self) -> list[Parameter]:
        macros = {knob_name(line): number for number, line in numbered_lines(self.knobs)}
        knobs = {}
        with contextlib.suppress(Error):  # their own field reports a mistake in them
            knobs = read_knobs(self.knobs)
        parameters = read_parameters(self.source, self.bare_function, knobs)
        for parameter in parameters or ():
            if line := macros.get(parameter.name):
                message = f"{parameter.name} is a parameter too. A knob is a macro, so rename one."
                raise FieldError(message, KNOBS, line)
        if parameters is None:
            raise Error(
                "The parameters cannot be read from this signature. Make the wb.Kernel in a cell, "
                "and open it with wb.Workbench(kernel=...)."
            )
        return parameters

    def python(self) -> str:
        """Assigns `kernel`."""
        parameters, knobs = self.parameters(), read_knobs(self.knobs)
        arguments = {p.name: self.arguments.get(p.name) or usual_argument(p) for p in parameters}
        with blaming(ARGUMENTS):
            scalars = {name: _scalar(name, a) for name, a in arguments.items() if a.fill is None}
            values = {
                name: _array(name, a, scalars) if a.fill else f"{_type(a.dtype)}({scalars[name]!r})"
                for name, a in arguments.items()
            }
            for parameter, argument in zip(parameters, arguments.values(), strict=True):
                sample = np.zeros(1, argument.dtype)
                fit_argument(self.function, parameter, parameter.name, sample if argument.fill else sample[0])
            expect = _expect_python(arguments)
        names = [*knobs, *scalars]
        made = call(
            "wb.Kernel",
            Code("source"),
            self.function,
            args=Code("args"),
            expect=Code("expect") if expect else None,
            knobs=knobs or None,
            where=self._restrictions(names) or None,
            **{name: self._geometry(name, names) for name in GEOMETRY if self.backend.language.has_grid},
            **{name: self._count(name, scalars) for name in ("flops", "bytes")},
        )
        imports = (
            "import ml_dtypes\n" * any(a.dtype in _OF_ML_DTYPES for a in arguments.values())
            + "import numpy as np"
        )
        listed = "".join(f"    {literal(name)}: {value},\n" for name, value in values.items())
        data = f"rng = np.random.default_rng(0)\nargs = {{\n{listed}}}"
        blocks = [imports, f"source = {_quoted(self.source)}", data, expect, f"kernel = {made}"]
        return "\n\n".join(filter(None, blocks))

    def build(self) -> Kernel:
        """Runs `python()`, so that the two cannot differ. It holds only what the user typed into the form."""
        names: dict[str, Any] = {"wb": SimpleNamespace(Kernel=Kernel)}
        exec(self.python(), names)
        return names["kernel"]

    def _restrictions(self, names: list[str]) -> list[str]:
        for number, line in numbered_lines(self.where):
            with blaming(WHERE, number):
                Expression(line).require_names(names)
        return [line for _, line in numbered_lines(self.where)]

    def _geometry(self, name: str, names: list[str]) -> str | tuple[str, ...] | None:
        parts, most = split_at_commas(_unbracketed(getattr(self, name))), 1 if name == "shared" else 3
        if not parts and name != "shared":
            raise FieldError("A CUDA kernel needs a Block and a Grid.", LAUNCH)
        with blaming(LAUNCH, prefix=f"{LABELS[name]}: "):
            if len(parts) > most:
                raise Error(f"It has {len(parts)} sizes, and takes at most {most}.")
            for part in parts:
                Expression(part).require_names(names)
        return parts[0] if len(parts) == 1 else tuple(parts) or None

    def _count(self, name: str, scalars: dict[str, Any]) -> str | None:
        if text := getattr(self, name).strip():
            with blaming(LAUNCH, prefix=f"{LABELS[name]}: "):
                positive_number("It", _evaluate(text, scalars))
        return text or None


def usual_argument(parameter: Parameter) -> Argument:
    dtype = str(parameter.dtype or "float32")
    if parameter.is_pointer:
        return Argument(dtype, "1048576", "random")
    return Argument(dtype, "1024" if "int" in dtype else "1")


def _type(dtype: str) -> str:
    if dtype not in DTYPES:
        raise Error(f"The form has no dtype {dtype!r}.")
    return f"{'ml_dtypes' if dtype in _OF_ML_DTYPES else 'np'}.{dtype}"


def _evaluate(text: str, scalars: dict[str, Any]) -> Any:
    expression = Expression(text)
    expression.require_names(scalars)
    return expression.value(scalars)


def _scalar(name: str, argument: Argument) -> int | float:
    with contextlib.suppress(Error, ValueError, OverflowError, TypeError):
        value = _evaluate(argument.size, {})
        if "float" in argument.dtype:
            if abs(value) <= float(ml_dtypes.finfo(argument.dtype).max):
                return value
        elif value == np.array(int(value), argument.dtype).item():
            return int(value)
    raise Error(f"The value of {name}, {argument.size!r}, is not a number that {argument.dtype} holds.")


def _array(name: str, argument: Argument, scalars: dict[str, Any]) -> str:
    shape = []
    for text in split_at_commas(_unbracketed(argument.size)):
        size = _evaluate(text, scalars)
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
        return (
            f"np.{'zeros' if argument.fill == 'zeros' else 'ones'}({tuple(shape)}, {_type(argument.dtype)})"
        )
    draw = (
        f"standard_normal({tuple(shape)})"
        if "float" in argument.dtype
        else f"integers(0, {2 if argument.dtype == 'bool' else 100}, {tuple(shape)})"
    )
    return f"rng.{draw}.astype({_type(argument.dtype)})"


def _expect_python(arguments: dict[str, Argument]) -> str:
    expected = {}
    for name, argument in arguments.items():
        try:
            if argument.expected.strip():
                expected[name] = Code(ast.unparse(ast.parse(argument.expected.strip(), mode="eval")))
        except (SyntaxError, ValueError) as error:
            raise Error(f"Expected {name} must be a NumPy expression, such as 2 * x: {error}.") from None
    names = ", ".join(f"{name}_" if keyword.iskeyword(name) else name for name in arguments)
    values = ", ".join(f"args[{literal(name)}]" for name in arguments)
    entries = ", ".join(f"{literal(name)}: {code}" for name, code in expected.items())
    return f"def expect(**args):\n    {names} = {values}\n    return {{{entries}}}" if expected else ""


def _unbracketed(text: str) -> str:
    """Sizes may be written as a tuple."""
    with contextlib.suppress(SyntaxError, ValueError, RecursionError):
        if isinstance(sizes := ast.parse(text.strip(), mode="eval").body, ast.Tuple | ast.List):
            return ", ".join(map(ast.unparse, sizes.elts))
    return text


def _quoted(source: str) -> str:
    is_plain = '"""' not in source and source.endswith("\n") and not re.search(r"[\r\0]", source)
    return f'r"""{source}"""' if is_plain else repr(source)
