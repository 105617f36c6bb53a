"""The solver API. A solver makes a solution for a config, and the solution makes an invoker."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

from workbench.core.errors import Error, LimitError, Unsupported
from workbench.engines.base import Engine, Function, Launch
from workbench.engines.compiling import compile_all
from workbench.engines.device import Device
from workbench.engines.sources import Binary, KernelSource
from workbench.solvers.implementation import Implementation, Invocation, InvokeParams
from workbench.space.knobs import Config, Knob
from workbench.space.space import Space
from workbench.space.tiles import LoweringConfig
from workbench.space.tiling import Tiling

Binder = Callable[[InvokeParams], Sequence[Launch]]


class Invoker:
    """Launches loaded kernels. `launches` binds each of them, in order, to one call's parameters.

    `prepack` does likewise for those that run only once, on the inputs that are constant.
    """

    def __init__(self, launches: Binder, prepack: Binder = lambda params: ()) -> None:
        self.launches, self.prepack = launches, prepack

    def __call__(self, params: InvokeParams) -> None:
        self.bind(params)()

    def bind(self, params: InvokeParams) -> Launch:
        return in_sequence(self.launches(params))

    def kernel_time_us(self, engine: Engine, params: InvokeParams) -> float:
        """Runs the kernels one by one and sums their times, leaving out the gaps between them."""
        return sum(engine.elapsed_us(launch, params.stream) for launch in self.launches(params))


InvokerFactory = Callable[[Sequence[Function]], Invoker]


@dataclass(frozen=True)
class Solution(Implementation):
    kernels: Sequence[KernelSource]
    factory: InvokerFactory  # takes the kernels, loaded, in their order
    workspace_size: int = 0
    # The same problem with f16 operands multiplied as bfloat16. Sweeps leave it unbuilt.
    fp16_alt: "Solution | None" = None
    # Text for anything else that affects the time or the check. Changing it makes a sweep measure again.
    identity: str = ""
    prepacked_size: int = 0
    # For a plan's export: the grid, block and shared memory, and macros in place of `Solver.defines`.
    geometry: Mapping[str, Any] = field(default_factory=dict)
    macros: Mapping[str, Any] | None = None
    # What the factory captures. Plans share invokers by it or, if it is None, by the solver object.
    captured: Hashable = None
    launch_identity: str | None = None

    @property
    def fingerprint_parts(self) -> tuple[Any, ...]:
        return [kernel.key for kernel in self.kernels], self.identity

    @property
    def workspace_for_any_call(self) -> int:
        return max(self.workspace_size, self.fp16_alt.workspace_size if self.fp16_alt else 0)

    @property
    def all_kernels(self) -> list[KernelSource]:
        return [*self.kernels, *(self.fp16_alt.kernels if self.fp16_alt else ())]

    def bind(self, engine: Engine, binaries: Sequence[Binary], params: InvokeParams) -> Invocation:
        functions = [engine.load(binary) for binary in binaries]
        try:
            invoker = self.factory(functions)
            return Invocation(
                invoker.bind(params), invoker.prepack(params), functions=functions, owner=invoker
            )
        except Error as error:
            # Nothing has run yet: arguments that do not fit this config are a refusal, not a crash.
            raise LimitError(str(error)) if type(error) is Error else error from None

    def build(self, engine: Engine) -> Invoker:
        """Compiles and loads every kernel that any call may need."""
        functions = [engine.load(binary) for binary in compile_all(self.all_kernels, engine.device)]
        normal = self.factory(functions[: len(self.kernels)])
        if self.fp16_alt is None:
            return normal
        alternate = self.fp16_alt.factory(functions[len(self.kernels) :])
        return Invoker(
            lambda params: (alternate if params.fp16_alt else normal).launches(params), normal.prepack
        )


class Solver(ABC):
    """A stateless family of kernels. docs/solvers.md builds one."""

    id: str
    engine: str
    # Among the solvers that apply, the heuristic takes the highest.
    priority: int = 0
    # The kinds of tile configuration that select this solver.
    tile_families: tuple[str, ...] = ()
    # Whether a config gives the same bits on every call. `global.deterministic` allows only such solvers.
    is_deterministic: bool = False
    # Whether it honours each tensor's `strides` and `offset`. If not, it is given only dense problems.
    takes_views: bool = False
    # Whether it honours `InvokeParams.actual_size`. If not, it is given no problem with a `varying_axis`.
    takes_varying_sizes: bool = False
    # The knobs, by short name, that decide the workspace. None: any of them may.
    workspace_knobs: tuple[str, ...] | None = None
    # Knobs that older histories lack, each with the value that those older trials effectively used.
    gained_knobs: Mapping[str, Any] = MappingProxyType({})

    @abstractmethod
    def refusal(self, problem: Any, device: Device) -> str | None:
        """Why the solver does not apply, or None if it does."""

    @abstractmethod
    def space(self, problem: Any, device: Device) -> Space: ...

    @abstractmethod
    def solution(self, problem: Any, device: Device, config: Config) -> Solution: ...

    def compiler_name(self, device: Device) -> str:
        """The name and version of what compiles its kernels, as its rows give it."""
        return device.compiler

    def priority_for(self, problem: Any, device: Device) -> float:
        """A solver that applies may still know that another would be the better guess here."""
        return self.priority

    def guess(self, problem: Any, device: Device, space: Space) -> list[Config]:
        """Promising configs of `space`, which the user may have narrowed, best first."""
        return [space.nearest({knob.id: knob.default for knob in space.knobs})]

    def workspace_size(self, problem: Any, device: Device, config: Config) -> int:
        """The bytes that any call needs. It runs for many configs, so override it if that is slow."""
        return self.solution(problem, device, config).workspace_for_any_call

    def families_for(self, problem: Any, device: Device) -> tuple[str, ...]:
        """Those of `tile_families` that it takes for this problem."""
        return self.tile_families

    def from_tiling(self, problem: Any, tiling: Tiling) -> dict[str, int]:
        """The knobs, by short name, that a tiling sets."""
        raise Unsupported(f"The solver {self.id} takes no tile configuration.")

    def to_tiles(self, problem: Any, config: Config) -> LoweringConfig | None:
        return None

    def knob(self, name: str, values: Iterable[Any], description: str = "", **options: Any) -> Knob:
        """A knob of this solver. The options are those of `Knob.of`."""
        if not name.isidentifier():
            raise Error(f"Solver {self.id}: the knob name {name!r} is not an identifier.")
        return Knob.of(f"{self.id}.{name}", values, description, **options)

    def settings(self, config: Config) -> dict[str, Any]:
        """This solver's part of a config, by short name."""
        prefix = f"{self.id}."
        return {id.removeprefix(prefix): value for id, value in config.items() if id.startswith(prefix)}

    def defines(self, config: Config) -> dict[str, Any]:
        """The knobs as a kernel sees them: `block_m` is `BLOCK_M`."""
        return {name.upper(): value for name, value in self.settings(config).items()}


class ShippedSolver(Solver):
    """A built-in solver. It sums in a fixed order without atomics, and by default needs no workspace."""

    operations: Collection[str]  # the names of the operations that it takes
    scope: str  # completes its refusal, "it solves only ..."
    is_deterministic = True
    takes_views = True  # its Op says which views reach it
    takes_varying_sizes = True  # `can_vary` says which reach it
    workspace_knobs: tuple[str, ...] | None = ()

    def takes(self, problem: Any) -> bool:
        return problem.operation in self.operations

    def refusal(self, problem: Any, device: Device) -> str | None:
        return None if self.takes(problem) else f"it solves only {self.scope}"


def in_sequence(launches: Sequence[Launch]) -> Launch:
    if len(launches) == 1:
        return launches[0]

    def launch_all() -> None:
        for launch in launches:
            launch()

    return launch_all
