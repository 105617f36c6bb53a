"""What a tile of queries by keys does to an attention: its loops, its memory and the tiles that it skips."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from workbench.core.errors import Error, whole_number
from workbench.core.units import ceil_div
from workbench.lowering.attention import AttentionDescriptor
from workbench.plans.picture import draw_scores

_KNOBS = ("block_m", "block_n")


def names_a_tile(tiles: Any) -> bool:
    """Whether it is a config with `block_m` and `block_n`, with or without a solver's prefix."""
    tiles = _parsed(tiles)
    return isinstance(tiles, Mapping) and {str(id).rpartition(".")[2] for id in tiles} >= set(_KNOBS)


def read_tile(tiles: Any) -> tuple[int, int]:
    tiles = _parsed(tiles)
    if names_a_tile(tiles):
        by_name = {str(id).rpartition(".")[2]: value for id, value in tiles.items()}
        tiles = [by_name[name] for name in _KNOBS]
    if not isinstance(tiles, list | tuple) or len(tiles) != 2 or isinstance(tiles[0], list | tuple):
        raise Error(
            f"Attention's tile is (queries, keys), or a config with block_m and block_n, not {tiles!r}."
        )
    return whole_number("A tile's queries", tiles[0], 1), whole_number("A tile's keys", tiles[1], 1)


def _parsed(tiles: Any) -> Any:
    """A trial's `config` is JSON."""
    with suppress(ValueError, TypeError, RecursionError):
        return json.loads(tiles)
    return tiles


@dataclass(frozen=True)
class AttentionNest:
    """One head's scores, at the full key length."""

    attention: AttentionDescriptor
    block_m: int
    block_n: int

    @property
    def blocks(self) -> int:
        return self.attention.batch * self.attention.heads * ceil_div(self.attention.queries, self.block_m)

    @cached_property
    def _steps(self) -> tuple[np.ndarray, np.ndarray]:
        """For each block of queries, the key tiles that it visits, and those that need no mask."""
        a, step = self.attention, self.block_n
        tops = np.arange(0, a.queries, self.block_m)
        bottoms = np.minimum(tops + self.block_m, a.queries) - 1
        (first, shared_end), (shared_first, end) = (
            a.mask.key_ranges(a.queries, a.keys, rows) for rows in (tops, bottoms)
        )
        visited = np.stack([first // step, -(-end // step)], 1) * (first < end)[:, None]
        start = -(-shared_first // step)
        return visited, np.stack([start, np.maximum(shared_end // step, start)], 1)

    @property
    def _counts(self) -> tuple[int, int]:
        visited, whole = (int(np.diff(ranges).sum()) for ranges in self._steps)
        return visited, whole

    def levels(self) -> list[str]:
        a, (visited, whole) = self.attention, self._counts
        tiles = ceil_div(a.queries, self.block_m) * ceil_div(a.keys, self.block_n)
        return [
            f"Level 1: each head's {a.queries} queries are cut into blocks of {self.block_m}, which run in "
            f"parallel: {self.blocks} in all.",
            f"Level 2: a block walks its keys in steps of {self.block_n}, with an online softmax. Of a "
            f"head's {tiles} tiles of scores, {tiles - visited} are skipped, {visited - whole} are masked at "
            f"an edge, and {whole} are whole.",
        ]

    def loops(self) -> str:
        a, queries, keys = self.attention, f"i:i+{self.block_m}", f"j:j+{self.block_n}"
        kv = f"b, h // {a.group}" if a.group > 1 else "b, h"
        end = "kv_lengths[b]" if a.kv_lengths else a.keys
        walk = "first_key(i), end_key(i)" if a.mask.hides_keys else f"0, {end}"
        bias = f" + bias[b, h, {queries}, {keys}]" if a.bias else ""
        lines = [
            (f"for b, h in product(range({a.batch}), range({a.heads})):", "in parallel"),
            (f"  for i in range(0, {a.queries}, {self.block_m}):", "level 1, in parallel"),
            ("    m, l, O = -inf, 0, 0", "each row's maximum, total and output"),
            (f"    for j in range({walk}, {self.block_n}):", "level 2"),
            (f"      S = {a.scale:.4g} * Q[b, h, {queries}] @ K[{kv}, {keys}].T{bias}", "-inf where hidden"),
            ("      m, old = maximum(m, S.max(1)), m", ""),
            ("      P, rescale = exp(S - m), exp(old - m)", ""),
            (f"      l, O = rescale * l + P.sum(1), rescale * O + P @ V[{kv}, {keys}]", ""),
            (f"    out[b, h, {queries}] = O / l", "zeros for a row that saw no key"),
        ]
        return "\n".join(f"{code}  # {remark}" if remark else code for code, remark in lines)

    def memory(self) -> dict[str, int]:
        a = self.attention
        return {
            "a block's queries": a.q.itemsize * self.block_m * a.head_dim,
            "one step's K and V": a.q.itemsize * self.block_n * (a.head_dim + a.value_dim),
            "a block's scores and sums, in f32": 4 * self.block_m * (self.block_n + a.value_dim),
        }

    def waste(self) -> float:
        a, computed = self.attention, self._counts[0] * self.block_m * self.block_n
        return 1 - a.mask.pairs(a.queries, a.keys) / computed if computed else 0.0

    def svg(self) -> str:
        visited, whole = (ranges.tolist() for ranges in self._steps)
        scores = self.attention.queries, self.attention.keys
        return draw_scores(scores, (self.block_m, self.block_n), visited, whole)
