"""Compares results with PyTorch's. A sweep has already checked each kernel, element by element."""

import math
from collections.abc import Callable, Sequence

import torch

# Two right results may differ by this share of their norm.
_USUAL_ERROR = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 4e-2}
_TF32_ERROR = 5e-3  # on a GPU, PyTorch's f32 convolutions round to it by default
_TIMES_KNOWN_ERROR = 3
_TIMES_OWN_ERROR = 1.5  # of the original, against the same model in f32
# More than this from torch.compile is no rounding: the model is random, or too sensitive to check.
_MOST_KNOWN_ERROR = 0.1


def error_of(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """The norm of the difference, over the expected norm. Infinities and NaNs must be in the same places."""
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return math.inf
    wide = torch.complex128 if expected.is_complex() else torch.float64
    actual, expected = actual.to(wide), expected.to(wide)
    is_finite = expected.isfinite()
    if not (
        (actual == expected) | (actual.isnan() & expected.isnan()) | (is_finite & actual.isfinite())
    ).all():
        return math.inf
    difference = (actual - expected).where(is_finite, 0).norm().item()
    return difference and difference / max(expected.where(is_finite, 0).norm().item(), math.ulp(0))


def disagreement(
    actual: Sequence[torch.Tensor],
    expected: Sequence[torch.Tensor],
    known: Sequence[torch.Tensor] = (),
    in_f32: Callable[[], Sequence[torch.Tensor]] = tuple,
) -> str | None:
    """None if the results agree. `known` are torch.compile's, which show this model's own rounding.

    They may share the original's rounding, where our fused kernels round less often. So a result that is
    further off still passes if it is about as near as the original's to the one from `in_f32`.
    """
    if len(actual) != len(expected):
        return f"it gives {len(actual)} tensors, and not {len(expected)}"
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        is_tf32 = theirs.is_cuda and theirs.dtype == torch.float32
        allowed = _TF32_ERROR if is_tf32 else _USUAL_ERROR.get(theirs.dtype, 0)
        if len(known) == len(expected):
            allowed = max(
                allowed, min(_TIMES_KNOWN_ERROR * error_of(known[index], theirs), _MOST_KNOWN_ERROR)
            )
        if (error := error_of(ours, theirs)) > allowed:
            exact = in_f32()
            if len(exact) == len(expected) and _is_as_exact(ours, theirs, exact[index]):
                continue
            return f"result {index} is off by {error:.2g} of its norm, where {allowed:.2g} is allowed"
    return None


def _is_as_exact(ours: torch.Tensor, theirs: torch.Tensor, exact: torch.Tensor) -> bool:
    errors = [error_of(each.to(exact.dtype), exact) for each in (ours, theirs)]
    return ours.dtype == theirs.dtype and errors[0] <= min(_TIMES_OWN_ERROR * errors[1], _MOST_KNOWN_ERROR)
