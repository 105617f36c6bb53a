"""From a panel's settings to the call that Start makes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.panels.counting import legal_count, tally
from workbench.panels.reproduce import Code, call
from workbench.panels.state import FROM_RECORDING, FROM_TILES, PanelState, usable
from workbench.solvers.offers import Offer, without_empty
from workbench.tuning.replay import Replay


@dataclass(frozen=True, eq=False)
class Job:
    subject: Any
    options: dict[str, Any]
    planned: int  # trials; 0 if that is not known
    python: str  # makes `result`
    function: Callable[..., Any] | None = None  # in place of `wb.sweep`, whose `on_trial` and `stop` it takes
    tally: Callable[[Any, int], tuple[str, float]] = tally
    resuming: Mapping[str, Any] | None = None  # the options that make it go on from where it was stopped
    is_shown: bool = True  # in the Sweep and Analyse tabs
    purpose: str = ""  # ends the status line


def choice_of(state: PanelState) -> dict[str, Any]:
    """The options that say which configs are in the running."""
    return {"tiles": list(state.tiles)} if state.configs_from == FROM_TILES else usable(state.narrowing)


def offers_of(state: PanelState, choice: dict[str, Any]) -> list[list[Offer]]:
    """For each problem. It is an error, which names the rule at fault, if a problem has no legal config."""
    request = state.request(choice.get("solver"))
    narrowed, _ = request.narrow(state.device, choice.get("knobs"), choice.get("tiles"))
    return [without_empty(offers) for offers in narrowed]


def planned_trials(offers: Sequence[Offer], search: dict[str, Any]) -> int:
    count = legal_count(offers)
    return min(count, search["budget"] or count)


def sweep_python(state: PanelState, options: dict[str, Any]) -> str:
    subject = usable(state.subject)
    sweep = call(
        "wb.sweep", Code(subject.variable), engine=state.device.engine, **options, **state.history_option
    )
    return f"{subject.python}\n\nresult = {sweep}"


def sweep_job(state: PanelState, choice: dict[str, Any], search: dict[str, Any]) -> Job:
    planned = sum(planned_trials(offers, search) for offers in offers_of(state, choice))
    options = choice | search
    place = {"engine": state.device.engine, "history": state.store}
    subject, python = usable(state.subject).value, sweep_python(state, options)
    return Job(subject, options | place, planned, python, resuming={"reuse": True})


def replay_job(state: PanelState) -> Job:
    """Nothing is stored: the times are another machine's."""
    recording, search = state.recording, usable(state.search)
    which = {"problem": recording.problem, "device": recording.device}
    options = {name: search.get(name) for name in ("strategy", "budget", "seed")} | {"history": False}
    python = f"recording = {call('wb.Replay', str(recording.folder), **which)}\n"
    python += f"result = {call('wb.sweep', Code('recording'), **options)}"
    return Job(Replay(recording.folder, **which), options, 0, python)


def next_job(state: PanelState) -> Job:
    if state.configs_from == FROM_RECORDING:
        return replay_job(state)
    return sweep_job(state, choice_of(state), usable(state.search))
