"""The lowerings of sums and batchnorms. One of M and N is reduced, and the other is kept."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from workbench.graph.problem import Problem
from workbench.lowering.base import Lowering
from workbench.lowering.descriptor import Axes, GemmDescriptor
from workbench.lowering.indexing import Access, AffineExpr, loops_over
from workbench.ops.batchnorm import batch_axes


class _Reduction(Lowering):
    @abstractmethod
    def reduced_axes(self, problem: Problem) -> Sequence[int]: ...

    def can_vary(self, problem: Problem) -> bool:
        return False

    def _sides(self, problem: Problem) -> tuple[Axes, bool]:
        """The axes, and whether N is reduced. N is the side along which the largest input is contiguous."""
        shape, axes = problem.fused_shape, self.reduced_axes(problem)
        loops, whole = loops_over(shape), (spec for spec in problem.inputs if spec.shape == shape)
        order = [a for a in next((spec.order for spec in whole), range(len(shape))) if shape[a] != 1]
        reduced, kept = [loops[a] for a in order if a in axes], [loops[a] for a in order if a not in axes]
        reduces_n = not order or order[-1] in axes
        return Axes.of(m=kept, n=reduced) if reduces_n else Axes.of(m=reduced, n=kept), reduces_n

    def _elementwise(self, problem: Problem) -> GemmDescriptor:
        sides, reduces_n = self._sides(problem)
        gemm = GemmDescriptor.with_epilogue(problem, sides, (), element_positions(problem))
        return replace(gemm, reduces_n=reduces_n)


class SumLowering(_Reduction):
    def reduced_axes(self, problem: Problem) -> Sequence[int]:
        return problem.attributes.axes

    def output_positions(self, problem: Problem) -> list[AffineExpr]:
        axes, keeps_dims = self.reduced_axes(problem), len(problem.output.shape) == len(problem.fused_shape)
        return [
            AffineExpr() if axis in axes else position
            for axis, position in enumerate(element_positions(problem))
            if keeps_dims or axis not in axes
        ]

    def descriptor(self, problem: Problem) -> GemmDescriptor:
        out = Access.of("out", problem.output, self.output_positions(problem))
        return replace(self._elementwise(problem), out=out)


class BatchnormLowering(_Reduction):
    def reduced_axes(self, problem: Problem) -> Sequence[int]:
        return batch_axes(problem.output)

    def descriptor(self, problem: Problem) -> GemmDescriptor:
        x, *parameters = problem.operands
        per_channel = [Access(f"x{index}", spec.dtype, ()) for index, spec in enumerate(parameters, 1)]
        per_channel += [Access(f"out{index}", "f32", ()) for index in range(1, len(problem.outputs))]
        operands = (Access.of("x0", x, element_positions(problem)),)
        return replace(self._elementwise(problem), operands=operands, per_channel=tuple(per_channel))


def element_positions(problem: Problem) -> list[AffineExpr]:
    return [AffineExpr.of(loop) for loop in loops_over(problem.fused_shape)]
