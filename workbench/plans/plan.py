"""A plan: a solver and a config for each problem of a graph, ready to call."""

import contextlib
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from workbench.core.errors import Error, Unsupported
from workbench.core.files import PathLike, write_atomically
from workbench.core.units import format_bytes
from workbench.engines.base import Buffer, Engine
from workbench.graph.buffers import BufferId, as_part
from workbench.plans import export
from workbench.plans.autograd import version_bumper, warn_of_gradients
from workbench.plans.binding import Binding, workspace_pointer
from workbench.plans.bound_call import BoundCall
from workbench.plans.choosing import Decision
from workbench.plans.invokers import invoker_for
from workbench.solvers.base import InvokeParams, Invoker, in_sequence
from workbench.space.knobs import Config, format_config
from workbench.space.tiles import LoweringConfig
from workbench.workloads.base import Program

_ALREADY_THERE = Invoker(lambda params: ())


class Plan:
    """`problems`, `solvers`, `configs`, `origins` and `tiles` list each problem, in running order."""

    def __init__(
        self, program: Program, chosen: Sequence[Decision], engine: Engine, busy_wait_us: int
    ) -> None:
        """`chosen` has a decision for each of the program's workloads."""
        of_workload = {decision.search_space.workload: decision for decision in chosen}
        self._program, self._engine = program, engine.with_busy_wait(busy_wait_us)
        self._decisions = decisions = [of_workload[step.workload] for step in program.steps]
        self._prepare_launches(engine)
        self._own_workspace: Buffer | None = None
        self._prepacked: dict[int, tuple[Any, Buffer]] = {}  # by step, with the array that it was made from
        self._calling = threading.Lock()  # calls share that workspace
        self.engine, self.device = engine.device.engine, engine.device.name
        self.problems: list[str] = [decision.search_space.problem.key for decision in decisions]
        self.solvers: list[str] = [decision.search_space.solver.id for decision in decisions]
        self.configs: list[Config] = [dict(decision.config) for decision in decisions]
        self.origins: list[str] = [decision.origin for decision in decisions]
        self.notes: list[str] = list(dict.fromkeys(filter(None, (decision.note for decision in decisions))))
        self.workspace_size: int = self._workspace_needed(any_mode=True)

    def __repr__(self) -> str:
        lines = [f"Plan for the {self._engine.device}, with {format_bytes(self.workspace_size)} of workspace"]
        for problem, solver, config, origin in zip(
            self.problems, self.solvers, self.configs, self.origins, strict=True
        ):
            lines += [f"  {problem}", f"    {solver} ({origin}): {format_config(config, solver)}"]
        return "\n".join(lines + self.notes)

    @property
    def busy_wait_us(self) -> int:
        return self._engine.busy_wait_us

    @busy_wait_us.setter
    def busy_wait_us(self, value: int) -> None:
        self._engine = self._engine.with_busy_wait(value)

    @property
    def tiles(self) -> list[LoweringConfig | None]:
        """Each config as a tile configuration that `tiles=` takes; None for a solver without tiles."""
        return [d.search_space.solver.to_tiles(d.search_space.problem, d.config) for d in self._decisions]

    def __call__(
        self,
        tensors: Mapping[str, Any] | None = None,
        /,
        *,
        stream: Any = None,
        workspace: Any = None,
        fp16_alt: bool = False,
        **named: Any,
    ) -> dict[str, Any]:
        """Runs and waits. Results that are not passed in are made, by the library of the inputs."""
        arguments, scalars = self._arguments(tensors, named, fp16_alt)
        engine = self._engine
        binding = Binding(self._ports, arguments, engine, may_copy=True)
        stream = binding.choose_stream(stream)
        with self._calling if workspace is None else contextlib.nullcontext(), engine.active():
            if workspace is None:
                needed = self._workspace_needed(any_mode=fp16_alt)
                if needed and (self._own_workspace is None or self._own_workspace.nbytes < needed):
                    self._own_workspace = engine.allocate(needed)
                base = self._own_workspace.pointer if self._own_workspace else 0
            else:
                base = workspace_pointer(workspace, self.workspace_size, binding)
            pointers, call = binding.place(stream), InvokeParams((), (), base, stream, fp16_alt, scalars)
            invocations, _kept = self._with_constants(self._invocations(pointers, call), arguments)
            launch = in_sequence([invoker.bind(params) for invoker, params in invocations])
            if bump_versions := version_bumper(binding.written):
                bump_versions()
            engine.run(launch, stream)
            binding.copy_back()
        return binding.results

    def bind(
        self,
        tensors: Mapping[str, Any] | None = None,
        /,
        *,
        stream: Any = None,
        workspace: Any = None,
        fp16_alt: bool = False,
        **named: Any,
    ) -> BoundCall:
        """Does all of a call's work but the launches. Every tensor must be given, ready to use in place."""
        arguments, scalars = self._arguments(tensors, named, fp16_alt)
        engine = self._engine
        binding = Binding(self._ports, arguments, engine, may_copy=False)
        handle, current = binding.choose_stream(stream), binding.current_stream if stream is None else None
        with engine.active():
            if workspace is not None:
                base = workspace_pointer(workspace, self.workspace_size, binding)
            elif needed := self._workspace_needed(any_mode=fp16_alt):
                # Its own, so that bound calls can run at once on different streams.
                workspace = engine.allocate(needed)
                base = workspace.pointer
            else:
                base = 0
            pointers, call = binding.place(handle), InvokeParams((), (), base, handle, fp16_alt, scalars)
            invocations, kept = self._with_constants(self._invocations(pointers, call), arguments)
            owned = (arguments, workspace, stream, kept)
            return BoundCall(binding, invocations, handle, current, owned)

    def to_json(self) -> str:
        return export.as_json(self._decisions)

    def to_header(self) -> str:
        """The config as `#define` lines, to compile the kernel with elsewhere."""
        return export.as_header(self._decisions)

    def to_triton_config(self) -> Any:
        """A Triton kernel's config, as a `triton.Config`."""
        export.warn_if_unchecked(self._decisions)
        return self._program.triton_config(self.configs)

    def export(self, path: PathLike) -> None:
        """Writes JSON or a header, as the file's suffix says."""
        target = Path(path)
        if target.suffix not in (".json", ".h", ".cuh", ".hpp"):
            raise Error(f"Cannot tell the format of {target}: its suffix must be .json, .h, .cuh or .hpp.")
        write_atomically(target, (self.to_json() if target.suffix == ".json" else self.to_header()).encode())

    def _prepare_launches(self, engine: Engine) -> None:
        program, decisions = self._program, self._decisions
        self._ports = program.ports_for([each.config for each in decisions])
        self._take_scalars = program.scalar_checker([each.config for each in decisions], engine.device)
        self._invokers = [invoker_for(decision, engine) for decision in decisions]

    def _arguments(
        self, tensors: Any, named: dict[str, Any], fp16_alt: Any
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        arguments = by_name(tensors, named)
        if not isinstance(fp16_alt, int | np.bool_) or fp16_alt not in (True, False):
            raise Error(f"fp16_alt must be True or False, not {fp16_alt!r}.")
        for decision in self._decisions if fp16_alt else ():
            if decision.solution.fp16_alt is None and decision.search_space.workload.needs_fp16_alt:
                raise Unsupported(f"{decision.search_space.solver.id} has no FP16_ALT mode.")
        scalars = self._take_scalars(arguments)
        warn_of_gradients(arguments)
        return arguments, scalars

    def _workspace_needed(self, any_mode: bool) -> int:
        """The workspace holds the intermediates, and then one step's scratch at a time."""
        solutions = [decision.solution for decision in self._decisions]
        scratch = (s.workspace_for_any_call if any_mode else s.workspace_size for s in solutions)
        return self._program.intermediate_bytes + max(scratch, default=0)

    def _with_constants(
        self, invocations: list[tuple[Invoker, InvokeParams]], arguments: Mapping[str, Any]
    ) -> tuple[list[tuple[Invoker, InvokeParams]], list[Buffer]]:
        """Prepacks the weights that are not the last call's. The buffers must outlive the launches."""
        kept = []
        for index, (step, (invoker, params)) in enumerate(zip(self._program.steps, invocations, strict=True)):
            if size := self._decisions[index].solution.prepacked_size:
                weights, known = arguments[str(as_part(step.inputs[1]).buffer)], self._prepacked.get(index)
                is_known = known is not None and known[0] is weights
                kept.append(known[1] if known and is_known else self._engine.allocate(size))
                invocations[index] = (invoker, params := replace(params, prepacked=kept[-1].pointer))
                if not is_known:
                    self._engine.run(in_sequence(invoker.prepack(params)), params.stream)
                    self._prepacked[index] = (weights, kept[-1])
        return invocations, kept

    def _invocations(
        self, pointers: Mapping[str, int], call: InvokeParams
    ) -> list[tuple[Invoker, InvokeParams]]:
        program = self._program

        def locate(buffers: tuple[BufferId, ...]) -> tuple[int, ...]:
            # An empty intermediate has no place, and is never read.
            return tuple(
                start + (pointers[b] if isinstance(b, str) else call.workspace + program.offsets.get(b, 0))
                for b, start in map(as_part, buffers)
            )

        shared = replace(call, workspace=call.workspace + program.intermediate_bytes)
        written = {as_part(buffer).buffer for step in program.steps for buffer in step.outputs}
        invocations, has_launched = [], False
        for invoker, (workload, inputs, outputs) in zip(self._invokers, program.steps, strict=True):
            params = replace(shared, inputs=locate(inputs), outputs=locate(outputs))
            if workload.is_plain_copy and params.inputs == params.outputs:
                invoker = _ALREADY_THERE
            elif has_launched:
                ready = tuple(i for i, each in enumerate(inputs) if as_part(each).buffer not in written)
                params = replace(params, dependent_launch=True, ready_inputs=ready)
            invocations.append((invoker, params))
            has_launched |= invoker is not _ALREADY_THERE
        return invocations


def by_name(tensors: Any, named: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(tensors, Mapping | None):
        raise Error("Pass tensors by name, as plan(x=X), or in one dict, as plan({'x': X}).")
    for name in named.keys() & (tensors or {}).keys():
        raise Error(f"{name!r} is given twice.")
    return {**(tensors or {}), **named}
