"""A Triton function as a solver: for each config, it does on the host what a launch in Triton would."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from workbench.core.errors import Error, Unsupported
from workbench.engines.device import Device
from workbench.space.knobs import Config
from workbench.space.space import Space
from workbench.workloads.triton.arguments import stored_argument
from workbench.workloads.triton.autotune import run_pre_hook
from workbench.workloads.triton.configs import Configs
from workbench.workloads.triton.function import TritonFunction, apply_heuristics
from workbench.workloads.triton.launch import Call, TritonInvoker, TritonSolution
from workbench.workloads.triton.specialise import Specialiser
from workbench.workloads.triton.values import plain
from workbench.workloads.user.geometry import Size, resolve_sizes
from workbench.workloads.user.layout import Layout
from workbench.workloads.user.problem import UserProblem
from workbench.workloads.user.solver import UserSolver


@dataclass(frozen=True, eq=False)
class TritonSolver(UserSolver):
    function: TritonFunction
    specialiser: Specialiser
    configs: Configs
    given: Mapping[str, Any]  # the user's own arguments, which heuristics, hooks and the grid read
    grid: tuple[Size, ...]

    def __getstate__(self) -> dict[str, Any]:
        """Its solutions travel whole, so the measuring process is spared the user's tensors and functions."""
        return {"id": self.id, "engine": self.engine, "knobs": self.knobs}

    def compiler_name(self, device: Device) -> str:
        return self.specialiser.compiler

    def space(self, problem: UserProblem, device: Device) -> Space:
        return self.configs.narrowed(super().space(problem, device))

    def guess(self, problem: UserProblem, device: Device, space: Space) -> list[Config]:
        return [self.configs.first_in(space)]

    def fit_scalar(self, name: str, usual: Any, value: Any) -> Any:
        parameter = next((each for each in self.function.jit.params if each.name == name), None)
        fitted = stored_argument(name, value, parameter)
        if isinstance(usual, np.floating) and isinstance(fitted, np.integer):
            return type(usual)(fitted)
        if isinstance(usual, np.integer) and isinstance(fitted, np.integer):
            return fitted
        if type(fitted) is not type(usual) or (not isinstance(usual, np.generic) and fitted != usual):
            raise Error(
                f"This plan of {self.id} was compiled for {name}={usual!s}, and cannot take {value!r}."
            )
        return fitted

    def solution(self, problem: UserProblem, device: Device, config: Config) -> TritonSolution:
        call = self.call(problem, device, config, {})
        launched = {"grid": call.grid, "arguments": [*map(str, call.arguments)], "zeroed": call.zeroed}
        return TritonSolution(
            [call.source],
            partial(TritonInvoker, call),
            identity=problem.terms.identity(launched),
            geometry={"grid": call.grid},
            macros=config,
            launch_identity=None if problem.follows_knobs else repr((call.grid, call.arguments, call.zeroed)),
            captured=(),  # its source and identity say everything
        )

    def call(self, problem: UserProblem, device: Device, config: Config, changed: Mapping[str, Any]) -> Call:
        """`changed` has the scalars that a call of a plan gives."""
        problem = problem.for_config(config)
        made = {name: problem.arguments[name] for name in problem.made}
        values = {name: plain(value) for name, value in {**self.given, **made, **changed}.items()}
        values = apply_heuristics(self.function.outer_heuristics, values) | self.configs.values(config)
        zeroed: list[str] = []
        if hook := self.configs.hook(config):
            values, zeroed = run_pre_hook(hook, values)
        values = apply_heuristics(self.function.inner_heuristics, values)
        if self.function.jit.pre_run_hooks:
            values, more = run_pre_hook(self.function.run_own_hooks, values)
            zeroed += more
        layouts = {name: problem.layouts[name] for name in problem.arrays}
        source, arguments = self.specialiser.specialise(values, layouts, device.arch)
        grid = resolve_sizes("grid", self.grid, self.function.defaults | values)
        cleared = [name for name in layouts if name in (*zeroed, *self.function.reset_to_zero)]
        spans = tuple((list(layouts).index(name), _cleared_bytes(name, layouts[name])) for name in cleared)
        return Call(source, grid, arguments, spans)


def _cleared_bytes(name: str, layout: Layout) -> int:
    nbytes = layout.size * layout.dtype.itemsize
    if layout.nbytes - layout.start != nbytes:
        raise Unsupported(f"{name} is cleared before each launch, so it cannot be a view with gaps.")
    return nbytes
