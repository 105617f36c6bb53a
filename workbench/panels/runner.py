"""Runs a panel's jobs, one at a time, and says how they are going. It has no widgets."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import traitlets

from workbench.core.errors import Error
from workbench.panels.background import BackgroundSweep
from workbench.panels.counting import counted, legal_count
from workbench.panels.jobs import Job, choice_of, offers_of
from workbench.panels.shown import Shown, as_result, nothing_shown
from workbench.panels.state import FROM_RECORDING, FROM_TILES, PanelState
from workbench.tuning.replay import Replay
from workbench.tuning.result import SweepResult


class Runner(traitlets.HasTraits):
    is_running = traitlets.Bool()
    can_resume = traitlets.Bool()
    status: Any = traitlets.Tuple(default_value=("", 0.0))  # words, and the share that is done
    error: Any = traitlets.Any()
    reports = traitlets.Int()  # rises when the job has more rows, and when it ends

    def __init__(self, state: PanelState) -> None:
        super().__init__()
        self._state = state
        self.job: Job | None = None
        self.sweep: BackgroundSweep | None = None
        self.result: SweepResult | None = None  # of the latest job that was shown
        state.observe(lambda _: self._say_if_ready(), ["subject", "narrowing", "tiles", "configs_from"])

    def start(self, make_job: Callable[[], Job]) -> bool:
        """Whether it started. If not, `error` says why, unless a job is already running."""
        if self.is_running:  # a double click arrives before the button is disabled
            return False
        self.error = None
        try:
            job = make_job()
        except Exception as error:
            self.error = error
            return False
        self.job, self.can_resume, self.status = job, False, ("Starting…", 0.0)
        self.sweep = BackgroundSweep(
            job.subject, job.options, function=job.function, on_progress=self._report, on_end=self._end
        )
        self.is_running = True
        if job.is_shown:
            self.result, self._state.shown, self._state.problem = None, nothing_shown(), ""
        self.sweep.start()
        return True

    def resume(self) -> bool:
        """The same call again, which finds the finished trials in the history."""
        job = self.job
        if job is None or (changes := job.resuming) is None:
            return False
        return self.start(lambda: replace(job, options={**job.options, **changes}))

    def stop(self) -> None:
        if self.sweep:
            self.sweep.stop()

    def _say_if_ready(self) -> None:
        if self.is_running:
            return
        state, self.error, self.can_resume = self._state, None, False
        if state.configs_from == FROM_RECORDING:
            self.status = (f"Ready to replay {state.recording.problem}.", 0.0)
            return
        try:
            counts = [legal_count(offers) for offers in offers_of(state, choice_of(state))]
        except Exception as error:
            self.status = (f"Not ready: {error if isinstance(error, Error) else repr(error)}", 0.0)
            return
        words = counted(sum(counts), "legal config")
        words += f" in {len(counts)} problems" * (len(counts) > 1)
        words += ", from the added tiles" * (state.configs_from == FROM_TILES)
        self.status = (f"Ready: {words}. Press Start to tune.", 0.0)

    def _report(self, sweep: BackgroundSweep, stage: str = "Running") -> None:
        assert self.job
        try:
            rows = list(sweep.rows)
            words, share = self.job.tally(rows, self.job.planned)
            self.status = (f"{stage}: {words}{self.job.purpose}.", 1.0 if stage == "Done" else share)
            if self.job.is_shown and rows:
                self._show(self.job, sweep.result or as_result(rows))
            self.reports += 1
        except Exception as error:  # a thread's traceback would land in whichever cell ran last
            self.error = error

    def _show(self, job: Job, result: SweepResult) -> None:
        shown = Shown(
            result.frame, self._state.store, f"{job.python}\nframe = result.frame", notes=result.notes
        )
        if isinstance(job.subject, Replay):
            caption = f"Recorded on {result.frame['device'].iloc[0]}. Nothing ran on this machine."
            shown = replace(shown, badge="replayed", caption=caption, notes=())
        self._state.shown = shown

    def _end(self, sweep: BackgroundSweep) -> None:
        assert self.job
        result = sweep.result
        is_stopped = result is not None and result.interrupted
        try:
            if self.job.is_shown:
                self.result = result
            self._report(sweep, "Failed" if result is None else "Stopped" if is_stopped else "Done")
            self._state.history_version += 1
            self.error = sweep.error or self.error
            self.can_resume = is_stopped and self.job.resuming is not None
        finally:
            self.is_running = False
