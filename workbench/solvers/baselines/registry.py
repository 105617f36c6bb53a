"""Vendor libraries, run on the same buffers as our kernels. They are timed and checked, never planned."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from workbench.core.registry import Registry
from workbench.engines.base import Engine
from workbench.engines.device import Device
from workbench.engines.sources import Binary
from workbench.graph.problem import Problem
from workbench.solvers.base import InvokeParams
from workbench.solvers.baselines.call import Baseline, LibraryCall
from workbench.solvers.baselines.with_numpy import NUMPY_BASELINES
from workbench.solvers.baselines.with_pytorch import PYTORCH_BASELINES
from workbench.solvers.implementation import BaselineImplementation, Invocation, Race

# Part of a baseline's fingerprint. In the first version, only one of a library's calls was tried.
_VERSION = 2

BASELINES: Registry[tuple[str, str], Baseline] = Registry(
    "baseline for the operation {} on the {} engine",
    {(operation, "cpu"): baseline for operation, baseline in NUMPY_BASELINES.items()}
    | {(operation, "cuda"): baseline for operation, baseline in PYTORCH_BASELINES.items()},
)


def baseline_id(problem: Problem, device: Device, has_single_call: bool = True) -> str:
    """Whether one call of the library does the whole job is known only once its calls have been tried.

    A missing baseline has an id too, for the `unsupported` row that `library_calls` causes.
    """
    baseline = BASELINES.get((problem.operation, device.engine))
    return baseline.id(problem, has_single_call) if baseline else "no_baseline"


def library_calls(problem: Problem, device: Device, params: InvokeParams) -> Iterable[list[LibraryCall]]:
    """The baseline's tiers of calls. The inputs must already hold their values."""
    return BASELINES[problem.operation, device.engine].tiers(problem, device, params)


@dataclass(frozen=True)
class LibraryBaseline(BaselineImplementation):
    """A library's fastest right call for a problem."""

    problem: Problem
    device: Device
    selected: Invocation | None = None

    is_fused = False

    @property
    def id(self) -> str:
        return baseline_id(self.problem, self.device)

    @property
    def fingerprint_parts(self) -> tuple[Any, ...]:
        baseline = BASELINES.get((self.problem.operation, self.device.engine))
        return (_VERSION, *(baseline.added_calls(self.problem) if baseline else ()))

    def select(self, engine: Engine, params: InvokeParams, race: Race) -> "LibraryBaseline":
        calls: dict[Invocation, LibraryCall] = {}

        def enter(call: LibraryCall) -> Invocation:
            invocation = Invocation(call.launch, publish=call.publish, prepared=call.prepared)
            calls[invocation] = call
            return invocation

        passed = race([*map(enter, tier)] for tier in library_calls(self.problem, engine.device, params))
        id = baseline_id(self.problem, self.device, any(calls[each].is_single for each in passed))
        columns = {"solver": id, "baseline_call": calls[passed[0]].name}
        return replace(self, selected=replace(passed[0], columns=columns))

    def bind(self, engine: Engine, binaries: Sequence[Binary], params: InvokeParams) -> Invocation:
        """A library's calls are bound as they are made, so `params` must be those that `select` had."""
        assert self.selected
        return self.selected
