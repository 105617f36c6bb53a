"""Knobs whose values are any Python objects. Configs and rows hold a number or a label for each."""

import enum
import inspect
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench.space.knobs import Config, Knob, KnobValue, as_values

_LONGEST_LABEL = 80


@dataclass(frozen=True)
class LabelledKnob(Knob):
    objects: Mapping[KnobValue, Any] = field(default_factory=dict, compare=False, repr=False)  # by label

    def check(self, value: Any) -> KnobValue:
        """Takes one of its objects, or the label of one."""
        for label, known in self.objects.items():
            if _is_same(known, value):
                return label
        return super().check(value)


def function_knob(id: str, setting: Any) -> Knob:
    values = as_values(id, setting)
    if all(isinstance(value, bool | np.bool_) for value in values):  # stored as a kernel's are
        objects: dict[KnobValue, Any] = {int(value): bool(value) for value in values}
    elif all(type(value) is str for value in values) or all(map(_is_number, values)):
        return Knob.of(id, values)
    else:
        objects = {}
        for value in values:
            label = _label(value)
            while label in objects and not _is_same(objects[label], value):
                label += "'"
            objects[label] = value
    return LabelledKnob(**vars(Knob.of(id, objects)), objects=objects)


def objects_of(knobs: Iterable[Knob]) -> dict[str, Mapping[KnobValue, Any]]:
    return {knob.id: knob.objects for knob in knobs if isinstance(knob, LabelledKnob)}


def decoded(config: Config, objects: Mapping[str, Mapping[KnobValue, Any]]) -> Config:
    return {id: objects[id][value] if id in objects else value for id, value in config.items()}


def is_literal(value: Any) -> bool:
    """Whether its repr says all that there is to it."""
    if type(value) in (tuple, list):
        return all(map(is_literal, value))
    return value is None or type(value) in (bool, int, float, complex, str) or isinstance(value, np.generic)


class Decoding:
    """Calls a `where`, `expect`, `verify` or maker of an argument with objects in place of labels."""

    def __init__(self, function: Callable[..., Any], objects: Mapping[str, Mapping[KnobValue, Any]]) -> None:
        self.__wrapped__, self.__name__ = function, getattr(function, "__name__", "function")
        self._objects = objects

    def __call__(self, *as_one_dict: Config, **by_name: Any) -> Any:
        together = (decoded(each, self._objects) for each in as_one_dict)
        return self.__wrapped__(*together, **decoded(by_name, self._objects))


def decoding(value: Any, knobs: Sequence[Knob], known: Iterable[str]) -> Any:
    """Wraps a function that may read a labelled knob. `known` has the other names that it may take."""
    objects = objects_of(knobs)
    if not objects or not callable(value):
        return value
    parameters = inspect.signature(value).parameters
    takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    if not takes_all and parameters.keys() & {*known, *(knob.id for knob in knobs)}:
        objects = {id: each for id, each in objects.items() if id in parameters}
    return Decoding(value, objects) if objects else value


def _is_same(one: Any, other: Any) -> bool:
    return one is other or (is_literal(one) and is_literal(other) and repr(one) == repr(other))


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool | enum.Enum)


def _label(value: Any) -> str:
    """The same in every process, so it holds no address."""
    if type(value) is str:
        return value
    if is_literal(value):
        return repr(value)
    text = getattr(value, "__name__", None) or str(value)
    return type(value).__name__ if " at 0x" in text or "\n" in text or len(text) > _LONGEST_LABEL else text
