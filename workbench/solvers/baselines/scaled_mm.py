"""`torch._scaled_mm` with a scale for each row and column. Where cuBLASLt has none, it runs CUTLASS."""

from collections.abc import Callable
from typing import Any

from workbench.core.errors import Unsupported
from workbench.graph.problem import Problem
from workbench.ops.matmul import MatmulAttributes
from workbench.solvers.baselines.epilogues import Epilogue, epilogues, has_quantised_weights, varying_axes
from workbench.solvers.baselines.pytorch_eager import Eager, torch_dtype
from workbench.tensors.dtypes import FP8, HALVES


def row_wise_epilogues(problem: Problem) -> list[Epilogue]:
    """What the call could fuse: the scales and a bias, and the scales alone, as it refuses some biases."""
    if not {spec.dtype for spec in problem.operands[:2]} <= {*FP8} or has_quantised_weights(problem):
        return []
    possible = [each for each in epilogues(problem) if not (each.residual or each.activation)]
    scales = possible[0].scales
    is_row_wise = any(varying_axes(problem, scale) for scale in scales)
    return [each for each in possible if each.scales == scales] if is_row_wise else []


def scaled_mm(eager: Eager, a: Any, b: Any, epilogue: Epilogue, dtype: str) -> Callable[[], Any] | None:
    """None unless the batch is just more rows of `a`. The call raises Unsupported if PyTorch refuses it.

    `a` and `b` may be padded. As for cuBLASLt, putting the scales and bias in the call's form is not timed.
    """
    torch, problem = eager.torch, eager.problem
    *batch, m, n = problem.output.shape
    if b.shape[:-2].numel() != 1:
        return None
    try:
        rows_of_a, weights = a.view(-1, a.shape[-1]), b[(0,) * (b.ndim - 2)]
    except RuntimeError:
        return None
    by_row = torch.ones((*batch, a.shape[-2], 1), device=a.device)
    by_column = torch.ones((1, b.shape[-1]), device=a.device)
    for scale in epilogue.scales:
        values = torch.as_tensor(eager.value(scale), device=a.device).float()
        if -1 in varying_axes(problem, scale):
            by_column[:, :n] *= values.flatten()
        else:
            by_row[..., :m, :] *= values
    options = {
        "out_dtype": torch_dtype(torch, dtype),
        "use_fast_accum": MatmulAttributes(*problem.attributes).fpmath == "any",
    }
    if epilogue.bias:
        bias_type = torch_dtype(torch, dtype if dtype in HALVES else "bf16")
        options["bias"] = torch.zeros(b.shape[-1], dtype=bias_type, device=a.device)
        options["bias"][:n] = eager.value(epilogue.bias).flatten()
    operands, shape = (rows_of_a, weights, by_row.view(-1, 1), by_column), (*batch, a.shape[-2], b.shape[-1])

    def multiply() -> Any:
        try:
            return torch._scaled_mm(*operands, **options).view(shape)
        except (RuntimeError, ValueError) as refusal:
            raise Unsupported(f"PyTorch refused the call: {refusal}") from None

    return multiply
