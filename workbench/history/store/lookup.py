"""Finds one problem's rows without reading a whole history.

Parts never change, so their indexes are cached.
"""

import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from workbench.history.store import parts
from workbench.history.store.edits import list_edits, read_edits
from workbench.history.store.grouping import with_objectives
from workbench.history.store.recount import recounted
from workbench.history.store.run_records import in_order_of_use
from workbench.history.store.schema import Row, conform
from workbench.objectives.stored import TIME, objective_of

# Trials that agree in these ran the same code under the same check.
VERSION_COLUMNS = ("solver", "config", "operation", "source_hash", "build", "data_hash", "check_terms")

# These hold under any objective. A timeout does not, since some objectives measure for longer.
_FAULTS = ("wrong", "crashed", "compile_error", "invalid")
_VERDICT_COLUMNS = (
    *("device", "solver", "config", "status", "message", "timing_method"),
    *("time_us", "energy_j", "objective", "objective_value"),
)
_RECENT_PARTS = 200
_SMALL_PART_BYTES = 128 << 10

# Each part that holds a problem, with the row groups that do.
_Found = tuple[tuple[str, tuple[int, ...]], ...]


def latest_trials(folder: Path, problem: str, device: str, objective: str | None = TIME) -> list[Row]:
    """The newest row of each distinct trial measured on this device and not forgotten, by last use.

    They are those of one objective, with the faults that others found; or, with None, of every objective.
    """
    rows = _read_found(folder, problem, lambda found: _latest(found, list_edits(folder), problem, device))
    return rows if objective is None else [row for row in rows if _bears_on(row, objective)]


def trials_anywhere(folder: Path, problem: str, but_on: str | None = None) -> list[Row]:
    """The verdicts and values of a problem's measured or imported configs on every device, oldest first."""
    return _read_found(folder, problem, lambda found: _anywhere(found, list_edits(folder), problem, but_on))


def of_objective(rows: Sequence[Row], objective: str) -> list[Row]:
    """Its own trials, and any other objective's that found a fault in the same code."""
    own = [row for row in rows if objective_of(row) == objective]
    if len(own) == len(rows):
        return own
    tried = set(map(_version, own))
    return [row for row in rows if _bears_on(row, objective) and _version(row) in tried]


def _bears_on(row: Row, objective: str) -> bool:
    return objective_of(row) == objective or row["status"] in _FAULTS


def _version(row: Row) -> tuple[Any, ...]:
    return tuple(row[name] for name in VERSION_COLUMNS)


def recent_problems(folder: Path) -> set[str]:
    return {problem for _, index in parts.read_each(folder, _index, _RECENT_PARTS) for problem in index}


def _read_found(folder: Path, problem: str, read: Callable[[_Found], list[Row]]) -> list[Row]:
    while True:
        indexes = parts.read_each(folder, _index)
        try:
            return read(tuple((path, tuple(index[problem])) for path, index in indexes if problem in index))
        except FileNotFoundError:  # joined into another part since it was indexed
            continue


@lru_cache(maxsize=1 << 17)
def _index(path: str) -> tuple[str, dict[str, list[int]]]:
    """The row groups that hold each problem."""
    groups = defaultdict(list)
    with parts.opened(path) as file:
        for group in range(file.num_row_groups):
            column = file.read_row_group(group, ["problem"], use_threads=False)["problem"]
            for problem in pc.unique(column).drop_null().to_pylist():
                groups[problem].append(group)
    return path, dict(groups)


def _rows_of(found: _Found, problem: str) -> pa.Table | None:
    tables = []
    for path, groups in found:
        status = os.stat(path)
        read = _read_small if status.st_size <= _SMALL_PART_BYTES else _read
        try:
            tables.append(read(path, groups, problem, status.st_mtime_ns))
        except parts.DamagedPart as damage:
            warnings.warn(str(damage), stacklevel=2)
    return pa.concat_tables(tables) if tables else None


def _read(path: str, groups: tuple[int, ...], problem: str, written_at: int) -> pa.Table:
    with parts.opened(path) as file:
        table = conform(file.read_row_groups(groups))
    return table.filter(pc.equal(table["problem"], problem))


# Each edit of a kernel adds a part, and the sweep after it reads them all.
_read_small = lru_cache(maxsize=256)(_read)


@lru_cache(maxsize=16)
def _anywhere(found: _Found, edits: tuple[str, ...], problem: str, but_on: str | None) -> list[Row]:
    if (table := _rows_of(found, problem)) is None:
        return []
    table = parts.each_once(table.filter(pc.invert(read_edits(edits).is_forgotten(table))))
    usable = pc.field("origin").isin(["measured", "imported"]) & ~pc.field("is_baseline")
    if but_on is not None:
        usable &= pc.field("device") != but_on
    return table.filter(usable).select(_VERDICT_COLUMNS).to_pylist()


@lru_cache(maxsize=64)
def _latest(found: _Found, edits: tuple[str, ...], problem: str, device: str) -> list[Row]:
    if (table := _rows_of(found, problem)) is None:
        return []
    usable = pc.and_(pc.equal(table["device"], device), pc.equal(table["origin"], "measured"))
    changes = read_edits(edits)
    table = changes.relabel(table.filter(pc.and_not(usable, changes.is_forgotten(table))))
    table = parts.last_of_each(
        with_objectives(table), ["fingerprint", "data_hash", "solver", "config", "objective"]
    )
    return in_order_of_use(recounted(table), changes.reuses).to_pylist()
