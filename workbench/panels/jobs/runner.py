"""Runs a panel's jobs, one at a time, and says how they are going. It has no widgets."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import traitlets

from workbench.core.errors import Error
from workbench.panels.jobs.background import BackgroundSweep
from workbench.panels.jobs.resuming import Resumer
from workbench.panels.jobs.sweep_job import Job, is_side_run, lapses, readiness
from workbench.panels.state.settings import SearchSettings
from workbench.panels.state.shared import CONFIG_TRAITS, PanelState, or_refusal
from workbench.panels.state.shown import Shown, as_result, nothing_shown
from workbench.panels.state.warned import collected_warnings
from workbench.tuning.result import SweepResult
from workbench.tuning.search.claims import WAITING
from workbench.tuning.search.replay import Replay


class Runner(traitlets.HasTraits):
    is_running = traitlets.Bool()
    is_dismissed = traitlets.Bool()  # its panel has left the page
    status: Any = traitlets.Tuple(default_value=("", 0.0))  # words, and the share that is done
    error: Any = traitlets.Any()
    warnings: Any = traitlets.Tuple()  # texts
    reports = traitlets.Int()  # rises when the job has more rows, and when it ends

    def __init__(self, state: PanelState) -> None:
        super().__init__()
        self._state, self.resumer = state, Resumer(state)
        self.job: Job | None = None
        self.sweep: BackgroundSweep | None = None
        self.result: SweepResult | None = None  # of the latest job that was shown
        self.tells_of_a_job = False  # whether the status does
        state.observe(lambda _: self._say_if_ready(), list(CONFIG_TRAITS))
        state.observe(lambda _: self._on_lesser_change(), ["search", "compile_fault"])
        state.observe(lambda change: self._on_objective(change.old, change.new), "search")
        state.observe(lambda _: self._on_edited_tiles(), "edited_tiles")

    def start(self, make_job: Callable[[], Job]) -> bool:
        """Whether it started. If not, `error` says why, unless a job is already running."""
        if self.is_running:  # a double click arrives before the button is disabled
            return False
        self.error = None
        try:
            with collected_warnings():  # the job raises them again
                job = make_job()
        except Exception as error:
            self.error = error
            return False
        self.job, self.tells_of_a_job, self.status = job, True, ("Starting…", 0.0)
        self.resumer.note_start(job.kind)
        self.sweep = BackgroundSweep(
            job.subject,
            job.options,
            function=job.function,
            reports_in_turn=job.reports_in_turn,
            on_progress=self._report,
            on_end=self._end,
        )
        self.is_running = True
        if job.is_shown:
            self.result, self._state.shown, self._state.problem = None, nothing_shown(), ""
        self.sweep.start()
        return True

    def stop(self) -> None:
        if self.sweep:
            self.sweep.stop()
            if self.is_running and self.job and self.job.while_stopping:
                self.status = (self.job.while_stopping, self.status[1])

    def dismiss(self) -> None:
        self.is_dismissed = True
        self.stop()

    def _on_lesser_change(self) -> None:
        """How the last job ended stays on show through a new Budget, or a compiler's late verdict."""
        if not self.tells_of_a_job or isinstance(or_refusal(self._state.search.options), Error):
            self._say_if_ready()

    def _on_objective(self, before: SearchSettings, now: SearchSettings) -> None:
        """The device may have no meter for the new one."""
        if before.objective != now.objective:
            self._say_if_ready()

    def _on_edited_tiles(self) -> None:
        """The status and warnings of Run in the Tiles tab were about the old text."""
        if self.job and is_side_run(None, self.job.options):
            self._say_if_ready()

    def _say_if_ready(self) -> None:
        if self.is_running:
            return
        self.error, self.tells_of_a_job = None, False
        with collected_warnings() as warned:
            try:
                words = readiness(self._state)
                warned += lapses(self._state)
            except Exception as error:
                words = f"Not ready: {error if isinstance(error, Error) else repr(error)}"
        self.status, self.warnings = (words, 0.0), tuple(warned)

    def _report(self, sweep: BackgroundSweep, stage: str = "Running") -> None:
        assert self.job
        try:
            rows = list(sweep.rows)
            words, share = self.job.tally(rows)
            if sweep.is_waiting:
                self.status = (f"{WAITING}.", share)
            elif stage == "Running" and sweep.is_stopping and self.job.while_stopping:
                self.status = (self.job.while_stopping, share)
            else:
                self.status = (f"{stage}: {words}{self.job.purpose}.", 1.0 if stage == "Done" else share)
            self.warnings = tuple(sweep.warnings)
            if self.job.is_shown and rows:
                self._show(self.job, sweep.result or as_result(rows))
            self.reports += 1
        except Exception as error:  # a thread's traceback would land in whichever cell ran last
            self.error = error

    def _show(self, job: Job, result: SweepResult) -> None:
        python = f"{job.python}\nframe = result.frame"
        shown = Shown(result.frame, self._state.store, python, notes=result.notes, origin=job)
        if isinstance(job.subject, Replay):
            caption = f"Recorded on {result.frame['device'].iloc[0]}. Nothing ran on this machine."
            shown = replace(shown, badge="replayed", caption=caption, notes=())
        self._state.shown = replace(shown, subject_python=job.subject_python)

    def _end(self, sweep: BackgroundSweep) -> None:
        assert self.job
        result = sweep.result
        is_stopped = result is not None and result.interrupted
        try:
            if self.job.is_shown:
                self.result = result
            if is_stopped and self.job.kind:
                self.resumer.pick(result.run_id)
            self._report(sweep, "Failed" if result is None else "Stopped" if is_stopped else "Done")
            self._state.history_version += 1
            self.error = sweep.error or self.error
        finally:
            self.is_running = False
