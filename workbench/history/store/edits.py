"""`_edits/` and `_runs/`: records that change how rows are used, since parts never change."""

import json
import os
import re
import time
import uuid
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.files import digest, write_atomically
from workbench.history.store.run_records import RunRecord, reuse_table
from workbench.history.store.schema import FORMAT_VERSION

Record = dict[str, Any]

# For each action, the column that identifies its targets. A record lists them under that name's plural.
_TARGETS = {"forget": "trial_id", "label": "run_id", "run": "trial_id"}
_READ_ERRORS = (OSError, ValueError, KeyError, TypeError, RecursionError)
_NAME = re.compile(r"[0-9]{20,}-[0-9a-f]+\.json")


@dataclass(frozen=True)
class Edits:
    """Validated records by file name. Names sort by age, and a run's last label is the one that applies."""

    records: Mapping[str, Record] = field(default_factory=dict)

    @cached_property
    def forgotten(self) -> pa.Array:
        ids = (id for r in self.records.values() if r["action"] == "forget" for id in r["trial_ids"])
        return pa.array(ids, pa.string())

    @cached_property
    def runs(self) -> dict[str, RunRecord]:
        """The current state and label of each recorded run, oldest first."""
        runs: dict[str, RunRecord] = {}
        for name, record in self.records.items():
            if record["action"] == "run":
                run = RunRecord.parse(record, name)
                runs[run.run_id] = runs.get(run.run_id, run).updated_by(run)
        for id in runs.keys() & self._labelling.keys():
            runs[id] = replace(runs[id], label=self.records[self._labelling[id]]["label"])
        return dict(sorted(runs.items(), key=lambda item: item[1].timestamp))

    @cached_property
    def reuses(self) -> pa.Table:
        """A row for each trial that a run took from the history, the newest last."""
        return reuse_table(self.runs.values())

    def is_forgotten(self, table: pa.Table) -> pa.ChunkedArray:
        return pc.is_in(table["trial_id"], self.forgotten)

    def relabel(self, table: pa.Table) -> pa.Table:
        names = self._labelling
        if not names or "label" not in table.column_names:
            return table
        place = pc.index_in(table["run_id"], pa.array(names, pa.string()))
        labels = pa.array([self.records[name]["label"] for name in names.values()], pa.string())
        column = pc.if_else(pc.is_valid(place), labels.take(place), table["label"])
        return table.set_column(table.column_names.index("label"), "label", column)

    def about(self, table: pa.Table, reusers: Collection[str] | None = None) -> "Edits":
        """Keeps only the edits that apply to these rows, so that an export reveals nothing about other rows.

        Of the runs that reused the rows, only `reusers` stay, if they are given.
        """
        present = {column: set(pc.unique(table[column]).to_pylist()) for column in ("trial_id", "run_id")}
        present["run_id"].update(
            id
            for id, run in self.runs.items()
            if (reusers is None or id in reusers) and not present["trial_id"].isdisjoint(run.trial_ids)
        )
        kept = {}
        for name, record in self.records.items():
            if column := _TARGETS.get(record["action"]):
                ids = [id for id in record[f"{column}s"] if id in present[column]]
                narrowed, bears = record | {f"{column}s": ids}, bool(ids)
                if record["action"] == "label":
                    narrowed["run_ids"] = [id for id in ids if self._labelling[id] == name]
                    bears = bool(narrowed["run_ids"])
                elif record["action"] == "run":
                    run = self.runs[record["run_id"]]
                    narrowed |= {"label": run.label, "call": {}}
                    bears = run.run_id in present["run_id"] and record["revision"] == run.revision
                if bears:
                    kept[name if narrowed == record else renamed(name, narrowed)] = narrowed
        return Edits(kept)

    def add_to(self, folder: Path, lock: Callable[[Path], object] | None = None) -> None:
        for name, record in self.records.items():
            path = run_path(folder, name) if record["action"] == "run" else folder / "_edits" / name
            if not path.exists():
                write_atomically(path, json.dumps(record).encode(), lock=lock)
            elif _is_damaged(path):
                write_atomically(path, json.dumps(record).encode())
                read_edits.cache_clear()

    @cached_property
    def _labelling(self) -> dict[str, str]:
        """For each relabelled run, the name of its last record."""
        records = sorted(self.records.items())
        return {id: name for name, r in records if r["action"] == "label" for id in r["run_ids"]}


