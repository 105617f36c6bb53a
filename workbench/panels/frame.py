"""What surrounds the tabs: the header, the tab bar, Start and Stop, the progress, and the Python."""

import contextlib
from collections.abc import Callable, Sequence

import ipywidgets

from workbench.core.errors import Error
from workbench.history.store.run_records import RunRecord
from workbench.panels.jobs.runner import Runner
from workbench.panels.jobs.sweep_job import COLLECTION, SWEEP, next_job
from workbench.panels.state.shared import CONFIG_TRAITS, PanelState
from workbench.panels.state.warned import collected_warnings
from workbench.panels.tabs.base import Tab
from workbench.panels.widgets.assets import asset
from workbench.panels.widgets.controls import TabBar, TextEditor
from workbench.panels.widgets.header import header
from workbench.panels.widgets.kernel_watch import KernelWatch
from workbench.panels.widgets.markup import (
    aside,
    box,
    button,
    error_box,
    gauge,
    set_visible,
    tag,
    warning_box,
    warning_boxes,
)


class _StyledTabBar(TabBar):
    # anywidget puts this in the page's head, once however many panels there are.
    _css = asset("panel.css")


class Frame(ipywidgets.VBox):
    """Several frames may show the tabs of one panel. A tab is made when it is first opened."""

    def __init__(
        self,
        state: PanelState,
        runner: Runner,
        tab_named: Callable[[str], Tab],
        names: Sequence[str],
        why_no_gpu: str | None,
    ) -> None:
        super().__init__(_dom_classes=["wb-panel"])
        self._state, self._runner, self._tab_named, self._why_no_gpu = state, runner, tab_named, why_no_gpu
        self._header, self._status, self._error = ipywidgets.HTML(), ipywidgets.HTML(), ipywidgets.HTML()
        self._bar = _StyledTabBar(label="Workbench", options=list(names), value=names[0])
        self._start = button("Start", lambda: self._then_show(runner.start(lambda: next_job(state))))
        self._start.button_style = "primary"
        self._resume = button("Resume", self._on_resume, "Continue the stopped run")
        self._stopped: RunRecord | None = None
        self._resume_words = ipywidgets.HTML()
        self._stop = button("Stop", runner.stop, "End the sweep, and keep its trials")
        self._wants_python = ipywidgets.ToggleButton(description="Python", tooltip="The code for this tab")
        self._python = TextEditor(label="Python", language="python", is_read_only=True, lines=14)
        self._python.add_class("wb-python")
        self._pages: dict[str, ipywidgets.Box] = {}
        self._body = box("wb-stack")
        self._current: Tab | None = None
        buttons = box("wb-buttons", self._resume, self._start, self._stop)
        self.children = [
            box("wb-top", self._header, self._wants_python),
            box("wb-navigation", self._bar, buttons),
            self._status,
            KernelWatch(),
            self._resume_words,
            box("wb-stack wb-body", self._error, self._python, self._body),
        ]
        self._draw_header()
        self._draw_progress()
        self._open()
        state.observe(lambda _: self._draw_header(), "device")
        # Resume is drawn first, so that it is there by the time that Start is enabled.
        runner.observe(lambda _: self._draw_resume(), "is_running")
        runner.observe(lambda _: self._draw_progress(), ["is_running", "status", "error", "warnings"])
        state.observe(
            lambda _: self._draw_resume(), [*CONFIG_TRAITS, "search", "problem_set", "collecting", "shown"]
        )
        self._bar.observe(lambda _: self._open(), "value")
        self._wants_python.observe(lambda _: self._draw_python(), "value")

    def __repr__(self) -> str:
        # A saved notebook keeps this text, and the inherited one would hold every child's state.
        return f"<Workbench: {self._state.device}>"

    @property
    def _offers_start(self) -> bool:
        return not self._current or self._current.offers_start

    def _go_to(self, name: str) -> None:
        if name not in self._bar.options:
            self._bar.options = [*self._bar.options, name]
        self._bar.value = name

    def _on_resume(self) -> None:
        if run := self._stopped:
            self._then_show(self._runner.start(lambda: self._runner.resumer.job(run)))

    def _then_show(self, has_started: bool) -> None:
        if has_started and (job := self._runner.job):
            if job.kind == COLLECTION:
                self._go_to("Problems")
            elif self._bar.value != "Analyse":
                self._go_to("Sweep")

    def _open(self) -> None:
        name = self._bar.value
        try:
            tab = self._tab_named(name)
        except Exception as error:
            self._error.value = error_box(error)
            return
        if name not in self._pages:
            # A tab stays on the page once opened, so that coming back to it is instant and loses nothing.
            self._pages[name] = box("wb-stack", tab)
            self._body.children = list(self._pages.values())
            tab.observe(lambda _: self._draw_python(), "revision")
            tab.observe(lambda _: self._draw_messages(), "revision")
        for other, page in self._pages.items():
            set_visible(page, other == name)
        if self._current:
            self._current.add_viewers(-1)
        self._current = tab
        tab.add_viewers(1)
        self._draw_resume()
        self._draw_progress()
        self._draw_python()

    def _draw_header(self) -> None:
        self._header.value = header(self._state.device, self._why_no_gpu)

    def _draw_progress(self) -> None:
        runner = self._runner
        words, share = runner.status
        self._draw_messages()
        bar = [gauge(share)] if share or runner.is_running else []
        self._status.value = tag("div", "wb-status", aside(words), *bar, title=words, role="status")
        self._stop.disabled, self._start.disabled = not runner.is_running, runner.is_running
        set_visible(self._start, self._offers_start)
        set_visible(self._status, self._offers_start or runner.tells_of_a_job)

    def _draw_messages(self) -> None:
        """Less the warnings that the open tab already shows beside its own controls."""
        runner, in_tab = self._runner, self._current.message.value if self._current else ""
        warnings = [text for text in runner.warnings if warning_box(text) not in in_tab]
        self._error.value = (error_box(runner.error) if runner.error else "") + warning_boxes(warnings)

    def _draw_resume(self) -> None:
        resumer, words = self._runner.resumer, ""
        kinds = [COLLECTION, SWEEP] if self._bar.value == "Problems" else [SWEEP, COLLECTION]
        with self._state.drawing, collected_warnings():  # the History tab reports what is damaged
            self._stopped = None
            with contextlib.suppress(Error, OSError):  # Start reports what is wrong with the history
                may_resume = self._offers_start and not self._runner.is_running
                if may_resume and (run := next(filter(None, map(resumer.stopped, kinds)), None)):
                    self._stopped, words = run, resumer.describe(run)
            self._resume_words.value = tag("div", "wb-resume wb-aside", words) if words else ""
            set_visible(self._resume, self._stopped)

    def _draw_python(self) -> None:
        set_visible(self._python, self._wants_python.value)
        if self._wants_python.value and self._current:
            try:
                self._python.value = self._current.python()
            except Exception as error:
                why = str(error) if isinstance(error, Error) else repr(error)
                self._python.value = "\n".join(f"# {line}" for line in why.splitlines())
