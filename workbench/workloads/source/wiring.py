"""Says where each parameter of a launch gets its value."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.core.errors import Error, unknown
from workbench.space.expressions import Expression
from workbench.workloads.source.fitting import check_count, match_names
from workbench.workloads.source.launches import Launch
from workbench.workloads.source.reading.code import Code
from workbench.workloads.source.reading.parameters import Parameter
from workbench.workloads.source.textures import Texture
from workbench.workloads.user.libraries import is_array

# By a struct argument's name and then its pointer field's: the argument that the field points to.
Pointers = Mapping[str, Mapping[str, str]]


@dataclass(frozen=True)
class Wire:
    parameter: Parameter | None  # None if the signature is not known
    argument: str | None = None
    value: Any = None  # without an argument: an Expression, or the value itself

    @property
    def label(self) -> str:
        return self.argument or (self.parameter.name if self.parameter else str(self))

    def __str__(self) -> str:
        return self.argument or (self.value.text if isinstance(self.value, Expression) else repr(self.value))


def lift_pointers(args: Mapping[str, Any]) -> tuple[dict[str, Any], Pointers]:
    """Makes each array or texture in a struct's dict an argument of its own, under the field's name."""
    lifted = dict(args)
    pointers: dict[str, dict[str, str]] = {}
    for name, value in args.items():
        if not isinstance(value, Mapping):
            continue
        pointers[name] = {}
        for field in [field for field, part in value.items() if _is_passed_by_name(part)]:
            own = f"{name}_{field}" if field in lifted else field
            if own in lifted:
                raise Error(f"The array {name}.{field} needs a name, and {field!r} and {own!r} are taken.")
            lifted[own], pointers[name][field] = value[field], own
        lifted[name] = {**value, **dict.fromkeys(pointers[name])}
    return lifted, pointers


def _is_passed_by_name(value: Any) -> bool:
    return is_array(value) or callable(value) or isinstance(value, Texture)


def wire_in_order(code: Code, names: Sequence[str]) -> tuple[list[Wire], dict[str, Any]]:
    """For a kernel whose arguments are one function's parameters. It also gives the defaults that it used."""
    if code.parameters is None:
        return [Wire(None, name) for name in names], {}
    # Arguments that are given in order, under names of their own, may leave no parameter to a knob.
    tuned = _tuned(code) if len(names) < len(code.parameters) else []
    others = [parameter for parameter in code.parameters if parameter not in tuned]
    given = match_names(code.function, others, names)
    labels = [
        name or each.name or f"unnamed_{n}" for n, (each, name) in enumerate(zip(others, given, strict=True))
    ]
    defaults = {label: each.default for each, label in zip(others, labels, strict=True) if label not in given}
    wires = map(Wire, others, labels)
    return [
        Wire(each, value=Expression(each.name)) if each in tuned else next(wires) for each in code.parameters
    ], defaults


def _tuned(code: Code) -> list[Parameter]:
    """A parameter with a knob's name takes the knob's value."""
    return [each for each in code.parameters or () if each.name in code.samples[0]]


def wire_launch(launch: Launch, code: Code, arguments: Collection[str], names: Collection[str]) -> list[Wire]:
    """`names` are the knobs and numbers that an expression may read."""

    def wire(parameter: Parameter | None, given: Any) -> Wire:
        if _is_passed_by_name(given):
            raise Error(f"A launch of {code.function} takes an array by its name in the kernel's args.")
        if not isinstance(given, str):
            return Wire(parameter, value=given)
        if given in arguments:
            return Wire(parameter, given)
        if given.isidentifier() and given not in names:
            raise Error(
                f"In the launch of {code.function}: {unknown('argument', given, [*arguments, *names])}"
            )
        expression = Expression(given)
        expression.require_names(names)
        return Wire(parameter, value=expression)

    parameters, given = code.parameters, {} if launch.args is None else launch.args
    if parameters is None:
        if isinstance(given, Mapping):
            raise Error(
                f"The parameters of {code.function} are not known, so give its launch a list of args."
            )
        return [wire(None, each) for each in given]
    if not isinstance(given, Mapping):
        check_count(code.function, parameters, given)
        rest = [parameter.default for parameter in parameters[len(given) :]]
        return [wire(*pair) for pair in zip(parameters, [*given, *rest], strict=True)]
    declared = [parameter.name for parameter in parameters]
    for name in given:
        if name not in declared:
            raise Error(f"In the launch of {code.function}: {unknown('parameter', name, declared)}")
    given = {**{parameter.name: parameter.name for parameter in _tuned(code)}, **given}
    for parameter in parameters:
        if parameter.name not in (*given, *arguments) and not parameter.has_default:
            raise Error(
                f"Nothing gives `{parameter.text}` of {code.function}. Add {parameter.name!r} to the "
                "kernel's args, or to its launch's."
            )
    return [wire(p, given.get(p.name, p.name if p.name in arguments else p.default)) for p in parameters]


def with_addresses(struct: np.void, pointers: Mapping[str, str], addresses: Mapping[str, int]) -> np.void:
    filled = np.frombuffer(bytearray(struct.tobytes()), struct.dtype)
    for field, name in pointers.items():
        filled[field] = addresses[name]
    return filled[0]
