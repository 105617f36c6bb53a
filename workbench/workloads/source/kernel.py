"""`wb.Kernel`: what a user says about their own kernel, checked."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from workbench.core.cautions import warn
from workbench.core.errors import Error
from workbench.core.files import PathLike, read_text
from workbench.engines.base import Backend
from workbench.engines.registry import BACKENDS, backend_of_source
from workbench.engines.sources import KernelSource
from workbench.engines.traits import Language
from workbench.space.knobs import Knob
from workbench.workloads.source.constness import const_positions
from workbench.workloads.source.includes import gather, split_include_flags
from workbench.workloads.source.macros import flag_macros, refuse_overrides, unused_knobs
from workbench.workloads.source.signature import fit_arguments, read_parameters
from workbench.workloads.source.solver import Geometry, KernelSolver
from workbench.workloads.user.geometry import size_parts
from workbench.workloads.user.layout import Layout
from workbench.workloads.user.libraries import host_arguments
from workbench.workloads.user.problem import UserProblem
from workbench.workloads.user.terms import Tolerance
from workbench.workloads.user.tunable import IDENTIFIER, Tunable, listed, named

_ENTRY = re.compile(rf"((?:{IDENTIFIER}::)*{IDENTIFIER})\s*(<[^\n]*>)?")


class Kernel(Tunable):
    """A CUDA or C function to tune. docs/kernels.md describes every option.

    Files are read again for each sweep and plan, so an edit is never answered from a cache.
    """

    def __init__(
        self,
        source: PathLike,
        name: str,
        *,
        args: Mapping[str, Any],
        expect: Any = None,
        outputs: str | Iterable[str] = (),
        rtol: Tolerance = None,
        atol: Tolerance = None,
        verify: Any = None,
        knobs: Mapping[str, Any] | None = None,
        where: Any = (),
        block: Any = None,
        grid: Any = None,
        shared: Any = 0,
        constants: Mapping[str, Any] | None = None,
        flags: str | Sequence[str] = (),
        include_dirs: PathLike | Sequence[PathLike] = (),
        flops: Any = None,
        bytes: Any = None,
    ) -> None:
        if not isinstance(source, str | os.PathLike):
            raise Error(f"source must be the kernel's text or a Path, not {type(source).__name__}.")
        if not isinstance(name, str) or not _ENTRY.fullmatch(name.strip()):
            raise Error(
                f"name must be a function's name, such as 'saxpy' or 'reduce<float, BLOCK>', not {name!r}."
            )
        is_path = not isinstance(source, str) or re.fullmatch(r"[^\n(){};#]+\.(cu|cuh|c|h)", source)
        self.source: str | Path = Path(source).expanduser().absolute() if is_path else str(source)
        self.name = name.strip()
        super().__init__(
            args=args,
            expect=expect,
            outputs=outputs,
            rtol=rtol,
            atol=atol,
            verify=verify,
            knobs=knobs,
            where=where,
            flops=flops,
            bytes=bytes,
        )
        for knob in self.knobs:
            _check_defines(knob)
        self.block, self.grid, self.shared = block, grid, shared
        self.constants = named("constants", constants or {})
        words = [word for flag in listed(flags) for word in _split_flag(flag)]
        folders, self.flags = split_include_flags(words)
        self.include_dirs = [
            *(Path(folder).expanduser().absolute() for folder in listed(include_dirs)),
            *folders,
        ]
        self._home = self.source.parent if isinstance(self.source, Path) else Path.cwd()
        self.warnings: list[str] = []  # about the source as it was last read
        self.read()

    def read(self) -> tuple[UserProblem, KernelSolver]:
        function = self.name.partition("<")[0].strip()
        source, backend = self.read_source()
        everything = "\n".join([*source.headers.values(), source.text])
        macros = {knob.id for knob in self.knobs} | flag_macros(self.flags)
        parameters = read_parameters(everything, function.rpartition("::")[2], macros)
        given, _ = host_arguments(self.args)
        arguments = {name: _contiguous(v) for name, v in fit_arguments(function, parameters, given).items()}
        layouts = {name: Layout.dense(v) for name, v in arguments.items() if isinstance(v, np.ndarray)}
        names = self.readable_names(arguments)
        geometry = self._geometry(backend.language, names)
        solver = KernelSolver(function, backend.name, self.knobs, self.where, source, geometry)
        # Between them, these two configs have two values of every knob that has two.
        ends = [solver.specialise({knob.id: knob.choices[end] for knob in self.knobs}) for end in (0, -1)]
        refuse_overrides(ends, backend.language)
        const = const_positions(ends, function.rpartition("::")[2], backend.language, macros)
        constant = [name for position, name in enumerate(arguments) if position in const]
        constants = {name: _constant(name, value) for name, value in self.constants.items()}
        problem = self.problem(function, arguments, layouts, read_only=constant, constants=constants)
        self._warn_of_unused_knobs(solver, names)
        return problem, solver

    def _warn_of_unused_knobs(self, solver: KernelSolver, names: list[str]) -> None:
        in_geometry = solver.geometry.names(names) if solver.geometry else set()
        unused = unused_knobs(solver.source, {knob.id: knob.choices for knob in self.knobs})
        found = [
            f"{solver.id} never uses the knob {id}, so all its values give the same kernel."
            for id in unused
            if id not in in_geometry
        ]
        for warning in found:
            if warning not in self.warnings:
                warn(warning)
        self.warnings = found

    def read_source(self) -> tuple[KernelSource, Backend]:
        if isinstance(self.source, Path):
            text, names = read_text(self.source), dict.fromkeys(BACKENDS, self.source.name)
        else:
            text, names = self.source, {name: each.language.filename for name, each in BACKENDS.items()}
        text, headers = gather(text, [*names.values()], self._home, self.include_dirs)
        backend = backend_of_source([text, *headers.values()])
        source = KernelSource(names[backend.name], text, self.name, headers, flags=self.flags)
        return backend.compiler.prepared(source, self.constants), backend

    def _geometry(self, language: Language, names: list[str]) -> Geometry | None:
        if not language.has_grid:
            if (self.block, self.grid, self.shared) != (None, None, 0):
                raise Error(
                    "block, grid and shared are for CUDA, and this source has no __global__, so it is C."
                )
            return None
        if self.block is None or self.grid is None:
            raise Error(
                'A CUDA kernel needs block= and grid=, such as block="BLOCK", grid="ceil_div(n, BLOCK)".'
            )
        return Geometry(
            *(size_parts(what, getattr(self, what), names) for what in ("grid", "block", "shared"))
        )


def _check_defines(knob: Knob) -> None:
    for value in knob.choices:
        if isinstance(value, str) and re.search(r"[\n\r\0]|\\$", value):
            raise Error(f"Knob {knob.id!r}: the value {value!r} would not stay on its #define line.")


def _split_flag(flag: Any) -> list[str]:
    try:
        return shlex.split(flag) if isinstance(flag, str) else [os.fspath(flag)]
    except (TypeError, ValueError) as error:
        raise Error(f"Cannot read the flag {flag!r}: {error}.") from None


def _contiguous(value: Any) -> Any:
    """A Fortran-ordered array keeps its order: the kernel was written for it."""
    return np.ascontiguousarray(value) if isinstance(value, np.ndarray) and not value.flags.forc else value


def _constant(name: str, value: Any) -> np.ndarray:
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.hasobject:
        raise Error(f"The constant {name!r} must be a NumPy array or scalar, not {type(value).__name__}.")
    return np.array(value, order="A")
