"""The lower part of the Model tab: one profile or tuning, and how to use and save it."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import ipywidgets

from workbench import plots
from workbench.core.errors import Error
from workbench.core.units import format_time
from workbench.history.history import History
from workbench.models.record import NAMES, UNTUNED, ModelRecord
from workbench.panels.state.models import ModelRun, put_in_notebook
from workbench.panels.state.paths import typed_path
from workbench.panels.state.reproduce import Code, call
from workbench.panels.tabs.base import Tab
from workbench.panels.tabs.saving import OverwriteQuestion
from workbench.panels.tabs.summary import figure
from workbench.panels.widgets.controls import Download
from workbench.panels.widgets.figure import FigureView
from workbench.panels.widgets.markup import (
    Markup,
    aside,
    box,
    card,
    facts,
    field,
    set_visible,
    tag,
    warning_boxes,
)
from workbench.panels.widgets.table import PROSE, RIGHT, Column, Table
from workbench.reports.models import PARTS_METHOD, ModelAccount

_COLUMNS = (
    Column("Layer", "layer"),
    Column("Operation", "operation"),
    Column("Calls", "calls", kind=RIGHT),
    Column("Share", "share", "{:.1%}".format, RIGHT),
    Column("Before", "before_us", format_time, RIGHT),
    Column("Ours", "workbench_us", format_time, RIGHT),
    Column("After", "after_us", format_time, RIGHT),
    Column("Runs on", "runs_on"),
    Column("Why", "reason", kind=PROSE),
)


@dataclass(frozen=True)
class OnShow:
    account: ModelAccount
    label: str
    python: str  # makes `record`
    history: History | None  # with its trials
    run: ModelRun | None = None  # if this panel made it
    is_live: bool = False


class ModelResults(ipywidgets.Box):
    def __init__(self, tab: Tab) -> None:
        self._tab = tab
        self._shown: OnShow | None = None
        self._verdict, self._whole, self._picked = (ipywidgets.HTML() for _ in range(3))
        self._usage, self._outcome, self._download = ipywidgets.HTML(), ipywidgets.HTML(), Download()
        self._figure, self._table = FigureView(height=160), Table("Parts", _COLUMNS)
        self._name = field("Variable", ipywidgets.Text("tuned", continuous_update=False), 2)
        self._put = tab.button("Put in the notebook", self._assign, place=self._outcome)
        name = ipywidgets.Text("choices.json", continuous_update=False)
        self._file = field("File: .json choices, .html report or .md summary", name, 5)
        self._question = OverwriteQuestion(tab, self._outcome)
        save = tab.button("Save", self._save, place=self._outcome)
        self._whole_card = card("The whole model", self._whole)
        method = ipywidgets.HTML(aside(PARTS_METHOD))
        self._parts_card = card("Where the time goes", self._figure, self._table, self._picked, method)
        controls = box("wb-toolbar", self._name, self._put, self._file, save)
        outcome = box("wb-spread", self._outcome, self._download)
        self._use_card = card("Use it", controls, self._question, outcome, self._usage)
        super().__init__([self._verdict, self._whole_card, self._parts_card, self._use_card])
        self._dom_classes = ["wb-stack"]
        tab.watch(self._describe_picked, self._table)
        tab.watch(self._clear, self._name, self._file, place=self._outcome)

    def show(self, shown: OnShow | None) -> None:
        is_same = bool(shown and self._shown) and _identity(shown) == _identity(self._shown)
        self._shown = shown
        set_visible(self, shown)
        if not shown:
            return
        account, record = shown.account, shown.account.record
        is_decided = bool(record.timings) and not shown.is_live
        headline = account.headline if is_decided else f"{record.name} on {record.device}"
        top = tag("div", "wb-verdict", headline) + aside(account.setting)
        self._verdict.value = top + warning_boxes(record.notes)
        self._whole.value = _whole_times(record) + aside(account.method) if is_decided else ""
        frame = record.frame()
        if not is_decided:
            frame = frame.assign(after_us=None, runs_on=None, reason=frame["reason"].replace(UNTUNED, ""))
        self._frame = frame
        self._table.show(frame, keep_page=is_same)
        self._figure.show(partial(plots.model_parts, record), subject=shown.label)
        set_visible(self._figure, self._figure.figure_json)
        set_visible(self._whole_card, is_decided)
        set_visible(self._parts_card, record.parts)
        set_visible(self._use_card, is_decided)
        for control in (self._name, self._put):
            set_visible(control, shown.run)
        if not is_same:
            self._table.value = ""
            self._clear()
        self._describe_picked()
        self._describe_use()

    def _describe_picked(self) -> None:
        self._picked.value = ""
        if self._table.value and int(self._table.value) < len(self._frame):
            row = self._frame.iloc[int(self._table.value)].dropna()
            named = {name.capitalize(): row.get(name) for name in ("problem", "solver", "config")}
            known = {"Layers": ", ".join(row["layers"])} | named
            self._picked.value = facts({name: value for name, value in known.items() if value})

    def _describe_use(self) -> None:
        name, file = self._name.value.strip() or "tuned", self._file.value.strip()
        load = call("wb.TunedModel.load", file if file.endswith(".json") else "choices.json", Code("model"))
        use = f"with torch.no_grad():\n    y = {name}.model(x)"
        lines = ["# After Save, in any process:", f"{name} = {load}", use]
        if self._shown and self._shown.run:
            lines = ["# After Put in the notebook:", use, "", *lines[:2]]
        self._usage.value = tag("div", "wb-code wb-listing", "\n".join(lines))

    def _clear(self) -> None:
        self._question.dismiss()
        self._download.offer(None)
        self._tab.cancel(self._outcome)
        self._describe_use()

    def _assign(self) -> None:
        if self._shown and self._shown.run and self._shown.run.tuned:
            put_in_notebook(name := self._name.value.strip(), self._shown.run.tuned)
            self._outcome.value = aside(
                f"{name} is now a wb.TunedModel, and {name}.model is the one to call."
            )

    def _save(self) -> None:
        self._clear()
        path = typed_path(self._file.value)
        if path.suffix.lower() not in (".json", ".html", ".md"):
            raise Error("Name a file that ends in .json, .html or .md.")
        if self._shown:
            self._question.guard(path, partial(self._write, path, self._shown))

    def _write(self, path: Path, shown: OnShow) -> None:
        from workbench.reports.report import report

        def write() -> None:
            record = shown.account.record
            if path.suffix.lower() == ".json":
                record.save(path)
            else:
                report(record.bundle(shown.history.folder if shown.history else None), path)

        def announce(_: object) -> None:
            self._outcome.value = aside(f"Wrote {path}")
            self._download.offer(path)

        self._outcome.value = aside("Writing…")
        self._tab.in_background(write, announce, self._outcome)


def _identity(shown: OnShow | None) -> object:
    """A live run's record is replaced with every update."""
    return shown and (shown.run or shown.account)


def _whole_times(record: ModelRecord) -> Markup:
    times, called = record.times_us, {each.contender: each.called_us for each in record.timings}
    figures = []
    for name, words in NAMES.items():
        if name not in times:
            figures.append(figure("–", words, "not timed: the reasons are below"))
            continue
        remarks = [f"{format_time(called[name])} as called"] * record.is_timed_in_graphs
        remarks += ["this one is used"] * (name == record.chosen)
        figures.append(figure(format_time(times[name]), words, ", ".join(remarks)))
    return tag("div", "wb-figures", *figures)
