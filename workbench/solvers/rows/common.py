"""What the row-wise solvers share."""

from typing import Any, NamedTuple

from workbench.graph.problem import Problem
from workbench.lowering.codegen import spell_argument
from workbench.lowering.descriptor import GemmDescriptor
from workbench.lowering.registry import descriptor_of
from workbench.solvers.base import ShippedSolver


class RowKernel(NamedTuple):
    """An operation's file in both engines' `rows/` folders has the operation's name."""

    cuda_type: str  # the Statistics of rows.cuh that the CUDA file defines
    normalises: bool  # whether there is an output for each element, rather than one for each row
    instructions: int  # for each element on a GPU, without the fused steps
    statistics: int = 1  # the floats that describe a part of a row
    has_eps: bool = False


ROW_KERNELS = {
    "softmax": RowKernel("Softmax", normalises=True, instructions=12, statistics=2),
    "rms_norm": RowKernel("RmsNorm", normalises=True, instructions=5, has_eps=True),
    "layer_norm": RowKernel("LayerNorm", normalises=True, instructions=10, statistics=4, has_eps=True),
    "amax": RowKernel("Amax", normalises=False, instructions=2),
    "mean": RowKernel("Mean", normalises=False, instructions=2),
}


class RowsSolver(ShippedSolver):
    operations = tuple(ROW_KERNELS)
    scope = "softmax, rms_norm, layer_norm, amax and mean"
    priority = 10


def row_defines(problem: Problem) -> dict[str, Any]:
    """The defines that depend on no knob."""
    defines: dict[str, Any] = {"REDUCES_N": int(descriptor_of(problem).reduces_n)}
    if ROW_KERNELS[problem.operation].has_eps:
        defines["EPS"] = spell_argument(problem.attributes.eps)
    return defines


def count_rows(gemm: GemmDescriptor) -> int:
    return gemm.m if gemm.reduces_n else gemm.n
