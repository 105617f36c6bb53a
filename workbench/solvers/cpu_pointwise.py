"""A pointwise chain on the CPU: kernels/cpu/pointwise.c."""

from collections.abc import Sequence
from typing import Any

from workbench.engines.device import Device
from workbench.graph.problem import Problem
from workbench.solvers.base import Invoker, Solution, Solver
from workbench.solvers.codegen import pack_tensors, problem_source
from workbench.space.knobs import Config
from workbench.space.space import Space


class CpuPointwise(Solver):
    id = "cpu_pointwise"
    engine = "cpu"
    priority = 10

    def refusal(self, problem: Problem, device: Device) -> str | None:
        return None if problem.operation == "pointwise" else "it solves only pointwise chains"

    def space(self, problem: Problem, device: Device) -> Space:
        blocks = [1 << power for power in range(10, 21, 2)]
        threads = sorted({1, max(device.units // 2, 1), device.units})
        return Space(
            [
                self.knob("block", blocks, "Elements that a thread takes at a time", default=1 << 16),
                self.knob("threads", threads, "Threads that share the work", default=device.units),
            ]
        )

    def solution(self, problem: Problem, device: Device, config: Config) -> Solution:
        def factory(kernels: Sequence[Any]) -> Invoker:
            (kernel,) = kernels
            return Invoker(lambda params: [kernel.bind(pack_tensors(params), kernel.run_tasks)])

        return Solution(
            [problem_source("cpu/pointwise.c", "pointwise", problem, self.defines(config))], factory
        )
