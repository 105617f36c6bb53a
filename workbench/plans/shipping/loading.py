"""`wb.Plan.load`: keeps each saved choice that still fits, and plans the other problems afresh."""

from dataclasses import replace
from typing import Any

from workbench.core.cautions import warn
from workbench.core.errors import Error
from workbench.core.files import PathLike, read_text
from workbench.engines.registry import BACKENDS
from workbench.history.history import open_history
from workbench.plans.choosing import Decision, from_config
from workbench.plans.measuring import Tuner
from workbench.plans.plan import Plan
from workbench.plans.planning import assemble, from_history
from workbench.plans.shipping.saved import SavedChoice, SavedPlan, check_setting_names
from workbench.solvers.settings import DETERMINISTIC, WORKSPACE_LIMIT
from workbench.tuning.search.options import Options
from workbench.workloads.search_spaces import Catalog, Request, Task, Values


def load_plan(
    path: PathLike, subject: Any, engine: str | None, device: int | None, knobs: Any, history: Any
) -> Plan:
    saved = _read(path, needs_graph=subject is None)
    request = Request.of(saved.graph if subject is None else subject, engine)
    if request.engine is None:
        request = replace(request, engine=_usable_engine(saved))
    catalog = request.catalog(request.find_device(device))
    values = _settings(path, saved, knobs, catalog)
    tasks = catalog.tasks(values)
    has_others = bool(saved.choices.keys() - {task.workload.key for task in tasks})
    chosen, misfits = [], dict[str, list[str]]()
    for task in tasks:
        decision = _as_saved(task, saved.choices.get(task.workload.key), has_others)
        if isinstance(decision, str):
            misfits.setdefault(decision, []).append(f"`{task.workload.key}`")
            decision = _afresh(task, values, history, saved.objective)
        chosen.append(replace(decision, objective=saved.objective))
    notes = [f"{path}: {why} Planned afresh: {_some(problems)}." for why, problems in misfits.items()]
    for note in notes:
        warn(note)
    plan = assemble(request.program, chosen, catalog.device, values)
    plan.notes += notes
    return plan


def _read(path: PathLike, *, needs_graph: bool) -> SavedPlan:
    text = read_text(path)
    try:
        saved = SavedPlan.from_json(text)
    except Error as error:
        raise Error(f"{path}: {error}") from None
    if needs_graph and saved.graph is None:
        if saved.subject is not None:
            raise Error(
                f"{path} is a plan of {saved.subject}, and holds none of its code. "
                "Pass the wb.Kernel or wb.Function too: wb.Plan.load(path, subject)."
            )
        raise Error(
            f"{path} has no graph, because plan.export writes only the choices. Pass the graph or kernel "
            "too, as wb.Plan.load(path, subject), or write the file with plan.save."
        )
    return saved


def _usable_engine(saved: SavedPlan) -> str | None:
    """The file's, if this machine has it."""
    named = (BACKENDS.get(choice.engine) for choice in saved.choices.values())
    backend = next(named, None)
    return backend.name if backend and not backend.why_unusable() else None


def _settings(path: PathLike, saved: SavedPlan, knobs: Any, catalog: Catalog) -> Values:
    given = catalog.check(knobs)
    check_setting_names(knobs or {})
    # Another subject than the saved one may lack a global knob.
    lacking = {DETERMINISTIC, WORKSPACE_LIMIT} - {*catalog.program.global_knobs}
    kept = {id: value for id, value in saved.settings.items() if id not in {*given, *lacking}}
    if WORKSPACE_LIMIT in kept:  # its range is what the configs need on this device
        most = catalog.knobs[WORKSPACE_LIMIT].constraint.max or 0
        kept[WORKSPACE_LIMIT] = min(kept[WORKSPACE_LIMIT], most)
    try:
        return catalog.check(kept) | given
    except Error as error:
        raise Error(f"{path}: {error} Pass knobs= to replace the saved value.") from None


def _as_saved(task: Task, choice: SavedChoice | None, has_other_problems: bool) -> Decision | str:
    """Or why the choice does not fit."""
    if choice is None:
        cause = ", whose shapes, types or fusion differ" if has_other_problems else ""
        return f"It has no choice for some of today's problems{cause}."
    if (choice.engine, choice.device) != (task.device.engine, task.device.name):
        return (
            f"It was saved for the {choice.engine} engine on {choice.device}, and this is the {task.device}."
        )
    if choice.solver not in [solver.id for solver in task.program.solvers()]:
        return f"There is no solver {choice.solver!r} here."
    if choice.solver not in [each.solver.id for each in task.search_spaces]:
        return f"The solver {choice.solver} no longer applies."
    decision = from_config(task.search_spaces, choice.solver, choice.config, "saved")
    if decision is None:
        return f"A config of {choice.solver} is not legal here."
    if choice.source_hash in (None, decision.source_hash):
        return replace(decision, saved_time_us=choice.time_us)
    # A built-in solver is right in every config. A user's code is known to be only where it was checked.
    return decision if task.workload.trusts_solvers else f"The code of {task.program.name} has changed."


def _afresh(task: Task, values: Values, history: Any, objective: str) -> Decision:
    tuner = Tuner(values, Options.checked(objective=objective), history, False)
    decision = from_history(task, tuner, open_history(history), may_measure=False)
    assert decision
    return decision


def _some(problems: list[str], most: int = 3) -> str:
    return ", ".join(problems[:most]) + (f" and {len(problems) - most} more" if len(problems) > most else "")
