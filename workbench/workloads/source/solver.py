"""A user's kernel as a solver: its knobs become defines, and its launches come from expressions."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench.core.errors import Error
from workbench.core.units import round_up
from workbench.engines.base import Buffer, Function, KernelArgument, Launch, Sampling
from workbench.engines.device import Device
from workbench.engines.sources import KernelSource
from workbench.solvers.base import InvokeParams, Invoker, Solution
from workbench.space.expressions import Expression
from workbench.space.knobs import Config
from workbench.workloads.source.fitting import fit_argument, struct_of
from workbench.workloads.source.flags import Flags
from workbench.workloads.source.launches import Geometry, ScratchSize
from workbench.workloads.source.reading.code import Code
from workbench.workloads.source.reading.knobs import IN_PLACE
from workbench.workloads.source.reading.parameters import Parameter
from workbench.workloads.source.wiring import Pointers, Wire, with_addresses
from workbench.workloads.user.geometry import names_read, sizes_key
from workbench.workloads.user.layout import flat
from workbench.workloads.user.problem import UserProblem
from workbench.workloads.user.solver import UserSolver, plain_numbers

_SCRATCH_ALIGNMENT = 256  # as cudaMalloc's
_SOME_HANDLE = np.uint64(0)
_BLOCK_SIZES = ("block_size_x", "block_size_y", "block_size_z")


@dataclass(frozen=True)
class WiredLaunch:
    code: Code
    wires: Sequence[Wire]
    geometry: Geometry | None  # None for C

    def names(self, known: Collection[str]) -> set[str]:
        """The knobs and scalars that its expressions read."""
        expressions = [wire.value for wire in self.wires if isinstance(wire.value, Expression)]
        return names_read(expressions, known) | (self.geometry.names(known) if self.geometry else set())

    def resolve(self, numbers: Mapping[str, Any]) -> dict[str, Any]:
        return self.geometry.resolve(numbers) if self.geometry else {}

    def facts(self, numbers: Mapping[str, Any]) -> dict[str, Any]:
        """With the knobs that it passes as arguments, which no macro carries into the fingerprint."""
        computed = (wire.label for wire in self.wires if isinstance(wire.value, Expression))
        tuned = {name: numbers[name] for name in computed if name in self.code.samples[0]}
        return self.resolve(numbers) | ({"knob_arguments": tuned} if tuned else {})

    def fit(self, arguments: Mapping[str, Any], numbers: Mapping[str, Any], config: Config) -> list[Any]:
        """A value for each parameter. Those of arrays are only checked, and their addresses come later."""
        values = []
        for position, wire in enumerate(self.wires):
            parameter, value = wire.parameter, arguments[wire.argument] if wire.argument else wire.value
            value = value.value(numbers) if isinstance(value, Expression) else value
            if (parameter is None or parameter.dtype is None) and type(value) in (bool, int, float):
                exact = self.code.parameters_for(config) or ()  # its type follows a knob
                parameter = exact[position] if len(exact) == len(self.wires) else parameter
            values.append(fit_argument(self.code.function, parameter, wire.label, value))
        return values


@dataclass(frozen=True, eq=False)
class KernelSolver(UserSolver):
    launches: tuple[WiredLaunch, ...]
    flags: Flags
    scratch: tuple[ScratchSize, ...]
    pointers: Pointers
    is_plain: bool  # whether its arguments are just one function's parameters
    textures: Mapping[str, Sampling]  # their values are among the problem's constants

    @property
    def source(self) -> KernelSource:
        return self.launches[0].code.source

    def compiler_name(self, device: Device) -> str:
        return ", ".join(dict.fromkeys(each.code.compiler or device.compiler for each in self.launches))

    def names(self, known: Collection[str]) -> set[str]:
        """The knobs and scalars that are read outside the source."""
        in_sizes = names_read([size for each in self.scratch for size in each.shape], known)
        in_flags = self.flags.names([knob.id for knob in self.knobs])
        return in_sizes.union(in_flags, *(launch.names(known) for launch in self.launches))

    def check_arguments(self, arguments: Mapping[str, Any], config: Config) -> None:
        """Raises an Error unless they fit every launch in this config."""
        scratch = {each.name: np.empty(0, each.dtype) for each in self.scratch}
        handles = dict.fromkeys(self.textures, _SOME_HANDLE)
        for launch in self.launches:
            launch.fit({**arguments, **scratch, **handles}, plain_numbers(arguments) | dict(config), config)

    def fit_scalar(self, name: str, usual: Any, value: Any) -> Any:
        value = super().fit_scalar(name, usual, value) if usual is None else value
        if self.pointers.get(name) and isinstance(value, Mapping):  # its arrays are passed by their own names
            value = {**dict.fromkeys(self.pointers[name]), **value}
        if isinstance(usual, np.generic):
            parameter = Parameter(name, f"{usual.dtype} {name}", False, usual.dtype, False)
            fitted = fit_argument(self.id, parameter, name, value)
            return fitted.view(usual.dtype) if usual.dtype.names else fitted
        if (value is None) != (usual is None):
            raise Error(f"{name!r} was {usual!r} when this plan was made, so it cannot be {value!r} now.")
        return value

    def specialise(self, config: Config, launch: int = 0) -> KernelSource:
        knobs = self.settings(config)
        flags = self.flags.for_config(knobs) if self.flags.rules else None
        return self.launches[launch].code.specialise(knobs, flags)

    def launch_geometry(self, scalars: Mapping[str, Any], config: Config) -> dict[str, Any]:
        numbers = plain_numbers(scalars) | self.settings(config)
        textures = {name: sampling._asdict() for name, sampling in self.textures.items()}
        facts: dict[str, Any] = {"textures": textures} if textures else {}
        if self.is_plain:
            return self.launches[0].facts(numbers) | facts
        return facts | {
            "launches": [
                {"name": each.code.source.entry, "args": [*map(str, each.wires)], **each.facts(numbers)}
                for each in self.launches
            ]
        }

    def solution(self, problem: UserProblem, device: Device, config: Config) -> Solution:
        follows_knobs = problem.follows_knobs
        problem, knobs = problem.for_config(config), self.settings(config)
        # Plans keep their invokers for good, so the closures below must not hold the problem's arrays.
        scalars, constants = problem.scalars, problem.constants
        dtypes = {name: array.dtype for name, array in problem.arrays.items()}
        tuned = _Call(self, scalars, dtypes, knobs)
        sources = [self._source_for(config, number, each) for number, each in enumerate(tuned.geometries)]
        # A function that is launched twice is loaded once, and so keeps its globals between the launches.
        kernels = list({source.key: source for source in sources}.values())
        places = [[kernel.key for kernel in kernels].index(source.key) for source in sources]

        def factory(functions: Sequence[Function]) -> Invoker:
            for function in functions:
                for name, values in constants.items():
                    if name not in self.textures:
                        function.set_constant(name, flat(values))
            textures = {
                name: functions[0].make_texture(constants[name], sampling)
                for name, sampling in self.textures.items()
            }

            def launches(params: InvokeParams) -> list[Launch]:
                call = _Call(self, {**scalars, **params.scalars}, dtypes, knobs) if params.scalars else tuned
                if call.workspace_size > tuned.workspace_size:
                    raise Error("These scalars need more scratch memory than the plan was made with.")
                return call.bind([functions[place] for place in places], params, textures)

            return Invoker(launches)

        facts = self.launch_geometry(problem.scalars, config)
        facts |= {"scratch_bytes": tuned.scratch_bytes} if self.scratch else {}
        return Solution(
            kernels,
            factory,
            workspace_size=tuned.workspace_size,
            launch_identity=None if follows_knobs else repr((places, tuned.identity())),
            identity=problem.terms.identity(facts),
            geometry=facts | ({"flags": list(self.flags.for_config(knobs))} if self.flags.rules else {}),
            macros={
                name.removeprefix(IN_PLACE): value for each in sources for name, value in each.defines.items()
            }
            | dict(config),
            # This solver is made anew for each plan, so the object would never match an earlier one.
            captured=(
                *(each.geometry and each.geometry.key for each in self.launches),
                *(sizes_key(each.shape) for each in self.scratch),
                repr(self.pointers),
                problem.terms.constants,
            ),
        )

    def _source_for(self, config: Config, launch: int, geometry: Mapping[str, Any]) -> KernelSource:
        """Under Kernel Tuner, `block_size_y` is the block's height even where it is not tuned."""
        source = self.specialise(config, launch)
        sizes = zip(_BLOCK_SIZES, (*geometry.get("block", ()), 1, 1), strict=False)
        launched = {
            name: size for name, size in sizes if geometry and name in source.defines and name not in config
        }
        return replace(source, defines={**source.defines, **launched})


