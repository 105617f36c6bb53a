"""A user's kernel as the text of a form. It is turned into Python, and that Python makes the wb.Kernel."""

import ast
import keyword
import math
import re
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np

from workbench.core.errors import CompileError, Error, whole_number
from workbench.core.units import format_bytes
from workbench.engines.compiling import compile_kernel
from workbench.engines.cuda.compiler import compile_cuda
from workbench.engines.selection import find_device, why_no_cuda
from workbench.panels.reproduce import Code, call, literal
from workbench.solvers.own.includes import blank_comments
from workbench.solvers.own.kernel import Kernel
from workbench.solvers.own.signature import Parameter, read_parameters
from workbench.space.expressions import Expression

FILLS = ("random", "zeros", "ones")
_INTEGERS = [f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")]
DTYPES = ("float32", "float64", "float16", "bfloat16", *_INTEGERS, "bool")
_MOST_BYTES = 2 << 30
_STAND_IN_ARCH = "sm_90a"
_FUNCTION = re.compile(r"(__global__[^;{}]*?)?\b(\w+)\s*\([^(){};]*\)\s*\{")
_NOT_NAMES = ("if", "for", "while", "switch", "constexpr")
_FAULTY_LINE = re.compile(r"^(?:\./)?kernel\.cu?[:(](\d+)[:)].*\berror\b", re.MULTILINE)


@dataclass(frozen=True)
class Argument:
    dtype: str
    size: str  # an array's shape, as expressions with commas between; or a scalar's value
    fill: str | None = None  # None for a scalar
    expected: str = ""  # a NumPy expression of the arguments


@dataclass(frozen=True)
class KernelForm:
    source: str
    name: str = ""  # by default the last kernel or function of the source
    arguments: dict[str, Argument] = field(default_factory=dict)
    knobs: str = ""  # a line for each: BLOCK = 64, 128
    where: str = ""  # a line for each
    block: str = ""
    grid: str = ""
    shared: str = ""
    flops: str = ""
    bytes: str = ""

    @property
    def is_cuda(self) -> bool:
        return "__global__" in blank_comments(self.source)

    @property
    def function(self) -> str:
        found = [pair for pair in _FUNCTION.findall(blank_comments(self.source)) if pair[1] not in _NOT_NAMES]
        names = [name for is_global, name in found if is_global] or [name for _, name in found]
        if not self.name.strip() and not names:
            raise Error("The source defines no function. Check its brackets, or give the function's name.")
        return self.name.strip() or names[-1]

    def parameters(self) -> list[Parameter]:
        macros = re.findall(r"^\s*(\w+)", self.knobs, re.MULTILINE)
        parameters = read_parameters(self.source, self.function.partition("<")[0].strip(), macros)
        if parameters is None:
            raise Error(
                "The parameters cannot be read from this signature. Make the wb.Kernel in a cell, "
                "and open it with wb.Workbench(kernel=...)."
            )
        return parameters

    def python(self) -> str:
        """Assigns `kernel`."""
        arguments = {p.name: self.arguments.get(p.name) or usual_argument(p) for p in self.parameters()}
        scalars = {name: _scalar(name, a) for name, a in arguments.items() if a.fill is None}
        values = {
            name: _array(name, argument, scalars)
            if argument.fill
            else f"{_type(argument.dtype)}({scalars[name]!r})"
            for name, argument in arguments.items()
        }
        expect = _expect_python(arguments)
        geometry = {name: _sizes(getattr(self, name)) for name in ("block", "grid", "shared") if self.is_cuda}
        made = call(
            "wb.Kernel",
            Code("source"),
            self.function,
            args=Code("args"),
            expect=Code("expect") if expect else None,
            knobs=_knobs(self.knobs) or None,
            where=[line.strip() for line in self.where.splitlines() if line.strip()] or None,
            **geometry,
            flops=self.flops.strip() or None,
            bytes=self.bytes.strip() or None,
        )
        imports = (
            "import ml_dtypes\n" * any(a.dtype == "bfloat16" for a in arguments.values())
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


def usual_argument(parameter: Parameter) -> Argument:
    dtype = str(parameter.dtype or "float32")
    if parameter.is_pointer:
        return Argument(dtype, "1048576", "random")
    return Argument(dtype, "1024" if "int" in dtype else "1")


def check(kernel: Kernel) -> str:
    """Compiles the first legal config and evaluates `expect`. It says what the compiler did, or raises."""
    problem, solver = kernel.snapshot()
    is_absent = solver.engine == "cuda" and why_no_cuda()
    device = find_device("cpu" if is_absent else solver.engine)
    space = solver.space(problem, device)
    config = solver.guess(problem, device, space)[0]
    source = solver.specialise(config)
    log = compile_cuda(source, _STAND_IN_ARCH)[2] if is_absent else compile_kernel(source, device).log
    settings = "".join(f" {name}={value}" for name, value in config.items())
    words = f"It compiles{' with' * bool(settings)}{settings}."
    words += f" That was for {_STAND_IN_ARCH}: there is no GPU here to run it." * bool(is_absent)
    return f"{words}\n{log}".strip()


def faulty_lines(error: Exception) -> list[int]:
    return sorted(map(int, {*_FAULTY_LINE.findall(str(error))})) if isinstance(error, CompileError) else []


def _type(dtype: str) -> str:
    if dtype not in DTYPES:
        raise Error(f"The form has no dtype {dtype!r}.")
    return "ml_dtypes.bfloat16" if dtype == "bfloat16" else f"np.{dtype}"


def _scalar(name: str, argument: Argument) -> int | float:
    try:
        value = Expression(argument.size).value({})
        if "float" not in argument.dtype:
            value = int(value) if value == int(value) else math.nan
            np.array(value, argument.dtype)
    except (Error, ValueError, OverflowError, TypeError):
        raise Error(
            f"The value of {name}, {argument.size!r}, is not a number that {argument.dtype} holds."
        ) from None
    return value


def _array(name: str, argument: Argument, scalars: dict[str, Any]) -> str:
    shape = []
    for text in _split(argument.size):
        expression = Expression(text)
        expression.require_names(scalars)
        size = expression.value(scalars)
        shape.append(whole_number(f"Each size of {name}", int(size) if size % 1 == 0 else size, 1))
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
        else f"integers(0, 100, {tuple(shape)})"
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


def _knobs(text: str) -> dict[str, list[Any]]:
    knobs = {}
    for line in filter(str.strip, text.splitlines()):
        name, _, values = line.partition("=")
        if not (listed := _split(values.strip().removeprefix("[").removesuffix("]"))):
            raise Error(f"Write a knob as NAME = 1, 2, 4, not {line.strip()!r}.")
        knobs[name.strip()] = [_knob_value(value) for value in listed]
    return knobs


def _knob_value(text: str) -> Any:
    """A word that is no Python literal, such as float4, is a macro's text."""
    try:
        value = ast.literal_eval(text)
    except (SyntaxError, ValueError):
        return text
    return value if isinstance(value, int | float | str) else text


def _sizes(text: str) -> Any:
    parts = _split(text)
    return parts[0] if len(parts) == 1 else tuple(parts) or None


def _split(text: str) -> list[str]:
    """At the commas that are outside brackets."""
    parts, depth = [""], 0
    for letter in text:
        depth += (letter in "([") - (letter in ")]")
        if letter == "," and not depth:
            parts.append("")
        else:
            parts[-1] += letter
    return [part.strip() for part in parts if part.strip()]


def _quoted(source: str) -> str:
    is_plain = '"""' not in source and source.endswith("\n") and not re.search(r"[\r\0]", source)
    return f'r"""{source}"""' if is_plain else repr(source)
