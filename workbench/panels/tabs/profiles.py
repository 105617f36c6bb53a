"""A trial's profile, alone or beside another's, and the button that reads its counters."""

import threading
from collections.abc import Sequence
from typing import Any

import ipywidgets

from workbench.core.units import format_time
from workbench.history.store.profile_files import PROFILE_FILES
from workbench.history.store.schema import Row
from workbench.panels.state.reproduce import call
from workbench.panels.state.shown import Shown, Standing, as_rows
from workbench.panels.tabs.base import Tab
from workbench.panels.tabs.summary import config_text
from workbench.panels.widgets.markup import (
    Markup,
    aside,
    box,
    field,
    heading,
    set_options,
    set_visible,
    tag,
    warning_box,
)
from workbench.plots.trials import flag
from workbench.profiling.profile import Section
from workbench.profiling.profiler import NOT_PROFILED, profile, stored_records
from workbench.profiling.subjects import Subject
from workbench.workloads.registry import is_tunable

_READING = "Nsight Compute is reading the counters…"
_NOT_YET = "Press Profile to read the hardware counters."


def has_counters(trial: Row) -> bool:
    return trial["status"] == "ok" and Subject(trial, None).has_counters


class ProfileView(ipywidgets.Box):
    def __init__(self, tab: Tab, *controls: ipywidgets.Widget) -> None:
        self._tab, self._message, self._body = tab, ipywidgets.HTML(), ipywidgets.HTML()
        self._trials: Sequence[Row] = ()
        self._options: dict[str, Any] = {}
        self._drawn: object = None
        self._stop: threading.Event | None = None  # while it is profiling
        self._can_run = False
        hint = "Reads the hardware counters with Nsight Compute, and stores them"
        self._button = tab.button("Profile", self._start_or_stop, hint, self._message)
        self._toolbar = box("wb-toolbar", *controls, self._button)
        super().__init__([self._toolbar, self._message, self._body], _dom_classes=["wb-stack", "wb-profile"])

    def show(self, trials: Sequence[Row], shown: Shown) -> None:
        """One trial, or two side by side. It measures nothing."""
        swept = getattr(shown.origin, "subject", None)
        self._trials = trials
        self._options = {"history": shown.history or False, "subject": swept if is_tunable(swept) else None}
        self._can_run = not shown.badge and trials[0]["device"] == self._tab.state.device.name
        self._draw_button()
        files = PROFILE_FILES.paths(shown.history.folder) if shown.history else []
        if (wanted := ([(each["trial_id"], each["time_us"]) for each in trials], files)) != self._drawn:
            self._drawn = wanted
            self._draw(profile(*trials, measure=False, history=self._options["history"]))

    def python(self) -> str:
        history = self._options.get("history")
        ids = [each["trial_id"] for each in self._trials]
        return call("wb.profile", *ids, history=str(history.path), measure=False) if history else ""

    def _draw_button(self) -> None:
        set_visible(self._button, self._can_run or self._stop)
        self._button.description = "Stop profiling" if self._stop else "Profile"
        self._button.disabled = self._tab.runner.is_running and not self._stop

    def _draw(self, made: Any) -> None:
        hint = aside(_NOT_YET if self._can_run else "Counters appear here for trials that were profiled.")
        boxes = [hint if note == NOT_PROFILED else warning_box(note) for note in made.notes]
        self._body.value = "".join([*map(_section, made.sections), *boxes])

    def _start_or_stop(self) -> None:
        if self._stop:
            self._stop.set()
            return
        trials, options, stop = self._trials, self._options, threading.Event()
        self._stop, self._body.value = stop, aside(_READING)
        self._draw_button()

        def work() -> Any:
            try:
                return profile(*trials, stop=stop, **options)
            finally:
                self._stop, self._drawn = None, None
                self._tab.redraw()

        def then(made: Any) -> None:
            if [each["trial_id"] for each in trials] == [each["trial_id"] for each in self._trials]:
                self._draw(made)

        self._tab.in_background(work, then, self._message)


class WinnerProfile(ipywidgets.Box):
    """The winner alone, or beside the default config, the baseline or a trial that has been profiled."""

    def __init__(self, tab: Tab) -> None:
        self._beside = field("Beside", ipywidgets.Dropdown())
        self._view, self._is_shown = ProfileView(tab, self._beside), False
        self._chosen: str | None = None
        super().__init__([heading("Hardware counters"), self._view], _dom_classes=["wb-stack", "wb-card"])
        tab.watch(lambda: self._choose(tab), self._beside)

    def show(self, standing: Standing, shown: Shown) -> None:
        best = standing.best
        self._is_shown = bool(best and has_counters(best))
        set_visible(self, self._is_shown)
        if not (best and self._is_shown):
            return
        trials = standing.trials[standing.trials["status"] == "ok"]
        records = stored_records(shown.history)
        is_profiled = trials["trial_id"].isin([each.trial_id for each in records])
        is_profiled |= trials["fingerprint"].isin([each.fingerprint for each in records if each.fingerprint])
        is_offered = is_profiled | flag(trials, "is_default") | flag(trials, "is_baseline")
        offered = trials[is_offered | (trials["trial_id"] == best["trial_id"])]
        rows = {row["trial_id"]: row for row in as_rows(offered)}
        winner = rows.pop(best["trial_id"])
        options = {"Nothing": ""} | {_named(row): id for id, row in rows.items()}
        set_options(self._beside, options, self._chosen)
        set_visible(self._beside, rows)
        self._view.show([rows[self._beside.value], winner] if self._beside.value else [winner], shown)

    def python(self) -> str:
        code = self._view.python() if self._is_shown else ""
        return code and f"print({code})"

    def _choose(self, tab: Tab) -> None:
        self._chosen = self._beside.value
        tab.redraw()


def _named(trial: Row) -> str:
    kind = "The baseline: " if trial["is_baseline"] else "The default: " if trial["is_default"] else ""
    return f"{kind}{format_time(trial['time_us'])}, {trial['solver']} {config_text(trial)}".strip()


def _section(section: Section) -> Markup:
    first, *rest = section.sentences or [""]
    verdict, stop, advice = first.partition(". ")
    verdict, rest = verdict + stop.strip(), [advice] * bool(advice) + rest
    sentences = tag("ul", "", *(tag("li", "", sentence) for sentence in rest))
    account = tag("div", "wb-account", tag("div", "wb-verdict", verdict), sentences, aside(section.setting))
    if not section.cells:
        return account
    rows = [tag("tr", "", *(tag("th", "", name) for name in section.cells[0]))]
    rows += [tag("tr", "", *(tag("td", "", cell) for cell in row.values())) for row in section.cells]
    return tag("div", "wb-pair", account, tag("table", "wb-counters", *rows))
