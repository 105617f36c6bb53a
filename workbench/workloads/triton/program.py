"""A Triton kernel as a Program."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from workbench.engines.device import Device
from workbench.space.knobs import Config
from workbench.workloads.base import TakeScalars
from workbench.workloads.triton.arguments import array_of
from workbench.workloads.triton.launch import OTHER_CALL, Call
from workbench.workloads.triton.solver import TritonSolver
from workbench.workloads.user.scalars import ScalarChecker
from workbench.workloads.user.workload import UserProgram

_REMEMBERED_CALLS = 256


class TritonProgram(UserProgram):
    solver: TritonSolver

    def scalar_checker(self, configs: Sequence[Config], device: Device) -> TakeScalars:
        """Other scalars may mean another grid, other heuristics and other code, so they give a whole Call."""
        check = ScalarChecker(self.problem, self.solver, configs[0], device)

        @lru_cache(_REMEMBERED_CALLS, typed=True)
        def call_with(**changed: Any) -> Call:
            return self.solver.call(self.problem, device, configs[0], changed)

        def take(arguments: dict[str, Any]) -> dict[str, Any]:
            for name in arguments.keys() & self.problem.layouts.keys():
                arguments[name] = array_of(arguments[name])
            changed = check(arguments)
            return {OTHER_CALL: call_with(**changed)} if changed else {}

        return take

    def triton_config(self, configs: Sequence[Config]) -> Any:
        return self.solver.configs.triton_config(configs[0])
