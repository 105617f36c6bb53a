"""Finds the trials of nearby shapes and of other cards. They guide a search, and are never its results."""

import math
import re
from collections import defaultdict
from pathlib import Path

from workbench.core.machine import is_machine_failure
from workbench.history.store.lookup import recent_problems, trials_anywhere
from workbench.history.store.schema import Row
from workbench.objectives.stored import objective_of, value_of

# A size in a problem's key: not the digits of a dtype or a name, nor part of a fraction.
_SIZE = re.compile(r"(?:(?<=\dx)|(?<![\w.]))\d+(?![\d.])")
_MOST_SEARCHES = 4
_MOST_PROBLEMS_READ = 12
# Another card is as far away as a shape with two sizes doubled.
_OTHER_DEVICE = 2 * math.log(2)


def related_searches(
    folder: Path, problem: str, device: str, solvers: set[str], objective: str
) -> list[list[Row]]:
    """The trials of these solvers, in a list for each other pair of problem and device, nearest first.

    The problems are recent ones that differ from this one at most in their sizes. Each list's values compare
    with one another, and it has at least one.
    """
    found: list[tuple[float, str, str, list[Row]]] = []
    for distance, key in _nearby_problems(folder, problem)[:_MOST_PROBLEMS_READ]:
        if sum(nearer <= distance for nearer, *_ in found) >= _MOST_SEARCHES:
            break
        by_device = defaultdict(list)
        for row in trials_anywhere(folder, key, but_on=device if key == problem else None):
            if row["solver"] in solvers and not is_machine_failure(row):
                by_device[str(row["device"])].append(row)
        for name, rows in by_device.items():
            if comparable := _comparable(rows, objective):
                found.append((distance + _OTHER_DEVICE * (name != device), key, name, comparable))
    return [rows for *_, rows in sorted(found, key=lambda each: each[:3])[:_MOST_SEARCHES]]


def _nearby_problems(folder: Path, problem: str) -> list[tuple[float, str]]:
    def sizes(key: str) -> list[float]:
        return [math.log(int(size[:18]) + 1) for size in _SIZE.findall(key)]

    skeleton, own = _SIZE.sub("#", problem), sizes(problem)
    similar = {problem} | {key for key in recent_problems(folder) if _SIZE.sub("#", key) == skeleton}
    return sorted((sum(abs(a - b) for a, b in zip(own, sizes(key), strict=False)), key) for key in similar)


def _comparable(rows: list[Row], objective: str) -> list[Row]:
    """The newest trial of each config, among those that were measured and ranked in one way.

    That way is this objective's if there is one, and otherwise the commonest.
    """
    ways: dict[tuple[str, str], dict[tuple[str, str], Row]] = defaultdict(dict)
    for row in rows:
        ways[objective_of(row), row["timing_method"]][row["solver"], row["config"]] = row
    valued = [
        way for way, trials in ways.items() if any(value_of(row) is not None for row in trials.values())
    ]
    if not valued:
        return []
    return list(ways[max(valued, key=lambda way: (way[0] == objective, len(ways[way])))].values())
