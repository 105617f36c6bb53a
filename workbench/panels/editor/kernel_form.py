"""A user's kernel as the text of a form. It is turned into Python, and that Python makes the wb.Kernel."""

import ast
import contextlib
import inspect
import keyword
import math
import re
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np

from workbench.core import syntax
from workbench.core.errors import Error, positive_number, unknown, whole_number
from workbench.core.units import format_bytes
from workbench.engines.base import Backend
from workbench.engines.registry import backend_of_source, get_backend
from workbench.panels.editor.form_fields import (
    ARGUMENTS,
    KNOBS,
    LAUNCH,
    OPTIONS,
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
from workbench.tensors.structs import members
from workbench.workloads.source.fitting import fit_argument, struct_of
from workbench.workloads.source.flags import sort_flags
from workbench.workloads.source.guessing.setup import (
    GuessedArgument,
    Setup,
    guess_setup,
    is_named_as_a_size,
    with_names,
)
from workbench.workloads.source.kernel import Kernel
from workbench.workloads.source.reading.contents import ListedKernel, list_kernels, read_parameters
from workbench.workloads.source.reading.files import EditedFile
from workbench.workloads.source.reading.parameters import Parameter
from workbench.workloads.source.textures import Texture

FILLS = ("random", "zeros", "ones", "output", "null")
STRUCT = "struct"  # in place of a dtype. Its value is Python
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
_HAVE_FIELDS = ("source", "name", "args", "knobs", "where", "flags", *GEOMETRY)
_LIBRARIES = ("cupy", "ml_dtypes", "torch")
_POINTER_FIELD = "rng.standard_normal(1 << 20, np.float32)"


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
    options: str = ""  # other options of wb.Kernel, in Python
    is_guessed: bool = False  # whether the settings began as guesses
    flags: str = ""
    path: Path | None = None  # of the file that was opened
    saved: str = ""  # that file's text

    @property
    def file(self) -> dict[str, Any]:
        """The fields that stay when the settings are exchanged for another kernel's."""
        return {name: getattr(self, name) for name in ("source", "name", "flags", "path", "saved")}

    @property
    def is_edited(self) -> bool:
        return self.path is not None and self.source != self.saved

    @property
    def given(self) -> str | Path:
        """The source as it is on show, with its file's name and folder."""
        return _given(self.source, self.path)

    @property
    def fixed_flags(self) -> tuple[str, ...]:
        with blaming(OPTIONS):
            return tuple(sort_flags(self.flags, re.findall(r"\{(\w+)\}", self.flags))[0])

    @property
    def backend(self) -> Backend:
        """A file's kernels may all be in its headers."""
        with contextlib.suppress(Error):
            if self.kernels:
                return get_backend(self.kernels[0].engine)
        return backend_of_source([self.source])

    @property
    def filename(self) -> str:
        """As wb.Kernel names the source."""
        return self.path.name if self.path else self.backend.language.filename

    @property
    def kernels(self) -> list[ListedKernel]:
        return _kernels(self.source, self.path, self.fixed_flags)

    @property
    def setup(self) -> Setup:
        return _setup(self.source, self.path, self.fixed_flags, self.listed_name)

    @property
    def function(self) -> str:
        def merit(kernel: ListedKernel) -> tuple[bool, bool]:
            return any(each.is_pointer for each in kernel.parameters or ()), kernel.file == self.filename

        if not self.name.strip() and not self.kernels:
            raise Error("The source defines no function. Check its brackets, or give the function's name.")
        return self.name.strip() or max(reversed(self.kernels), key=merit).name

    @property
    def listed_name(self) -> str:
        """The function as `kernels` names it. Empty if it is not among them."""
        with contextlib.suppress(Error):
            name = self.function.partition("<")[0].strip().removeprefix("::")
            names = [each.name for each in self.kernels if f"::{each.name}".endswith(f"::{name}")]
            return min(names, key=len, default="")
        return ""

    @property
    def bare_function(self) -> str:
        """Without a namespace or template arguments."""
        return self.function.partition("<")[0].rpartition("::")[2].strip()

    def parameters(self) -> list[Parameter]:
        knobs = {}
        with contextlib.suppress(Error):  # their own field reports a mistake in them
            knobs = read_knobs(self.knobs)
        name = self.listed_name or self.bare_function
        if (parameters := read_parameters(self.given, name, knobs, self.fixed_flags)) is None:
            raise Error(
                f"The parameters of {name} cannot be read from its signature. Make the wb.Kernel in a cell, "
                "and open it with wb.Workbench(kernel=...)."
            )
        return list(with_names(parameters))

    def python(self) -> str:
        """Assigns `kernel`."""
        parameters, knobs = self.parameters(), read_knobs(self.knobs)
        for number, line in numbered_lines(self.knobs):
            if (name := knob_name(line)) in [parameter.name for parameter in parameters]:
                raise FieldError(
                    f"{name} is a parameter too. A knob is a macro, so rename one.", KNOBS, number
                )
        arguments = {p.name: self.arguments.get(p.name) or usual_argument(p) for p in parameters}
        with blaming(ARGUMENTS):
            numbers = {name: a for name, a in arguments.items() if a.fill is None and a.dtype != STRUCT}
            scalars = {name: _scalar(name, a) for name, a in numbers.items()}
            values = {name: _value(name, a, scalars) for name, a in arguments.items()}
            for parameter, argument in zip(parameters, arguments.values(), strict=True):
                if argument.dtype != STRUCT:
                    sample = np.zeros(1, argument.dtype)
                    sample = sample if argument.fill else sample[0]
                    fit_argument(self.function, parameter, parameter.name, sample)
            expect = _expect_python(arguments)
        names = [*knobs, *scalars]
        options = {
            "args": Code("args"),
            "expect": Code("expect") if expect else None,
            "outputs": [name for name, a in arguments.items() if a.fill == "output"] or None,
            "knobs": knobs or None,
            "where": self._restrictions(names) or None,
            **{name: self._geometry(name, names) for name in GEOMETRY if self.backend.language.has_grid},
            **{name: self._count(name, scalars) for name in ("flops", "bytes")},
            "flags": self.flags.strip() or None,
        }
        made = call("wb.Kernel", Code("source"), self.function, **options | self._other_options(options))
        listed = "".join(f"    {literal(name)}: {value},\n" for name, value in values.items())
        used = [name for name in _LIBRARIES if re.search(rf"\b{name}\.", f"{listed} {expect} {self.options}")]
        imports = "".join(f"import {name}\n" for name in used) + "import numpy as np"
        data = f"rng = np.random.default_rng(0)\nargs = {{\n{listed}}}"
        return "\n\n".join(filter(None, [imports, self._source_python(), data, expect, f"kernel = {made}"]))

    def build(self) -> Kernel:
        """Runs `python()`, so that the two cannot differ. It holds only what the user typed into the form."""
        names: dict[str, Any] = {"wb": SimpleNamespace(Kernel=Kernel, EditedFile=EditedFile, Texture=Texture)}
        exec(self.python(), names)
        return names["kernel"]

    def _source_python(self) -> str:
        if self.path is None:
            return f"source = {_quoted(self.source)}"
        if self.is_edited:
            return f"source = wb.EditedFile({_quoted(self.source)}, {literal(str(self.path))})"
        return f"from pathlib import Path\n\nsource = Path({literal(str(self.path))})"

    def _other_options(self, own: dict[str, Any]) -> dict[str, Code]:
        with blaming(OPTIONS, prefix="More options: "):
            given = _python(f"options({self.options}\n)", "Write them as in a call, such as rtol=1e-3")
            if not isinstance(given, ast.Call) or given.args or not all(k.arg for k in given.keywords):
                raise Error("Give each its name, such as rtol=1e-3.")
            options = {str(each.arg): Code(ast.unparse(each.value)) for each in given.keywords}
            known = list(inspect.signature(Kernel.__init__).parameters)[1:]
            for name in options:
                if name not in known:
                    raise unknown("option", name, known)
                if name in _HAVE_FIELDS or own.get(name) is not None:
                    raise Error(f"The form gives {name} itself.")
        return options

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


def _given(text: str, path: Path | None) -> str:
    return EditedFile(text, path) if path else text


@lru_cache(maxsize=16)
def _kernels(text: str, path: Path | None, flags: tuple[str, ...]) -> list[ListedKernel]:
    # The line break keeps a text that is being typed from being taken for a path.
    return list_kernels(_given(f"{text}\n", path), flags=flags)


@lru_cache(maxsize=16)
def _setup(text: str, path: Path | None, flags: tuple[str, ...], name: str) -> Setup:
    return guess_setup(_given(f"{text}\n", path), name, flags=flags)


def forget_headers() -> None:
    """The lists of kernels are kept by the source's text, and its headers may have changed."""
    _kernels.cache_clear()
    _setup.cache_clear()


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


def _python(text: str, advice: str) -> ast.expr:
    try:
        return syntax.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError) as error:
        raise Error(f"{advice}: {getattr(error, 'msg', error)}.") from None


