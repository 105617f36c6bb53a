"""The History tab's Compare and Export."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import ipywidgets
import pandas as pd

from workbench import plots
from workbench.core.errors import Error
from workbench.history.comparison import Comparison, compare
from workbench.history.store import History
from workbench.panels.controls import Download
from workbench.panels.figure import FigureView
from workbench.panels.markup import aside, box, error_box, field, heading, set_options, set_visible, tag
from workbench.panels.reproduce import Code, call
from workbench.panels.saving import Overwrites
from workbench.panels.summary import local_time
from workbench.panels.table import FILL, RIGHT, Column, Table
from workbench.panels.tabs.base import Tab

_MOST_OFFERED = 200
_COLUMNS = (
    Column("Verdict", "Verdict"),
    *(Column(name, name, kind=RIGHT) for name in ("Base", "New", "Change", "Noise")),
    Column("Problem", "Problem", kind=FILL),
    Column("What changed", "remarks"),
)
_PICKED, _LISTED = "the picked run", "every listed run"


class Comparer(ipywidgets.Box):
    def __init__(self, tab: Tab, history: Callable[[], History]) -> None:
        self._tab, self._history = tab, history
        self._base, self._new = (field(label, ipywidgets.Dropdown()) for label in ("Base run", "New run"))
        self._verdict, self._figure = ipywidgets.HTML(), FigureView()
        self._table = Table("Comparison", _COLUMNS, is_sortable=False)
        self._outcome = box("wb-stack", self._table, self._figure)
        self._run_ids: list[str] = []
        self.python = ""
        choice = box("wb-toolbar", self._base, self._new, tab.button("Compare", self._compare))
        super().__init__([heading("Compare two runs"), choice, self._verdict, self._outcome])
        self._dom_classes = ["wb-stack", "wb-card"]
        set_visible(self._outcome, False)

    def offer(self, runs: pd.DataFrame) -> None:
        """The newest run and the one before it, until the list changes."""
        newest = runs.drop_duplicates("run_id").head(_MOST_OFFERED).fillna({"label": ""})
        names = {
            f"{local_time(r.timestamp)} {r.label} ({r.run_id[-6:]})": r.run_id for r in newest.itertuples()
        }
        if (ids := list(names.values())) != self._run_ids:
            self._run_ids, self.python, self._verdict.value = ids, "", ""
            set_visible(self._outcome, False)
            set_options(self._base, names, ids[1] if len(ids) > 1 else None)
            set_options(self._new, names, None)

    def _compare(self) -> None:
        base, new, history = self._base.value, self._new.value, self._history()
        set_visible(self._outcome, False)
        if base == new:
            self._verdict.value = error_box(Error("Choose two different runs."))
            return
        self._verdict.value = aside("Comparing…")
        self._tab.in_background(
            lambda: compare(history.bundle(run_id=base), history.bundle(run_id=new)),
            self._show,
            self._verdict,
        )
        self.python = f"print({call('wb.compare', base, new, history=Code('history'))})"

    def _show(self, comparison: Comparison) -> None:
        self._verdict.value = tag("div", "wb-verdict", comparison.headline) + "".join(
            map(aside, comparison.notes)
        )
        cells = pd.DataFrame(comparison.cells())
        self._table.show(cells.assign(remarks=(cells["What changed"] + " " + cells["Note"]).str.strip()))
        self._figure.show(lambda: plots.changes(comparison), subject=self.python)
        set_visible(self._outcome, True)


class Exporter(ipywidgets.Box):
    def __init__(
        self, tab: Tab, history: Callable[[], History], run_ids: Callable[[bool], list[str]]
    ) -> None:
        """`run_ids` takes whether every listed run is wanted."""
        self._tab, self._history, self._run_ids = tab, history, run_ids
        self._which = field("Runs", ipywidgets.Dropdown(options=[_PICKED, _LISTED]), 2)
        self._file = field("File: .html report, .md summary or .csv", ipywidgets.Text("report.html"), 4)
        self._outcome, self._download, self._overwrites = ipywidgets.HTML(), Download(), Overwrites()
        self.python = ""
        choice = box("wb-toolbar", self._which, self._file, tab.button("Export", self._export))
        super().__init__([heading("Export"), choice, box("wb-spread", self._outcome, self._download)])
        self._dom_classes = ["wb-stack", "wb-card"]

    def _export(self) -> None:
        from workbench.reports.report import report

        path = Path(self._file.value.strip()).expanduser().absolute()
        history, ids = self._history(), self._run_ids(self._which.value == _LISTED)
        self._download.offer(None)
        if warning := self._overwrites.warning(path, "Export"):
            self._outcome.value = aside(warning)
            return
        is_table = path.suffix.lower() == ".csv"

        def write() -> Any:
            return history.export(path, run_id=ids) if is_table else report(history.bundle(run_id=ids), path)

        def announce(_: object) -> None:
            self._outcome.value = aside(f"Wrote {path}")
            self._download.offer(path)
            if is_table:
                self.python = call("history.export", str(path), run_id=ids)
            else:
                self.python = call("wb.report", call("history.bundle", run_id=ids), str(path))

        self._outcome.value = aside("Writing…")
        self._tab.in_background(write, announce, self._outcome)
