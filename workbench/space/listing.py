"""Lists the points that pass a set of checks, or samples them, without ever holding the full product.

Points are built a knob at a time, and each check prunes them as soon as its last knob is placed.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

# A space that would need more points than this at any step is sampled instead.
MOST_LISTED = 1 << 23
_SAMPLED = 1 << 18
# Candidates that one step may test in search of survivors. It bounds time, as the two above bound memory.
_MOST_TESTED = 1 << 25
# A sample that the checks left smaller than this is drawn again and merged.
_ENOUGH = 1 << 10
_MOST_DRAWS = 12
# Chunks keep an expression's intermediate columns in cache.
_CHUNK = 1 << 16

# For each knob placed so far, by its position: a column of indices into its choices.
Columns = Mapping[int, np.ndarray]


@dataclass(frozen=True)
class Listing:
    points: np.ndarray
    is_complete: bool  # otherwise a uniform sample, without repeats
    size: int  # of the whole space; an estimate if sampled


@dataclass(frozen=True, eq=False)
class Check:
    positions: frozenset[int]
    holds: Callable[[Columns, tuple[int, ...]], np.ndarray]  # the columns broadcast to the shape
    broadcasts: bool  # otherwise the shape has one axis


class NoneLeft(Exception):
    def __init__(self, check: Check, is_certain: bool) -> None:
        self.check = check
        self.is_certain = is_certain  # otherwise only a sample was tested


def list_points(radices: Sequence[int], checks: Sequence[Check], seed: int) -> Listing:
    """Every point in order or, if there are too many, a sample in random order."""
    rng = np.random.default_rng(seed)
    is_small = math.prod(radices) <= MOST_LISTED
    order = range(len(radices)) if is_small else _checked_first(radices, checks)
    samples, sizes = [], []
    for _ in range(_MOST_DRAWS):
        draw = _Draw(radices, checks, rng)
        try:
            points = draw.run(order)
        except NoneLeft as error:
            if error.is_certain:
                raise
            emptied = error
            sizes.append(0)
            continue
        if draw.is_complete:
            return Listing(points if is_small else points[np.lexsort(points.T[::-1])], True, len(points))
        samples.append(points)
        sizes.append(len(points) * draw.offered // draw.tested)
        if sum(map(len, samples)) >= _ENOUGH:
            break
    if not samples:
        raise emptied
    points = samples[0] if len(samples) == 1 else np.unique(np.concatenate(samples), axis=0)
    return Listing(points[rng.permutation(len(points))], False, max(sum(sizes) // len(sizes), len(points)))


def passing(check: Check, columns: Columns, count: int) -> np.ndarray:
    holds = np.empty(count, bool)
    for start in range(0, count, _CHUNK):
        chunk = slice(start, start + _CHUNK)
        holds[chunk] = check.holds({p: columns[p][chunk] for p in check.positions}, holds[chunk].shape)
    return holds


def _checked_first(radices: Sequence[int], checks: Sequence[Check]) -> list[int]:
    """Sampling starts as late as it can, so that tight checks see whole products and not their samples."""
    order: list[int] = []
    while waiting := [rest for check in checks if (rest := check.positions.difference(order))]:
        cheapest = min(waiting, key=lambda rest: math.prod(radices[p] for p in rest))
        order += sorted(cheapest, key=lambda p: (radices[p], p))
    return order + [p for p in range(len(radices)) if p not in order]


class _Draw:
    """One pass over the knobs. It tests `tested / offered` of the product."""

    def __init__(self, radices: Sequence[int], checks: Sequence[Check], rng: np.random.Generator) -> None:
        self._radices = radices
        self._waiting = list(checks)
        self._rng = rng
        self._dtype = np.min_scalar_type(max(radices, default=1))
        self._columns: Columns = {}
        self._count = 1
        self.tested = self.offered = 1

    @property
    def is_complete(self) -> bool:
        return self.tested == self.offered

    def run(self, order: Sequence[int]) -> np.ndarray:
        self._keep(self._due(set()))
        for position in order:
            radix, due = self._radices[position], self._due({*self._columns, position})
            if self._count * radix <= (MOST_LISTED if self.is_complete else _SAMPLED):
                self._extend(position, due)
            else:
                self._search(position, due)
        points = np.empty((self._count, len(self._radices)), self._dtype)
        for position, column in self._columns.items():
            points[:, position] = column
        return points

    def _due(self, placed: set[int]) -> list[Check]:
        due = [check for check in self._waiting if check.positions <= placed]
        self._waiting = [check for check in self._waiting if check not in due]
        return due

    def _keep(self, checks: Sequence[Check]) -> None:
        self._columns, self._count, passed = _prune(checks, self._columns, self._count)
        if not self._count:
            raise NoneLeft(checks[passed], self.is_complete)

    def _extend(self, position: int, checks: Sequence[Check]) -> None:
        """Places a knob at each of its choices."""
        radix = self._radices[position]
        choices = np.arange(radix, dtype=self._dtype)
        # On a grid of choices by points, the terms that do not read the new knob are worked out once a point.
        on_grid = list(itertools.takewhile(lambda check: check.broadcasts, checks))
        keep, width = np.ones((radix, self._count), bool), max(_CHUNK // radix, 1)
        for check in on_grid:
            for start in range(0, self._count, width):
                part = keep[:, start : start + width]
                columns = {p: self._columns[p][start : start + width] for p in check.positions - {position}}
                part &= check.holds(columns | {position: choices[:, None]}, part.shape)
            if not keep.any():
                raise NoneLeft(check, self.is_complete)
        repeats, placed = keep.sum(axis=0), np.tile(choices, self._count)[keep.T.ravel()]
        self._columns = {p: column.repeat(repeats) for p, column in self._columns.items()} | {
            position: placed
        }
        self._count = len(placed)
        self._keep(checks[len(on_grid) :])

    def _search(self, position: int, checks: Sequence[Check]) -> None:
        """Places a knob whose candidates are too many to hold, by testing them in a scattered order."""
        radix = self._radices[position]
        total = self._count * radix
        can_finish = self.is_complete and total <= _MOST_TESTED
        # A stride that shares no factor with the total visits each candidate once, and needs no table.
        start, stride = int(self._rng.integers(total)), int(total * self._rng.uniform(0.1, 0.9))
        while math.gcd(stride, total) != 1:
            stride += 1
        parts, found, tested, furthest = [], 0, 0, 0
        while tested < min(total, _MOST_TESTED):
            steps = np.arange(min(_CHUNK, total - tested))
            rows, indices = np.divmod(((start + tested * stride) % total + steps * stride) % total, radix)
            columns = {p: column.take(rows) for p, column in self._columns.items()}
            kept, count, passed = _prune(checks, columns | {position: indices.astype(self._dtype)}, len(rows))
            parts.append(kept)
            found, tested, furthest = found + count, tested + len(rows), max(furthest, passed)
            if found >= _SAMPLED and not (can_finish and found * total <= MOST_LISTED * tested):
                break
        self.tested, self.offered = self.tested * tested, self.offered * total
        if not found:
            raise NoneLeft(checks[furthest], self.is_complete)
        self._columns = {p: np.concatenate([part[p] for part in parts]) for p in parts[0]}
        self._count = found


def _prune(checks: Sequence[Check], columns: Columns, count: int) -> tuple[Columns, int, int]:
    """The points that pass, their count, and how many of the checks left any."""
    for number, check in enumerate(checks):
        keep = np.flatnonzero(passing(check, columns, count))
        columns, count = {p: column.take(keep) for p, column in columns.items()}, len(keep)
        if not count:
            return columns, 0, number
    return columns, count, len(checks)
