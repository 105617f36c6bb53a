"""The Objective seam, and the objectives that are one measured column."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from workbench.core.errors import Error
from workbench.core.medians import confidence_interval
from workbench.objectives.stored import ENERGY, SUSTAINED, TIME, value_column

Figures = Mapping[str, Any]

# Clocks drift by about this much between trials, whatever their samples say.
LEAST_TIME_ERROR = 0.005
# The columns that carry noise, in groups that move together.
_TIMES = ("time_us", "samples_us")
_ENERGIES = ("energy_j", "power_w")


class ObjectiveError(Error):
    """The objective gave no number for a trial that passed."""


class BaseObjective(ABC):
    name: str  # stored in each row; only rows of one name are ranked together
    measure: str  # what a trial measures for it: TIME, SUSTAINED or ENERGY
    # Whether `value` reads only what was measured. Otherwise the measuring process needs the whole row.
    is_measured = True

    @abstractmethod
    def value(self, row: Figures) -> float:
        """For a trial that passed. Infinity rules it out, and a fault raises an ObjectiveError."""

    def check_usable(self) -> None:  # noqa: B027
        """Raises if it cannot value new trials."""

    def end_sweep(self) -> None:  # noqa: B027
        """Runs after a sweep's last call of `value`."""

    @property
    def is_back_to_back(self) -> bool:
        return self.measure != TIME

    @property
    def reads_energy(self) -> bool:
        return self.measure == ENERGY

    @property
    def method_suffix(self) -> str:
        """Ends the `timing_method` of its trials."""
        return f"-{self.measure}" * self.is_back_to_back

    def can_rank(self, row: Figures) -> bool:
        """Whether a recorded trial was measured in a way that gives what it needs."""
        taken = measure_of(row.get("timing_method"))
        return taken == self.measure or (self.measure, taken) == (SUSTAINED, ENERGY)

    def columns(self, row: Figures) -> dict[str, Any]:
        """What a row stores of its objective."""
        if row["status"] != "ok" or row["time_us"] is None:
            return {"objective": self.name, "objective_value": None, "objective_error": None}
        value = self.value(row)
        return {"objective": self.name, "objective_value": value, "objective_error": self._error(row, value)}

    def could_reach(self, row: Figures, value: float, ratio: float) -> bool:
        """Whether it could be as good as `value`, were its figures off by `ratio`. In doubt, it could."""
        factors = (1 / ratio, 1, ratio)
        try:
            return any(
                self.value(_scaled(_scaled(row, _TIMES, slower), _ENERGIES, costlier)) <= value
                for slower in factors
                for costlier in (factors if self.reads_energy else (1,))
            )
        except ObjectiveError:
            return True

    def _error(self, row: Figures, value: float) -> float | None:
        """How far the value moves, when each measured figure moves by its own uncertainty."""
        if math.isinf(value):
            return None
        samples = row.get("samples_us") or [row["time_us"]]
        shares = {_TIMES: max(confidence_interval(samples), LEAST_TIME_ERROR)}
        shares |= {_ENERGIES: row.get("energy_error") or 0.0} if self.reads_energy else {}
        return math.hypot(*(self._shift(_scaled(row, c, 1 + share), value) for c, share in shares.items()))

    def _shift(self, moved: Figures, value: float) -> float:
        try:
            shift = self.value(moved) - value
        except ObjectiveError:
            return 0.0
        return shift if math.isfinite(shift) else 0.0


@dataclass(frozen=True)
class Measured(BaseObjective):
    name: str

    @property
    def measure(self) -> str:  # type: ignore[override]
        return self.name

    def value(self, row: Figures) -> float:
        if (value := row.get(value_column(self.name))) is None:
            raise ObjectiveError(f"The trial has no {value_column(self.name)}.")
        return float(value)


BUILT_IN = {name: Measured(name) for name in (TIME, SUSTAINED, ENERGY)}
BY_TIME = BUILT_IN[TIME]


def measure_of(timing_method: str | None) -> str:
    return next((name for name in (SUSTAINED, ENERGY) if str(timing_method).endswith(f"-{name}")), TIME)


def _scaled(row: Figures, columns: tuple[str, ...], factor: float) -> Figures:
    def times(value: Any) -> Any:
        return [each * factor for each in value] if isinstance(value, list | tuple) else value * factor

    return {**row, **{name: times(row[name]) for name in columns if row.get(name) is not None}}
