"""A function with its config chosen, as a plan calls it in the user's own process."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from workbench.core.errors import Error, unknown
from workbench.space.knobs import Config
from workbench.workloads.base import TakeScalars
from workbench.workloads.function.knobs import is_literal
from workbench.workloads.function.problem import FunctionProblem
from workbench.workloads.function.solver import FunctionSolver
from workbench.workloads.user.calls.returned import dtype_of, is_on_gpu
from workbench.workloads.user.libraries import as_given, is_array, library_of


class TunedFunction:
    """Arrays are passed as they are. One that a call leaves out is a copy of the `wb.Function`'s own."""

    def __init__(
        self, problem: FunctionProblem, solver: FunctionSolver, config: Config, check_scalars: TakeScalars
    ) -> None:
        variant = problem.with_values(config, evaluate_expect=False)
        assert isinstance(variant, FunctionProblem)
        self._problem, self._name_results, self._check_scalars = variant, problem.name_results, check_scalars
        self._function, self.keywords = solver.function.load(), solver.keywords(config)
        self._written = tuple(dict.fromkeys([*(problem.expected or ()), *problem.poisoned]))

    def __call__(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        complete = self._complete(arguments)
        results = self._name_results(self._function(**complete, **self.keywords))
        for name in results.keys() & arguments.keys() & set(self._written):
            if results[name] is not arguments[name]:  # it was returned, and the caller expects it in place
                arguments[name][...] = results[name].reshape(arguments[name].shape)
                results[name] = arguments[name]
        written = self._written if results or self._written else self._problem.writable
        return {name: complete[name] for name in written} | results

    def bind(self, arguments: Mapping[str, Any]) -> Callable[[], Any]:
        return partial(self._function, **self._complete(arguments), **self.keywords)

    def _complete(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        problem = self._problem
        for name, value in arguments.items():
            if name in self.keywords:
                raise Error(
                    f"{name!r} is a knob, which the plan sets. wb.plan(..., knobs=) takes another value."
                )
            if name not in problem.arguments:
                raise unknown("argument", name, problem.arguments)
            if name in problem.layouts:
                self._check_array(name, value)
        self._check_scalars({name: value for name, value in arguments.items() if is_literal(value)})
        own = {name: self._own(name) for name in problem.layouts if name not in arguments}
        return {**problem.scalars, **own, **arguments}

    def _own(self, name: str) -> Any:
        """A copy, since any argument may be written."""
        layout = self._problem.layouts[name]
        array = as_given(layout.stored(self._problem.arguments[name]).copy(), layout)
        return array.requires_grad_() if name in self._problem.differentiated else array

    def _check_array(self, name: str, value: Any) -> None:
        layout = self._problem.layouts[name]
        found = (library_of(value) or "numpy", not is_on_gpu(value)) if is_array(value) else None
        if found != (layout.library, layout.is_on_host):
            kind = f"a {layout.library} array {'on the host' if layout.is_on_host else 'on a GPU'}"
            raise Error(
                f"{name!r} must be {kind}, as it was when tuned, and this {type(value).__name__} is not."
            )
        if tuple(value.shape) != layout.shape:
            raise Error(f"{name!r} must have the shape {layout.shape}, and has {tuple(value.shape)}.")
        if (dtype := dtype_of(name, value)) != layout.dtype:
            raise Error(f"{name!r} must have the dtype {layout.dtype}, and has {dtype}.")
