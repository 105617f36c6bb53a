"""A Backend and its parts: a Compiler, an Engine that runs plans, and a Meter that checks and times trials.

The compile process imports this module, so NumPy appears only in annotations.
"""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

from workbench.core.errors import Error, LimitError
from workbench.engines.device import Device
from workbench.engines.sources import Binary, KernelSource
from workbench.engines.traits import Hardware, Language, Scale, Timing
from workbench.engines.waiting import DEFAULT_BUSY_WAIT_US

if TYPE_CHECKING:
    import numpy as np

# A kernel with all its arguments. On CUDA a call only enqueues it; on the CPU it returns when done.
Launch = Callable[[], object]
# The joules that a device has used since some fixed moment. Any thread may call it.
EnergyCounter = Callable[[], float]
# Turns a source, compiled for an architecture, into text such as PTX.
Listing = Callable[[KernelSource, str], str]
# An int is a pointer, a NumPy scalar is itself, and bytes are a struct (by value on CUDA, by pointer in C).
KernelArgument: TypeAlias = "int | np.generic | bytes"

# Every byte of an output is set to this before a check. In each float type it is a NaN that no arithmetic
# makes.
POISON = 0xFF
# One of the reasons that `Meter.conditions` gives in the `throttle` column.
POWER_CAP = "power cap"


class Backend(ABC):
    """All that differs between kinds of device. Callers ask it, and never compare its name."""

    name: str  # stored in every row's `engine` column, so it is permanent
    hardware: Hardware
    language: Language
    compiler: Compiler
    timing: Timing
    scale: Scale
    meter_modules: tuple[str, ...] = ()  # what `open_meter` imports, if that may be done before a fork
    has_nsight_counters = False  # whether Nsight Compute can profile its kernels

    @abstractmethod
    def find_device(self, index: int) -> Device:
        """Raises an Error that says what is missing, if the device cannot be used."""

    @abstractmethod
    def open_engine(self, device: Device) -> Engine: ...

    @abstractmethod
    def open_meter(self, device: Device) -> Meter: ...

    def energy_counter(self, device: Device) -> EnergyCounter:
        """Raises an Error that names the device, if it has none."""
        raise no_energy_meter(device, f"the {self.name} engine reads none")

    def meter_sources(self) -> list[KernelSource]:
        """What `open_meter` compiles. A sweep builds them while its measuring process starts."""
        return []

    def why_unusable(self) -> str | None:
        try:
            self.find_device(0)
        except Error as error:
            return str(error)
        return None

    def compile_target(self) -> Device:
        """The device to check a source for. A backend that cross-compiles may return a stand-in."""
        return self.find_device(0)

    def compiler_for(self, source: KernelSource) -> Compiler:
        """Its usual one, unless the source names another."""
        return self.compiler

    def worker_environment(self, device: Device) -> dict[str, str]:
        """Environment variables to add for the measuring process."""
        return {}


def no_energy_meter(device: Device, cause: str) -> Error:
    return Error(f'{device.name} has no energy meter: {cause}. objective="sustained" needs none.')


class Compiled(NamedTuple):
    code: bytes
    symbol: str
    log: str
    metadata: Mapping[str, Any] | None = None  # as JSON values: what a launch must know of the code
    ptx: str | None = None  # kept in the cache, by a compiler that cannot make it again from a stored source


class Compiler(ABC):
    # What it can show of a kernel besides the source, by name.
    listings: ClassVar[Mapping[str, Listing]] = {}
    # Flags that report at compile time what would otherwise fail only when the kernel is loaded.
    strict_flags: tuple[str, ...] = ()

    @abstractmethod
    def compile(self, source: KernelSource, arch: str) -> tuple[bytes, str, str] | Compiled:
        """Returns the binary, the entry's symbol and the log. A fault in the source is a CompileError."""

    def compile_in_place(self, source: KernelSource, arch: str) -> tuple[bytes, str, str] | Compiled:
        """As `compile`, in a process that is only for compiling, so that a crash there does no harm."""
        return self.compile(source, arch)

    def load(self) -> None:  # noqa: B027
        """Does ahead of time what would slow a process's first compile."""

    def shown_text(self, source: KernelSource) -> str:
        """The source with its config, for a person to read."""
        return source.text_with_defines

    def prepared(self, source: KernelSource, constants: Iterable[str]) -> KernelSource:
        """A user's source, with what the engine needs in order to load it."""
        return source

    def routed(
        self, samples: Sequence[KernelSource], trimmed: Callable[[], Mapping[str, str]] | None = None
    ) -> KernelSource:
        """The first of a kernel's sample configs, with the `compiler`, `dialect` and files that all need.

        `trimmed` gives the files without what the kernel does not reach.
        """
        return samples[0]

    def retargeted(self, device: Device, arch: str) -> Device:
        """The device to compile for when a user names an architecture. Some compile only for their own."""
        return device

    def header_folders(self) -> Sequence[Path]:
        """Where it finds headers that the system's C compiler does not."""
        return ()

    def stand_in(self, header: str, text: str) -> str | None:
        """A line to replace a missing header that no kernel needs. None if this text's kernels may."""
        return None

    def refuse_untrusted(self, source: KernelSource, arch: str) -> None:
        """Raises if making a listing of this source, which may be a stranger's, could run their code."""
        return None


