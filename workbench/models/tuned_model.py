"""`wb.tune_model`, and what it returns. PyTorch is imported only when a model is given."""

import contextlib
import importlib.util
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from workbench.core.cautions import warn
from workbench.core.errors import Error, Unsupported, positive_number
from workbench.core.files import PathLike
from workbench.history.exchange.bundle import Bundle
from workbench.history.exchange.sources import read_source
from workbench.history.history import History, open_history
from workbench.models.record import ModelRecord, parse_records, stored_records

if TYPE_CHECKING:
    import pandas as pd

NEEDS_PYTORCH = "Tuning a model needs PyTorch: pip install torch"
_OLDEST_PYTORCH = "2.11"
_capturing = threading.Lock()  # two at once would disturb each other's times, and PyTorch's global state


class TunedModel:
    """`model` is the one to use. It is the original itself if nothing was faster."""

    def __init__(
        self, model: Any, record: ModelRecord, interrupted: bool = False, history: History | None = None
    ) -> None:
        self.model, self.record, self.interrupted, self._history = model, record, interrupted, history

    def __repr__(self) -> str:
        return self.record.summary()

    @property
    def frame(self) -> "pd.DataFrame":
        """A row for each distinct part: who runs it, why, and its time before and after."""
        return self.record.frame()

    @property
    def speedup(self) -> float:
        """End to end, over the faster of the original and `torch.compile`."""
        return self.record.speedup

    @property
    def notes(self) -> list[str]:
        return self.record.notes

    def bundle(self) -> Bundle:
        """What a report or a merge takes: the record, and the stored trials of its parts."""
        return self.record.bundle(self._history.folder if self._history else None)

    def save(self, path: PathLike) -> None:
        """Writes the choices, and not the weights."""
        self.record.save(path)

    @staticmethod
    def load(path: PathLike, model: Any, *, history: Any = None) -> "TunedModel":
        """Applies saved choices to a model, which compiles on its first call. It measures nothing.

        The history is asked only about parts that the choices do not cover, or no longer fit.
        """
        model, record = _checked(model), ModelRecord.load(path)
        from workbench.models.running.backend import compile_with
        from workbench.models.running.choices import Choices
        from workbench.models.running.twin import Router, twin_of

        if record.name != type(model).__name__:
            warn(f"{path} has the choices for a {record.name}, and this is a {type(model).__name__}.")
        if record.chosen == "original":
            return TunedModel(model, record)
        backend = partial(
            compile_with, Choices(None if history is False else History(history).folder, record)
        )
        router = Router(type(model), record.inputs, backend, backend, record.varying)
        router.is_host_bound = record.is_host_bound
        return TunedModel(twin_of(model, router), record)


def tune_model(
    model: Any,
    example_inputs: Any,
    seconds: float = 120,
    *,
    history: Any = None,
    progress: bool = True,
    on_update: Callable[[str, ModelRecord], object] | None = None,
    stop: threading.Event | None = None,
) -> TunedModel:
    """Makes a PyTorch module faster for inference on inputs like the example. docs/models.md says how.

    The example is a tensor, a tuple of arguments, or a dict of keyword arguments.
    """
    model, seconds, store = _checked(model), positive_number("seconds", seconds), open_history(history)
    _check_call(example_inputs, stop)
    from workbench.models.tuning.process import ModelTuning

    with _one_at_a_time():
        tuning = ModelTuning(model, example_inputs, seconds, store, progress, on_update, stop)
        tuned = TunedModel(tuning.run(), tuning.record, tuning.is_interrupted, store)
    if not tuned.record.timings and not tuned.interrupted:
        warn(f"{tuned.record.name} was not tuned. {tuned.notes[-1]}")
    return tuned


def profile_model(
    model: Any,
    example_inputs: Any,
    *,
    on_update: Callable[[str, ModelRecord], object] | None = None,
    stop: threading.Event | None = None,
) -> ModelRecord:
    """PyTorch's time for each part of a model, alone and from a cold cache. It tunes and stores nothing."""
    model = _checked(model)
    _check_call(example_inputs, stop)
    from workbench.models.tuning.process import ModelTuning

    with _one_at_a_time():
        return ModelTuning(model, example_inputs, 0, None, False, on_update, stop).profile()


def model_records(source: Any = None) -> list[ModelRecord]:
    """The tunings in a history, a report or a file from `save`, oldest first. It needs no PyTorch."""
    if source is None or isinstance(source, History):
        store = History() if source is None else source
        return stored_records(store.folder)
    return list(parse_records(dict(sorted(read_source(source).models.items()))).values())


def has_pytorch() -> bool:
    """It does not import it."""
    return importlib.util.find_spec("torch") is not None


def _check_call(example_inputs: Any, stop: Any) -> None:
    if example_inputs is None:
        raise Error("A model needs example inputs: a tensor, a tuple of arguments, or a dict of them.")
    if not (stop is None or isinstance(stop, threading.Event)):
        raise Error(f"stop must be a threading.Event, not {stop!r}.")


@contextlib.contextmanager
def _one_at_a_time() -> Iterator[None]:
    if not _capturing.acquire(blocking=False):
        raise Error("Another model is being tuned or profiled in this process. Stop it, or let it end.")
    try:
        yield
    finally:
        _capturing.release()


def _checked(model: Any) -> Any:
    """The module itself, from under any `torch.compile`."""
    if not has_pytorch():
        raise Unsupported(NEEDS_PYTORCH)
    import torch

    if torch.__version__ < _OLDEST_PYTORCH:
        raise Unsupported(
            f"Tuning a model needs PyTorch {_OLDEST_PYTORCH} or later, and this is {torch.__version__}."
        )
    if not isinstance(model, torch.nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise Error(
            f"The model must be a torch.nn.Module that is not scripted, not a {type(model).__name__}."
        )
    return getattr(model, "_orig_mod", model)
