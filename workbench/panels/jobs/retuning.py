"""Sweeps a kernel again whenever it is saved, starting from the last winners. It has no widgets."""

import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import traitlets

from workbench.history.store.schema import Row
from workbench.objectives.stored import best_of, value_text
from workbench.panels.jobs.runner import Runner
from workbench.panels.jobs.sweep_job import Job, choice_of, sweep_job
from workbench.panels.state.shared import PanelState
from workbench.space.knobs import Config, config_of, format_config
from workbench.tuning.search.starting import LEADERS, leading_configs
from workbench.workloads.user.tunable import Tunable

_POLL_SECONDS = 0.1


class Editor(Protocol):
    is_checking: bool  # whether the compiler has yet to give its verdict
    is_sound: bool  # whether the kernel could be made, and compiles

    def files(self) -> Sequence[Path]: ...

    def reload(self) -> None: ...


class Retuner(traitlets.HasTraits):
    words = traitlets.Unicode()  # how the latest save fared

    def __init__(self, state: PanelState, runner: Runner) -> None:
        super().__init__()
        self._state, self._runner = state, runner
        self._editor: Editor | None = None
        self._session = threading.Event()  # set to wake its thread, and replaced to end it
        self._is_wanted = False
        self._job: Job | None = None
        self._name, self._winners = "", list[Config]()
        self._best: Row | None = None
        runner.observe(lambda change: None if change.new else self._on_end(), "is_running")
        runner.observe(lambda _: self.follow(None), "is_dismissed")

    def follow(self, editor: Editor | None) -> None:
        """Watches the editor's files from now on. None turns it off."""
        ended, self._session = self._session, threading.Event()
        self._editor, self._is_wanted, self.words = editor, False, ""
        ended.set()
        if editor:
            arguments = (editor, self._session, _stamps(editor.files()))
            threading.Thread(None, self._watch, "workbench-retune", arguments, daemon=True).start()

    def on_save(self) -> None:
        self._is_wanted = self._editor is not None
        self.wake()

    def wake(self) -> None:
        self._session.set()

    def _watch(self, editor: Editor, session: threading.Event, handled: dict[Path, object]) -> None:
        seen = handled
        while self._session is session:
            session.wait(_POLL_SECONDS)
            session.clear()
            before, seen = seen, _stamps(editor.files())
            handled = seen | {path: stamp for path, stamp in handled.items() if path in seen}
            with self._state.drawing:
                if self._session is not session:
                    return
                try:
                    # An editor may write in several steps, so a change must first have come to rest.
                    if seen == before and seen != handled:
                        handled, self._is_wanted = seen, True
                        editor.reload()
                    if self._is_wanted:
                        self._step(editor)
                except Exception as error:  # a thread's traceback would land in whichever cell ran last
                    self._is_wanted, self._runner.error = False, error

    def _step(self, editor: Editor) -> None:
        runner = self._runner
        if runner.is_running and runner.job and isinstance(runner.job.subject, Tunable):
            runner.stop()  # its code is out of date, and a C kernel that hangs would hold up the compiler
            return
        if editor.is_checking:
            return
        if not editor.is_sound:
            self._is_wanted, self.words = False, "Not tuned: mend the mistake, and save again."
        elif not runner.is_running:
            self._is_wanted = False
            has_started = runner.start(self._next_job)
            self.words = "Tuning…" if has_started else "Not tuned: the sweep could not start."
        else:
            self.words = "It will be tuned when the job that is running has ended."

    def _next_job(self) -> Job:
        state = self._state
        is_known = self._winners and state.described.value.name == self._name
        start = {"start": self._winners} if is_known else {}
        self._job = sweep_job(state, choice_of(state), state.search.options() | start)
        return self._job

    def _on_end(self) -> None:
        job, result = self._runner.job, self._runner.result
        if job and job.is_shown and isinstance(job.subject, Tunable):
            if job.subject.name != self._name:
                self._name, self._winners, self._best = job.subject.name, [], None
            rows = [row for row in result.rows if not row["is_baseline"]] if result else []
            leaders, best = leading_configs(rows), best_of(rows)
            self._winners = [*leaders, *(each for each in self._winners if each not in leaders)][:LEADERS]
            if job is self._job and self._editor:
                self.words = _comparison(best, self._best) if result and not result.interrupted else ""
            if best and result and not result.interrupted:
                self._best = best
        self.wake()


def _comparison(now: Row | None, before: Row | None) -> str:
    def described(row: Row) -> str:
        config = config_of(row)
        return value_text(row) + f" with {format_config(config)}" * bool(config)

    words = f"Now {described(now)}." if now else "No config passes now. The Sweep tab says why."
    return f"{words} Before: {described(before)}." if before else words


def _stamps(paths: Sequence[Path]) -> dict[Path, object]:
    stamps: dict[Path, object] = dict.fromkeys(paths)
    for path in paths:
        try:
            status = os.stat(path)
        except OSError:
            continue
        stamps[path] = status.st_ino, status.st_size, status.st_mtime_ns
    return stamps