@dataclass(frozen=True)
class Buffer:
    pointer: int
    nbytes: int
    owner: Any = None  # the memory lives as long as this does


@dataclass(frozen=True)
class CheckResult:
    outside: int  # how many elements failed
    first: int  # the memory index of the first of them
    largest_error: float


class Sampling(NamedTuple):
    """How a kernel reads a texture. The fields are the options of `wb.Texture`."""

    lanes: int
    filter: str
    address: tuple[str, ...]  # for x, y and z, as far as it has them
    normalized_coords: bool
    normalized_values: bool
    layered: bool
    linear_memory: bool


class Function(ABC):
    """A loaded kernel."""

    metadata: Mapping[str, Any] | None = None  # its binary's
    device: Device  # on a GPU, the one that it is loaded on

    @abstractmethod
    def bind(
        self,
        *arguments: KernelArgument,
        grid: Sequence[int] = (1,),
        block: Sequence[int] = (1,),
        shared: int = 0,
        stream: Any = None,
        dependent_launch: bool = False,
        starts_early: bool = False,
    ) -> Launch:
        """Prepares a launch, so that calling it costs as little as possible. C ignores the keywords.

        `dependent_launch` asks for programmatic dependent launch, on sm_90 and later. The kernel may then
        start before the previous one has ended, and must wait for its results with `griddepcontrol.wait`.
        `starts_early` is another name for it.
        """

    @abstractmethod
    def set_constant(self, name: str, values: np.ndarray) -> None:
        """Writes a `__constant__` array, or a C global."""

    def make_texture(self, values: np.ndarray, sampling: Sampling) -> Buffer:
        """On a GPU. The buffer's pointer is the handle to pass, which is valid while the buffer is kept."""
        raise NotImplementedError

    def most_clusters(self, blocks: int, threads: int, shared: int) -> int:
        """How many clusters of this many blocks a GPU can run at once."""
        raise NotImplementedError

    def resources(self) -> dict[str, Any]:
        """History columns about the kernel, as it was last bound."""
        return {}


def check_constant_fits(name: str, nbytes: int, values: np.ndarray) -> None:
    if values.nbytes > nbytes:
        raise LimitError(f"{name} holds {nbytes} bytes, and the array given for it has {values.nbytes}.")


class Engine(ABC):
    """A device that is ready for work. Call its other methods, and its functions', inside `active()`."""

    device: Device
    busy_wait_us = DEFAULT_BUSY_WAIT_US  # how long it polls for a kernel or a copy before it blocks

    def with_busy_wait(self, busy_wait_us: int) -> Engine:
        """A shallow copy that waits differently. An engine is shared, so its own setting never changes."""
        other = copy.copy(self)
        other.busy_wait_us = busy_wait_us
        return other

    @abstractmethod
    def active(self) -> AbstractContextManager[None]: ...

    @abstractmethod
    def load(self, binary: Binary) -> Function: ...

    @abstractmethod
    def allocate(self, nbytes: int) -> Buffer: ...

    @abstractmethod
    def upload(self, pointer: int, source: np.ndarray) -> None:
        """Copies a flat, contiguous array, and waits."""

    @abstractmethod
    def download(self, target: np.ndarray, pointer: int) -> None: ...

    @abstractmethod
    def run(self, launch: Launch, stream: Any) -> None:
        """Launches and waits."""

    def run_standalone(self, launch: Launch, stream: Any) -> None:
        """As `run`, from any thread and outside `active()`, at the least cost to the host."""
        with self.active():
            self.run(launch, stream)

    @abstractmethod
    def wait(self, stream: Any) -> None: ...

    def order(self, earlier: Any, later: Any) -> None:  # noqa: B027
        """Makes one stream wait for the work that is now queued on another. The host does not wait."""

    def copy(self, target: int, source: int, nbytes: int, stream: Any) -> None:
        """Queues a copy within a GPU's memory."""
        raise NotImplementedError

    def zero(self, pointer: int, nbytes: int, stream: Any) -> None:
        """Queues the clearing of a GPU's memory."""
        raise NotImplementedError

    def as_buffer(self, value: Any) -> Buffer | None:
        """A caller's raw allocation, if `value` is one from the engine's own library."""
        return None

    @abstractmethod
    def as_stream(self, stream: Any) -> Any:
        """Converts a caller's stream to the form that launches and waits take."""

    @abstractmethod
    def standalone(self, launch: Launch) -> Launch:
        """The launch, made callable from any thread and outside `active()`."""

    @abstractmethod
    def why_unreachable(self, pointer: int) -> str | None:
        """Why kernels here cannot use a caller's memory; None if they can."""

    @abstractmethod
    def elapsed_us(self, launch: Launch, stream: Any) -> float:
        """Times one launch without controlling caches or launch gaps, as a Meter does."""


