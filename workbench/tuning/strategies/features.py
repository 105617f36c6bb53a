"""Places a space's points as coordinates, such that configs which are close tend to run alike.

The coordinates come in groups. The model learns a weight for each, so these are only ways in which two
configs might differ.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from workbench.space.knobs import KnobValue
from workbench.space.space import Space

# What each kind of difference is believed to weigh before any trial.
_IDENTITY, _ORDER, _SWITCH, _POWER_OF_TWO, _ALIGNMENT, _PRODUCTS = 0.07, 0.7, 0.25, 0.15, 0.1, 0.4
_USUAL_KNOBS = 6  # with more, each weighs less
_MOST_IDENTITIES = 64
_MOST_MULTIPLIED = 12  # knobs; their pairs grow with the square


class Features:
    def __init__(self, space: Space) -> None:
        # A group has a weight, and a table for each knob that it reads. A point's rows of them are added.
        self._groups: list[tuple[float, dict[int, np.ndarray]]] = []
        self._oddness: dict[int, np.ndarray] = {}
        logs = {}
        varying = {position: values for position, values in enumerate(space.values) if len(values) > 1}
        for position, values in varying.items():
            self._groups += [(weight, {position: table}) for weight, table in _tables(values)]
            array = np.array(values)
            if len(array) > 2 and array.dtype.kind in "if" and array.min() > 0:
                logs[position] = np.log(array)[:, None]
                if array.dtype.kind == "i":
                    is_round = _is_power_of_two(array)
                    self._oddness[position] = ~is_round * (1 - is_round.mean())
        # Threads in a block, the width of a tile and registers are all products of two knobs.
        for pair in itertools.combinations(logs if len(logs) <= _MOST_MULTIPLIED else (), 2):
            span = sum(np.ptp(logs[position]) for position in pair) or 1.0
            tables = {position: (logs[position] - logs[position].min()) / span for position in pair}
            self._groups.append((2 * _PRODUCTS / (len(logs) - 1), tables))
        widths = [next(iter(tables.values())).shape[1] for _, tables in self._groups]
        self.group_of = np.repeat(np.arange(len(widths)), widths)  # for each coordinate
        self.weights = np.array([weight for weight, _ in self._groups]) * _USUAL_KNOBS / max(len(varying), 1)

    def encode(self, points: np.ndarray) -> np.ndarray:
        columns = [sum(table[points[:, at]] for at, table in tables.items()) for _, tables in self._groups]
        return np.hstack([np.empty((len(points), 0)), *columns])

    def oddness(self, points: np.ndarray) -> np.ndarray:
        """About how many of each point's sizes are not powers of two, in which hardware is built."""
        return sum((table[points[:, at]] for at, table in self._oddness.items()), np.zeros(len(points)))


def _tables(values: Sequence[KnobValue]) -> list[tuple[float, np.ndarray]]:
    """One knob's groups. Two values are at most 1 apart in each."""
    count, array = len(values), np.array(values)
    if count == 2:
        return [(_SWITCH, np.array([[0.0], [1.0]]))]
    is_text, tables = isinstance(values[0], str), []
    # A number may name a method, or happen to hit a cliff, so each value may also stand alone.
    if is_text or count <= _MOST_IDENTITIES:
        width = min(count, _MOST_IDENTITIES)
        tables.append((_SWITCH if is_text else _IDENTITY, np.eye(width)[np.arange(count) % width] / 2**0.5))
    if is_text:
        return tables
    lines = [(_ORDER, np.log(array) if array.min() > 0 else np.argsort(np.argsort(array)))]
    if array.dtype.kind == "i" and array.min() >= 0 and not (is_round := _is_power_of_two(array)).all():
        lines += [(_POWER_OF_TWO, is_round * 1.0), (_ALIGNMENT, np.log2(np.maximum(array & -array, 1)))]
    return tables + [(w, (line - line.min())[:, None] / np.ptp(line)) for w, line in lines if np.ptp(line)]


def _is_power_of_two(values: np.ndarray) -> np.ndarray:
    return values & (values - 1) == 0
