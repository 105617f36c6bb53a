"""Reads the rows of a folder that match a query, and only the columns asked for."""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.errors import Error, unknown
from workbench.graph.graph import Graph
from workbench.history.store import parts
from workbench.history.store.edits import Edits, edits_of
from workbench.history.store.recount import COUNTS, recounted
from workbench.history.store.run_records import RUN_COLUMNS, reuse_table, with_reuses
from workbench.history.store.schema import SCHEMA, conform
from workbench.objectives.registry import find_objective
from workbench.objectives.stored import TIME
from workbench.workloads.registry import is_tunable, program_of
from workbench.workloads.user.tunable import Tunable

COLUMNS = (*SCHEMA.names, "forgotten")

_Condition = tuple[set[str], pc.Expression]  # the columns that it reads, and the test

_SHORTEST_ID = 4
_MOST_ENCODED_PARTS = 100  # encoding saves time on each row, and costs time on each part
_RELATIVE_RUNS = {"latest": -1, "previous": -2}
# No revision or edit changes these, so each part can be narrowed by them as it is read.
_FIXED = {"trial_id", "run_id", "timestamp", "problem", "problem_name", "operation", "device", "solver"}
_ALWAYS_READ = {*parts.IDENTITY, "run_id"}
_REPETITIVE = {f.name for f in SCHEMA if f.type == pa.string()} - {*_ALWAYS_READ, "label", "fingerprint"}


def select(
    folder: Path,
    columns: Sequence[str] = COLUMNS,
    where: Mapping[str, Any] = {},
    *,
    may_encode: bool = False,
    reused: Literal["stored", "borrowed", "repeated"] = "stored",
) -> pa.Table:
    """Each matching trial once, oldest first, with the edits applied.

    With `may_encode`, repetitive text may come as a dictionary and its indices. A filter on runs also finds
    the trials that they reused. These come as `stored`; or `borrowed`, under the id and label of the run that
    was asked for; or `repeated`, once for each run that holds them, with that run's time too.
    """
    for name in columns:
        if name not in COLUMNS:
            raise unknown("column", name, COLUMNS)
    edits = edits_of(folder)
    conditions = [_condition(folder, name, value) for name, value in where.items()]
    of_runs = set(RUN_COLUMNS) if reused == "repeated" else {"run_id", "label"}
    run_tests = [test for names, test in conditions if names <= of_runs]
    reuses = _filter(edits.reuses, run_tests) if run_tests or reused == "repeated" else reuse_table(())
    if len(reuses):
        is_reused = pc.field("trial_id").isin(pc.unique(reuses["trial_id"]))
        conditions = [
            (names | {"trial_id"}, test | is_reused) if names <= of_runs else (names, test)
            for names, test in conditions
        ]
    table = _matching(folder, columns, conditions, edits, may_encode)
    if len(reuses) and reused == "repeated":
        table = _filter(with_reuses(table, reuses), run_tests)
    elif len(reuses) and reused == "borrowed":
        names = [name for name in ("trial_id", "run_id", "label") if name in table.column_names]
        holders = (_filter(table, run_tests), reuses[::-1])
        table = _borrowed(table, pa.concat_tables(each.select(names) for each in holders))
    return table.select(list(dict.fromkeys(columns)))


def reusing_runs(folder: Path, where: Mapping[str, Any]) -> set[str]:
    """The runs that reused trials and match the filters. Filters that apply only to trials are ignored."""
    conditions = [_condition(folder, name, value) for name, value in where.items()]
    tests = [test for names, test in conditions if names <= set(RUN_COLUMNS)]
    return set(pc.unique(_filter(edits_of(folder).reuses, tests)["run_id"]).to_pylist())


def problem_keys(subject: Graph | Tunable | str) -> list[str]:
    if isinstance(subject, str):
        return [subject]
    if is_tunable(subject):
        return [workload.key for workload in program_of(subject).workloads]
    raise Error(f"Expected a graph, a kernel or a problem's key, not {type(subject).__name__}.")


def find_runs(folder: Path, name: Any) -> list[str]:
    """The ids of the runs that a label, an id or its start, `latest` or `previous` names."""
    if not isinstance(name, str):
        raise Error(f"A run is named by its label or its id, not by {name!r}.")
    labels = run_labels(folder)
    ids = list(labels)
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


def run_labels(folder: Path) -> dict[str, str | None]:
    """The label of each run that holds a trial, in the order that they began or were last resumed."""
    table = select(folder, ["run_id", "label", "timestamp"], reused="repeated")
    firsts = table.take(pc.index_in(pc.unique(table["run_id"]).drop_null(), table["run_id"]))
    return dict(zip(firsts["run_id"].to_pylist(), firsts["label"].to_pylist(), strict=True))


def _matching(
    folder: Path, columns: Sequence[str], conditions: Sequence[_Condition], edits: Edits, may_encode: bool
) -> pa.Table:
    tested = {name for names, _ in conditions for name in names}
    wanted = _ALWAYS_READ.union(columns, tested)
    if not wanted.isdisjoint(COUNTS):
        wanted.add("problem")
    encodes = may_encode and len(parts.list_parts(folder)) <= _MOST_ENCODED_PARTS
    encoded = (_REPETITIVE & wanted) - tested if encodes else set()
    read = [name for name in SCHEMA.names if name in wanted]
    early = [test for names, test in conditions if names <= _FIXED]
    early_columns = sorted({name for names, _ in conditions if names <= _FIXED for name in names})
    late = [test for names, test in conditions if not names <= _FIXED]
    tables = parts.read_each(folder, lambda path: _read(path, read, early, early_columns, encoded))
    table = recounted(parts.each_once(pa.concat_tables(tables or [SCHEMA.empty_table().select(read)])))
    return _filter(edits.relabel(table).append_column("forgotten", edits.is_forgotten(table)), late)


def _borrowed(table: pa.Table, holders: pa.Table) -> pa.Table:
    """Gives each trial the id and label of the first run that `holders` lists for it."""
    place = pc.index_in(table["trial_id"], holders["trial_id"].combine_chunks())
    for name in set(holders.column_names) - {"trial_id"}:
        table = table.set_column(table.column_names.index(name), name, holders[name].take(place))
    return table


def _read(
    path: str, columns: list[str], tests: Sequence[pc.Expression], tested: list[str], encoded: set[str]
) -> pa.Table:
    """Whole rows are decoded only from the row groups that hold a match."""
    with parts.opened(path, encoded=encoded) as file:
        groups = list(range(file.num_row_groups))
        if tests:
            probes = (conform(file.read_row_group(group, tested), tested) for group in groups)
            groups = [group for group, probe in enumerate(probes) if len(_filter(probe, tests))]
        if not groups:  # pyarrow before 26 cannot read no groups of an encoded column
            return conform(pa.table({}), columns, encoded)
        return _filter(conform(file.read_row_groups(groups, columns), columns, encoded), tests)


def _filter(table: pa.Table, tests: Sequence[pc.Expression]) -> pa.Table:
    return table.filter(functools.reduce(lambda a, b: a & b, tests)) if tests else table


def _condition(folder: Path, name: str, value: Any) -> _Condition:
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
    if name == "objective":
        names = [each if isinstance(each, str) else find_objective(each).name for each in values]
        return {name}, pc.field(name).isin(pa.array(names + [None] * (TIME in names), pa.string()))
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
