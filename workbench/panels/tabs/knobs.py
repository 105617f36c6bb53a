"""The Knobs tab: which solvers and values to sweep, and what that leaves."""

import math
from collections import Counter
from typing import Any

import ipywidgets

from workbench.core.errors import Error
from workbench.history.text import counted
from workbench.objectives.registry import find_objective
from workbench.panels.jobs.sweep_job import choice_of, next_python, planned_trials, search_spaces_of
from workbench.panels.state.counting import (
    exclusions,
    format_duration,
    is_estimate,
    legal_count,
    seconds_per_trial,
)
from workbench.panels.state.reproduce import script
from workbench.panels.state.shared import CONFIG_TRAITS, FROM_KNOBS, FROM_RECORDING, FROM_TILES
from workbench.panels.tabs.base import Tab
from workbench.panels.tabs.summary import figure
from workbench.panels.widgets.chips import Chips
from workbench.panels.widgets.markup import Markup, aside, box, card, set_visible, tag
from workbench.workloads.search_spaces import SearchSpace

_HOW = "Filled values are swept. Double-click or shift-click one to fix the knob. The default is underlined."
_SEVERAL = " Until you change a knob, each problem tries only those of its filled values that suit it."


class KnobsTab(Tab):
    def __init__(self, *context: Any) -> None:
        super().__init__(*context)
        self._chips, self._figures, self._reasons = Chips(), ipywidgets.HTML(), ipywidgets.HTML()
        self._drawn: dict[str, list[str]] = {}
        self._how, self._instead = ipywidgets.HTML(), ipywidgets.HTML()
        back = self.button("Sweep the knobs", lambda: setattr(self.state, "preferred_source", FROM_KNOBS))
        self._bypassed = box("wb-spread wb-notice", self._instead, back)
        reset = self.button("Reset", lambda: self.state.choose({}), "Let every knob follow the problem again")
        self._account = box("wb-stack", self._figures, card("Why the others are out", self._reasons))
        self._choices = box("wb-stack wb-main", box("wb-spread", self._how, reset), self._chips)
        side = box("wb-stack wb-side", self.message, self._account)
        self.children = [self._bypassed, box("wb-columns", self._choices, side)]
        self.watch(self._on_choice, self._chips)
        self.redraw_on(self.state, *CONFIG_TRAITS, "search", "history_version")

    def draw(self) -> None:
        source = self.state.configs_from
        self._instead.value = tag("div", "", self._what_runs_instead())
        set_visible(self._bypassed, source != FROM_KNOBS)
        values: dict[str, list[str]] = {}
        try:
            if source != FROM_RECORDING:
                menu = self.state.menu
                chosen = menu.in_force(self.state.choices) if source == FROM_KNOBS else {}
                values = menu.usual() | chosen
                problems = search_spaces_of(self.state, choice_of(self.state))
                # Where the chosen values fit none of another knob's usual ones, the sweep takes all of those.
                values |= menu.swept(problems) | chosen
                self._draw_account(problems)
        except Error:
            set_visible(self._account, False)
            raise
        else:
            set_visible(self._account, values)
        finally:
            self._draw_chips(values)

    def python(self) -> str:
        return script(next_python(self.state))

    def _what_runs_instead(self) -> str:
        if self.state.configs_from == FROM_TILES:
            return (
                f"Start sweeps the {counted(len(self.state.tiles), 'added tiling')}, whose values are filled "
                "below. Changing a value goes back to sweeping the knobs."
            )
        return "Start replays a recording, so no knob applies." * (self.state.configs_from == FROM_RECORDING)

    def _draw_chips(self, values: dict[str, list[str]]) -> None:
        set_visible(self._choices, values)
        if values:
            self._how.value = aside(_HOW + _SEVERAL * (len(self.state.request().program.workloads) > 1))
            with self._chips.hold_sync():
                self._chips.rows = self.state.menu.rows()
                self._chips.value = self._drawn = values

    def _on_choice(self) -> None:
        menu, choices = self.state.menu, dict(self.state.choices)
        for id in self._drawn.keys() & menu.usual().keys():
            values = self._chips.value.get(id, self._drawn[id])
            if set(values) != set(self._drawn[id]):
                choices[id] = values
        self.state.choose(choices)
        self.redraw()

    def _draw_account(self, problems: list[list[SearchSpace]]) -> None:
        self._figures.value = self._count_and_time(problems)
        reasons = "".join([*_broken_rules(problems), *self._refusals(problems)])
        self._reasons.value = reasons or aside("No rule removes a config.")

    def _count_and_time(self, problems: list[list[SearchSpace]]) -> Markup:
        search, history = self.state.search.options(), self.state.history
        search_spaces = [search_space for search_spaces in problems for search_space in search_spaces]
        combinations = sum(math.prod(search_space.space.radices) for search_space in search_spaces)
        count = figure(
            f"{'about ' * is_estimate(search_spaces)}{legal_count(search_spaces):,}",
            "legal config" + "s" * (legal_count(search_spaces) != 1),
            f"of {counted(combinations, 'combination')}"
            + f" in {len(problems)} problems" * (len(problems) > 1),
        )
        planned = [planned_trials(search_spaces, search) for search_spaces in problems]
        objective = find_objective(self.state.objective).name
        paces = [
            seconds_per_trial(search_spaces[0], history.folder if history else None, objective)
            for search_spaces in problems
        ]
        seconds = sum(trials * pace for trials, (pace, _) in zip(planned, paces, strict=True))
        all_seconds = sum(
            legal_count(search_spaces) * pace
            for search_spaces, (pace, _) in zip(problems, paces, strict=True)
        )
        basis = "At the pace of the last sweep" if all(is_known for _, is_known in paces) else "A rough guess"
        whole = f"; {format_duration(all_seconds)} for all" if all_seconds > seconds else ""
        time = figure(
            f"about {format_duration(seconds)}", f"for {counted(sum(planned), 'trial')}", basis + whole
        )
        return tag("div", "wb-figures wb-upright", count, time)

    def _refusals(self, problems: list[list[SearchSpace]]) -> list[Markup]:
        """Of the solvers that apply to none of the problems."""
        state, reasons = self.state, []
        for solver in state.request().program.solvers() if problems else ():
            if solver.engine == state.device.engine:
                refusals = [
                    solver.refusal(search_spaces[0].problem, state.device) for search_spaces in problems
                ]
                if refusals and all(refusals):
                    reasons.append(_reason(solver.id, f"does not apply: {refusals[0]}", ""))
        return reasons


def _broken_rules(problems: list[list[SearchSpace]]) -> list[Markup]:
    counts, rough = Counter[tuple[str, str, str]](), set()
    for search_space in (search_space for search_spaces in problems for search_space in search_spaces):
        broken, is_exact = exclusions(search_space.space)
        counts.update(
            {(search_space.solver.id, rule.reason, rule.text): count for rule, count in broken.items()}
        )
        rough |= set() if is_exact else {search_space.solver.id}
    return [
        _reason(f"{'about ' * (solver in rough)}{count:,}", f"of {solver}: {reason or 'a restriction'}", text)
        for (solver, reason, text), count in counts.most_common()
    ]


def _reason(lead: str, words: str, rule: str) -> Markup:
    return tag("div", "wb-reason", tag("b", "", lead), f" {words}", tag("div", "wb-code wb-aside", rule))
