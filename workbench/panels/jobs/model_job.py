"""From the Model tab's fields to the calls that Profile and Tune make."""

import ast
import contextvars
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.core.errors import Error, positive_number
from workbench.models.record import ModelRecord
from workbench.models.tuned_model import profile_model, tune_model
from workbench.panels.jobs.sweep_job import Job
from workbench.panels.state.models import ModelRun, evaluate, name_in_notebook
from workbench.panels.state.reproduce import Code, call
from workbench.panels.state.shared import PanelState
from workbench.tuning.search.claims import on_waiting

_STOPPING_PROFILE = "Stopping, once PyTorch ends the step that it is in."
_STOPPING_TUNING = "Stopping. Any winners so far are first built into a model, checked and timed."
_FULLEST_GAUGE = 0.95  # a tuning may overrun its seconds


@dataclass(frozen=True)
class ModelRequest:
    """An empty expression stands for what the panel was given. With no `seconds`, it is a profile."""

    model: str
    inputs: str
    seconds: float | None = None


def model_python(state: PanelState, request: ModelRequest) -> str:
    given = state.given_model
    if not request.model and given.model is None:
        raise Error("Pick a module of the notebook, or type an expression for one.")
    if not request.inputs and given.inputs is None:
        raise Error("Pick or type the example inputs: a tensor, a tuple of arguments, or a dict of them.")
    model = _argument(request.model or name_in_notebook(given.model) or "model")
    inputs = _argument(request.inputs or name_in_notebook(given.inputs) or "example_inputs")
    if request.seconds is None:
        return f"record = {call('wb.profile_model', model, inputs)}"
    options = {"seconds": positive_number("Seconds", request.seconds), **state.history_option}
    return f"tuned = {call('wb.tune_model', model, inputs, **options)}\nrecord = tuned.record"


def model_job(state: PanelState, request: ModelRequest) -> Job:
    run = ModelRun(model_python(state, request), is_tuning=request.seconds is not None)
    given, began = state.given_model, time.monotonic()
    context = contextvars.copy_context()  # PyTorch's settings are kept there, and a new thread has none

    def work(on_stage: Callable[[str], object], stop: threading.Event) -> ModelRun:
        told: tuple[str, int] | None = None

        def on_update(stage: str, record: ModelRecord) -> None:
            """Each new stage is reported, and a long one once a second."""
            nonlocal told
            run.record = record
            if told != (told := (stage, int(time.monotonic()))):
                on_stage(stage)

        on_stage("loading PyTorch and the model")
        model = evaluate("Model", request.model) if request.model else given.model
        inputs = evaluate("Example inputs", request.inputs) if request.inputs else given.inputs
        state.model_run = run
        try:
            if request.seconds is None:
                run.record = profile_model(model, inputs, on_update=on_update, stop=stop)
            else:
                options: dict[str, Any] = {"history": state.store, "on_update": on_update, "stop": stop}
                run.tuned = tune_model(model, inputs, request.seconds, progress=False, **options)
                run.record, state.tuned_run = run.tuned.record, run
        except BaseException:
            state.model_run = state.tuned_run
            raise
        run.interrupted = stop.is_set()
        on_stage(f"the {'tuning' if run.is_tuning else 'profile'} of {run.record.name}")
        return run

    def in_context(_: object, *, on_trial: Any, stop: threading.Event, progress: bool) -> ModelRun:
        context.run(on_waiting.set, on_waiting.get())
        return context.run(work, on_trial, stop)

    def tally(stages: Sequence[str]) -> tuple[str, float]:
        spent = time.monotonic() - began
        share = min(spent / request.seconds, _FULLEST_GAUGE) if request.seconds else 0.0
        return f"{stages[-1] if stages else 'starting'} ({spent:.0f} s)", share

    stopping = _STOPPING_TUNING if run.is_tuning else _STOPPING_PROFILE
    return Job(
        run, {}, run.python, tally, in_context, is_shown=False, reports_in_turn=True, while_stopping=stopping
    )


def _argument(expression: str) -> Code:
    """`x, mask` is one argument."""
    try:
        arguments = ast.parse(f"f({expression})", mode="eval").body
    except (SyntaxError, ValueError):
        return Code(expression)  # running it gives the error
    is_bare = len(getattr(arguments, "args", ())) > 1 or expression.endswith(",")
    return Code(f"({expression})" if is_bare else expression)
