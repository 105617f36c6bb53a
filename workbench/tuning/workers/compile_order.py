"""The order of compiles. It is first come, first served, but a long one must not be left until last."""

import math
import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from workbench.engines.sources import KernelSource

T = TypeVar("T")

# It looks ahead once this many compiles are left for each core.
_ROUNDS = 4


@dataclass(eq=False)
class _Waiting(Generic[T]):
    ticket: T
    sources: Sequence[KernelSource]
    passed_over: int = 0


class CompileOrder(Generic[T]):
    """It guesses a compile's time from those of the same file with each of the same defines."""

    def __init__(self, cores: int) -> None:
        self._cores, self._lock = cores, threading.Lock()
        self._waiting: list[_Waiting[T]] = []
        self._sums: dict[tuple[str, ...], list[float]] = defaultdict(lambda: [0.0, 0])  # of log seconds

    def add(self, ticket: T, sources: Sequence[KernelSource]) -> None:
        with self._lock:
            self._waiting.append(_Waiting(ticket, sources))

    def pop(self) -> T:
        with self._lock:
            waiting, most, place = self._waiting, _ROUNDS * self._cores, 0
            if 1 < len(waiting) <= most and waiting[0].passed_over < self._cores:
                guesses = [sum(map(self._guess, each.sources)) for each in waiting]
                # It would end after all the others, even if it started now.
                if max(guesses) > sum(guesses) / self._cores:
                    place = guesses.index(max(guesses))
            for each in waiting[:place]:
                each.passed_over += 1
            return waiting.pop(place).ticket

    def observe(self, source: KernelSource, seconds: float) -> None:
        with self._lock:
            for trait in _traits(source):
                self._sums[trait][0] += math.log(max(seconds, 1e-3))
                self._sums[trait][1] += 1

    def _guess(self, source: KernelSource) -> float:
        known = (self._sums[trait] for trait in _traits(source) if trait in self._sums)
        usual, *means = [total / count for total, count in known] or [-math.inf]
        # Defines that move together would count many times over.
        return math.exp(usual + min(sum(mean - usual for mean in means), 2))


def _traits(source: KernelSource) -> list[tuple[str, ...]]:
    return [
        (source.filename,),
        *((source.filename, name, str(value)) for name, value in source.defines.items()),
    ]
