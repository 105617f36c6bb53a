"""`wb.History`: a folder of trials."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.errors import Error
from workbench.core.files import PathLike, digest, write_atomically
from workbench.core.folders import history_folder
from workbench.graph.fusion import problems_of
from workbench.graph.graph import Graph
from workbench.history import parts
from workbench.history.code import TrialCode, trial_id_of
from workbench.history.edits import forgotten_ids, list_edits, record_forgetting
from workbench.history.lookup import latest_trials
from workbench.history.schema import SCHEMA, Row, to_table
from workbench.history.winners import config_of, ranked
from workbench.solvers.own.kernel import Kernel

if TYPE_CHECKING:
    import pandas as pd

_EXPORTED = ("problem", "engine", "device", "solver", "time_us", "compiler", "source_hash", "trial_id")


class History:
    """Opening one creates nothing, and a folder that does not exist is an empty history."""

    def __init__(self, folder: PathLike | History | None = None) -> None:
        if isinstance(folder, History):
            folder = folder.folder
        if not isinstance(folder, str | os.PathLike | None) or folder == "":
            raise Error(f"A history is a folder, not {folder!r}.")
        self.folder: Path = (history_folder() if folder is None else Path(folder).expanduser()).absolute()
        if self.folder.exists() and not self.folder.is_dir():
            raise Error(f"A history is a folder, and {self.folder} is a file.")

    def __repr__(self) -> str:
        return f"History({str(self.folder)!r})"

    def frame(self) -> pd.DataFrame:
        """Every trial once, oldest first. `forgotten` marks those that `forget` has retired."""
        table = self._table()
        return table.append_column("forgotten", self._is_forgotten(table)).to_pandas()

    def rows(self) -> list[Row]:
        """Every trial once, oldest first, as dicts."""
        return self._table().to_pylist()

    def runs(self) -> pd.DataFrame:
        """A row for each problem of each run, newest first."""
        frame = self.frame()
        is_baseline = frame["is_baseline"].eq(True)
        frame = frame.assign(
            trials=~is_baseline,
            best_us=frame["time_us"].mask(is_baseline),
            baseline_us=frame["time_us"].where(is_baseline),
        )
        columns = {
            "label": "first",
            "timestamp": "min",
            "trials": "sum",
            "best_us": "min",
            "baseline_us": "min",
        }
        runs = frame.groupby(["run_id", "problem", "device"], dropna=False).agg(columns).reset_index()
        return runs.sort_values("timestamp", ascending=False, ignore_index=True)

    def winners(self) -> pd.DataFrame:
        """The stored winner of each problem on each device."""
        return to_table(self._winners()).to_pandas()

    def export_winners(self, path: PathLike) -> None:
        """Writes `winners()` as JSON."""
        winners = [
            {**{key: row[key] for key in _EXPORTED}, "config": config_of(row)} for row in self._winners()
        ]
        document = {"format": "workbench-winners", "version": 1, "winners": winners}
        write_atomically(Path(path).expanduser(), json.dumps(document, indent=1).encode())

    def forget(self, subject: Graph | Kernel | str, *, device: str | None = None) -> int:
        """Retires the trials of a graph's problems, of a kernel, or of a problem's key, and counts them.

        They stay in the history, but choose no plan and are not reused. `device` is a device's name.
        """
        if isinstance(subject, Graph):
            keys = [problem.key for problem in problems_of(subject)]
        elif isinstance(subject, Kernel | str):
            keys = [subject if isinstance(subject, str) else subject.snapshot(evaluate_expect=False)[0].key]
        else:
            raise Error(f"forget takes a graph, a kernel or a problem's key, not {type(subject).__name__}.")
        table = self._table()
        chosen = pc.and_not(
            pc.is_in(table["problem"], pa.array(keys, pa.string())), self._is_forgotten(table)
        )
        if device is not None:
            chosen = pc.and_(chosen, pc.equal(table["device"], str(device)))
        if ids := table["trial_id"].filter(chosen).to_pylist():
            record_forgetting(self.folder, ids)
        return len(ids)

    def code(self, trial: Any) -> TrialCode:
        """A trial's `source`, `ptx` and `sass`. It takes the trial's row or id."""
        return TrialCode.of(self._row(trial), self._read_object)

    def graph(self, trial: Any) -> Graph:
        """The graph that a trial's problem came from."""
        row = self._row(trial)
        if row["graph_hash"] is None:
            raise Error(f"Trial {row['trial_id']} has no graph: it is of a kernel, or was replayed.")
        return Graph.from_json(self._read_object(row["graph_hash"]))

    def _table(self) -> pa.Table:
        tables = parts.read_each(self.folder, parts.read_part)
        return parts.last_of_each(pa.concat_tables(tables), ["trial_id"]) if tables else SCHEMA.empty_table()

    def _is_forgotten(self, table: pa.Table) -> pa.ChunkedArray:
        return pc.is_in(table["trial_id"], pa.array(forgotten_ids(list_edits(self.folder)), pa.string()))

    def _winners(self) -> list[Row]:
        pairs = self._table().group_by(["problem", "device"], use_threads=False).aggregate([]).drop_null()
        return [row for pair in pairs.to_pylist() for row in ranked(latest_trials(self.folder, **pair))[:1]]

    def _row(self, trial: Any) -> Row:
        table, id = self._table(), trial_id_of(trial)
        for row in table.filter(pc.equal(table["trial_id"], id)).to_pylist():
            return row
        raise Error(f"The history {self.folder} has no trial {id!r}.")

    def _read_object(self, hash: str) -> str:
        path = object_path(self.folder, hash)
        try:
            content = path.read_bytes()
        except OSError as error:
            raise Error(f"Cannot read {path}: {error.strerror}.") from None
        if digest(content) != hash:
            raise Error(f"{path} is damaged: its content does not match its name.")
        return content.decode()


def object_path(folder: Path, hash: str) -> Path:
    # A row from elsewhere must not be able to name a file outside the folder.
    if not re.fullmatch("[0-9a-f]{32}", hash):
        raise Error(f"{hash!r} is not the hash of an object.")
    return folder / "_objects" / hash


def open_history(history: Any) -> History | None:
    """The `history=` option: a folder, False for none, or None for the default one."""
    return None if history is False else History(None if history is True else history)
