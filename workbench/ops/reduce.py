"""Reductions over any axes."""

import math
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from workbench.core.errors import Error
from workbench.core.units import ceil_div
from workbench.ops.attributes import parse_flag, parse_reduced_axes
from workbench.ops.base import Anchor, Call, Inferred, Node, Step
from workbench.ops.bounds import Estimate, Tolerance, summation_tolerance
from workbench.ops.hard_rows import HARD_ROWS, plant_hard_rows
from workbench.ops.pointwise import estimate_of
from workbench.tensors.dtypes import dtype_name
from workbench.tensors.specs import Shape, TensorSpec, format_shape, read_shape, row_major


class ReductionAttributes(NamedTuple):
    shape: Shape  # of the operand, which may exist only as the prologue's result
    axes: tuple[int, ...]


class _OverAxes(Anchor):
    """Its step's attributes include `shape` and `axes`. A row is the elements that differ only in `axes`."""

    takes_prologue = True

    def fused_shape(self, call: Call) -> Shape:
        return call.attributes.shape

    def reduction_length(self, call: Call) -> int:
        return math.prod(call.attributes.shape[axis] for axis in call.attributes.axes)

    def tolerance(self, call: Call, unit: float, rounding: float) -> Tolerance:
        return summation_tolerance(self.reduction_length(call), unit, rounding)

    def _read_axes(self, words: Mapping[str, str]) -> tuple[int, ...]:
        return tuple(int(axis) for axis in words["axes"].split(",") if axis)


class RowWise(_OverAxes):
    """An operation on rows that fuses steps on both sides, and can also store its prologue's values."""

    takes_epilogue = True
    saves_prologue = True
    hard_rows = HARD_ROWS

    def must_be_stored(self, position: int) -> bool:
        return False

    def reads_view(self, spec: TensorSpec) -> bool:
        return True

    def stress_rounds(self, call: Call) -> int:
        rows = math.prod(call.attributes.shape) // max(self.reduction_length(call), 1)
        return ceil_div(len(self.hard_rows), rows) if rows else 0

    def stress(self, call: Call, inputs: Sequence[np.ndarray], turn: int, rng: np.random.Generator) -> str:
        return plant_hard_rows(self.hard_rows, inputs, call.attributes.shape, call.attributes.axes, turn, rng)


class _Reduction(_OverAxes):
    attributes = MappingProxyType({"axes": None, "keepdims": False, "dtype": None})

    def infer(self, x: TensorSpec, axes: Any, keepdims: Any, dtype: Any) -> Inferred:
        keeps = parse_flag("keepdims", keepdims)
        reduced = tuple(range(len(x.shape))) if axes is None else parse_reduced_axes(axes, x.shape)
        shape = tuple(
            1 if a in reduced else size for a, size in enumerate(x.shape) if keeps or a not in reduced
        )
        attributes = {"axes": reduced, "keepdims": keeps}
        name = x.dtype if dtype is None else dtype_name(dtype)
        spec = TensorSpec(shape, name, row_major(len(shape)))
        return spec, attributes | ({} if dtype is None else {"dtype": name})

    def step_attributes(self, node: Node) -> ReductionAttributes:
        return ReductionAttributes(node.operand_specs[0].shape, node.attributes["axes"])

    def key_words(self, call: Call) -> list[str]:
        shape, axes = call.attributes
        words = [f"of={format_shape(shape)}", f"axes={','.join(map(str, axes))}"]
        # Without an epilogue, the operand is always the last value that the key lists.
        return words + [f"on={call.step.arguments[0]}"] * self.takes_epilogue

    def read_key(self, specs: Sequence[TensorSpec], words: Mapping[str, str]) -> tuple[Step, Shape]:
        attributes = ReductionAttributes(read_shape(words["of"]), self._read_axes(words))
        return self._first_step(1, attributes), specs[0].shape

    def flops(self, call: Call) -> int:
        return math.prod(call.attributes.shape)


class Sum(_Reduction):
    name = "sum"

    def reference(self, call: Call, arguments: Sequence[Estimate], allowed: Tolerance) -> list[Estimate]:
        shape, axes = call.attributes
        return [arguments[0].summed(shape, axes, allowed).reshaped(call.output.shape)]


class Mean(_Reduction, RowWise):
    name = "mean"

    def reference(self, call: Call, arguments: Sequence[Estimate], allowed: Tolerance) -> list[Estimate]:
        shape, axes = call.attributes
        total = arguments[0].summed(shape, axes, allowed).reshaped(call.output.shape)
        return [estimate_of(allowed, "div", total, self.reduction_length(call))]


class Amax(_Reduction, RowWise):
    name = "amax"

    def infer(self, x: TensorSpec, axes: Any, keepdims: Any, dtype: Any) -> Inferred:
        spec, attributes = super().infer(x, axes, keepdims, dtype)
        for axis in attributes["axes"]:
            if not x.shape[axis]:
                raise Error(f"Axis {axis} of the shape {x.shape} is empty, so it has no maximum.")
        return spec, attributes

    def reference(self, call: Call, arguments: Sequence[Estimate], allowed: Tolerance) -> list[Estimate]:
        (x,), axes = arguments, call.attributes.axes
        largest, highest = x.value.max(axes), (x.value + x.radius).max(axes)
        return [Estimate(largest, highest - largest).reshaped(call.output.shape)]
