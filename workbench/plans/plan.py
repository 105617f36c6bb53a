"""A plan: a solver and a config for each problem of a graph, ready to call."""

import contextlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from workbench.core.errors import Error, Unsupported
from workbench.core.files import PathLike, write_atomically
from workbench.core.units import format_bytes
from workbench.engines.base import Buffer, Engine, Launch
from workbench.engines.compiling import compile_kernel
from workbench.graph.buffers import as_part
from workbench.objectives.stored import TIME, title_of
from workbench.plans import export
from workbench.plans.autograd import version_bumper, warn_of_gradients
from workbench.plans.binding import Binding, workspace_pointer
from workbench.plans.bound_call import BoundCall
from workbench.plans.choosing import Decision
from workbench.plans.invokers import Invocations, invocations_of, invoker_for
from workbench.plans.known_calls import Addresses, KnownCall, remember, signature_of
from workbench.plans.workspace import OwnWorkspace
from workbench.solvers.base import InvokeParams, in_sequence
from workbench.solvers.settings import BUSY_WAIT
from workbench.space.knobs import Config, format_config
from workbench.space.tiles import LoweringConfig
from workbench.workloads.base import Program

_AT_ONCE = contextlib.nullcontext()  # calls that bring their own workspaces need not take turns


class Plan:
    """`problems`, `solvers`, `configs`, `origins` and `tiles` list each problem, in running order."""

    history: Any = None  # the `history=` that it was planned with, where its profiles are stored

    def __init__(
        self, program: Program, chosen: Sequence[Decision], engine: Engine, busy_wait_us: int
    ) -> None:
        """`chosen` has a decision for each of the program's workloads."""
        of_workload = {decision.search_space.workload: decision for decision in chosen}
        self._program, self._engine = program, engine.with_busy_wait(busy_wait_us)
        self._decisions = decisions = [of_workload[step.workload] for step in program.steps]
        self._prepare_launches(engine)
        self._own_workspace = OwnWorkspace(engine)
        self._prepacked: dict[int, tuple[Any, Buffer]] = {}  # by step, with the array that it was made from
        self._constants = {
            index: str(as_part(step.inputs[1]).buffer)
            for index, step in enumerate(program.steps)
            if decisions[index].solution.prepacked_size
        }
        self._known_calls: dict[Hashable, KnownCall] = {}
        self._usual_workspace_size = self._workspace_needed(any_mode=False)
        self.engine, self.device = engine.device.engine, engine.device.name
        self.problems: list[str] = [decision.search_space.problem.key for decision in decisions]
        self.solvers: list[str] = [decision.search_space.solver.id for decision in decisions]
        self.configs: list[Config] = [dict(decision.config) for decision in decisions]
        self.origins: list[str] = [decision.origin for decision in decisions]
        self.objective: str = next((decision.objective for decision in decisions), TIME)
        self.notes: list[str] = list(dict.fromkeys(filter(None, (decision.note for decision in decisions))))
        self.settings: dict[str, Any] = {}  # the knobs of no solver that were given, which `save` keeps
        self.workspace_size: int = self._workspace_needed(any_mode=True)

    def __repr__(self) -> str:
        lines = [f"Plan for the {self._engine.device}, with {format_bytes(self.workspace_size)} of workspace"]
        lines[0] += f", by {title_of(self.objective)}" * (self.objective != TIME)
        for index, (solver, config, origin) in enumerate(
            zip(self.solvers, self.configs, self.origins, strict=True)
        ):
            lines += [f"  {self._label(index)}", f"    {solver} ({origin}): {format_config(config, solver)}"]
        return "\n".join(lines + self.notes)

    @property
    def program(self) -> Program:
        return self._program

    @property
    def decisions(self) -> list[Decision]:
        """One for each problem, in running order."""
        return self._decisions

    @property
    def busy_wait_us(self) -> int:
        return self._engine.busy_wait_us

    @busy_wait_us.setter
    def busy_wait_us(self, value: int) -> None:
        self._engine = self._engine.with_busy_wait(value)
        self.settings[BUSY_WAIT] = int(value)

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
        signature, addresses = (None, ()) if scalars else signature_of(arguments, workspace)
        known = self._known_calls.get(signature)
        if known is None or known.requires_grad:
            warn_of_gradients(arguments)
        if known and known.accepts(addresses):
            return self._call_again(known, addresses, arguments, stream, workspace, fp16_alt)
        engine = self._engine
        binding = Binding(self._ports, arguments, engine, may_copy=True)
        stream = binding.choose_stream(stream)
        with self._own_workspace.lock if workspace is None else _AT_ONCE, engine.active():
            if workspace is None:
                base = self._own_workspace_pointer(fp16_alt)
            else:
                base = workspace_pointer(workspace, self.workspace_size, binding)
            pointers, call = binding.place(stream), InvokeParams((), (), base, stream, fp16_alt, scalars)
            kept = self._prepack(pointers, call, arguments)
            launch = self._launch(pointers, call, kept)
            if bump_versions := version_bumper(binding.written):
                bump_versions()
            engine.run(launch, stream)
            binding.copy_back()
        if signature and KnownCall.can_follow(binding, self._ports, arguments):
            known = known or KnownCall(self._ports, arguments, binding.results, self.workspace_size)
            known.accept(addresses)
            remember(self._known_calls, signature, known)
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
        warn_of_gradients(arguments)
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
            kept = self._prepack(pointers, call, arguments)
            invocations = self._invocations(pointers, call, kept)
            owned = (arguments, workspace, stream, kept)
            return BoundCall(binding, invocations, handle, current, owned)

    def save(self, path: PathLike) -> None:
        """Writes the choices, the settings and the graph as JSON, for `wb.Plan.load`."""
        write_atomically(Path(path), export.as_saved(self._program, self._decisions, self.settings).encode())

    @staticmethod
    def load(
        path: PathLike,
        subject: Any = None,
        *,
        engine: str | None = None,
        device: int | None = None,
        knobs: Mapping[str, Any] | None = None,
        history: Any = None,
    ) -> "Plan":
        """Builds a saved plan, and measures nothing. It warns of what no longer fits, and plans that afresh.

        `subject` is the kernel or function that was planned; a graph is in the file. `knobs` replaces saved
        settings. `history` is read only for what is planned afresh.
        """
        from workbench.plans.shipping.loading import load_plan

        return load_plan(path, subject, engine, device, knobs, history)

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
        """Writes JSON, a header of the config, or a .cu with its header, as the file's suffix says."""
        target = Path(path)
        if target.suffix == ".cu":
            self._export_cuda(target)
        elif target.suffix in (".json", ".h", ".cuh", ".hpp"):
            write_atomically(
                target, (self.to_json() if target.suffix == ".json" else self.to_header()).encode()
            )
        elif target.suffix in (".c", ".cc", ".cpp"):
            raise Unsupported(
                f"Cannot write {target}: only a plan for the cuda engine exports as source, to .cu."
            )
        else:
            raise Error(
                f"Cannot tell the format of {target}: its suffix must be .json, .h, .cuh, .hpp or .cu."
            )

    def _label(self, index: int) -> str:
        return self.problems[index]

    def _export_cuda(self, target: Path) -> None:
        from workbench.plans.shipping.cuda_source import CudaSource

        engine = self._engine
        with engine.active():
            code = CudaSource(
                target.stem,
                self._program,
                self._decisions,
                lambda s: engine.load(compile_kernel(s, engine.device)),
            )
        source, header = code.source(), code.header()
        write_atomically(target, source.encode())
        write_atomically(target.with_suffix(".h"), header.encode())

    def _prepare_launches(self, engine: Engine) -> None:
        program, decisions = self._program, self._decisions
        self._ports = program.ports_for([each.config for each in decisions])
        self._take_scalars = program.scalar_checker([each.config for each in decisions], engine.device)
        self._invokers = [invoker_for(decision, engine) for decision in decisions]

    def _arguments(
        self, tensors: Any, named: dict[str, Any], fp16_alt: Any
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        arguments = named if tensors is None else by_name(tensors, named)
        if fp16_alt is not False:
            self._check_mode(fp16_alt)
        return arguments, self._take_scalars(arguments)

    def _check_mode(self, fp16_alt: Any) -> None:
        if not isinstance(fp16_alt, int | np.bool_) or fp16_alt not in (True, False):
            raise Error(f"fp16_alt must be True or False, not {fp16_alt!r}.")
        for decision in self._decisions if fp16_alt else ():
            if decision.solution.fp16_alt is None and decision.search_space.workload.needs_fp16_alt:
                raise Unsupported(f"{decision.search_space.solver.id} has no FP16_ALT mode.")

    def _call_again(
        self,
        known: KnownCall,
        addresses: Addresses,
        arguments: dict[str, Any],
        stream: Any,
        workspace: Any,
        fp16_alt: bool,
    ) -> dict[str, Any]:
        """A call that needs no checks or copies, and whose launches may be bound already."""
        engine, (results, made) = self._engine, known.results(arguments)
        current = known.current_stream()
        if stream is None:
            stream = current or None  # a handle is a form that the engine takes
        else:
            stream = engine.as_stream(stream)
            with engine.active():
                engine.order(engine.as_stream(current), stream)
        with self._own_workspace.lock if workspace is None else _AT_ONCE:
            base = self._own_workspace_pointer(fp16_alt) if workspace is None else addresses[-1]
            key: Hashable = addresses, made, base, stream, fp16_alt
            kept = {}
            if self._constants:
                call = InvokeParams((), (), base, stream, fp16_alt)
                kept = self._prepack(known.pointers(addresses, made), call, arguments)
                key = key, *(buffer.pointer for buffer in kept.values())
            if (launch := known.launches.get(key)) is None:
                call = InvokeParams((), (), base, stream, fp16_alt)
                with engine.active():
                    launch = self._launch(known.pointers(addresses, made), call, kept)
                remember(known.launches, key, launch)
            known.bump_versions(arguments, workspace)
            engine.run_standalone(launch, stream)
        return results

    def _own_workspace_pointer(self, fp16_alt: bool) -> int:
        return self._own_workspace.pointer(self.workspace_size if fp16_alt else self._usual_workspace_size)

    def _workspace_needed(self, any_mode: bool) -> int:
        """The workspace holds the intermediates, and then one step's scratch at a time."""
        solutions = [decision.solution for decision in self._decisions]
        scratch = (s.workspace_for_any_call if any_mode else s.workspace_size for s in solutions)
        return self._program.intermediate_bytes + max(scratch, default=0)

    def _prepack(
        self, pointers: Mapping[str, int], call: InvokeParams, arguments: Mapping[str, Any]
    ) -> dict[int, Buffer]:
        """Packs the weights that are not the last call's. The buffers, by step, must outlive the launches."""
        kept = {}
        for index, name in self._constants.items():
            known = self._prepacked.get(index)
            if known is None or known[0] is not arguments[name]:
                with self._engine.active():
                    buffer = self._engine.allocate(self._decisions[index].solution.prepacked_size)
                    invoker, params = self._steps(pointers, call, {index: buffer})[index]
                    self._engine.run(in_sequence(invoker.prepack(params)), params.stream)
                known = self._prepacked[index] = (arguments[name], buffer)
            kept[index] = known[1]
        return kept

    def _invocations(
        self, pointers: Mapping[str, int], call: InvokeParams, prepacked: Mapping[int, Buffer]
    ) -> Invocations:
        """All that a call launches."""
        return self._steps(pointers, call, prepacked)

    def _steps(
        self, pointers: Mapping[str, int], call: InvokeParams, prepacked: Mapping[int, Buffer]
    ) -> Invocations:
        invocations = invocations_of(self._program, self._invokers, pointers, call)
        for index, buffer in prepacked.items():
            invoker, params = invocations[index]
            invocations[index] = invoker, replace(params, prepacked=buffer.pointer)
        return invocations

    def _launch(
        self, pointers: Mapping[str, int], call: InvokeParams, prepacked: Mapping[int, Buffer]
    ) -> Launch:
        invocations = self._invocations(pointers, call, prepacked)
        return in_sequence([invoker.bind(params) for invoker, params in invocations])


def by_name(tensors: Any, named: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(tensors, Mapping | None):
        raise Error("Pass tensors by name, as plan(x=X), or in one dict, as plan({'x': X}).")
    for name in named.keys() & (tensors or {}).keys():
        raise Error(f"{name!r} is given twice.")
    return {**(tensors or {}), **named}
