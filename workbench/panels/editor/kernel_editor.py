"""Kernel mode: the user's own source, with the compiler's words beside it and on its lines."""

import copy
import re
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ipywidgets
from IPython.core.getipython import get_ipython

from workbench.core.errors import CompileError, Error
from workbench.core.files import read_text
from workbench.engines.registry import backend_of_source
from workbench.panels.editor.form_fields import KNOBS, SOURCE
from workbench.panels.editor.kernel_check import Compilation, check
from workbench.panels.state.reproduce import literal
from workbench.panels.state.shared import Subject, or_refusal
from workbench.panels.state.warned import collected_warnings
from workbench.panels.tabs.base import Tab
from workbench.panels.widgets.controls import TextEditor
from workbench.panels.widgets.markup import aside, box, card, error_box, tag, warning_box, warning_boxes
from workbench.workloads.source.kernel import Kernel

_WAITING = "It waits until the fields below are right."


class SourceEditor(ipywidgets.Box):
    """It calls `on_change` when `subject` changes, and `on_verdict` when `compile_fault` does."""

    children: Sequence[ipywidgets.Widget]

    def __init__(self, tab: Tab, on_change: Callable[[], None], on_verdict: Callable[[], None]) -> None:
        self._tab, self._on_change, self._on_verdict = tab, on_change, on_verdict
        self._source, self._verdict = TextEditor(label="Source", language="c"), ipywidgets.HTML()
        self._messages = {SOURCE: ipywidgets.HTML()}  # by part of the form
        self._editors = {SOURCE: self._source}
        self._checking = threading.Event()  # set to abandon the compile under way
        self.subject: Subject | Error = Error("The kernel has not been read yet.")
        self.compile_fault = ""  # why no config is known to compile
        compiler = card("Compiler", self._messages[SOURCE], self._verdict, kind="wb-side wb-compiler")
        super().__init__([box("wb-columns", box("wb-stack wb-main wb-source", self._source), compiler)])
        self.add_class("wb-stack")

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
        if isinstance(made, Error):
            self._blame(made)
            check_source = self._check_source()
            self._verdict.value = "" if self._messages[SOURCE].value else aside(_WAITING)
            self._tab.in_background(lambda: check_source(stop), self._show, self._verdict)
        else:
            kernel: Any = made.value
            self._message(KNOBS).value = warning_boxes(kernel.warnings)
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
        self._on_verdict()


class GivenKernelEditor(SourceEditor):
    """Its arguments are the caller's own arrays and functions, so only the source can be changed here."""

    def __init__(self, tab: Tab, kernel: Kernel, *callbacks: Callable[[], None]) -> None:
        super().__init__(tab, *callbacks)
        self._kernel, self._original = kernel, _text_of(kernel)
        self._edited: str | None = None
        self._source.value = self._original
        key = tag("div", "wb-code", kernel.snapshot(evaluate_expect=False)[0])
        about = "Its arguments and knobs are those that you gave wb.Kernel. An edit here changes only a copy."
        if isinstance(kernel.source, Path):
            about += f" Until you make one, {kernel.source} is read again at each Start."
        self._messages[KNOBS] = ipywidgets.HTML()
        given = ipywidgets.HTML(tag("div", "wb-given", key, aside(about)))
        self.children = [*self.children, given, self._messages[KNOBS]]
        self._rebuild()
        tab.watch(self._on_edit, self._source)

    def refresh(self) -> None:
        text = or_refusal(lambda: _text_of(self._kernel))
        if self._edited is None and isinstance(text, str) and text != self._original:
            self._original = self._source.value = text
            self._rebuild()
            self._on_change()

    def _on_edit(self) -> None:
        self._edited = None if self._source.value == self._original else self._source.value
        self._rebuild()
        self._on_change()
        with self._tab.writing():
            self.refresh()

    def _filename(self) -> str:
        """It must answer for a source that makes no kernel, too."""
        source = self._as_edited().source
        return source.name if isinstance(source, Path) else backend_of_source([source]).language.filename

    def _as_edited(self) -> Kernel:
        if self._edited is None:
            return self._kernel
        kernel = copy.copy(self._kernel)
        kernel.source = self._edited
        return kernel

    def _make(self) -> Subject:
        kernel = self._as_edited()
        python = f"kernel = {_variable_of(self._kernel)}  # the wb.Kernel that you gave the panel"
        if self._edited is not None:
            edit = f"kernel = copy.copy(kernel)\nkernel.source = {literal(self._edited)}"
            python = f"import copy\n\n{python}\n{edit}"
        kernel.snapshot(evaluate_expect=False)
        return Subject(kernel, python, "kernel", takes_tiles=False)


def _or_fault(make: Callable[[], Any]) -> Any:
    """Whatever goes wrong, Start must not go on tuning what the tab no longer shows."""
    try:
        return make()
    except Exception as error:
        return error if isinstance(error, Error) else Error(f"{type(error).__name__}: {error}")


def _text_of(kernel: Kernel) -> str:
    return kernel.source if isinstance(kernel.source, str) else read_text(kernel.source)


def _variable_of(kernel: Kernel) -> str:
    names = shell.user_ns if (shell := get_ipython()) else {}
    return next((name for name, value in list(names.items()) if value is kernel and name[0] != "_"), "kernel")
