"""One trial: its config, samples, resources and code."""

from functools import partial

import ipywidgets

from workbench import plots
from workbench.core.errors import Error
from workbench.engines.registry import stored_listings
from workbench.history.history import History
from workbench.history.store.code import HAS_NO_SOURCE
from workbench.history.store.schema import Row
from workbench.panels.state.shown import Shown, nothing_shown
from workbench.panels.tabs import summary
from workbench.panels.tabs.base import Tab
from workbench.panels.tabs.profiles import ProfileView, has_counters
from workbench.panels.widgets.controls import TabBar, TextEditor
from workbench.panels.widgets.figure import FigureView
from workbench.panels.widgets.markup import aside, box, set_visible, tag
from workbench.space.knobs import config_of
from workbench.workloads.function.function import Function
from workbench.workloads.user.tunable import Tunable

_MEASURED, _PROFILE, _SOURCE, _EXPORT = "Measured", "Counters", "Source", "Export"
_LISTINGS = ("PTX", "SASS")


class TrialDetails(ipywidgets.Box):
    def __init__(self, tab: Tab) -> None:
        self._tab, self._title, self._message = tab, ipywidgets.HTML(), ipywidgets.HTML()
        self._trial: Row = {}
        self._history: History | None = None
        self._kernel: Tunable | None = None  # known only for this panel's own sweeps
        self._views = TabBar(label="Trial", options=[_MEASURED, _SOURCE], value=_MEASURED).add_class(
            "wb-switch"
        )
        self._samples, self._resources = FigureView(height=190), ipywidgets.HTML()
        self._measured = box("wb-pair", self._samples, self._resources)
        self._code = TextEditor(label="The trial's code", is_read_only=True, lines=16)
        self._profile, self._shown = ProfileView(tab), nothing_shown()
        views = [self._measured, self._profile, self._code]
        children = [box("wb-spread", self._title, self._views), self._message, *views]
        super().__init__(children, _dom_classes=["wb-stack", "wb-card", "wb-trial"])
        tab.watch(self._draw, self._views)

    def show(self, trial: Row, shown: Shown, *, is_best: bool) -> None:
        title = (
            "Best config" if is_best else "Trial" if trial["status"] == "ok" else f"Trial: {trial['status']}"
        )
        kind = "wb-warning" if trial["status"] == "ok" else "wb-error wb-code"
        message = [tag("div", kind, trial["message"])] if trial["message"] else []
        if trial["status"] != "ok" and trial["compiler"]:
            message.append(aside(f"Compiler: {trial['compiler']}"))
        if isinstance(other := trial.get("same_as"), str):
            message.append(aside(f"It shares the trial of {other}, which has the same code and launches."))
        self._title.value = tag(
            "div", "wb-details", tag("div", "wb-heading", title), summary.config_line(trial), *message
        )
        self._shown = shown
        if trial == self._trial and self._views.value == _PROFILE:
            self._profile.show([trial], shown)
        if trial != self._trial:
            self._trial, self._history = trial, shown.history
            swept = getattr(shown.origin, "subject", None)
            self._kernel = swept if isinstance(swept, Tunable) else None
            listings = () if trial["operation"] == Function.operation else stored_listings(trial["engine"])
            can_export = self._kernel and trial["status"] == "ok" and not trial["is_baseline"]
            self._views.options = [
                _MEASURED,
                *[_PROFILE] * has_counters(trial),
                _SOURCE,
                *(kind for kind in _LISTINGS if kind in listings),
                *[_EXPORT] * bool(can_export),
            ]
            if self._views.value not in self._views.options:
                self._views.value = _SOURCE
            self._draw()

    def _draw(self) -> None:
        trial, history, view = self._trial, self._history, self._views.value
        self._tab.cancel(self._message)
        set_visible(self._measured, view == _MEASURED and trial["status"] == "ok")
        set_visible(self._profile, view == _PROFILE)
        set_visible(self._code, view not in (_MEASURED, _PROFILE))
        if view == _MEASURED:
            self._resources.value = summary.resources(trial)
            self._samples.show(lambda: plots.samples(trial), subject=trial["trial_id"])
        elif view == _PROFILE:
            self._profile.show([trial], self._shown)
        else:
            self._code.value = "Compiling…" if view in _LISTINGS else "Reading…"
            read = partial(_code_of, trial, history, view)
            if view == _EXPORT and self._kernel:
                read = partial(_export, self._kernel, trial)
            self._tab.in_background(read, self._show_code, self._message)

    def _show_code(self, text: str) -> None:
        is_python = self._trial["operation"] == Function.operation or "Triton" in (
            self._trial["compiler"] or ""
        )
        self._code.language = "plain" if self._views.value in _LISTINGS else "python" if is_python else "c"
        self._code.value = text


def _export(kernel: Tunable, trial: Row) -> str:
    try:
        return kernel.config_code(config_of(trial))
    except Error as error:
        return str(error)


def _code_of(trial: Row, history: History | None, view: str) -> str:
    if history is None or not trial["source_hash"]:
        return f"This trial {HAS_NO_SOURCE}"
    try:
        return getattr(history.code(trial), view.lower())
    except Error as error:
        return str(error)
