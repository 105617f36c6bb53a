"""The GPU's baselines: cuBLAS, cuDNN and PyTorch's own kernels, called as an eager PyTorch program would."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from workbench.core.errors import Unsupported
from workbench.engines.device import Device
from workbench.graph.dtypes import COMMON
from workbench.graph.problem import Problem, Step
from workbench.graph.tensors import TensorSpec
from workbench.solvers.base import InvokeParams
from workbench.solvers.vendors.bound import BoundBaseline, run_steps
from workbench.solvers.vendors.pytorch_images import image_operation, normalise
from workbench.solvers.vendors.pytorch_types import converted, product, torch_dtype


def has_plain_bias(problem: Problem) -> bool:
    """Such a bias is part of the library's call, as torch.nn.Linear and torch.nn.Conv2d make it."""
    steps, shape = problem.steps, problem.output.shape
    if problem.operation not in ("matmul", "conv") or len(steps) < 2:
        return False
    adds_x2 = steps[1].op == "add" and {*steps[1].arguments} == {"t0", "x2"}
    if not adds_x2 or any("t0" in step.arguments for step in steps[2:]):
        return False
    per_column = (shape[1], *[1] * (len(shape) - 2))
    is_alike = len({spec.dtype for spec in (*problem.inputs[:3], problem.output)}) == 1
    is_alike = is_alike and problem.output.dtype in (*COMMON, "f64") and len(problem.operands) == 2
    has_columns = problem.operation == "conv" or len(shape) == 2
    return is_alike and has_columns and problem.inputs[2].shape in (per_column, (1, *per_column))


def bind_pytorch(problem: Problem, device: Device, params: InvokeParams) -> BoundBaseline:
    torch = _import_torch()
    torch.cuda.set_device(device.index)
    torch.cuda.set_stream(torch.cuda.ExternalStream(params.stream.handle))
    # cuDNN may try all its algorithms, and f32 stays f32.
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False

    def view(spec: TensorSpec, pointer: int) -> Any:
        if not spec.size:
            return torch.empty(spec.shape, dtype=torch_dtype(torch, spec.dtype), device="cuda")
        interface = {"shape": (spec.nbytes,), "typestr": "|u1", "data": (pointer, False), "version": 2}
        raw = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")
        return raw.view(torch_dtype(torch, spec.dtype)).as_strided(spec.shape, spec.strides)

    inputs, out = list(map(view, problem.inputs, params.inputs)), view(problem.output, params.outputs[0])
    values = {f"x{index}": tensor for index, tensor in enumerate(inputs)}
    steps, has_bias = (
        [(f"t{index}", step) for index, step in enumerate(problem.steps)],
        has_plain_bias(problem),
    )
    on_images = image_operation(torch, problem, inputs, out)

    multiply = product(torch, problem) if problem.operation == "matmul" else None

    def computable(value: Any) -> Any:
        """Eager integers would wrap, and fp8 has no arithmetic."""
        is_float = isinstance(value, float) or (value.is_floating_point() and value.element_size() > 1)
        if problem.arithmetic == "f64" and not isinstance(value, float):
            return value.double()
        return value if is_float else value.float()

    def apply(step: Step, *operands: Any) -> Any:
        if step.op == "cast":
            return converted(torch, operands[0], step.attributes[0])
        if step.op == "matmul" and multiply:
            return multiply(*operands)
        operands = tuple(map(computable, operands))
        if step.op == "sum":
            axes = problem.attributes.axes
            return operands[0].sum(axes, dtype=out.dtype).reshape(out.shape) if axes else operands[0]
        if step.op.startswith("batchnorm_inference"):
            return normalise(torch, step, *operands)
        return on_images(*operands) if step is problem.core else _eager(torch, step, *operands)

    def launch() -> None:
        if has_bias and problem.operation == "conv":
            values["t1"] = on_images(inputs[0], inputs[1], inputs[2].flatten())
        elif has_bias:
            # Only a bias of one axis goes into cuBLASLt's epilogue.
            values["t1"] = torch.addmm(inputs[2].flatten(), inputs[0], inputs[1])
        run_steps(steps[2 * has_bias :], values, apply)
        result, dtype = values[steps[-1][0]] if steps else inputs[0], problem.output.dtype
        if steps:
            values["out"] = converted(torch, result, dtype)
        else:
            values["out"] = out.copy_(result if dtype in COMMON else converted(torch, result, dtype))

    return BoundBaseline(launch, lambda: out.copy_(values["out"]))


def _import_torch() -> Any:
    try:
        import torch
    except ImportError:
        raise Unsupported("The GPU baselines run through PyTorch, which is not installed.") from None
    if not torch.cuda.is_available():
        raise Unsupported(f"The GPU baselines run through PyTorch, and {torch.__version__} sees no GPU.")
    return torch


def _eager(torch: Any, step: Step, x: Any, y: Any = None) -> Any:
    functional = torch.nn.functional
    match step.op, step.attributes:
        case "add", _:
            return x + y
        case "sub", _:
            return x - y
        case "mul", _:
            return x * y
        case "div", _:
            return x / y
        case (("min" | "max"), _) if isinstance(x, float) or isinstance(y, float):
            tensor, number = (y, x) if isinstance(x, float) else (x, y)
            return tensor.clamp(max=number) if step.op == "min" else tensor.clamp(min=number)
        case (("min" | "max"), _):
            return torch.minimum(x, y) if step.op == "min" else torch.maximum(x, y)
        case "relu", (slope, lower, upper):
            upper = None if upper == np.inf else upper
            if not slope:
                return x.clamp(lower, upper)
            leaked = (
                functional.leaky_relu(x - lower, slope) + lower if lower else functional.leaky_relu(x, slope)
            )
            return leaked if upper is None else torch.where(x < lower, leaked, leaked.clamp(max=upper))
        case "relu_backward", (slope, lower, upper):
            if not slope and upper == np.inf and x.dtype == y.dtype:
                return torch.ops.aten.threshold_backward(x, y, lower)
            return torch.where(y <= lower, x * slope, torch.where(y >= upper, 0, x))
        case (("gelu_erf" | "gelu_tanh"), _):
            return functional.gelu(x, approximate="tanh" if step.op == "gelu_tanh" else "none")
        case "swish", (beta,):
            return functional.silu(x) if beta == 1 else x * torch.sigmoid(beta * x)
    return getattr(torch, step.op)(x)
