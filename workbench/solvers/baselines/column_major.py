"""Puts a product of PyTorch tensors, and its epilogue, in cuBLAS's column-major terms."""

from dataclasses import replace
from typing import Any

from workbench.ops.matmul import MatmulAttributes
from workbench.solvers.baselines.cublas import Gemm, Matrix
from workbench.solvers.baselines.epilogues import Epilogue, varying_axes
from workbench.solvers.baselines.pytorch_eager import Eager, torch_dtype
from workbench.tensors.dtypes import FP8, HALVES, spell_dtype
from workbench.tensors.specs import merge_axes


def describe(eager: Eager, a: Any, b: Any, result: Any, epilogue: Epilogue) -> Gemm | None:
    """None if cuBLAS cannot express these layouts or this epilogue."""
    tensors = [a, b, result, *([eager.value(epilogue.residual)] if epilogue.residual else [])]
    # A row-major result is computed as its transpose, Bᵀ Aᵀ.
    is_swapped = result.stride(-1) == 1 or result.shape[-1] == 1
    if is_swapped:
        tensors = [each.mT for each in (b, a, *tensors[2:])]
    found = _batch_of_matrices(tensors, result.shape[:-2])
    if found is None or (epilogue.bias and not is_swapped):
        return None
    batch, (first, second, d, *residual) = found
    if any(each.is_transposed or each.dtype != d.dtype for each in (d, *residual)):
        return None
    mode = MatmulAttributes(*eager.problem.attributes).fpmath
    compute = {"s8": "f32" if d.dtype == "f32" else "s32", "f64": "f64", "f32": mode}.get(first.dtype)
    gemm = Gemm(
        *(first, second, d, batch, compute or "f32"),
        is_fast_accumulating=mode == "any" and first.dtype in FP8,
        residual=residual[0] if residual else None,
        activation=epilogue.activation,
    )
    # A model's bias and scales are constants, so putting them in cuBLASLt's form is not timed.
    if epilogue.bias:
        gemm = _with_bias(eager, gemm, eager.value(epilogue.bias))
    return _with_scales(eager, gemm, epilogue, -1 if is_swapped else -2)


def _batch_of_matrices(tensors: list[Any], shape: tuple[int, ...]) -> tuple[int, list[Matrix]] | None:
    strides = [each.expand(*shape, *each.shape[-2:]).stride()[:-2] for each in tensors]
    (batch, steps), *other_axes = merge_axes(shape, strides) or [(1, (0,) * len(tensors))]
    matrices = list(filter(None, map(_matrix, tensors, steps)))
    if other_axes or len(matrices) < len(tensors):
        return None
    shared, *rest = matrices
    are_adjacent = all(not m.is_transposed and m.batch_stride == m.leading * m.columns for m in rest)
    if not shared.batch_stride and are_adjacent:  # a batch that shares its weights is one larger matmul
        return 1, [shared, *(replace(each, columns=each.columns * batch) for each in rest)]
    return batch, matrices


def _matrix(tensor: Any, batch_stride: int) -> Matrix | None:
    """None unless one of the last two axes is dense. An axis of one element has no stride to speak of."""
    (rows, columns), (down, across) = tensor.shape[-2:], tensor.stride()[-2:]
    pointer, dtype = tensor.data_ptr(), spell_dtype(tensor.dtype)
    if down == 1 or (rows == 1 and across != 1):
        return Matrix(pointer, dtype, rows, columns, across if columns > 1 else rows, batch_stride)
    if across == 1 or columns == 1:
        return Matrix(pointer, dtype, columns, rows, down if rows > 1 else columns, batch_stride, True)
    return None


def _with_bias(eager: Eager, gemm: Gemm, bias: Any) -> Gemm:
    dtype = gemm.d.dtype
    if gemm.a.dtype in ("s8", *FP8) and dtype not in HALVES:
        dtype = "f32" if gemm.a.dtype == "s8" else "bf16"
    vector = bias.flatten().expand(gemm.d.rows).to(torch_dtype(eager.torch, dtype)).contiguous()
    return replace(gemm, bias=vector.data_ptr(), owned=(*gemm.owned, vector))


def _with_scales(eager: Eager, gemm: Gemm, epilogue: Epilogue, row_axis: int) -> Gemm | None:
    """`row_axis` is the problem's axis that runs along D's rows."""
    alpha = 1.0
    vectors: dict[bool, Any] = {}  # by whether it has a value for each row
    one_row = eager.out.narrow(row_axis, 0, 1)  # a batch that became one matmul has its columns in this order
    for scale in epilogue.scales:
        axes, values = varying_axes(eager.problem, scale), eager.value(scale)
        if not axes:
            alpha *= float(values)
        elif axes == {row_axis}:
            vectors[True] = vectors.get(True, 1) * values.float().flatten()
        elif row_axis not in axes:
            vectors[False] = vectors.get(False, 1) * values.float().expand_as(one_row).flatten()
        else:
            return None
    if not vectors:
        return replace(gemm, alpha=alpha)
    ones = eager.torch.ones(max(gemm.d.rows, gemm.d.columns), device=eager.out.device)
    by_row = alpha * vectors.get(True, ones)
    gemm = replace(gemm, row_scales=by_row.data_ptr(), owned=(*gemm.owned, by_row))
    if gemm.a.dtype not in FP8:
        return None if False in vectors else gemm
    if gemm.batch > 1:
        return None
    by_column = vectors.get(False, ones)
    return replace(gemm, column_scales=by_column.data_ptr(), owned=(*gemm.owned, by_column))
