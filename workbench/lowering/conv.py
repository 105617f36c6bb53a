"""The lowering of a convolution in any direction."""

from dataclasses import replace

from workbench.graph.problem import Problem
from workbench.lowering.base import Lowering
from workbench.lowering.descriptor import Axes, GemmDescriptor
from workbench.lowering.image_packing import channels_last
from workbench.lowering.packing import Packed
from workbench.lowering.sliding import LoopNest
from workbench.ops.conv import Convolution


class ConvLowering(Lowering):
    def __init__(self, direction: type[LoopNest]) -> None:
        self._direction = direction

    def descriptor(self, problem: Problem) -> GemmDescriptor:
        return self._direction(Convolution.of(problem.call)).descriptor(problem)

    def repacked(self, problem: Problem) -> Packed | None:
        if not problem.reduction_length:
            return None
        return channels_last(problem, self._direction) or Packed(self.descriptor(problem))

    def with_groups_merged(self, problem: Problem, width: int) -> Packed | None:
        """Into the widest groups of whole vectors that have at most `width` channels or filters."""
        conv = Convolution.of(problem.call)
        most = width // max(min(conv.channels, conv.filters), 1) if problem.reduction_length else 1
        counts = (count for count in range(most, 1, -1) if conv.groups % count == 0)
        return next(filter(None, (channels_last(problem, self._direction, count) for count in counts)), None)


def is_depthwise(problem: Problem) -> bool:
    """Whether a convolution has several groups, each of one channel and one filter."""
    conv = Convolution.of(problem.call)
    return conv.groups > 1 and conv.filters == conv.channels == 1


def as_depthwise(gemm: GemmDescriptor) -> GemmDescriptor:
    """With one channel in each group, the groups are the columns, and both operands vary along them."""
    batch, m, n, k = gemm.axes
    groups = tuple(loop for loop in batch if loop.name == "group")
    return replace(gemm, axes=Axes(batch[len(groups) :], (*m, *n), groups, k))
