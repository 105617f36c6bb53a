"""A constexpr may be None, a dtype, a tuple or a function, and a history holds only numbers and text."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.core.errors import Error
from workbench.space.knobs import Knob, KnobValue, as_values


def is_triton(value: Any, kind: str | None = None) -> bool:
    """Whether it is one of Triton's objects, of this class if one is named. Triton is not imported to ask."""
    return any(
        each.__module__.startswith("triton.") and kind in (None, each.__name__)
        for each in type(value).__mro__
    )


def plain(value: Any) -> Any:
    """As Triton takes it: NumPy's scalars become Python's, and a `tl.constexpr` its value."""
    if is_triton(value, "constexpr"):
        return plain(value.value)
    if isinstance(value, np.generic):
        return value.item()
    return tuple(map(plain, value)) if type(value) is tuple else value


def label(value: Any) -> str:
    """The same in every process."""
    value = plain(value)
    if isinstance(value, tuple) and not hasattr(value, "_fields"):
        return f"({', '.join(map(label, value))}{',' * (len(value) == 1)})"
    if is_triton(value, "dtype"):
        return f"tl.{value.codegen_name()}"
    return getattr(value, "__name__", None) or repr(value)


@dataclass(frozen=True)
class TritonKnob:
    """Values that are all numbers, or all text, are the knob's own. Any others go by their labels."""

    knob: Knob
    values: Mapping[KnobValue, Any]  # what Triton gets for each of the knob's

    @staticmethod
    def of(id: str, setting: Any) -> "TritonKnob":
        is_one = is_triton(setting, "constexpr")
        values = [plain(value) for value in ([setting] if is_one else as_values(id, setting))]
        is_own = any(all(isinstance(value, kind) for value in values) for kind in (numbers.Real, str))
        names = values if is_own else [value if isinstance(value, str) else label(value) for value in values]
        meanings: dict[KnobValue, Any] = {}
        for name, value in zip(names, values, strict=True):
            if not _is_same(meanings.setdefault(name, value), value):
                raise Error(f"Knob {id!r} has two values that are both called {name}.")
        return TritonKnob(Knob.of(id, names), meanings)

    def name_of(self, value: Any) -> KnobValue:
        return next(name for name in self.knob.choices if _is_same(self.values[name], plain(value)))


def _is_same(a: Any, b: Any) -> bool:
    if isinstance(a, numbers.Real) and isinstance(b, numbers.Real):
        return a == b
    return a is b or (not callable(a) and type(a) is type(b) and label(a) == label(b))
