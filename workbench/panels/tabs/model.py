"""The Model tab: a PyTorch module from the notebook, where its time goes, and its tuning."""

import time
from dataclasses import replace
from functools import partial
from typing import Any

import ipywidgets
from IPython.core.getipython import get_ipython

from workbench.core.errors import Error
from workbench.history.exchange.bundle import Bundle
from workbench.history.exchange.sources import read_source
from workbench.history.history import History
from workbench.history.store.model_files import MODEL_FILES
from workbench.models.tuned_model import NEEDS_PYTORCH, has_pytorch
from workbench.panels.jobs.model_job import ModelRequest, model_job, model_python
from workbench.panels.state.histories import model_histories
from workbench.panels.state.models import ModelRun, inputs_in_notebook, modules_in_notebook
from workbench.panels.state.paths import typed_path
from workbench.panels.state.reproduce import call, script
from workbench.panels.tabs.base import Tab
from workbench.panels.tabs.model_results import ModelResults, OnShow
from workbench.panels.widgets.markup import box, field, set_options, set_visible, tag, warning_box
from workbench.reports.models import ModelAccount, accounts_of

_LATEST = "latest"
_PAUSE_PER_DRAW = 20
_WELCOME = (
    "Choose a PyTorch module and example inputs. Profile shows where its time goes, and Tune makes it "
    "faster for inference. Leave the model alone in other cells while either runs."
)
_NO_PYTORCH = f"{NEEDS_PYTORCH}, and then restart the kernel. Earlier tunings open without it."
_FIGURES = "figures = [wb.plots.model_parts(record){}]  # each has .show()"


