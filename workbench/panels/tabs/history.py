"""The History tab: past runs, this machine's and those recorded on a GPU."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import ipywidgets
import pandas as pd

from workbench import plots
from workbench.core.errors import Error
from workbench.history.history import History
from workbench.history.store.parts import list_parts
from workbench.history.text import counted
from workbench.objectives.base import measure_of
from workbench.objectives.stored import TIME, format_value
from workbench.panels.jobs.sweep_job import next_job
from workbench.panels.state.histories import OWN, Offered, usual_histories
from workbench.panels.state.reproduce import Code, call, literal, script
from workbench.panels.state.shared import FROM_RECORDING, Recording
from workbench.panels.state.shown import Shown
from workbench.panels.state.stored import matching, stored_frame, stored_run, stored_runs
from workbench.panels.tabs.base import Tab
from workbench.panels.tabs.sharing import Comparer, Exporter, Opener
from workbench.panels.tabs.summary import local_time
from workbench.panels.widgets.figure import FigureView
from workbench.panels.widgets.markup import (
    aside,
    box,
    card,
    field,
    set_options,
    set_visible,
    tag,
    warning_boxes,
)
from workbench.panels.widgets.table import FILL, FOLDING, RIGHT, SHORT, WRAPPED, Column, Table

_COLUMNS = (
    Column("When", "timestamp", local_time, FOLDING),
    Column("Label", "label", kind=FOLDING),
    Column("Problem", "problem", kind=FILL),
    Column("Device", "device", kind=f"{SHORT} {FOLDING}"),
    Column("Trials", "trials", kind=f"{RIGHT} {FOLDING}"),
    Column("Best", "best_value", kind=f"{RIGHT} {FOLDING}"),
    Column("Of baseline", "vs_baseline", "{:.0%}".format, RIGHT),
    Column("Baseline", "baseline", kind=WRAPPED),
)
_PERIODS = {"any time": 0, "the last day": 1, "the last week": 7, "the last month": 31}


class HistoryTab(Tab):
    def __init__(self, *context: Any) -> None:
        super().__init__(*context)
        self._histories = usual_histories(self.state)
        self._source = field("History", ipywidgets.Dropdown(options=list(self._histories)), 3.4)
        words = ipywidgets.Text(placeholder="label, problem or device")
        self._words, self._device = field("Filter", words, 4), field("Device", ipywidgets.Dropdown(), 3)
        self._period = field("When", ipywidgets.Dropdown(options=list(_PERIODS)), 2)
        self._table, self._caption = (
            Table("Past runs", _COLUMNS, complete=_spell_runs),
            ipywidgets.HTML(),
        )
        self._runs = pd.DataFrame()  # those that pass the filters

        self._title, self._trend = ipywidgets.HTML(), FigureView(height=230)
        self._actions = [
            self.button("Open", lambda: self._open("Sweep"), "Show this run's trials in the Sweep tab"),
            self.button("Analyse", lambda: self._open("Analyse"), "Show this run in the Analyse tab"),
            self.button("Replay", self._replay, "Search this problem's recorded times, measuring nothing"),
        ]
        top = box("wb-spread", self._title, box("wb-buttons", *self._actions))
        self._picked = card("Best across runs", top, self._trend)
        self._filters = box("wb-toolbar", self._source, self._words, self._device, self._period)
        self._comparer = Comparer(self, lambda: self._history)
        self._exporter = Exporter(self, lambda: self._history, self._run_ids)
        self._below = box("wb-stack", self._picked, self._comparer, self._exporter)
        opener = Opener(self, self._add_history)
        self.children = [self._filters, opener, self.message, self._table, self._caption, self._below]

        self._chosen = ""
        self.watch(self._on_source, self._source)
        self.watch(self.redraw, self._words, self._device, self._period)
        self.watch(self._on_pick, self._table)
        self.redraw_on(self.state, "history_version")
        self.redraw_on(self.runner, "is_running")

    def add_viewers(self, count: int) -> None:
        if count > 0:
            self.redraw()  # another cell may have swept meanwhile
        super().add_viewers(count)

    def draw(self) -> None:
        set_visible(self._filters, self._histories)
        set_visible(self._below, False)
        if not self._histories:
            self._caption.value = tag("div", "wb-empty", "This panel was opened with history=False.")
            return
        # A newcomer has no runs, and sees the recorded ones.
        filled = (name for name, each in self._histories.items() if list_parts(each.history.folder))
        self._source.options = tuple(self._histories)
        self._source.value = self._chosen or next(filled, next(iter(self._histories)))
        runs, damage = stored_runs(self._history)
        devices = {"any": ""} | {name: name for name in runs["device"].unique()}
        set_options(self._device, devices, self._device.value)
        self._runs = self._filtered(runs)
        self._table.show(self._runs)
        self._comparer.offer(self._runs)
        self._caption.value = self._describe(len(runs)) + warning_boxes(damage)
        if self._table.value not in self._runs.index:
            self._table.value = next(iter(self._runs.index), "")
        self._draw_trend()

    def python(self) -> str:
        if not self._histories:
            raise Error("This panel keeps no history.")
        lines = [self._offered.python, "runs = history.runs()"]
        if self._device.value:
            lines.append(f"runs = runs[runs.device == {literal(self._device.value)}]")
        if days := _PERIODS[self._period.value]:
            lines[0] = f"import pandas as pd\n\n{lines[0]}"
            lines.append(
                f'runs = runs[runs.timestamp >= pd.Timestamp.now("UTC") - pd.Timedelta(days={days})]'
            )
        if words := self._words.value.lower().split():
            lines.append(
                'words = runs.label.fillna("") + " " + runs.run_id + " " + runs.device + " " + runs.problem'
            )
            lines.append(
                f"runs = runs[[all(word in text.lower() for word in {literal(words)}) for text in words]]"
            )
        if (run := self._run) is not None:
            objective = None if run["objective"] == TIME else run["objective"]
            lines += ["frame = history.frame()", f"frame = frame[frame.device == {literal(run['device'])}]"]
            lines.append(call("wb.plots.trend", Code("frame"), problem=run["problem"], objective=objective))
        return script("\n".join(lines), self._comparer.python, self._exporter.python)

    @property
    def _history(self) -> History:
        return self._offered.history

    @property
    def _offered(self) -> Offered:
        return self._histories[self._source.value]

    @property
    def _run(self) -> pd.Series | None:
        return self._runs.loc[self._table.value] if self._table.value in self._runs.index else None

    def _run_ids(self, wants_all: bool) -> list[str]:
        runs = self._runs if wants_all else self._runs.loc[[self._table.value]]
        return runs["run_id"].unique().tolist()

    def _add_history(self, name: str, offered: Offered) -> None:
        self._histories[name], self._chosen = offered, name
        self._words.value, self._period.value = "", next(iter(_PERIODS))
        self.redraw()

    def _filtered(self, runs: pd.DataFrame) -> pd.DataFrame:
        if self._device.value:
            runs = runs[runs["device"] == self._device.value]
        if days := _PERIODS[self._period.value]:
            runs = runs[runs["timestamp"] >= pd.Timestamp.now("UTC") - pd.Timedelta(days=days)]
        return matching(runs, self._words.value)

    def _describe(self, total: int) -> str:
        count = f"{len(self._runs):,} of {counted(total, 'row')}, one for each run and problem."
        if (offered := self._offered).badge:
            badge = tag("span", "wb-badge wb-recorded", offered.badge)
            return tag("div", "wb-aside", badge, f" {offered.about} {count}")
        folder = self._history.folder
        if folder.is_relative_to(Path.home()):
            folder = "~" / folder.relative_to(Path.home())
        if total:
            return aside(f"{count} Trials are kept in {folder}")
        offer = " The History menu also has runs that were recorded on a GPU." * (len(self._histories) > 1)
        return tag(
            "div", "wb-empty", f"No runs yet. Press Start, and its trials are kept in {folder}.{offer}"
        )

    def _draw_trend(self) -> None:
        set_visible(self._below, (run := self._run) is not None)
        if run is None:
            return
        self._exporter.follow_runs()
        for action in self._actions:
            action.disabled = self.runner.is_running
        frame = stored_frame(self._history)
        trials = frame[(frame["problem"] == run["problem"]) & (frame["device"] == run["device"])]
        self._title.value = tag("div", "", tag("div", "wb-code", run["problem"]), aside(run["device"]))
        subject = f"{run['device']} {run['problem']} {run['objective']}"
        self._trend.show(lambda: plots.trend(trials, objective=run["objective"]), subject=subject)

    def _on_source(self) -> None:
        self._chosen = self._source.value
        self.redraw()

    def _on_pick(self) -> None:
        self._draw_trend()
        if not self.runner.is_running:
            self._load()

    def _load(self) -> None:
        if (run := self._run) is None:
            return
        trials = stored_run(self._history, run["run_id"], run["device"])
        if trials.empty:
            raise Error("That run is no longer in the history.")
        query = call("history.query", run_id=run["run_id"], device=run["device"])
        python = f"{self._offered.python}\nframe = {query}"
        caption = f"Past run of {local_time(run['timestamp'])} on {run['device']}"
        if trials["problem"].nunique() == 1:  # several get a menu, which names them
            caption += f": {run['problem']}"
        if self._source.value == OWN:
            self.runner.resumer.pick(run["run_id"])
        with self.state.hold_trait_notifications():
            self.state.shown = Shown(
                trials, self._history, python, self._offered.badge, caption, origin=run["run_id"]
            )
            self.state.problem = run["problem"]

    def _open(self, tab: str) -> None:
        self._load()
        self.go_to(tab)

    def _replay(self) -> None:
        if (run := self._run) is None:
            return
        with self.state.hold_trait_notifications():
            self.state.recording = Recording(
                self._history, self._offered.path or str(self._history.folder), run["problem"], run["device"]
            )
            self.state.preferred_source = FROM_RECORDING
            # A function that this panel lacks gives way to what was measured for it.
            method = stored_run(self._history, run["run_id"], run["device"])["timing_method"].max()
            objective = self.state.setting_for(run["objective"]) or measure_of(method)
            self.state.search = replace(self.state.search, objective=objective)
        if self.runner.start(lambda: next_job(self.state)):
            self.go_to("Sweep")


def _spell_best(objective: str, value: float) -> str | None:
    if pd.isna(value):
        return None
    return format_value(objective, value) + f" {objective}" * (objective != TIME)


def _spell_runs(page: pd.DataFrame) -> pd.DataFrame:
    page = page.assign(best_value=list(map(_spell_best, page["objective"], page["best_value"])))
    pairs = zip(page["trials"], page["finished"], strict=True)
    return page.assign(trials=[f"{count:,}{'' if finished else ', unfinished'}" for count, finished in pairs])
