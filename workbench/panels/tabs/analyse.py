"""The Analyse tab: why the winner won, and what holds it back."""

from dataclasses import astuple
from functools import partial
from typing import Any

import ipywidgets

from workbench import plots
from workbench.core.errors import Error
from workbench.panels.jobs.sweep_job import ROOFS_LABEL, Job
from workbench.panels.state.reproduce import Code, call, literal, script
from workbench.panels.state.shown import Standing
from workbench.panels.tabs.profiles import WinnerProfile
from workbench.panels.tabs.results import ResultsTab
from workbench.panels.widgets.figure import FigureView
from workbench.panels.widgets.markup import aside, box, card, field, set_options, set_visible, tag
from workbench.plots.knobs import KnobTable
from workbench.plots.roofs import MEASURED, Roofs, probe_graph, roof_dtype
from workbench.plots.trials import passed


class AnalyseTab(ResultsTab):
    welcome = "Press Start, or pick a run in the History tab, and its analysis appears here."
    _table: KnobTable
    _subject: str

    def __init__(self, *context: Any) -> None:
        super().__init__(*context)
        self._account = ipywidgets.HTML()
        self._measure = self.button(
            "Measure the roofs", self._measure_roofs, "Times a large matmul and a large sum on this device"
        )
        self._solver = field("Solver", ipywidgets.Dropdown())
        self._x, self._y = field("Across", ipywidgets.Dropdown()), field("Up", ipywidgets.Dropdown())
        self._solver_row = box("wb-toolbar", self._solver)
        # What the user chose. Until then the menus follow the winner, and the knobs that matter most.
        self._chosen: dict[ipywidgets.Dropdown, str] = {}
        self._chosen_for: tuple[Any, ...] = ()
        self._heat_title = ipywidgets.HTML()
        self._roofs: dict[tuple[Any, ...], Roofs] = {}
        self._heat, self._importance = FigureView(height=250), FigureView(height=300)
        self._parallel, self._roofline, self._workspace = (FigureView() for _ in range(3))
        how_to_brush = ipywidgets.HTML(
            aside("A line is a trial, and bright is fast. Drag along an axis to filter.")
        )
        self._figures = box(
            "wb-stack",
            self._solver_row,
            box(
                "wb-pair",
                box("wb-stack wb-card", self._heat_title, box("wb-toolbar", self._x, self._y), self._heat),
                card("Knob importance", self._importance),
            ),
            card("Parallel coordinates", how_to_brush, self._parallel),
            box("wb-pair", card("Roofline", self._roofline), card("Time against workspace", self._workspace)),
        )
        self._counters = WinnerProfile(self)
        limits = card("What limits the winner", self._account, self._measure)
        self.content.children = [limits, self._counters, self._figures]
        self.children = [self.message, self.results]
        for menu in (self._solver, self._x, self._y):
            self.watch(partial(self._choose, menu), menu)

    def draw_standing(self, standing: Standing) -> None:
        trials, best = standing.trials, standing.best
        set_visible(self._figures, best)
        set_visible(self._measure, False)
        self._counters.show(standing, self.state.shown)
        if best is None:
            hint = " The Sweep tab has the failures' messages." * bool((trials["status"] != "ok").any())
            self._account.value = aside(f"No config has passed yet.{hint}")
            return
        roofs = self._roofs_for(best)
        verdict, *rest = plots.limits(trials, roofs=roofs)
        sentences = tag("ul", "", *(tag("li", "", sentence) for sentence in rest))
        self._account.value = tag("div", "wb-account", tag("div", "wb-verdict", verdict), sentences)
        is_here = best["device"] == self.state.device.name and not self.state.shown.badge
        set_visible(self._measure, is_here and roofs.source == MEASURED and best["bytes"] > 0)
        self._measure.disabled = self.runner.is_running

        subject = trials["trial_id"].iloc[0]
        self._roofline.show(lambda: plots.roofline(trials, roofs=roofs), subject=subject)
        self._workspace.show(lambda: plots.workspace(trials), subject=subject)

        # A choice holds for the run and problem that it was made for.
        if (shown := (self.state.shown.origin, best["problem"])) != self._chosen_for:
            self._chosen, self._chosen_for = {}, shown
        solvers = {name: name for name in [best["solver"], *passed(trials)["solver"].unique()]}
        set_options(self._solver, solvers, self._chosen.get(self._solver))
        set_visible(self._solver_row, len(solvers) > 1)
        table = self._table = KnobTable.of(trials, solver=self._solver.value)
        self._subject = f"{subject} {table.solver}"
        about = "the winner is boxed" if table.has_winner else f"{table.solver}, which did not win"
        self._heat_title.value = tag("div", "wb-heading", f"Heat map: {about}")
        self._draw_heat_map()
        self._importance.show(table.importance, subject=self._subject)
        self._parallel.show(table.parallel_coordinates, subject=self._subject)

    def _draw_heat_map(self) -> None:
        table = self._table
        leading, knobs = table.leading_knobs(), {name: name for name in table.knobs}
        x = _first_among(knobs, self._chosen.get(self._x), *leading)
        y = _first_among(knobs, self._chosen.get(self._y), *(name for name in leading if name != x), x)
        set_options(self._x, knobs, x)
        set_options(self._y, knobs, y)
        self._heat.show(lambda: table.heat_map(x, y), subject=f"{self._subject} {x} {y}")

    def python(self) -> str:
        shown, problem = self.state.shown, self.state.shown_problem
        if not problem or not (best := shown.standing(problem).best):
            raise Error("There is no passing trial to analyse yet.")
        trials, solver, roofs = Code("trials"), self._solver.value, self._roofs_for(best)
        setup = f"trials = frame[frame.problem == {literal(problem)}]\n"
        setup += f"roofs = {call('wb.plots.Roofs', *astuple(roofs))}\n"
        setup += 'print(*wb.plots.limits(trials, roofs=roofs), sep="\\n")'
        calls = {
            self._heat: call("wb.plots.heat_map", trials, self._x.value, self._y.value, solver=solver),
            self._importance: call("wb.plots.importance", trials, solver=solver),
            self._parallel: call("wb.plots.parallel_coordinates", trials, solver=solver),
            self._roofline: call("wb.plots.roofline", trials, roofs=Code("roofs")),
            self._workspace: call("wb.plots.workspace", trials),
        }
        figures = "".join(f"    {code},\n" for view, code in calls.items() if not view.note)
        return script(
            shown.python, setup, self._counters.python(), f"figures = [\n{figures}]  # each has .show()"
        )

    def _choose(self, menu: ipywidgets.Dropdown) -> None:
        self._chosen[menu] = menu.value
        if menu is self._solver:
            self.redraw()
        else:
            with self.writing():
                self._draw_heat_map()

    def _roofs_for(self, best: dict[str, Any]) -> Roofs:
        """Reading the history is too slow to do for each redraw of a live sweep."""
        shown, dtype = self.state.shown, roof_dtype(best)
        key = (best["device"], dtype, shown.history and shown.history.folder, self.state.history_version)
        if key not in self._roofs:
            self._roofs = {key: Roofs.of(best["device"], dtype, shown.context())}
        return self._roofs[key]

    def _measure_roofs(self) -> None:
        state = self.state
        graph = probe_graph(state.device, roof_dtype(state.shown.standing(state.shown_problem).best))
        options = {
            "engine": state.device.engine,
            "history": state.store,
            "label": ROOFS_LABEL,
            "reuse": False,
        }
        job = Job(graph, options | {"budget": 1}, "", is_shown=False, purpose=", to measure the roofs")
        self.runner.start(lambda: job)


def _first_among(known: dict[str, str], *wanted: str | None) -> str | None:
    return next((name for name in wanted if name in known), None)
