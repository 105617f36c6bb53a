"""`wb.sweep`."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from workbench.core.errors import Error
from workbench.graph.graph import Graph
from workbench.history.schema import Row
from workbench.history.store import open_history
from workbench.history.writer import RunWriter
from workbench.solvers.offers import Offer, Request, without_empty
from workbench.solvers.own.kernel import Kernel
from workbench.solvers.settings import BUSY_WAIT
from workbench.tuning.children import Stopped
from workbench.tuning.cluster import cluster_stations
from workbench.tuning.live import LiveContest
from workbench.tuning.options import Options
from workbench.tuning.replay import Replay
from workbench.tuning.result import SweepResult
from workbench.tuning.run import Run
from workbench.tuning.search import Contest, search
from workbench.tuning.station import LocalStation, Station


def sweep(
    subject: Graph | Kernel | Replay,
    *,
    engine: str | None = None,
    device: int | None = None,
    solver: Any = None,
    knobs: Mapping[str, Any] | None = None,
    tiles: Any = None,
    strategy: str = "model",
    seed: int | None = None,
    budget: int | None = None,
    seconds: float | None = None,
    timeout: float | None = None,
    cache: str = "cold",
    reuse: bool = True,
    baseline: bool = True,
    history: Any = None,
    label: str | None = None,
    client: Any = None,
    progress: bool = True,
    on_trial: Callable[[Row], object] | None = None,
    stop: threading.Event | None = None,
) -> SweepResult:
    """Compiles, checks and times configs, and stores a row for each. docs/sweeps.md has every option.

    Ctrl-C, or setting `stop`, returns the trials so far.
    """
    options = Options.checked(
        strategy=strategy,
        seed=seed,
        budget=budget,
        seconds=seconds,
        timeout=timeout,
        cache=cache,
        reuse=reuse,
        baseline=baseline,
    )
    if not isinstance(label, str | None):
        raise Error(f"label must be text, not {label!r}.")
    if not (on_trial is None or callable(on_trial)):
        raise Error(f"on_trial must be a function of one row, not {on_trial!r}.")
    if not (stop is None or hasattr(stop, "is_set")):
        raise Error(f"stop must be a threading.Event, not {stop!r}.")
    with Sweeper(options, history, label=label, progress=progress, on_trial=on_trial, stop=stop) as sweeper:
        if isinstance(subject, Replay):
            for name, value in (("engine", engine), ("device", device), ("tiles", tiles), ("client", client)):
                if value is not None:
                    raise Error(f"A Replay runs nothing, so it takes no {name}.")
            sweeper.add_replay(subject, solver, knobs)
        else:
            request = Request.of(subject, engine, solver, will_check=True)
            if not request.problems:
                raise Error("There is nothing to tune: every output of the graph is empty.")
            for station in sweeper.open_stations(request, device, client):
                narrowed, values = request.narrow(station.device, knobs, tiles)
                for offers in narrowed:
                    sweeper.add(subject, offers, station, values.get(BUSY_WAIT, []))
        return sweeper.run()


class Sweeper:
    """Gathers contests, so that every mistake in the request is found before any of them runs."""

    def __init__(
        self,
        options: Options,
        history: Any,
        *,
        label: str | None = None,
        progress: bool = True,
        on_trial: Callable[[Row], object] | None = None,
        stop: threading.Event | None = None,
        on_summary: Callable[[str], object] | None = None,
    ) -> None:
        """`on_summary` gets each contest's summary as it ends."""
        self._on_summary = on_summary
        self._options, self._deadline = options, time.monotonic() + options.seconds
        store = open_history(history)
        self.folder: Path | None = store.folder if store else None
        self._writer = RunWriter(self.folder)
        self._run = Run(self._writer, label, stop, on_trial, progress)
        self._contests: list[Callable[[], Contest]] = []
        self._stations = contextlib.ExitStack()

    def __enter__(self) -> "Sweeper":
        return self

    def __exit__(self, *exception: object) -> None:
        self._stations.close()

    @property
    def rows(self) -> list[Row]:
        return self._run.rows

    def open_stations(self, request: Request, device: int | None, client: Any = None) -> list[Station]:
        """One for each kind of device. They close with the sweeper."""
        if client is None:
            stations: list[Station] = [LocalStation(request.find_device(device))]
        else:
            stations = [*cluster_stations(client, request.engine, device)]
        for station in stations:
            self._stations.callback(station.close)
        return stations

    def add(
        self,
        subject: Graph | Kernel,
        offers: list[Offer],
        station: Station,
        busy_waits: list[Any],
        **columns: Any,
    ) -> None:
        graph_hash = self._writer.add_object(subject.to_json()) if isinstance(subject, Graph) else None
        columns = {"problem_name": subject.name, "graph_hash": graph_hash, **columns}
        busy_wait_us = busy_waits[0] if len(busy_waits) == 1 else None
        arguments = (
            without_empty(offers),
            station,
            self._options,
            self._writer,
            self.folder,
            busy_wait_us,
            columns,
        )
        self._contests.append(functools.partial(LiveContest, *arguments))

    def add_replay(self, replay: Replay, solver: Any, knobs: Any) -> None:
        for contest in replay.contests(solver, knobs, self._options.baseline):
            self._contests.append(functools.partial(lambda made: made, contest))

    def run(self) -> SweepResult:
        """If it fails part-way, the error's `result` has the trials so far."""
        run, interrupted = self._run, False
        self._writer.open()
        try:
            try:
                for index, make_contest in enumerate(self._contests):
                    now = time.monotonic()
                    share = (self._deadline - now) / (len(self._contests) - index)
                    first = len(run.rows)
                    try:
                        search(make_contest(), self._options, run, now + share)
                    finally:
                        run.end_progress()
                        if self._on_summary:
                            self._on_summary(SweepResult(run.rows[first:], {}, [], False).summary())
            except (KeyboardInterrupt, Stopped):
                interrupted = True
            finally:
                self._writer.close()
        except Error as error:
            error.result = SweepResult(run.rows, self._writer.objects, run.notes, True)  # type: ignore[attr-defined]
            raise
        return SweepResult(run.rows, self._writer.objects, run.notes, interrupted)
