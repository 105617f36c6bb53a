"""A user's kernel as a solver: its knobs become defines, and its launch geometry comes from expressions."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from workbench.core.errors import Error
from workbench.engines.base import Function, Launch
from workbench.engines.device import Device
from workbench.engines.sources import KernelSource
from workbench.solvers.base import InvokeParams, Invoker, Solution
from workbench.space.knobs import Config
from workbench.workloads.source.macros import kernel_tuner_defines
from workbench.workloads.source.signature import Parameter, fit_argument
from workbench.workloads.user.geometry import Size, names_read, resolve_sizes, sizes_key
from workbench.workloads.user.layout import flat
from workbench.workloads.user.problem import UserProblem
from workbench.workloads.user.solver import UserSolver, plain_numbers


@dataclass(frozen=True)
class Geometry:
    grid: tuple[Size, ...]
    block: tuple[Size, ...]
    shared: tuple[Size, ...]

    @property
    def key(self) -> tuple[Any, ...]:
        return tuple(sizes_key(part) for part in (self.grid, self.block, self.shared))

    def names(self, known: Collection[str]) -> set[str]:
        return names_read((*self.grid, *self.block, *self.shared), known)

    def resolve(self, values: Mapping[str, Any]) -> dict[str, Any]:
        grid, block, shared = (
            resolve_sizes(part, getattr(self, part), values) for part in ("grid", "block", "shared")
        )
        if len(shared) != 1 or shared[0] < 0:
            raise Error(f"shared must be one number of bytes, 0 or more, not {shared}.")
        return {"grid": grid, "block": block, "shared": shared[0]}


@dataclass(frozen=True, eq=False)
class KernelSolver(UserSolver):
    source: KernelSource
    geometry: Geometry | None  # None for C

    def fit_scalar(self, name: str, usual: Any, value: Any) -> Any:
        parameter = Parameter(name, f"{usual.dtype} {name}", False, usual.dtype, False)
        return fit_argument(self.id, parameter, name, value)

    def specialise(self, config: Config) -> KernelSource:
        knobs = self.settings(config)
        name, bracket, template = self.source.entry.partition("<")
        # A macro would also replace a template parameter's name, where that is declared.
        declared = set(re.findall(r"\w+", " ".join(_template_headers(self.source, name)))) if bracket else ()
        in_template = re.findall(r"\w+", template)
        defines = {id: value for id, value in knobs.items() if not (id in in_template and id in declared)}
        template = re.sub(r"\w+", lambda word: str(knobs.get(word[0], word[0])), template)
        entry = name + bracket + template
        return replace(self.source, entry=entry, defines=self._tuner_defines | defines, knobs=tuple(defines))

    @cached_property
    def _tuner_defines(self) -> dict[str, Any]:
        return kernel_tuner_defines(self.source, [knob.id for knob in self.knobs])

    def launch_geometry(self, scalars: Mapping[str, Any], config: Config) -> dict[str, Any]:
        return self.geometry.resolve(plain_numbers(scalars) | self.settings(config)) if self.geometry else {}

    def solution(self, problem: UserProblem, device: Device, config: Config) -> Solution:
        tuned = self.launch_geometry(problem.scalars, config)
        order, array_names = list(problem.arguments), list(problem.arrays)
        scalars, constants = problem.scalars, problem.constants

        def factory(kernels: Sequence[Function]) -> Invoker:
            (kernel,) = kernels
            for name, values in constants.items():
                kernel.set_constant(name, flat(values))

            def launches(params: InvokeParams) -> list[Launch]:
                values = {**scalars, **params.scalars}
                geometry = self.launch_geometry(values, config) if params.scalars else tuned
                arguments = {**values, **dict(zip(array_names, params.inputs, strict=True))}
                return [kernel.bind(*(arguments[name] for name in order), stream=params.stream, **geometry)]

            return Invoker(launches)

        source = self.source_for(config, tuned)
        return Solution(
            [source],
            factory,
            identity=problem.terms.identity(tuned),
            geometry=tuned,
            macros={**source.defines, **config},
            # This solver is made anew for each plan, so the object would never match an earlier one.
            captured=(self.geometry and self.geometry.key, problem.terms.constants),
        )

    def source_for(self, config: Config, geometry: Mapping[str, Any]) -> KernelSource:
        """Under Kernel Tuner, `block_size_y` is the block's height even where it is not tuned."""
        source = self.specialise(config)
        sizes = zip(
            ("block_size_x", "block_size_y", "block_size_z"), (*geometry.get("block", ()), 1, 1), strict=False
        )
        launched = {name: size for name, size in sizes if geometry and name in self._tuner_defines}
        return replace(source, defines={**source.defines, **launched})


def _template_headers(source: KernelSource, name: str) -> list[str]:
    pattern = rf"\btemplate\s*<([^;{{}}]*?)>[^;{{}}]*?\b{re.escape(name.rpartition('::')[2].strip())}\s*\("
    return [header for text in source.files.values() for header in re.findall(pattern, text)]
