"""A user's kernel as the text of a form. It is turned into Python, and that Python makes the wb.Kernel."""

import ast
import contextlib
import inspect
import re
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from workbench.core.errors import Error, positive_number, unknown
from workbench.engines.base import Backend
from workbench.engines.registry import backend_of_source, get_backend
from workbench.panels.editor.form_arguments import (
    STRUCT,
    Argument,
    evaluate,
    expect_python,
    parse_python,
    scalar_value,
    unbracketed,
    usual_argument,
    value_python,
)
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
from workbench.workloads.source.fitting import fit_argument
from workbench.workloads.source.flags import sort_flags
from workbench.workloads.source.guessing.setup import (
    Setup,
    guess_setup,
    with_names,
)
from workbench.workloads.source.kernel import Kernel
from workbench.workloads.source.reading.contents import ListedKernel, list_kernels, read_parameters
from workbench.workloads.source.reading.files import EditedFile
from workbench.workloads.source.reading.parameters import Parameter
from workbench.workloads.source.textures import Texture

GEOMETRY = ("block", "grid", "shared")
LABELS = {
    "name": "Function",
    "block": "Block",
    "grid": "Grid",
    "shared": "Shared bytes",
    "flops": "FLOPs a call",
    "bytes": "Bytes a call",
}
_HAVE_FIELDS = ("source", "name", "args", "knobs", "where", "flags", *GEOMETRY)
_LIBRARIES = ("cupy", "ml_dtypes", "torch")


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
            scalars = {name: scalar_value(name, a) for name, a in numbers.items()}
            values = {name: value_python(name, a, scalars) for name, a in arguments.items()}
            for parameter, argument in zip(parameters, arguments.values(), strict=True):
                if argument.dtype != STRUCT:
                    sample = np.zeros(1, argument.dtype)
                    sample = sample if argument.fill else sample[0]
                    fit_argument(self.function, parameter, parameter.name, sample)
            expect = expect_python(arguments)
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
            given = parse_python(f"options({self.options}\n)", "Write them as in a call, such as rtol=1e-3")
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
        parts, most = split_at_commas(unbracketed(getattr(self, name))), 1 if name == "shared" else 3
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
                positive_number("It", evaluate(text, scalars))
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


def _quoted(source: str) -> str:
    is_plain = '"""' not in source and source.endswith("\n") and not re.search(r"[\r\0]", source)
    return f'r"""{source}"""' if is_plain else repr(source)
