"""How a figure shows the number that its trials are ranked by."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from workbench.core.units import energy_unit
from workbench.objectives.stored import ENERGY, TIME, is_a_time, title_of, value_column
from workbench.plots import style


def objectives_of(rows: pd.DataFrame) -> pd.Series:
    """Each row's. A frame may lack the column, or have nulls in it."""
    if "objective" not in rows:
        return pd.Series(TIME, rows.index, object)
    return rows["objective"].astype(object).where(rows["objective"].notna(), TIME)


def values_of(rows: pd.DataFrame) -> pd.Series:
    """Each row's value under its own objective, or NaN if it has none that can win."""
    objectives, values = objectives_of(rows), pd.Series(np.nan, rows.index)
    for objective in objectives.unique():
        if (column := value_column(objective)) in rows:
            values = values.mask(
                (objectives == objective).to_numpy(), rows[column].to_numpy(float, na_value=np.nan)
            )
    return values.where(np.isfinite(values))


@dataclass(frozen=True)
class ValueAxis:
    what: str  # such as "sustained time"
    unit: str
    size: float  # of the unit, in the stored one
    is_log: bool  # a function's values may be zero or negative

    @staticmethod
    def of(objective: str, values: pd.Series) -> "ValueAxis":
        least = float(values.min()) if values.notna().any() else 1.0
        if objective == ENERGY:
            return ValueAxis(title_of(objective), *energy_unit(least), least > 0)
        if is_a_time(objective):
            return ValueAxis(title_of(objective), *style.time_unit(least), True)
        return ValueAxis(style.plain(objective), "", 1.0, least > 0)

    def title(self, prefix: str = "", *remarks: str) -> str:
        words = f"{prefix} {self.what}" if prefix else self.what.capitalize() if self.unit else self.what
        inside = ", ".join(filter(None, [self.unit, *remarks]))
        return f"{words} ({inside})" if inside else words

    def layout(self, values: pd.Series) -> dict[str, Any]:
        if not self.is_log:
            return {"title": {"text": self.title()}}
        return style.log_axis(self.title("", "log scale"), values.min(), values.max())

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Evenly spread, for colours and for fitting."""
        return np.log(values) if self.is_log else values
