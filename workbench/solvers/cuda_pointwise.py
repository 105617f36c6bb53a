"""A pointwise chain on any GPU: kernels/cuda/pointwise.cu."""

from workbench.core.units import ceil_div
from workbench.engines.device import Device
from workbench.graph.problem import Problem
from workbench.solvers.base import Solution, Solver
from workbench.solvers.codegen import problem_source
from workbench.solvers.form import form_of
from workbench.solvers.matmul import one_cuda_kernel
from workbench.space.knobs import Config
from workbench.space.space import Space

_VECTORS = (1, 2, 4, 8)


class CudaPointwise(Solver):
    id = "cuda_pointwise"
    engine = "cuda"
    priority = 10

    def refusal(self, problem: Problem, device: Device) -> str | None:
        return None if problem.operation == "pointwise" else "it solves only pointwise chains"

    def space(self, problem: Problem, device: Device) -> Space:
        form = form_of(problem)
        vectors = [size for size in _VECTORS if size <= form.n]
        # A vector pays only where the output's rows let it be stored in one instruction.
        widest = min(vectors[-1], 16 // problem.output.itemsize, form.out.alignment("n"))
        return Space(
            [
                self.knob("threads", (128, 256, 512, 1024), "Threads in a block", default=256),
                self.knob("vector", _VECTORS, "Elements in one access", default=widest, choices=vectors),
                self.knob("unroll", (1, 2, 4), "Vectors for each thread", default=1 if widest > 2 else 4),
            ]
        )

    def solution(self, problem: Problem, device: Device, config: Config) -> Solution:
        form, knobs = form_of(problem), self.settings(config)
        vectors = form.batch * max(form.n // knobs["vector"], 1)
        return one_cuda_kernel(
            problem_source("cuda/pointwise.cu", "pointwise", problem, self.defines(config)),
            blocks=ceil_div(vectors, knobs["threads"] * knobs["unroll"]),
            threads=knobs["threads"],
        )
