"""What a trial's row says of the work that it did: in which type, on how much data, and how fast."""

import math
import re
from typing import Any

from workbench.engines.peaks import PUBLISHED
from workbench.engines.registry import stored_timing
from workbench.graph.keys import outline_of
from workbench.ops.registry import find_anchor
from workbench.tensors.dtypes import DTYPES, FP8, HALVES, INTEGERS, promote, value_dtype
from workbench.workloads.registry import stored_workload

# A row, as a dict or as a line of a frame, where a missing value is NaN.
Trial = Any

# These baselines multiply wider weights than the problem has, so their rows' bytes are not what they moved.
ON_WIDER_WEIGHTS = ("cublas_16bit", "cublas_dequantised", "numpy_dequantised")

_FASTEST_FIRST = (*FP8, "s8", "u8", *HALVES, "f32", "f64")
_MODE = re.compile(r" fpmath=(tf32|bf16|f16)\b")
_ARRAY = re.compile(r"=(\w+)\[([\dx]{0,99})\]")


def text_of(trial: Trial, column: str) -> str:
    return value if isinstance(value := trial.get(column), str) else ""


def per_second(trial: Trial, column: str) -> float:
    """The rate of the column `flops` or `bytes`, or 0 if the count or the time is unknown."""
    count, time_us = trial.get(column) or 0, trial.get("time_us") or 0
    return count / time_us * 1e6 if 0 < count < math.inf and time_us > 0 else 0.0


def is_stated(trial: Trial) -> bool:
    """Whether its FLOPs and bytes were given by a kernel's author, rather than counted by us."""
    return stored_workload(text_of(trial, "operation")).states_its_work


def is_timed_in(trial: Trial, cache: str) -> bool:
    """`cache` is `cold` or `hot`. An imported time is neither."""
    return text_of(trial, "timing_method").startswith(cache)


def roof_dtype(trial: Trial) -> str:
    """The type whose peak bounds its arithmetic. For a user's kernel, the fastest that its arrays have."""
    key = text_of(trial, "problem")
    if is_stated(trial):
        held = {dtype for dtype, _ in _ARRAY.findall(key)}
        return next((dtype for dtype in _FASTEST_FIRST if dtype in held), "f32")
    names = map(value_dtype, text_of(trial, "dtypes").partition("(")[0].split(":"))
    dtypes = [name for name in names if name in DTYPES]
    op = find_anchor(trial.get("operation"))
    if not dtypes or (op and not op.multiplies_matrices):
        return "f64" if "f64" in dtypes else "f32"
    operands, peaks = set(dtypes[:2]), PUBLISHED.get(trial.get("device"))
    mode = _MODE.search(key)
    if mode and (mode[1] in peaks.flops if peaks else stored_timing(text_of(trial, "engine")).honours_fpmath):
        return mode[1]
    if operands <= INTEGERS.keys() - {"s32"}:
        return "s8"
    return min(operands) if operands <= set(FP8) else promote(operands)


def cached_bytes(trial: Trial) -> float:
    """The most of its bytes that need not have crossed the memory bus while the clock ran."""
    peaks = PUBLISHED.get(trial.get("device"))
    if is_timed_in(trial, "hot"):
        return peaks.l2_bytes if peaks else math.inf
    # A kernel ends when its writes reach L2, which passes them on later.
    problem = outline_of(text_of(trial, "problem"))
    return min(problem.bytes_written, peaks.l2_bytes) if peaks and problem else 0


def outruns_its_arrays(trial: Trial) -> bool:
    """Whether a user's kernel claims more bytes than reading and writing all its arrays would move."""
    arrays = _ARRAY.findall(text_of(trial, "problem")) if is_stated(trial) else []
    held = sum(
        _itemsize(dtype) * math.prod(int(size) for size in shape.split("x") if size)
        for dtype, shape in arrays
    )
    return bool(arrays) and (trial.get("bytes") or 0) > 2 * held


def _itemsize(dtype: str) -> float:
    """The bytes in an element of a type such as f32, complex64, struct12 or bool."""
    digits = re.search(r"\d{1,9}", dtype)
    return max(int(digits[0]) / (1 if dtype.startswith("struct") else 8), 1) if digits else 1
