"""`_edits/`: append-only records that change how rows are used, since parts never change."""

import json
import os
import time
import uuid
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.files import digest, write_atomically
from workbench.history.schema import FORMAT_VERSION

Record = dict[str, Any]

# The column that each action's targets are values of. A record lists them under its plural.
_TARGETS = {"forget": "trial_id", "label": "run_id"}


@dataclass(frozen=True)
class Edits:
    """Checked records by file name. Names sort by age, and the last label of a run stands."""

    records: Mapping[str, Record] = field(default_factory=dict)

    @cached_property
    def forgotten(self) -> pa.Array:
        ids = (id for r in self.records.values() if r["action"] == "forget" for id in r["trial_ids"])
        return pa.array(ids, pa.string())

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

    def about(self, table: pa.Table) -> "Edits":
        """Only what bears on these rows today, so that a subset tells nothing of the rest."""
        present = {column: set(pc.unique(table[column]).to_pylist()) for column in _TARGETS.values()}
        kept = {}
        for name, record in self.records.items():
            if column := _TARGETS.get(record["action"]):
                ids = [id for id in record[f"{column}s"] if id in present[column]]
                if record["action"] == "label":
                    ids = [id for id in ids if self._labelling[id] == name]
                if ids:
                    narrowed = record | {f"{column}s": ids}
                    kept[name if narrowed == record else renamed(name, narrowed)] = narrowed
        return Edits(kept)

    def add_to(self, folder: Path) -> None:
        for name, record in self.records.items():
            if not (path := folder / "_edits" / name).exists():
                write_atomically(path, json.dumps(record).encode())

    @cached_property
    def _labelling(self) -> dict[str, str]:
        """For each relabelled run, the name of its last record."""
        records = sorted(self.records.items())
        return {id: name for name, r in records if r["action"] == "label" for id in r["run_ids"]}


def renamed(name: str, record: Record) -> str:
    """A changed copy keeps its age but not its name, or a later merge would take it for the original."""
    return f"{name.partition('-')[0]}-{digest(json.dumps(record))[:12]}.json"


def checked(record: Any) -> Record:
    """Raises ValueError, KeyError or TypeError for what is not a record."""
    if column := _TARGETS.get(record["action"]):
        ids = record[f"{column}s"]
        if not isinstance(ids, list) or not all(isinstance(id, str) for id in ids):
            raise ValueError(f"its {column}s are not a list of text")
        "".join(ids).encode()
        if record["action"] == "label" and record["label"] is not None:
            str.encode(record["label"])
    return dict(record)


def record_forgetting(folder: Path, trial_ids: Iterable[str]) -> None:
    _append(folder, {"action": "forget", "trial_ids": list(trial_ids)})


def record_label(folder: Path, run_ids: Iterable[str], label: str | None) -> None:
    _append(folder, {"action": "label", "run_ids": list(run_ids), "label": label})


def list_edits(folder: Path) -> tuple[Path, ...]:
    edits = folder / "_edits"
    names = sorted(os.listdir(edits)) if edits.is_dir() else []
    return tuple(edits / name for name in names if name.endswith(".json") and name[0] != ".")


@lru_cache(maxsize=8)
def read_edits(paths: tuple[Path, ...]) -> Edits:
    records = {}
    for path in paths:
        try:
            records[path.name] = checked(json.loads(path.read_bytes()))
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            warnings.warn(f"Skipped the damaged history edit {path}: {error!r}", stacklevel=2)
    return Edits(records)


def edits_of(folder: Path) -> Edits:
    return read_edits(list_edits(folder))


def _append(folder: Path, record: Record) -> None:
    # An edit merged from a machine whose clock is ahead must not outrank this one.
    ages = (path.name.partition("-")[0] for path in list_edits(folder))
    age = max([time.time_ns(), *(int(age) + 1 for age in ages if age.isdecimal())])
    name = f"{age:020d}-{uuid.uuid4().hex[:12]}.json"
    Edits({name: {"version": FORMAT_VERSION, **record}}).add_to(folder)
