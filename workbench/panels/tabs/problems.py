"""The Problems tab: a set of problems, timed one after another, and their scatter plots."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import ipywidgets
import pandas as pd

from workbench import plots
from workbench.batches.collecting import collect
from workbench.batches.verdicts import Collection, Verdict
from workbench.core.errors import Error, whole_number
from workbench.core.units import format_time
from workbench.panels.controls import TabBar
from workbench.panels.counting import counted
from workbench.panels.figure import FigureView
from workbench.panels.jobs import Job
from workbench.panels.markup import aside, box, card, field, set_visible, tag
from workbench.panels.problem_sources import Generator, Paster, ProblemSet, Uploader
from workbench.panels.reproduce import Code, call, script
from workbench.panels.state import or_refusal, usable
from workbench.panels.table import FILL, RIGHT, Column, Table
from workbench.panels.tabs.base import Tab
from workbench.problems.listed import ListedProblem

_COLUMNS = (
    Column("Name", "name"),
    Column("Problem", "text", kind=FILL),
    Column("Weight", "weight", kind=RIGHT),
    Column("Status", "status", kind="wb-short"),
    Column("Time", "time_us", format_time, RIGHT),
    Column("GFLOP/s", "gflops", "{:,.1f}".format, RIGHT),
    Column("Of baseline", "vs_baseline", "{:.0%}".format, RIGHT),
)
_SIZES = {"M": "m", "N": "n", "K": "k", "batch": "b"}
_METRICS = {
    "GFLOP/s": "flops,absolute",
    "GB/s": "bandwidth,absolute",
    "share of the best rate": "flops,relative",
    "speed-up over the first": "flops,speedup",
}


class ProblemsTab(Tab):
    def __init__(self, *context: Any) -> None:
        super().__init__(*context)
        self._sources: dict[str, Any] = {
            "Generate": Generator(self.state.graph_device.engine),
            "Paste": Paster(),
            "Upload": Uploader(),
        }
        self._source = TabBar(label="Source", options=list(self._sources), value="Generate").add_class(
            "wb-switch"
        )
        self._set: ProblemSet | Error = ProblemSet([], "[]")
        # A click on Collect ends the editing of a field, so it may come before the new set is read.
        self._is_reading = self._is_wanted = False
        self._listing = pd.DataFrame()
        self._job: Job | None = None
        self._verdicts: Sequence[Verdict] = []
        self.collections: dict[str, tuple[Collection, str]] = {}  # of this set, with their Python, by label

        self._table, self._about = Table("Problems", _COLUMNS, page_size=6), ipywidgets.HTML()
        choices = [("stored winner or default", False), ("tune each problem", True)]
        self._tune = field("Configs", ipywidgets.Dropdown(options=choices), 3)
        self._budget = field("Budget for each", ipywidgets.IntText(8, disabled=True), 1.6)
        self._baseline = field(
            "Time the baseline", ipywidgets.Dropdown(options=[("yes", True), ("no", False)]), 2
        )
        self._label = field("Label of the run", ipywidgets.Text(placeholder="optional"), 2.4)
        self._collect = self.button("Collect", self._start, "Check and time every problem")
        self._collect.button_style = "primary"
        edit = self.button("Edit graph", self._edit, "Open the picked problem in the Graph tab")
        options = box("wb-toolbar", self._tune, self._budget, self._baseline, self._label, self._collect)
        self._listed = box("wb-stack", options, self._table, box("wb-spread", self._about, edit))

        self._x = field("Size", ipywidgets.Dropdown(options=list(_SIZES.items())))
        self._y = field("Second size, in 3D", ipywidgets.Dropdown(options=list(_SIZES.items()), value="n"))
        self._metric = field("Measure", ipywidgets.Dropdown(options=list(_METRICS.items())), 2)
        self._flat, self._solid = FigureView(height=300), FigureView()
        self._plots = card(
            "Scatter plots", box("wb-toolbar", self._x, self._y, self._metric), self._flat, self._solid
        )
        self.children = [self._source, *self._sources.values(), self.message, self._listed, self._plots]

        self.watch(
            self._read, self._source, *(c for source in self._sources.values() for c in source.controls)
        )
        self.watch(self.redraw, self._tune, self._x, self._y, self._metric)
        self.watch(self._describe, self._table)
        self.runner.observe(lambda _: self._on_report(), "reports")
        self.redraw_on(self.runner, "is_running")
        self._read()

    def draw(self) -> None:
        self._budget.disabled, self._collect.disabled = not self._tune.value, self.runner.is_running
        set_visible(self._listed, len(self._listing))
        set_visible(self._plots, self.collections)
        if self._problems:
            self._table.show(self._listing.join(_outcomes(self._verdicts)), keep_page=True)
            self._describe()
        if self.collections and not self.runner.is_running:
            sources = [collection for collection, _ in self.collections.values()]
            for view, spec in zip((self._flat, self._solid), self._specs(), strict=True):
                view.show(partial(plots.scatter, sources, spec), subject=spec)

    def python(self) -> str:
        if not self._problems:
            raise Error("There is no problem set yet.")
        calls = [python for _, python in self.collections.values()] or [self._collecting()[1]]
        lines = [
            f"problems = {usable(self._set).python}",
            "runs = []",
            *(f"runs.append({python})" for python in calls),
        ]
        views = zip((self._flat, self._solid), self._specs(), strict=True)
        figures = ", ".join(
            call("wb.plots.scatter", Code("runs"), spec) for view, spec in views if view.figure_json
        )
        return script("\n".join(lines), f"figures = [{figures}]  # each has .show()" * bool(self.collections))

    @property
    def _problems(self) -> list[ListedProblem]:
        return usable(self._set).problems

    def _specs(self) -> tuple[str, str]:
        x, y, metric = self._x.value, self._y.value, self._metric.value
        return f"{x},{metric}", f"{x},{y},{metric}"

    def _read(self) -> None:
        for name, source in self._sources.items():
            set_visible(source, name == self._source.value)
        self._is_reading = True
        try:
            read = self._sources[self._source.value].reader()
        except Error as error:
            read = partial(usable, error)
        self.in_background(partial(or_refusal, read), self._take)

    def _take(self, found: ProblemSet | Error) -> None:
        self._set, self._job, self._verdicts, self.collections = found, None, [], {}
        problems = [] if isinstance(found, Error) else found.problems
        rows = [(each.text, each.name, each.weight) for each in problems]
        self._listing, self._table.value = pd.DataFrame(rows, columns=["text", "name", "weight"]), "0"
        is_wanted, self._is_reading, self._is_wanted = self._is_wanted, False, False
        self.redraw()
        if is_wanted and problems:
            self._start()

    def _describe(self) -> None:
        """The picked problem, and why it has no time if it has none."""
        number = int(self._table.value)
        verdict = next((verdict for verdict in self._verdicts if verdict.index == number), None)
        problem = self._problems[number]
        reason = verdict.reason if verdict else problem.reason
        words = aside(f"{counted(len(self._listing), 'problem')}. Picked: {problem.text}")
        self._about.value = words + (tag("div", "wb-error", reason) if reason else "")

    def _edit(self) -> None:
        problem = self._problems[int(self._table.value)]
        if problem.graph is None:
            raise Error(f"This problem has no graph. {problem.reason}")
        self.state.graph_to_edit = problem.graph
        self.go_to("Graph")

    def _collecting(self) -> tuple[dict[str, Any], str]:
        is_tuned = self._tune.value
        options = {
            "engine": self.state.graph_device.engine,
            "collect": "perf",
            # The label names a series of the plots.
            "name": self._label.value.strip() or ("tuned" if is_tuned else "collected"),
            "tune": is_tuned,
            "budget": whole_number("Budget for each", self._budget.value, 1) if is_tuned else None,
            "baseline": self._baseline.value,
        }
        return options, call("wb.collect", Code("problems"), **options, **self.state.history_option)

    def _start(self) -> None:
        if self._is_reading:
            self._is_wanted = True
            return
        options, python = self._collecting()
        problems, options["history"] = self._problems, self.state.store
        job = Job(
            problems, options, len(problems), python, _collect, _tally, {"resume": True}, is_shown=False
        )
        self._job = job
        self.runner.start(lambda: job)

    def _on_report(self) -> None:
        job, sweep = self.runner.job, self.runner.sweep
        if job and sweep and self._job and job.subject is self._job.subject:
            with self.state.drawing:
                self._verdicts = list(sweep.rows)
                if sweep.result is not None:
                    self._verdicts = sweep.result.verdicts
                    self.collections[job.options["name"]] = (sweep.result, job.python)
                self.redraw()


def _collect(problems: Any, *, on_trial: Callable[[Verdict], object], **options: Any) -> Collection:
    return collect(problems, on_result=on_trial, **options)


def _tally(verdicts: Sequence[Verdict], planned: int) -> tuple[str, float]:
    counts = {
        word: sum(verdict.status == word.upper() for verdict in verdicts) for word in ("failed", "skipped")
    }
    words = "".join(f", {count:,} {word}" for word, count in counts.items() if count)
    return f"{len(verdicts):,} of {counted(planned, 'problem')}{words}", len(verdicts) / planned


def _outcomes(verdicts: Sequence[Verdict]) -> pd.DataFrame:
    rows = [(v.status.lower(), v.time_us, v.gflops, v.baseline_us) for v in verdicts]
    numbers = ["time_us", "gflops", "baseline_us"]
    frame = pd.DataFrame(rows, pd.Index([v.index for v in verdicts], int), ["status", *numbers])
    frame = frame.astype(dict.fromkeys(numbers, float))
    return frame.assign(vs_baseline=frame["baseline_us"] / frame["time_us"])
