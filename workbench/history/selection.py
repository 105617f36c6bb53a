"""Reads the rows of a folder that match a query, and only the columns asked for."""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.errors import Error, unknown
from workbench.graph.fusion import problems_of
from workbench.graph.graph import Graph
from workbench.history import parts
from workbench.history.edits import edits_of
from workbench.history.schema import SCHEMA, conform
from workbench.solvers.own.kernel import Kernel

COLUMNS = (*SCHEMA.names, "forgotten")

_SHORTEST_ID = 4
_MOST_ENCODED_PARTS = 100  # encoding saves time on each row, and costs time on each part
_RELATIVE_RUNS = {"latest": -1, "previous": -2}
# No revision or edit changes these, so each part can be narrowed by them as it is read.
_FIXED = {"trial_id", "run_id", "timestamp", "problem", "problem_name", "operation", "device", "solver"}
_ALWAYS_READ = {*parts.IDENTITY, "run_id"}
_REPETITIVE = {f.name for f in SCHEMA if f.type == pa.string()} - {*_ALWAYS_READ, "label", "fingerprint"}


def select(
    folder: Path, columns: Sequence[str] = COLUMNS, where: Mapping[str, Any] = {}, *, may_encode: bool = False
) -> pa.Table:
    """Each matching trial once, oldest first, with the edits applied.

    With `may_encode`, repetitive text may come as a dictionary and its indices.
    """
    for name in columns:
        if name not in COLUMNS:
            raise unknown("column", name, COLUMNS)
    conditions = [_condition(folder, name, value) for name, value in where.items()]
    tested = {name for names, _ in conditions for name in names}
    wanted = _ALWAYS_READ.union(columns, tested)
    encodes = may_encode and len(parts.list_parts(folder)) <= _MOST_ENCODED_PARTS
    encoded = (_REPETITIVE & wanted) - tested if encodes else set()
    read = [name for name in SCHEMA.names if name in wanted]
    early = [test for names, test in conditions if names <= _FIXED]
    early_columns = sorted({name for names, _ in conditions if names <= _FIXED for name in names})
    late = [test for names, test in conditions if not names <= _FIXED]
    tables = parts.read_each(folder, lambda path: _read(path, read, early, early_columns, encoded))
    table = parts.each_once(pa.concat_tables(tables or [SCHEMA.empty_table().select(read)]))
    edits = edits_of(folder)
    table = edits.relabel(table).append_column("forgotten", edits.is_forgotten(table))
    return _filter(table, late).select(list(dict.fromkeys(columns)))


def problem_keys(subject: Graph | Kernel | str) -> list[str]:
    if isinstance(subject, Graph):
        return [problem.key for problem in problems_of(subject)]
    if isinstance(subject, Kernel | str):
        return [subject if isinstance(subject, str) else subject.snapshot(evaluate_expect=False)[0].key]
    raise Error(f"Expected a graph, a kernel or a problem's key, not {type(subject).__name__}.")


def find_runs(folder: Path, name: Any) -> list[str]:
    """The ids of the runs that a label, an id or its start, `latest` or `previous` names."""
    if not isinstance(name, str):
        raise Error(f"A run is named by its label or its id, not by {name!r}.")
    table = select(folder, ["run_id", "label"])
    runs = table.group_by("run_id", use_threads=False).aggregate([("label", "first")])
    labels = dict(zip(runs["run_id"].to_pylist(), runs["label_first"].to_pylist(), strict=True))
    ids = pc.unique(table["run_id"]).drop_null().to_pylist()  # in the order that they began
    if found := [id for id in ids if id == name] or [id for id in ids if labels[id] == name]:
        return found
    if name in _RELATIVE_RUNS and len(ids) >= -_RELATIVE_RUNS[name]:
        return [ids[_RELATIVE_RUNS[name]]]
    found = [id for id in ids if id.startswith(name) and len(name) >= _SHORTEST_ID]
    if len(found) > 1:
        raise Error(f"The ids of {len(found)} runs start with {name!r}: {', '.join(found[:5])}.")
    if not found:
        raise unknown("run", name, dict.fromkeys(labels[id] or id for id in reversed(ids)))
    return found


def _read(
    path: str, columns: list[str], tests: Sequence[pc.Expression], tested: list[str], encoded: set[str]
) -> pa.Table:
    """Whole rows are decoded only from the row groups that hold a match."""
    with parts.opened(path, encoded=encoded) as file:
        groups = list(range(file.num_row_groups))
        if tests:
            probes = (conform(file.read_row_group(group, tested), tested) for group in groups)
            groups = [group for group, probe in enumerate(probes) if len(_filter(probe, tests))]
        return _filter(conform(file.read_row_groups(groups, columns), columns, encoded), tests)


def _filter(table: pa.Table, tests: Sequence[pc.Expression]) -> pa.Table:
    return table.filter(functools.reduce(lambda a, b: a & b, tests)) if tests else table


def _condition(folder: Path, name: str, value: Any) -> tuple[set[str], pc.Expression]:
    """The columns that it reads, and the test."""
    is_several = isinstance(value, Iterable) and not isinstance(value, str | os.PathLike)
    values = list(value) if is_several else [value]
    if name in ("since", "until"):
        moment, timestamp = _moment(name, value), pc.field("timestamp")
        return {"timestamp"}, timestamp >= moment if name == "since" else timestamp < moment
    if name == "run":
        name, values = "run_id", [id for run in values for id in find_runs(folder, run)]
    if name == "problem":
        keys = pa.array([key for subject in values for key in problem_keys(subject)], pa.string())
        return {"problem", "problem_name"}, pc.field("problem").isin(keys) | pc.field("problem_name").isin(
            keys
        )
    if name not in COLUMNS or name == "samples_us":
        raise unknown("filter", name, ["run", "since", "until", *(c for c in COLUMNS if c != "samples_us")])
    kind = pa.bool_() if name == "forgotten" else SCHEMA.field(name).type
    try:
        return {name}, pc.field(name).isin(pa.array(values, kind))
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        raise Error(f"The column {name} holds {kind} values, which {value!r} cannot match.") from None


def _moment(name: str, value: Any) -> pa.Scalar:
    try:
        moment = datetime.fromisoformat(value.isoformat() if isinstance(value, date) else value)
    except (TypeError, ValueError):
        raise Error(
            f"{name} takes a date or time, such as 2026-03-01 or 2026-03-01T14:30, not {value!r}."
        ) from None
    return pa.scalar(moment if moment.tzinfo else moment.replace(tzinfo=UTC), SCHEMA.field("timestamp").type)
