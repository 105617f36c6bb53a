"""What `wb.Kernel` gives for a Triton function."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from workbench.core.callables.redefined import Definition
from workbench.core.errors import Error, unknown
from workbench.space.knobs import Config, config_of
from workbench.space.space import Space
from workbench.workloads.triton.arguments import problem_arguments
from workbench.workloads.triton.autotune import adopted_configs
from workbench.workloads.triton.configs import Configs
from workbench.workloads.triton.function import TritonFunction, option_names
from workbench.workloads.triton.solver import TritonSolver
from workbench.workloads.triton.specialise import Specialiser
from workbench.workloads.triton.stores import written_parameters
from workbench.workloads.triton.text import source_text
from workbench.workloads.triton.values import label
from workbench.workloads.user.geometry import size_parts
from workbench.workloads.user.problem import UserProblem
from workbench.workloads.user.tunable import Tunable, named

_FOR_CUDA = ("block", "shared", "constants", "strided", "flags", "include_dirs")


class TritonKernel(Tunable):
    """A Triton function to tune. docs/from-triton-autotune.md describes what it adds to a Kernel's options.

    Its helpers and globals are read again for each sweep and plan.
    """

    def __init__(
        self,
        source: Any,
        name: str | None = None,
        *,
        grid: Any = None,
        knobs: Mapping[str, Any] | Sequence[Any] | None = None,
        pre_hook: Any = None,
        **options: Any,
    ) -> None:
        if given := [option for option in _FOR_CUDA if option in options]:
            raise Error(
                f"{given[0]}= is not for Triton, which takes num_warps and its other options as knobs."
            )
        self.source, self.function = source, TritonFunction(source)
        self._definition = Definition(source, self.function.jit.fn)
        if isinstance(knobs, list | tuple):
            self.function, knobs = self.function.with_configs(knobs), None
        if name not in (None, self.function.name):
            raise Error(
                f"This Triton function is called {self.function.name}, not {name!r}. Leave the name out."
            )
        if grid is None:
            raise Error(
                'A Triton kernel needs grid=: the one that you launch it with, or "ceil_div(n, BLOCK)".'
            )
        if pre_hook is not None and not callable(pre_hook):
            raise Error(f"pre_hook must be a function of a dict of the arguments, not {pre_hook!r}.")
        super().__init__(**options)
        self.name, self.grid, self.pre_hook = self.function.name, grid, pre_hook
        self.given_knobs = named("knobs", knobs or {})
        self.warnings: list[str] = []
        self.read()

    def read(self) -> tuple[UserProblem, TritonSolver]:
        function = self.function
        self._definition.warn_if_replaced("wb.Kernel")
        self._check_names()
        adopted = adopted_configs(function, self.args) if function.autotuner else []
        self._configs = configs = Configs(self.given_knobs, adopted, self.pre_hook)
        self.knobs = configs.knobs
        stored = copy.copy(self)
        stored.args = problem_arguments(function.jit, self.args)
        arguments, layouts = stored.bound_arguments()
        stored.readable_names(arguments)
        names = [*(each.name for each in function.parameters), *arguments, *(knob.id for knob in self.knobs)]
        grid = size_parts("grid", self.grid, names)
        results = (*self.outputs, *(self.expect if isinstance(self.expect, Mapping) else ()))
        written = {*written_parameters(function.jit), *function.reset_to_zero, *results}
        problem = stored.problem(self.name, arguments, layouts, read_only=layouts.keys() - written)
        specialiser = Specialiser(
            function.jit, [*self.args.values(), *configs.all_values, *function.defaults.values()]
        )
        given = dict(self.args)
        return problem, TritonSolver(
            self.name, "cuda", self.knobs, self.where, function, specialiser, configs, given, grid
        )

    def triton_config(self, config: Any) -> Any:
        """A `triton.Config`, from a config, a row of a frame, or a sweep's result, for its winner."""
        if hasattr(config, "best"):
            if config.best.empty:
                raise Error("This sweep has no winner.")
            config = config.best.iloc[0]
        if not isinstance(config, Mapping) and not hasattr(config, "config"):
            raise Error(f"Expected a config, a trial's row or a sweep's result, not {type(config).__name__}.")
        return self._configs.triton_config(config_of(config) if "trial_id" in config else config)

    def source_text(self) -> str:
        return source_text(self.function.jit, [*self.args.values(), *self._configs.all_values])

    def config_code(self, config: Config) -> str:
        made = self.triton_config(config)
        constexprs = ", ".join(f'"{name}": {label(value)}' for name, value in made.kwargs.items())
        options = {name: value for name, value in made.all_kwargs().items() if name not in made.kwargs}
        options |= {"pre_hook": made.pre_hook} if made.pre_hook else {}
        return f"triton.Config({{{constexprs}}}{''.join(f', {k}={label(v)}' for k, v in options.items())})"

    def _first_config(self, numbers: Mapping[str, Any]) -> Config:
        return self._configs.first_in(self._configs.narrowed(Space(self.knobs, self.where, numbers)))

    def _check_names(self) -> None:
        parameters = {each.name: each for each in self.function.parameters}
        known = [*parameters, *option_names()]
        for what, names in (("args", self.args), ("knobs", self.given_knobs)):
            for name in names:
                if name not in known:
                    raise Error(f"In {what}: {unknown(f'parameter of {self.name}', name, known)}")
        for name in self.given_knobs:
            if name in parameters and parameters[name].set_by == "heuristics":
                raise Error(f"{name} cannot be a knob, because @triton.heuristics sets it.")
        for name in self.args:
            if name in self.function.autotuned_names:
                raise Error(f"@triton.autotune sets {name}. To fix its value, move it from args to knobs.")
        given = {*self.args, *self.given_knobs}
        if missing := [name for name, each in parameters.items() if each.is_required and name not in given]:
            raise Error(f"{self.name} needs {', '.join(missing)}. Give each in args or in knobs.")
