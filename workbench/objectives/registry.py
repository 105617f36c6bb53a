"""Turns the `objective=` option into an objective."""

from dataclasses import dataclass
from typing import Any

from workbench.core.errors import Error, unknown
from workbench.objectives.base import BUILT_IN, BY_TIME, BaseObjective, Figures
from workbench.objectives.function import STORED_NAME, Objective
from workbench.objectives.stored import TIME


@dataclass(frozen=True)
class _Named(BaseObjective):
    """A function that is known only by its stored name. That is enough to find its winners."""

    name: str
    measure: str = TIME

    def value(self, row: Figures) -> float:
        raise self._refusal()

    def check_usable(self) -> None:
        raise self._refusal()

    def _refusal(self) -> Error:
        return Error(
            f"The objective {self.name} is a function, and a history holds only its name. "
            "To measure by it, pass the function as objective=."
        )


def find_objective(given: Any) -> BaseObjective:
    if given is None:
        return BY_TIME
    if isinstance(given, Objective):
        return given.afresh()
    if isinstance(given, BaseObjective):
        return given
    if callable(given):
        return Objective(given)
    if not isinstance(given, str):
        raise Error(
            f"objective takes {', '.join(map(repr, BUILT_IN))} or a function of the row, not {given!r}."
        )
    if STORED_NAME.fullmatch(given):
        return _Named(given)
    if given not in BUILT_IN:
        raise Error(f"{unknown('objective', given, BUILT_IN)} A function of the row is an objective too.")
    return BUILT_IN[given]
