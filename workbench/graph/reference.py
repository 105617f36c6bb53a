"""What a problem's output should be, in NumPy float64, and how far a correct kernel may stray from it.

Every value travels with a radius that bounds its f32 error. kernels/cuda/reference.cu does the same
on the device.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from workbench.graph.cores import evaluate_core
from workbench.graph.dtypes import as_f32, epsilon, numpy_dtype
from workbench.graph.pointwise import POINTWISE
from workbench.graph.problem import CONVOLUTIONS, POOLS, PRODUCTS, Problem, Step
from workbench.graph.tensors import TensorSpec

_F32 = np.finfo(np.float32)


@dataclass(frozen=True)
class Tolerance:
    # Of a product or pool, the absolute error for standard normal inputs.
    # Of the sums in other cores, the error as a share of the sum of the terms' sizes.
    product: float
    step: float  # relative error of each pointwise step


@dataclass(frozen=True)
class Bounds:
    """Each element must lie in [low, high]. From -inf to inf, the exact result is NaN or overflows."""

    expected: np.ndarray
    low: np.ndarray
    high: np.ndarray


def tolerance(problem: Problem, *, fused: bool = True) -> Tolerance:
    """`fused=False` is for a library that rounds partial sums and intermediates to the tensors' dtype."""
    k, unit = problem.reduction_length, float(_F32.eps)
    if problem.operation in (*PRODUCTS, *POOLS):
        # Rounding errors add up as a random walk. Tensor cores truncate instead, so theirs grow linearly.
        typical_sum = math.sqrt(k)
        roundings = 16 + 4 * math.sqrt(k) + (k / 4 if problem.inputs[0].dtype != "f32" else 0)
    else:
        typical_sum, roundings = 1, 32 + math.sqrt(k) / 8
    product, step = unit * typical_sum * roundings, 8 * unit
    if fused:
        return Tolerance(product, step)
    coarsest = max(epsilon(spec.dtype) for spec in (*problem.inputs, problem.output))
    if problem.operation in CONVOLUTIONS:  # Winograd's and Fourier's transforms round far more
        coarsest *= 4 if coarsest > unit else 256
    return Tolerance(product + 4 * coarsest * typical_sum, step + coarsest)


def variance_inputs(problem: Problem) -> set[int]:
    """The inputs that random test data must not make negative."""
    names = (step.arguments[2] for step in problem.steps if step.op == "batchnorm_inference")
    return {int(str(name)[1:]) for name in names}


def reference_bounds(problem: Problem, inputs: Sequence[np.ndarray], allowed: Tolerance) -> Bounds:
    """Logical arrays in, logical arrays of the output's dtype out."""
    return bounds_of_outputs(problem, inputs, allowed)[0]


def bounds_of_outputs(problem: Problem, inputs: Sequence[np.ndarray], allowed: Tolerance) -> list[Bounds]:
    values = {f"x{index}": _exact(array) for index, array in enumerate(inputs)}
    operands = [values[f"x{index}"] for index in range(len(problem.operands))]
    arithmetic, statistics = _Arithmetic(problem, allowed), []
    with np.errstate(all="ignore"):
        if problem.operation == "batchnorm":
            values["t0"], *statistics = arithmetic.batchnorm(*operands)
        elif problem.operation in (*PRODUCTS, *POOLS):
            product = evaluate_core(problem, [operand.value for operand in operands])
            values["t0"] = _Estimate(product, np.asarray(allowed.product))
        for name, step in problem.chain:
            arguments = [values[a] if isinstance(a, str) else _exact(as_f32(a)) for a in step.arguments]
            values[name] = _apply(step, arguments, allowed.step)
        result = values[problem.result]
        if problem.operation == "batchnorm_backward":
            result, *statistics = arithmetic.batchnorm_backward(result, *operands)
        elif problem.operation == "sum":
            result = _reshaped(arithmetic.total(result, problem.attributes.axes), problem.output.shape)
        results = [result, *(_reshaped(statistic, (-1,)) for statistic in statistics)]
        return list(map(_bounds, results, problem.outputs))


class _Estimate(NamedTuple):
    value: np.ndarray
    radius: np.ndarray


def _exact(value: Any) -> _Estimate:
    return _Estimate(np.asarray(value).astype(np.float64), np.zeros(()))


