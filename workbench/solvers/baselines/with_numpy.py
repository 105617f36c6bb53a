"""The CPU's baselines."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from workbench.engines.base import Buffer
from workbench.engines.cpu.engine import host_array
from workbench.engines.device import Device
from workbench.graph.problem import Problem
from workbench.ops.base import Call, Step
from workbench.ops.conv import CONVOLUTIONS
from workbench.ops.matmul import dequantised, unpacked
from workbench.ops.pointwise import POINTWISE
from workbench.ops.pool import POOLS
from workbench.ops.rotary import rotary_terms
from workbench.solvers.base import InvokeParams
from workbench.solvers.baselines import rows
from workbench.solvers.baselines.attention import SdpaCalls, numpy_attention
from workbench.solvers.baselines.call import Baseline, LibraryCall, Products, run_steps
from workbench.solvers.baselines.epilogues import has_quantised_weights, weight_scales
from workbench.solvers.baselines.labels import SDPA, STEP_BY_STEP
from workbench.tensors.dtypes import COMMON, numpy_dtype, rounded
from workbench.tensors.specs import TensorSpec

# The one NumPy function that computes a step, if there is one, and its arguments after the step's operands.
SingleCall = tuple[Callable[..., Any] | None, tuple[float, ...]]


class NumpyBaseline(Baseline):
    """One NumPy call for each step. `anchor` takes the problem's `Call` and the anchor step's arguments."""

    def __init__(self, anchor: Callable[..., Any]) -> None:
        self._anchor = anchor

    def id(self, problem: Problem, has_single_call: bool) -> str:
        return "numpy"

    def tiers(self, problem: Problem, device: Device, params: InvokeParams) -> list[list[LibraryCall]]:
        inputs, out = _arrays(problem, params)
        steps = [(f"t{index}", step) for index, step in enumerate(problem.steps)]
        return [[self._step_by_step(problem, steps, inputs, out)]]

    def _step_by_step(
        self, problem: Problem, steps: Sequence[tuple[str, Step]], inputs: list[np.ndarray], out: np.ndarray
    ) -> LibraryCall:
        wide, dtype = _wide(problem), problem.output.dtype
        result = out

        def apply(step: Step, *operands: Any) -> np.ndarray:
            if step is problem.anchor:
                return self._anchor(problem.call, *operands)
            return POINTWISE[step.op].evaluate(*operands, *step.attributes)

        def launch() -> None:
            nonlocal result
            result = out  # frees the last result, so that NumPy can reuse its memory
            # NumPy has no BLAS for 16-bit floats, so a user would convert first too.
            values = {f"x{index}": array.astype(wide, copy=False) for index, array in enumerate(inputs)}
            with np.errstate(all="ignore"):
                run_steps(steps, values, apply)
                last = values[steps[-1][0] if steps else "x0"]
                if steps and last.dtype == out.dtype:
                    result = last  # a user would keep this array, so copying it is not timed
                else:
                    out[...] = last if dtype in COMMON else rounded(last, dtype)

        return LibraryCall(STEP_BY_STEP, launch, publish=lambda: np.copyto(out, result))


class _Pointwise(NumpyBaseline):
    def __init__(self) -> None:
        super().__init__(lambda call, x: x)

    def tiers(self, problem: Problem, device: Device, params: InvokeParams) -> list[list[LibraryCall]]:
        inputs, out = _arrays(problem, params)
        if len(problem.steps) > 1 or not _is_native(problem):
            return super().tiers(problem, device, params)
        if not problem.steps:
            return [[LibraryCall("numpy.copyto", partial(np.copyto, out, inputs[0]), is_single=True)]]
        (step,) = problem.steps
        function, constants = _SINGLE_CALLS.get(step.op, _ufunc)(step)
        if function is None:
            return super().tiers(problem, device, params)
        operands = [inputs[int(each[1:])] if isinstance(each, str) else each for each in step.arguments]
        launch = np.errstate(all="ignore")(lambda: function(*operands, *constants, out=out))
        return [[LibraryCall(f"numpy.{function.__name__}", launch, is_single=True)]]


class _Attention(NumpyBaseline):
    """PyTorch has a fused kernel for the CPU, so it is the baseline wherever it is installed."""

    def id(self, problem: Problem, has_single_call: bool) -> str:
        return SDPA if find_spec("torch") else "numpy"

    def tiers(self, problem: Problem, device: Device, params: InvokeParams) -> list[list[LibraryCall]]:
        if not find_spec("torch"):
            return super().tiers(problem, device, params)
        import torch

        def tensor(array: np.ndarray) -> Any:
            """PyTorch cannot take NumPy's bfloat16, so the elements pass as integers."""
            return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))

        torch.set_num_threads(device.threads)
        inputs, out = _arrays(problem, params)
        return list(SdpaCalls(torch, problem, [*map(tensor, inputs)], tensor(out)).tiers())


class _Reduction(NumpyBaseline):
    """NumPy has one call for it, with the operation's name."""

    def tiers(self, problem: Problem, device: Device, params: InvokeParams) -> list[list[LibraryCall]]:
        ((call,),) = super().tiers(problem, device, params)
        is_single = not problem.fused_steps and _is_native(problem)
        return [[replace(call, name=f"numpy.{problem.operation}", is_single=True) if is_single else call]]


