"""Attention in float64, with error bounds. kernels/cuda/reference/reference_attention.cu does the same.

An output is a sum of terms p * v with independent rounding errors, so its bound follows their root sum of
squares. A bound from the sum of their magnitudes would hide a whole tile of keys in a long row.
"""

import math
from collections.abc import Sequence

import numpy as np

from workbench.ops.attention.settings import Sizes, scale_of
from workbench.ops.base import Call
from workbench.ops.bounds import Estimate, Tolerance
from workbench.tensors.dtypes import as_f32, epsilon

_SCORES_AT_ONCE = 1 << 21


def attention_tolerance(call: Call, unit: float, rounding: float) -> Tolerance:
    """`anchor` is the error of a weight that underflows, and `step` scales the error of a score."""
    sizes, dtype = Sizes.of(call), call.operands[0].dtype
    # Tensor cores take each weight p rounded to the operands' dtype.
    weight = epsilon(dtype) / 2
    # Tensor cores truncate their sums, and a sum that is already large absorbs small weights.
    summing = epsilon("f32") * (16 + 4 * math.sqrt(sizes.keys) + sizes.keys / 4)
    return Tolerance(
        anchor=2**-22 if dtype == "f16" else 2**-100,
        step=unit * (4 + math.sqrt(sizes.head_dim)),
        of_terms=5 * weight + summing + 4 * rounding,  # five roundings are over eight standard deviations
        of_sum=2 * weight + summing + rounding,
    )


def attention_reference(call: Call, inputs: Sequence[np.ndarray], allowed: Tolerance) -> Estimate:
    """Takes a few queries at a time, so that memory grows linearly with the sequence."""
    sizes, given = Sizes.of(call), call.attributes
    result = Estimate(np.zeros(call.output.shape), np.zeros(call.output.shape))
    step = max(_SCORES_AT_ONCE // max(sizes.heads * sizes.keys, 1), 1)
    for batch in range(sizes.batch):
        length = int(inputs[given.kv_lengths][batch].clip(0, sizes.keys)) if given.kv_lengths else sizes.keys
        for start in range(0, sizes.queries, step):
            rows = slice(start, min(start + step, sizes.queries))
            for whole, part in zip(result, _rows(call, inputs, allowed, batch, rows, length), strict=True):
                whole[batch, :, rows] = part
    return result


def _rows(
    call: Call, inputs: Sequence[np.ndarray], allowed: Tolerance, batch: int, rows: slice, length: int
) -> Estimate:
    sizes, given, scale = Sizes.of(call), call.attributes, as_f32(scale_of(call))
    first, end = given.mask.key_ranges(sizes.queries, length, np.arange(rows.start, rows.stop)[:, None])
    keys = slice(first.min(), end.max())
    q, k, v = inputs[0][batch, :, rows], inputs[1][batch, :, keys], inputs[2][batch, :, keys]

    def product(by_head: np.ndarray, by_kv_head: np.ndarray) -> np.ndarray:
        heads, count, inner = by_head.shape
        grouped = by_head.reshape(sizes.kv_heads, heads // sizes.kv_heads * count, inner)
        return (grouped @ by_kv_head).reshape(heads, count, by_kv_head.shape[-1])

    scores = scale * product(q, k.swapaxes(1, 2))
    if given.bias:
        shape = (sizes.batch, sizes.heads, sizes.queries, sizes.keys)
        bias = np.broadcast_to(inputs[given.bias], shape)[batch, :, rows, keys]
        scores += np.where(bias != 0, 0, -np.inf) if call.operands[given.bias].dtype == "u8" else bias
    positions = np.arange(keys.start, keys.stop)
    np.copyto(scores, -np.inf, where=(positions < first) | (positions >= end))

    largest = scores.max(-1, keepdims=True, initial=-np.inf)
    is_empty = largest == -np.inf
    largest[is_empty] = 0
    weights = np.exp(scores - largest)
    total = np.where(is_empty, np.inf, weights.sum(-1, keepdims=True))
    value, terms = product(weights, v) / total, np.sqrt(product(weights**2, v**2)) / total
    # An absolute error in a score is a relative error in its weight.
    of_scores = allowed.step * (
        np.abs(largest) + 4 * abs(scale) * np.linalg.norm(q, axis=-1, keepdims=True) + 4
    )
    radius = (allowed.of_terms + 2 * of_scores) * terms + (allowed.of_sum + of_scores) * np.abs(value)
    return Estimate(value, radius + allowed.anchor * np.sqrt(end - first) / total)
