"""The Sweep tab: how to search, and the trials as they arrive."""

from functools import partial
from typing import Any

import ipywidgets
import numpy as np
import pandas as pd

from workbench import plots
from workbench.core.units import format_time
from workbench.history.text import counted
from workbench.objectives.base import BUILT_IN
from workbench.objectives.stored import is_a_time, title_of, value_text
from workbench.panels.jobs.sweep_job import next_python
from workbench.panels.state.reproduce import Code, call, script
from workbench.panels.state.settings import GIVEN_OBJECTIVE
from workbench.panels.state.shared import CONFIG_TRAITS, FROM_KNOBS, FROM_RECORDING, FROM_TILES
from workbench.panels.state.shown import Standing, as_rows
from workbench.panels.tabs import summary
from workbench.panels.tabs.results import ResultsTab
from workbench.panels.tabs.trial_details import TrialDetails
from workbench.panels.widgets.figure import FigureView
from workbench.panels.widgets.markup import aside, box, field, heading, set_options, set_visible, tag
from workbench.panels.widgets.table import FILL, RIGHT, Column, Table
from workbench.plots.trials import best_first, flag, objective_in, passed, records
from workbench.tuning.strategies.registry import STRATEGIES

_CONFIG_COLUMNS = (Column("Solver", "solver"), Column("Config", "config", kind=FILL))
_LEADERS = (
    Column("Rank", "rank"),
    Column("Time", "time_us", format_time, RIGHT),
    Column("Spread", "spread", "{:.1%}".format, RIGHT),
    Column("Behind", "behind", "{:+.1%}".format, RIGHT),
    *_CONFIG_COLUMNS,
)
_LEADERS_BY_VALUE = (
    _LEADERS[0],
    Column("Value", "value", kind=RIGHT),
    Column("Time", "time_us", format_time, RIGHT),
    *_LEADERS[3:],
)
_FAILURES = (
    Column("Status", "status"),
    Column("Config", "config"),
    Column("Message", "message", lambda message: " ".join(message[:400].split()), FILL),
)


