"""Copies of a convolution's operands, in the workspace, with which it stays a convolution but runs faster."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from workbench.core.units import ceil_div, round_up
from workbench.graph.problem import Problem
from workbench.lowering.descriptor import GemmDescriptor
from workbench.lowering.indexing import (
    MAX_VECTOR_WIDTH,
    SECTOR_BYTES,
    Access,
    AffineExpr,
    Coordinate,
    LoopIndex,
    LoopIndices,
    extent,
)
from workbench.lowering.packing import ALIGNMENT, Packed, copy_of
from workbench.lowering.sliding import LoopNest
from workbench.lowering.tma import BOX
from workbench.ops.conv import Convolution
from workbench.ops.windows import Window
from workbench.tensors.specs import TensorSpec, parse_layout

# With fewer channels than this, most of a tensor core's K step is empty unless taps are merged into it.
_FEW_CHANNELS = 32
_SECTOR = SECTOR_BYTES // 2  # in 16-bit elements


def channels_last(problem: Problem, direction: type[LoopNest], members: int = 1) -> Packed | None:
    """The same convolution over copies of its operands, with channels last and padded to whole vectors.

    Each run of `members` groups becomes one. Operands that already suit are not copied. The result is None
    if groups would need padding between them.
    """
    conv = Convolution.of(problem.call)
    form = _MergedGroups(conv, members) if members > 1 else _Blocks(conv) if _Blocks.suits(conv) else None
    inner = _with_padded_channels(form.convolution if form else conv, direction)
    if conv.groups > 1 and inner.w.shape[:2] != (conv.w.shape[0], members * conv.channels):
        return None
    specs, scratch, copies, nbytes = {}, {}, [], 0
    for name, role in direction.inputs:
        source, shape = getattr(conv, role), getattr(inner, role).shape
        own_form = form if form and role in form.roles else None
        is_reshaped = own_form is not None or shape != source.shape
        target = TensorSpec(shape, source.dtype, parse_layout("axb", len(shape)))
        if role == "w" and not direction.pads_channels:
            target = _for_data_gradient(target, is_reshaped or not source.has_strides(target.strides))
        specs[role] = target
        if is_reshaped or not source.has_strides(target.strides):
            scratch[role] = nbytes
            copy = _relaid(name, source, target, nbytes, role, own_form)
            has_varying_images = problem.varying_axis is not None and role != "w"
            copies.append(replace(copy, varying=copy.axes.batch[0]) if has_varying_images else copy)
            nbytes += round_up(target.nbytes, ALIGNMENT)
    inner = inner._replace(**specs)  # type: ignore[arg-type]
    nest = direction(inner, form.channels if form else ())
    if not form or nest.result not in form.roles:
        return Packed(nest.descriptor(problem, scratch), tuple(copies), nbytes)
    gemm = nest.descriptor(problem, scratch, form.unpacked(nest.result, nest.positions[nest.result]))
    return Packed(replace(gemm, out=form.masked(gemm.out, nest.filter)), tuple(copies), nbytes)


class _Form(ABC):
    """Another convolution with the same result, in which the tensors of `roles` are arranged differently."""

    roles: tuple[str, ...]
    convolution: Convolution
    channels: LoopIndices  # of one of its groups; the last counts the original's channels

    @abstractmethod
    def unpacked(self, role: str, positions: Sequence[AffineExpr]) -> list[AffineExpr]:
        """Where an element of this form lies in the original."""

    def masked(self, original: Access, filters: LoopIndex) -> Access:
        """With the elements that the original lacks out of bounds. `filters` counts those of one group."""
        return original


class _MergedGroups(_Form):
    """Several narrow groups become one that fills a tile, with block-diagonal filters."""

    roles = ("w",)

    def __init__(self, conv: Convolution, members: int) -> None:
        self.channels = (LoopIndex("member", members), LoopIndex("channel", conv.channels))
        shape = (conv.w.shape[0], extent(self.channels), *conv.w.shape[2:])
        self.convolution = conv._replace(w=replace(conv.w, shape=shape), groups=conv.groups // members)
        self._filters = conv.filters

    def unpacked(self, role: str, positions: Sequence[AffineExpr]) -> list[AffineExpr]:
        return [positions[0], AffineExpr.of(self.channels[-1]), *positions[2:]]

    def masked(self, original: Access, filters: LoopIndex) -> Access:
        in_member = AffineExpr.of(filters) + AffineExpr.of(self.channels[0]) * -self._filters
        return replace(original, coordinates=(*original.coordinates, Coordinate(in_member, self._filters)))


class _Blocks(_Form):
    """Space to depth: each block of stride by stride pixels becomes the channels of one, padding included.

    What is left has stride 1 and no padding, so a row of taps is one contiguous line.
    """

    roles = ("x", "w")

    def __init__(self, conv: Convolution) -> None:
        x, w, y, self.windows, _ = conv
        self.phases = tuple(
            LoopIndex(f"phase{axis}", each.stride) for axis, each in enumerate(self.windows, 2)
        )
        whole = MAX_VECTOR_WIDTH // math.gcd(MAX_VECTOR_WIDTH, extent(self.phases))
        self.channels = (*self.phases, LoopIndex("channel", round_up(x.shape[1], whole)))
        taps = [ceil_div(each.taps, each.stride) for each in self.windows]
        sizes = [outputs + count - 1 for outputs, count in zip(y.shape[2:], taps, strict=True)]
        depth, filters = extent(self.channels), round_up(w.shape[0], MAX_VECTOR_WIDTH)
        self.convolution = Convolution(
            replace(x, shape=(x.shape[0], depth, *sizes)),
            replace(w, shape=(filters, depth, *taps)),
            replace(y, shape=(y.shape[0], filters, *y.shape[2:])),
            tuple(Window(count, 1, 1, 0, 0) for count in taps),
            1,
        )

    @staticmethod
    def suits(conv: Convolution) -> bool:
        x, w, y, windows, groups = conv
        # The blocks must cover the image, since its gradient is written through them.
        covers = all(
            each.dilation == 1
            and each.stride <= each.taps
            and (outputs + ceil_div(each.taps, each.stride) - 1) * each.stride >= each.before + size
            for each, size, outputs in zip(windows, x.shape[2:], y.shape[2:], strict=True)
        )
        return covers and groups == 1 and x.shape[1] < _FEW_CHANNELS and math.prod(w.shape[2:]) > 1

    def unpacked(self, role: str, positions: Sequence[AffineExpr]) -> list[AffineExpr]:
        spatial = [
            position * window.stride + AffineExpr.of(phase) + (-window.before if role == "x" else 0)
            for position, window, phase in zip(positions[2:], self.windows, self.phases, strict=True)
        ]
        return [positions[0], AffineExpr.of(self.channels[-1]), *spatial]


def _with_padded_channels(conv: Convolution, direction: type[LoopNest]) -> Convolution:
    x, w, y, _, groups = conv
    channels = round_up(conv.channels, MAX_VECTOR_WIDTH if direction.pads_channels else 1)
    filters = round_up(conv.filters, MAX_VECTOR_WIDTH if direction.pads_filters else 1) * groups
    return conv._replace(
        x=replace(x, shape=(x.shape[0], channels * groups, *x.shape[2:])),
        w=replace(w, shape=(filters, channels, *w.shape[2:])),
        y=replace(y, shape=(y.shape[0], filters, *y.shape[2:])),
    )


def _for_data_gradient(w: TensorSpec, is_copied: bool) -> TensorSpec:
    """That GEMM sums over the filters, so with those innermost its tiles can have any number of channels.

    With the channels innermost, they must be whole vectors, and wgmma takes them a whole box at a time.
    """
    channels = w.shape[1]
    by_filter = channels % MAX_VECTOR_WIDTH or (is_copied and channels < BOX)
    return TensorSpec(w.shape, w.dtype, parse_layout("xa", len(w.shape))) if by_filter else w


def _relaid(
    name: str, source: TensorSpec, target: TensorSpec, at: int, role: str, form: _Form | None
) -> GemmDescriptor:
    parts: list[LoopIndices] = [(LoopIndex(f"axis{axis}", size),) for axis, size in enumerate(target.shape)]
    first, *middle, last = target.order
    ahead: LoopIndices = ()
    if form:
        parts[1] = form.channels
        if (groups := form.convolution.groups) > 1:
            parts[0] = (LoopIndex("group", groups), LoopIndex("filter", form.convolution.filters))
    elif source.strides[last] != 1 and target.shape[last] % _SECTOR == 0:
        # To coalesce a transposing copy, a warp takes one sector of channels from many adjacent pixels.
        ahead = (LoopIndex("sector", target.shape[last] // _SECTOR),)
        parts[last] = (*ahead, LoopIndex("within", _SECTOR))
    positions = [AffineExpr.of(*loops) for loops in parts]
    read = Access.of(name, source, form.unpacked(role, positions) if form else positions)
    read = form.masked(read, parts[0][-1]) if form else read
    outer = (*parts[first], *ahead, *(loop for axis in middle for loop in parts[axis]))
    return copy_of(read, Access.of("out", target, positions, at), outer, parts[last][len(ahead) :])
