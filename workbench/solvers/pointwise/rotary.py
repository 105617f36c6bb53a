"""Rotary embedding on both engines: kernels/cuda/pointwise/rotary.cu and kernels/cpu/pointwise/rotary.c."""

from workbench.core.units import ceil_div
from workbench.engines.device import Device
from workbench.graph.problem import Problem
from workbench.lowering.indexing import VECTOR_BYTES
from workbench.lowering.registry import descriptor_of
from workbench.lowering.rotary import rotary_source
from workbench.solvers.base import ShippedSolver, Solution
from workbench.solvers.passes import one_c_kernel, one_cuda_kernel
from workbench.space.knobs import Config, covering
from workbench.space.space import Space

_SIZES = (1, 2, 4, 8)


class _RotarySolver(ShippedSolver):
    operations = ("rotary",)
    scope = "rotary embeddings"
    priority = 10


class CudaRotary(_RotarySolver):
    id = "cuda_rotary"
    engine = "cuda"

    def space(self, problem: Problem, device: Device) -> Space:
        gemm, (_, turned) = descriptor_of(problem), problem.attributes
        vectors = [size for size in _SIZES if turned // 2 % size == 0 and gemm.n % size == 0]
        widest = min(vectors[-1], VECTOR_BYTES // gemm.out.itemsize)
        # Sharing the angles saves loads, but a small problem needs every thread that it can get.
        threads, rows = problem.output.size // (2 * widest), covering(_SIZES, gemm.m)
        shared = max(count for count in rows[:3] if count == 1 or threads >= count * 1024 * device.sm_count)
        return Space(
            [
                self.knob("threads", (64, 128, 256, 512), "Threads in a block", default=128),
                self.knob("vector", vectors, "Elements in one access", default=widest),
                self.knob(
                    "rows", _SIZES, "Heads that share one load of the angles", default=shared, choices=rows
                ),
            ]
        )

    def solution(self, problem: Problem, device: Device, config: Config) -> Solution:
        gemm, knobs, (_, turned) = descriptor_of(problem), self.settings(config), problem.attributes
        threads = gemm.batch * ceil_div(gemm.m, knobs["rows"]) * (gemm.n - turned // 2) // knobs["vector"]
        defines = self.defines(config) | {"DEPENDENT_LAUNCH": 1}
        source = rotary_source("cuda/pointwise/rotary.cu", "rotary", problem, defines)
        return one_cuda_kernel(
            source, gemm, blocks=ceil_div(threads, knobs["threads"]), threads=knobs["threads"]
        )


class CpuRotary(_RotarySolver):
    id = "cpu_rotary"
    engine = "cpu"

    def space(self, problem: Problem, device: Device) -> Space:
        threads = sorted({1, max(device.threads // 2, 1), device.threads})
        return Space(
            [
                self.knob("rows", (16, 128, 1024), "Rows that a thread takes at a time", default=128),
                self.knob("threads", threads, "Threads that share the work", default=device.threads),
            ]
        )

    def solution(self, problem: Problem, device: Device, config: Config) -> Solution:
        source = rotary_source("cpu/pointwise/rotary.c", "rotary", problem, self.defines(config))
        return one_c_kernel(source, descriptor_of(problem))
