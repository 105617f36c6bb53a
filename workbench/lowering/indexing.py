"""Where a kernel finds a tensor's elements: affine expressions of loop indices, with bounds checks."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from workbench.tensors.dtypes import itemsize
from workbench.tensors.specs import TensorSpec, merge_axes

# Kernels move up to 16 bytes at a time.
VECTOR_BYTES = 16
MAX_VECTOR_WIDTH = VECTOR_BYTES // 2  # of 16-bit elements
LINE_BYTES = 128  # of a GPU's caches
SECTOR_BYTES = 32  # the least that a GPU reads from memory


class LoopIndex(NamedTuple):
    """One loop of a nest. A kernel's axis, such as M, is several of these flattened into one index."""

    name: str
    size: int


LoopIndices = tuple[LoopIndex, ...]


def extent(loops: Iterable[LoopIndex]) -> int:
    return math.prod(loop.size for loop in loops)


@dataclass(frozen=True)
class AffineExpr:
    """`start`, plus each loop index times its step."""

    start: int = 0
    steps: tuple[tuple[LoopIndex, int], ...] = ()

    @staticmethod
    def of(*loops: LoopIndex) -> "AffineExpr":
        """The flattened index of these loops, which are given outermost first."""
        weights = ((loop, extent(loops[place + 1 :])) for place, loop in enumerate(loops))
        return AffineExpr(0, tuple((loop, weight) for loop, weight in weights if loop.size > 1))

    def __add__(self, other: "AffineExpr | int") -> "AffineExpr":
        if isinstance(other, int):
            return AffineExpr(self.start + other, self.steps)
        steps = dict(self.steps)
        for loop, step in other.steps:
            steps[loop] = steps.get(loop, 0) + step
        return AffineExpr(self.start + other.start, tuple(item for item in steps.items() if item[1]))

    def __mul__(self, factor: int) -> "AffineExpr":
        return AffineExpr(self.start * factor, tuple((d, step * factor) for d, step in self.steps if factor))

    def step(self, loop: LoopIndex) -> int:
        return dict(self.steps).get(loop, 0)

    def uses(self, loops: Iterable[LoopIndex]) -> bool:
        return any(self.step(loop) for loop in loops)

    def without(self, loops: Sequence[LoopIndex]) -> "AffineExpr":
        return AffineExpr(self.start, tuple(item for item in self.steps if item[0] not in loops))

    def renamed(self, old: LoopIndex, new: LoopIndex) -> "AffineExpr":
        return AffineExpr(self.start, tuple((new if d == old else d, step) for d, step in self.steps))

    @property
    def low(self) -> int:
        return self.start + sum(min(step, 0) * (loop.size - 1) for loop, step in self.steps)

    @property
    def high(self) -> int:
        return self.start + sum(max(step, 0) * (loop.size - 1) for loop, step in self.steps)


class Coordinate(NamedTuple):
    """A position along one axis of a tensor. Outside [0, size), a read gives 0 and a write is dropped."""

    position: AffineExpr
    size: int
    pitch: int = 0  # elements from one position to the next

    @property
    def may_leave(self) -> bool:
        return self.size > 0 and (self.position.low < 0 or self.position.high >= self.size)


