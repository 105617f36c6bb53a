"""Test rows that show the faults of a row-wise kernel which normal values hide."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from workbench.tensors.dtypes import COMMON, dtype_name, epsilon
from workbench.tensors.specs import Shape

_FAR = 1e4

# Each changes a row of normal values, given how far from zero its dtype lets it go.
HardRows = Mapping[str, Callable[[np.ndarray, float], np.ndarray]]


def _with_late_outlier(row: np.ndarray, offset: float) -> np.ndarray:
    row.flat[-1] = _FAR
    return row


def _mostly_masked(row: np.ndarray, offset: float) -> np.ndarray:
    row.flat[: row.size * 3 // 4] = -np.inf
    return row


# They catch a variance from E[x²] - E[x]², an eps that is left out, and a maximum that is not subtracted,
# starts at 0, or misses the end of the row.
HARD_ROWS: HardRows = {
    "a row far below zero": lambda row, offset: row - offset,
    "a row far above zero": lambda row, offset: row + offset,
    "a row that ends in an outlier": _with_late_outlier,
    "a row of tiny values": lambda row, offset: row / 1024,
}
# An online softmax that has seen only -inf must not compute exp(-inf + inf).
SOFTMAX_ROWS: HardRows = {**HARD_ROWS, "a row that starts with a run of -inf": _mostly_masked}


def plant_hard_rows(
    rows: HardRows,
    inputs: Sequence[np.ndarray],
    shape: Shape,
    axes: Sequence[int],
    turn: int,
    rng: np.random.Generator,
) -> str:
    """Changes the same rows of every input of this shape, and describes them. Few rows take several turns."""
    others = [size for axis, size in enumerate(shape) if axis not in axes]
    count = min(math.prod(others), len(rows))
    chosen = list(rows)[turn * count :][:count]
    for place, description in zip(rng.choice(math.prod(others), count, replace=False), chosen, strict=False):
        for array in inputs:
            if array.shape == shape and (dtype := dtype_name(array.dtype)) in COMMON:
                row = np.moveaxis(array, axes, range(-len(axes), 0))[(*np.unravel_index(place, others), ...)]
                # Any further from zero, the dtype would round the row's spread away.
                offset = min(_FAR, 2 / epsilon(dtype))
                row[...] = rows[description](row.astype(np.float32), offset)
    return ", and ".join(chosen)
