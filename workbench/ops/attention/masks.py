"""Which keys each query of an attention sees. kernels/common/attention_mask.h is the same rule in C."""

import numbers
from typing import Any, NamedTuple

import numpy as np

from workbench.core.errors import Error

BOTTOM_RIGHT = "bottom_right"
_UNLIMITED = -1  # a side of a window, as FlashAttention spells it


class Mask(NamedTuple):
    """A query sees the keys from `left` before its own position to `right` after it. None is no limit.

    Query i has position i. With `bottom_right`, the last query has the position of its sequence's last key.
    """

    left: int | None = None
    right: int | None = None
    bottom_right: bool = False

    @staticmethod
    def of(causal: bool | str, window: int | tuple[int, int] | None) -> "Mask":
        sides = (window - 1,) * 2 if isinstance(window, int) else window or (_UNLIMITED,) * 2
        left, right = (None if side == _UNLIMITED else side for side in sides)
        return Mask(left, 0 if causal else right, causal == BOTTOM_RIGHT)

    @property
    def is_causal(self) -> bool:
        return self.right == 0

    @property
    def hides_keys(self) -> bool:
        return self.left is not None or self.right is not None

    def simplified(self, queries: int, keys: int, has_lengths: bool) -> "Mask":
        """Drops the limits that hide nothing at these sizes, so that equal work has equal keys."""
        left, right, bottom_right = self
        if left is not None and left >= (keys if bottom_right else queries) - 1:
            left = None
        if bottom_right and queries == 1 and left is None:
            return Mask()
        bottom_right &= has_lengths or queries != keys
        if right is not None and right >= keys - 1 and not bottom_right:
            right = None
        return Mask(left, right, bottom_right)

    def key_ranges(self, queries: int, length: Any, rows: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """The first key that each query sees, or each of `rows`, and the end of its range."""
        rows = np.arange(queries) if rows is None else np.asarray(rows)
        positions = rows + (length - queries) * self.bottom_right
        end = np.zeros_like(rows) + length if self.right is None else positions + self.right + 1
        first = np.zeros_like(rows) if self.left is None else positions - self.left
        return first.clip(0, length), end.clip(0, length)

    def pairs(self, queries: int, length: int) -> int:
        """How many scores it leaves, in constant time, since a stored key may name any size."""
        shift = (length - queries) * self.bottom_right
        ends = (
            queries * length if self.right is None else _sum_clipped(shift + self.right + 1, queries, length)
        )
        return ends - (0 if self.left is None else _sum_clipped(shift - self.left, queries, length))

    def keys_seen(self, queries: int, length: int) -> int:
        """How many keys at least one query sees."""
        first, end = self.key_ranges(queries, length, [0, queries - 1])
        return int(end[1] - first[0]) if queries else 0

    def queries_seeing(self, queries: int, length: int) -> int:
        """How many queries see at least one key."""
        shift = (length - queries) * self.bottom_right
        first = 0 if self.right is None else max(-shift - self.right, 0)
        end = queries if self.left is None else min(length - shift + self.left, queries)
        return max(end - first, 0) if length else 0


def parse_causal(value: Any) -> bool | str:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if not isinstance(value, str) or value not in ("top_left", BOTTOM_RIGHT):
        raise Error(f"causal must be False, True (top left) or {BOTTOM_RIGHT!r}, not {value!r}.")
    return value if value == BOTTOM_RIGHT else True


def parse_window(value: Any) -> int | tuple[int, int]:
    if _is_whole(value, 1):
        return int(value)
    if isinstance(value, tuple | list) and len(value) == 2:
        left, right = (_UNLIMITED if side is None else side for side in value)
        if _is_whole(left, _UNLIMITED) and _is_whole(right, _UNLIMITED):
            return int(left), int(right)
    raise Error(
        "window must be a whole number of at least 1, or (left, right), the keys that a query sees on each "
        f"side of its own position, with -1 for all. It is {value!r}."
    )


def _is_whole(value: Any, least: int) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= least


def _sum_clipped(start: int, count: int, most: int) -> int:
    """The sum of `count` consecutive numbers from `start`, each clipped to 0..most."""

    def sum_below(end: int) -> int:
        rising = min(max(end, 0), most)
        return rising * (rising - 1) // 2 + max(end - most, 0) * most

    return sum_below(start + count) - sum_below(start)
