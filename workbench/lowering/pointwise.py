"""The lowering of pointwise steps that stand alone."""

from dataclasses import replace

from workbench.graph.problem import Problem
from workbench.lowering.base import Lowering
from workbench.lowering.descriptor import Axes, GemmDescriptor
from workbench.lowering.indexing import AffineExpr, loops_over, plain_from


class PointwiseLowering(Lowering):
    def descriptor(self, problem: Problem) -> GemmDescriptor:
        """N takes the output's innermost axes, for as long as every tensor has one stride along them."""
        loops = loops_over(problem.output.shape)
        gemm = GemmDescriptor.with_epilogue(problem, Axes.of(), (), [AffineExpr.of(loop) for loop in loops])
        ordered = Axes.of(loops[axis] for axis in problem.output.order).batch
        cut = plain_from(ordered, [*gemm.epilogue_inputs, gemm.out])
        if ordered[:1] == (gemm.varying,):
            cut = max(cut, 1)  # only the batch can stop short
        return replace(gemm, axes=Axes.of(batch=ordered[:cut], n=ordered[cut:]))
