"""The legal configs of a set of knobs.

A point is a row of indices, one into each knob's choices. Points are built a knob at a time, and each
rule prunes them as soon as its last knob is placed, so the full product is never held.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from workbench.core.errors import Error
from workbench.space.knobs import Config, Knob, KnobValue
from workbench.space.rules import Rule

# A space that would need more points than this at any step is sampled instead.
MOST_LISTED = 1 << 23
_SAMPLED = 1 << 18
_RULE_CHUNK = 1 << 16


class EmptySpace(Error):
    """No config meets every rule."""

    rule: Rule  # the one that removed the last config


@dataclass(frozen=True)
class Listing:
    points: np.ndarray
    is_complete: bool  # otherwise a uniform sample, without repeats
    size: int  # of the whole space; an estimate if sampled


class Space:
    """Rules name a knob by the part of its id after the last dot, and may also read `constants`."""

    def __init__(
        self,
        knobs: Iterable[Knob],
        rules: Iterable[Rule | str] = (),
        constants: Mapping[str, Any] | None = None,
    ) -> None:
        self.knobs = tuple(knobs)
        self.rules = tuple(rule if isinstance(rule, Rule) else Rule(rule) for rule in rules)
        self.constants = dict(constants or {})
        self._positions: dict[str, int] = {}
        for position, knob in enumerate(self.knobs):
            self._positions.setdefault(_short(knob.id), position)
        self._rule_names = [rule.names([*self._positions, *self.constants]) for rule in self.rules]
        self._choices = [knob.choices or knob.constraint.values or (knob.default,) for knob in self.knobs]
        self._arrays = [np.array(choices) for choices in self._choices]
        self.radices = tuple(len(choices) for choices in self._choices)

    def __len__(self) -> int:
        return min(self.listing.size, 2**63 - 1)

    @staticmethod
    def of_configs(configs: Sequence[Config]) -> "Space":
        """Exactly these configs, which share their knobs."""
        columns = {name: {config[name] for config in configs} for name in configs[0]}
        return _ListedSpace([Knob.of(name, _in_order(values)) for name, values in columns.items()], configs)

    def with_choices(self, choices: Mapping[str, Sequence[KnobValue]], extra: Iterable[Knob] = ()) -> "Space":
        """The same rules over other values of some knobs, and over `extra` knobs that no rule reads."""
        knobs = [
            replace(knob, choices=tuple(dict.fromkeys(choices[knob.id]))) if knob.id in choices else knob
            for knob in (*self.knobs, *extra)
        ]
        return Space(knobs, self.rules, self.constants)

    def all_values(self) -> dict[str, tuple[KnobValue, ...]]:
        """For `with_choices`: every value that each knob allows, not only those that suit the problem."""
        return {knob.id: knob.constraint.values for knob in self.knobs if knob.constraint.values}

    @cached_property
    def listing(self) -> Listing:
        return self.build(seed=0)

    def build(self, seed: int) -> Listing:
        """Every legal point in order or, for a space too large to list, a sample drawn by `seed`."""
        rng = np.random.default_rng(seed)
        dtype = np.min_scalar_type(max(self.radices, default=1))
        last_knob = [
            max((self._positions.get(n, -1) for n in names), default=-1) for names in self._rule_names
        ]
        indices: list[np.ndarray] = []
        count, kept_share, is_complete = 1, 1.0, True
        for position in range(-1, len(self.knobs)):
            if position >= 0:
                radix = self.radices[position]
                if count * radix <= (MOST_LISTED if is_complete else _SAMPLED):
                    indices = [np.repeat(column, radix) for column in indices]
                    indices.append(np.tile(np.arange(radix, dtype=dtype), count))
                else:
                    drawn = rng.choice(count * radix, _SAMPLED, replace=False)
                    indices = [column[drawn // radix] for column in indices] + [(drawn % radix).astype(dtype)]
                    kept_share, is_complete = kept_share * _SAMPLED / (count * radix), False
                count = len(indices[-1])
            for number in (n for n, last in enumerate(last_knob) if last == position):
                keep = np.flatnonzero(self._holds(number, indices, count))
                indices, count = [column[keep] for column in indices], len(keep)
                if not count:
                    raise self._emptied_by(number, is_complete)
        points = np.stack(indices, axis=1) if indices else np.zeros((1, 0), dtype)
        return Listing(points, is_complete, round(count / kept_share))

    def legal(self, points: np.ndarray) -> np.ndarray:
        keep = np.ones(len(points), bool)
        for number in range(len(self.rules)):
            keep[keep] = self._holds(number, list(points[keep].T), int(keep.sum()))
        return keep

    def broken_rule(self, config: Config) -> Rule | None:
        """The first rule that a config breaks. Its values need not be among the choices."""
        values = {**self.constants, **{_short(knob.id): config[knob.id] for knob in self.knobs}}
        for rule, names in zip(self.rules, self._rule_names, strict=True):
            if not rule.holds({name: values[name] for name in names}, 1)[0]:
                return rule
        return None

    def config(self, point: Iterable[int]) -> Config:
        return {knob.id: c[index] for knob, c, index in zip(self.knobs, self._choices, point, strict=True)}

    def point(self, config: Config) -> tuple[int, ...] | None:
        """None if the config has other knobs, or a value that is not among the choices."""
        if len(config) != len(self.knobs):
            return None
        try:
            return tuple(index_of[config[id]] for id, index_of in self._index_of.items())
        except (KeyError, TypeError):
            return None

    def columns(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """Each knob's values at these points, under the name that rules use."""
        return {
            name: self._arrays[position][points[:, position]] for name, position in self._positions.items()
        }

    def cheapest(self, cost: Callable[..., np.ndarray], count: int) -> list[Config]:
        """The legal configs of least cost. `cost` takes the knobs' columns as keyword arguments."""
        points = self.listing.points
        costs = np.broadcast_to(cost(**self.columns(points)), len(points))
        return [self.config(point) for point in points[np.argsort(costs, kind="stable")[:count]]]

    def nearest(self, config: Config) -> Config:
        """The legal config that agrees with `config` on the most knobs."""
        wanted = [index_of.get(config.get(id), -1) for id, index_of in self._index_of.items()]
        if -1 not in wanted and self.legal(np.array([wanted], int))[0]:
            return self.config(wanted)
        points = self.listing.points
        return self.config(points[np.argmax((points == np.array(wanted)).sum(axis=1))])

    @cached_property
    def _index_of(self) -> dict[str, dict[Any, int]]:
        pairs = zip(self.knobs, self._choices, strict=True)
        return {knob.id: {value: index for index, value in enumerate(choices)} for knob, choices in pairs}

    def _holds(self, number: int, indices: list[np.ndarray], count: int) -> np.ndarray:
        names = self._rule_names[number]
        positions = {name: self._positions[name] for name in names if name in self._positions}
        constants = {name: self.constants[name] for name in names - positions.keys()}
        holds = np.empty(count, bool)
        # Chunks keep an expression's intermediate columns in cache.
        for start in range(0, count, _RULE_CHUNK):
            chunk = slice(start, start + _RULE_CHUNK)
            columns = {name: self._arrays[p].take(indices[p][chunk]) for name, p in positions.items()}
            holds[chunk] = self.rules[number].holds(constants | columns, len(holds[chunk]))
        return holds

    def _emptied_by(self, number: int, is_complete: bool) -> EmptySpace:
        read = [p for name, p in self._positions.items() if name in self._rule_names[number]]
        values = "; ".join(f"{self.knobs[p].id} in {_abridge(self._choices[p])}" for p in read)
        scope = "" if is_complete else f" in a sample of the {math.prod(self.radices):.3g} points"
        error = EmptySpace(
            f"No config is legal: the restriction {self.rules[number]} removed all that were left{scope}"
            + (f", with {values}." if values else ".")
        )
        error.rule = self.rules[number]
        return error


