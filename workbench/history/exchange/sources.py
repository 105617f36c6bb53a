"""Reads every kind of source of trials that `merge`, `wb.compare` and `wb.report` accept."""

import os
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import pyarrow as pa

from workbench.core.errors import Error
from workbench.core.files import digest
from workbench.history.exchange.bundle import Bundle
from workbench.history.exchange.embedded import is_report, read_report
from workbench.history.exchange.foreign import read_foreign
from workbench.history.store import parts
from workbench.history.store.integrity import has_first_columns
from workbench.history.store.model_files import MODEL_FILES, is_model_file, model_name
from workbench.history.store.profile_files import PROFILE_FILES
from workbench.history.store.recount import recounted
from workbench.history.store.schema import SCHEMA, conform


def read_source(source: Any) -> Bundle:
    """A history, a sweep's result, a frame of trials, or the path of a history, report or tuner's file."""
    if isinstance(source, Bundle):
        return source
    if isinstance(source, str | os.PathLike) or hasattr(source, "iloc"):
        bundle = _read_frame(source) if hasattr(source, "iloc") else _read_path(Path(source).expanduser())
        return replace(bundle, table=recounted(bundle.table))
    if hasattr(source, "bundle"):
        return source.bundle()
    raise Error(
        "Expected a history, a report, a sweep's result, a frame of trials or a run's name, "
        f"not {type(source).__name__}."
    )


def holds_trials(path: Path) -> bool:
    return os.path.isfile(path) or (
        os.path.isdir(path)
        and bool(parts.list_parts(path) or MODEL_FILES.paths(path) or PROFILE_FILES.paths(path))
    )


def read_import(
    path: Path, *, label: str | None = None, problem: str | None = None, device: str | None = None
) -> Bundle:
    """Ids follow the content, so importing a file again, even once it has grown, adds only what is new."""
    given = {name: value for name, value in (("problem", problem), ("device", device)) if value is not None}
    rows = [row | given for row in read_foreign(path)]
    written = datetime.fromtimestamp(path.stat().st_mtime, UTC)
    names = ("problem", "device", "config", "status", "time_us", "timestamp")
    ids = [digest(*(str(row.get(name)) for name in names)) for row in rows]
    common = {"run_id": ids[0][:16], "label": label or path.name, "origin": "imported", "revision": 0}
    common |= {"problem_name": problem or rows[0]["solver"], "is_baseline": False, "is_default": False}
    for number, (row, id) in enumerate(zip(rows, ids, strict=True)):
        timestamp = row.get("timestamp") or written + timedelta(microseconds=number)
        row |= common | {"trial_id": id, "timestamp": timestamp}
    try:
        return Bundle.of_rows(rows)
    except (pa.ArrowException, UnicodeError) as error:
        raise Error(f"Cannot import {path}: {error}.") from None


def _read_path(path: Path) -> Bundle:
    if not os.path.exists(path):
        raise Error(f"There is no history or file at {path}.")
    if path.is_dir():
        if not (holds_trials(path) or (path / parts.SCHEMA_FILE).exists()):
            raise Error(f"{path} is not a history: it has no parquet parts.")
        return Bundle.of_folder(path.absolute())
    if path.suffix == ".parquet":
        with parts.opened(str(path)) as file:
            return _of_extract(file.read())
    if is_report(path):
        return read_report(path)
    if is_model_file(path):
        text = MODEL_FILES.read(path)
        return replace(Bundle.of_rows([]), models={model_name(text): text})
    return read_import(path)


def _read_frame(frame: Any) -> Bundle:
    needed = ("trial_id", "problem", "status", "time_us")
    if missing := [name for name in needed if name not in getattr(frame, "columns", ())]:
        raise Error(f"A frame of trials, such as result.frame, has the columns {', '.join(missing)}.")
    try:
        columns = {f.name: pa.array(frame[f.name], from_pandas=True) for f in SCHEMA if f.name in frame}
        # pandas makes floats of a column that has no values, whatever its type.
        table = pa.table({n: pa.nulls(len(c)) if c.null_count == len(c) else c for n, c in columns.items()})
        return _of_extract(table)
    except (pa.ArrowException, ValueError) as error:
        raise Error(f"The frame's columns are not a history's: {error}.") from None


def _of_extract(table: pa.Table) -> Bundle:
    """Rows that lack columns get a revision below any other, so that whole rows replace them."""
    rows = parts.each_once(conform(table))
    if not has_first_columns(pa.schema([field for field in SCHEMA if field.name in table.column_names])):
        rows = rows.set_column(SCHEMA.get_field_index("revision"), "revision", pa.repeat(-1, len(rows)))
    return Bundle(rows)
