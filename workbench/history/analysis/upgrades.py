"""Ranks configs whose times come from different versions of a solver's source, or from different compilers.

Such times cannot be compared directly. A config that has not been timed since an upgrade therefore keeps its
place among those that have, and its time is scaled as theirs changed.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from workbench.history.store.schema import Row
from workbench.objectives.stored import gain, rank_key


@dataclass(frozen=True)
class Estimate:
    """A config's newest trial, and what its value would probably be under the newest code."""

    row: Row
    value: float
    is_superseded: bool = False  # a config that was faster has been timed again since


def estimates(rows: Sequence[Row]) -> list[Estimate]:
    """One for each config. `rows` are timed trials of one problem, method and objective, in order of use."""
    known: dict[Any, Estimate] = {}
    for generation in _generations(rows):
        fresh = {_config(row): row for row in generation}
        older = sorted(known.values(), key=lambda each: each.value)
        known = {config: Estimate(row, _value(row)) for config, row in fresh.items()}
        for solver in dict.fromkeys(each.row["solver"] for each in older):
            known |= {_config(each.row): each for each in _carried_over(solver, older, fresh)}
    return list(known.values())


def version_of(row: Row) -> tuple[Any, ...]:
    return row["solver"], row["source_hash"], row["compiler"]


def _generations(rows: Sequence[Row]) -> list[list[Row]]:
    """Splits the rows at each upgrade, which shows when a config is timed again under another version.

    A solver's files may differ from config to config, so a generation can have several versions. All rows
    of a version belong to the last generation that used it.
    """
    number = 0
    latest: dict[Any, Any] = {}  # each config's version
    successors: dict[Any, Any] = {}
    last_used: dict[Any, int] = {}
    for row in rows:
        version = version_of(row)
        previous = latest.get(_config(row), version)
        if previous != version:
            is_replaced_again = successors.get(previous, version) != version
            if last_used[previous] == number or (is_replaced_again and last_used.get(version) != number):
                number += 1
            successors[previous] = version
        latest[_config(row)], last_used[version] = version, number
    generations = defaultdict(list)
    for row in rows:
        generations[last_used[version_of(row)]].append(row)
    return [generations[number] for number in sorted(generations)]


def _carried_over(solver: str, older: Sequence[Estimate], fresh: Mapping[Any, Row]) -> list[Estimate]:
    """The solver's configs that have no fresh time. `older` is sorted, fastest first."""
    own = [each.row for each in older if each.row["solver"] == solver]
    toolchains = set(map(_toolchain, own))
    # An edit to another solver says nothing of this one, but a new compiler or release affects both.
    retimed = {
        config: (_value(row), gain(each.value, _value(row)) or 1.0)
        for each in older
        if (row := fresh.get(config := _config(each.row)))
        and (row["solver"] == solver or _toolchain(row) not in toolchains)
    }
    # The old leaders stay ahead of every config that they beat, and are never assumed to have slowed down.
    scale = min(min(retimed.values(), default=(0, 1))[1], 1)
    leader, carried = math.inf, []
    for each in older:
        config = _config(each.row)
        if config in retimed and retimed[config][0] < leader:
            leader, scale = retimed[config]
        elif config not in fresh and each.row["solver"] == solver:
            is_superseded = each.is_superseded or leader < math.inf
            carried.append(replace(each, value=scale * each.value, is_superseded=is_superseded))
    return carried


def _value(row: Row) -> float:
    return rank_key(row)[0]


def _config(row: Row) -> tuple[Any, ...]:
    return row["solver"], row["config"]


def _toolchain(row: Row) -> tuple[Any, ...]:
    return row["compiler"], row["workbench_version"]
