"""What passes between a sweep and the processes that measure for it."""

import math
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from workbench.core.errors import CompileError, LimitError, Unsupported
from workbench.engines.device import Device
from workbench.engines.sources import KernelSource
from workbench.objectives.base import BY_TIME, BaseObjective
from workbench.solvers.base import Solver
from workbench.solvers.implementation import Implementation
from workbench.space.knobs import Config
from workbench.workloads.base import Workload

# The history columns that a measurement fills, `status` among them.
Outcome = dict[str, Any]

BASELINE = "the baseline"  # no solver can have this id

_LONGEST_MESSAGE = 4000
_STATUSES = {CompileError: "compile_error", LimitError: "invalid", Unsupported: "unsupported"}


class Leader:
    """The best value of any config so far. The search and the measuring thread both report to it."""

    def __init__(self) -> None:
        self._records: list[float] = []  # it is only appended to, so it needs no lock

    @property
    def value(self) -> float | None:
        return min(self._records, default=None)

    def report(self, value: float | None) -> None:
        if value is not None and value < min(self._records, default=math.inf):
            self._records.append(value)


@dataclass(frozen=True, eq=False)
class Assignment:
    """One workload, sent once to each worker. Implementations are built there, to keep jobs small."""

    workload: Workload
    builders: Mapping[str, Callable[[Device, Config], Implementation]]  # by a solver's id, or BASELINE
    is_cold: bool
    timeout: float
    objective: BaseObjective = BY_TIME
    leader: Leader = field(default_factory=Leader)
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    leaves_state: bool = True  # as a Workload's. The user's own solver or objective may do so too

    @staticmethod
    def of(
        workload: Workload,
        solvers: Iterable[Solver],
        is_cold: bool,
        timeout: float,
        objective: BaseObjective = BY_TIME,
    ) -> "Assignment":
        solvers = list(solvers)
        builders: dict[str, Any] = {
            solver.id: partial(solver.solution, workload.problem) for solver in solvers
        }
        builders[BASELINE] = lambda device, config: workload.baseline(device)
        are_ours = all(type(solver).__module__.startswith("workbench.") for solver in solvers)
        leaves_state = workload.leaves_state or not are_ours or not objective.is_measured
        return Assignment(workload, builders, is_cold, timeout, objective, leaves_state=leaves_state)

    def report(self, outcome: Outcome) -> None:
        """Tells the leader of a trial before the search sees it, if the outcome alone gives its value."""
        if self.objective.is_measured:
            self.leader.report(self.objective.value(outcome))


@dataclass(frozen=True)
class Candidate:
    """Names one of the assignment's implementations, with what a runner must know of it."""

    builder: str
    config: Config
    busy_wait_us: int
    kernels: Sequence[KernelSource]
    has_alternatives: bool
    implementation: Implementation | None = None  # if it travels
    compiles_when_called: bool = False
    launch_identity: str | None = None
    # Its row so far, for an objective that reads more than what is measured.
    columns: Mapping[str, Any] = field(default_factory=dict)

    @staticmethod
    def of(builder: str, config: Config, busy_wait_us: int, built: Implementation) -> "Candidate":
        sent = built if built.travels else None
        return Candidate(
            builder,
            config,
            busy_wait_us,
            built.compiled_ahead,
            built.has_alternatives,
            sent,
            built.compiles_when_called,
            built.launch_identity,
        )


@dataclass(frozen=True)
class Job:
    """One candidate to check and time, or several finalists to time in turns."""

    candidates: Sequence[Candidate]
    is_retiming: bool = False
    # Whether it races the assignment's leader: it is dropped early if it cannot win, and may take the lead.
    drops_losers: bool = True
    # For a kernel without `expect`: the config whose output the others must match.
    reference_config: Candidate | None = None
    may_share: bool = False  # whether the trial of a config with the same code and launches will do


@dataclass(frozen=True)
class Reply:
    """A worker's answer to one request."""

    value: Any = None
    failure: Outcome | None = None
    is_spent: bool = False  # the worker must be replaced
    is_doubtful: bool = False  # an earlier candidate may be to blame
    blames_machine: bool = False  # so the failure must not become a row


def failure(status: str, message: object) -> Outcome:
    text = str(message).encode(errors="replace").decode()
    if len(text) > _LONGEST_MESSAGE:
        text = text[:_LONGEST_MESSAGE] + f"\n... and {len(text) - _LONGEST_MESSAGE} more characters"
    return {"status": status, "message": text}


def status_of(error: BaseException) -> str | None:
    """The status of a config that was refused cleanly; None for any other error."""
    return _STATUSES.get(type(error))  # type: ignore[arg-type]