def renamed(name: str, record: Record) -> str:
    """A new name for a changed record, so that a merge does not take it for the original.

    It sorts by the same age.
    """
    return f"{name.partition('-')[0]}-{digest(json.dumps(record))[:12]}.json"


def checked(record: Any) -> Record:
    """Raises ValueError, KeyError or TypeError for what is not a record."""
    if column := _TARGETS.get(record["action"]):
        if record["version"] != FORMAT_VERSION:
            raise ValueError(f"its version is not {FORMAT_VERSION}")
        ids = record[f"{column}s"]
        if not isinstance(ids, list) or not all(isinstance(id, str) for id in ids):
            raise ValueError(f"its {column}s are not a list of text")
        "".join(ids).encode()
        if record["action"] != "forget" and record["label"] is not None:
            str.encode(record["label"])
        if record["action"] == "run":
            RunRecord.parse(record)
    return dict(record)


def edit_of_run(run: RunRecord) -> Edits:
    record = {"version": FORMAT_VERSION, "action": "run", **run.to_record()}
    return Edits({renamed(f"{time.time_ns():020d}", record): record})


def record_forgetting(folder: Path, trial_ids: Iterable[str]) -> None:
    _append(folder, {"action": "forget", "trial_ids": list(trial_ids)})


def record_label(folder: Path, run_ids: Iterable[str], label: str | None) -> None:
    _append(folder, {"action": "label", "run_ids": list(run_ids), "label": label})


def run_path(folder: Path, name: str) -> Path:
    return folder / "_runs" / name


def list_edits(folder: Path) -> tuple[str, ...]:
    return tuple(
        place + name
        for place in (f"{folder}/_edits/", f"{folder}/_runs/")
        if os.path.isdir(place)
        # While a run's record is replaced, one listing may miss both the old and the new.
        for name in sorted({*os.listdir(place), *os.listdir(place)})
        if name.endswith(".json") and name[0] != "."
    )


@lru_cache(maxsize=8)
def read_edits(paths: tuple[str, ...]) -> Edits:
    """Raises FileNotFoundError if a run has replaced its record since they were listed."""
    records = {}
    for path in paths:
        try:
            records[os.path.basename(path)] = _read(path)
        except _READ_ERRORS as error:
            if not os.path.lexists(path):
                raise FileNotFoundError(path) from None
            warnings.warn(f"Skipped the damaged or foreign history edit {path}: {error!r}", stacklevel=2)
    return Edits(records)


def edits_of(folder: Path) -> Edits:
    while True:
        try:
            return read_edits(list_edits(folder))
        except FileNotFoundError:
            continue


@lru_cache(maxsize=1 << 17)
def _read(path: str) -> Record:
    name = os.path.basename(path)
    if not os.path.isfile(path):
        raise ValueError("it is not a file")
    with open(path, "rb") as file:
        record = checked(json.load(file))
    if record["action"] in _TARGETS and not _NAME.fullmatch(name):
        raise ValueError("workbench gives no edit such a name")
    if record["action"] == "run" and name != renamed(name, record):
        raise ValueError("its content does not match its name")
    return record


def _is_damaged(path: Path) -> bool:
    try:
        _read.__wrapped__(str(path))  # it may have been sound when it was cached
    except _READ_ERRORS:
        return path.is_file()
    return False


def _append(folder: Path, record: Record) -> None:
    # An edit merged from a machine whose clock is ahead must not outrank this one.
    ages = (int(name.partition("-")[0]) + 1 for name in edits_of(folder).records if _NAME.fullmatch(name))
    name = f"{max([time.time_ns(), *ages]):020d}-{uuid.uuid4().hex[:12]}.json"
    Edits({name: {"version": FORMAT_VERSION, **record}}).add_to(folder)
