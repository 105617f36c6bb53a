"""The implicit-GEMM descriptor: BATCH matrices of M by N, each element a sum over K, and their addresses."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from workbench.graph.problem import Problem
from workbench.lowering.indexing import (
    LINE_BYTES,
    Access,
    AffineExpr,
    Coordinate,
    LoopIndex,
    LoopIndices,
    extent,
)
from workbench.ops.base import Step


class Axes(NamedTuple):
    batch: LoopIndices
    m: LoopIndices
    n: LoopIndices
    k: LoopIndices

    @staticmethod
    def of(
        batch: Iterable[LoopIndex] = (),
        m: Iterable[LoopIndex] = (),
        n: Iterable[LoopIndex] = (),
        k: Iterable[LoopIndex] = (),
    ) -> "Axes":
        return Axes(*(tuple(loop for loop in axis if loop.size != 1) for axis in (batch, m, n, k)))


class Prologue(NamedTuple):
    """The steps before an anchor that has an epilogue too."""

    inputs: tuple[Access, ...]
    steps: tuple[tuple[str, Step], ...]
    result: str
    saved: tuple[tuple[str, Access], ...]  # the values that it stores, by name


@dataclass(frozen=True)
class GemmDescriptor:
    """A problem as kernels see it. A pointwise problem has M = 1, and its rows are the batch."""

    axes: Axes
    operands: tuple[Access, ...]  # A and B of a contraction; other anchors have at most A
    epilogue_inputs: tuple[Access, ...]
    out: Access
    epilogue: tuple[tuple[str, Step], ...] = ()  # a reduction's kernel may run these steps as its prologue
    result: str = "t0"  # the epilogue's value; t0 is the anchor's
    # Tensors that a kernel indexes itself: a batchnorm's parameters and statistics, or rotary's angles.
    per_channel: tuple[Access, ...] = ()
    # Kernels want N contiguous in the output, so a column-major product is computed as its transpose.
    is_swapped: bool = False
    # The axis that runs over an image's pixels: m if the image is A, and k if it is B. None for a matmul.
    pixel_axis: str | None = None
    splits: int = 1  # K is cut into this many parts, and the batch's outermost loop counts them
    accumulator: str = "f32"
    arithmetic: str = "f32"  # the epilogue's dtype
    fpmath: str | None = None  # as in `MatmulAttributes`
    # B stands for (B - zeros) * scales.
    scales: Access | None = None
    zeros: Access | float = 0.0
    may_prepack: bool = False
    # s4 or u4, if B is bytes that each hold two such values. K's innermost loop then chooses between them.
    packed_b: str | None = None
    # A gated matmul multiplies A by this too. It differs from B only in where it lies.
    second_b: Access | None = None
    combine: str = "PRODUCTS"  # how the direct kernels combine the terms along K
    reduces_n: bool = False  # whether a reduction sums along N and keeps M, rather than the reverse
    prologue: Prologue | None = None
    # Where one tensor's rows start, and a number of elements. Vectors along N start at its multiples there.
    peel: tuple[AffineExpr, int] | None = None
    varying: LoopIndex | None = None  # the loop over `Problem.varying_axis`

    @staticmethod
    def with_epilogue(
        problem: Problem, axes: Axes, operands: Sequence[Access], positions: Sequence[AffineExpr]
    ) -> "GemmDescriptor":
        """With the problem's fused steps, whose inputs and output are indexed by `positions`."""
        epilogue_inputs = tuple(
            Access.broadcast(name, spec, positions) for name, spec in problem.fused_inputs.items()
        )
        out = Access.of("out", problem.output, positions)
        dtypes: dict[str, Any] = {"accumulator": problem.accumulator, "arithmetic": problem.arithmetic}
        steps, varying = tuple(problem.fused_steps), varying_loop(problem, positions)
        return GemmDescriptor(
            axes, tuple(operands), epilogue_inputs, out, steps, problem.result, varying=varying, **dtypes
        )

    @property
    def varying_axis(self) -> str | None:
        """Kernels can stop short along the batch or M, if the varying loop is outermost there."""
        return next(
            (axis for axis in ("batch", "m") if getattr(self.axes, axis)[:1] == (self.varying,)), None
        )

    def multiple_of(self, axis: str) -> int:
        """A number that divides the axis's length in every call."""
        return extent(getattr(self.axes, axis)[axis == self.varying_axis :])

    def actual(self, axis: str, size: int | None) -> int:
        """The axis's length in a call in which the varying loop has this size. None is its capacity."""
        is_shorter = size is not None and axis == self.varying_axis
        return (size or 0) * self.multiple_of(axis) if is_shorter else getattr(self, axis)

    @property
    def dequantises(self) -> bool:
        return bool(self.scales or self.zeros or self.packed_b)

    @property
    def b_values(self) -> str:
        """The dtype of B's values, however they are stored."""
        return self.packed_b or self.operands[1].dtype

    @property
    def factors(self) -> tuple[Access, ...]:
        """The operands, and any second B."""
        return (*self.operands, self.second_b) if self.second_b else self.operands

    @property
    def b_count(self) -> int:
        return 2 if self.second_b else 1

    @property
    def b_columns(self) -> int:
        """The columns that are multiplied, which a tile's `block_n` counts."""
        return self.b_count * self.n

    @property
    def sums_over_pixels(self) -> bool:
        return self.pixel_axis == "k"

    @property
    def quantisation(self) -> tuple[Access, ...]:
        return tuple(each for each in (self.zeros, self.scales) if isinstance(each, Access))

    @property
    def batch(self) -> int:
        return extent(self.axes.batch)

    @property
    def m(self) -> int:
        return extent(self.axes.m)

    @property
    def n(self) -> int:
        return extent(self.axes.n)

    @property
    def k(self) -> int:
        return extent(self.axes.k)

    @property
    def tensors(self) -> list[Access]:
        """In the order of the kernel's `Tensors` struct: inputs, then outputs."""
        every = (*self.factors, *self.quantisation, *self.epilogue_inputs, self.out, *self.per_channel)
        if self.prologue:
            read = {tensor.name for tensor in every}
            every += tuple(tensor for tensor in self.prologue.inputs if tensor.name not in read)
            every += tuple(tensor for _, tensor in self.prologue.saved)
        return sorted(
            every, key=lambda tensor: (tensor.name.startswith("out"), len(tensor.name), tensor.name)
        )

    def oriented(self, pair: tuple[int, int]) -> tuple[int, int]:
        """Turns sizes for the user's M and N into the kernel's, or back."""
        return (pair[1], pair[0]) if self.is_swapped else pair

    def alignment_along_n(self, tensor: Access) -> int:
        """After peeling, a tensor is aligned as far as its rows keep in step with those that were peeled."""
        if self.peel is None:
            return tensor.alignment(self.axes.n)
        row_start, vector = self.peel
        shift = tensor.offset.without(self.axes.n) + row_start * -1
        return math.gcd(vector, shift.start, *(step for _, step in shift.steps))

    def is_k_major(self, operand: int) -> bool:
        return self.operands[operand].stride(self.axes.k) == 1

    def rows(self, operand: int) -> LoopIndices:
        return (self.axes.m, self.axes.n)[operand]

    def lines(self, operand: int) -> LoopIndices:
        """Which way an operand is read: along k if that is contiguous, else along its rows."""
        return self.axes.k if self.is_k_major(operand) else self.rows(operand)

    def straddles(self, operand: int, nbytes: int = LINE_BYTES) -> bool:
        """Whether a matrix's rows are misaligned to cache lines or sectors, so that reads fetch more."""
        tensor, along = self.operands[operand], self.lines(operand)
        pitch = tensor.stride(self.rows(operand) if self.is_k_major(operand) else self.axes.k)
        is_long = extent(along) * tensor.itemsize > LINE_BYTES
        return self.pixel_axis is None and is_long and pitch * tensor.itemsize % nbytes > 0

    def padded(self, axis: str, loop: LoopIndex, size: int) -> "GemmDescriptor":
        """With one loop of m, n or k extended to `size`. The added positions are out of bounds."""
        if size == loop.size:
            return self
        longer, loops = loop._replace(size=size), getattr(self.axes, axis)
        limit = Coordinate(AffineExpr.of(longer), loop.size)

        def widen(tensor: Any, is_along: bool) -> Any:
            if not is_along or not isinstance(tensor, Access):
                return tensor
            renamed = (c._replace(position=c.position.renamed(loop, longer)) for c in tensor.coordinates)
            return replace(tensor, coordinates=(*renamed, limit))

        placed = tuple(longer if each == loop else each for each in loops) if loop in loops else (longer,)
        return replace(
            self,
            axes=self.axes._replace(**{axis: placed}),
            operands=tuple(map(widen, self.operands, (axis != "n", axis != "m"))),
            epilogue_inputs=tuple(widen(tensor, axis != "k") for tensor in self.epilogue_inputs),
            out=widen(self.out, axis != "k"),
            second_b=widen(self.second_b, axis != "m"),
            scales=widen(self.scales, axis != "m"),
            zeros=widen(self.zeros, axis != "m"),
        )

    def split(self, count: int, scratch_at: int) -> tuple["GemmDescriptor", "GemmDescriptor"]:
        """Split-K: one descriptor writes `count` partial sums, and one adds them and runs the epilogue."""
        part, (batch, m, n, _) = LoopIndex("split", count), self.axes
        partials = Access.dense("out", self.accumulator, (part, *batch, *m, *n), scratch_at)
        axes = self.axes._replace(batch=(part, *batch))
        first = replace(
            self, axes=axes, epilogue_inputs=(), out=partials, epilogue=(), result="t0", splits=count
        )
        summed = (replace(partials, name="partials"),)
        second = replace(self, axes=Axes(batch, m, n, (part,)), operands=summed, pixel_axis=None)
        return first, replace(second, scales=None, zeros=0.0, packed_b=None, combine="SUM")


def varying_loop(problem: Problem, positions: Sequence[AffineExpr]) -> LoopIndex | None:
    """`positions` index the output."""
    if problem.varying_axis is None:
        return None
    ((loop, _),) = positions[problem.varying_axis].steps
    return loop
