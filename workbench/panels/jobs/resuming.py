"""Which stopped run Resume continues, and with what settings. The history knows, so it outlasts a restart."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any, TypeVar

from workbench.batches.resuming import subject_of
from workbench.core.errors import Error
from workbench.graph.graph import Graph
from workbench.history.analysis.runs import hash_of, is_running
from workbench.history.store.edits import edits_of
from workbench.history.store.run_records import RunRecord
from workbench.history.text import counted
from workbench.objectives.stored import TIME, title_of
from workbench.panels.jobs.collect_job import collect_job
from workbench.panels.jobs.sweep_job import COLLECTION, SWEEP, Job, choice_of, is_side_run, sweep_job
from workbench.panels.state.knob_menu import as_choices
from workbench.panels.state.problem_sets import ProblemSet
from workbench.panels.state.reproduce import call
from workbench.panels.state.settings import CollectSettings, SearchSettings
from workbench.panels.state.shared import FROM_RECORDING, FROM_TILES, PanelState, Subject
from workbench.tuning.resuming import objective_of_run
from workbench.tuning.search.options import DEFAULT_BUDGET
from workbench.tuning.strategies.registry import STRATEGIES

Settings = TypeVar("Settings", SearchSettings, CollectSettings)


class Resumer:
    """A run keeps its own settings, but for those that the user has changed since the last start."""

    def __init__(self, state: PanelState) -> None:
        self._state = state
        # By kind, a run that is offered even though the panel shows another graph or set.
        self._picked: dict[str, str] = {}
        self._search, self._collecting, self._configs = (
            state.search,
            state.collecting,
            self._config_settings(),
        )
        state.observe(lambda _: self.unpick(SWEEP), "subject")

    def pick(self, run_id: str) -> None:
        if run := edits_of(self._state.store.folder).runs.get(run_id):
            self._picked[run.call.kind] = run_id

    def pick_newest(self, *kinds: str) -> None:
        """What a restart may have cut short: the newest run on this device, if it is of such a kind."""
        newest = next(self._runs(self._state.graph_device.name), None)
        if newest and newest.call.kind in kinds:
            self._picked.setdefault(newest.call.kind, newest.run_id)

    def unpick(self, kind: str) -> None:
        self._picked.pop(kind, None)

    def note_start(self, kind: str) -> None:
        self.unpick(kind)
        if kind == SWEEP:
            self._search, self._configs = self._state.search, self._config_settings()
        elif kind == COLLECTION:
            self._collecting = self._state.collecting

    def stopped(self, kind: str) -> RunRecord | None:
        """The picked run, or else the newest of the graph, kernel or set on show, if it is unfinished."""
        state = self._state
        device = state.device if kind == SWEEP else state.graph_device
        runs = [run for run in self._runs(device.name) if run.call.kind == kind]
        if all(run.finished for run in runs):
            return None
        shown = self._hash_on_show(kind)
        own = [run for run in runs if run.call.subject == shown]
        picked = [r for r in runs if r.run_id == self._picked.get(kind) and (r.call.source or r in own)]
        unfinished = (run for run in picked + own[:1] if not run.finished)
        return next((run for run in unfinished if not is_running(state.store.folder, run)), None)

    def describe(self, run: RunRecord) -> str:
        state, kind, settings = self._state, run.call.kind, self._settings_for(run)
        name = f" “{run.label}”" if run.label else ""
        words = f"Resume continues the {kind}{name} of {run.timestamp.astimezone():%Y-%m-%d %H:%M}"
        if run.call.subject != self._hash_on_show(kind):
            words += f", opening its {'graph' if kind == SWEEP else 'set'}"
        if (objective := objective_of_run(run)) != TIME or (kind == SWEEP and state.search.objective != TIME):
            words += f", by {title_of(objective)}"
        if settings.has_budget:
            words += f", up to {counted(settings.budget, 'trial')} for each problem"
        label = settings.name if kind == COLLECTION else settings.label.strip()
        if label != (run.label or ""):
            words += f", as “{label}”" if label else ", with no label"
        if self._takes_new_configs(run):
            words += (
                f", over the {'added tilings' if state.configs_from == FROM_TILES else 'knobs as now set'}"
            )
        if kind == COLLECTION and settings.tune != state.collecting.tune:
            words += f". It goes on {'tuning each problem' if settings.tune else 'without tuning'}"
        elif kind == SWEEP and state.search.reuse and not settings.reuse:
            words += ". It goes on remeasuring"
        return f"{words}."

    def job(self, run: RunRecord) -> Job:
        """It first brings the panel to what will run: the graph or set, the knobs and the settings."""
        state, kind = self._state, run.call.kind
        takes_new_configs = self._takes_new_configs(run)
        if not state.setting_for(objective := objective_of_run(run)):
            raise Error(
                f"That run ranks by the function {objective}, and a history holds only its name. "
                "Open the panel with that function as objective=, and press Resume."
            )
        if run.call.subject != self._hash_on_show(kind):
            self._open_subject(run)
        if kind == COLLECTION:
            state.collecting = self._settings_for(run)
            own = {name: run.call.options.get(name) or None for name in ("impl", "skip_impl", "timeout")}
            options = state.collecting.options() | own | {"collect": run.call.options["collect"]}
            return collect_job(state, options, run.run_id)
        state.search = self._settings_for(run)
        if takes_new_configs:
            return sweep_job(state, choice_of(state), state.search.options(), run.run_id)
        # It is passed on as it is, since a call from Python may have set knobs that the panel does not show.
        choice = {name: run.call.options.get(name) for name in ("solver", "knobs", "tiles")}
        state.choose(as_choices(choice["solver"], choice["knobs"]))
        if choice["tiles"]:
            with state.hold_trait_notifications():
                state.tiles, state.preferred_source = tuple(choice["tiles"]), FROM_TILES
        return sweep_job(state, choice, state.search.options(), run.run_id)

    def _runs(self, device: str) -> Iterator[RunRecord]:
        """Newest first."""
        for run in reversed(edits_of(self._state.store.folder).runs.values()):
            if run.call.devices == [device] and not is_side_run(run.label, run.call.options):
                yield run

    def _hash_on_show(self, kind: str) -> str | None:
        state = self._state
        if kind == SWEEP:
            return hash_of(state.subject.value) if isinstance(state.subject, Subject) else None
        return state.problem_set.hash if isinstance(state.problem_set, ProblemSet) else None

    def _takes_new_configs(self, run: RunRecord) -> bool:
        """Whether the user has set knobs or added tilings for this sweep's subject since the last start."""
        return (
            run.call.subject == self._hash_on_show(SWEEP)
            and self._state.configs_from != FROM_RECORDING
            and self._config_settings() != self._configs
        )

    def _config_settings(self) -> tuple[Any, ...]:
        return self._state.all_choices, self._state.tiles, self._state.preferred_source

    def _settings_for(self, run: RunRecord) -> Any:
        options, label = run.call.options, run.label or ""
        if run.call.kind == SWEEP:
            now = self._state.search
            budget = options["budget"] or (
                now.budget if options["strategy"] == "exhaustive" else DEFAULT_BUDGET
            )
            # A run from a script may have had a strategy that the panel does not offer.
            strategy = options["strategy"] if options["strategy"] in STRATEGIES else now.strategy
            own = SearchSettings(strategy, int(budget), options["seed"], options["reuse"], label)
            changed = _with_changes(own, self._search, now)
            # A run that remeasures goes on doing so, and no run changes its objective.
            objective = self._state.setting_for(objective_of_run(run)) or now.objective
            return replace(changed, reuse=own.reuse and changed.reuse, objective=objective)
        now = self._state.collecting
        budget = options["budget"] or (DEFAULT_BUDGET if options["tune"] else now.budget)
        collecting = CollectSettings(options["tune"], int(budget), options["baseline"])
        collecting = collecting if collecting.name == label else replace(collecting, label=label)
        # Tuned and untuned times would not make one series.
        return replace(_with_changes(collecting, self._collecting, now), tune=collecting.tune)

    def _open_subject(self, run: RunRecord) -> None:
        state = self._state
        subject = subject_of(state.store, run.run_id)
        if subject is None:
            raise Error("That run's kernel is not stored with it. Put it in the Graph tab, and press Resume.")
        if isinstance(subject, Graph):
            state.graph_to_edit = subject
        else:
            text = "".join(f"--reset --{problem.driver} {problem.text}\n" for problem in subject)
            state.reopen_set(ProblemSet(subject, call("wb.read_problems", text)))


def _with_changes(own: Settings, before: Settings, now: Settings) -> Settings:
    changes = {name: value for name, value in asdict(now).items() if value != getattr(before, name)}
    return replace(own, **changes)
