"""The options that `wb.Kernel` and `wb.Function` share, checked."""

import itertools
import re
import weakref
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np

from workbench.core.callables.portable import Portable
from workbench.core.errors import Error, positive_number, unknown
from workbench.engines.registry import get_backend
from workbench.space.expressions import Expression
from workbench.space.knobs import Config, Knob
from workbench.space.rules import Rule, wanted_names
from workbench.space.space import Space
from workbench.workloads.user.calls.baseline import arguments_taken
from workbench.workloads.user.compiled import CompiledKernel
from workbench.workloads.user.elements import fields
from workbench.workloads.user.layout import Layout
from workbench.workloads.user.libraries import host_arguments
from workbench.workloads.user.makers import Makers, call_makers, names_any, required_names
from workbench.workloads.user.problem import UserProblem
from workbench.workloads.user.solver import UserSolver, plain_numbers
from workbench.workloads.user.terms import Tolerance

IDENTIFIER = r"[A-Za-z_][A-Za-z0-9_]*"


_LIVE: "weakref.WeakValueDictionary[int, Tunable]" = weakref.WeakValueDictionary()


def live_tunables() -> list["Tunable"]:
    """Those that this process still holds, newest first. A row's arguments can be found only in them."""
    return list(_LIVE.values())[::-1]


class Tunable(ABC):
    """A user's kernel or function, with its arguments, knobs and check."""

    operation: ClassVar[str] = "kernel"  # begins its problem's key, so it is permanent
    # If so, a function among the arguments is passed as it is, unless it names a knob.
    takes_functions: ClassVar[bool] = False
    # If so, it has results besides its arguments, whose names are known only once it has run.
    may_return: ClassVar[bool] = False
    problem_type: ClassVar[type[UserProblem]] = UserProblem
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
        baseline: Any = None,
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
        self.baseline = baseline
        _LIVE[id(self)] = self
        for what, function in (("verify", verify), ("baseline", baseline)):
            if function is not None and not callable(function):
                raise Error(f"{what} must be a function of the arguments, not {type(function).__name__}.")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}: knobs {[knob.id for knob in self.knobs]}>"

    @abstractmethod
    def read(self) -> tuple[UserProblem, UserSolver]:
        """Itself as its code and arrays are now. It is called again for each sweep and plan."""

    @abstractmethod
    def source_text(self) -> str:
        """Its code as it is now, for people to read."""

    @abstractmethod
    def config_code(self, config: Config) -> str:
        """A config as text to paste into the user's own program."""

    def snapshot(self, *, evaluate_expect: bool = True) -> tuple[UserProblem, Any]:
        """As `read`, with the results of an `expect` function, which may be slow."""
        problem, solver = self.read()
        return problem.evaluated(self.expect) if evaluate_expect else problem, solver

    def compile(self, config: Mapping[str, Any] | None = None, arch: str = "sm_90") -> CompiledKernel:
        """Needs no GPU. Knobs that `config` leaves out take their values in the default config."""
        problem, solver = self.read()
        backend, knobs = get_backend(solver.engine), {knob.id: knob for knob in self.knobs}
        device = backend.compiler.retargeted(backend.compile_target(), arch)
        given = named("config", {} if config is None else config)
        for id in given.keys() - knobs:
            raise unknown("knob", id, knobs)
        if knobs.keys() - given:
            usual = {id: given[id] if given.get(id) in k.choices else k.default for id, k in knobs.items()}
            given = {**solver.space(problem, device).nearest(usual), **given}
        if not (kernels := solver.solution(problem, device, given).compiled_ahead):
            raise Error(f"{self.name} has no source to compile.")
        return CompiledKernel(kernels, device)

    def bound_arguments(self) -> tuple[dict[str, Any], dict[str, Layout]]:
        """The arguments with each array's values in NumPy, and the arrays' layouts.

        Those that follow a knob are the first config's.
        """
        if not (makers := self.makers):
            return host_arguments(self.args)
        numbers = plain_numbers(self.args)
        return host_arguments(self.args | call_makers(makers, numbers | self._first_config(numbers)))

    @property
    def makers(self) -> dict[str, Any]:
        """The arguments that are functions, to be called for each config."""
        ids = [knob.id for knob in self.knobs]
        return {
            name: value
            for name, value in self.args.items()
            if callable(value) and names_any(value, ids if self.takes_functions else required_names(value))
        }

    def files(self) -> list[Path]:
        """The files that each sweep reads its code from."""
        return []

    def readable_names(self, arguments: Mapping[str, Any]) -> list[str]:
        """The knobs and numbers that expressions may read. A restriction that reads another is refused."""
        for knob in self.knobs:
            if knob.id in arguments:
                raise Error(f"{knob.id!r} is both a knob and an argument, so rename one.")
        names = [*(knob.id for knob in self.knobs), *plain_numbers(arguments)]
        fixed = [name for name in names if name not in self.makers]
        for rule in self.where:
            rule.names(fixed)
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
        """`arguments` and `layouts` are as `bound_arguments` gives them. No `expect` function is called."""
        writable = tuple(
            each
            for each in arguments
            if each in layouts and each not in read_only and not layouts[each].overlaps_itself
        )
        for output in self.outputs:
            if output not in writable:
                what = f"array that the {self.operation} can write"
                raise Error(f"In outputs: {unknown(what, output, writable)}")
        if self.baseline:
            arguments_taken(self.baseline, [*constants, *arguments])
        for what in () if self.may_return else ("rtol", "atol"):
            _check_tolerance_names(what, getattr(self, what), {each: layouts[each] for each in writable})
        made = self.makers
        numbers = plain_numbers({each: v for each, v in arguments.items() if each not in made})
        is_per_config = self._expect_follows_knobs([*constants, *arguments])
        first = self._first_config(numbers) if made or is_per_config or self.verify else {}
        makers = None
        if made or is_per_config:
            functions = {each: Portable(maker, f"the argument {each!r}") for each, maker in made.items()}
            expect = Portable(self.expect, "expect") if is_per_config else None
            makers = Makers(functions, expect, plain_numbers(self.args), first)
        verified = self._verified([*constants, *arguments, *first], writable)
        problem = self.problem_type(
            operation=self.operation,
            name=name,
            arguments=arguments,
            layouts=layouts,
            constants=constants,
            checked=self._results(writable, verified),
            poisoned=self.outputs,
            writable=writable,
            expected=None,
            has_expect=self.expect is not None,
            rtol=self.rtol,
            atol=self.atol,
            flops=_count("flops", self.flops, numbers),
            nbytes=_count("bytes", self.bytes, numbers),
            verify=Portable(self.verify, "verify") if self.verify else None,
            verified=verified,
            makers=makers,
            first_config=first,
            twins=_twins({each: self.args.get(each) for each in layouts if each not in made}, writable),
        )
        problem = problem if callable(self.expect) else problem.evaluated(self.expect)
        if not writable and not self.may_return:
            raise Error(f"{name} writes no array, so no config of it could be checked.")
        if not problem.checked and not self.may_return:
            raise Error(
                f"No result of {name} would be checked. "
                f"Name one of {list(writable)} in outputs, expect or verify."
            )
        return problem

    def _first_config(self, numbers: Mapping[str, Any]) -> Config:
        space = Space(self.knobs, self.where, numbers)
        return space.nearest({knob.id: knob.default for knob in self.knobs})

    def _expect_follows_knobs(self, known: list[str]) -> bool:
        if not callable(self.expect):
            return False
        if names_any(self.expect, [knob.id for knob in self.knobs]):
            return True
        wanted = wanted_names(self.expect, known)
        return any(name in self.makers for name in (known if wanted is None else wanted))

    def _verified(self, known: list[str], writable: tuple[str, ...]) -> tuple[str, ...]:
        if self.verify is None:
            return ()
        wanted = wanted_names(self.verify, known)
        verified = tuple(name for name in writable if wanted is None or name in wanted)
        if self.expect is None and (missed := [name for name in self.outputs if name not in verified]):
            raise Error(f"The output {missed[0]!r} would go unchecked: verify does not name it.")
        return verified

    def _results(self, writable: tuple[str, ...], verified: tuple[str, ...]) -> tuple[str, ...]:
        """The arrays that are checked, as far as that is known before `expect` is evaluated."""
        if self.expect is not None:
            return writable
        if self.verify:
            return verified
        # An array that differs from config to config is most likely a workspace.
        return tuple(name for name in writable if name not in self.makers or name in self.outputs)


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


