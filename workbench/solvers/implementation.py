"""An Implementation is whatever a trial can check and time: a solver's solution, or a library's baseline."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, ClassVar

from workbench.core.files import digest
from workbench.engines.base import Buffer, Clock, Engine, Function, Launch, Meter
from workbench.engines.sources import Binary, KernelSource


@dataclass(frozen=True)
class InvokeParams:
    """All that may change from call to call. Buffers are pointers, in the order of the problem's tensors."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...] = ()
    workspace: int = 0
    stream: Any = None
    fp16_alt: bool = False
    scalars: Mapping[str, Any] = field(default_factory=dict)  # a user's kernel only
    prepacked: int = 0  # where the invoker's `prepack` leaves the constants
    # The launch before is a kernel of the same plan. A first kernel that calls `pdl_wait` before it touches
    # memory may pass this to `Function.bind`, and so start while that one drains.
    dependent_launch: bool = False
    # The positions of the inputs that no step of the plan writes, which it may read even before `pdl_wait`.
    ready_inputs: tuple[int, ...] = ()
    actual_size: int | None = None  # of the problem's `varying_axis`, from 1 up; None is its capacity


@dataclass(frozen=True, eq=False)
class Invocation:
    """An implementation, bound to one call's parameters. Only `launch` is timed."""

    launch: Launch
    prepack: Sequence[Launch] = ()  # run once, before the first launch
    # Copies a result that is kept elsewhere into the output buffer. It gives what a function returned.
    publish: Launch = lambda: None
    prepared: Sequence[Buffer] = ()  # memory that it reads in place of an input
    functions: Sequence[Function] = ()  # the loaded kernels, whose resources the row reports
    columns: dict[str, Any] = field(default_factory=dict)  # more facts for the row
    clock: Callable[[Meter], Clock] = lambda meter: meter
    reset: Launch = lambda: None  # restores, before each launch, what it keeps outside the bench's buffers
    # Entered for the launch that is checked, which must find no earlier result in new memory.
    checking: Callable[[Meter], AbstractContextManager[Any]] = nullcontext
    owner: Any = None  # keeps alive what the launch refers to by a handle, such as a texture


# Takes tiers of invocations. It returns those that pass the check in the first tier where any does,
# with the fastest first.
Race = Callable[[Iterable[Sequence[Invocation]]], Sequence[Invocation]]


class Implementation(ABC):
    kernels: Sequence[KernelSource]  # compiled ahead, on every core, and then given to `bind`
    workspace_size: int
    prepacked_size: int
    # All but its binaries that decides its time and verdict. If set, configs alike in both share a trial.
    launch_identity: str | None = None
    # False if it may round between the steps of a problem, which the check must then allow for.
    is_fused: ClassVar[bool] = True
    # Whether `select` must be called before `bind`. It may take seconds, so it is outside a trial's limit.
    has_alternatives: ClassVar[bool] = False
    # Whether it is the user's Python, whose first calls may compile. They have a time limit of their own.
    compiles_when_called: ClassVar[bool] = False
    # Whether it is pickled and sent with its job. Otherwise the measuring process asks the solver again.
    travels: ClassVar[bool] = False

    @property
    def compiled_ahead(self) -> Sequence[KernelSource]:
        return () if self.compiles_when_called else self.kernels

    @property
    @abstractmethod
    def fingerprint_parts(self) -> tuple[Any, ...]:
        """All that decides its time and verdict, as JSON values. Stored rows depend on their spelling."""

    @abstractmethod
    def bind(self, engine: Engine, binaries: Sequence[Binary], params: InvokeParams) -> Invocation:
        """Launches nothing. `binaries` are its compiled `kernels`, in order."""

    def select(self, engine: Engine, params: InvokeParams, race: Race) -> "Implementation":
        """The fastest of its alternatives on these buffers, whose inputs must hold their values."""
        return self


class BaselineImplementation(Implementation):
    """One that is timed beside the configs, and never chosen for a plan."""

    kernels = ()
    workspace_size = prepacked_size = 0
    has_alternatives = True

    @property
    @abstractmethod
    def id(self) -> str:
        """The `solver` of its rows."""


def fingerprint(columns: Mapping[str, Any], given_busy_wait_us: int | None, *parts: Any) -> str:
    """`parts` are a baseline's id, or a solver's id and config, and then the `fingerprint_parts`."""
    context = [columns[name] for name in ("problem", "device", "arch", "compiler", "timing_method")]
    return digest(json.dumps([*context, given_busy_wait_us, *parts]))


def sources_object(kernels: Sequence[KernelSource]) -> str:
    """What `source_hash` names. Knobs are not in it, so all the configs of a solver share one."""
    return json.dumps([kernel.files for kernel in kernels], sort_keys=True)


def build_record(kernels: Sequence[KernelSource]) -> str:
    return json.dumps([kernel.recipe for kernel in kernels], sort_keys=True)