class _ListedSpace(Space):
    """Configs that were given one by one, so that there are no rules to ask."""

    def __init__(self, knobs: Iterable[Knob], configs: Sequence[Config]) -> None:
        super().__init__(knobs)
        self._listed = dict.fromkeys(point for point in map(self.point, configs) if point is not None)
        if not self._listed:
            raise Error("None of the listed configs has these knob values.")

    def with_choices(self, choices: Mapping[str, Sequence[KnobValue]], extra: Iterable[Knob] = ()) -> Space:
        configs, extra = [self.config(point) for point in self._listed], list(extra)
        for knob in extra:
            configs = [config | {knob.id: value} for config in configs for value in knob.choices]
        return _ListedSpace(super().with_choices(choices, extra).knobs, configs)

    def build(self, seed: int) -> Listing:
        points = np.array(list(self._listed), np.int32).reshape(len(self._listed), len(self.knobs))
        return Listing(points, True, len(points))

    def legal(self, points: np.ndarray) -> np.ndarray:
        return np.array([tuple(point) in self._listed for point in points.tolist()], bool)


def _in_order(values: Iterable[KnobValue]) -> list[KnobValue]:
    return sorted(values, key=lambda value: (isinstance(value, str), value))


def _short(id: str) -> str:
    return id.rpartition(".")[2]


def _abridge(values: Sequence[KnobValue]) -> str:
    return f"[{', '.join(map(repr, values[:8]))}{', ...' if len(values) > 8 else ''}]"
