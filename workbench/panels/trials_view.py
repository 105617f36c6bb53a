"""Shows the trials of a run, live or stored, one problem at a time."""

import threading
from collections.abc import Sequence

import ipywidgets

from workbench import plots
from workbench.history.schema import Row
from workbench.panels import summary
from workbench.panels.figure import FigureView
from workbench.panels.markup import box, field, tag
from workbench.tuning.result import SweepResult


def as_result(rows: Sequence[Row]) -> SweepResult:
    """Live and stored rows are ranked by the very rule that ranks a finished sweep's."""
    return SweepResult([{"reused": False, **row} for row in rows], {}, [], interrupted=False)


class TrialsView(ipywidgets.Box):
    def __init__(self, placeholder: str) -> None:
        self.shown = as_result([])
        self._is_following = True  # the newest problem, until the user picks one
        self._is_updating = False
        # A sweep's thread draws, and so does the thread that handles clicks.
        self._drawing = threading.RLock()

        self._placeholder = ipywidgets.HTML()
        self._problem = field("Problem", ipywidgets.Dropdown())
        self._headline, self._figure, self._details = ipywidgets.HTML(), FigureView(), ipywidgets.HTML()
        self._content = box("wb-stack", self._problem, self._headline, self._figure, self._details)
        super().__init__([self._placeholder, self._content])
        self.add_class("wb-stack")
        self._problem.observe(self._on_pick, "value")
        self.clear(placeholder)

    def clear(self, placeholder: str) -> None:
        with self._drawing:
            self.shown, self._is_following = as_result([]), True
            self._placeholder.value = tag("div", "wb-empty", placeholder)
            self._content.layout.display = "none"

    def show(self, result: SweepResult, *, problem: str | None = None) -> None:
        """`result` has at least one row."""
        with self._drawing:
            self.shown = result
            problems = tuple(result.frame["problem"].unique())
            if problem is None:
                is_kept = not self._is_following and self._problem.value in problems
                problem = self._problem.value if is_kept else problems[-1]
            self._is_updating = True
            try:
                if problems != self._problem.options:
                    self._problem.options = problems
                self._problem.value = problem
            finally:
                self._is_updating = False
            self._problem.layout.display = None if len(problems) > 1 else "none"
            self._draw()
            self._placeholder.value, self._content.layout.display = "", None

    def _on_pick(self, change: object) -> None:
        with self._drawing:
            if not self._is_updating and len(self.shown.frame):
                self._is_following = False
                self._draw()

    def _draw(self) -> None:
        problem, frame, winners = self._problem.value, self.shown.frame, self.shown.best
        trials = frame[frame["problem"] == problem]
        best = next(iter(winners[winners["problem"] == problem].to_dict("records")), None)
        self._headline.value = summary.headline(best)
        self._details.value = summary.details(best, trials, self.shown.notes)
        self._figure.show(plots.progress(trials), subject=trials["trial_id"].iloc[0])
