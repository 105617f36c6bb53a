"""A region of sizes, and distinct shapes drawn from it."""

import math
import random
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from workbench.core.errors import Error, whole_number
from workbench.tensors.specs import Shape

_TUPLE = r"\(([0-9]{1,15}(?:,[0-9]{1,15})*)\)"
_PATIENCE = 1_000


class Form(NamedTuple):
    """What a region's tuples list."""

    hint: str
    most_sizes: int
    names: Callable[[int], list[str]]  # of each size, given how many there are


_MATMULS = Form(
    "A region is (min):(max):(align), each [batch,...]m,n,k: (64,64,64):(4096,4096,4096):(16,16,16).",
    13,  # a tensor has at most 12 axes
    lambda count: [*["the batch"] * (count - 3), "m", "n", "k"],
)


class Region:
    def __init__(self, region: str | Sequence[Sequence[int]], form: Form = _MATMULS) -> None:
        least, most, steps = _read_tuples(region, form)
        if not len(least) == len(most) == len(steps):
            raise Error(
                f"The region's tuples have {len(least)}, {len(most)} and {len(steps)} sizes. {form.hint}"
            )
        if not 3 <= len(least) <= form.most_sizes:
            raise Error(f"A region's tuples have 3 to {form.most_sizes} sizes, not {len(least)}. {form.hint}")
        self.text = ":".join(f"({','.join(map(str, sizes))})" for sizes in (least, most, steps))
        self.rank = len(least) - 1
        self._bounds = list(zip(least, most, strict=True))
        self._sizes = list(map(_legal_sizes, form.names(len(least)), least, most, steps))
        self.count = math.prod(map(len, self._sizes))

    def check_holds(self, count: int) -> None:
        if count > self.count:
            raise Error(
                f"Cannot sample {count:,} distinct shapes from a region that holds {self.count:,}. "
                "Ask for fewer, or widen the region."
            )

    def shapes(self, rng: random.Random) -> Iterator[Shape]:
        """Every shape of the region once."""
        seen: set[Shape] = set()
        misses = 0
        while len(seen) < self.count:
            # A log-uniform draw almost never finds the last shapes of a small region.
            shape = self._draw(rng) if misses < _PATIENCE else tuple(map(rng.choice, self._sizes))
            if shape in seen:
                misses += 1
            else:
                misses = 0 if misses < _PATIENCE else misses
                seen.add(shape)
                yield shape

    def _draw(self, rng: random.Random) -> Shape:
        """Uses the generator as synthdnn does, so that the same options give the same shapes."""
        shape = []
        for (least, most), sizes in zip(self._bounds, self._sizes, strict=True):
            size = round(2 ** rng.uniform(math.log2(least), math.log2(most))) if least < most else least
            shape.append(min(max(size - size % sizes.step, sizes[0]), sizes[-1]))
        return tuple(shape)


def _read_tuples(region: Any, form: Form) -> list[Shape]:
    tuples = region
    if isinstance(region, str):
        found = re.fullmatch(":".join([_TUPLE] * 3), re.sub(r"\s*([(),:])\s*", r"\1", region))
        tuples = found and [tuple(map(int, sizes.split(","))) for sizes in found.groups()]
    is_triple = isinstance(tuples, list | tuple) and len(tuples) == 3
    if not is_triple or not all(isinstance(sizes, list | tuple) for sizes in tuples):
        raise Error(f"Cannot read the region {region!r}. {form.hint}")
    return [tuple(whole_number("Each number of a region", size, 1) for size in sizes) for sizes in tuples]


def _legal_sizes(name: str, least: int, most: int, step: int) -> range:
    if least > most:
        raise Error(f"The region's minimum for {name}, {least}, is above its maximum, {most}.")
    if most >= 10**15:
        raise Error(f"The region's maximum for {name}, {most}, is more than any device can hold.")
    if least == most:
        return range(least, least + 1)
    if sizes := range(least + -least % step, most + 1, step):
        return sizes
    raise Error(f"The region has no size for {name}: no multiple of {step} lies from {least} to {most}.")