@dataclass(frozen=True)
class Access:
    """`name` is x0, x1... for a problem's inputs, and out, out1... for its outputs."""

    name: str
    dtype: str
    coordinates: tuple[Coordinate, ...]
    scratch_at: int | None = None  # set if it lies in the workspace instead: its offset in bytes
    start: int = 0  # the elements between its pointer and its first element
    # The start of a tensor that kernels address through this one's offsets, and whose alignment thus counts.
    twin_start: int = 0

    @staticmethod
    def of(
        name: str, spec: TensorSpec, positions: Sequence[AffineExpr], scratch_at: int | None = None
    ) -> "Access":
        pitches = spec.broadcast_strides(spec.shape)
        coordinates = tuple(map(Coordinate, positions, spec.shape, pitches))
        return Access(name, spec.dtype, coordinates, scratch_at, spec.offset)

    @staticmethod
    def broadcast(name: str, spec: TensorSpec, positions: Sequence[AffineExpr]) -> "Access":
        own = positions[len(positions) - len(spec.shape) :]
        return Access.of(
            name, spec, [p if size > 1 else AffineExpr() for p, size in zip(own, spec.shape, strict=True)]
        )

    @staticmethod
    def dense(name: str, dtype: str, loops: LoopIndices, scratch_at: int) -> "Access":
        return Access(name, dtype, (Coordinate(AffineExpr.of(*loops), extent(loops), 1),), scratch_at)

    @property
    def itemsize(self) -> int:
        return itemsize(self.dtype)

    def with_loop_split(self, whole: LoopIndex, high: LoopIndex, low: LoopIndex) -> "Access":
        def cut(position: AffineExpr) -> AffineExpr:
            return position.without([whole]) + AffineExpr.of(high, low) * position.step(whole)

        return replace(
            self, coordinates=tuple(c._replace(position=cut(c.position)) for c in self.coordinates)
        )

    def at(self, loop: LoopIndex, index: int) -> "Access":
        """With one loop held at an index."""
        held = (
            c._replace(position=c.position.without([loop]) + c.position.step(loop) * index)
            for c in self.coordinates
        )
        return replace(self, coordinates=tuple(held))

    @cached_property
    def offset(self) -> AffineExpr:
        return sum((each.position * each.pitch for each in self.coordinates), AffineExpr(self.start))

    @cached_property
    def limits(self) -> tuple[Coordinate, ...]:
        """The coordinates that a kernel has to check."""
        return tuple(each for each in self.coordinates if each.may_leave)

    def uses(self, loops: LoopIndices) -> bool:
        return any(each.position.uses(loops) for each in self.coordinates)

    def stride(self, axis: LoopIndices) -> int:
        """The stride along the axis's innermost loop. It is 0 if the tensor does not vary along that loop."""
        return self.offset.step(axis[-1]) if axis else 0

    def is_plain(self, axis: LoopIndices) -> bool:
        """Whether the whole axis has one stride, and needs no bounds check."""
        return len(self._contiguous_extents(axis)) <= 1 and not any(
            c.position.uses(axis) for c in self.limits
        )

    def contiguous_extent(self, axis: LoopIndices) -> int:
        """How many consecutive positions of an axis are one constant stride apart."""
        return self._contiguous_extents(axis)[-1][0] if self._contiguous_extents(axis) else 1

    def vector_width(self, axis: LoopIndices) -> int:
        """The widest aligned vector, up to 16, that has one stride and is wholly in or out of bounds."""
        if self.is_plain(axis):
            return VECTOR_BYTES
        inner, width = self._inner_loops(axis), math.gcd(VECTOR_BYTES, self.contiguous_extent(axis))
        for position, size, _ in self.limits:
            if position.uses(inner):
                others = (step for _, step in position.without(inner).steps)
                width = math.gcd(width, size, position.start, *others) if position.step(axis[-1]) == 1 else 1
        return width

    def alignment(self, axis: LoopIndices) -> int:
        """The power of two, up to 16, that divides the offset of every contiguous extent along an axis."""
        others = self.offset.without(self._inner_loops(axis))
        return math.gcd(VECTOR_BYTES, others.start, self.twin_start, *(step for _, step in others.steps))

    def is_vectorisable(self, axis: LoopIndices, nbytes: int = VECTOR_BYTES) -> bool:
        """Whether it is contiguous along an axis, and made of aligned vectors of this many bytes."""
        width = max(nbytes // self.itemsize, 1)
        return (
            self.stride(axis) == 1
            and math.gcd(extent(axis), self.vector_width(axis), self.alignment(axis)) % width == 0
        )

    def _contiguous_extents(self, axis: LoopIndices) -> list[tuple[int, tuple[int, ...]]]:
        exprs = [self.offset, *(each.position for each in self.limits)]
        steps = [[expr.step(loop) for loop in axis] for expr in exprs]
        return merge_axes([loop.size for loop in axis], steps) if extent(axis) else []

    def _inner_loops(self, axis: LoopIndices) -> LoopIndices:
        length = self.contiguous_extent(axis)
        return next(axis[place:] for place in range(len(axis) + 1) if extent(axis[place:]) <= length)


def loops_over(shape: Sequence[int]) -> list[LoopIndex]:
    return [LoopIndex(f"axis{axis}", size) for axis, size in enumerate(shape)]


def plain_from(loops: LoopIndices, tensors: Sequence[Access]) -> int:
    """The first position from which the remaining loops are plain in every tensor."""
    return next(cut for cut in range(len(loops) + 1) if all(t.is_plain(loops[cut:]) for t in tensors))
