"""Cuts the sizes that a Dim can take into ranges. A range's kernels are built for its top, its capacity."""

import math
from collections.abc import Collection

from workbench.tensors.dims import Dim

# Past this size, whole waves of tiles decide the time, and the best tile changes twice as often.
_FINER_FROM = 128
_MOST_COMBINATIONS = 32


def capacities(dims: Collection[Dim]) -> dict[str, list[int]]:
    """Rising, by the Dim's name. 0 and 1 are ranges of their own, since they change what a graph computes.

    Every combination needs its own kernels, so the more Dims there are, the wider are their ranges.
    """
    between = {dim.name: _between_one_and(dim.max) for dim in dims}
    while math.prod(len(sizes) + 2 for sizes in between.values()) > _MOST_COMBINATIONS and any(
        between.values()
    ):
        longest = max(between, key=lambda name: len(between[name]))
        between[longest] = between[longest][-2::-2][::-1]
    return {dim.name: sorted({0, 1, *between[dim.name], dim.max}) for dim in dims}


def _between_one_and(most: int) -> list[int]:
    powers = [1 << bit for bit in range(2, most.bit_length())]
    halfway = [3 * size // 2 for size in powers if size >= _FINER_FROM]
    return sorted(size for size in (*powers, *halfway) if size < most)
