"""A Workload is one thing to tune. A Program is what a user passes in: workloads, and their buffers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Protocol

from workbench.core.errors import Error
from workbench.engines.base import Meter
from workbench.engines.device import Device
from workbench.graph.buffers import BufferId
from workbench.solvers.base import Solver
from workbench.solvers.implementation import BaselineImplementation
from workbench.space.knobs import Config
from workbench.space.space import Space
from workbench.workloads.bench import Bench
from workbench.workloads.ports import Port

Row = dict[str, Any]  # of the history
# Removes the scalars from a call's arguments, checks them, and returns those that a launch must be given.
TakeScalars = Callable[[dict[str, Any]], dict[str, Any]]

# Marks a stored trial that would hold but for the values of its inputs.
ON_OTHER_INPUTS = "on_other_inputs"


class StoredTrials(NamedTuple):
    rows: list[Row]
    change: str | None = None  # in words, why the newest passed trial that was left out no longer holds


class Workload(ABC):
    """It is pickled and sent to the measuring process, so it holds no device memory."""

    # Whether all its configs are built from one source text, the user's own.
    has_one_source: ClassVar[bool]
    # Whether the FLOPs and bytes in its rows were given by the user, and not counted.
    states_its_work: ClassVar[bool]
    # Whether its solvers are meant to be right in every config, so that a plan may use an untried one.
    trusts_solvers: ClassVar[bool]

    made_by: ClassVar[str] = "Kernel"  # the public class from which a user remakes it, without a stored graph

    problem: Any  # what its solvers are given
    key: str  # histories find their rows by it, so it is permanent
    nbytes: int  # the memory that its buffers take
    libraries: Collection[str] = ()  # those that the user's Python will import in the measuring process
    # Whether its trials may leave something in the measuring process, as the user's Python can.
    leaves_state = True
    takes_tiles = False
    is_plain_copy = False  # whether it would change nothing if its input and output were the same memory
    has_views = False  # whether a tensor of its problem is not dense
    has_varying_size = False  # whether each call gives the actual size of an axis
    needs_fp16_alt = True  # False if the FP16_ALT mode cannot change its result
    needs_reference_config = (
        False  # it has no expected results, so its configs are checked against one another
    )

    def __str__(self) -> str:
        return self.key

    @abstractmethod
    def columns(self, reference_config: str | None = None) -> Row:
        """What a row says of the workload and its check, which may be against a reference config."""

    @abstractmethod
    def space(self, solver: Solver, device: Device) -> Space: ...

    def with_expected(self) -> "Workload":
        """Itself, with its expected results worked out. That may be slow, and only a check needs them."""
        return self

    @abstractmethod
    def open_bench(self, meter: Meter) -> Bench:
        """Its buffers on the device, with inputs to restore and the bounds that the outputs must meet."""

    def shares_bench_with(self, other: "Workload") -> bool:
        """Whether the bench of another, which leaves no state, is as good as one of its own."""
        return False

    @abstractmethod
    def baseline(self, device: Device) -> BaselineImplementation | None:
        """What a user would run without tuning."""

    def stored_trials(self, rows: Iterable[Row], device: Device) -> StoredTrials:
        """Those of its key's trials that a plan may choose by."""
        return StoredTrials(list(rows))

    def predates_a_check(self, row: Row) -> bool:
        """Whether today's checks could judge a stored trial otherwise, so that a sweep must run it again."""
        return False

    def export_warning(self, config: Config, has_trial: bool) -> str | None:
        """Why a config, which a trial may have chosen, may not be right for use outside a plan."""
        return None


class DirectCall(Protocol):
    """A program with its config chosen, if it runs without launches of ours."""

    keywords: Config  # the config, with the user's own objects as its values

    def __call__(self, arguments: Mapping[str, Any]) -> dict[str, Any]: ...

    def bind(self, arguments: Mapping[str, Any]) -> Callable[[], Any]: ...


class ProgramStep(NamedTuple):
    workload: Workload
    inputs: tuple[BufferId, ...]
    outputs: tuple[BufferId, ...]


class Program(ABC):
    name: str
    steps: Sequence[ProgramStep]  # in running order; equal problems share one Workload
    # Where the buffers that are not ports lie, at the start of a plan's workspace.
    offsets: Mapping[BufferId, int] = MappingProxyType({})
    intermediate_bytes = 0
    global_knobs: Collection[str] = ()  # the ids of those that only some programs have

    @property
    def workloads(self) -> list[Workload]:
        return list(dict.fromkeys(step.workload for step in self.steps))

    @abstractmethod
    def solvers(self) -> list[Solver]:
        """All that `solver=` may name."""

    def choose_engine(self, asked: str | None) -> str | None:
        """None leaves the choice to the machine. It is an error if the program cannot run where asked."""
        return asked

    @abstractmethod
    def ports(self) -> dict[str, Port]:
        """The arrays that a call of its plan reads and writes."""

    def ports_for(self, configs: Sequence[Config]) -> dict[str, Port]:
        """Those of a plan that has these configs, one for each step. An array's layout may follow a knob."""
        return self.ports()

    def scalar_checker(self, configs: Sequence[Config], device: Device) -> TakeScalars:
        """For a plan that has these configs, one for each step."""
        return lambda arguments: {}

    def direct_call(self, configs: Sequence[Config], device: Device) -> DirectCall | None:
        """None if a plan launches its kernels."""
        return None

    def triton_config(self, configs: Sequence[Config]) -> Any:
        """For a plan that has these configs."""
        raise Error(f"{self.name} is not a Triton kernel, so it has no triton.Config.")

    def graph_json(self) -> str | None:
        """The graph to store with its trials, if it has one."""
        return None
