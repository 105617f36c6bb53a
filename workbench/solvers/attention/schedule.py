"""The order in which cuda_attention_wgmma's persistent clusters take their tiles.

kernels/cuda/attention/hopper_layout.cuh computes the same order, and gives the reasons for it.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from workbench.core.units import ceil_div
from workbench.engines.device import Device
from workbench.lowering.attention import AttentionDescriptor

_STEPS_FOR_A_TILE = 0.5  # what its epilogue costs
_SECTION_SIZES_TRIED = 32


class Schedule(NamedTuple):
    tiles: int
    clusters: int
    section_heads: int
    steps: float  # of the cluster that finishes last


@lru_cache(maxsize=1024)
def schedule_of(
    attention: AttentionDescriptor, device: Device, block_m: int, block_n: int, cluster: int
) -> Schedule:
    """The best balanced of the orders whose sections fit in L2."""
    heads = cluster if attention.group % cluster == 0 else 1
    steps = _steps_by_row(attention, cluster // heads * block_m, block_n)
    head_tiles = attention.batch * attention.heads // heads
    tiles = head_tiles * len(steps)
    clusters = min(tiles, device.sm_count // cluster)
    if steps.min() == steps.max():
        return Schedule(tiles, clusters, attention.group // heads, ceil_div(tiles, clusters) * steps[0])

    kv_bytes = attention.keys * (attention.head_dim + attention.value_dim) * attention.k.itemsize
    # Each half of Hopper's L2 keeps its own copy of what its SMs read.
    most = min(max(device.l2_bytes // 2 // kv_bytes, 1) * attention.group // heads, head_tiles)
    sizes = np.unique(np.linspace(1, most, _SECTION_SIZES_TRIED, dtype=int)).tolist()
    longest = {size: _longest_share(_in_order(steps, head_tiles, size), clusters) for size in sizes}
    best = min(longest, key=longest.__getitem__)
    return Schedule(tiles, clusters, best, longest[best])


def _steps_by_row(attention: AttentionDescriptor, rows: int, block_n: int) -> np.ndarray:
    tops = np.arange(0, attention.queries, rows)
    bottoms = np.minimum(tops + rows, attention.queries) - 1
    first, _ = attention.mask.key_ranges(attention.queries, attention.keys, tops)
    _, end = attention.mask.key_ranges(attention.queries, attention.keys, bottoms)
    return np.maximum(ceil_div(end - first // 8 * 8, block_n), 1) + _STEPS_FOR_A_TILE


def _in_order(steps: np.ndarray, head_tiles: int, section_heads: int) -> np.ndarray:
    section, within = np.divmod(np.arange(head_tiles * len(steps)), section_heads * len(steps))
    rank = within // np.minimum(section_heads, head_tiles - section * section_heads)
    return steps[np.where((section[-1] - section) % 2, rank, len(steps) - 1 - rank)]


def _longest_share(steps: np.ndarray, clusters: int) -> float:
    rounds, places = np.divmod(np.arange(len(steps)), clusters)
    return float(np.bincount(np.where(rounds % 2, clusters - 1 - places, places), steps).max())
