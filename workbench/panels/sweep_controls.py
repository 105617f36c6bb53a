"""How to search, the Start and Stop buttons, and how far a sweep has got."""

from typing import Any

import ipywidgets

from workbench.core.errors import whole_number
from workbench.panels.markup import box, field, tag
from workbench.tuning.options import STRATEGIES

_FIRST_BUDGET = 40  # enough to see a search at work, in well under a minute


class SweepControls(ipywidgets.Box):
    def __init__(self) -> None:
        self._strategy = field("Strategy", ipywidgets.Dropdown(options=list(STRATEGIES))).add_class("wb-wide")
        self._budget = field(
            "Budget", ipywidgets.IntText(_FIRST_BUDGET, tooltip="Configs to try per problem")
        )
        stored = ipywidgets.Dropdown(options=[("reuse", True), ("remeasure", False)])
        self._reuse = field("Stored trials", stored).add_class("wb-wide")
        self._label = field("Label", ipywidgets.Text(placeholder="optional")).add_class("wb-wide")
        self.start = ipywidgets.Button(description="Start", button_style="primary")
        self.stop = ipywidgets.Button(description="Stop", disabled=True)
        self._status = ipywidgets.HTML()
        toolbar = box(
            "wb-toolbar", self._strategy, self._budget, self._reuse, self._label, self.start, self.stop
        )
        super().__init__([toolbar, self._status])
        self.add_class("wb-stack")
        self._strategy.observe(self._on_strategy, "value")

    def options(self) -> dict[str, Any]:
        return {
            "strategy": self._strategy.value,
            "budget": None if self._budget.disabled else whole_number("Budget", self._budget.value, 1),
            "reuse": self._reuse.value,
            "label": self._label.value.strip() or None,
        }

    def set_running(self, is_running: bool) -> None:
        self.start.disabled, self.stop.disabled = is_running, not is_running

    def report(self, text: str, share_done: float = 0.0) -> None:
        bar = tag("div", "wb-bar", style=f"width: {min(share_done, 1):.0%}")
        self._status.value = tag(
            "div", "wb-status", tag("div", "wb-track", bar), tag("div", "wb-aside", text)
        )

    def _on_strategy(self, change: Any) -> None:
        self._budget.disabled = change.new == "exhaustive"
