"""A function as a solver: a config is the keyword arguments of a call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from workbench.core.callables.portable import Portable
from workbench.core.errors import Unsupported
from workbench.engines.base import Engine
from workbench.engines.device import Device
from workbench.engines.sources import PYTHON, Binary, KernelSource
from workbench.solvers.base import Solution
from workbench.solvers.implementation import Invocation, InvokeParams
from workbench.space.knobs import Config, KnobValue
from workbench.workloads.function.knobs import decoded
from workbench.workloads.function.problem import FunctionProblem
from workbench.workloads.user.calls.call import Call
from workbench.workloads.user.calls.views import is_host
from workbench.workloads.user.solver import UserSolver


@dataclass(frozen=True, eq=False)
class FunctionSolver(UserSolver):
    function: Portable
    source: KernelSource
    # For each labelled knob, the object that each label stands for.
    objects: Mapping[str, Mapping[KnobValue, Portable]]
    torch_settings: Mapping[str, Any]

    def __getstate__(self) -> dict[str, Any]:
        """The measuring process is told which config to run, and these may hold what pickle refuses."""
        return vars(self) | {"knobs": (), "rules": ()}

    def compiler_name(self, device: Device) -> str:
        """None of ours runs. The versions of its libraries are in the function's fingerprint."""
        return PYTHON

    def keywords(self, config: Config) -> dict[str, Any]:
        return {id: v.load() if id in self.objects else v for id, v in decoded(config, self.objects).items()}

    def solution(self, problem: Any, device: Device, config: Config) -> Solution:
        problem = problem.for_config(config)
        # Editing a function that is a knob's value measures only the configs that have it.
        chosen = [objects[config[id]].fingerprint for id, objects in self.objects.items()]
        identity = repr((problem.terms.identity({}), chosen, self.torch_settings, problem.differentiated))
        return FunctionCall(
            [self.source],
            _no_invoker,
            identity=identity,
            macros=config,
            solver=self,
            problem=problem,
            config=config,
        )


@dataclass(frozen=True, kw_only=True)
class FunctionCall(Solution):
    solver: FunctionSolver = field(repr=False)
    problem: FunctionProblem
    config: Config

    compiles_when_called = True

    def bind(self, engine: Engine, binaries: Sequence[Binary], params: InvokeParams) -> Invocation:
        problem, solver = self.problem, self.solver
        pointers = zip(problem.arrays, params.inputs, strict=True)
        call = Call(
            solver.function.load(),
            engine,
            {name: (pointer, problem.layouts[name]) for name, pointer in pointers},
            problem.scalars | solver.keywords(self.config),
            settings=solver.torch_settings,
            is_host_work=is_host(engine),
            held=problem.held,
            differentiated=problem.differentiated,
            result_sizes=[values.nbytes for values in problem.expected_returns.values()],
        )
        return call.invocation()


def _no_invoker(kernels: Sequence[Any]) -> NoReturn:
    raise Unsupported("A function has no kernels of ours to launch. Its plan calls it directly.")
