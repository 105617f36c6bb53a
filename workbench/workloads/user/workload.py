"""A user's kernel or function as a Workload, and as a Program of that one step."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from workbench.core.callables.portable import Portable
from workbench.core.errors import Error
from workbench.engines.base import Meter
from workbench.engines.device import Device
from workbench.engines.registry import get_backend
from workbench.solvers.base import Solver
from workbench.space.knobs import Config, format_config
from workbench.space.space import Space
from workbench.workloads.base import Program, ProgramStep, Row, StoredTrials, TakeScalars, Workload
from workbench.workloads.bench import Bench
from workbench.workloads.ports import Port
from workbench.workloads.user.bench import UserBench
from workbench.workloads.user.calls import torch_settings
from workbench.workloads.user.calls.baseline import UserBaseline
from workbench.workloads.user.ports import port_of
from workbench.workloads.user.problem import UserProblem
from workbench.workloads.user.scalars import ScalarChecker
from workbench.workloads.user.solver import UserSolver
from workbench.workloads.user.stored_trials import UserTrials
from workbench.workloads.user.tunable import Tunable


class UserWorkload(Workload):
    has_one_source = True
    states_its_work = True
    trusts_solvers = False

    def __init__(self, subject: Tunable, problem: UserProblem, solver: UserSolver) -> None:
        self.problem: UserProblem = problem
        self.subject, self.solver = subject, solver
        self._evaluated: UserWorkload | None = None
        baseline = Portable(subject.baseline, "baseline") if subject.baseline else None
        if called := [each for each in (baseline, problem.verify, *self._functions()) if each]:
            given = {layout.library for layout in problem.layouts.values()}
            self.libraries = given.union(*(each.libraries for each in called)) & {"torch", "cupy"}
        self.leaves_state = bool(called or problem.makers)
        self._baseline = baseline and (baseline, torch_settings.read() if "torch" in self.libraries else {})
        self.key, self.needs_reference_config = problem.key, problem.needs_reference_config
        self.nbytes = sum(layout.nbytes for layout in problem.layouts.values())

    def __getstate__(self) -> dict[str, Any]:
        """The measuring process has no use for the subject, whose `expect` function may not pickle."""
        return vars(self) | {"subject": None}

    def columns(self, reference_config: str | None = None) -> Row:
        problem = self.problem
        given = {"expect": problem.has_expect, "verify": problem.verify}
        check = " and ".join(name for name, is_given in given.items() if is_given) or "first config"
        columns = problem.columns() | {"problem": self.key, "check": check, "data_hash": problem.data_hash}
        if reference_config is not None:
            columns["check_terms"] = replace(problem.terms, witness=reference_config).to_json()
        return columns

    def space(self, solver: Solver, device: Device) -> Space:
        return solver.space(self.problem, device)

    def with_expected(self) -> "UserWorkload":
        """An `expect` function is called at most once."""
        if not self.problem.has_expect or self.problem.expected is not None:
            return self
        if self._evaluated is None:
            other = copy.copy(self)
            other.subject, other.problem = self.subject, self.problem.evaluated(self.subject.expect)
            self._evaluated = other
        return self._evaluated

    def open_bench(self, meter: Meter) -> Bench:
        return UserBench(meter, self.problem)

    def shares_bench_with(self, other: Workload) -> bool:
        """Without `expect`, a bench holds the results of the last sweep's code."""
        is_alike = type(self) is type(other) and self.problem.has_expect
        return is_alike and _bench_facts(self.problem) == _bench_facts(other.problem)

    def baseline(self, device: Device) -> UserBaseline | None:
        return UserBaseline(self.problem, *self._baseline) if self._baseline else None

    def stored_trials(self, rows: Iterable[Row], device: Device) -> StoredTrials:
        trials = UserTrials(self.problem, self.solver, device, rows, lambda: self.with_expected().problem)
        return StoredTrials(trials.rows, trials.change)

    def export_warning(self, config: Config, has_trial: bool) -> str | None:
        if has_trial and not self.has_been_edited():
            return None
        return (
            f"The exported config ({format_config(config)}) has not been checked with "
            f"{self.subject.name} as it is now. Sweep it, and then plan it again."
        )

    def has_been_edited(self) -> bool:
        """Whether its code has changed since it was read, as a file's can."""
        return False

    def _functions(self) -> list[Portable]:
        """The user's Python that its configs run."""
        return []


def _bench_facts(problem: UserProblem) -> tuple[Any, ...]:
    layouts = problem.layouts, problem.writable, problem.layout_notes()
    return problem.key, problem.data_hash, problem.terms.to_json(), layouts


class UserProgram(Program):
    workload_type: ClassVar[type[UserWorkload]] = UserWorkload

    def __init__(self, subject: Tunable) -> None:
        self.name = subject.name
        self.problem, self.solver = subject.read()
        workload = self.workload_type(subject, self.problem, self.solver)
        self.steps = [ProgramStep(workload, tuple(self.problem.arrays), ())]

    def solvers(self) -> list[Solver]:
        return [self.solver]

    def choose_engine(self, asked: str | None) -> str:
        if asked not in (None, self.solver.engine):
            raise Error(f"{self.solver.id} runs on the {self.solver.engine} engine, not on {asked}.")
        return self.solver.engine

    def ports(self) -> dict[str, Port]:
        return self._ports(self.problem)

    def ports_for(self, configs: Sequence[Config]) -> dict[str, Port]:
        return self._ports(self.problem.with_values(configs[0], evaluate_expect=False))

    def scalar_checker(self, configs: Sequence[Config], device: Device) -> TakeScalars:
        return ScalarChecker(self.problem, self.solver, configs[0], device)

    def _ports(self, problem: UserProblem) -> dict[str, Port]:
        is_gpu = not get_backend(self.solver.engine).hardware.shares_host_memory
        return {name: port_of(problem, name, can_use_gpu_arrays=is_gpu) for name in problem.arrays}
