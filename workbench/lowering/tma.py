"""Plans the loads of Hopper's Tensor Memory Accelerator (TMA): the tensor maps, and the kernel's defines."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from workbench.core.units import round_up
from workbench.engines.cuda.tensor_map import Im2colMap, TensorMap
from workbench.lowering.codegen import spell
from workbench.lowering.descriptor import GemmDescriptor
from workbench.lowering.indexing import (
    VECTOR_BYTES,
    Access,
    AffineExpr,
    Coordinate,
    LoopIndex,
    LoopIndices,
    extent,
)

BOX_BYTES = 128  # the width of the swizzle
BOX = BOX_BYTES // 2  # in 16-bit elements, the only ones that can be gathered or MN-major
# The bits that an im2col map has for each corner and tap offset, by its number of spatial axes.
_IM2COL_BITS = {1: 16, 2: 8, 3: 5}
_LARGEST_STRIDE = 8


@dataclass(frozen=True)
class TmaLoadPlan:
    """The tensor maps and coordinates with which TMA loads a GEMM's operands.

    A line is the contiguous part of a convolution's channel axis: the channels of one tap, or of several
    taps that lie next to each other in memory. A box cannot span two lines, so each is padded to whole boxes.
    """

    gemm: GemmDescriptor
    line: LoopIndices

    @property
    def padded(self) -> GemmDescriptor:
        if self.line == self._channel_axis:  # with only one line, TMA's own zero fill pads it
            return self.gemm
        outer = self.line[0]
        size = round_up(outer.size, BOX // math.gcd(BOX, extent(self.line[1:])))
        return self.gemm.padded("n" if self.gemm.pixel_axis == "k" else "k", outer, size)

    def why_not(self) -> str | None:
        gemm = self.gemm
        for index, operand in enumerate(gemm.operands):
            if index == self._gathered:
                if reason := self._why_not_gathered(operand):
                    return reason
            elif not operand.is_plain(gemm.rows(index)) or not operand.is_plain(self._map_k(index)):
                return f"TMA cannot walk input {operand.name[1:]} with one stride along each axis"
            elif any(extent(a) > 1 and not operand.stride(a) for a in (gemm.rows(index), gemm.axes.k)):
                return f"input {operand.name[1:]} has a stride of 0, which TMA cannot take"
        sizes = (gemm.batch, gemm.m, gemm.n, gemm.k)
        return "TMA's coordinates are 32-bit" if max(sizes) > 2**30 else None

    def operand(
        self, index: int, rows: int, multicast_size: int
    ) -> tuple[TensorMap | Im2colMap, dict[str, Any]]:
        """An operand's map and defines. Each of `multicast_size` blocks loads a share of a tile of `rows`."""
        gemm, letter, is_k_major = self.gemm, "AB"[index], self.gemm.is_k_major(index)
        height = (rows if is_k_major else BOX) // multicast_size
        if index == self._gathered:
            return self._im2col_map(height), {
                f"{letter}_IM2COL(batch, {'mn'[index]}, k)": self._im2col_coordinates()
            }
        axes = (self._map_k(index), gemm.rows(index))
        tensor_map, outer_stride = tiled_map(
            gemm.operands[index], *(axes if is_k_major else axes[::-1]), (step_of(gemm), height)
        )
        line = gemm.k if self._map_k(index) == gemm.axes.k else self._padded_line
        return tensor_map, {f"{letter}_OUTER_STRIDE": outer_stride, f"{letter}_K_EXTENT": line}

    @property
    def _channel_axis(self) -> LoopIndices:
        return _channel_axis(self.gemm)

    @property
    def _padded_line(self) -> int:
        return _channel_extent(self.padded) // extent(self._channel_axis[: -len(self.line)])

    @property
    def _gathered(self) -> int | None:
        """The operand that needs im2col loads."""
        if self.gemm.pixel_axis is None:
            return None
        index = int(self.gemm.pixel_axis == "k")
        image = self.gemm.operands[index]
        return None if image.is_plain(self.gemm.rows(index)) and image.is_plain(self.gemm.axes.k) else index

    def _map_k(self, index: int) -> LoopIndices:
        """The part of K that a tiled map has as one axis."""
        k = self.gemm.axes.k
        is_whole = self.gemm.pixel_axis != "m" or self.padded.operands[index].is_plain(self.padded.axes.k)
        return k if is_whole else self.line

    @property
    def _image(self) -> Access:
        return self.gemm.operands[self.gemm.pixel_axis == "k"]

    @property
    def _pixel_axis(self) -> LoopIndices:
        return self.gemm.axes.k if self.gemm.pixel_axis == "k" else self.gemm.axes.m

    def _spatial(self) -> list[tuple[Coordinate, AffineExpr]]:
        """For each spatial axis, innermost first: the sliding window's corner, and a tap's offset from it."""
        axes = []
        for position, size, pitch in reversed(self._image.coordinates[2:]):
            in_line = position.high - position.without(self.line).high
            tap = position.without((*self._pixel_axis, *self.line)) + -position.start
            axes.append((Coordinate(position.without(self._channel_axis), size - in_line, pitch), tap))
        return axes

    def _why_not_gathered(self, image: Access) -> str | None:
        pitches = [each.pitch for axis, each in enumerate(image.coordinates) if axis != 1]
        if image.coordinates[1].pitch != 1 or any(pitch % 8 for pitch in pitches):
            return "TMA gathers only pixels whose channels are last, and multiples of 16 bytes"
        if image.uses(self.gemm.axes.batch) and extent(self.line) % BOX:
            return f"a group's channels must be a multiple of {BOX}"
        layout = self._im2col_map(BOX)
        limit = 1 << _IM2COL_BITS[len(layout.lower)]
        corners_fit = all(-limit // 2 <= corner < limit // 2 for corner in layout.lower + layout.upper)
        if (
            not corners_fit
            or max(layout.steps) > _LARGEST_STRIDE
            or any(t.high >= limit for _, t in self._spatial())
        ):
            return "the stride, padding or dilation is too large for TMA"
        return None

    def _im2col_map(self, pixels: int) -> Im2colMap:
        image, channel, corners = *self._image.coordinates[:2], [corner for corner, _ in self._spatial()]
        return Im2colMap(
            sizes=(max(channel.size, extent(self.line)), *(each.size for each in (*corners, image))),
            # An axis of one element has no stride of its own, but the driver wants a legal one.
            strides=tuple(each.pitch or 8 for each in (*corners, image)),
            box=(BOX, pixels),
            lower=tuple(each.position.start for each in corners),
            upper=tuple(each.position.high - (each.size - 1) for each in corners),
            steps=tuple(max((step for _, step in each.position.steps), default=1) for each in corners),
        )

    def _im2col_coordinates(self) -> str:
        """The `Im2colCoordinates` of hopper.cuh, as a C++ expression.

        A tile may reach past the end of an axis. There the taps wrap round, so that their offsets stay legal,
        and the image number keeps counting, so that TMA fills those rows with zeros.
        """
        pixel_axis, channel_axis = ("k", "n") if self.gemm.pixel_axis == "k" else ("m", "k")
        more_images, more_taps = LoopIndex("more_images", 2), LoopIndex("more_taps", 2)
        axes = self.padded.axes
        axes = axes._replace(
            **{
                pixel_axis: (more_images, *getattr(axes, pixel_axis)),
                channel_axis: (more_taps, *getattr(axes, channel_axis)),
            }
        )
        image, channel = self._image.coordinates[:2]
        wrap = f" % {self._padded_line}" * (self.line != self._channel_axis)
        first_channel = (
            f"int({spell(channel.position.without(self.line), axes)} + (Count)({channel_axis}){wrap})"
        )
        first_image = spell(image.position + AffineExpr.of(more_images) * image.size, axes)
        corners = ", ".join(f"int{spell(corner.position, axes)}" for corner, _ in self._spatial())
        taps = ", ".join(f"(unsigned short){spell(tap, axes)}" for _, tap in self._spatial())
        members = f"{first_channel}, {{{corners}}}, int{first_image}, {{{taps}}}"
        return f"Im2colCoordinates<{len(self._spatial())}>{{{members}}}"


@lru_cache(maxsize=256)
def tma_load_plan(gemm: GemmDescriptor) -> TmaLoadPlan:
    """The plan whose lines take the fewest boxes. The operands must be made of aligned 16-byte vectors."""
    axis = _channel_axis(gemm)
    readers = gemm.operands[gemm.pixel_axis == "k" :]
    lines = [axis[cut:] for cut in range(len(axis)) if all(each.is_plain(axis[cut:]) for each in readers)]
    plans = [TmaLoadPlan(gemm, line) for line in lines or [axis]]
    return min(
        plans, key=lambda plan: (plan.why_not() is not None, round_up(_channel_extent(plan.padded), BOX))
    )


def step_of(gemm: GemmDescriptor) -> int:
    return BOX_BYTES // gemm.operands[0].itemsize


def tiled_map(
    tensor: Access, inner: LoopIndices, outer: LoopIndices, box: tuple[int, int]
) -> tuple[TensorMap, int]:
    """A tensor map of three axes, and the stride of its third.

    The third axis stands for all the loops outside `inner` and `outer`. Its stride is the greatest common
    divisor of theirs, so that every offset is a whole number of steps along it.
    """
    rest = tensor.offset.without((*inner, *outer))
    unit = math.gcd(rest.start, *(step for _, step in rest.steps))
    pitch = tensor.stride(outer) or round_up(extent(inner), VECTOR_BYTES // tensor.itemsize)
    sizes = (extent(inner), extent(outer), max(rest.high, 0) // (unit or 1) + 1)
    return TensorMap(
        sizes, (pitch, unit or pitch * extent(outer)), (*box, 1), itemsize=tensor.itemsize
    ), unit or 1


def with_rows(tensor_map: TensorMap, rows: int, gemm: GemmDescriptor) -> TensorMap:
    """A map of a K-major A, or of the output, for a call that has this many of M's rows."""
    if rows == gemm.m:
        return tensor_map
    sizes = list(tensor_map.sizes)
    if isinstance(tensor_map, Im2colMap):
        sizes[-1] = rows // gemm.multiple_of("m")
    else:
        sizes[1] = rows
    return replace(tensor_map, sizes=tuple(sizes))


def _channel_axis(gemm: GemmDescriptor) -> LoopIndices:
    return gemm.axes.n if gemm.pixel_axis == "k" else gemm.axes.k


def _channel_extent(gemm: GemmDescriptor) -> int:
    return extent(_channel_axis(gemm))
