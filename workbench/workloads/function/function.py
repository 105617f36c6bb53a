"""`wb.Function`: what a user says about their own Python function, checked."""

import copy
import functools
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.core.callables.portable import Portable
from workbench.core.callables.redefined import Definition
from workbench.core.errors import Error
from workbench.engines.registry import BACKENDS
from workbench.space.knobs import Config, Knob
from workbench.workloads.function.knobs import decoded, decoding, function_knob, is_literal, objects_of
from workbench.workloads.function.problem import FunctionProblem
from workbench.workloads.function.solver import FunctionSolver
from workbench.workloads.function.source import recorded_source
from workbench.workloads.user.calls import torch_settings
from workbench.workloads.user.layout import Layout
from workbench.workloads.user.libraries import is_array, is_sparse, library_of
from workbench.workloads.user.makers import names_any, required_names
from workbench.workloads.user.terms import Tolerance
from workbench.workloads.user.tunable import Tunable, listed, named

_LONGEST_LITERAL = 80  # a longer argument is not spelled out in the problem's key


class Function(Tunable):
    """A Python callable to tune, as `f(**args, **config)`. docs/functions.md describes every option.

    Its code and all that it reads are taken afresh for each sweep and plan, so an edit is always measured.
    """

    operation = "function"
    problem_type = FunctionProblem
    takes_functions = may_return = True

    def __init__(
        self,
        f: Callable[..., Any],
        args: Mapping[str, Any] | None = None,
        *,
        knobs: Mapping[str, Any] | None = None,
        expect: Any = None,
        where: Any = (),
        outputs: str | Iterable[str] = (),
        rtol: Tolerance = None,
        atol: Tolerance = None,
        verify: Any = None,
        baseline: Any = None,
        name: str | None = None,
        flops: Any = None,
        bytes: Any = None,
    ) -> None:
        if not callable(f):
            raise Error(
                f"wb.Function takes a function, not {type(f).__name__}. For C or CUDA, use wb.Kernel."
            )
        if name is not None and not (isinstance(name, str) and name.isidentifier()):
            raise Error(f"name must be an identifier, not {name!r}.")
        self.function, self.name = f, name or _name_of(f)
        self._definition = Definition(f, f)
        args = named("args", {} if args is None else args)
        own = [function_knob(id, values) for id, values in named("knobs", knobs or {}).items()]
        ids, decode = [knob.id for knob in own], functools.partial(decoding, knobs=own, known=args)
        super().__init__(
            args={each: decode(value) if names_any(value, ids) else value for each, value in args.items()},
            expect=decode(expect) if names_any(expect, ids) else expect,
            outputs=outputs,
            rtol=rtol,
            atol=atol,
            verify=decode(verify),
            baseline=baseline,
            where=[*map(decode, listed(where))],
            flops=flops,
            bytes=bytes,
        )
        self.knobs: tuple[Knob, ...] = tuple(own)
        self.read()

    def read(self) -> tuple[FunctionProblem, FunctionSolver]:
        self._definition.warn_if_replaced("wb.Function")
        for name, value in self.args.items():
            if (
                is_array(value)
                and not isinstance(value, np.ndarray)
                and library_of(value) not in ("torch", "cupy")
            ):
                raise Error(f"{name!r} must be a NumPy, PyTorch or CuPy array, not {type(value).__name__}.")
        arguments, layouts = self.bound_arguments()
        self.readable_names(arguments)
        self._check_signature()
        objects = {
            name: Portable(value, f"the argument {name!r}")
            for name, value in arguments.items()
            if name not in layouts and not (is_literal(value) and len(repr(value)) <= _LONGEST_LITERAL)
        }
        problem = self.problem(self.name, arguments, layouts)
        assert isinstance(problem, FunctionProblem)
        differentiated = tuple(name for name in layouts if getattr(self.args[name], "requires_grad", False))
        fixed = {name: each for name, each in objects.items() if name not in problem.made}
        problem = replace(problem, objects=fixed, differentiated=differentiated)

        function = Portable(self.function, self.name)
        choices = {
            id: {label: Portable(value, f"the knob {id!r}") for label, value in values.items()}
            for id, values in objects_of(self.knobs).items()
        }
        reached = [
            function,
            *objects.values(),
            *(each for knob in choices.values() for each in knob.values()),
        ]
        is_on_host = all(layout.is_on_host for layout in layouts.values())
        engine = _engine_for(is_on_host and not any(each.holds_gpu_arrays for each in reached))
        libraries = {layout.library for layout in layouts.values()}.union(
            *(each.libraries for each in reached)
        )
        settings = torch_settings.read() if "torch" in libraries else {}
        source = recorded_source(self.name, function)
        solver = FunctionSolver(
            self.name, engine, self.knobs, self.where, function, source, choices, settings
        )
        return problem, solver

    def source_text(self) -> str:
        return recorded_source(self.name, Portable(self.function, self.name)).text

    def config_code(self, config: Config) -> str:
        values = decoded({knob.id: config[knob.id] for knob in self.knobs}, objects_of(self.knobs))
        spelt = (f"{id}={repr(v) if is_literal(v) else config[id]}" for id, v in values.items())
        return f"{self.name}({', '.join([*(f'{name}={name}' for name in self.args), *spelt])})"

    def bound_arguments(self) -> tuple[dict[str, Any], dict[str, Layout]]:
        """A sparse tensor has no layout to copy, so it is passed as any other object is."""
        sparse = {name: value for name, value in self.args.items() if is_sparse(value)}
        dense = copy.copy(self)
        dense.args = self.args | dict.fromkeys(sparse)
        arguments, layouts = Tunable.bound_arguments(dense)
        return arguments | sparse, layouts

    def _verified(self, known: list[str], writable: tuple[str, ...]) -> tuple[str, ...]:
        """Any other name that `verify` takes is for a result that is returned."""
        return super()._verified([*known, *required_names(self.verify)], writable)

    def _check_signature(self) -> None:
        given: Collection[str] = [*self.args, *(knob.id for knob in self.knobs)]
        with suppress(ValueError):  # a built-in may not say what it takes
            signature = inspect.signature(self.function, follow_wrapped=False)
            try:
                signature.bind(**dict.fromkeys(given))
            except TypeError as error:
                raise Error(
                    f"{self.name}{signature} cannot be called with {list(given)} by name: {error}."
                ) from None


def _name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def _engine_for(is_on_host: bool) -> str:
    return next(name for name, each in BACKENDS.items() if each.hardware.shares_host_memory == is_on_host)
