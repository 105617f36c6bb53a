"""Every way to give a matmul to cuBLAS: each type, staging, epilogue and algorithm that could be fastest."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from workbench.engines.base import Launch
from workbench.ops.matmul import MatmulAttributes
from workbench.solvers.baselines.call import LibraryCall, Products
from workbench.solvers.baselines.column_major import describe
from workbench.solvers.baselines.cublas import DATA_TYPES, gemm_ex, lt_matmuls
from workbench.solvers.baselines.epilogues import Epilogue, epilogues, has_quantised_weights, weight_scales
from workbench.solvers.baselines.labels import SCALED_MM
from workbench.solvers.baselines.pytorch_eager import Eager, torch_dtype
from workbench.solvers.baselines.scaled_mm import row_wise_epilogues, scaled_mm
from workbench.solvers.baselines.staging import Operands, stagings
from workbench.tensors.dtypes import (
    COMMON,
    FP8,
    HALVES,
    INTEGERS,
    NARROW_MODES,
    NIBBLES,
    PACKED,
    itemsize,
    promote,
    spell_dtype,
)

_WORKSPACE_BYTES = 64 << 20  # twice what NVIDIA advises for Hopper


class MatmulCalls:
    def __init__(self, eager: Eager) -> None:
        torch, problem = eager.torch, eager.problem
        self._eager, self._torch, self._problem = eager, torch, problem
        self._mode, self._scales, self._zero_points, _ = MatmulAttributes(*problem.attributes)
        torch.backends.cuda.matmul.allow_tf32 = self._mode in NARROW_MODES
        self._handle = torch.cuda.current_blas_handle()
        self._workspace = torch.empty(_WORKSPACE_BYTES, dtype=torch.uint8, device="cuda")
        self._is_quantised, self._folded = has_quantised_weights(problem), weight_scales(problem)

    def tiers(self) -> Iterator[list[LibraryCall]]:
        """Each tier uses a wider dtype, and is needed only if no call of the tier before was right."""
        a, b = (
            "s8" if spec.dtype in (*NIBBLES, *PACKED) else spec.dtype for spec in self._problem.inputs[:2]
        )
        natural = promote([a, b])
        if self._is_quantised:
            natural = a if itemsize(a) > 1 or not self._scales else "f16"
        if {a, b} <= {*FP8} and not self._is_quantised:
            yield self._calls_in(a, b)
        elif natural == "s8" or natural not in INTEGERS:
            narrower = self._mode if natural == "f32" and self._mode in HALVES else None
            yield [call for each in filter(None, (natural, narrower)) for call in self._calls_in(each, each)]
        if itemsize(a) == itemsize(b) == 1:  # bf16 holds every such value
            yield self._calls_in("bf16", "bf16")
        wide = "f32" if self._problem.accumulator == "f32" else "f64"  # f64 sums integers exactly
        yield self._calls_in(wide, wide)

    def _calls_in(self, a_type: str, b_type: str) -> list[LibraryCall]:
        torch = self._torch
        dtypes = torch_dtype(torch, a_type), torch_dtype(torch, b_type)
        a, b = (  # s8 holds every u4
            tensor.view(torch.int8) if spec.dtype == "u4" else tensor
            for spec, tensor in zip(self._problem.inputs[:2], self._eager.inputs, strict=False)
        )
        if (stored := self._problem.inputs[1].dtype) in PACKED:
            b = self._unpacked(b, is_signed=stored == "s4x2")
        b = self._dequantised(b, dtypes[1]) if self._is_quantised else b
        variants = stagings(torch, a, b, self._eager.out, dtypes, a_type == "f32" and bool(self._mode))
        return [call for operands in variants for call in self._calls_on(operands)]

    def _unpacked(self, b: Any, *, is_signed: bool) -> Any:
        """As s8, and contiguous along the same axis."""
        codes = self._torch.stack([b & 15, b >> 4], -2).flatten(-3, -2).view(self._torch.int8)
        values = (codes ^ 8) - 8 if is_signed else codes
        return values.mT.contiguous().mT if b.stride(-2) == 1 else values

    def _dequantised(self, b: Any, dtype: Any) -> Any:
        """The weights that the layer would have if it were not quantised. Making them is not timed."""
        torch = self._torch

        def for_each_k(argument: str | float) -> Any:
            values = torch.atleast_2d(torch.as_tensor(self._eager.value(argument), device=b.device)).double()
            groups = values.shape[-2]
            return values.repeat_interleave(b.shape[-2] // groups, -2) if groups > 1 else values

        values = b.double() - for_each_k(self._zero_points)
        for factor in (self._scales or 1.0, *self._folded.scales):
            values = values * for_each_k(factor)
        return torch.empty_like(b, dtype=dtype).copy_(values.reshape(b.shape))

    def _calls_on(self, operands: Operands) -> list[LibraryCall]:
        """The calls with the longest epilogue that cuBLASLt takes, and the calls with no epilogue."""
        problem, dtype, folded = self._problem, spell_dtype(operands.a.dtype), self._folded
        possible = [
            replace(each, scales=each.scales[folded.length :])
            for each in epilogues(problem)
            if each.length >= folded.length
        ]
        is_padded = (operands.a.shape[-2], operands.b.shape[-1]) != problem.output.shape[-2:]
        natural = self._product_type(dtype)
        attempts = [
            (epilogue, result)
            for epilogue in (possible[-1:] if is_padded else possible)
            for result in [problem.output.dtype] * (epilogue.length == len(problem.fused_steps)) + [natural]
            if result in DATA_TYPES
        ]
        calls: list[LibraryCall] = []
        for attempt in dict.fromkeys(attempts):
            if not calls or attempt == attempts[-1]:
                calls += self._library_calls(operands, *attempt)
        if itemsize(dtype) > 1:  # torch.matmul also takes batches that have no single stride
            multiply = partial(self._torch.matmul, operands.a, operands.b)
            is_final = dtype == problem.output.dtype
            calls.append(self._call("torch.matmul", operands, multiply, possible[-1], is_final))
        return calls + self._row_wise_calls(operands) if dtype in FP8 else calls

    def _row_wise_calls(self, operands: Operands) -> list[LibraryCall]:
        problem, natural, calls = self._problem, self._product_type(spell_dtype(operands.a.dtype)), []
        for epilogue in row_wise_epilogues(problem):
            final = problem.output.dtype if epilogue.length == len(problem.fused_steps) else None
            for dtype in dict.fromkeys([final if final in (*COMMON, *FP8) else natural, natural]):
                if multiply := scaled_mm(self._eager, operands.a, operands.b, epilogue, dtype):
                    calls.append(self._call(SCALED_MM, operands, multiply, epilogue, dtype == final))
        return calls

    def _product_type(self, operand: str) -> str:
        """The dtype that cuBLAS writes when PyTorch still has steps to run on the product."""
        output = self._problem.output.dtype
        if output in HALVES and self._problem.arithmetic == "f32" and operand in (*HALVES, *FP8):
            return output if operand in FP8 else operand
        return {"s8": "s32", "f64": "f64"}.get(operand, "f32")

    def _library_calls(self, operands: Operands, epilogue: Epilogue, dtype: str) -> list[LibraryCall]:
        torch, out, problem = self._torch, self._eager.out, self._problem
        shape = (*out.shape[:-2], operands.a.shape[-2], operands.b.shape[-1])
        if shape != out.shape or 1 not in out.stride()[-2:]:
            result = torch.empty(shape, dtype=torch_dtype(torch, dtype), device=out.device)
        elif epilogue.length == len(problem.fused_steps) and dtype == problem.output.dtype:
            result = out
        else:
            result = torch.empty_like(out, dtype=torch_dtype(torch, dtype))
        gemm = describe(self._eager, operands.a, operands.b, result, epilogue)
        if gemm is None:
            return []
        algorithms = lt_matmuls(gemm, self._handle, self._eager.stream, self._workspace)
        launches = {f"cublasLtMatmul, algorithm {rank}": each for rank, each in enumerate(algorithms)}
        if launch := gemm_ex(gemm, self._handle):
            launches["cublasGemmEx"] = launch

        def multiply(launch: Launch) -> Any:
            launch()
            return result

        return [
            self._call(name, operands, partial(multiply, launch), epilogue, result is out)
            for name, launch in launches.items()
        ]

    def _call(
        self, name: str, operands: Operands, multiply: Callable[[], Any], epilogue: Epilogue, is_final: bool
    ) -> LibraryCall:
        out, is_whole = self._eager.out, epilogue.length == len(self._problem.fused_steps)

        def anchor() -> Any:
            for copy in operands.copies:
                copy()
            product = multiply()
            if product.shape == out.shape:
                return product
            corner = product[..., : out.shape[-2], : out.shape[-1]]
            return out.copy_(corner) if is_whole and corner.dtype == out.dtype else corner

        name = f"copies, then {name}" if operands.copies else name
        return self._eager.call(name, anchor, 1 + epilogue.length, is_single=is_final and not operands.copies)


def gated_calls(eager: Eager) -> list[list[LibraryCall]]:
    """Two products, or one with the weights side by side. A model stores them so, so that is not timed."""
    torch, (a, first, second) = eager.torch, eager.inputs[:3]
    torch.backends.cuda.matmul.allow_tf32 = MatmulAttributes(*eager.problem.attributes).fpmath in NARROW_MODES
    fused = torch.cat([first.mT, second.mT], -2).mT
    ways = {
        "two torch.matmul": lambda: Products(a @ first, a @ second),
        "torch.matmul": lambda: Products(*(a @ fused).tensor_split(2, -1)),
    }
    return [[eager.call(name, multiply, is_single=False) for name, multiply in ways.items()]]
