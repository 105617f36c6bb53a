"""Matmuls and conversions of every dtype, as an eager PyTorch program would write them."""

from collections.abc import Callable
from typing import Any

from workbench.graph.dtypes import FP8, HALVES, INTEGERS, finite_range, numpy_dtype, promote
from workbench.graph.problem import Problem


def torch_dtype(torch: Any, name: str) -> Any:
    return getattr(torch, numpy_dtype(name).name)


def converted(torch: Any, values: Any, name: str) -> Any:
    """PyTorch's own conversions neither round to integers nor saturate."""
    dtype = torch_dtype(torch, name)
    if values.dtype != dtype and name in (*INTEGERS, *FP8):
        wide = values.double() if name == "s32" else values.float()
        values = (wide.nan_to_num().round() if name in INTEGERS else wide).clamp(*finite_range(name))
    return values.to(dtype)


def library_call(problem: Problem) -> str | None:
    """The kind of matmul, if cuBLAS takes the operands as they are."""
    (a, b), (_, scales, zero_points, _) = problem.inputs[:2], problem.multiplying
    if scales or zero_points:
        return None
    if a.dtype == b.dtype and a.dtype not in (*INTEGERS, *FP8):
        return "float"
    is_plain = (a.layout, b.layout) == ("ab", "ba") and all(size and size % 16 == 0 for size in b.shape)
    if is_plain and a.dtype == b.dtype == "s8" and a.shape[0] > 16:
        return "int8"
    return "fp8" if is_plain and {a.dtype, b.dtype} in ({"f8_e4m3"}, set(FP8)) else None


def product(torch: Any, problem: Problem) -> Callable[..., Any]:
    """Takes the core's operands."""
    kind, (mode, scales, zero_points, _), out = (
        library_call(problem),
        problem.multiplying,
        problem.output.dtype,
    )
    torch.backends.cuda.matmul.allow_tf32 = mode is not None
    if kind == "int8":
        return torch._int_mm
    if kind == "fp8":
        one, dtype = torch.ones((), device="cuda"), torch_dtype(torch, out if out in HALVES else "f32")
        return lambda a, b: torch._scaled_mm(a, b, one, one, out_dtype=dtype, use_fast_accum=mode == "any")
    natural = promote(spec.dtype for spec in problem.inputs[:2])
    is_half = natural in HALVES and (mode or not (scales or zero_points))
    name = (
        natural if is_half else "f32" if problem.accumulator == "f32" else "f64"
    )  # f64 sums integers exactly
    dtype = torch_dtype(torch, name)
    widens = is_half and out in ("f32", "f64", "s32") and hasattr(torch.ops.aten.mm, "dtype")

    def multiply(a: Any, b: Any, *parameters: Any) -> Any:
        def for_each_k(argument: str | float) -> Any:
            if not isinstance(argument, str):
                return argument
            values = torch.atleast_2d(parameters[int(argument[1:]) - 2]).to(dtype)
            return (
                values.repeat_interleave(b.shape[-2] // values.shape[-2], -2)
                if values.shape[-2] > 1
                else values
            )

        a, b = a.to(dtype), b.to(dtype)
        b = b - for_each_k(zero_points) if zero_points else b
        b = b * for_each_k(scales) if scales else b
        return torch.mm(a, b, out_dtype=torch.float32) if widens and a.dim() == b.dim() == 2 else a @ b

    return multiply
