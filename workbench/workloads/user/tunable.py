"""The options that `wb.Kernel` and `wb.Function` share, checked."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np

from workbench.core.errors import Error, positive_number, unknown
from workbench.space.expressions import Expression
from workbench.space.knobs import Knob
from workbench.space.rules import Rule
from workbench.workloads.user.layout import Layout
from workbench.workloads.user.problem import UserProblem
from workbench.workloads.user.solver import UserSolver, plain_numbers

IDENTIFIER = r"[A-Za-z_][A-Za-z0-9_]*"


class Tunable(ABC):
    """A user's kernel or function, with its arguments, knobs and check."""

    operation: ClassVar[str] = "kernel"  # begins its problem's key, so it is permanent
    name: str

    def __init__(
        self,
        *,
        args: Mapping[str, Any],
        expect: Any = None,
        outputs: str | Iterable[str] = (),
        rtol: Any = None,
        atol: Any = None,
        verify: Any = None,
        knobs: Mapping[str, Any] | None = None,
        where: Any = (),
        flops: Any = None,
        bytes: Any = None,
    ) -> None:
        self.args = named("args", args)
        self.expect, self.verify, self.outputs = expect, verify, tuple(listed(outputs))
        self.rtol, self.atol = _tolerance("rtol", rtol), _tolerance("atol", atol)
        self.knobs = tuple(Knob.of(id, values) for id, values in named("knobs", knobs or {}).items())
        self.where = tuple(Rule(rule) for rule in listed(where))
        self.flops, self.bytes = flops, bytes

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}: knobs {[knob.id for knob in self.knobs]}>"

    @abstractmethod
    def read(self) -> tuple[UserProblem, UserSolver]:
        """Itself as its code and arrays are now. It is called again for each sweep and plan."""

    def snapshot(self, *, evaluate_expect: bool = True) -> tuple[UserProblem, Any]:
        """As `read`, with the results of an `expect` function, which may be slow."""
        problem, solver = self.read()
        return problem.evaluated(self.expect) if evaluate_expect else problem, solver

    def readable_names(self, arguments: Mapping[str, Any]) -> list[str]:
        """The knobs and numbers that expressions may read. A restriction that reads another is refused."""
        for knob in self.knobs:
            if knob.id in arguments:
                raise Error(f"{knob.id!r} is both a knob and an argument, so rename one.")
        names = [*(knob.id for knob in self.knobs), *plain_numbers(arguments)]
        for rule in self.where:
            rule.names(names)
        return names

    def problem(
        self,
        name: str,
        arguments: Mapping[str, Any],
        layouts: Mapping[str, Layout],
        *,
        read_only: Collection[str] = (),
        constants: Mapping[str, np.ndarray] = MappingProxyType({}),
    ) -> UserProblem:
        """`arguments` and `layouts` are as `host_arguments` gives them. No `expect` function is called."""
        writable = tuple(
            each
            for each in arguments
            if each in layouts and each not in read_only and not layouts[each].overlaps_itself
        )
        for output in self.outputs:
            if output not in writable:
                what = f"array that the {self.operation} can write"
                raise Error(f"In outputs: {unknown(what, output, writable)}")
        numbers = plain_numbers(arguments)
        problem = UserProblem(
            operation=self.operation,
            name=name,
            arguments=arguments,
            layouts=layouts,
            constants=constants,
            checked=writable,
            poisoned=self.outputs,
            writable=writable,
            expected=None,
            has_expect=self.expect is not None,
            rtol=self.rtol,
            atol=self.atol,
            flops=_count("flops", self.flops, numbers),
            nbytes=_count("bytes", self.bytes, numbers),
        )
        problem = problem if callable(self.expect) else problem.evaluated(self.expect)
        if not problem.checked:
            raise Error(f"{name} writes no array, so no config of it could be checked.")
        return problem


def listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def named(what: str, mapping: Any) -> dict[str, Any]:
    if not isinstance(mapping, Mapping):
        raise Error(f"{what} must be a dict from names to values, not {type(mapping).__name__}.")
    for name in mapping:
        if not isinstance(name, str) or not re.fullmatch(IDENTIFIER, name):
            raise Error(f"In {what}: {name!r} is not a C identifier.")
    return dict(mapping)


def _tolerance(what: str, value: Any) -> float | None:
    return None if value is None else 0.0 if value == 0 else positive_number(what, value)


def _count(what: str, value: Any, numbers: dict[str, Any]) -> float | None:
    if isinstance(value, str):
        expression = Expression(value)
        expression.require_names(numbers)
        value = expression.value(numbers)
    return None if value is None else positive_number(what, value)
