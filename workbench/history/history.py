"""`wb.History`: a folder of trials."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.core.errors import Error
from workbench.core.files import PathLike, write_atomically
from workbench.core.folders import history_folder
from workbench.graph.graph import Graph
from workbench.history.analysis.runs import list_runs, list_unfinished
from workbench.history.analysis.steps import STEP_INPUTS, find_steps
from workbench.history.analysis.winners import stored_winners
from workbench.history.exchange.bundle import Bundle
from workbench.history.exchange.embedded import is_report, read_report
from workbench.history.exchange.sources import read_import, read_source
from workbench.history.exchange.spreadsheet import to_csv, with_knob_columns
from workbench.history.store.code import TrialCode, trial_id_of
from workbench.history.store.compaction import Compaction, compact
from workbench.history.store.edits import record_forgetting, record_label
from workbench.history.store.frames import to_frame
from workbench.history.store.objects import read_object
from workbench.history.store.schema import SCHEMA, Row
from workbench.history.store.selection import COLUMNS, find_runs, problem_keys, select
from workbench.objectives.stored import TIME, objective_of, value_of
from workbench.space.knobs import config_of
from workbench.workloads.registry import is_tunable
from workbench.workloads.user.tunable import Tunable

if TYPE_CHECKING:
    import pandas as pd

_EXPORTED = ("problem", "engine", "device", "solver", "time_us", "compiler", "source_hash", "trial_id")


class History:
    """A folder, or a report, which is read-only. A folder that does not exist is an empty history.

    `path` is what was opened, and `folder` where the parts are: a report's are unpacked for the time being.
    """

    def __init__(self, folder: PathLike | History | None = None) -> None:
        if isinstance(folder, History):
            folder = folder.path
        if not isinstance(folder, str | os.PathLike | None) or folder == "":
            raise Error(f"A history is a folder, not {folder!r}.")
        self.path: Path = (history_folder() if folder is None else Path(folder).expanduser()).absolute()
        self.folder: Path = self.path
        if is_report(self.path):
            bundle = read_report(self.path)
            self.folder = Path(tempfile.mkdtemp(prefix="workbench-report-"))
            weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
            bundle.add_to(self.folder)
        elif os.path.exists(self.path) and not self.path.is_dir():
            raise Error(
                f"A history is a folder or an HTML report, and {self.path} is a file of another kind."
            )

    def __repr__(self) -> str:
        return f"History({str(self.path)!r})"

    def frame(self) -> pd.DataFrame:
        """Every trial once, oldest first. `forgotten` marks those that `forget` has retired."""
        return self.query()

    def query(
        self, *, columns: Sequence[str] | None = None, knobs: bool = False, **where: Any
    ) -> pd.DataFrame:
        """The trials that match every filter. `knobs=True` adds a column for each knob.

        A filter is a column with a value or a list of them, or `run`, `since` or `until`. `problem` also
        takes a problem's name, a graph or a kernel.
        """
        names = COLUMNS if columns is None else [columns] if isinstance(columns, str) else list(columns)
        names = [*names, "config"] if knobs else names
        table = select(self.folder, names, where, may_encode=not knobs, reused="borrowed")
        return to_frame(with_knob_columns(table) if knobs else table)

    def rows(self) -> list[Row]:
        """Every trial once, oldest first, as dicts."""
        return select(self.folder, SCHEMA.names).to_pylist()

    def bundle(self, **where: Any) -> Bundle:
        """The trials that `query` would give, with their sources, graphs and edits."""
        return Bundle.of_folder(self.folder, where)

    def runs(self) -> pd.DataFrame:
        """A row for each problem of each run, newest first."""
        return list_runs(self.folder)

    def unfinished(self, subject: Any = None) -> pd.DataFrame:
        """The runs that were stopped or killed, or are still running, newest first.

        `subject` is a graph, a kernel or a set's problems, and keeps only its own runs.
        """
        return list_unfinished(self.folder, subject)

    def steps(self, *, threshold: float | None = None, **where: Any) -> pd.DataFrame:
        """A row for each lasting change in a problem's best value over the runs, under `query`'s filters."""
        return find_steps(select(self.folder, STEP_INPUTS, where, reused="repeated"), threshold)

    def winners(self) -> pd.DataFrame:
        """The stored winner of each problem on each device, by each objective that it was tuned for."""
        winners = stored_winners(self.folder).to_pandas()
        is_older = winners.objective.isna()  # than the objectives' columns
        winners.loc[is_older, "objective"] = TIME
        winners.loc[is_older, "objective_value"] = winners.time_us[is_older]
        return winners

    def export_winners(self, path: PathLike) -> None:
        """Writes `winners()` as JSON."""
        rows = stored_winners(self.folder).to_pylist()
        winners = [
            {key: row[key] for key in _EXPORTED}
            | {"config": config_of(row), "objective": objective_of(row), "objective_value": value_of(row)}
            for row in rows
        ]
        document = {"format": "workbench-winners", "version": 1, "winners": winners}
        write_atomically(Path(path).expanduser(), json.dumps(document, indent=1).encode())

    def export(self, path: PathLike, **where: Any) -> int:
        """Writes the trials that `query` would give to a `.csv` file or a history, and counts them."""
        if not isinstance(path, str | os.PathLike) or path == "":
            raise Error(f"export writes to a folder or a .csv file, not {path!r}.")
        target = Path(path).expanduser()
        if target.suffix.lower() in (".html", ".htm", ".md", ".parquet", ".json", ".xlsx"):
            raise Error(
                f"export writes a folder or a .csv file, not {target.name}. wb.report writes reports."
            )
        if target.suffix.lower() != ".csv":
            bundle = self.bundle(**where)
            History(target).merge(bundle)
            return len(bundle.table)
        table = select(self.folder, where=where, reused="borrowed")
        write_atomically(target, to_csv(table))
        return len(table)

    def merge(self, *sources: Any) -> int:
        """Adds the trials of histories, reports, sweep results or tuners' files, and counts the new ones.

        Every source is read before anything is written. Merging the same again changes nothing.
        """
        folder = self.writable_folder()
        listed = [s for source in sources for s in (source if isinstance(source, list | tuple) else [source])]
        return Bundle.joined([read_source(source) for source in listed]).add_to(folder) if listed else 0

    def import_results(
        self,
        path: PathLike,
        *,
        label: str | None = None,
        problem: str | None = None,
        device: str | None = None,
    ) -> int:
        """Merges a Kernel Tuner cache or a T4 file. T4 records no problem or device, so they may be named."""
        if not isinstance(path, str | os.PathLike):
            raise Error(f"import_results reads a file, not {type(path).__name__}.")
        names = {"label": label, "problem": problem, "device": device}
        return self.merge(read_import(Path(path).expanduser(), **{k: _text(k, v) for k, v in names.items()}))

    def label(self, run: str, label: str | None) -> int:
        """Renames the runs that an id, a label or `latest` names, and counts them. None removes the label."""
        ids = find_runs(self.writable_folder(), run)
        record_label(self.folder, ids, _text("label", label))
        return len(ids)

    def compact(self) -> Compaction:
        """Joins the parts into a few large ones. Sweeps may carry on, and a kill loses nothing."""
        return compact(self.writable_folder())

    def forget(self, subject: Graph | Tunable | str, *, device: str | None = None) -> int:
        """Retires the trials of a graph's problems, of a kernel, or of a problem's key, and counts them.

        They stay in the history, but choose no plan and are not reused. `device` is a device's name.
        """
        if not (isinstance(subject, str) or is_tunable(subject)):
            raise Error(f"forget takes a graph, a kernel or a problem's key, not {type(subject).__name__}.")
        keys = problem_keys(subject)
        where = {"problem": keys, "forgotten": False} | ({} if device is None else {"device": str(device)})
        rows = select(self.writable_folder(), ["trial_id", "problem"], where).to_pylist()
        if ids := [row["trial_id"] for row in rows if row["problem"] in keys]:
            record_forgetting(self.folder, ids)
        return len(ids)

    def code(self, trial: Any) -> TrialCode:
        """A trial's `source`, `ptx` and `sass`. It takes the trial's row or id."""
        return TrialCode.of(self._row(trial), lambda hash: read_object(self.folder, hash))

    def graph(self, trial: Any) -> Graph:
        """The graph that a trial's problem came from."""
        row = self._row(trial)
        if row["graph_hash"] is None:
            raise Error(f"Trial {row['trial_id']} has no graph: it is of a kernel, or was replayed.")
        return Graph.from_json(read_object(self.folder, row["graph_hash"]))

    def writable_folder(self) -> Path:
        if self.folder != self.path:
            raise Error(f"{self.path} is a report, which is read-only. Merge it into a history folder first.")
        return self.folder

    def _row(self, trial: Any) -> Row:
        id = trial_id_of(trial)
        for row in select(self.folder, SCHEMA.names, {"trial_id": id}).to_pylist():
            return row
        raise Error(f"The history {self.path} has no trial {id!r}.")


def open_history(history: Any) -> History | None:
    """The `history=` option of what stores trials: a folder, False for none, or None for the default."""
    if history is False:
        return None
    store = History(None if history is True else history)
    store.writable_folder()
    return store


def _text(what: str, value: Any) -> str | None:
    if not isinstance(value, str | None):
        raise Error(f"{what} must be text, not {value!r}.")
    return value and value.encode(errors="replace").decode()
