"""The legal configs of a set of knobs.

A point is a row of indices, one into each knob's choices.
"""

import contextlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from workbench.core.errors import Error
from workbench.core.randomness import random_state_kept
from workbench.space.checks import Check, Columns, passing
from workbench.space.knobs import Config, Knob, KnobValue
from workbench.space.listing import Listing, NoneLeft, list_points
from workbench.space.patience import Patience
from workbench.space.rules import Rule


class EmptySpace(Error):
    """No config meets every rule."""

    rule: Rule  # the one that removed the last config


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
        # What a point's indices stand for, knob by knob.
        self.values = [knob.choices or knob.constraint.values or (knob.default,) for knob in self.knobs]
        self._arrays = [np.array(choices) for choices in self.values]
        self.radices = tuple(len(choices) for choices in self.values)

    def __len__(self) -> int:
        return min(self.listing.size, 2**63 - 1)

    @staticmethod
    def of_configs(configs: Sequence[Config]) -> "Space":
        """Exactly these configs, which share their knobs."""
        columns = {name: {config[name] for config in configs} for name in configs[0]}
        return _ListedSpace([Knob.of(name, values) for name, values in columns.items()], configs)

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
        checks = self._checks()
        try:
            return list_points(self.radices, list(checks), seed)
        except NoneLeft as error:
            default = np.array([[self._index_of[k.id].get(k.default, 0) for k in self.knobs]], int)
            # A slow function leaves a tiny sample, which may miss the default config although it is legal.
            if not error.is_certain and not error.check.broadcasts and self.legal(default)[0]:
                return Listing(default, False, 1, is_cut_short=True)
            raise self._emptied_by(checks[error.check], error.is_certain) from None

    def legal(self, points: np.ndarray) -> np.ndarray:
        return self.legal_within(points, math.inf)[0]

    def legal_within(self, points: np.ndarray, seconds: float) -> tuple[np.ndarray, float]:
        """Which points were found legal in about that time, and the share of them that was tested."""
        patience = Patience(may_block=True, seconds=seconds) if seconds < math.inf else None
        keep, share = np.ones(len(points), bool), 1.0
        for check in self._checks():
            rows = np.flatnonzero(keep)
            keep[rows], tested = passing(
                check, {p: points[rows, p] for p in check.positions}, len(rows), patience
            )
            share *= tested
        return keep, share

    def broken_rule(self, config: Config) -> Rule | None:
        """The first rule that a config breaks. Its values need not be among the choices."""
        values = self.constants | {name: config[self.knobs[p].id] for name, p in self._positions.items()}
        for rule, names in zip(self.rules, self._rule_names, strict=True):
            with contextlib.nullcontext() if rule.is_expression else random_state_kept():
                if not rule.holds({name: values[name] for name in names}, 1)[0]:
                    return rule
        return None

    def config(self, point: Iterable[int]) -> Config:
        return {knob.id: c[index] for knob, c, index in zip(self.knobs, self.values, point, strict=True)}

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
        pairs = zip(self.knobs, self.values, strict=True)
        return {knob.id: {value: index for index, value in enumerate(choices)} for knob, choices in pairs}

    def _checks(self) -> dict[Check, int]:
        """Each part of each rule, with the rule's number."""
        return {self._check(part): number for number, rule in enumerate(self.rules) for part in rule.parts}

    def _check(self, rule: Rule) -> Check:
        names = rule.names([*self._positions, *self.constants])
        positions = {name: position for name, position in self._positions.items() if name in names}
        constants = {name: self.constants[name] for name in sorted(names - positions.keys())}

        def holds(indices: Columns, shape: tuple[int, ...]) -> np.ndarray:
            columns = {name: self._arrays[p].take(indices[p]) for name, p in positions.items()}
            return rule.holds(columns | constants, shape)

        return Check(frozenset(positions.values()), holds, rule.is_expression)

    def _emptied_by(self, number: int, is_complete: bool) -> EmptySpace:
        read = [p for name, p in self._positions.items() if name in self._rule_names[number]]
        values = "; ".join(f"{self.knobs[p].id} in {_abridge(self.values[p])}" for p in read)
        rule, given = self.rules[number], f", with {values}." if values else "."
        quicker = "" if rule.is_expression else ", or write it as an expression, which is tested faster"
        error = EmptySpace(
            f"No config is legal: the restriction {rule} removed all that were left{given}"
            if is_complete
            else f"No legal config was found: the restriction {rule} removed all that were left in samples "
            f"of the {math.prod(self.radices):,} points{given} Give those knobs fewer values{quicker}."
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

    def legal_within(self, points: np.ndarray, seconds: float) -> tuple[np.ndarray, float]:
        return np.array([tuple(point) in self._listed for point in points.tolist()], bool), 1.0


def _short(id: str) -> str:
    return id.rpartition(".")[2]


def _abridge(values: Sequence[KnobValue]) -> str:
    return f"[{', '.join(map(repr, values[:8]))}{', ...' if len(values) > 8 else ''}]"
