"""What a problem's outputs should be, in NumPy float64, and how far a correct kernel may stray from them.

Every value carries a radius that bounds its f32 error. The CUDA reference kernels do the same on the device.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from workbench.graph.problem import Problem
from workbench.ops.bounds import Estimate, Tolerance
from workbench.ops.pointwise import POINTWISE
from workbench.tensors.dtypes import as_f32, epsilon, rounded
from workbench.tensors.specs import TensorSpec


@dataclass(frozen=True)
class Bounds:
    """Each element must lie in [low, high]. Any value passes where the exact result is NaN or overflows."""

    expected: np.ndarray
    low: np.ndarray
    high: np.ndarray


def tolerance(problem: Problem, *, fused: bool = True) -> Tolerance:
    """`fused=False` is for a library that rounds partial sums and intermediates to the tensors' dtype."""
    # A library computes fp8 in 16 bits or more.
    coarsest = max(min(epsilon(spec.dtype), epsilon("bf16")) for spec in (*problem.inputs, problem.output))
    return problem.op.tolerance(problem.call, epsilon(problem.arithmetic), 0.0 if fused else coarsest)


def reference_bounds(problem: Problem, inputs: Sequence[np.ndarray], allowed: Tolerance) -> Bounds:
    """The bounds of the first output."""
    return bounds_of_outputs(problem, inputs, allowed)[0]


def bounds_of_outputs(problem: Problem, inputs: Sequence[np.ndarray], allowed: Tolerance) -> list[Bounds]:
    """Takes logical arrays, and gives logical arrays in each output's dtype."""
    values = {f"x{index}": Estimate.exact(array) for index, array in enumerate(inputs)}
    number = as_f32 if problem.arithmetic == "f32" else float
    result, statistics = values["x0"], list[Estimate]()
    with np.errstate(all="ignore"):
        for index, step in enumerate(problem.steps):
            arguments = [
                values[a] if isinstance(a, str) else Estimate.exact(number(a)) for a in step.arguments
            ]
            if step is problem.anchor:
                result, *statistics = problem.op.reference(problem.call, arguments, allowed)
                values |= {name: statistics.pop(0) for name in problem.op.further_values}
            else:
                result = POINTWISE[step.op].reference(step, arguments, allowed.step, number)
            values[f"t{index}"] = result
        saved = (values[name] for name, _ in problem.saved)
        return list(map(_bounds, [result, *statistics, *saved], problem.outputs))


def _bounds(estimate: Estimate, spec: TensorSpec) -> Bounds:
    value, radius = (np.broadcast_to(part, spec.shape) for part in estimate)
    is_open = ~np.isfinite(radius)
    low, high = np.where(is_open, -np.inf, value - radius), np.where(is_open, np.inf, value + radius)
    return Bounds(*(rounded(part, spec.dtype) for part in (value, low, high)))
