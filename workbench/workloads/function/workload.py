"""A user's function as a Workload, and as a Program whose plan calls it directly."""

from collections.abc import Sequence

from workbench.core.callables.portable import Portable
from workbench.core.errors import Error
from workbench.engines.base import Meter
from workbench.engines.device import Device
from workbench.engines.registry import get_backend
from workbench.space.knobs import Config
from workbench.workloads.base import DirectCall
from workbench.workloads.bench import Bench
from workbench.workloads.function.bench import FunctionBench
from workbench.workloads.function.problem import FunctionProblem
from workbench.workloads.function.solver import FunctionSolver
from workbench.workloads.function.tuned import TunedFunction
from workbench.workloads.user.workload import UserProgram, UserWorkload


class FunctionWorkload(UserWorkload):
    made_by = "Function"

    problem: FunctionProblem
    solver: FunctionSolver

    def open_bench(self, meter: Meter) -> Bench:
        """Loading imports the function's libraries. That is slow, and set-up has more time than a trial."""
        self.solver.function.load()
        return FunctionBench(meter, self.problem)

    def has_been_edited(self) -> bool:
        try:
            function = self.solver.function
            return Portable(function.load(), function.what).fingerprint != function.fingerprint
        except Error:
            return True

    def _functions(self) -> list[Portable]:
        return [self.solver.function]


class FunctionProgram(UserProgram):
    workload_type = FunctionWorkload
    solver: FunctionSolver

    def choose_engine(self, asked: str | None) -> str:
        if asked not in (None, self.solver.engine):
            is_on_host = get_backend(self.solver.engine).hardware.shares_host_memory
            raise Error(
                f"{self.name}'s arrays are {'on the host' if is_on_host else 'on a GPU'}, so it runs on the "
                f"{self.solver.engine} engine, not on {asked}. Give it arrays that are where it should run."
            )
        return self.solver.engine

    def direct_call(self, configs: Sequence[Config], device: Device) -> DirectCall:
        problem = self.workloads[0].with_expected().problem  # `expect` names the results
        return TunedFunction(problem, self.solver, configs[0], self.scalar_checker(configs, device))
