"""A sweep in a thread, so that buttons and other cells answer while it runs. No widgets are involved."""

import atexit
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from workbench.panels.state.warned import collected_warnings
from workbench.tuning.search.claims import on_waiting
from workbench.tuning.sweep import sweep

_SHORTEST_PAUSE_S = 0.2
# On the cpu engine, drawing takes a core from the kernel that is being timed.
_PAUSE_PER_DRAW = 10
_EXIT_WAIT_S = 5


class BackgroundSweep:
    """One thread sweeps, and another reports, so that a slow redraw never holds up a trial.

    `on_progress` is called when there is news, at most five times a second, and then `on_end` once.
    With `reports_in_turn`, the sweeping thread calls it for each row instead. That is for work that is timed
    in this process, where a redraw would hold the interpreter's lock in the middle of a sample.
    """

    def __init__(
        self,
        subject: Any,
        options: dict[str, Any],
        *,
        function: Callable[..., Any] | None = None,
        reports_in_turn: bool = False,
        on_progress: Callable[["BackgroundSweep"], None],
        on_end: Callable[["BackgroundSweep"], None],
    ) -> None:
        self.rows: list[Any] = []
        self.result: Any = None
        self.error: BaseException | None = None
        self.warnings: list[str] = []
        self.is_waiting = False  # for another sweep of the same problem
        self._function = function or sweep
        self._stop = threading.Event()
        self._on_row = on_progress if reports_in_turn else None
        # Daemons, because Python joins other threads before it runs the exit hook that would stop them.
        self._sweeper = threading.Thread(target=self._sweep, args=(subject, options), daemon=True)
        self._reporter = threading.Thread(target=self._report, args=(on_progress, on_end), daemon=True)

    def start(self) -> None:
        atexit.register(self._stop_for_exit)
        self._sweeper.start()
        self._reporter.start()

    def stop(self) -> None:
        self._stop.set()

    @property
    def is_stopping(self) -> bool:
        return self._stop.is_set()

    def wait(self, seconds: float | None = None) -> bool:
        """Whether the sweep ended, and was reported, in that time."""
        self._reporter.join(seconds)
        return not self._reporter.is_alive()

    def _sweep(self, subject: Any, options: dict[str, Any]) -> None:
        on_waiting.set(partial(setattr, self, "is_waiting"))
        try:
            with collected_warnings() as self.warnings:
                self.result = self._function(
                    subject, **options, progress=False, on_trial=self._add, stop=self._stop
                )
        except BaseException as error:  # a thread's traceback would land in whichever cell ran last
            self.error = error

    def _add(self, row: Any) -> None:
        self.rows.append(row)
        if self._on_row:
            self._on_row(self)

    def _report(self, on_progress: Callable[..., None], on_end: Callable[..., None]) -> None:
        reported, pause = (0, False), _SHORTEST_PAUSE_S
        while True:
            self._sweeper.join(pause)
            if not self._sweeper.is_alive():
                break
            if (news := (0 if self._on_row else len(self.rows), self.is_waiting)) != reported:
                reported, began = news, time.thread_time()
                on_progress(self)
                pause = max(_SHORTEST_PAUSE_S, _PAUSE_PER_DRAW * (time.thread_time() - began))
        atexit.unregister(self._stop_for_exit)
        on_end(self)

    def _stop_for_exit(self) -> None:
        """Lets the sweep store its last rows and end its worker."""
        self.stop()
        self._sweeper.join(_EXIT_WAIT_S)
