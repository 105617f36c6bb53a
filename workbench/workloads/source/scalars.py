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
from workbench.workloads.source.signature import Parameter, fit_argument
from workbench.workloads.source.solver import KernelSolver
from workbench.workloads.user.elements import fields, kind_of
from workbench.workloads.user.problem import UserProblem

_MOST_FACTORS = 4


class ScalarChecker:
    def __init__(self, problem: UserProblem, solver: KernelSolver, config: Config, device: Device) -> None:
        self._problem, self._solver, self._config, self._device = problem, solver, config, device
        self._usual = problem.scalars

    def __call__(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Takes the scalars out of a call's arguments, and gives those that differ from the kernel's."""
        problem, changed = self._problem, {}
        for name, usual in self._usual.items():
            if name in arguments:
                parameter = Parameter(name, f"{usual.dtype} {name}", False, usual.dtype, False)
                value = fit_argument(problem.name, parameter, name, arguments.pop(name))
                if value.tobytes() != usual.tobytes():
                    changed[name] = value
        if not changed:
            return {}
        space = self._solver.space(replace(problem, arguments={**problem.arguments, **changed}), self._device)
        if rule := space.broken_rule(self._config):
            raise Error(f"With these scalars, the plan's config breaks the restriction {rule}.")
        self._refuse_overruns(self._usual | changed)
        # A float is data, as an array's values are. An integer may be a size or an index.
        if unchecked := [name for name, value in changed.items() if _has_integers(value.dtype)]:
            # Without the new values, so that Python shows it once for a loop.
            made_for = ", ".join(f"{name}={self._usual[name]!s}" for name in unchecked)
            warn(
                f"This plan of {problem.name} is for {made_for}, and was never checked with other values. "
                "Sweep and plan a wb.Kernel that has them.",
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
        sizes = {name: int(v) for name, v in self._usual.items() if v.dtype.kind in "iu" and int(v) > 1}
        groups = [g for count in range(1, _MOST_FACTORS + 1) for g in itertools.combinations(sizes, count)]
        products = {group: math.prod(sizes[name] for name in group) for group in groups}
        found = []
        for name, array in self._problem.arrays.items():
            extents = {array.size} if array.size in products.values() else set(array.shape)
            found += [(group, name, product) for group, product in products.items() if product in extents]
        return found


def _has_integers(dtype: np.dtype) -> bool:
    return any(kind_of(field) not in ("float", "complex") for _, field in fields(dtype))
