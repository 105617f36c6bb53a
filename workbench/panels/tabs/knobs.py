"""The Knobs tab: which solvers and values to sweep, and what that leaves."""

import math
from collections import Counter
from typing import Any

import ipywidgets

from workbench.core.errors import Error
from workbench.panels.counting import counted, exclusions, format_duration, legal_count, seconds_per_trial
from workbench.panels.jobs import offers_of, planned_trials, sweep_python
from workbench.panels.knob_picker import KnobPicker
from workbench.panels.markup import Markup, aside, box, card, set_visible, tag
from workbench.panels.reproduce import script
from workbench.panels.state import FROM_KNOBS, or_refusal, usable
from workbench.panels.summary import figure
from workbench.panels.tabs.base import Tab
from workbench.solvers.offers import Offer
from workbench.solvers.registry import all_solvers

_HOW = "Filled values are swept. Double-click or shift-click one to fix the knob. The default is underlined."


class KnobsTab(Tab):
    def __init__(self, *context: Any) -> None:
        super().__init__(*context)
        self._picker, self._figures, self._reasons = KnobPicker(), ipywidgets.HTML(), ipywidgets.HTML()
        how = box("wb-spread", ipywidgets.HTML(aside(_HOW)), self.button("Reset", self._picker.reset))
        self._account = box("wb-stack", self._figures, card("Why the others are out", self._reasons))
        self._choices = box("wb-stack wb-main", how, self._picker)
        self.children = [
            box("wb-columns", self._choices, box("wb-stack wb-side", self.message, self._account))
        ]
        self._offer()
        # Start needs the choices to fit the subject, whether or not this tab is on show.
        self.state.observe(lambda _: self._offer(), "subject")
        self.watch(self._on_choice, self._picker)
        self.redraw_on(self.state, "subject", "narrowing", "search", "history_version")

    def draw(self) -> None:
        set_visible(self._choices, not isinstance(self.state.subject, Error))
        try:
            problems = offers_of(self.state, usable(self.state.narrowing))
            self._figures.value = self._count_and_time(problems)
            self._reasons.value = "".join([*_broken_rules(problems), *self._refusals(problems)]) or aside(
                "Every combination of these values is legal."
            )
        except Error:
            set_visible(self._account, False)
            raise
        set_visible(self._account, True)

    def python(self) -> str:
        return script(sweep_python(self.state, usable(self.state.narrowing) | usable(self.state.search)))

    def _offer(self) -> None:
        with self.state.drawing, self.writing():
            try:
                self._picker.offer(self.state.request(), self.state.device)
            except Error:  # the subject is at fault, which is reported wherever it is needed
                self.state.narrowing = {}
            else:
                self._publish()

    def _on_choice(self) -> None:
        self.state.configs_from = FROM_KNOBS
        self._publish()

    def _publish(self) -> None:
        self.state.narrowing = or_refusal(self._picker.options)

    def _count_and_time(self, problems: list[list[Offer]]) -> Markup:
        search, history = usable(self.state.search), self.state.history
        offers = [offer for offers in problems for offer in offers]
        is_exact = all(offer.space.listing.is_complete for offer in offers)
        combinations = sum(math.prod(offer.space.radices) for offer in offers)
        count = figure(
            f"{'' if is_exact else 'about '}{legal_count(offers):,}",
            "legal configs",
            f"of {counted(combinations, 'combination')}"
            + f" in {len(problems)} problems" * (len(problems) > 1),
        )
        planned = [planned_trials(offers, search) for offers in problems]
        paces = [seconds_per_trial(offers[0], history.folder if history else None) for offers in problems]
        seconds = sum(trials * pace for trials, (pace, _) in zip(planned, paces, strict=True))
        all_seconds = sum(
            legal_count(offers) * pace for offers, (pace, _) in zip(problems, paces, strict=True)
        )
        basis = "At the pace of the last sweep" if all(is_known for _, is_known in paces) else "A rough guess"
        whole = f"; {format_duration(all_seconds)} for all" if all_seconds > seconds else ""
        time = figure(
            f"about {format_duration(seconds)}", f"for {counted(sum(planned), 'trial')}", basis + whole
        )
        return tag("div", "wb-figures wb-upright", count, time)

    def _refusals(self, problems: list[list[Offer]]) -> list[Markup]:
        """Of the solvers that apply to none of the problems."""
        state, reasons = self.state, []
        for solver in all_solvers() if state.subject.variable == "g" else ():
            if solver.engine == state.device.engine:
                refusals = [solver.refusal(offers[0].problem, state.device) for offers in problems]
                if refusals and all(refusals):
                    reasons.append(_reason(solver.id, f"does not apply: {refusals[0]}", ""))
        return reasons


def _broken_rules(problems: list[list[Offer]]) -> list[Markup]:
    counts, rough = Counter[tuple[str, str, str]](), set()
    for offer in (offer for offers in problems for offer in offers):
        broken, is_exact = exclusions(offer.space)
        counts.update({(offer.solver.id, rule.reason, rule.text): count for rule, count in broken.items()})
        rough |= set() if is_exact else {offer.solver.id}
    return [
        _reason(f"{'about ' * (solver in rough)}{count:,}", f"of {solver}: {reason or 'a restriction'}", text)
        for (solver, reason, text), count in counts.most_common()
    ]


def _reason(lead: str, words: str, rule: str) -> Markup:
    return tag("div", "wb-reason", tag("b", "", lead), f" {words}", tag("div", "wb-code wb-aside", rule))