def _twins(arrays: Mapping[str, Any], writable: Collection[str]) -> tuple[tuple[str, str], ...]:
    return tuple(
        (one, other)
        for one, other in itertools.combinations(arrays, 2)
        if arrays[one] is arrays[other] is not None and (one in writable or other in writable)
    )


def _tolerance(what: str, value: Any) -> Tolerance:
    def checked(label: str, number: Any) -> float:
        return 0.0 if np.isscalar(number) and number == 0 else positive_number(label, number)

    if not isinstance(value, Mapping):
        return None if value is None else checked(what, value)
    given = {
        str(name): checked(f"{what}[{name!r}]", each) for name, each in value.items() if each is not None
    }
    return dict(sorted(given.items())) or None


def _check_tolerance_names(what: str, tolerance: Tolerance, layouts: Mapping[str, Layout]) -> None:
    known = dict.fromkeys(
        ".".join([name, *path[:depth]])
        for name, layout in layouts.items()
        for path, _ in fields(layout.dtype)
        for depth in range(len(path) + 1)
    )
    for name in tolerance if isinstance(tolerance, Mapping) else ():
        if name not in known:
            raise Error(f"In {what}: {unknown('output', name, known)}")


def _count(what: str, value: Any, numbers: dict[str, Any]) -> float | None:
    if isinstance(value, str):
        expression = Expression(value)
        expression.require_names(numbers)
        value = expression.value(numbers)
    return None if value is None else positive_number(what, value)
