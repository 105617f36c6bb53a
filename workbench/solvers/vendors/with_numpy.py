"""The CPU's baseline."""

from typing import Any

import numpy as np

from workbench.engines.cpu.engine import host_array
from workbench.graph.cores import dequantised, evaluate_core
from workbench.graph.dtypes import COMMON, numpy_dtype, rounded
from workbench.graph.pointwise import POINTWISE
from workbench.graph.problem import Problem, Step
from workbench.graph.tensors import TensorSpec
from workbench.solvers.base import InvokeParams
from workbench.solvers.vendors.bound import BoundBaseline, run_steps


def bind_numpy(problem: Problem, params: InvokeParams) -> BoundBaseline:
    def view(spec: TensorSpec, pointer: int) -> np.ndarray:
        return spec.view(host_array(pointer, spec.nbytes, numpy_dtype(spec.dtype)))

    inputs, out = list(map(view, problem.inputs, params.inputs)), view(problem.output, params.outputs[0])
    # BLAS has no integers, and f64 holds their sums exactly.
    wide = np.float32 if problem.accumulator == problem.arithmetic == "f32" else np.float64
    is_direct = problem.result == "t0" and problem.operation == "matmul" and out.dtype == wide
    steps = [(f"t{index}", step) for index, step in enumerate(problem.steps)]

    def apply(step: Step, *operands: Any) -> np.ndarray:
        if step.op == "cast":
            return rounded(operands[0], step.attributes[0]).astype(wide)
        if step.op == "matmul":
            return np.matmul(operands[0], dequantised(problem, operands), out=out if is_direct else None)
        if step.op in POINTWISE:
            return POINTWISE[step.op].evaluate(*operands, *step.attributes)
        return _core(problem, *operands)

    def launch() -> None:
        # NumPy has no BLAS for 16-bit floats, so a user would convert first too.
        values = {f"x{index}": array.astype(wide, copy=False) for index, array in enumerate(inputs)}
        with np.errstate(all="ignore"):
            run_steps(steps, values, apply)
            if not is_direct:
                result, dtype = values[steps[-1][0] if steps else "x0"], problem.output.dtype
                out[...] = result if dtype in COMMON else rounded(result, dtype)

    return BoundBaseline(launch, lambda: None)


def _core(problem: Problem, *operands: np.ndarray) -> np.ndarray:
    def mean(terms: np.ndarray) -> np.ndarray:
        # Along outer axes NumPy adds one row after another, which in f32 soon drifts.
        return terms.mean((0, *range(2, terms.ndim)), np.float64, keepdims=True).astype(np.float32)

    if problem.operation == "sum":
        return operands[0].sum(problem.attributes.axes, np.float64).reshape(problem.output.shape)
    if problem.operation == "batchnorm":
        x, scale, bias = operands[:3]
        centred = x - mean(x)
        return centred * (scale / np.sqrt(mean(centred * centred) + problem.attributes[0])) + bias
    if problem.operation == "batchnorm_backward":
        grad, x, scale, saved_mean, inverse = operands
        normal = (x - saved_mean) * inverse
        return (grad - mean(grad) - normal * mean(grad * normal)) * (scale * inverse)
    return evaluate_core(problem, operands)
