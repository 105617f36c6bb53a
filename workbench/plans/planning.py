"""`wb.plan`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from workbench.core.cautions import UncheckedWarning, warn
from workbench.core.errors import Error
from workbench.core.machine import is_machine_failure
from workbench.engines.device import Device
from workbench.engines.registry import open_engine
from workbench.graph.graph import Graph
from workbench.history.history import History, open_history
from workbench.history.store.edits import record_forgetting
from workbench.history.store.lookup import latest_trials
from workbench.history.store.schema import Row
from workbench.objectives.stored import objective_of, value_of
from workbench.plans.choosing import Decision, Values, by_heuristic, from_trials, has_tried_all
from workbench.plans.direct import DirectPlan
from workbench.plans.measuring import Tuner
from workbench.plans.plan import Plan
from workbench.plans.shipping.saved import SETTINGS
from workbench.plans.varying import VaryingPlan
from workbench.solvers.settings import BENCHMARKING, BUSY_WAIT, BusyWaits
from workbench.space.tiles import parse_one_or_many
from workbench.tuning.measure.energy import check_meter
from workbench.tuning.search.options import Options
from workbench.workloads.base import Program
from workbench.workloads.graph.varying import VaryingProgram
from workbench.workloads.search_spaces import Request, SearchSpace, Task
from workbench.workloads.user.tunable import Tunable

_HOW_TO_CHOOSE = f"Set {BENCHMARKING} to 1 to choose among several."


def plan(
    subject: Graph | Tunable,
    *,
    engine: str | None = None,
    device: int | None = None,
    solver: Any = None,
    knobs: Mapping[str, Any] | None = None,
    tiles: Any = None,
    objective: Any = None,
    history: Any = None,
    retune: bool = False,
    budget: int | None = None,
    progress: bool = True,
) -> Plan:
    """Chooses a solver and a config for each problem, and builds their kernels. docs/plans.md says how.

    It takes the winners of `objective`, by default "time", and no other's.
    `retune` measures afresh whatever is stored. `budget` and `progress` are those of any sweep that it runs.
    """
    options = Options.checked(budget=budget, reuse=not retune, objective=objective)
    store = open_history(history)
    request = Request.of(subject, engine, solver)
    target = request.find_device(device)
    check_meter(options.objective, target)
    catalog = request.catalog(target)
    values = catalog.check(knobs)
    tasks = catalog.tasks(values, tiles, only_set=True)
    may_measure = retune or values.get(BENCHMARKING) == [1]
    _refuse_lists(values, tiles, may_measure)
    tuner = Tuner(values, options, history, progress)
    known = [None if retune else from_history(task, tuner, store, may_measure) for task in tasks]
    unsolved = [task for task, decision in zip(tasks, known, strict=True) if decision is None]
    measured = tuner.tune(unsolved) if unsolved else []
    if retune and store:
        runs = {each.trial["run_id"] for each in measured if each.trial}
        _retire_older_times(store, unsolved, runs, options.objective.name)
    chosen = [_by(options.objective.name, decision or measured.pop(0), store) for decision in known]
    made = assemble(request.program, chosen, target, values)
    made.history = store or False
    return made


def assemble(program: Program, chosen: list[Decision], device: Device, values: Values) -> Plan:
    for decision in chosen:
        if decision.doubt:
            warn(decision.doubt, UncheckedWarning)
    parts = program, chosen, open_engine(device), BusyWaits.of(values).usual_us
    call = program.direct_call([decision.config for decision in chosen], device)
    if isinstance(program, VaryingProgram):
        made: Plan = VaryingPlan(program, *parts[1:])
    else:
        made = DirectPlan(*parts, call) if call else Plan(*parts)
    made.settings = {id: values[id][0] for id in SETTINGS if id in values}
    return made


def _by(objective: str, decision: Decision, store: History | None) -> Decision:
    """A user who has tuned for one objective, and planned for another, would wonder where the winner went."""
    others: Iterable[str] = ()
    if store and decision.origin == "heuristic":
        where = decision.search_space.problem.key, decision.search_space.device.name
        passed = (row for row in latest_trials(store.folder, *where, None) if value_of(row) is not None)
        others = dict.fromkeys(objective_of(row) for row in passed if not row["is_baseline"])
    return replace(
        decision, objective=objective, other_objectives=() if objective in others else tuple(others)
    )


def _refuse_lists(values: Values, tiles: Any, may_measure: bool) -> None:
    for id, listed in values.items():
        if len(listed) > 1 and id in (BENCHMARKING, BUSY_WAIT):
            raise Error(f"A plan takes one value for {id}, not {listed}.")
        if len(listed) > 1 and not may_measure:
            raise Error(f"A plan takes one value for {id}, not {listed}. {_HOW_TO_CHOOSE}")
    if tiles is not None and len(parse_one_or_many(tiles)) > 1 and not may_measure:
        raise Error(f"A plan takes one tile configuration. {_HOW_TO_CHOOSE}")


def from_history(task: Task, tuner: Tuner, store: History | None, may_measure: bool) -> Decision | None:
    """None if the workload has to be tuned."""
    objective = tuner.options.objective.name
    trials = latest_trials(store.folder, task.workload.key, task.device.name, objective) if store else []
    own = task.workload.stored_trials((row for row in trials if not is_machine_failure(row)), task.device)
    decision = _choose(task.search_spaces, own.rows, tuner.values, may_measure)
    if decision and decision.trial is None and own.change:
        return None if may_measure else replace(decision, change=own.change)
    if decision and may_measure and (decision.is_on_other_inputs or decision.had_weaker_checks):
        return tuner.check_again(task, decision)
    return decision


def _choose(
    search_spaces: list[SearchSpace], trials: list[Row], values: Values, may_measure: bool
) -> Decision | None:
    is_given = search_spaces[0].is_narrowed
    if is_given and sum(search_space.space.listing.size for search_space in search_spaces) == 1:
        return by_heuristic(search_spaces, trials)
    if not may_measure:
        stored = from_trials(search_spaces, trials, values, "given" if is_given else "stored")
        return stored or by_heuristic(search_spaces, trials)
    if all(has_tried_all(search_space, trials, values) for search_space in search_spaces):
        return from_trials(search_spaces, trials, values, "stored")
    return None


def _retire_older_times(store: History, tuned: list[Task], runs: set[str], objective: str) -> None:
    """A re-tune says that conditions have changed, so a time from before it must not win again."""
    # Forgetting a config's latest row uncovers the one before it.
    while older := [
        row["trial_id"]
        for task in tuned
        for row in latest_trials(store.folder, task.workload.key, task.device.name, objective)
        if row["status"] == "ok"
        and row["run_id"] not in runs
        and row["solver"]
        in [search_space.solver.id for search_space in task.search_spaces if not search_space.is_narrowed]
    ]:
        record_forgetting(store.folder, older)
