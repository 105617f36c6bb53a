"""`wb.Objective`: a user's function of the row."""

import inspect
import math
import numbers
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CodeType
from typing import Any

from workbench.core.callables.portable import Portable
from workbench.core.errors import Error, unknown
from workbench.core.files import digest
from workbench.objectives.base import BUILT_IN, BaseObjective, Figures, ObjectiveError
from workbench.objectives.stored import ENERGY, TIME
from workbench.space.knobs import config_of, format_config

STORED_NAME = re.compile(r"[\w.\- ]+@[0-9a-f]{8}")

_ENERGY_COLUMNS = frozenset({"energy_j", "energy_error", "power_w"})
# A function that logs its calls changes what it holds, and so its fingerprint, without being edited.
_FIRST_FINGERPRINTS: dict[str, str] = {}


class Objective(BaseObjective):
    """Ranks trials by `function(row)`, least first. `objective=` also takes the bare function.

    `measure` is "time", "sustained" or "energy". By default it is "energy" if the function names an
    energy column, and otherwise "time". Rows store `name` with a hash of the function's code and data.
    """

    is_measured = False

    def __init__(
        self, function: Callable[[Any], float], *, measure: str | None = None, name: str | None = None
    ) -> None:
        _check_signature(function)
        if not (measure is None or (isinstance(measure, str) and measure in BUILT_IN)):
            raise unknown("measure", measure, BUILT_IN)
        if not (name is None or (isinstance(name, str) and STORED_NAME.fullmatch(f"{name}@00000000"))):
            raise Error(f"An objective's name has letters, digits, spaces, dots and dashes, not {name!r}.")
        self._given = measure, name
        self._portable = Portable(function, "the objective")
        self._fingerprint = _FIRST_FINGERPRINTS.get(self._portable.fingerprint, self._portable.fingerprint)
        words = {word for code in self._portable.codes for word in _words(code)}
        words |= set(re.findall(r"\w+", repr(function))) if not self._portable.codes else set()  # itemgetter
        self.measure = measure or (ENERGY if words & _ENERGY_COLUMNS else TIME)
        self.name = f"{name or _name_of(function)}@{digest(self._fingerprint, self.measure)[:8]}"

    def __repr__(self) -> str:
        return f"<Objective {self.name}, which measures {self.measure}>"

    def afresh(self) -> "Objective":
        """As the function is now, since a global that it reads may have changed."""
        measure, name = self._given
        return Objective(self._portable.load(), measure=measure, name=name)

    def value(self, row: Figures) -> float:
        view = RowView(row)
        try:
            result = self._portable.load()(view)
        except (Exception, SystemExit) as error:
            raise self._fault(view, f"raised {type(error).__name__}: {error}") from error
        with suppress(Exception):  # a scalar of NumPy or PyTorch
            result = result.item()
        if isinstance(result, bool) or not isinstance(result, numbers.Real):
            raise self._fault(view, f"returned {result!r:.80}, and must return a number")
        try:
            value = float(result)
        except OverflowError:
            value = math.inf if result > 0 else -math.inf  # type: ignore[operator]
        if math.isnan(value) or value == -math.inf:
            raise self._fault(view, f"returned {value}, which has no rank (math.inf rules a config out)")
        return value

    def end_sweep(self) -> None:
        with suppress(Error):
            _FIRST_FINGERPRINTS[Portable(self._portable.load(), "").fingerprint] = self._fingerprint

    def _fault(self, view: "RowView", what: str) -> ObjectiveError:
        config = format_config(config_of(view), view.get("solver") or "") or "this trial"
        text = f"For {config}, the objective {self.name} {what.rstrip('.')}."
        if view.empty:
            text += f" The row has no value for {', '.join(sorted(view.empty))}."
        if view.empty & _ENERGY_COLUMNS and not self.reads_energy:
            text += ' wb.Objective(function, measure="energy") has energy measured.'
        return ObjectiveError(text)


class RowView(dict[str, Any]):
    """A copy of a row. It also gives each knob by name, and columns and knobs as attributes."""

    def __init__(self, row: Figures) -> None:
        super().__init__({name: list(v) if isinstance(v, list) else v for name, v in row.items()})
        for id, value in config_of({"config": row.get("config")}).items():
            self.setdefault(id, value)
            self.setdefault(id.rpartition(".")[2], value)
        self.empty: set[str] = set()  # the null columns that were read

    def __getitem__(self, name: str) -> Any:
        if (value := super().__getitem__(name)) is None:
            self.empty.add(name)
        return value

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the row has no column or knob {name!r}")
        return self[name]


def _check_signature(function: Any) -> None:
    if not callable(function):
        raise Error(f"An objective is a function of one row, not {function!r}.")
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # some built-in callables have none
        return
    try:
        signature.bind({})
    except TypeError:
        raise Error(
            f"An objective takes one argument, the row, and {_name_of(function)} takes {signature}."
        ) from None


def _name_of(function: Any) -> str:
    named = getattr(function, "func", function)  # a partial
    return re.sub(r"\W", "", str(getattr(named, "__name__", type(named).__name__))) or "function"


def _words(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _words(constant)
        else:
            listed = constant if isinstance(constant, tuple | frozenset) else [constant]
            yield from (each for each in listed if isinstance(each, str))
