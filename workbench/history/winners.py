"""The history as a find database: which stored config to trust for a problem."""

import json
import math
import re
from collections.abc import Iterable
from pathlib import Path

from workbench.history.lookup import latest_trials, recent_problems
from workbench.history.schema import Row
from workbench.space.knobs import Config

# A size in a problem's key: not the digits of a dtype or a name, nor part of a fraction.
_SIZE = re.compile(r"(?:(?<=\dx)|(?<![\w.]))\d+(?![\d.])")
_NEARBY_PROBLEMS = 3


def ranked(trials: Iterable[Row]) -> list[Row]:
    """From rows in time order, the configs whose newest trial passed, fastest first.

    Hot-cache times are not comparable with cold ones, so they rank after them all.
    """
    newest, has_failed = {}, {}
    for row in trials:
        if not row["is_baseline"]:
            config = (row["solver"], row["config"], row["source_hash"])
            newest[config, row["timing_method"]] = row
            has_failed[config] = row["status"] != "ok"
    passed = [
        row for (config, _), row in newest.items() if row["time_us"] is not None and not has_failed[config]
    ]
    return sorted(passed, key=lambda row: ("hot" in (row["timing_method"] or ""), row["time_us"]))


def config_of(row: Row) -> Config:
    """Empty if the row's text is not a config: a history may come from anywhere."""
    try:
        config = json.loads(row["config"])
    except (TypeError, ValueError, RecursionError):
        return {}
    is_flat = isinstance(config, dict) and all(isinstance(v, int | float | str) for v in config.values())
    return config if is_flat else {}


def nearby_winners(folder: Path, problem: str, device: str) -> list[Row]:
    """The winners of recent problems that differ from this one only in their sizes, nearest first."""

    def sizes(key: str) -> list[float]:
        return [math.log(int(size[:18]) + 1) for size in _SIZE.findall(key)]

    skeleton, own = _SIZE.sub("#", problem), sizes(problem)
    similar = [key for key in recent_problems(folder) if key != problem and _SIZE.sub("#", key) == skeleton]
    similar.sort(key=lambda key: (sum(abs(a - b) for a, b in zip(own, sizes(key), strict=False)), key))
    return [
        row for key in similar[:_NEARBY_PROBLEMS] for row in ranked(latest_trials(folder, key, device))[:1]
    ]
