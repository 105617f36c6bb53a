"""`wb.Workbench`: makes the tabs, and joins them to one state and one runner."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import ipywidgets
import pandas as pd

from workbench.core.errors import Error, unknown
from workbench.core.files import PathLike
from workbench.engines.registry import find_device, get_backend, why_no_gpu
from workbench.graph.graph import Graph
from workbench.history.history import History, open_history
from workbench.models.tuned_model import TunedModel
from workbench.panels.cells import when_replaced
from workbench.panels.frame import Frame
from workbench.panels.jobs.runner import Runner
from workbench.panels.jobs.sweep_job import COLLECTION, SWEEP
from workbench.panels.state.models import GivenModel
from workbench.panels.state.shared import PanelState, usable
from workbench.panels.tabs.analyse import AnalyseTab
from workbench.panels.tabs.base import Tab
from workbench.panels.tabs.graph import GraphTab
from workbench.panels.tabs.history import HistoryTab
from workbench.panels.tabs.knobs import KnobsTab
from workbench.panels.tabs.problems import ProblemsTab
from workbench.panels.tabs.sweep import SweepTab
from workbench.panels.tabs.tiles import TilesTab
from workbench.plans.plan import Plan
from workbench.plans.planning import plan
from workbench.tuning.result import SweepResult
from workbench.workloads.search_spaces import Request
from workbench.workloads.user.tunable import Tunable


def _model_tab(*context: Any) -> Tab:
    from workbench.panels.tabs.model import ModelTab  # the first paint need not wait for it

    return ModelTab(*context)


_TABS: dict[str, Callable[..., Tab]] = {
    "Graph": GraphTab,
    "Knobs": KnobsTab,
    "Tiles": TilesTab,
    "Sweep": SweepTab,
    "Analyse": AnalyseTab,
    "Problems": ProblemsTab,
    "Model": _model_tab,
    "History": HistoryTab,
}


class Workbench(Frame):
    """Draws or takes a graph or kernel, sweeps it and explains the result. docs/panel.md describes it."""

    def __init__(
        self,
        *,
        history: PathLike | History | Literal[False] | None = None,
        graph: Graph | None = None,
        kernel: Tunable | None = None,
        model: Any = None,
        example_inputs: Any = None,
        engine: str | None = None,
        objective: Any = None,
        tabs: str | Sequence[str] | None = None,
    ) -> None:
        given, names = _given(graph, kernel), _tab_names(tabs)
        # A kernel's language names its engine. Without that device, it is still shown and compiled.
        named = Request.of(kernel, engine).engine if kernel else engine
        named = None if named and not engine and get_backend(named).why_unusable() else named
        state = PanelState(find_device(named), open_history(history))
        state.given_model = GivenModel(model, example_inputs)
        state.offer_objective(objective)
        runner = Runner(state)
        self._context = (state, runner, self._go_to)
        self._tabs: dict[str, Tab] = {"Graph": GraphTab(*self._context, graph=graph, kernel=kernel)}
        runner.resumer.pick_newest(COLLECTION, *[] if given else [SWEEP])
        self._plan: tuple[Any, Plan] | None = None
        super().__init__(state, runner, self._get_tab, names, None if named else why_no_gpu())
        if model is not None and "Model" in names:
            self._go_to("Model")
        when_replaced(runner.dismiss)

    @property
    def graph(self) -> Graph | None:
        """The graph that Start would tune. None in Kernel mode."""
        subject = self._state.described.value
        return subject if isinstance(subject, Graph) else None

    @property
    def kernel(self) -> Tunable | None:
        """The kernel or function that Start would tune. None unless in Kernel mode."""
        subject = self._state.described.value
        return subject if isinstance(subject, Tunable) else None

    @property
    def result(self) -> SweepResult | None:
        """The latest sweep's, once it has ended or been stopped."""
        return self._runner.result

    @property
    def tuned(self) -> TunedModel | None:
        """What the Model tab's latest tuning returned, once one has ended or been stopped."""
        return self._state.tuned_run.tuned if self._state.tuned_run else None

    @property
    def frame(self) -> pd.DataFrame:
        """The trials on show: those of the latest sweep so far, or of the past run that was picked."""
        return self._state.shown.frame

    @property
    def plan(self) -> Plan:
        """The graph or kernel, ready to call, with the best configs so far by the Sweep tab's objective."""
        state = self._state
        subject = usable(state.subject).value
        key = (subject, state.history_version, state.shown, state.search.objective)
        if self._plan is None or self._plan[0] != key:
            self._plan = (
                key,
                plan(subject, engine=state.device.engine, objective=state.objective, history=state.store),
            )
        return self._plan[1]

    def tab(self, name: str) -> ipywidgets.Widget:
        """One of this panel's tabs under its own header, to show in another cell."""
        return Frame(self._state, self._runner, self._get_tab, _tab_names([name]), self._why_no_gpu)

    def python(self, tab: str = "Sweep") -> str:
        """A script that reproduces what a tab shows."""
        chosen = self._get_tab(*_tab_names([tab]))
        chosen.add_viewers(1)
        try:
            return chosen.python()
        finally:
            chosen.add_viewers(-1)

    def close(self) -> None:
        # A panel whose arguments were refused is closed too, before it is a widget.
        if runner := getattr(self, "_runner", None):
            runner.dismiss()
            super().close()

    def _get_tab(self, name: str) -> Tab:
        if name not in self._tabs:
            self._tabs[name] = _TABS[name](*self._context)
        return self._tabs[name]


def _given(graph: Graph | None, kernel: Tunable | None) -> Graph | Tunable | None:
    if not isinstance(graph, Graph | None):
        raise Error(f"graph must be a wb.Graph, not {type(graph).__name__}.")
    if not isinstance(kernel, Tunable | None):
        raise Error(f"kernel must be a wb.Kernel or a wb.Function, not {type(kernel).__name__}.")
    if graph and kernel:
        raise Error("Give a graph or a kernel, not both.")
    return graph or kernel


def _tab_names(tabs: Any) -> list[str]:
    wanted = list(_TABS) if tabs is None else tabs if isinstance(tabs, list | tuple) else [tabs]
    names = [str(name).capitalize() for name in wanted]
    for name in names:
        if name not in _TABS:
            raise unknown("tab", name, _TABS)
    if not names:
        raise Error("tabs is an empty list. Leave it out to show every tab.")
    return list(dict.fromkeys(names))
