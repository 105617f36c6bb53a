"""The solver of a user's kernel or function. Its knobs are the user's own, and have no prefix."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.core.errors import Error
from workbench.engines.device import Device
from workbench.solvers.base import Solver
from workbench.space.knobs import Config, Knob
from workbench.space.rules import Rule
from workbench.space.space import Space
from workbench.workloads.user.libraries import is_array
from workbench.workloads.user.problem import UserProblem


@dataclass(frozen=True, eq=False)
class UserSolver(Solver):
    """A subclass gives `solution`, for the arguments of `problem.for_config(config)`.

    Its fingerprint must include `problem.terms.identity(...)`, because that is how a stored trial is matched
    to the terms of its check. `InvokeParams.inputs` has the first element's address for each of the
    problem's `arrays`.
    """

    id: str
    engine: str
    knobs: tuple[Knob, ...]
    rules: tuple[Rule, ...]

    def refusal(self, problem: UserProblem, device: Device) -> str | None:
        return None

    def space(self, problem: UserProblem, device: Device) -> Space:
        return Space(self.knobs, self.rules, fixed_numbers(problem))

    def settings(self, config: Config) -> dict[str, Any]:
        return {knob.id: config[knob.id] for knob in self.knobs}

    def fit_scalar(self, name: str, usual: Any, value: Any) -> Any:
        """A call's value for an argument that is no array, in the form that a launch takes."""
        if is_array(value):
            raise Error(f"{name!r} was {usual!r} when this plan was made, so it cannot be an array now.")
        return value


def fixed_numbers(problem: UserProblem) -> dict[str, Any]:
    """The numbers among its arguments that follow no knob."""
    return plain_numbers({name: v for name, v in problem.scalars.items() if name not in problem.made})


def plain_numbers(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those that expressions can read, as Python's numbers, so that `n * n` cannot overflow an int32."""
    return {
        name: value.item() if isinstance(value, np.generic) else value
        for name, value in arguments.items()
        if (not value.dtype.names if isinstance(value, np.generic) else isinstance(value, numbers.Real))
    }
