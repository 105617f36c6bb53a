"""Vendor libraries, run on the same buffers as our kernels. They are timed and checked, never planned."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from workbench.core.errors import Unsupported
from workbench.engines.base import Launch
from workbench.engines.cpu.engine import host_array
from workbench.engines.device import Device
from workbench.graph.dtypes import numpy_dtype
from workbench.graph.pointwise import POINTWISE
from workbench.graph.problem import Problem, Step
from workbench.graph.tensors import TensorSpec
from workbench.solvers.base import InvokeParams

_NAMES = {
    "cublas": "cuBLAS",
    "cublas_eager": "cuBLAS with PyTorch eager",
    "pytorch": "PyTorch eager",
    "openblas": "OpenBLAS",
    "accelerate": "Accelerate",
    "mkl": "MKL",
    "numpy": "NumPy",
}


@dataclass(frozen=True)
class BoundBaseline:
    launch: Launch
    # Copies the library's own result into the output buffer. It is for the check, so it is not timed.
    publish: Launch


def baseline_id(problem: Problem, device: Device) -> str:
    if problem.operation != "matmul":
        return "pytorch" if device.engine == "cuda" else "numpy"
    if device.engine == "cuda":
        return "cublas_eager" if len(problem.chain) > _has_plain_bias(problem) else "cublas"
    is_plain = not problem.chain and all(spec.dtype == "f32" for spec in (*problem.inputs, problem.output))
    return _numpy_blas() if is_plain else "numpy"


def baseline_name(id: str) -> str:
    return _NAMES.get(id, id)


def bind_baseline(problem: Problem, device: Device, params: InvokeParams) -> BoundBaseline:
    return _bind_pytorch(problem, device, params) if device.engine == "cuda" else _bind_numpy(problem, params)


@cache
def _numpy_blas() -> str:
    from threadpoolctl import threadpool_info

    # conda's NumPy is built against a generic BLAS, so only what it has loaded tells which that is.
    built = np.show_config(mode="dicts")["Build Dependencies"]["blas"]["name"].lower()
    names = [built, *(library["internal_api"] for library in threadpool_info())]
    return next((id for name in names for id in ("openblas", "accelerate", "mkl") if id in name), "numpy")


def _has_plain_bias(problem: Problem) -> bool:
    """cuBLAS adds a bias in its own epilogue, as torch.nn.Linear has it do."""
    if (
        len(problem.steps) < 2
        or problem.steps[1].op != "add"
        or {*problem.steps[1].arguments} != {"t0", "x2"}
    ):
        return False
    specs, n = (*problem.inputs[:3], problem.output), problem.output.shape[-1]
    is_alike = len({spec.dtype for spec in specs}) == 1 and len(problem.output.shape) == 2
    reads_product = any("t0" in step.arguments for step in problem.steps[2:])
    return is_alike and problem.inputs[2].shape in ((n,), (1, n)) and not reads_product


def _run_steps(steps: Sequence[tuple[str, Step]], values: dict[str, Any], apply: Callable[..., Any]) -> None:
    for name, step in steps:
        values[name] = apply(step, *(values[a] if isinstance(a, str) else a for a in step.arguments))


def _bind_numpy(problem: Problem, params: InvokeParams) -> BoundBaseline:
    def view(spec: TensorSpec, pointer: int) -> np.ndarray:
        return spec.view(host_array(pointer, spec.nbytes, numpy_dtype(spec.dtype)))

    def apply(step: Step, *operands: Any) -> np.ndarray:
        if step.op == "cast":
            return operands[0].astype(numpy_dtype(step.attributes[0])).astype(np.float32)
        return POINTWISE[step.op].evaluate(*operands, *step.attributes)

    inputs, out = list(map(view, problem.inputs, params.inputs)), view(problem.output, params.outputs[0])
    is_direct = problem.result == "t0" and problem.operation == "matmul" and out.dtype == np.float32

    def launch() -> None:
        # NumPy has no BLAS for 16-bit floats, so a user would convert first too.
        values = {f"x{index}": array.astype(np.float32, copy=False) for index, array in enumerate(inputs)}
        with np.errstate(all="ignore"):
            if problem.operation == "matmul":
                values["t0"] = np.matmul(values["x0"], values["x1"], out=out if is_direct else None)
            _run_steps(problem.chain, values, apply)
            if not is_direct:
                out[...] = values[problem.result]

    return BoundBaseline(launch, lambda: None)


def _bind_pytorch(problem: Problem, device: Device, params: InvokeParams) -> BoundBaseline:
    torch = _import_torch()
    torch.cuda.set_device(device.index)
    torch.cuda.set_stream(torch.cuda.ExternalStream(params.stream.handle))
    dtypes = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}

    def view(spec: TensorSpec, pointer: int) -> Any:
        if not spec.size:
            return torch.empty(spec.shape, dtype=dtypes[spec.dtype], device="cuda")
        interface = {"shape": (spec.nbytes,), "typestr": "|u1", "data": (pointer, False), "version": 2}
        raw = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")
        return raw.view(dtypes[spec.dtype]).as_strided(spec.shape, spec.strides)

    def apply(step: Step, *operands: Any) -> Any:
        if step.op == "cast":
            return operands[0].to(dtypes[step.attributes[0]])
        return _eager(torch, step, *operands)

    inputs, out = list(map(view, problem.inputs, params.inputs)), view(problem.output, params.outputs[0])
    values = {f"x{index}": tensor for index, tensor in enumerate(inputs)}
    has_bias = _has_plain_bias(problem)
    chain = problem.chain[has_bias:]

    def launch() -> None:
        if has_bias:
            values["t1"] = torch.addmm(inputs[2], inputs[0], inputs[1])
        elif problem.operation == "matmul":
            values["t0"] = _product(torch, inputs[0], inputs[1], out.dtype)
        _run_steps(chain, values, apply)
        values["out"] = values[problem.result].to(out.dtype) if problem.steps else out.copy_(inputs[0])

    return BoundBaseline(launch, lambda: out.copy_(values["out"]))


def _import_torch() -> Any:
    try:
        import torch
    except ImportError:
        raise Unsupported("The GPU baselines run through PyTorch, which is not installed.") from None
    if not torch.cuda.is_available():
        raise Unsupported(f"The GPU baselines run through PyTorch, and {torch.__version__} sees no GPU.")
    return torch


def _product(torch: Any, a: Any, b: Any, wanted: Any) -> Any:
    if a.dtype != b.dtype:
        return a.float() @ b.float()
    if wanted == torch.float32 != a.dtype and a.dim() == b.dim() == 2 and hasattr(torch.ops.aten.mm, "dtype"):
        return torch.mm(a, b, out_dtype=wanted)
    return a @ b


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
        case (("gelu_erf" | "gelu_tanh"), _):
            return functional.gelu(x, approximate="tanh" if step.op == "gelu_tanh" else "none")
        case "swish", (beta,):
            return functional.silu(x) if beta == 1 else x * torch.sigmoid(beta * x)
    return getattr(torch, step.op)(x)
