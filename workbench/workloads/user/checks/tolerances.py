"""The range that each element of a kernel's output must lie in. docs/kernels.md gives the rule."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from workbench.engines.compiling import usable_cores
from workbench.graph.reference import Bounds
from workbench.workloads.user.elements import as_numbers, finite_values, kind_of, limits_of

_DEFAULT_RTOL = {"float64": 1e-9, "float32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}
_SCALE_SAMPLES = 1 << 16
_CHUNK = 1 << 17  # elements, few enough to stay in a core's cache
_BELOW_2_TO_64 = np.nextafter(2.0**64, 0)


def bounds_of(dtype: np.dtype, expected: np.ndarray, rtol: float | None, atol: float | None) -> Bounds:
    """Flat, as `as_numbers` lays them out. Where a meter compares `dtype`, they are in its type."""
    centre, kind = as_numbers(expected, dtype).reshape(-1), kind_of(dtype)
    with np.errstate(all="ignore"):
        if kind == "bytes":
            return Bounds(centre, centre, centre)
        if kind == "integer":
            stored = np.uint8 if dtype.kind == "b" else dtype if dtype.kind in "iu" else np.int8
            return _integer_bounds(np.dtype(stored), centre, rtol or 0.0, atol)
        if dtype.itemsize == 1:
            return _narrow_bounds(dtype, centre, rtol, atol)
        part = np.dtype(limits_of(dtype).dtype)
        rtol = _DEFAULT_RTOL.get(part.name, _DEFAULT_RTOL["float64"]) if rtol is None else rtol
        if not rtol and not atol:
            rounded = centre.astype(part)
            return Bounds(rounded, rounded, rounded)
        return _float_bounds(part, centre, rtol, atol)


def _float_bounds(dtype: np.dtype, centre: np.ndarray, rtol: float, atol: float | None) -> Bounds:
    """In chunks on every core: NumPy converts 16-bit floats slowly, and every trial waits for this."""
    wide = dtype if dtype.itemsize > 4 else np.float32
    atol = rtol * _typical(_sample(centre).astype(wide)) if atol is None else atol
    rounded, low, high = (np.empty(centre.shape, dtype) for _ in range(3))

    @np.errstate(all="ignore")
    def fill(start: int) -> None:
        chunk = slice(start, start + _CHUNK)
        rounded[chunk] = centre[chunk].astype(dtype)
        ends = _range(centre[chunk].astype(wide), rtol, atol)
        # A range that rounds up to infinity would pass an overflow.
        limit = np.where(np.isinf(rounded[chunk]), np.inf, limits_of(dtype).max).astype(ends[0].dtype)
        low[chunk], high[chunk] = (np.clip(end, -limit, limit).astype(dtype) for end in ends)

    with ThreadPoolExecutor(usable_cores()) as pool:
        list(pool.map(fill, range(0, centre.size, _CHUNK)))
    return Bounds(rounded, low, high)


def _integer_bounds(dtype: np.dtype, centre: np.ndarray, rtol: float, atol: float | None) -> Bounds:
    exact = centre.astype(dtype)
    if not rtol and not atol:
        return Bounds(exact, exact, exact)
    # In uint64, whose wrapping differences are exact for every integer type. A float64 is not, past 2**53.
    radius = np.minimum(_radius(centre.astype(np.float64), rtol, atol), _BELOW_2_TO_64).astype(np.uint64)
    least, most = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype).astype(np.uint64)
    wide = exact.astype(np.uint64)
    low, high = wide - np.minimum(radius, wide - least), wide + np.minimum(radius, most - wide)
    return Bounds(exact, low.astype(dtype), high.astype(dtype))


def _narrow_bounds(dtype: np.dtype, centre: np.ndarray, rtol: float | None, atol: float | None) -> Bounds:
    """A step of fp8 is too coarse for a ratio to describe, so by default the next value either way passes."""
    rounded = centre.astype(dtype).astype(np.float32)
    low, high = _range(centre.astype(np.float32), _DEFAULT_RTOL["float32"] if rtol is None else rtol, atol)
    below, above = rounded, rounded
    if rtol is None:
        values = finite_values(dtype)
        place = np.searchsorted(values, rounded)
        below, above = (
            np.where(np.isfinite(rounded), values.take(place + step, mode="clip"), rounded)
            for step in (-1, 1)
        )
    return Bounds(rounded, np.minimum(low, below), np.maximum(high, above))


def _range(centre: np.ndarray, rtol: float, atol: float | None) -> tuple[np.ndarray, np.ndarray]:
    radius = _radius(centre, rtol, atol)
    return centre - radius, centre + radius


def _radius(centre: np.ndarray, rtol: float, atol: float | None) -> np.ndarray:
    radius = rtol * np.abs(centre) + (rtol * _typical(_sample(centre)) if atol is None else atol)
    radius[np.isinf(centre)] = 0
    return radius


def _sample(values: np.ndarray) -> np.ndarray:
    return values[:: values.size // _SCALE_SAMPLES | 1]


def _typical(values: np.ndarray) -> float:
    """A sum that cancels to near 0 still carries the rounding errors of a typical one."""
    sample = np.abs(values)
    sample = sample[np.isfinite(sample) & (sample > 0)]
    return float(np.median(sample)) if sample.size else 0.0
