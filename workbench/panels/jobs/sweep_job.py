"""From a panel's settings to the call that Start makes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from workbench.core.errors import Error
from workbench.history.text import counted
from workbench.objectives.registry import find_objective
from workbench.panels.state.counting import is_estimate, legal_count, tally
from workbench.panels.state.reproduce import Code, call
from workbench.panels.state.settings import GIVEN_OBJECTIVE
from workbench.panels.state.shared import FROM_KNOBS, FROM_RECORDING, FROM_TILES, PanelState, usable
from workbench.tuning.measure.energy import check_meter
from workbench.tuning.search.replay import Replay
from workbench.workloads.search_spaces import SearchSpace

SWEEP, COLLECTION = "sweep", "collection"  # as in a run's record
ROOFS_LABEL = "roofs"
ONCE = {"strategy": "exhaustive", "budget": None, "reuse": False}


@dataclass(frozen=True, eq=False)
class Job:
    subject: Any
    options: dict[str, Any]
    python: str  # makes `result`
    tally: Callable[[Any], tuple[str, float]] = tally  # from its rows to words and the share that is done
    function: Callable[..., Any] | None = None  # in place of `wb.sweep`, whose `on_trial` and `stop` it takes
    kind: str = ""  # SWEEP or COLLECTION, if Resume can continue it
    is_shown: bool = True  # in the Sweep and Analyse tabs
    purpose: str = ""  # ends the status line
    subject_python: str = ""
    reports_in_turn: bool = False  # see BackgroundSweep
    while_stopping: str = ""  # the status after Stop, for a job that cannot end at once


def is_side_run(label: str | None, options: Mapping[str, Any]) -> bool:
    """Of Measure the roofs, or of Run in the Tiles tab. It leaves Resume with the sweep before it."""
    is_once = all(options.get(name) == value for name, value in ONCE.items())
    return label == ROOFS_LABEL or (is_once and len(options.get("tiles") or ()) == 1)


def choice_of(state: PanelState) -> dict[str, Any]:
    """The options that say which configs are in the running."""
    if state.configs_from == FROM_TILES:
        return {"tiles": list(state.tiles)}
    return state.menu.options(state.choices) if state.choices else {}


def lapses(state: PanelState) -> list[str]:
    """What the user chose in the Knobs tab and Start cannot try."""
    return state.menu.lapses(state.choices) if state.choices and state.configs_from == FROM_KNOBS else []


def readiness(state: PanelState) -> str:
    """What Start would do. It raises what would keep it from starting."""
    state.search.options()
    if state.configs_from == FROM_RECORDING:
        return f"Ready to replay {state.recording.problem}."
    check_meter(find_objective(state.objective), state.device)
    choice = choice_of(state)
    problems = search_spaces_of(state, choice)
    if state.compile_fault:
        raise Error(state.compile_fault)
    words = "about " * any(map(is_estimate, problems)) + counted(
        sum(map(legal_count, problems)), "legal config"
    )
    words += f" in {len(problems)} problems" * (len(problems) > 1)
    if any(choice.values()):
        words += ", from the added tiles" if "tiles" in choice else ", as set in the Knobs tab"
    return f"Ready: {words}. Press Start to tune."


def search_spaces_of(state: PanelState, choice: dict[str, Any]) -> list[list[SearchSpace]]:
    """For each problem. It is an error, which names the rule at fault, if a problem has no legal config."""
    catalog = state.request(choice.get("solver")).catalog(state.device)
    tasks = catalog.tasks(catalog.check(choice.get("knobs")), choice.get("tiles"))
    return [[replace(s, space=task.busy_waits.widen(s.space)) for s in task.search_spaces] for task in tasks]


def planned_trials(search_spaces: Sequence[SearchSpace], search: dict[str, Any]) -> int:
    count = legal_count(search_spaces)
    return min(count, search["budget"] or count)


def _in_python(options: dict[str, Any]) -> dict[str, Any]:
    """As with a kernel, a script uses the function that the panel was given by that argument's name."""
    is_function = options.get("objective") == GIVEN_OBJECTIVE
    return options | ({"objective": Code("objective")} if is_function else {})


def sweep_python(state: PanelState, options: dict[str, Any]) -> str:
    subject = usable(state.subject)
    sweep = call(
        "wb.sweep",
        Code(subject.variable),
        engine=state.device.engine,
        **_in_python(options),
        **state.history_option,
    )
    return f"{subject.python}\n\nresult = {sweep}"


def sweep_job(
    state: PanelState, choice: dict[str, Any], search: dict[str, Any], resume: str | None = None
) -> Job:
    planned = sum(planned_trials(search_spaces, search) for search_spaces in search_spaces_of(state, choice))
    subject, options = usable(state.subject), choice | search
    arguments = options | {"engine": state.device.engine, "history": state.store}
    arguments["objective"] = state.with_objective(options.get("objective"))
    if resume:  # an option that is left out would be the run's own
        blank = {"knobs": {}, "seed": 0, "label": ""}
        arguments |= {name: arguments.get(name) or blank[name] for name in blank} | {"resume": resume}
    return Job(
        subject.value,
        arguments,
        sweep_python(state, options | ({"resume": resume} if state.history else {})),
        partial(tally, planned=planned, resumed=resume),
        kind="" if is_side_run(None, options) else SWEEP,
        subject_python=subject.python,
    )


def replay_job(state: PanelState) -> Job:
    """Nothing is stored: the times are another machine's."""
    recording, search = state.recording, state.search.options()
    which = {"problem": recording.problem, "device": recording.device}
    options = {name: search.get(name) for name in ("objective", "strategy", "budget", "seed")} | {
        "history": False
    }
    python = f"recording = {call('wb.Replay', recording.path, **which)}\n"
    python += f"result = {call('wb.sweep', Code('recording'), **_in_python(options))}"
    options["objective"] = state.objective
    return Job(Replay(recording.history.folder, **which), options, python)


def next_python(state: PanelState) -> str:
    if state.configs_from == FROM_RECORDING:
        return replay_job(state).python
    return sweep_python(state, choice_of(state) | state.search.options())


def next_job(state: PanelState) -> Job:
    if state.configs_from == FROM_RECORDING:
        return replay_job(state)
    return sweep_job(state, choice_of(state), state.search.options())
