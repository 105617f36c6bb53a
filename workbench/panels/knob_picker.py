"""Chooses solvers and knob values. Its controls come from the solvers' knobs, so a new solver needs none."""

from collections.abc import Iterable
from typing import Any

from workbench.core.errors import Error
from workbench.engines.device import Device
from workbench.panels.chips import Chips
from workbench.solvers.offers import Request
from workbench.space.knobs import Knob, KnobValue

# Not an identifier, so no knob has this id.
_SOLVERS = "solvers to try"


class KnobPicker(Chips):
    def __init__(self) -> None:
        super().__init__()
        self._knobs: dict[str, dict[str, Knob]] = {}  # by solver, then by id
        self._usual: dict[str, list[str]] = {}

    def offer(self, request: Request, device: Device) -> None:
        """Shows a subject's knobs. Rows that the user changed keep their values; the rest start afresh."""
        changed = self._changed()
        table = request.knobs(device)
        self._knobs = {
            offer.solver.id: {knob.id: table[knob.id] for knob in offer.space.knobs}
            for problem in request.problems
            for offer in request.applicable(problem, device)
        }
        rows: list[dict[str, Any]] = [
            {"id": _SOLVERS, "label": "solvers", "hint": "", "options": [*self._knobs]}
        ]
        self._usual = {_SOLVERS: [*self._knobs]}
        for solver, knobs in self._knobs.items():
            for index, knob in enumerate(knobs.values()):
                heading = solver if index == 0 and len(self._knobs) > 1 else ""
                rows.append(_row(solver, knob) | {"heading": heading})
                self._usual[knob.id] = _texts(knob.choices or _allowed(knob))
        kept = {row["id"]: [o for o in row["options"] if o in changed.get(row["id"], ())] for row in rows}
        with self.hold_sync():
            self.rows = rows
            self.value = {id: kept[id] or usual for id, usual in self._usual.items()}

    def options(self) -> dict[str, Any]:
        """The `solver` and `knobs` options of a sweep. An unchanged row is left to the sweep."""
        changed = self._changed()
        solvers = changed.get(_SOLVERS, [*self._knobs])
        if not solvers:
            raise Error("Choose at least one solver.")
        knobs = {}
        for knob in (k for solver in solvers for k in self._knobs[solver].values() if k.id in changed):
            if not changed[knob.id]:
                raise Error(f"Choose at least one value of {knob.id}.")
            knobs[knob.id] = [value for value in _allowed(knob) if str(value) in changed[knob.id]]
        return {"solver": solvers if _SOLVERS in changed else None, "knobs": knobs}

    def _changed(self) -> dict[str, list[str]]:
        chosen = {id: self.value.get(id, usual) for id, usual in self._usual.items()}
        return {id: options for id, options in chosen.items() if set(options) != set(self._usual[id])}


def _row(solver: str, knob: Knob) -> dict[str, Any]:
    return {
        "id": knob.id,
        "label": knob.id.removeprefix(f"{solver}."),
        "hint": f"{knob.description or knob.id}. Default: {knob.default}",
        "options": _texts(_allowed(knob)),
        "needs": [_SOLVERS, solver],
    }


def _allowed(knob: Knob) -> tuple[KnobValue, ...]:
    """A range has too many values to show, so it offers those that its solver would try."""
    return knob.constraint.values or knob.choices or (knob.default,)


def _texts(values: Iterable[KnobValue]) -> list[str]:
    return [str(value) for value in values]
