"""The Graph tab: what to tune, as a graph or as the user's own kernel."""

from typing import Any

import ipywidgets

from workbench.core.errors import Error
from workbench.graph.graph import Graph
from workbench.panels.editor.given.editor import GivenKernelEditor
from workbench.panels.editor.graph_editor import GraphEditor
from workbench.panels.editor.kernel_form_editor import KernelFormEditor
from workbench.panels.state.reproduce import script
from workbench.panels.tabs.base import Tab
from workbench.panels.widgets.assets import asset
from workbench.panels.widgets.controls import TabBar
from workbench.panels.widgets.markup import aside, box, set_visible
from workbench.workloads.user.tunable import Tunable

_OPERATIONS, _KERNEL = "Operations", "Kernel"
_ABOUT = {
    _OPERATIONS: "Start from a preset or draw a graph. Each outlined group is tuned as one kernel.",
    _KERNEL: "Open a CUDA, C or C++ file, or paste a kernel, and say what to sweep.",
}
_GIVEN = "Start tunes what you gave the panel."


class _ModeSwitch(TabBar):
    _css = asset("graph_tab.css")


class GraphTab(Tab):
    def __init__(self, *context: Any, graph: Graph | None, kernel: Tunable | None) -> None:
        super().__init__(*context)
        self._graph, self._kernel, self._about = graph, kernel, ipywidgets.HTML()
        first = _KERNEL if kernel else _OPERATIONS
        self._mode = _ModeSwitch(label="Mode", options=list(_ABOUT), value=first).add_class("wb-switch")
        self._editors: dict[str, Any] = {}
        self._top = box("wb-spread", self._about, self._mode)
        with self.state.drawing:  # a compile may end at any moment
            self._switch()
        self.watch(self._switch, self._mode)
        self.state.observe(self.action(self._edit), "graph_to_edit")
        self.runner.observe(lambda _: self._refresh(), "is_running")

    def add_viewers(self, count: int) -> None:
        super().add_viewers(count)
        self._refresh()

    def python(self) -> str:
        return script(self.state.described.python)

    def _edit(self, change: Any) -> None:
        if change.new:
            self._mode.value = _OPERATIONS
            self._editors[_OPERATIONS].open_graph(change.new)
            self.state.graph_to_edit = None

    def _refresh(self) -> None:
        with self.state.drawing, self.writing():
            self._editors[self._mode.value].refresh()

    def _switch(self) -> None:
        mode = self._mode.value
        if mode not in self._editors:
            self._editors[mode] = self._make_editor(mode)
            self.children = [self._top, self.message, *self._editors.values()]
        for other, editor in self._editors.items():
            set_visible(editor, other == mode)
        if mode != _KERNEL and _KERNEL in self._editors:
            self._editors[_KERNEL].retunes.value = False
        self._about.value = aside(_GIVEN if self._kernel and mode == _KERNEL else _ABOUT[mode])
        self._publish()

    def _make_editor(self, mode: str) -> ipywidgets.Box:
        if mode == _OPERATIONS:
            return GraphEditor(self, self._graph, self._publish)
        if self._kernel:
            return GivenKernelEditor(self, self._kernel, self._publish, self._publish_verdict)
        return KernelFormEditor(self, self._publish, self._publish_verdict)

    def _publish(self) -> None:
        try:
            subject = self._editors[self._mode.value].subject
        except Exception as error:  # Start must not go on tuning what the tab no longer shows
            self.state.set_subject(error if isinstance(error, Error) else Error(repr(error)))
            raise
        self.state.set_subject(subject)
        self._publish_verdict()

    def _publish_verdict(self) -> None:
        self.state.compile_fault = self._editors[self._mode.value].compile_fault
