"""A graph with Dims, as a program for one range of each.

Every tensor has room for the top of the ranges, its capacity. A problem stops at the actual size where its
kernels can, and otherwise computes the padding too. A caller's array is used in place if only problems that
stop there touch it. Any other is copied to or from a padded one in the workspace.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from workbench.core.units import round_up
from workbench.graph.buffers import as_part
from workbench.graph.fusion import Stage, fuse
from workbench.graph.graph import Graph
from workbench.graph.grouping import tensor_operands
from workbench.graph.memory import ALIGNMENT
from workbench.graph.varying.masks import Masked
from workbench.lowering.registry import can_vary, stops_exactly
from workbench.solvers.strided_copy import StridedCopy
from workbench.tensors.dims import (
    Dim,
    Size,
    Sizes,
    VaryingShape,
    dims_in,
    factors_of,
    is_prefix,
    product,
    resolved,
)
from workbench.tensors.dtypes import numpy_dtype
from workbench.tensors.specs import Shape, TensorSpec
from workbench.workloads.graph.workload import GraphProgram
from workbench.workloads.ports import Port


class _Tensor(NamedTuple):
    shape: VaryingShape
    spec: TensorSpec  # at the capacity
    has_fixed_strides: bool


class PaddedProgram(GraphProgram):
    """`padded` has the workspace offsets of the inputs and outputs that are not the caller's own arrays."""

    def __init__(self, graph: Graph, capacities: Sizes) -> None:
        self._capacities = capacities
        masked = Masked(graph.at({name: size for name, size in capacities.items() if size <= 1}))
        self._varying, self._filled = masked.graph, masked.filled
        full = masked.graph.at({name: capacities[name] for name in masked.graph.dims})
        stages = [
            s if masked.masked.intersection(s.nodes[-1:]) else self._stopping_short(s) for s in fuse(full)
        ]
        super().__init__(full, stages)
        self._step_sizes = [self._varying_size(stage) for stage in stages]
        self._tensors = dict(self._varying_tensors(full))
        overrun = {
            as_part(buffer).buffer
            for stage in stages
            if not self._touches_no_padding(stage)
            for buffer in (*stage.inputs, *stage.outputs)
        }
        self.padded: dict[str, int] = {}
        for name, tensor in self._tensors.items():
            if name in self._filled or name in overrun or not _lies_as_at_capacity(tensor):
                self.padded[name] = self.intermediate_bytes
                self.intermediate_bytes += round_up(tensor.spec.span_bytes, ALIGNMENT)

    def actual_sizes(self, sizes: Sizes) -> list[int | None]:
        """For each step, how far it must go along its varying axis."""
        return [resolved(size, sizes) for size in self._step_sizes]

    def fills(self, sizes: Sizes) -> Iterator[tuple[str, StridedCopy]]:
        """What writes the masks, lengths and counts, in order."""
        for name, values in self._filled.items():
            shape, spec, _ = self._tensors[name]
            for part, value in ((spec.shape, values.padding), (resolved(shape, sizes), values.actual)):
                if value is not None:
                    fill = np.array(resolved(value, sizes), numpy_dtype(spec.dtype)).tobytes()
                    yield name, StridedCopy(part, spec.itemsize, spec.strides, None, fill)

    def copy_of(self, port: Port, sizes: Sizes) -> StridedCopy:
        """From an input to its padded tensor, or to an output from its own. Each factor is an axis of it."""
        shape, spec, _ = self._tensors[port.name]
        actual = _by_factor(shape, [stride // spec.itemsize for stride in port.strides], sizes)
        padded = _by_factor(shape, spec.strides, self._capacities)
        factors = tuple(resolved(factor, sizes) for size in shape for factor in factors_of(size))
        return StridedCopy(
            factors, spec.itemsize, *((actual, padded) if port.is_written else (padded, actual))
        )

    def _varying_tensors(self, full: Graph) -> Iterator[tuple[str, _Tensor]]:
        for name, node in self._varying.inputs.items():
            if node.varying_shape or name in self._filled:
                yield name, _Tensor(node.shape, full.inputs[name].spec, "strides" in node.attributes)
        for name, output in self._varying.outputs.items():
            if output.tensor.varying_shape:
                yield name, _Tensor(output.tensor.shape, full.outputs[name].spec, output.strides is not None)

    def _shapes(self, stage: Stage) -> list[VaryingShape]:
        """Those of the values that it reads and computes. Its output's is last. Empty if they are unknown."""
        names = stage.nodes or ([stage.copied] if stage.copied else [])
        nodes = [self._varying.nodes[name] for name in names if name in self._varying.nodes]
        operands = [operand for node in nodes for operand in tensor_operands(node)] * bool(stage.nodes)
        return [node.shape for node in (*operands, *nodes)]

    def _stopping_short(self, stage: Stage) -> Stage:
        for shape in self._shapes(stage)[-1:]:
            for axis, size in enumerate(shape):
                problem = replace(stage.problem, varying_axis=axis)
                if isinstance(factors_of(size)[0], Dim) and can_vary(problem):
                    return replace(stage, problem=problem)
        return stage

    def _varying_size(self, stage: Stage) -> Size | None:
        axis = stage.problem.varying_axis
        return None if axis is None else _leading(self._shapes(stage)[-1][axis], self._capacities)

    def _touches_no_padding(self, stage: Stage) -> bool:
        return stops_exactly(stage.problem) and all(
            len(dims_in(shape)) <= 1 and all(map(is_prefix, shape)) for shape in self._shapes(stage)
        )


def _lies_as_at_capacity(tensor: _Tensor) -> bool:
    """Whether a call's elements lie where they would in the padded tensor."""
    shape, spec, has_fixed_strides = tensor
    inner = [shape[axis] for axis in spec.order if shape[axis] != 1][1:]
    return all(map(is_prefix, shape)) and (has_fixed_strides or not dims_in(inner))


def _leading(size: Size, capacities: Sizes) -> Size:
    """An axis's positions up to its last actual one, where only its outermost factor counts as varying."""
    first, *others = factors_of(size)
    return product([first, *resolved(others, capacities)])


def _by_factor(shape: VaryingShape, strides: Sequence[int], sizes: Sizes) -> Shape:
    steps: list[int] = []
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        for factor in reversed(factors_of(size)):
            steps.append(stride)
            stride *= resolved(factor, sizes)
    return tuple(reversed(steps))
