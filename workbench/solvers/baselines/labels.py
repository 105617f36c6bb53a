"""What to call a baseline beside a ratio, and which stored baselines are too weak to quote."""

import re
from collections.abc import Mapping
from typing import Any

from workbench.graph.keys import outline_of

# The `baseline_call` of a problem that PyTorch or NumPy takes several calls for.
STEP_BY_STEP = "one call for each step"
# The id of PyTorch's scaled_dot_product_attention, whose `baseline_call` names the back end.
SDPA = "pytorch_sdpa"
# The `baseline_call` of PyTorch's fp8 matmul with a scale for each row and column.
SCALED_MM = "torch._scaled_mm"

# The `solver` of the rows of `baseline=`. No function or kernel can have this name.
USER_BASELINE = "user baseline"
# Ends its `baseline_call` if it took host arrays, beside configs that ran on a GPU.
ON_THE_HOST = "on the host"

_NO_SINGLE_CALL = "no single library call does this"
_NO_QUANTISED_CALL = "it has no call for quantised weights"
_NAMES = {
    USER_BASELINE: ("your baseline", None),
    "cublas": ("cuBLAS", None),
    "cublas_16bit": ("cuBLAS on 16-bit weights", _NO_QUANTISED_CALL),
    "cublas_dequantised": ("cuBLAS on dequantised weights", _NO_QUANTISED_CALL),
    "cublas_eager": ("cuBLAS with PyTorch eager", _NO_SINGLE_CALL),
    "cudnn": ("cuDNN", None),
    "cudnn_eager": ("cuDNN with PyTorch eager", "no single library call in PyTorch does this"),
    "pytorch": ("PyTorch eager", None),
    SDPA: ("PyTorch SDPA", None),
    "openblas": ("OpenBLAS", None),
    "accelerate": ("Accelerate", None),
    "mkl": ("MKL", None),
    "numpy": ("NumPy", None),
    "numpy_dequantised": ("NumPy on dequantised weights", _NO_QUANTISED_CALL),
}
_PLAIN_FLOATS = re.compile(r"(f16|bf16|f32|f64):\1:\1|f32:f32:f32\(tf32\)")
_QUANTISED_WEIGHTS = re.compile(r"b?f\d+:[su]\d+:.*")

SUPERSEDED = "The stored baseline was not the library's fastest call, so no ratio is given. Sweep again."


def baseline_name(id: str) -> str:
    return _NAMES.get(id, (id, None))[0]


def baseline_label(row: Mapping[str, Any]) -> str:
    """The name of a baseline's row, with any caveat. It belongs beside every ratio to that row."""
    name, caveat = _NAMES.get(row["solver"], (row["solver"], None))
    if (
        not _is_from_one_call(row)
        and row["solver"].startswith("cublas")
        and SCALED_MM in row["baseline_call"]
    ):
        name = SCALED_MM  # on some cards its kernel is not cuBLAS's
    elif _is_from_one_call(row) and row["solver"] == "cudnn":
        caveat = "only its first ten plans were tried"
    elif _is_from_one_call(row) and row["solver"] in ("pytorch", "numpy"):
        caveat = STEP_BY_STEP
    elif not _is_from_one_call(row) and row["solver"] == SDPA:
        caveat = row["baseline_call"]
    elif not _is_from_one_call(row) and row["baseline_call"].startswith(STEP_BY_STEP):
        caveat = caveat or _NO_SINGLE_CALL
    elif not _is_from_one_call(row) and row["baseline_call"].endswith(ON_THE_HOST):
        caveat = ON_THE_HOST
    elif row["solver"] == USER_BASELINE and _was_repeated_on_a_gpu(row):
        caveat = "not in a CUDA graph"
    return f"{name} ({caveat})" if caveat else name


def is_superseded(row: Mapping[str, Any]) -> bool:
    """Whether the library has a much faster call than a stored baseline's. A row without dtypes stands."""
    has_dtypes = isinstance(row.get("dtypes"), str) and row["dtypes"]
    if not has_dtypes or not row["is_baseline"] or not _is_from_one_call(row):
        return False
    key = str(row.get("problem"))
    if row["solver"] == "cublas":
        return not _PLAIN_FLOATS.fullmatch(row["dtypes"]) or _has_unaligned_rows(key)
    if row["solver"] == "pytorch":  # its own kernel was not tried, and can be twice as fast as cuDNN's
        return "=batchnorm_inference(" in key
    if row["solver"] == "numpy":
        return bool(_QUANTISED_WEIGHTS.fullmatch(row["dtypes"]))
    return row["solver"] in ("cublas_eager", "cudnn_eager")


def _has_unaligned_rows(key: str) -> bool:
    """cuBLAS is up to four times as fast on copies whose rows are padded to 16 bytes."""
    problem = outline_of(key)
    matrices = [*problem.inputs[:2], problem.output] if problem else []
    return any(min(m.shape[-2:]) > 1 and max(m.strides[-2:]) * m.itemsize % 16 for m in matrices)


def _was_repeated_on_a_gpu(row: Mapping[str, Any]) -> bool:
    """A kernel's hot samples are replayed from a graph, which leaves shorter gaps than a function's calls."""
    return row.get("operation") == "kernel" and str(row.get("timing_method")).startswith("hot-events")


def _is_from_one_call(row: Mapping[str, Any]) -> bool:
    """Rows without `baseline_call` were stored when only one way of calling the library was tried."""
    return not isinstance(row.get("baseline_call"), str)
