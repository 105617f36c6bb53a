"""The lowering of rotary embedding. N is a head's columns, and M is the rows that share their angles."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from workbench.engines.sources import KernelSource
from workbench.graph.problem import Problem
from workbench.lowering.base import Lowering
from workbench.lowering.codegen import specialised_source, spell
from workbench.lowering.descriptor import Axes, GemmDescriptor
from workbench.lowering.indexing import Access, AffineExpr, loops_over
from workbench.ops.rotary import table_shape


class RotaryLowering(Lowering):
    def descriptor(self, problem: Problem) -> GemmDescriptor:
        x, *tables = problem.operands
        loops = loops_over(x.shape)
        positions = [AffineExpr.of(loop) for loop in loops]
        cos, sin = (
            Access.broadcast(name, spec.reshaped(table_shape(x.shape, spec.shape)) or spec, positions)
            for name, spec in zip(("x1", "x2"), tables, strict=True)
        )
        rows = [loops[axis] for axis in problem.output.order if axis != len(loops) - 1]
        sharing = [loop for loop in rows if not cos.uses((loop,))]
        axes = Axes.of((loop for loop in rows if loop not in sharing), sharing, loops[-1:])
        gemm = GemmDescriptor.with_epilogue(problem, axes, (Access.of("x0", x, positions),), positions)
        return replace(gemm, per_channel=(cos, sin))


def rotary_source(path: str, entry: str, problem: Problem, defines: Mapping[str, Any]) -> KernelSource:
    """A kernel with the macros that kernels/common/rotary.h describes."""
    gemm, (interleaved, turned) = RotaryLowering().descriptor(problem), problem.attributes
    own = {"INTERLEAVED": int(interleaved), "ROTARY_DIM": turned, "TABLE_WIDTH": problem.inputs[1].shape[-1]}
    own["M_FIRST"] = int(gemm.out.stride(gemm.axes.m) < gemm.out.stride(gemm.axes.batch))
    for name, table in zip(("COS", "SIN"), gemm.per_channel, strict=True):
        own[f"Type{name.title()}"] = table.dtype
        own[f"{name}_OFFSET(batch, n)"] = spell(table.offset, gemm.axes)
        own[f"{name}_ALONG_N"] = f"{table.stride(gemm.axes.n)}, {table.alignment(gemm.axes.n)}"
    return specialised_source(path, entry, gemm, {**defines, **own})
