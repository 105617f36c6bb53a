"""Lists a history's runs."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.errors import Error
from workbench.history.store import locks
from workbench.history.store.edits import edits_of, run_path
from workbench.history.store.grouping import grouped, with_objectives
from workbench.history.store.run_records import RunRecord, subject_hash
from workbench.history.store.selection import problem_keys, select
from workbench.objectives.stored import TIME, best_of, value_of
from workbench.solvers.baselines.labels import SUPERSEDED, baseline_label, is_superseded
from workbench.workloads.registry import is_tunable

if TYPE_CHECKING:
    import pandas as pd

_KEYS = ["run_id", "problem", "device"]
_BASELINE_KIND = ["solver", "dtypes", "baseline_call"]
_RANKED_BY = ["status", "objective", "objective_value", "energy_j"]
_UNFINISHED_COLUMNS = ["run_id", "kind", "label", "timestamp", "devices", "running", "options"]


def list_runs(folder: Path) -> pd.DataFrame:
    names = [*_KEYS, *_BASELINE_KIND, "label", "timestamp", "is_baseline", "time_us"]
    table = with_objectives(select(folder, [*names, *_RANKED_BY], reused="repeated"))
    is_baseline = table["is_baseline"].fill_null(False)
    columns = {
        "label": (table["label"], "max"),
        "timestamp": (table["timestamp"], "min"),
        "trials": (pc.invert(is_baseline).cast(pa.int64()), "sum"),
        "best_us": (pc.if_else(is_baseline, pa.scalar(None, pa.float64()), table["time_us"]), "min"),
        "objective": (table["objective"], "max"),
    }
    trials = pa.table({key: table[key] for key in _KEYS} | {n: column for n, (column, _) in columns.items()})
    runs = trials.group_by(_KEYS).aggregate([(name, how) for name, (_, how) in columns.items()])
    runs = runs.rename_columns([*_KEYS, *columns])
    runs = _with_best_values(
        runs, table.filter(pc.and_not(pc.not_equal(table["objective"], TIME), is_baseline))
    )
    runs = runs.join(_baselines(table.filter(pc.and_(is_baseline, pc.is_valid(table["time_us"])))), _KEYS)
    stopped = pa.array([id for id, run in edits_of(folder).runs.items() if not run.finished], pa.string())
    runs = runs.append_column("finished", pc.invert(pc.is_in(runs["run_id"], stopped)))
    return runs.sort_by([("timestamp", "descending"), *((key, "ascending") for key in _KEYS)]).to_pandas()


def list_unfinished(folder: Path, subject: Any) -> pd.DataFrame:
    import pandas as pd

    wanted = None if subject is None else hash_of(subject)
    rows = [
        vars(run) | vars(run.call) | {"options": dict(run.call.options), "running": is_running(folder, run)}
        for run in reversed(edits_of(folder).runs.values())
        if run.call.kind and not run.finished and wanted in (None, run.call.subject)
    ]
    return pd.DataFrame(rows, columns=_UNFINISHED_COLUMNS).astype({"running": bool})


def is_running(folder: Path, run: RunRecord) -> bool:
    if run.finished or not run.file_name:
        return False
    if locks.is_held(str(path := run_path(folder, run.file_name))):
        return True
    # A run replaces its record as it goes, and may have done so since this one was read.
    newest = run if path.exists() else edits_of(folder).runs.get(run.run_id, run)
    return newest.revision > run.revision and is_running(folder, newest)


def hash_of(subject: Any) -> str:
    if is_tunable(subject):
        return subject_hash(sorted(set(problem_keys(subject))))
    listed = list(subject) if isinstance(subject, Iterable) else [subject]
    if not all(hasattr(problem, "text") for problem in listed):
        raise Error(f"Expected a graph, a kernel or a list from read_problems, not {type(subject).__name__}.")
    return subject_hash(f"{problem.text} {problem.name}" for problem in listed)


def _with_best_values(runs: pa.Table, others: pa.Table) -> pa.Table:
    """`others` are the trials of objectives but time, where `best_us` is the winner's, not the least."""
    times = values = runs["best_us"]
    if len(others):
        groups = grouped(others.select([*_KEYS, *_RANKED_BY, "time_us"]), _KEYS)
        winners = {tuple(rows[0][key] for key in _KEYS): best_of(rows) or {} for rows in groups}
        listed = runs.select([*_KEYS, "best_us"]).to_pylist()
        found = [winners.get(tuple(run[key] for key in _KEYS), {"time_us": run["best_us"]}) for run in listed]
        times = pa.array([best.get("time_us") for best in found], pa.float64())
        values = pa.array(map(value_of, found), pa.float64())
    return runs.set_column(runs.column_names.index("best_us"), "best_us", times).append_column(
        "best_value", values
    )


def _baselines(table: pa.Table) -> pa.Table:
    """The fastest fair baseline of each run's problem."""
    kinds = table.group_by([*_KEYS, *_BASELINE_KIND]).aggregate([("time_us", "min")])
    chosen: dict[tuple[str, ...], dict[str, Any]] = {}
    for row in kinds.sort_by([("time_us_min", "descending")]).to_pylist():
        key = tuple(row[name] for name in _KEYS)
        if is_superseded(row | {"is_baseline": True}):
            chosen.setdefault(key, row | {"baseline": SUPERSEDED})
        else:
            chosen[key] = row | {"baseline": baseline_label(row), "baseline_us": row["time_us_min"]}
    fields = [
        *((key, pa.string()) for key in _KEYS),
        ("baseline_us", pa.float64()),
        ("baseline", pa.string()),
    ]
    return pa.Table.from_pylist(list(chosen.values()), pa.schema(fields))
