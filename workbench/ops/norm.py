"""Softmax, RMSNorm and LayerNorm, which rescale each row by its own statistics.

A norm's weight and bias are the first steps of its epilogue, so its kernels see only the row.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from workbench.core.errors import Error
from workbench.ops.attributes import parse_axis, parse_eps, parse_reduced_axes
from workbench.ops.base import PREVIOUS, Argument, Call, Inferred, Node, Step
from workbench.ops.bounds import Estimate, Tolerance
from workbench.ops.hard_rows import SOFTMAX_ROWS
from workbench.ops.pointwise import estimate_of
from workbench.ops.reduce import RowWise
from workbench.tensors.dtypes import as_f32, dtype_name, epsilon
from workbench.tensors.specs import Shape, TensorSpec, broadcast_shapes


class NormAttributes(NamedTuple):
    shape: Shape
    axes: tuple[int, ...]
    eps: float | None = None  # softmax has none


class _Normalisation(RowWise):
    flops_per_element: int

    def flops(self, call: Call) -> int:
        return self.flops_per_element * call.output.size

    def key_words(self, call: Call) -> list[str]:
        _, axes, eps = call.attributes
        words = [f"axes={','.join(map(str, axes))}", *[f"eps={eps}"] * (eps is not None)]
        return [*words, f"on={call.step.arguments[0]}"]

    def read_key(self, specs: Sequence[TensorSpec], words: Mapping[str, str]) -> tuple[Step, Shape]:
        shape, eps = specs[0].shape, float(words["eps"]) if "eps" in words else None
        return self._first_step(1, NormAttributes(shape, self._read_axes(words), eps)), shape


class Softmax(_Normalisation):
    name = "softmax"
    attributes = MappingProxyType({"axis": -1, "dtype": None})
    flops_per_element = 5
    hard_rows = SOFTMAX_ROWS

    def infer(self, x: TensorSpec, axis: Any, dtype: Any) -> Inferred:
        counted = parse_axis(axis, x.shape or (1,))  # as in PyTorch, a scalar counts as one row
        name = x.dtype if dtype is None else dtype_name(dtype)
        attributes = {"axis": counted} | ({} if dtype is None else {"dtype": name})
        return TensorSpec(x.shape, name, x.layout), attributes

    def step_attributes(self, node: Node) -> NormAttributes:
        return NormAttributes(node.spec.shape, (node.attributes["axis"],) if node.spec.shape else ())

    def reference(self, call: Call, arguments: Sequence[Estimate], allowed: Tolerance) -> list[Estimate]:
        (x,), (shape, axes, _), do = arguments, call.attributes, partial(estimate_of, allowed)
        largest = Estimate.exact(x.value.max(axes, keepdims=True, initial=-np.inf))
        is_masked = x.value == -np.inf  # its power is 0, but an infinity would leave the row's bounds open
        powers = Estimate(*(np.where(is_masked, 0, part) for part in do("exp", do("sub", x, largest))))
        return [do("div", powers, powers.summed(shape, axes, allowed))]


class _Norm(_Normalisation):
    takes_numbers = True
    stand_ins = MappingProxyType({"weight": 1})

    @property
    def operand_counts(self) -> Sequence[int]:
        return range(1, len(self.operands) + 1)

    def infer(self, x: TensorSpec | float, *affine: TensorSpec | float, eps: Any, axes: Any) -> Inferred:
        if not isinstance(x, TensorSpec) or not x.shape:
            raise Error("x must be a tensor with at least one axis.")
        named = zip(self.operands[1:], affine, strict=False)
        shapes = {name: each.shape for name, each in named if isinstance(each, TensorSpec)}
        covered = max([1, *map(len, shapes.values())])
        trailing = tuple(range(len(x.shape)))[-covered:]
        normalised = trailing if axes is None else parse_reduced_axes(axes, x.shape)
        if not normalised:
            raise Error("axes must name at least one axis.")
        for name, shape in shapes.items():
            _check_affine(name, shape, x.shape, normalised, may_broadcast=axes is not None)
        return TensorSpec(x.shape, x.dtype, x.layout), {"eps": parse_eps(eps), "axes": normalised}

    def step_attributes(self, node: Node) -> NormAttributes:
        return NormAttributes(node.spec.shape, node.attributes["axes"], node.attributes["eps"])

    def steps(self, node: Node, arguments: tuple[Argument, ...], constants: Collection[str]) -> list[Step]:
        x, *affine = arguments
        pairs = zip((("mul", 1), ("add", 0)), affine, strict=False)
        after = [Step(op, (PREVIOUS, operand)) for (op, neutral), operand in pairs if operand != neutral]
        return [Step(self.name, (x,), self.step_attributes(node)), *after]

    def _scaled(self, call: Call, x: Estimate, variance: Estimate, allowed: Tolerance) -> list[Estimate]:
        do = partial(estimate_of, allowed)
        return [do("div", x, do("sqrt", do("add", variance, as_f32(call.attributes.eps))))]


class RmsNorm(_Norm):
    name = "rms_norm"
    operands = ("x", "weight")
    optional = 1
    # PyTorch's default is the epsilon of the type that it computes in.
    attributes = MappingProxyType({"eps": epsilon("f32"), "axes": None})
    flops_per_element = 3

    def reference(self, call: Call, arguments: Sequence[Estimate], allowed: Tolerance) -> list[Estimate]:
        (x,), (shape, axes, _), do = arguments, call.attributes, partial(estimate_of, allowed)
        squares = do("mul", x, x).summed(shape, axes, allowed)
        return self._scaled(call, x, do("div", squares, self.reduction_length(call)), allowed)


class LayerNorm(_Norm):
    name = "layer_norm"
    operands = ("x", "weight", "bias")
    optional = 2
    attributes = MappingProxyType({"eps": 1e-5, "axes": None})
    flops_per_element = 5

    def reference(self, call: Call, arguments: Sequence[Estimate], allowed: Tolerance) -> list[Estimate]:
        """The variance's error is relative to the spread and not the mean, which rules out E[x²] - E[x]²."""
        (x,), (shape, axes, _) = arguments, call.attributes

        def mean_of(terms: np.ndarray) -> np.ndarray:
            return np.broadcast_to(terms, shape).sum(axes, keepdims=True) / self.reduction_length(call)

        centre = mean_of(x.value)
        distance = np.abs(x.value - centre)
        mean = Estimate(centre, mean_of(x.radius + allowed.anchor * distance) + allowed.step * np.abs(centre))
        errors = 4 * allowed.anchor * distance**2 + x.radius * (2 * distance + x.radius)
        variance = Estimate(mean_of(distance**2), mean_of(errors) + mean.radius**2)
        return self._scaled(call, estimate_of(allowed, "sub", x, mean), variance, allowed)


NORMS = {op.name: op for op in (Softmax(), RmsNorm(), LayerNorm())}


def _check_affine(name: str, shape: Shape, x: Shape, axes: tuple[int, ...], *, may_broadcast: bool) -> None:
    """Unless it has every axis of x, broadcasting lines it up with the last axes, so they must be `axes`."""
    row = tuple(x[axis] for axis in axes)
    are_trailing = axes == tuple(range(len(x) - len(axes), len(x)))
    broadcasts = may_broadcast and len(shape) == len(x) and broadcast_shapes([shape, x]) == x
    if not broadcasts and not (are_trailing and shape == row):
        wanted = row if are_trailing else tuple(size if a in axes else 1 for a, size in enumerate(x))
        raise Error(f"To normalise {x} over the axes {axes}, the {name} must be {wanted}, not {shape}.")
