"""The lowering of a matmul."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from workbench.graph.problem import Problem
from workbench.lowering.base import Lowering
from workbench.lowering.descriptor import Axes, GemmDescriptor
from workbench.lowering.indexing import Access, AffineExpr, LoopIndex, extent, loops_over, plain_from
from workbench.ops.matmul import MatmulAttributes, groups_of
from workbench.tensors.dtypes import PACKED
from workbench.tensors.specs import TensorSpec


class MatmulLowering(Lowering):
    def __init__(self, *, is_gated: bool = False) -> None:
        self._is_gated = is_gated

    def descriptor(self, problem: Problem) -> GemmDescriptor:
        *batch, m, n = loops_over(problem.output.shape)
        parameters = () if self._is_gated else problem.operands[2:]
        k, outer = _k_loops(problem, parameters), [AffineExpr.of(loop) for loop in batch]
        row, column = AffineExpr.of(m), AffineExpr.of(n)
        a = Access.broadcast("x0", problem.inputs[0], [*outer, row, AffineExpr.of(*k)])
        b = Access.broadcast("x1", problem.inputs[1], [*outer, AffineExpr.of(*k), column])
        if packed_b := PACKED.get(b.dtype):
            b = Access.broadcast(
                "x1", replace(problem.inputs[1], dtype="u8"), [*outer, AffineExpr.of(*k[:-1]), column]
            )
        gemm = GemmDescriptor.with_epilogue(problem, Axes.of(), (a, b), [*outer, row, column])

        def for_weights(name: Any) -> Any:
            if not isinstance(name, str):
                return name
            spec = problem.input(name)
            group = next(k[:cut] for cut in range(len(k)) if extent(k[:cut]) == groups_of(spec))
            return Access.broadcast(name, spec, [*outer, AffineExpr.of(*group), column])

        fpmath, scales, zeros, may_prepack = MatmulAttributes(*problem.attributes)
        gemm = replace(
            gemm,
            fpmath=fpmath,
            scales=for_weights(scales),
            zeros=for_weights(zeros),
            may_prepack=may_prepack,
            packed_b=packed_b,
        )
        if self._is_gated:
            second = replace(b, name="x2", start=problem.inputs[2].offset, twin_start=b.start)
            gemm = replace(gemm, operands=(a, replace(b, twin_start=second.start)), second_b=second)
        elif gemm.out.offset.step(m) == 1 and n.size > 1 and not (gemm.dequantises or may_prepack):
            gemm, m, n = replace(gemm, operands=(b, a), is_swapped=True), n, m
        # Batch axes along which B repeats, as with a linear layer's weights, are just more rows.
        rows = Axes.of([*batch, m]).batch
        cut = plain_from(rows, gemm.tensors)
        cut = len(rows) if gemm.operands[1].uses(rows[cut:]) else cut
        return replace(gemm, axes=Axes.of(rows[:cut], rows[cut:], [n], k))

    def tiled_loops(self, problem: Problem) -> tuple[int, int, int, int]:
        """Tiles refer to the user's own axes, before any are swapped or merged."""
        *batch, m, n = problem.output.shape
        return len(batch), m, n * (1 + self._is_gated), problem.reduction_length


def _k_loops(problem: Problem, parameters: Sequence[TensorSpec]) -> list[LoopIndex]:
    """K, split into nested loops at the boundaries of the groups of scales and zero points, and of bytes."""
    counts = [1, *sorted({groups_of(spec) for spec in parameters} - {1}), problem.reduction_length]
    loops = [LoopIndex(f"k{place}", count // fewer) for place, (fewer, count) in enumerate(pairwise(counts))]
    if problem.inputs[1].dtype in PACKED:
        loops[-1:] = [loops[-1]._replace(size=loops[-1].size // 2), LoopIndex("nibble", 2)]
    return loops