class Clock(ABC):
    """Runs and times one kind of launch."""

    is_on_device = True  # or else the device's energy says nothing of the launch

    @abstractmethod
    def run(self, engine: Engine, launch: Launch) -> None:
        """Launches, and waits until all its work has ended."""

    @abstractmethod
    def time_us(self, launch: Launch, evict: Sequence[Buffer] = ()) -> float:
        """Times one launch. The buffers in `evict` are first flushed from the caches."""

    def elapsed_us(self, launch: Launch) -> float:
        """Times a long run of launches. Nothing is held back or flushed first, so the device stays busy."""
        return self.time_us(launch)

    def calibrate(self, sample: Callable[[], float]) -> None:  # noqa: B027
        """Runs before a trial's samples. `sample` restores the inputs, and calls `time_us`."""

    def repeated(self, launch: Launch, count: int) -> Launch:
        """`count` launches back to back, with the least gap between them."""

        def launch_all() -> None:
            for _ in range(count):
                launch()

        return launch_all

    @abstractmethod
    def host_cost(self, engine: Engine, launch: Launch, restore: Launch) -> dict[str, float]:
        """History columns about what one launch and wait costs the calling thread.

        `engine` is this meter's, with the busy wait to measure. `restore` runs untimed before a launch.
        """

    def columns(self) -> dict[str, Any]:
        """More history columns, from the samples that it has taken."""
        return {}


class Meter(Clock):
    """Its own clock is for launches that are bound to its stream."""

    engine: Engine
    stream: Any = None
    busy_at: float = -math.inf  # when the device last ran a sample, on the monotonic clock

    def run(self, engine: Engine, launch: Launch) -> None:
        engine.run(launch, self.stream)

    def elapsed_us(self, launch: Launch) -> float:
        return self.engine.elapsed_us(launch, self.stream)

    @abstractmethod
    def fill(self, pointer: int, byte: int, nbytes: int) -> None: ...

    @abstractmethod
    def copy(self, target: int, source: int, nbytes: int) -> None: ...

    @abstractmethod
    def fill_normal(self, pointer: int, count: int, dtype: str, seed: int, spread: float = 1.0) -> None:
        """Writes normal random values in a graph's dtype. An unsigned dtype gets their absolute values."""

    @abstractmethod
    def checksum(self, buffer: Buffer) -> int: ...

    @abstractmethod
    def compare(self, actual: int, bounds: Sequence[Buffer], dtype: np.dtype) -> CheckResult:
        """Checks each element against `bounds`: the expected, lowest and highest values.

        Poison always fails. Any other NaN passes only where the bounds are NaN, or from -inf to inf.
        """

    def call_clock(self) -> Clock:
        """A new clock for a Python function, which decides for itself where on the device its work goes."""
        return self

    def rest(self, busy_us: float) -> None:
        """Idles after a sample of this length, if the device throttles under sustained load."""

    def counting(self) -> AbstractContextManager[None]:
        """Inside it, a profiler that watches this process counts the launches."""
        return nullcontext()

    def is_at_full_speed(self) -> bool:
        """Whether the device reports its highest clocks, so that warming it up could not raise them."""
        return False

    def shed(self) -> None:
        """Returns the memory that past trials have left in pools and caches."""

    def may_idle(self) -> bool:
        """Whether this process may keep the device open between sweeps, without standing in another's way."""
        return False

    def conditions(self) -> dict[str, Any]:
        """History columns about the device's clocks just now."""
        return {}
