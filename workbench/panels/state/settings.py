"""What the user has set for Start and for Collect. A value at fault is kept, and refused when it is used."""

from dataclasses import dataclass
from typing import Any

from workbench.batches.settings import Settings
from workbench.core.errors import whole_number
from workbench.objectives.stored import TIME

GIVEN_OBJECTIVE = "function"  # stands for the one that the panel was opened with


@dataclass(frozen=True)
class SearchSettings:
    strategy: str = "model"
    budget: int = 40  # enough to see a search at work, in well under a minute
    seed: int = 0
    reuse: bool = True
    label: str = ""
    objective: str = TIME

    @property
    def has_budget(self) -> bool:
        return self.strategy != "exhaustive"

    def options(self) -> dict[str, Any]:
        """For `wb.sweep`, once `PanelState.with_objective` has filled in a function."""
        return {
            "objective": None if self.objective == TIME else self.objective,
            "strategy": self.strategy,
            "budget": whole_number("Budget", self.budget, 1) if self.has_budget else None,
            "seed": whole_number("Seed", self.seed) or None,
            "label": self.label.strip() or None,
        } | ({} if self.reuse else {"reuse": False})


@dataclass(frozen=True)
class CollectSettings:
    tune: bool = False
    budget: int = 8
    baseline: bool = True
    label: str = ""

    @property
    def has_budget(self) -> bool:
        return self.tune

    @property
    def name(self) -> str:
        """A run always has one, since it names a series of the plots."""
        return self.label.strip() or ("tuned" if self.tune else "collected")

    def options(self) -> dict[str, Any]:
        """For `wb.collect`."""
        Settings.checked("perf", self.name, None, None, self.tune)
        return {
            "collect": "perf",
            "name": self.name,
            "tune": self.tune,
            "budget": whole_number("Budget for each", self.budget, 1) if self.tune else None,
            "baseline": self.baseline,
        }
