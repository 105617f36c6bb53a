"""`wb.Kernel`: what a user says about their own kernel, checked."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from workbench.core.cautions import warn
from workbench.core.errors import Error
from workbench.core.files import PathLike, read_text
from workbench.engines.base import Backend, Sampling
from workbench.engines.registry import get_backend
from workbench.engines.sources import KernelSource, spell
from workbench.engines.traits import Language
from workbench.space.knobs import Config, Knob
from workbench.workloads.source.arguments import KernelArguments
from workbench.workloads.source.flags import Flags, sort_flags
from workbench.workloads.source.launches import Geometry, Launch
from workbench.workloads.source.reading.code import Code, read_code
from workbench.workloads.source.reading.files import path_of, text_or_path
from workbench.workloads.source.reading.includes import Headers, split_include_flags
from workbench.workloads.source.solver import KernelSolver, WiredLaunch
from workbench.workloads.source.textures import Texture
from workbench.workloads.source.wiring import lift_pointers
from workbench.workloads.triton.function import is_triton_function
from workbench.workloads.triton.kernel import TritonKernel
from workbench.workloads.user.geometry import size_parts
from workbench.workloads.user.libraries import is_array, to_numpy
from workbench.workloads.user.makers import required_names
from workbench.workloads.user.problem import UserProblem
from workbench.workloads.user.solver import plain_numbers
from workbench.workloads.user.terms import Tolerance
from workbench.workloads.user.tunable import Tunable, listed, named


class Kernel(Tunable):
    """A CUDA or C function to tune, or several that run in turn. docs/kernels.md describes every option.

    A Triton function gives a TritonKernel, which counts as a Kernel.
    Files are read again for each sweep and plan, so an edit is never answered from a cache.
    """

    def __new__(cls, source: Any = None, *rest: Any, **options: Any) -> Any:
        return TritonKernel(source, *rest, **options) if is_triton_function(source) else super().__new__(cls)

    def __init__(
        self,
        source: PathLike,
        name: str | Launch | Sequence[str | Launch] = "",
        *,
        args: Mapping[str, Any],
        expect: Any = None,
        outputs: str | Iterable[str] = (),
        rtol: Tolerance = None,
        atol: Tolerance = None,
        verify: Any = None,
        baseline: Any = None,
        knobs: Mapping[str, Any] | None = None,
        where: Any = (),
        block: Any = None,
        grid: Any = None,
        shared: Any = 0,
        constants: Mapping[str, Any] | None = None,
        strided: bool | None = None,
        flags: Any = (),
        include_dirs: PathLike | Sequence[PathLike] = (),
        flops: Any = None,
        bytes: Any = None,
    ) -> None:
        if not isinstance(source, str | os.PathLike):
            raise Error(
                f"source must be text, a Path or a @triton.jit function, not {type(source).__name__}."
            )
        self.source = text_or_path(source)
        launches: Sequence[Any] = name if isinstance(name, list | tuple) else [name]
        if not launches:
            raise Error("name is an empty list, so there is nothing to launch.")
        if not isinstance(strided, bool | None):
            raise Error(f"strided must be True, False or None, not {strided!r}.")
        self.launches = tuple(each if isinstance(each, Launch) else Launch(each) for each in launches)
        self._is_plain, self.strided = isinstance(name, str), strided
        self.name = " + ".join(launch.name.strip() for launch in self.launches)
        args, self._pointers = lift_pointers(named("args", args))
        super().__init__(
            args=args,
            expect=expect,
            outputs=outputs,
            rtol=rtol,
            atol=atol,
            verify=verify,
            baseline=baseline,
            knobs=knobs,
            where=where,
            flops=flops,
            bytes=bytes,
        )
        for knob in self.knobs:
            _check_defines(knob)
        self.block, self.grid, self.shared = block, grid, shared
        self.constants = named("constants", constants or {})
        words, self.flag_rules = sort_flags(flags, [knob.id for knob in self.knobs])
        folders, self.flags = split_include_flags(words)
        self.include_dirs = [
            *(Path(folder).expanduser().absolute() for folder in listed(include_dirs)),
            *folders,
        ]
        self._home = self.source.parent if isinstance(self.source, Path) else Path.cwd()
        self.warnings: list[str] = []  # about the source as it was last read
        self.read()

    def read(self) -> tuple[UserProblem, KernelSolver]:
        flags, first = Flags(self.flags, self.flag_rules), self._sample_config()
        bound = KernelArguments(*self.bound_arguments(), self._pointers)
        codes = [self._read_code(launch, flags, first, bound.values) for launch in self.launches]
        if self._is_plain:
            wirings = [bound.wire_in_order(codes[0])]
        else:
            wirings = bound.wire_launches(self.launches, codes, self.readable_names(bound.values))
        constants = {name: _constant(name, value) for name, value in self.constants.items()}
        repacked = bound.copy_views(self.strided, constants, spared=self.makers)
        textures = self._read_textures(bound.textures, codes)
        constants |= {name: values for name, (values, _) in textures.items()}
        names = self.readable_names(bound.values)
        launches = tuple(
            WiredLaunch(code, wires, self._geometry(launch, code.backend.language, names))
            for launch, code, wires in zip(self.launches, codes, wirings, strict=True)
        )
        solver = KernelSolver(
            "+".join(code.function for code in codes),
            codes[0].backend.name,
            self.knobs,
            self.where,
            launches,
            flags,
            tuple(scratch.checked(name, names) for name, scratch in bound.scratch.items()),
            self._pointers,
            self._is_plain,
            {name: sampling for name, (_, sampling) in textures.items()},
        )
        solver.check_arguments(bound.values, first)
        read_only = bound.read_only(wirings)
        problem = self.problem(
            solver.id, bound.values, bound.layouts, read_only=read_only, constants=constants
        )
        self._warn(solver, names)
        return replace(problem, repacked=repacked, flag_rule=flags.rule_hash()), solver

    def read_source(self) -> tuple[KernelSource, Backend]:
        """Its files as they are now."""
        solver = self.read()[1]
        return solver.source, solver.launches[0].code.backend

    def source_text(self) -> str:
        return read_text(self.source) if isinstance(self.source, Path) else str(self.source)

    def files(self) -> list[Path]:
        path = path_of(self.source)
        headers = Headers(self.source_text(), (), path.parent if path else self._home, self.include_dirs)
        return [*([self.source] if isinstance(self.source, Path) else []), *headers.paths]

    def config_code(self, config: Config) -> str:
        problem, solver = self.read()
        solution = solver.solution(problem, get_backend(solver.engine).compile_target(), config)
        entries = dict.fromkeys(each.entry for each in solution.kernels if "<" in each.entry)
        facts = [*entries, *(f"{name}: {value}" for name, value in solution.geometry.items())]
        defines = (f"#define {id} {spell(value)}" for id, value in solver.settings(config).items())
        return "\n".join([*defines, *(f"// {fact}" for fact in facts)]) or "// It has no knobs."

    def _sample_config(self) -> Config:
        """One to read the kernel with. Finding a legal one may be slow, so only a rule that needs it does."""
        if self._is_plain and not self.flag_rules and not self.makers:
            return {knob.id: knob.default for knob in self.knobs}
        return self._first_config(plain_numbers(self.args))

    def _read_code(self, launch: Launch, flags: Flags, first: Config, arguments: Mapping[str, Any]) -> Code:
        code = read_code(
            self.source,
            launch.name.strip(),
            knobs={knob.id: knob.choices for knob in self.knobs},
            flags=flags.for_config(first),
            include_dirs=self.include_dirs,
            home=self._home,
            constants=list(self.constants),
            args=arguments,
        )
        return replace(code, other_flags=flags.samples(self.knobs, first))

    def _read_textures(
        self, textures: Mapping[str, Texture], codes: Sequence[Code]
    ) -> dict[str, tuple[np.ndarray, Sampling]]:
        for name in textures:
            if name in self.makers:
                raise Error(f"The texture {name!r} cannot follow a knob, so give it without a function.")
            if name in self.constants:
                raise Error(f"{name!r} is both a texture and a constant, so rename the texture.")
        is_fetched = any("tex1Dfetch" in text for code in codes for text in code.source.own_files.values())
        return {name: texture.read(name, is_fetched=is_fetched) for name, texture in textures.items()}

    def _warn(self, solver: KernelSolver, names: list[str]) -> None:
        used = solver.names(names).union(*map(required_names, self.makers.values()))
        found = [
            f"{solver.id} never uses the knob {knob.id}, so all its values give the same kernel."
            + solver.launches[0].code.unused[knob.id]
            for knob in self.knobs
            if knob.id not in used and all(knob.id in launch.code.unused for launch in solver.launches)
        ]
        found += dict.fromkeys(warning for launch in solver.launches for warning in launch.code.warnings)
        for warning in found:
            if warning not in self.warnings:
                warn(warning)
        self.warnings = found

    def _geometry(self, launch: Launch, language: Language, names: list[str]) -> Geometry | None:
        given = {
            what: getattr(self if getattr(launch, what) is None else launch, what)
            for what in ("grid", "block", "shared")
        }
        if not language.has_grid:
            if [*given.values()] != [None, None, 0]:
                raise Error(
                    "block, grid and shared are for CUDA, and this source has no __global__, so it is C."
                )
            return None
        if given["block"] is None or given["grid"] is None:
            raise Error(
                'A CUDA kernel needs block= and grid=, such as block="BLOCK", grid="ceil_div(n, BLOCK)".'
            )
        return Geometry(*(size_parts(what, value, names) for what, value in given.items()))


Kernel.register(TritonKernel)


def _check_defines(knob: Knob) -> None:
    for value in knob.choices:
        if isinstance(value, str) and re.search(r"[\n\r\0]|\\$", value):
            raise Error(f"Knob {knob.id!r}: the value {value!r} would not stay on its #define line.")


def _constant(name: str, value: Any) -> np.ndarray:
    value = to_numpy(name, value) if is_array(value) else value
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.hasobject:
        raise Error(f"The constant {name!r} must be a NumPy array or scalar, not {type(value).__name__}.")
    return np.array(value, order="A")
