"""Invokers, kept for the life of the process. Compiled kernels have their own cache, on disk."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from workbench.engines.base import Engine
from workbench.graph.buffers import BufferId, as_part
from workbench.plans.choosing import Decision
from workbench.solvers.base import InvokeParams, Invoker
from workbench.space.knobs import config_json
from workbench.workloads.base import Program

Invocations = list[tuple[Invoker, InvokeParams]]

_ALREADY_THERE = Invoker(lambda params: ())
_invokers: dict[tuple[Any, ...], Invoker] = {}
_building = threading.Lock()


def invoker_for(decision: Decision, engine: Engine) -> Invoker:
    search_space, solution = decision.search_space, decision.solution
    maker = search_space.solver if solution.captured is None else solution.captured
    kernels = tuple(kernel.key for kernel in solution.all_kernels)
    key = (engine, search_space.workload.key, maker, config_json(decision.config), kernels, solution.identity)
    with _building:
        if key not in _invokers:
            with engine.active():
                _invokers[key] = solution.build(engine)
        return _invokers[key]


def invocations_of(
    program: Program, invokers: Sequence[Invoker], pointers: Mapping[str, int], call: InvokeParams
) -> Invocations:
    """Gives each step of a program its buffers, for one call."""

    def locate(buffers: tuple[BufferId, ...]) -> tuple[int, ...]:
        # An empty intermediate has no place, and is never read.
        return tuple(
            start + (pointers[b] if isinstance(b, str) else call.workspace + program.offsets.get(b, 0))
            for b, start in map(as_part, buffers)
        )

    scratch = call.workspace + program.intermediate_bytes
    written = {as_part(buffer).buffer for step in program.steps for buffer in step.outputs}
    invocations, has_launched = [], False
    for invoker, (workload, inputs, outputs) in zip(invokers, program.steps, strict=True):
        params = replace(call, inputs=locate(inputs), outputs=locate(outputs), workspace=scratch)
        if workload.is_plain_copy and params.inputs == params.outputs:
            invoker = _ALREADY_THERE
        elif has_launched:
            ready = tuple(i for i, each in enumerate(inputs) if as_part(each).buffer not in written)
            params = replace(params, dependent_launch=True, ready_inputs=ready)
        invocations.append((invoker, params))
        has_launched |= invoker is not _ALREADY_THERE
    return invocations
