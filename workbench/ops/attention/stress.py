"""Inputs that expose an attention kernel's usual faults, which normal values leave hidden.

Some queries are aimed at one key each, which makes its score an outlier. The first and last keys that a
query sees come late in one walking direction each, so the running sums must be rescaled. An outlier just
outside the mask changes the result greatly if a kernel lets it in. Some rows also have all their scores
lowered, which changes nothing unless a maximum starts at 0, or the zeros that pad a tile count as keys.
"""

import math
from collections.abc import Sequence

import numpy as np

from workbench.core.units import ceil_div
from workbench.ops.attention.settings import Sizes, scale_of
from workbench.ops.base import Call
from workbench.tensors.specs import overlaps_itself

# Where each kind of query aims, as a share of the way from its first key to its last and a further shift,
# and whether the score is so large that its exponential overflows unless the row's maximum is subtracted.
_AIMS = np.array(
    [(1, 0, 0), (0, 0, 0), (1, 1, 0), (0, -1, 0), (1, 0, 1), (0, 0, 1), (0.5, 0, 0), (0.75, 0, 1)]
)
_OVERFLOWING_SCORE = 400
_UNDERFLOWING_SCORE = -200
_SHARED_ELEMENT = 4  # the first of every key, through which a query lowers all its scores alike
_LEAST_NORM = 8  # of a key that is aimed at; with a small head size, many others would else score higher
_LARGEST_ELEMENT = 1000  # of an aimed query; f16 holds it
_MOST_AIMED = 1 << 15
_LEAST_ROWS = 64
_LEAST_LENGTHS = 3


def rounds(call: Call) -> int:
    """A problem with few queries or sequences needs several rounds to meet every kind of aim and length."""
    sizes = Sizes.of(call)
    rows = sizes.batch * sizes.heads * sizes.queries
    if not rows or not sizes.keys:
        return 0
    for_lengths = ceil_div(_LEAST_LENGTHS, sizes.batch) if call.attributes.kv_lengths else 1
    return max(min(ceil_div(_LEAST_ROWS, rows), len(_AIMS)), for_lengths)


def make_harder(call: Call, inputs: Sequence[np.ndarray], turn: int, rng: np.random.Generator) -> str:
    sizes, given = Sizes.of(call), call.attributes
    words = ["outliers among the scores, at both edges of the mask and just outside them"]
    words += ["rows of scores far below 0"] * (sizes.head_dim > 1)
    lengths = np.full(sizes.batch, sizes.keys)
    if given.kv_lengths:
        lengths = inputs[given.kv_lengths]
        lengths[:] = _lengths(sizes, turn, rng)
    _aim_queries(call, inputs[0], inputs[1], lengths, turn, rng)
    if given.bias:
        _hide_keys(inputs[given.bias], turn)
        words.append("a bias that hides keys, and whole rows")
    if given.kv_lengths:
        _spoil_unused_keys(call, inputs, lengths)
        listed = ", ".join([*map(str, lengths[:8]), *["..."] * (sizes.batch > 8)])
        words.append(f"the key lengths {listed}, with NaN past them")
    return "; ".join(words)


def _lengths(sizes: Sizes, turn: int, rng: np.random.Generator) -> np.ndarray:
    """An odd length ends inside a tile. Under a bottom-right mask, one below `queries` leaves empty rows."""
    keys = sizes.keys
    kinds = [min(keys * 2 // 3 | 1, keys - 1), min(sizes.queries // 2 + 1, keys), 0, keys, keys - 1, 1]
    lengths = np.concatenate([kinds, rng.integers(0, keys + 1, (turn + 1) * sizes.batch)])
    return lengths[turn * sizes.batch :][: sizes.batch]


def _aim_queries(
    call: Call, q: np.ndarray, k: np.ndarray, lengths: np.ndarray, turn: int, rng: np.random.Generator
) -> None:
    sizes, scale = Sizes.of(call), scale_of(call)
    rows = math.prod(q.shape[:3])
    count = min(max(rows // 2, _LEAST_ROWS), rows, _MOST_AIMED)
    batch, head, query = np.unravel_index(np.sort(rng.choice(rows, count, replace=False)), q.shape[:3])
    # Each run of eight rows starts one aim later, so that no query has the same aim in every head.
    order = np.arange(count)
    share, shift, overflows = _AIMS[(turn + order + order // len(_AIMS)) % len(_AIMS)].T
    first, end = call.attributes.mask.key_ranges(sizes.queries, lengths[batch], query)
    key = (first + share * (end - 1 - first) + shift).astype(int).clip(0, sizes.keys - 1)
    # The lesser outlier takes about half of its row's weight, so that the other keys still count.
    score = np.where(overflows, _OVERFLOWING_SCORE, np.log(end - first + 1) + 1)[:, None]
    places, shared = (batch, head // (sizes.heads // sizes.kv_heads), key), slice(int(sizes.head_dim > 1))
    target = k[places].astype(np.float32)
    target[:, shared] = 0
    target *= np.maximum(_LEAST_NORM / np.linalg.norm(target, axis=-1, keepdims=True).clip(1e-6), 1)
    k[places], k[..., shared] = target.astype(k.dtype), _SHARED_ELEMENT
    with np.errstate(all="ignore"):
        aim = target * score / (scale * (target**2).sum(-1, keepdims=True))
        aim[(turn + order) % 3 == 0, shared] = np.divide(_UNDERFLOWING_SCORE, _SHARED_ELEMENT * scale)
    q[batch, head, query] = np.nan_to_num(aim).clip(-_LARGEST_ELEMENT, _LARGEST_ELEMENT).astype(q.dtype)


def _hide_keys(bias: np.ndarray, turn: int) -> None:
    """Hides keys at random, and in some rows the first half of the keys, the second half, or all."""
    if bias.size == 1:
        return
    hidden, threshold = (0, 20) if bias.dtype == np.uint8 else (-np.inf, -1)
    bias[bias < threshold] = hidden
    kinds = (np.arange(bias.size // bias.shape[-1]).reshape(bias.shape[:-1]) + turn) % 8
    half = bias.shape[-1] // 2
    for kind, keys in ((1, slice(half)), (3, slice(half, None)), (5, slice(None))):
        bias[kinds == kind, keys] = hidden


def _spoil_unused_keys(call: Call, inputs: Sequence[np.ndarray], lengths: np.ndarray) -> None:
    sizes, bias = Sizes.of(call), call.attributes.bias
    by_key = [inputs[position].swapaxes(2, 3) for position in (1, 2)]
    if bias and inputs[bias].dtype != np.uint8 and inputs[bias].shape[::3] == (sizes.batch, sizes.keys):
        by_key.append(inputs[bias])
    for array in by_key:
        if not overlaps_itself(array.shape, array.strides, array.itemsize):  # else sequences share memory
            for batch, length in enumerate(lengths):
                array[batch, ..., length:] = np.nan