class ModelTab(Tab):
    offers_start = False

    def __init__(self, *context: Any) -> None:
        super().__init__(*context)
        given = self.state.given_model
        self._model = _expression("Model", given.model, "a name or an expression")
        self._inputs = _expression("Example inputs", given.inputs, "x, (x, mask) or a dict")
        self._modules = field("Modules in the notebook", ipywidgets.Dropdown(), 3)
        self._tensors = field("Tensors in the notebook", ipywidgets.Dropdown(), 3)
        self._seconds = field("Seconds", ipywidgets.FloatText(120), 1)
        self._mistake, self._opening, self._placeholder = (ipywidgets.HTML() for _ in range(3))
        self._profile = self.button(
            "Profile", lambda: self._start(None), "Time each part in PyTorch, and tune nothing", self._mistake
        )
        self._tune = self.button(
            "Tune", lambda: self._start(self._seconds.value), "Tune, check and time it", self._mistake
        )
        self._tune.button_style = "primary"
        form = box(
            "wb-stack",
            box(
                "wb-pair",
                box("wb-toolbar", self._modules, self._model),
                box("wb-toolbar", self._tensors, self._inputs),
            ),
        )
        self._source = field("Show", ipywidgets.Dropdown(), 6)
        path = ipywidgets.Text(placeholder="report.html, then Enter", continuous_update=False)
        self._path = field("Open a report, history or saved file", path, 4)
        self._actions = box("wb-toolbar wb-model-actions", self._seconds, self._profile, self._tune)
        form.children += (self._actions,)
        has_torch = has_pytorch()
        set_visible(form, has_torch)
        self._results = ModelResults(self)
        self._opened: dict[str, OnShow] = {}
        self._stored: tuple[Any, dict[str, OnShow]] = (None, {})
        self._chosen = ""
        self._on_show: OnShow | None = None
        self.children = [
            ipywidgets.HTML("" if has_torch else warning_box(_NO_PYTORCH)),
            form,
            self._mistake,
            box("wb-toolbar", self._source, self._path),
            self._opening,
            self.message,
            self._placeholder,
            self._results,
        ]

        self.watch(partial(self._take, self._modules, self._model), self._modules, place=self._mistake)
        self.watch(partial(self._take, self._tensors, self._inputs), self._tensors, place=self._mistake)
        self.watch(self._list_names, self._model, self._inputs, self._seconds, place=self._mistake)
        self.watch(self._on_source, self._source)
        self.watch(self._open, self._path, place=self._opening)
        self.watch_enter(self._open, self._path, self._opening)
        self.redraw_on(self.runner, "is_running")
        self._next_draw = 0.0
        self.runner.observe(lambda _: self._on_report(), "reports")
        if shell := get_ipython():
            shell.events.register("post_run_cell", self._after_cell)

    def add_viewers(self, count: int) -> None:
        if count > 0:
            self.redraw()  # a cell may have made a model, or tuned one, meanwhile
        super().add_viewers(count)

    def draw(self) -> None:
        self._profile.disabled = self._tune.disabled = self.runner.is_running
        self._list_names()
        offered = self._offered()
        labels = {f"{number}. {each.label}": key for number, (key, each) in enumerate(offered.items(), 1)}
        set_options(
            self._source, {"nothing yet" if not offered else "choose a tuning…": ""} | labels, self._chosen
        )
        self._on_show = offered.get(self._source.value)
        is_starting = self._chosen == _LATEST and self._is_running
        words = "Capturing the model…" if is_starting else _WELCOME * has_pytorch()
        self._placeholder.value = tag("div", "wb-empty", words) if words and not self._on_show else ""
        self._results.show(self._on_show)

    def python(self) -> str:
        if not (shown := self._on_show):
            return script(model_python(self.state, self._request(self._seconds.value)))
        whole = ", wb.plots.model_times(record)" * bool(shown.account.record.timings)
        has_times = any(part.pytorch_us for part in shown.account.record.parts)
        return script(shown.python, "frame = record.frame()\n" + _FIGURES.format(whole) * has_times)

    @property
    def _is_running(self) -> bool:
        job = self.runner.job
        return self.runner.is_running and job is not None and isinstance(job.subject, ModelRun)

    def _request(self, seconds: float | None) -> ModelRequest:
        return ModelRequest(self._model.value.strip(), self._inputs.value.strip(), seconds)

    def _start(self, seconds: float | None) -> None:
        if not self.runner.is_running:  # a double click arrives before the button is disabled
            job, self._chosen = model_job(self.state, self._request(seconds)), _LATEST
            self.runner.start(lambda: job)

    def _on_report(self) -> None:
        """A tuning waits while the tab draws, so that gets only a small share of its time."""
        if self._is_running and (began := time.monotonic()) >= self._next_draw:
            self.redraw()
            self._next_draw = began + _PAUSE_PER_DRAW * (time.monotonic() - began)

    def _after_cell(self, _: object) -> None:
        """It may have made a model, or tuned one. Every later cell pays for this, so it draws little."""
        if self._viewers and not self.runner.is_running:
            with self.state.drawing, self.showing_errors():
                self._list_names()
                stored = self._stored
                if self._in_histories() is not stored[1]:
                    self.redraw()

    def _list_names(self) -> None:
        with self.writing():
            for menu, text, found in (
                (self._modules, self._model, modules_in_notebook()),
                (self._tensors, self._inputs, inputs_in_notebook()),
            ):
                set_options(menu, {"pick one…" if found else "none": ""} | found, text.value.strip())

    def _take(self, menu: ipywidgets.Dropdown, text: ipywidgets.Text) -> None:
        with self.writing():
            text.value = menu.value

    def _on_source(self) -> None:
        self._chosen = self._source.value
        self.redraw()

    def _offered(self) -> dict[str, OnShow]:
        """This panel's own runs come first. A tuning that the history also has is listed once."""
        state, own = self.state, {}
        latest = self.runner.job.subject if self.runner.job and self._is_running else state.model_run
        runs = {_LATEST: latest, "tuned": state.tuned_run if state.tuned_run is not latest else None}
        for key, run in runs.items():
            if run and run.record and (run.record.parts or run.record.notes):
                label = f"this panel's {'tuning' if run.is_tuning else 'profile'} of {run.record.name}"
                is_live = self._is_running and run is latest
                own[key] = OnShow(ModelAccount(run.record), label, run.python, state.store, run, is_live)
        records = [each.account.record for each in own.values()]
        stored = {
            key: each for key, each in self._in_histories().items() if each.account.record not in records
        }
        return own | self._opened | stored

    def _in_histories(self) -> dict[str, OnShow]:
        histories = model_histories(self.state)
        files = [MODEL_FILES.paths(each.history.folder) for each in histories.values()]
        if files != self._stored[0]:
            found: dict[str, OnShow] = {}
            for name, each in histories.items():
                texts = MODEL_FILES.read_all(each.history.folder)
                found |= _listed(replace(Bundle.of_rows([]), models=texts), name, each.path, each.history)
            self._stored = files, found
        return self._stored[1]

    def _open(self) -> None:
        if not self._path.value.strip():
            return
        path = typed_path(self._path.value)

        def read() -> dict[str, OnShow]:
            history = History(path) if path.is_dir() else None
            if not (found := _listed(read_source(path), f"opened: {path.name}", str(path), history)):
                raise Error(f"{path} holds no tuning of a model.")
            return found

        def add(found: dict[str, OnShow]) -> None:
            self._opened, self._chosen = self._opened | found, next(iter(found))
            self.redraw()

        self.in_background(read, add, self._opening)


def _listed(bundle: Bundle, origin: str, path: str | None, history: History | None) -> dict[str, OnShow]:
    records, found = call("wb.model_records", *[path] if path else []), {}
    accounts = accounts_of(bundle)
    for age, (name, account) in enumerate(accounts.items(), 1):
        record, when = account.record, f", {account.made.astimezone():%Y-%m-%d %H:%M}" if account.made else ""
        label = f"{record.name} on {record.device}{when} ({origin})"
        python = f"record = {records}[{len(accounts) - age}]"
        found[f"{path} {name}"] = OnShow(account, label, python, history)
    return found


def _expression(label: str, given: Any, example: str) -> ipywidgets.Text:
    hint = example if given is None else f"the {type(given).__name__} that was given"
    return field(label, ipywidgets.Text(placeholder=hint, continuous_update=False), 3)
