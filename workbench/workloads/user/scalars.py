"""The scalar arguments of a call to a user's kernel, which may differ from those that it was checked with."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from workbench.core.cautions import UncheckedWarning, warn
from workbench.core.errors import Error
from workbench.engines.device import Device
from workbench.space.knobs import Config
from workbench.workloads.user.elements import fields, kind_of
from workbench.workloads.user.problem import UserProblem
from workbench.workloads.user.solver import UserSolver, plain_numbers

_MOST_FACTORS = 4


class ScalarChecker:
    def __init__(self, problem: UserProblem, solver: UserSolver, config: Config, device: Device) -> None:
        self._problem, self._solver = problem.for_config(config), solver
        self._config, self._device = config, device
        self._usual = self._problem.scalars
        # What a function made from these was made once, for the plan.
        reads = problem.makers.reads if problem.makers else {}
        self._made_from = {read: name for name in problem.made for read in (name, *reads[name])}

    def __call__(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Takes the scalars out of a call's arguments, and gives those that differ from the kernel's."""
        problem, changed = self._problem, {}
        for name, usual in self._usual.items():
            if name in arguments:
                value = self._solver.fit_scalar(name, usual, arguments.pop(name))
                if not _is_same(value, usual):
                    changed[name] = value
        if not changed:
            return {}
        for name in changed.keys() & self._made_from.keys():
            raise Error(
                f"A call cannot change {name!r}, because the plan's {self._made_from[name]!r} was made for "
                f"{name}={self._usual[name]!s}. Sweep and plan with the new value."
            )
        space = self._solver.space(replace(problem, arguments={**problem.arguments, **changed}), self._device)
        if rule := space.broken_rule(self._config):
            raise Error(f"With these scalars, the plan's config breaks the restriction {rule}.")
        self._refuse_overruns(self._usual | changed)
        # A float is data, as an array's values are. An integer may be a size or an index.
        if unchecked := [name for name, value in changed.items() if not _is_data(value)]:
            # Without the new values, so that Python shows it once for a loop.
            made_for = ", ".join(f"{name}={self._usual[name]!s}" for name in unchecked)
            warn(
                f"This plan of {problem.name} is for {made_for}, and was never checked with other values. "
                "Sweep and plan with them.",
                UncheckedWarning,
            )
        return changed

    def _refuse_overruns(self, scalars: Mapping[str, Any]) -> None:
        for names, array, limit in self._extents:
            if (asked := math.prod(int(scalars[name]) for name in names)) > limit:
                raise Error(
                    f"{' * '.join(names)} = {asked} would run past {array!r}, which was made for {limit}. "
                    "Sweep and plan a wb.Kernel that has these values, and arrays to match."
                )

    @cached_property
    def _extents(self) -> list[tuple[tuple[str, ...], str, int]]:
        """Integers that multiply to an array's size, or else to one of its axes, are taken to mean that."""
        # A 1 is as likely to be a flag, and is a factor of anything.
        sizes = {name: v for name, v in plain_numbers(self._usual).items() if type(v) is int and v > 1}
        groups = [g for count in range(1, _MOST_FACTORS + 1) for g in itertools.combinations(sizes, count)]
        products = {group: math.prod(sizes[name] for name in group) for group in groups}
        found = []
        for name, array in self._problem.arrays.items():
            extents = {array.size} if array.size in products.values() else set(array.shape)
            found += [(group, name, product) for group, product in products.items() if product in extents]
        return found


def _is_same(value: Any, usual: Any) -> bool:
    if isinstance(value, np.generic) and isinstance(usual, np.generic):
        return value.tobytes() == usual.tobytes()
    return type(value) is type(usual) and bool(value == usual)


def _is_data(value: Any) -> bool:
    if isinstance(value, np.generic):
        return all(kind_of(field) in ("float", "complex") for _, field in fields(value.dtype))
    return isinstance(value, float | complex)