class _Call:
    """A config's launches for one set of scalars, lacking only the addresses."""

    def __init__(
        self, solver: KernelSolver, scalars: Mapping[str, Any], dtypes: Mapping[str, np.dtype], knobs: Config
    ) -> None:
        self._solver, self._arrays = solver, list(dtypes)
        numbers = plain_numbers(scalars) | knobs
        self.geometries = [launch.resolve(numbers) for launch in solver.launches]
        self.scratch_bytes = {each.name: each.nbytes(numbers) for each in solver.scratch}
        self._offsets, self.workspace_size = {}, 0
        for name, nbytes in self.scratch_bytes.items():
            self._offsets[name] = round_up(self.workspace_size, _SCRATCH_ALIGNMENT)
            self.workspace_size = self._offsets[name] + nbytes
        pointed_to = {**dtypes, **{each.name: each.dtype for each in solver.scratch}}
        arguments = {**scalars, **{name: np.empty(0, dtype) for name, dtype in pointed_to.items()}}
        arguments |= dict.fromkeys(solver.textures, _SOME_HANDLE)
        self._values = [launch.fit(arguments, numbers, knobs) for launch in solver.launches]

    def identity(self) -> tuple[Any, ...]:
        values = [
            [each.tobytes() if isinstance(each, np.generic) else each for each in v] for v in self._values
        ]
        return self.geometries, self.scratch_bytes, values

    def bind(
        self, functions: Sequence[Function], params: InvokeParams, textures: Mapping[str, Buffer]
    ) -> list[Launch]:
        addresses = dict(zip(self._arrays, params.inputs, strict=True))
        addresses |= {name: texture.pointer for name, texture in textures.items()}
        addresses |= {name: params.workspace + offset for name, offset in self._offsets.items()}
        parts = zip(functions, self._solver.launches, self._values, self.geometries, strict=True)
        return [
            function.bind(
                *(
                    self._argument(wire, value, addresses)
                    for wire, value in zip(launch.wires, values, strict=True)
                ),
                stream=params.stream,
                **geometry,
            )
            for function, launch, values, geometry in parts
        ]

    def _argument(self, wire: Wire, value: Any, addresses: Mapping[str, int]) -> KernelArgument:
        if value is None or wire.argument in addresses:
            return addresses.get(wire.argument or "", 0)
        if pointers := self._solver.pointers.get(wire.argument or ""):
            value = with_addresses(value, pointers, addresses)
        # C passes a struct in registers that depend on its members' types, so those must be the compiler's.
        struct = struct_of(wire.parameter) if wire.parameter else None
        return value if struct is None else np.frombuffer(value.tobytes(), struct)[0]
