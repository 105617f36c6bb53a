"""Kernel mode: the user's own source, with the compiler's words beside it and on its lines."""

import re
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ipywidgets

from workbench.core.errors import CompileError, Error
from workbench.panels.editor.form_fields import KNOBS, SOURCE
from workbench.panels.editor.kernel_check import Compilation, check
from workbench.panels.jobs.retuning import Retuner
from workbench.panels.state.shared import Subject, or_refusal
from workbench.panels.state.warned import collected_warnings
from workbench.panels.tabs.base import Tab
from workbench.panels.widgets.controls import TextEditor
from workbench.panels.widgets.markup import (
    aside,
    box,
    card,
    error_box,
    set_visible,
    tag,
    warning_box,
    warning_boxes,
)

_HOW_TO_SAVE = "Press Ctrl-S in the editor, or save the source file or a header anywhere else."
_WAITING = "It waits until the fields below are right."


class SourceEditor(ipywidgets.Box):
    """It calls `on_change` when `subject` changes, and `on_verdict` when `compile_fault` does."""

    children: Sequence[ipywidgets.Widget]

    def __init__(
        self, tab: Tab, on_change: Callable[[], None], on_verdict: Callable[[], None], *, source: TextEditor
    ) -> None:
        self._tab, self._on_change, self._on_verdict = tab, on_change, on_verdict
        self._source, self._verdict = source, ipywidgets.HTML()
        self._messages = {SOURCE: ipywidgets.HTML()}  # by part of the form
        self._editors = {SOURCE: self._source}
        self._checking = threading.Event()  # set to abandon the compile under way
        self.subject: Subject | Error = Error("The kernel has not been read yet.")
        self.compile_fault = ""  # why no config is known to compile
        compiler = card("Compiler", self._messages[SOURCE], self._verdict, kind="wb-side wb-compiler")
        self.is_checking, self._read_files = False, list[Path]()
        self._retuner, self._retuned = Retuner(tab.state, tab.runner), ipywidgets.HTML(layout={"flex": "1"})
        self.retunes = ipywidgets.ToggleButton(description="Re-tune on save", layout={"width": "auto"})
        retuning = box("wb-toolbar wb-question wb-retuning", self.retunes, self._retuned)
        set_visible(retuning, not source.is_read_only)
        super().__init__(
            [box("wb-columns", box("wb-stack wb-main wb-source", self._source), compiler), retuning]
        )
        self.add_class("wb-stack")
        tab.watch(self._on_retunes, self.retunes)
        source.observe(lambda _: self._retuner.on_save(), "saves")
        self._retuner.observe(lambda _: self._draw_retuning(), "words")

    @property
    def is_sound(self) -> bool:
        return not isinstance(self.subject, Error) and not self.compile_fault

    def files(self) -> list[Path]:
        """Those whose saving counts. A source that makes no kernel keeps the headers that it last had."""
        return self._read_files

    def reload(self) -> None:
        """After one of its files has changed."""
        with self._tab.writing():
            subject = self.subject
            self.refresh()
            if self.subject is subject:
                self._rebuild()
                self._on_change()

    def _on_retunes(self) -> None:
        self._source.takes_save = self.retunes.value
        self._find_files()
        self._retuner.follow(self if self.retunes.value else None)
        self._draw_retuning()

    def _find_files(self) -> None:
        if self.retunes.value and isinstance(self.subject, Subject):
            kernel: Any = self.subject.value
            found = or_refusal(kernel.files)
            self._read_files = found if isinstance(found, list) else self._read_files

    def _draw_retuning(self) -> None:
        self._retuned.value = aside(self._retuner.words or _HOW_TO_SAVE) if self.retunes.value else ""

    def refresh(self) -> None:
        """Catches up with what may have changed outside the panel."""

    def _make(self) -> Subject:
        raise NotImplementedError

    def _filename(self) -> str:
        """What a message calls the source."""
        raise NotImplementedError

    def _check_source(self) -> Callable[[threading.Event], Compilation | None]:
        """The check to run when no kernel could be made."""
        return lambda stop: None

    def _rebuild(self) -> None:
        """The compiler's verdict follows, in the background."""
        for message in self._messages.values():
            message.value = ""
        for editor in self._editors.values():
            editor.marked, editor.messages = [], {}
        with collected_warnings():  # the kernel lists its own
            made = self.subject = _or_fault(self._make)
        self._checking.set()
        stop = self._checking = threading.Event()
        self.is_checking = not isinstance(made, Error)
        self._find_files()
        if isinstance(made, Error):
            self._blame(made)
            check_source = self._check_source()
            self._verdict.value = "" if self._messages[SOURCE].value else aside(_WAITING)
            self._tab.in_background(lambda: check_source(stop), self._show, self._verdict)
        else:
            kernel: Any = made.value
            self._message(KNOBS).value = warning_boxes(getattr(kernel, "warnings", ()))
            self._verdict.value = aside("Compiling…")
            self.compile_fault = self.compile_fault and "compiling it again…"
            self._tab.in_background(lambda: _or_fault(lambda: check(kernel, stop)), self._show, self._verdict)

    def _message(self, part: str) -> ipywidgets.HTML:
        return self._messages.get(part, self._messages[SOURCE])

    def _blame(self, error: Error) -> None:
        part, line = getattr(error, "part", SOURCE), getattr(error, "line", None)
        self._message(part).value += error_box(error)
        if line and (editor := self._editors.get(part)):
            editor.marked, editor.messages = [line], {str(line): str(error)}
        elif isinstance(error, CompileError):  # such as an #undef of a knob
            lines = dict(re.findall(rf"^{re.escape(self._filename())}:(\d+): (.*)", str(error), re.MULTILINE))
            self._source.marked, self._source.messages = sorted(map(int, lines)), lines

    def _show(self, verdict: Compilation | Error | None) -> None:
        if isinstance(verdict, Error):
            self._blame(verdict)
            self._verdict.value, self.compile_fault = "", str(verdict)
        elif verdict:
            words = f"{verdict.summary}\n{verdict.log}".strip()
            self._source.marked, self._source.messages = verdict.by_line()
            self._verdict.value, self.compile_fault = tag("div", "wb-passed", words), ""
            if not verdict.is_usable:
                self._verdict.value, self.compile_fault = (
                    error_box(Error(words)),
                    "the kernel does not compile.",
                )
            elif verdict.has_failed:
                self._verdict.value = warning_box(words)
        self.is_checking = False
        self._on_verdict()
        self._retuner.wake()


def _or_fault(make: Callable[[], Any]) -> Any:
    """Whatever goes wrong, Start must not go on tuning what the tab no longer shows."""
    try:
        return make()
    except Exception as error:
        return error if isinstance(error, Error) else Error(f"{type(error).__name__}: {error}")
