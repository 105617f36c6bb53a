"""`baseline=`: the user's own yardstick, which is checked and timed beside their configs."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench.core.callables.portable import Portable
from workbench.core.errors import Error, Unsupported, unknown
from workbench.engines.base import Engine
from workbench.engines.sources import Binary
from workbench.solvers.baselines.labels import ON_THE_HOST, USER_BASELINE
from workbench.solvers.implementation import BaselineImplementation, Invocation, InvokeParams, Race
from workbench.space.rules import describe_function, wanted_names
from workbench.workloads.bench import Overrun, Raised, Wrong
from workbench.workloads.user.calls.call import Call
from workbench.workloads.user.calls.views import is_host
from workbench.workloads.user.layout import Layout
from workbench.workloads.user.libraries import as_given
from workbench.workloads.user.makers import required_names
from workbench.workloads.user.problem import UserProblem

_ARRAYS = {"numpy": "NumPy arrays", "torch": "PyTorch tensors", "cupy": "CuPy arrays"}


def arguments_taken(baseline: Callable[..., Any], known: Collection[str]) -> list[str]:
    wanted = wanted_names(baseline, known)
    if wanted is None:
        stray = unknown("argument", required_names(baseline)[0], known)
        raise Error(f"In baseline, {describe_function(baseline)}: {stray}")
    return wanted


@dataclass(frozen=True)
class UserBaseline(BaselineImplementation):
    """It gets the arrays of the library that it is written for, and the default config's arguments."""

    problem: UserProblem
    function: Portable
    settings: Mapping[str, Any]  # PyTorch's
    library: str | None = None  # known once it has been selected

    compiles_when_called = True

    @property
    def id(self) -> str:
        return USER_BASELINE

    @property
    def fingerprint_parts(self) -> tuple[Any, ...]:
        return self.function.fingerprint, self.problem.terms.identity({}), repr(self.settings)

    def select(self, engine: Engine, params: InvokeParams, race: Race) -> "UserBaseline":
        """Takes the first library with which it passes. If none does, the likeliest one's failure stands."""
        failures = []
        for library in self._libraries(engine):
            chosen = replace(self, library=library)
            try:
                race([[chosen.bind(engine, (), params)]])
            except Overrun:
                raise
            except (Raised, Wrong, Unsupported) as failure:
                failure.args = (f"Given {_ARRAYS[library]}: {failure}",)
                failures.append(failure)
            else:
                return chosen
        raise next((each for each in failures if not isinstance(each, Unsupported)), failures[0])

    def bind(self, engine: Engine, binaries: Sequence[Binary], params: InvokeParams) -> Invocation:
        assert self.library
        problem, function = self.problem.for_config({}), self.function.load()
        plain = {**problem.constants, **problem.scalars}
        wanted = arguments_taken(function, [*plain, *problem.layouts])
        is_host_work = is_host(engine) or self.library == "numpy"
        arrays = {
            name: (pointer, replace(problem.layouts[name], library=self.library, is_on_host=is_host_work))
            for name, pointer in zip(problem.arrays, params.inputs, strict=True)
            if name in wanted
        }
        others = {name: self._adapted(plain[name], is_host_work) for name in wanted if name in plain}
        try:
            call = Call(
                function,
                engine,
                arrays,
                others,
                settings=self.settings,
                is_host_work=is_host_work,
                held=problem.held,
            )
        except (AttributeError, TypeError, ValueError, RuntimeError) as error:  # as for structs
            raise Unsupported(f"Its arguments cannot be passed in that form: {error}") from None
        place = f" {ON_THE_HOST}" * (is_host_work and not is_host(engine))
        return call.invocation(baseline_call=f"{_ARRAYS[self.library]}{place}")

    def _libraries(self, engine: Engine) -> list[str]:
        """The likeliest first: those that its code names, and then those of the user's arrays."""
        possible = ["torch", "numpy"] if is_host(engine) else ["torch", "cupy", "numpy"]
        given = {layout.library for layout in self.problem.layouts.values()}
        named = self.function.libraries & set(possible)
        if not named and not is_host(engine):  # `a @ b` should run where the configs do
            return sorted(possible, key=lambda each: (each == "numpy", each not in given))
        # Code for any library may mention NumPy, so that comes after the others.
        likely = [each for each in possible if each in {*named, *given, "numpy"}]
        return sorted(likely, key=lambda each: each not in named)

    def _adapted(self, value: Any, is_host_work: bool) -> Any:
        """Constants are arrays too. A NumPy number would try to turn a tensor into a NumPy array."""
        if self.library == "numpy" or not isinstance(value, np.ndarray | np.generic) or value.dtype.names:
            return value
        if isinstance(value, np.generic):
            return value.item() if self.library == "torch" else value
        layout = replace(Layout.dense(value), library=str(self.library), is_on_host=is_host_work)
        return as_given(layout.stored(value).copy(), layout)
