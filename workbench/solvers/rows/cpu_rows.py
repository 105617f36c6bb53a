"""The row-wise operations on the CPU: kernels/cpu/rows/."""

from dataclasses import replace

from workbench.core.units import ceil_div
from workbench.engines.device import Device
from workbench.graph.problem import Problem
from workbench.lowering.codegen import specialised_source
from workbench.lowering.registry import descriptor_of
from workbench.solvers.base import Solution
from workbench.solvers.passes import one_c_kernel
from workbench.solvers.rows.common import ROW_KERNELS, RowsSolver, count_rows, row_defines
from workbench.space.knobs import Config
from workbench.space.space import Space

_ALIGNMENT = 64
# Sharing out fewer elements than this costs more than it saves.
_LEAST_SHARED = 1 << 15


class CpuRows(RowsSolver):
    id = "cpu_rows"
    engine = "cpu"
    workspace_knobs = ("block", "split")

    def space(self, problem: Problem, device: Device) -> Space:
        gemm, splits = descriptor_of(problem), sorted({1, device.threads, 4 * device.threads})
        slabs = gemm.m if gemm.reduces_n else ceil_div(gemm.n, 64)
        has_few_rows = slabs < 2 * device.threads and gemm.m * gemm.n >= _LEAST_SHARED
        return Space(
            [
                self.knob("block", (16, 64, 256), "Columns that are processed together", default=64),
                self.knob(
                    "split",
                    splits,
                    "Tasks that share a row",
                    default=device.threads if has_few_rows and slabs % device.threads else 1,
                    choices=splits if has_few_rows else splits[:1],
                ),
            ]
        )

    def solution(self, problem: Problem, device: Device, config: Config) -> Solution:
        gemm, knobs = descriptor_of(problem), self.settings(config)
        slab = 1 if gemm.reduces_n else min(knobs["block"], gemm.n)
        slabs, is_split = ceil_div(count_rows(gemm), slab), knobs["split"] > 1
        threads = device.threads if is_split else min(device.threads, slabs)
        totals = 16 * slab * slabs * knobs["split"] * is_split
        kept = 4 * problem.reduction_length * slab * (slabs if is_split else threads)
        defines = self.defines(config) | row_defines(problem) | {"THREADS": threads}
        source = specialised_source(f"cpu/rows/{problem.operation}.c", "rows", gemm, defines)
        workspace = _ALIGNMENT + totals + kept * ROW_KERNELS[problem.operation].normalises
        return replace(one_c_kernel(source, gemm), workspace_size=workspace)
