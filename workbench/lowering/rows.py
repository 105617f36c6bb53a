"""The lowering of the row-wise operations, whose descriptors have both a prologue and an epilogue."""

from collections.abc import Sequence
from dataclasses import replace

from workbench.graph.problem import Problem
from workbench.lowering.descriptor import GemmDescriptor, Prologue, varying_loop
from workbench.lowering.indexing import Access, AffineExpr
from workbench.lowering.reduce import SumLowering, element_positions
from workbench.ops.base import Argument


class RowsLowering(SumLowering):
    def can_vary(self, problem: Problem) -> bool:
        gemm = self.descriptor(problem)
        return gemm.reduces_n and gemm.varying_axis == "m"

    def descriptor(self, problem: Problem) -> GemmDescriptor:
        elements, outputs = element_positions(problem), self.output_positions(problem)
        operand = str(problem.call.step.arguments[0])
        saved = tuple(
            (name, Access.of(f"out{index}", spec, elements))
            for index, (name, spec) in enumerate(problem.saved, 1)
        )
        prologue = Prologue(_inputs_of(problem, operand, elements), tuple(problem.prologue), operand, saved)
        # Kernels know the anchor's result as t0, so it swaps names with the problem's first step.
        names: dict[Argument, str] = {problem.anchor_result: "t0", "t0": problem.anchor_result}
        epilogue = tuple(
            (names.get(name, name), replace(step, arguments=tuple(names.get(a, a) for a in step.arguments)))
            for name, step in problem.steps_for(problem.result)
        )
        axes, reduces_n = self._sides(problem)
        return GemmDescriptor(
            axes,
            (),
            _inputs_of(problem, problem.result, outputs),
            Access.of("out", problem.output, outputs),
            epilogue,
            names.get(problem.result, problem.result),
            reduces_n=reduces_n,
            prologue=prologue,
            varying=varying_loop(problem, outputs),
        )


class NormLowering(RowsLowering):
    def output_positions(self, problem: Problem) -> list[AffineExpr]:
        return element_positions(problem)


def peeled(gemm: GemmDescriptor, vector: int) -> GemmDescriptor:
    """If rows start at unaligned addresses, has kernels take their first few elements one by one."""
    assert gemm.prologue
    along, contiguous = gemm.axes.n, [t for t in gemm.prologue.inputs if t.stride(gemm.axes.n) == 1]
    if not (gemm.reduces_n and contiguous and gemm.n >= 4 * vector):
        return gemm
    lead = max(contiguous, key=lambda tensor: tensor.uses(gemm.axes.m))
    if lead.alignment(along) >= vector or not all(tensor.is_plain(along) for tensor in gemm.tensors):
        return gemm
    return replace(gemm, peel=(lead.offset.without(along), vector))


def _inputs_of(problem: Problem, value: str, positions: Sequence[AffineExpr]) -> tuple[Access, ...]:
    used = {value, *(argument for _, step in problem.steps_for(value) for argument in step.arguments)}
    inputs = problem.fused_inputs.items()
    return tuple(Access.broadcast(name, spec, positions) for name, spec in inputs if name in used)