def _reshaped(estimate: _Estimate, shape: tuple[int, ...]) -> _Estimate:
    return _Estimate(*(part.reshape(shape) for part in np.broadcast_arrays(*estimate)))


def _bounds(estimate: _Estimate, spec: TensorSpec) -> Bounds:
    value, radius = (np.broadcast_to(part, spec.shape) for part in estimate)
    is_open = ~np.isfinite(radius)
    low, high = np.where(is_open, -np.inf, value - radius), np.where(is_open, np.inf, value + radius)
    return Bounds(
        *(np.asarray(part, np.float32).astype(numpy_dtype(spec.dtype)) for part in (value, low, high))
    )


class _Arithmetic:
    """The cores that are made of sums and pointwise steps."""

    def __init__(self, problem: Problem, allowed: Tolerance) -> None:
        self._problem, self._allowed = problem, allowed
        self._all_but_channels = [axis for axis in range(len(problem.output.shape)) if axis != 1]

    def total(self, terms: _Estimate, axes: Iterable[int]) -> _Estimate:
        shape, axes = self._problem.chain_shape, tuple(axes)
        radii = terms.radius + self._allowed.product * np.abs(terms.value)
        return _Estimate(*(np.broadcast_to(p, shape).sum(axes, keepdims=True) for p in (terms.value, radii)))

    def batchnorm(
        self, x: _Estimate, scale: _Estimate, bias: _Estimate, *running: _Estimate
    ) -> list[_Estimate]:
        do, count = self._do, self._problem.reduction_length
        eps, momentum = map(as_f32, self._problem.attributes)
        mean = do("div", self.total(x, self._all_but_channels), count)
        spread = x.value.var(tuple(self._all_but_channels), keepdims=True)
        variance = _Estimate(spread, 4 * self._allowed.product * spread + mean.radius**2)
        inverse = do("div", 1, do("sqrt", do("add", variance, eps)))
        y = do("add", do("mul", do("mul", do("sub", x, mean), inverse), scale), bias)
        unbiased = do("mul", variance, count / max(count - 1, 1))
        updated = [
            do("add", do("mul", old, 1 - momentum), do("mul", new, momentum))
            for old, new in zip(running, (mean, unbiased), strict=False)
        ]
        return [y, mean, inverse, *updated]

    def batchnorm_backward(
        self, grad: _Estimate, x: _Estimate, scale: _Estimate, mean: _Estimate, inverse: _Estimate
    ) -> list[_Estimate]:
        do, count = self._do, self._problem.reduction_length
        normal = do("mul", do("sub", x, mean), inverse)
        dscale, dbias = (self.total(t, self._all_but_channels) for t in (do("mul", grad, normal), grad))
        trend = do("div", do("add", do("mul", normal, dscale), dbias), count)
        return [do("mul", do("mul", do("sub", grad, trend), scale), inverse), dscale, dbias]

    def _do(self, op: str, *operands: _Estimate | float) -> _Estimate:
        estimates = [o if isinstance(o, _Estimate) else _exact(o) for o in operands]
        return _apply(Step(op, ()), estimates, self._allowed.step)


def _apply(step: Step, operands: list[_Estimate], unit: float) -> _Estimate:
    attributes = [] if step.op == "cast" else [as_f32(value) for value in step.attributes]

    def evaluate(*arguments: np.ndarray) -> np.ndarray:
        if step.op == "cast":
            return np.asarray(arguments[0], np.float32).astype(numpy_dtype(step.attributes[0])).astype(float)
        return POINTWISE[step.op].evaluate(*arguments, *attributes)

    centres = [centre for centre, _ in operands]
    value = evaluate(*centres)
    radius = np.zeros(())
    ends = [(centre - r, centre + r) if r.any() else (centre,) for centre, r in operands]
    for corner in itertools.product(*ends):
        radius = np.maximum(radius, np.abs(evaluate(*corner) - value))
    if step.op != "cast":
        scale = np.abs(value) + POINTWISE[step.op].cancelling(*centres, *attributes)
        radius = radius + unit * scale + float(_F32.tiny)
    is_bounded = np.abs(value) + radius <= float(_F32.max)
    for _, operand_radius in operands:
        is_bounded = is_bounded & np.isfinite(operand_radius)
    if step.op == "div":  # the corners miss the pole between them
        is_bounded = is_bounded & (np.abs(operands[1][0]) > operands[1][1])
    return _Estimate(np.asarray(value), np.where(is_bounded, radius, np.inf))