def _value(name: str, argument: Argument, scalars: dict[str, Any]) -> str:
    if argument.dtype == STRUCT:
        return ast.unparse(
            _python(argument.size, f"The value of {name} must be a dict or a tuple, in Python")
        )
    if argument.fill is None:
        return f"{_type(argument.dtype)}({scalars[name]!r})"
    return "None" if argument.fill == "null" else _array(name, argument, scalars)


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
        return f"np.{'ones' if argument.fill == 'ones' else 'zeros'}({tuple(shape)}, {_type(argument.dtype)})"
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
                expected[name] = Code(ast.unparse(syntax.parse(argument.expected.strip(), mode="eval")))
        except (SyntaxError, ValueError) as error:
            raise Error(f"Expected {name} must be a NumPy expression, such as 2 * x: {error}.") from None
    names = ", ".join(f"{name}_" if keyword.iskeyword(name) else name for name in arguments)
    values = ", ".join(f"args[{literal(name)}]" for name in arguments)
    entries = ", ".join(f"{literal(name)}: {code}" for name, code in expected.items())
    return f"def expect(**args):\n    {names} = {values}\n    return {{{entries}}}" if expected else ""


def _unbracketed(text: str) -> str:
    """Sizes may be written as a tuple."""
    with contextlib.suppress(SyntaxError, ValueError, RecursionError):
        if isinstance(sizes := syntax.parse(text.strip(), mode="eval").body, ast.Tuple | ast.List):
            return ", ".join(map(ast.unparse, sizes.elts))
    return text


def _quoted(source: str) -> str:
    is_plain = '"""' not in source and source.endswith("\n") and not re.search(r"[\r\0]", source)
    return f'r"""{source}"""' if is_plain else repr(source)
