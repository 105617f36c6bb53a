"""Chooses solvers and knob values. Its controls come from the solvers' knobs, so a new solver needs none."""

from collections.abc import Iterable
from typing import Any

from workbench.core.errors import Error
from workbench.engines.device import Device
from workbench.panels.chips import Chips
from workbench.solvers.offers import Request, without_empty
from workbench.solvers.settings import BUSY_WAIT
from workbench.space.knobs import Knob, KnobValue

# Not an identifier, so no knob has this id.
_SOLVERS = "solvers to try"
_PARSERS = {"int64": int, "float64": float, "string": str}


class KnobPicker(Chips):
    def __init__(self) -> None:
        super().__init__()
        self._knobs: dict[str, list[Knob]] = {}  # by solver
        self._general: list[Knob] = []
        self._usual: dict[str, list[str]] = {}

    def offer(self, request: Request, device: Device) -> None:
        """Shows a subject's knobs. Rows that the user changed keep their values; the rest start afresh."""
        changed, table = self._changed(), request.knobs(device)
        offers = [
            o for problem in request.problems for o in without_empty(request.applicable(problem, device))
        ]
        self._knobs = {offer.solver.id: [table[knob.id] for knob in offer.space.knobs] for offer in offers}
        self._general = [table[BUSY_WAIT]]
        rows: list[dict[str, Any]] = [
            {"id": _SOLVERS, "label": "solvers", "hint": "", "options": [*self._knobs]}
        ]
        self._usual = {_SOLVERS: [*self._knobs]}
        for owner, knobs in [*self._knobs.items(), ("runtime", self._general)]:
            for index, knob in enumerate(knobs):
                needs = {"needs": [_SOLVERS, owner]} if knobs is not self._general else {}
                rows.append(_row(owner, knob) | needs | {"heading": "" if index else owner})
                self._usual[knob.id] = _texts(knob.choices or _listed(knob))
        kept = {
            row["id"]: [o for o in changed.get(row["id"], ()) if o in row["options"] or row.get("is_open")]
            for row in rows
        }
        with self.hold_sync():
            self.rows = rows
            self.value = {id: kept[id] or usual for id, usual in self._usual.items()}

    def reset(self) -> None:
        self.value = dict(self._usual)

    def options(self) -> dict[str, Any]:
        """The `solver` and `knobs` options of a sweep. An unchanged row is left to the sweep."""
        changed = self._changed()
        solvers = changed.get(_SOLVERS, [*self._knobs])
        if not solvers:
            raise Error("Choose at least one solver.")
        knobs = {}
        for knob in [*(knob for solver in solvers for knob in self._knobs[solver]), *self._general]:
            if knob.id in changed:
                if not changed[knob.id]:
                    raise Error(f"Choose at least one value of {knob.id}.")
                knobs[knob.id] = [_parse(knob, text) for text in changed[knob.id]]
        return {"solver": solvers if _SOLVERS in changed else None, "knobs": knobs or None}

    def _changed(self) -> dict[str, list[str]]:
        chosen = {id: self.value.get(id, usual) for id, usual in self._usual.items()}
        return {id: options for id, options in chosen.items() if set(options) != set(self._usual[id])}


def _row(owner: str, knob: Knob) -> dict[str, Any]:
    is_open = not knob.constraint.values
    return {
        "id": knob.id,
        "label": knob.id.removeprefix(f"{owner}."),
        "hint": knob.description + f" ({knob.constraint})" * is_open,
        "options": _texts(_listed(knob)),
        "default": str(knob.default),
        "is_open": is_open,
    }


def _listed(knob: Knob) -> tuple[KnobValue, ...]:
    """A range has too many values to show, so it offers those that its solver would try."""
    return knob.constraint.values or knob.choices or (knob.default,)


def _parse(knob: Knob, text: str) -> KnobValue:
    try:
        return knob.check(_PARSERS[knob.type](text))
    except ValueError:
        raise Error(f"{knob.id} cannot be {text!r}. It must be {knob.constraint}.") from None


def _texts(values: Iterable[KnobValue]) -> list[str]:
    return [str(value) for value in values]
