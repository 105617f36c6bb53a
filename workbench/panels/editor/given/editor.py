"""Kernel mode for a wb.Kernel or a wb.Function that was made in a cell."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ipywidgets
from IPython.core.getipython import get_ipython

from workbench.engines.registry import backend_of_source
from workbench.panels.editor.form_fields import KNOBS
from workbench.panels.editor.given.facts import argument_facts, option_facts
from workbench.panels.editor.kernel_editor import SourceEditor
from workbench.panels.state.reproduce import Code, call, literal
from workbench.panels.state.shared import Subject, or_refusal
from workbench.panels.tabs.base import Tab
from workbench.panels.widgets.controls import TextEditor
from workbench.panels.widgets.markup import aside, box, card, facts, tag
from workbench.workloads.source.reading.files import EditedFile, path_of
from workbench.workloads.user.tunable import Tunable


class GivenKernelEditor(SourceEditor):
    """Its arguments are the caller's own arrays and functions, so only C or CUDA text can be changed here."""

    def __init__(self, tab: Tab, kernel: Tunable, *callbacks: Callable[[], None]) -> None:
        self._given: Any = getattr(kernel, "source", None)
        is_text = isinstance(self._given, str | Path)
        editor = TextEditor(label="Source", language="c" if is_text else "python", is_read_only=not is_text)
        super().__init__(tab, *callbacks, source=editor)
        self._kernel, self._original = kernel, kernel.source_text()
        self._path = path_of(self._given) if isinstance(self._given, str | Path) else None
        self._edited: str | None = None
        self._source.value = self._original
        key = tag("div", "wb-code", kernel.snapshot(evaluate_expect=False)[0])
        about = (
            "Its arguments and options are those that you gave it. The Knobs tab chooses among its values. "
        )
        if not is_text:
            about += "To change its code, run its cell and this one again."
        else:
            about += "An edit here changes only a copy."
        if isinstance(self._given, Path):
            about += f" Until you make one, {self._given} is read again at each Start."
        self._messages[KNOBS] = ipywidgets.HTML()
        given = ipywidgets.HTML(tag("div", "wb-given", key, aside(about)))
        cards = box(
            "wb-pair",
            card("Arguments", ipywidgets.HTML(facts(argument_facts(kernel)))),
            card("Knobs and options", ipywidgets.HTML(facts(option_facts(kernel)))),
        )
        self.children = [*self.children, given, self._messages[KNOBS], cards]
        self._rebuild()
        tab.watch(self._on_edit, self._source)

    def refresh(self) -> None:
        text = or_refusal(self._kernel.source_text)
        if self._edited is None and isinstance(text, str) and text != self._original:
            self._original = self._source.value = text
            self._rebuild()
            self._on_change()

    def files(self) -> list[Path]:
        return [*([self._given] if isinstance(self._given, Path) else []), *super().files()]

    def _on_edit(self) -> None:
        self._edited = None if self._source.value == self._original else self._source.value
        self._rebuild()
        self._on_change()
        with self._tab.writing():
            self.refresh()

    def _filename(self) -> str:
        """It must answer for a source that makes no kernel, too."""
        return self._path.name if self._path else backend_of_source([self._source.value]).language.filename

    def _make(self) -> Subject:
        kernel: Any = self._kernel
        python = f"kernel = {_variable_of(kernel)}  # what you gave the panel"
        if self._edited is not None:
            kernel, text = copy.copy(kernel), Code(literal(self._edited))
            kernel.source = EditedFile(self._edited, self._path) if self._path else self._edited
            text = call("wb.EditedFile", text, str(self._path)) if self._path else text
            python = f"import copy\n\n{python}\nkernel = copy.copy(kernel)\nkernel.source = {text}"
        kernel.snapshot(evaluate_expect=False)
        return Subject(kernel, python, "kernel", takes_tiles=False)


def _variable_of(kernel: Tunable) -> str:
    names = shell.user_ns if (shell := get_ipython()) else {}
    return next((name for name, value in list(names.items()) if value is kernel and name[0] != "_"), "kernel")
