"""`wb.plan`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from workbench.core.errors import Error
from workbench.engines.selection import open_engine
from workbench.graph.dtypes import NUMPY_DTYPES
from workbench.graph.fusion import fuse
from workbench.graph.graph import Graph
from workbench.graph.tensors import TensorSpec
from workbench.history.lookup import latest_trials
from workbench.history.store import History, open_history
from workbench.plans.arrays import Port
from workbench.plans.choosing import Decision, by_heuristic, from_trials
from workbench.plans.memory import place_intermediates
from workbench.plans.plan import Plan, Program, Step
from workbench.solvers.offers import Offer, Request, without_empty
from workbench.solvers.own.kernel import Kernel
from workbench.solvers.own.problem import KernelProblem, memory_order
from workbench.solvers.own.signature import Parameter, fit_argument
from workbench.solvers.settings import BENCHMARKING, BUSY_WAIT, general_knobs
from workbench.space.tiles import parse_one_or_many
from workbench.tuning.options import Options
from workbench.tuning.sweep import Sweeper

Values = Mapping[str, Sequence[Any]]


def plan(
    subject: Graph | Kernel,
    *,
    engine: str | None = None,
    device: int | None = None,
    solver: Any = None,
    knobs: Mapping[str, Any] | None = None,
    tiles: Any = None,
    history: Any = None,
    retune: bool = False,
    budget: int | None = None,
    progress: bool = True,
) -> Plan:
    """Chooses a solver and a config for each problem, and builds their kernels. docs/plans.md says how.

    `retune` measures afresh whatever is stored. `budget` and `progress` are those of any sweep that it runs.
    """
    options = Options.checked(budget=budget, reuse=not retune)
    store = open_history(history)
    request = Request.of(subject, engine, solver, will_check=False)
    target = request.find_device(device)
    narrowed, values = request.narrow(target, knobs, tiles)
    may_measure = retune or values.get(BENCHMARKING) == [1]
    for id, listed in values.items():
        if len(listed) > 1 and (id in (BENCHMARKING, BUSY_WAIT) or not may_measure):
            hint = (
                "" if id in (BENCHMARKING, BUSY_WAIT) else f" Set {BENCHMARKING} to 1 to choose among them."
            )
            raise Error(f"A plan takes one value for {id}, not {listed}.{hint}")
    if tiles is not None and len(parse_one_or_many(tiles)) > 1 and not may_measure:
        raise Error(f"A plan takes one tile configuration. Set {BENCHMARKING} to 1 to choose among several.")
    # Setting a solver's knobs asks for that solver.
    candidates = [
        without_empty([offer for offer in offers if offer.is_narrowed] or offers) for offers in narrowed
    ]
    decisions = [
        None if retune else _without_measuring(offers, values, store, may_measure) for offers in candidates
    ]
    if unsolved := [
        offers for offers, decision in zip(candidates, decisions, strict=True) if decision is None
    ]:
        measured = iter(
            _measure(subject, unsolved, values, request, Sweeper(options, history, progress=progress))
        )
        decisions = [decision or next(measured) for decision in decisions]
    chosen = [decision for decision in decisions if decision]
    program = _graph_program(subject, chosen) if isinstance(subject, Graph) else _kernel_program(chosen[0])
    busy_wait_us = values.get(BUSY_WAIT, [general_knobs()[BUSY_WAIT].default])[0]
    return Plan(program, open_engine(target), int(busy_wait_us))


def _without_measuring(
    offers: list[Offer], values: Values, store: History | None, may_measure: bool
) -> Decision | None:
    """None if the problem has to be tuned."""
    is_given, problem = offers[0].is_narrowed, offers[0].problem
    if is_given and sum(offer.space.listing.size for offer in offers) == 1:
        return by_heuristic(offers)
    trials = latest_trials(store.folder, problem.key, offers[0].device.name) if store else []
    stored = from_trials(offers, trials, values, "given" if is_given and not may_measure else "stored")
    if not may_measure:
        return stored or by_heuristic(offers)
    has_met_all = {offer.solver.id for offer in offers} <= {row["solver"] for row in trials}
    return stored if has_met_all else None


def _measure(
    subject: Graph | Kernel, unsolved: list[list[Offer]], values: Values, request: Request, sweeper: Sweeper
) -> list[Decision]:
    with sweeper:
        (station,) = sweeper.open_stations(request, unsolved[0][0].device.index)
        for offers in unsolved:
            if isinstance(subject, Kernel):  # only now is `expect` needed
                offers = [replace(offer, problem=subject.snapshot()[0]) for offer in offers]
            sweeper.add(subject, offers, station, list(values.get(BUSY_WAIT, [])))
        result = sweeper.run()
    if result.interrupted:
        raise KeyboardInterrupt
    decisions = []
    for offers in unsolved:
        rows = [row for row in sweeper.rows if row["problem"] == offers[0].problem.key]
        decision = from_trials(offers, rows, values, "measured")
        if decision is None:
            raise Error(f"No config passed its check, so there is nothing to plan.\n{result.summary()}")
        decisions.append(decision)
    return decisions


def _graph_program(graph: Graph, decisions: list[Decision]) -> Program:
    def port(name: str, spec: TensorSpec, is_output: bool) -> Port:
        return Port(name, spec.shape, NUMPY_DTYPES[spec.dtype], spec.order, is_output, not is_output)

    stages, of_problem = fuse(graph), {decision.offer.problem: decision for decision in decisions}
    ports = {name: port(name, tensor.spec, False) for name, tensor in graph.inputs.items()}
    ports |= {name: port(name, output.spec, True) for name, output in graph.outputs.items()}
    steps = [Step(of_problem[stage.problem], stage.inputs, (stage.output,)) for stage in stages]
    return Program(ports, steps, *place_intermediates(stages))


def _kernel_program(decision: Decision) -> Program:
    problem = decision.offer.problem
    assert isinstance(problem, KernelProblem)
    ports = {}
    for name, array in problem.arrays.items():
        order = tuple(range(array.ndim))[:: 1 if memory_order(array) == "C" else -1]
        is_read = name not in problem.poisoned
        # A copy wherever the kernel may write, so that a call never changes the Kernel's own arguments.
        default = partial(np.array, array, copy=name in problem.writable) if is_read else None
        ports[name] = Port(name, array.shape, array.dtype, order, name in problem.checked, is_read, default)

    def take_scalars(arguments: dict[str, Any]) -> dict[str, Any]:
        scalars = {}
        for name in problem.scalars.keys() & arguments.keys():
            dtype = problem.scalars[name].dtype
            parameter = Parameter(name, f"{dtype} {name}", False, dtype, False)
            scalars[name] = fit_argument(problem.name, parameter, name, arguments.pop(name))
        if scalars:
            space = decision.offer.solver.space(
                replace(problem, arguments={**problem.arguments, **scalars}), decision.offer.device
            )
            if rule := space.broken_rule(decision.config):
                raise Error(f"With these scalars, the plan's config breaks the restriction {rule}.")
        return scalars

    return Program(ports, [Step(decision, tuple(ports), ())], {}, 0, take_scalars)