class SweepTab(ResultsTab):
    welcome = "Press Start. Each config is compiled, checked and timed, and appears here as it arrives."

    def __init__(self, *context: Any) -> None:
        super().__init__(*context)
        self._configs_from = field("Configs from", ipywidgets.Dropdown(), 2.4)
        objectives = [(title_of(name), name) for name in BUILT_IN]
        if given := self.state.given_objective:
            objectives.append((given.name.rpartition("@")[0], GIVEN_OBJECTIVE))
        self._objective = field("Objective", ipywidgets.Dropdown(options=objectives), 2.2)
        self._strategy = field("Strategy", ipywidgets.Dropdown(options=list(STRATEGIES)), 2)
        self._budget = field("Budget", ipywidgets.IntText())
        self._budget.tooltip = "Configs to try for each problem"  # ipywidgets 7 has no such argument
        stored = ipywidgets.Dropdown(options=[("reuse", True), ("remeasure", False)])
        self._reuse = field("Stored trials", stored, 2)
        self._label = field("Label", ipywidgets.Text(placeholder="optional", continuous_update=False), 3)
        search = {
            "objective": self._objective,
            "strategy": self._strategy,
            "budget": self._budget,
            "seed": field("Seed", ipywidgets.IntText()),
            "reuse": self._reuse,
            "label": self._label,
        }
        self._mistake = ipywidgets.HTML()

        self._picked: str | None = None
        self._tied = frozenset[str]()
        self._headline, self._notes = ipywidgets.HTML(), ipywidgets.HTML()
        self._leaders_title, self._failures_title = heading(""), heading("")
        self._figure = FigureView(on_pick=self.action(self._pick))
        self._leaders = Table("Leaderboard", _LEADERS, page_size=6, complete=self._spell_leaders)
        self._by_time, self._board = self._leaders, box("wb-stack", self._leaders)
        self._by_value = Table("Leaderboard", _LEADERS_BY_VALUE, page_size=6, complete=self._spell_leaders)
        self._front = FigureView(on_pick=self.action(self._pick))
        self._metered = box("wb-stack", heading("Time against energy"), self._front)
        self._failures = Table("Failures", _FAILURES, page_size=5, complete=_spell_configs)
        self._failed = box("wb-stack", self._failures_title, self._failures)
        self._details = TrialDetails(self)
        self.content.children = [
            self._headline,
            self._figure,
            self._metered,
            self._leaders_title,
            self._board,
            self._failed,
            self._details,
            self._notes,
        ]
        toolbar = box("wb-toolbar", self._configs_from, *search.values())
        self.children = [toolbar, self._mistake, self.message, self.results]

        self.state.observe(lambda _: self._offer_strategies(), "search")  # before the control is set
        self.bind("search", search, self._mistake)
        self.state.observe(lambda _: self._draw_controls(), "search")
        self.watch(self._on_source, self._configs_from)
        for table in (self._by_time, self._by_value, self._failures):
            self.watch(partial(self._pick_from, table), table)
        self.redraw_on(self.state, *CONFIG_TRAITS)

    def draw(self) -> None:
        state, sources = self.state, {"the knobs": FROM_KNOBS}
        if state.has_usable_tiles:
            sources[counted(len(state.tiles), "added tiling")] = FROM_TILES
        if state.recording:
            sources["the recording"] = FROM_RECORDING
        set_options(self._configs_from, sources, state.configs_from)
        self._draw_controls()
        super().draw()

    def draw_standing(self, standing: Standing) -> None:
        trials, best = standing.trials, standing.best
        self._headline.value = summary.headline(best)
        self._notes.value = "".join(map(aside, self.state.shown.notes))
        self._figure.show(lambda: plots.progress(trials), subject=trials["trial_id"].iloc[0])
        set_visible(self._metered, is_metered := passed(trials)["energy_j"].notna().any())
        if is_metered:
            self._front.show(lambda: plots.energy_front(trials), subject=trials["trial_id"].iloc[0])

        self._tied = standing.tied
        self._leaders = self._by_time if is_a_time(objective_in(trials)) else self._by_value
        self._board.children = [self._leaders]
        leaders = best_first(passed(trials)).set_index("trial_id")
        least = leaders["value"].min()
        behind = (leaders["value"] - least) / (abs(least) or np.nan)
        leaders = leaders.assign(rank=np.arange(1, len(leaders) + 1), behind=behind.where(behind > 0))
        self._leaders.show(leaders, keep_page=self.runner.is_running)
        ties = f": {best['ties']} more cannot be told from the best" if best and best["ties"] else ""
        self._leaders_title.value = tag("div", "wb-heading", f"Leaderboard{ties}") if best else ""

        failed = trials[trials["status"] != "ok"].set_index("trial_id")
        statuses = ", ".join(
            f"{count:,} {status}" for status, count in failed["status"].value_counts().items()
        )
        self._failures_title.value = tag("div", "wb-heading", f"Failed: {statuses}")
        self._failures.show(failed, keep_page=self.runner.is_running)
        set_visible(self._failed, len(failed))
        self._draw_details(standing)

    def python(self) -> str:
        if self.state.configs_from == FROM_RECORDING:
            return script(next_python(self.state), "print(result)")
        plot = call("wb.plots.progress", Code("result.frame"), problem=Code("result.frame.problem.iloc[-1]"))
        return script(next_python(self.state), f"print(result)\n{plot}")

    def _offer_strategies(self) -> None:
        """One may have been registered since the panel was made."""
        offered = tuple(dict.fromkeys([*STRATEGIES, self.state.search.strategy]))
        if offered != self._strategy.options:
            with self.state.drawing, self.writing():
                self._strategy.options = offered

    def _draw_controls(self) -> None:
        self._budget.disabled = not self.state.search.has_budget
        self._reuse.disabled = self._label.disabled = self.state.configs_from == FROM_RECORDING

    def _on_source(self) -> None:
        self.state.preferred_source = self._configs_from.value

    def _pick_from(self, table: Table) -> None:
        self._pick(table.value)

    def _pick(self, trial_id: str) -> None:
        self._picked = trial_id
        if problem := self.state.shown_problem:
            with self.writing():
                self._draw_details(self.state.shown.standing(problem))

    def _draw_details(self, standing: Standing) -> None:
        """Of the trial that the user picked; until then, of the winner, or of a failure if all failed."""
        trials, best_id = standing.trials, standing.best and standing.best["trial_id"]
        chosen = trials[trials["trial_id"] == self._picked]
        if chosen.empty:
            chosen = (
                trials[trials["trial_id"] == best_id] if best_id else trials[~flag(trials, "is_baseline")]
            )
        set_visible(self._details, len(chosen))
        for trial in as_rows(chosen.head(1)):
            self._leaders.value = self._failures.value = trial["trial_id"]
            self._details.show(trial, self.state.shown, is_best=trial["trial_id"] == best_id)

    def _spell_leaders(self, page: pd.DataFrame) -> pd.DataFrame:
        is_tied = page.index.isin(self._tied) & (len(self._tied) > 1)
        ranks = np.where(is_tied, "1 (tie)", page["rank"].astype(str))
        page = page.assign(value=list(map(value_text, records(page))))
        return _spell_configs(page).assign(rank=ranks + np.where(flag(page, "is_default"), ", default", ""))


def _spell_configs(page: pd.DataFrame) -> pd.DataFrame:
    return page.assign(
        config=[summary.config_text(row) for row in page[["solver", "config"]].to_dict("records")]
    )
