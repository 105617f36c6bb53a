"""Reads a stored row's objective, which takes only the row. A row that names none was ranked by time."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from workbench.core.units import format_energy, format_time

TIME, SUSTAINED, ENERGY = "time", "sustained", "energy"
_COLUMNS = {TIME: "time_us", SUSTAINED: "time_us", ENERGY: "energy_j"}
_TITLES = {TIME: "time", SUSTAINED: "sustained time", ENERGY: "energy"}

R = TypeVar("R", bound=Mapping[str, Any])


def objective_of(row: Mapping[str, Any]) -> str:
    name = row.get("objective")
    return name if isinstance(name, str) and name else TIME


def value_column(objective: str) -> str:
    return _COLUMNS.get(objective, "objective_value")


def is_a_time(objective: str) -> bool:
    return value_column(objective) == "time_us"


def value_of(row: Mapping[str, Any]) -> float | None:
    """None if the row cannot win: it failed, or its objective ruled it out. A frame's row will do."""
    value = row.get(value_column(objective_of(row)))
    return value if isinstance(value, int | float) and math.isfinite(value) else None


def error_of(row: Mapping[str, Any]) -> float:
    """The uncertainty of the row's value, in the value's own unit."""
    error = row.get("objective_error")
    return error if isinstance(error, float) and 0 < error < math.inf else 0.0


def rank_key(row: Mapping[str, Any]) -> tuple[float, float]:
    """Of equal values, the faster config comes first."""
    value = value_of(row)
    return math.inf if value is None else value, row["time_us"] or math.inf


def best_of(rows: Iterable[R]) -> R | None:
    """`rows` share an objective."""
    valued = (row for row in rows if row["status"] == "ok" and value_of(row) is not None)
    return min(valued, key=rank_key, default=None)


def gain(value: float | None, other: float | None) -> float | None:
    """How many times better `value` is. None unless both are above zero, as a function's need not be."""
    return other / value if value and other and value > 0 and other > 0 else None


def title_of(objective: str) -> str:
    return _TITLES.get(objective, objective)


def format_value(objective: str, value: float) -> str:
    if objective == ENERGY:
        return format_energy(value)
    return format_time(value) if is_a_time(objective) else f"{value:.4g}"


def value_text(row: Mapping[str, Any]) -> str:
    """The value of a row that has one. Unless it is a time, its uncertainty follows."""
    objective, value = objective_of(row), value_of(row)
    if value is None:
        return "ruled out"
    text, error = format_value(objective, value), error_of(row)
    if is_a_time(objective) or not error:
        return text
    return f"{text} ± {error / abs(value):.1%}" if error < 10 * abs(value) else f"{text} ± {error:.4g}"
