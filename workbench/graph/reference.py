"""What a problem's output should be, in NumPy float64, and how far a correct kernel may stray from it.

Every value travels with a radius that bounds its f32 error. kernels/cuda/reference.cu does the same
on the device.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from workbench.graph.dtypes import as_f32, epsilon, numpy_dtype
from workbench.graph.pointwise import POINTWISE
from workbench.graph.problem import Problem, Step

_F32 = np.finfo(np.float32)


@dataclass(frozen=True)
class Tolerance:
    product: float  # absolute error of the matmul, for standard normal inputs
    step: float  # relative error of each pointwise step


@dataclass(frozen=True)
class Bounds:
    """Each element must lie in [low, high]. From -inf to inf, the exact result is NaN or overflows."""

    expected: np.ndarray
    low: np.ndarray
    high: np.ndarray


def tolerance(problem: Problem, *, fused: bool = True) -> Tolerance:
    """`fused=False` is for a library that rounds partial sums and intermediates to the tensors' dtype."""
    k = problem.reduction_length
    typical_sum = math.sqrt(k)
    # Rounding errors add up as a random walk. Tensor cores truncate instead, so theirs grow linearly.
    roundings = 16 + 4 * math.sqrt(k)
    if k and problem.inputs[0].dtype != "f32":
        roundings += k / 4
    product, step = float(_F32.eps) * typical_sum * roundings, 8 * float(_F32.eps)
    if fused:
        return Tolerance(product, step)
    coarsest = max(epsilon(spec.dtype) for spec in (*problem.inputs, problem.output))
    return Tolerance(product + 4 * coarsest * typical_sum, step + coarsest)


def reference_bounds(problem: Problem, inputs: Sequence[np.ndarray], allowed: Tolerance) -> Bounds:
    """Logical arrays in, logical arrays of the output's dtype out."""
    exact = np.zeros(())
    values = {f"x{index}": (array.astype(np.float64), exact) for index, array in enumerate(inputs)}
    dtype = numpy_dtype(problem.output.dtype)
    with np.errstate(all="ignore"):
        if problem.operation == "matmul":
            values["t0"] = (values["x0"][0] @ values["x1"][0], exact + allowed.product)
        for name, step in problem.chain:
            operands = [
                values[a] if isinstance(a, str) else (exact + as_f32(a), exact) for a in step.arguments
            ]
            values[name] = _apply(step, operands, allowed.step)
        value, radius = (np.broadcast_to(part, problem.output.shape) for part in values[problem.result])
        is_open = np.isinf(radius)
        low, high = np.where(is_open, -np.inf, value - radius), np.where(is_open, np.inf, value + radius)
        return Bounds(*(np.asarray(part, np.float32).astype(dtype) for part in (value, low, high)))


def _apply(
    step: Step, operands: list[tuple[np.ndarray, np.ndarray]], unit: float
) -> tuple[np.ndarray, np.ndarray]:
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
    return value, np.where(is_bounded, radius, np.inf)