class _Matmul(NumpyBaseline):
    def __init__(self) -> None:
        super().__init__(lambda call, a, b, *quantisation: np.matmul(a, b))

    def id(self, problem: Problem, has_single_call: bool) -> str:
        dtypes = {spec.dtype for spec in (*problem.inputs, problem.output)}
        if not problem.fused_steps and dtypes in ({"f32"}, {"f64"}):
            return _numpy_blas()
        return "numpy_dequantised" if has_quantised_weights(problem) else "numpy"

    def tiers(self, problem: Problem, device: Device, params: InvokeParams) -> list[list[LibraryCall]]:
        (inputs, out), wide = _arrays(problem, params), _wide(problem)
        folded, prepared = weight_scales(problem).length, []
        if has_quantised_weights(problem):
            inputs[1] = _expanded(problem, inputs, wide)
            prepared = [Buffer(inputs[1].ctypes.data, inputs[1].nbytes)]
        steps = [(f"t{folded}", problem.call.step), *problem.fused_steps[folded:]]
        if len(steps) > 1 or out.dtype != wide:
            return [[replace(self._step_by_step(problem, steps, inputs, out), prepared=prepared)]]

        def multiply_into_output() -> None:
            with np.errstate(all="ignore"):
                np.matmul(inputs[0].astype(wide, copy=False), inputs[1].astype(wide, copy=False), out=out)

        is_single = inputs[0].dtype == inputs[1].dtype == wide
        name = "numpy.matmul" if is_single else STEP_BY_STEP
        return [[LibraryCall(name, multiply_into_output, is_single=is_single, prepared=prepared)]]


def _arrays(problem: Problem, params: InvokeParams) -> tuple[list[np.ndarray], np.ndarray]:
    def view(spec: TensorSpec, pointer: int) -> np.ndarray:
        return spec.view(host_array(pointer, spec.span_bytes, numpy_dtype(spec.dtype)))

    return list(map(view, problem.inputs, params.inputs)), view(problem.output, params.outputs[0])


def _wide(problem: Problem) -> Any:
    """The dtype that NumPy computes in. BLAS has no integers, and f64 holds their sums exactly."""
    return np.float32 if problem.accumulator == problem.arithmetic == "f32" else np.float64


def _is_native(problem: Problem) -> bool:
    """Whether NumPy computes in the tensors' own dtype, with no conversion."""
    return all(numpy_dtype(spec.dtype) == _wide(problem) for spec in (*problem.inputs, problem.output))


def _expanded(problem: Problem, inputs: list[np.ndarray], wide: Any) -> np.ndarray:
    """The weights that the layer would have if it were not quantised. Making them is not timed."""
    arrays = [array.astype(wide) for array in inputs]
    values = dequantised(problem.call, arrays)
    for scale in weight_scales(problem).scales:
        values = values * (arrays[int(scale[1:])] if isinstance(scale, str) else scale)
    expanded = np.empty_like(arrays[1], shape=unpacked(problem.inputs[1]).shape)
    expanded[...] = values.reshape(expanded.shape)
    return expanded


@cache
def _numpy_blas() -> str:
    from threadpoolctl import threadpool_info

    # conda's NumPy is built against a generic BLAS, so only what it has loaded tells which that is.
    built = np.show_config(mode="dicts")["Build Dependencies"]["blas"]["name"].lower()
    names = [built, *(library["internal_api"] for library in threadpool_info())]
    return next((id for name in names for id in ("openblas", "accelerate", "mkl") if id in name), "numpy")


def _ufunc(step: Step) -> SingleCall:
    evaluate = POINTWISE[step.op].evaluate
    return evaluate if isinstance(evaluate, np.ufunc) else None, ()


def _relu(step: Step) -> SingleCall:
    slope, lower, upper = step.attributes
    if slope:
        return None, ()
    return (np.maximum, (lower,)) if upper == np.inf else (np.clip, (lower, upper))


# The operations that NumPy has one call for, although their reference is not a ufunc.
_SINGLE_CALLS = {"relu": _relu}


def _batch_mean(terms: np.ndarray) -> np.ndarray:
    # Along outer axes NumPy adds one row after another, which in f32 soon drifts.
    return terms.mean((0, *range(2, terms.ndim)), np.float64, keepdims=True).astype(np.float32)


def _batchnorm(call: Call, x: Any, scale: Any, bias: Any, *running: Any) -> np.ndarray:
    centred, (eps, _) = x - _batch_mean(x), call.attributes
    return centred * (scale / np.sqrt(_batch_mean(centred * centred) + eps)) + bias


def _batchnorm_backward(call: Call, grad: Any, x: Any, scale: Any, mean: Any, inverse: Any) -> np.ndarray:
    normal = (x - mean) * inverse
    return (grad - _batch_mean(grad) - normal * _batch_mean(grad * normal)) * (scale * inverse)


NUMPY_BASELINES: dict[str, Baseline] = {
    "matmul": _Matmul(),
    "attention": _Attention(numpy_attention),
    "gated_matmul": NumpyBaseline(lambda call, a, first, second: Products(a @ first, a @ second)),
    **{name: NumpyBaseline(op.evaluate) for name, op in CONVOLUTIONS.items()},
    **{name: NumpyBaseline(op.evaluate) for name, op in POOLS.items()},
    "batchnorm": NumpyBaseline(_batchnorm),
    "batchnorm_backward": NumpyBaseline(_batchnorm_backward),
    "rotary": NumpyBaseline(lambda call, *operands: np.add(*rotary_terms(call, *operands))),
    "sum": _Reduction(lambda call, x: x.sum(call.attributes.axes, np.float64).reshape(call.output.shape)),
    "mean": _Reduction(rows.numpy_mean),
    "amax": _Reduction(rows.numpy_amax),
    "softmax": NumpyBaseline(rows.numpy_softmax),
    "rms_norm": NumpyBaseline(rows.numpy_rms_norm),
    "layer_norm": NumpyBaseline(rows.numpy_layer_norm),
    "pointwise": _Pointwise(),
}
