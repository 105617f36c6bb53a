"""Ask-and-tell strategies. They see only spaces and one number for each trial, never a kernel."""

import contextlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from workbench.space.knobs import Config
from workbench.space.listing import Listing
from workbench.space.space import EmptySpace, Space

# The number of an arm, and a point of its space.
Choice = tuple[int, tuple[int, ...]]

# The trials of another shape or card: each config with its value, or None if it failed.
Prior = Sequence[tuple[Config, float | None]]

T = TypeVar("T")


@dataclass(frozen=True)
class Arm:
    """One solver's share of a search."""

    solver: str
    space: Space
    guesses: Sequence[Config] = ()  # best first; the first arm's first is the default config
    hints: Sequence[Config] = ()  # winners of nearby problems
    priors: Sequence[Prior] = ()  # nearest first; their configs need not be legal here

    def allows(self, config: Config) -> bool:
        point = self.space.point(config)
        return point is not None and bool(self.space.legal(np.array([point], int))[0])


class Strategy(ABC):
    """Chooses the configs of one search. docs/strategies.md has its life cycle and contract."""

    # Whether its choices depend on the values, so that asking far ahead would cost quality.
    learns = False

    def __init__(self, arms: Sequence[Arm], seed: int) -> None:
        self.arms = arms
        self.rng = np.random.default_rng(seed)
        self.listings = [_listing(arm.space, seed) for arm in arms]
        self.taken: set[Choice] = set()

    @abstractmethod
    def ask(self, count: int) -> list[Choice]:
        """Up to `count` legal choices that are not taken. None, with nothing pending, ends the search."""

    def tell(self, choice: Choice, value: float | None) -> None:
        """The least value wins, and it may be zero or negative. None is a failure."""
        self.taken.add(choice)

    def take(self, choices: Iterable[Choice], count: int) -> list[Choice]:
        """The first `count` of these that are not taken, which they then are."""
        fresh = (choice for choice in choices if choice not in self.taken)
        chosen = []
        for choice in itertools.islice(fresh, count):
            self.taken.add(choice)
            chosen.append(choice)
        return chosen

    def config(self, choice: Choice) -> Config:
        return self.arms[choice[0]].space.config(choice[1])

    def choices_of(self, number: int, configs: Iterable[Config]) -> list[Choice]:
        """Those of the configs that are legal in this arm."""
        arm = self.arms[number]
        return [(number, arm.space.point(config) or ()) for config in configs if arm.allows(config)]

    def default(self) -> list[Choice]:
        return self.choices_of(0, self.arms[0].guesses[:1])

    def shuffled(self) -> Iterator[Choice]:
        """Every choice in random order, the arms taking turns."""
        orders = [self.rng.permutation(len(listing.points)) for listing in self.listings]
        return in_turns([self.listed(number, order) for number, order in enumerate(orders)])

    def listed(self, number: int, rows: Iterable[int]) -> Iterator[Choice]:
        return ((number, tuple(self.listings[number].points[row].tolist())) for row in rows)


# A subclass, or a function that makes an instance from the arms and the seed.
StrategyMaker = Callable[[Sequence[Arm], int], Strategy]


class Exhaustive(Strategy):
    def __init__(self, arms: Sequence[Arm], seed: int) -> None:
        super().__init__(arms, seed)
        in_order = [
            self.listed(number, range(len(listing.points))) for number, listing in enumerate(self.listings)
        ]
        self._choices = itertools.chain(self.default(), in_turns(in_order))

    def ask(self, count: int) -> list[Choice]:
        return self.take(self._choices, count)


class Random(Strategy):
    def __init__(self, arms: Sequence[Arm], seed: int) -> None:
        super().__init__(arms, seed)
        self._choices = itertools.chain(self.default(), self.shuffled())

    def ask(self, count: int) -> list[Choice]:
        return self.take(self._choices, count)


def _listing(space: Space, seed: int) -> Listing:
    """A sampled space is drawn again for each seed, if that is quick and finds anything."""
    if seed and not space.listing.is_complete and not space.listing.is_cut_short:
        with contextlib.suppress(EmptySpace):
            return space.build(seed)
    return space.listing


def in_turns(streams: Sequence[Iterable[T]]) -> Iterator[T]:
    return (item for turn in itertools.zip_longest(*streams) for item in turn if item is not None)
