"""`wb.Workbench`: joins the parts of the panel to one another and to a sweep."""

import contextlib
from collections.abc import Iterator
from typing import Any, Literal

import ipywidgets
import pandas as pd

from workbench.core.errors import Error
from workbench.core.files import PathLike
from workbench.engines.selection import why_no_cuda
from workbench.graph.graph import Graph
from workbench.history.schema import Row
from workbench.history.store import History, open_history
from workbench.panels.assets import asset
from workbench.panels.background import BackgroundSweep
from workbench.panels.cells import when_replaced
from workbench.panels.counting import legal_configs, tally
from workbench.panels.header import header
from workbench.panels.knob_picker import KnobPicker
from workbench.panels.markup import box, error_box, heading
from workbench.panels.past_runs import PastRuns, local_time
from workbench.panels.subject import GivenSubject, MatmulForm, matmul_graph
from workbench.panels.sweep_controls import SweepControls
from workbench.panels.trials_view import TrialsView, as_result
from workbench.solvers.offers import Request
from workbench.solvers.own.kernel import Kernel
from workbench.tuning.result import SweepResult

_WELCOME = "Press Start. Each config is compiled, checked and timed, and appears here as it arrives."


class Workbench(ipywidgets.VBox):
    """Tunes a matmul set in the panel, or the `graph` or `kernel` given. docs/panel.md describes it."""

    def __init__(
        self,
        *,
        history: PathLike | History | Literal[False] | None = None,
        graph: Graph | None = None,
        kernel: Kernel | None = None,
        engine: str | None = None,
    ) -> None:
        super().__init__()
        given = _given(graph, kernel)
        request = Request.of(given or matmul_graph(1, 1, 1), engine, None, will_check=False)
        self._device = request.find_device(None)
        self._history = open_history(history)
        self._sweep: BackgroundSweep | None = None
        self._planned = 1

        self._subject = (
            GivenSubject(given, request.problems)
            if given
            else MatmulForm(self._device.engine, self._on_subject)
        )
        self._knobs = KnobPicker().add_class("wb-knobs")
        self._controls, self._message, self._trials = SweepControls(), ipywidgets.HTML(), TrialsView(_WELCOME)
        self._past = PastRuns(self._history, self._show_past) if self._history else None
        side = box(
            "wb-side", heading("Problem" if given else "Matmul"), self._subject, heading("Knobs"), self._knobs
        )
        main = box("wb-main", self._controls, self._message, self._trials)
        why_cpu = None if request.engine else why_no_cuda()
        top = ipywidgets.HTML(f"<style>{asset('panel.css')}</style>{header(self._device, why_cpu)}")
        self.children = [top, box("wb-columns", side, main), *([self._past] if self._past else [])]
        self.add_class("wb-panel")

        self._on_subject()
        self._knobs.observe(lambda _: self._count(), "value")
        self._controls.start.on_click(lambda _: self._start())
        self._controls.stop.on_click(lambda _: self._stop())
        when_replaced(self._stop)

    @property
    def graph(self) -> Graph | None:
        """The graph that Start would tune. None if the panel was given a kernel."""
        subject = self._subject.subject()
        return subject if isinstance(subject, Graph) else None

    @property
    def result(self) -> SweepResult | None:
        """The latest sweep's, once it has ended or been stopped."""
        return self._sweep.result if self._sweep else None

    @property
    def frame(self) -> pd.DataFrame:
        """The trials on show: those of the latest sweep so far, or of the past run that was picked."""
        return self._trials.shown.frame

    def __repr__(self) -> str:
        # A saved notebook keeps this text, and the inherited one would hold every child's state.
        return f"<Workbench: {self._device}>"

    def close(self) -> None:
        self._stop()
        super().close()

    @property
    def _is_running(self) -> bool:
        return self._controls.start.disabled

    @contextlib.contextmanager
    def _showing_errors(self) -> Iterator[None]:
        """An exception in a widget's callback would go to a log that nobody has open."""
        try:
            yield
        except Exception as error:
            self._message.value = error_box(error)

    def _on_subject(self) -> None:
        with self._showing_errors():
            request = Request.of(self._subject.subject(), self._device.engine, None, will_check=False)
            self._knobs.offer(request, self._device)
            self._count()

    def _count(self) -> None:
        self._message.value = ""
        with self._showing_errors():
            count = sum(legal_configs(self._subject.subject(), self._device, **self._knobs.options()))
            if not self._is_running:
                self._controls.report(f"Ready: {count:,} legal config{'s' * (count != 1)}.")

    def _start(self) -> None:
        if self._is_running:  # a double click arrives before the button is disabled
            return
        self._message.value = ""
        with self._showing_errors():
            subject, chosen, search = self._subject.subject(), self._knobs.options(), self._controls.options()
            counts = legal_configs(subject, self._device, **chosen)
            self._planned = sum(min(count, search["budget"] or count) for count in counts)
            options = chosen | search | {"engine": self._device.engine, "history": self._history or False}
            self._sweep = BackgroundSweep(
                subject, options, on_progress=self._show_live, on_end=self._show_end
            )
            self._trials.clear("Compiling the first configs…")
            self._controls.report("Starting…")
            self._set_running(True)
            self._sweep.start()

    def _stop(self) -> None:
        # A panel whose arguments were refused is closed too, before it has this attribute.
        if sweep := getattr(self, "_sweep", None):
            sweep.stop()

    def _set_running(self, is_running: bool) -> None:
        if self._past:
            self._past.table.disabled, self._past.table.value = is_running, ""
        self._controls.set_running(is_running)

    def _show_live(self, sweep: BackgroundSweep) -> None:
        with self._showing_errors():
            rows = list(sweep.rows)
            words, share = tally(rows, self._planned)
            self._controls.report(f"Running: {words}.", share)
            self._trials.show(as_result(rows))

    def _show_end(self, sweep: BackgroundSweep) -> None:
        with self._showing_errors():
            result = sweep.result
            if sweep.rows:
                self._trials.show(result or as_result(sweep.rows))
            else:
                self._trials.clear(_WELCOME)
            words, share = tally(sweep.rows, self._planned)
            ending = "Failed" if result is None else "Stopped" if result.interrupted else "Done"
            self._controls.report(f"{ending}: {words}.", share)
            if self._past:
                self._past.refresh()
        if sweep.error:
            self._message.value = error_box(sweep.error)
        self._set_running(False)

    def _show_past(self, rows: list[Row], run: dict[str, Any]) -> None:
        self._trials.show(as_result(rows), problem=run["problem"])
        self._controls.report(
            f"Past run of {local_time(run['timestamp'])} on {run['device']}: {run['problem']}"
        )


def _given(graph: Graph | None, kernel: Kernel | None) -> Graph | Kernel | None:
    for name, value, kind in (("graph", graph, Graph), ("kernel", kernel, Kernel)):
        if value is not None and not isinstance(value, kind):
            raise Error(f"{name} must be a wb.{kind.__name__}, not {type(value).__name__}.")
    if graph and kernel:
        raise Error("Give a graph or a kernel, not both.")
    return graph or kernel
