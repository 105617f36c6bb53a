"""What the lessons in `notebooks/` share: their first line, their quick mode and their self-checks."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import pandas as pd

from workbench.core.errors import Error
from workbench.core.folders import shipped
from workbench.engines.selection import find_device
from workbench.history.store import History
from workbench.tuning.sweep import sweep

T = TypeVar("T")

# In the notebook's folder, where a student can find it, and apart from their real tuning.
HISTORY = "course-history"


class WrongAnswer(AssertionError):
    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of the frames, which are not the student's."""
        return [f"Not yet. {self}"]


def begin(engine: str | None = None) -> str:
    """Says where the lesson's times come from, and returns that engine."""
    device = find_device(engine, None)
    print(f"This lesson runs live, with the {device}.")
    print(f"Its trials are kept in the folder {HISTORY}.")
    return device.engine


def begin_on_gpu(*, needs_hopper: bool = False) -> Callable[..., pd.DataFrame]:
    """Says where the times come from, and returns `measure(label, subject, **options)`, which gives trials.

    Without such a GPU, they are the ones that were recorded under that label.
    """
    device = find_device()
    if device.engine == "cuda" and (device.capability == 90 or not needs_hopper):
        begin()
        return _measured
    (name,) = _recording().query(columns=["device"])["device"].unique()
    print(f"This lesson's GPU times were recorded on an {name}. Editing a kernel will not change them.")
    return _recorded


def _measured(label: str, subject: Any, **options: Any) -> pd.DataFrame:
    return sweep(subject, history=HISTORY, label=label, reuse=False, progress=False, **options).frame


def _recorded(label: str, subject: Any, **options: Any) -> pd.DataFrame:
    trials = _recording().query(label=label)
    if trials.empty:
        raise Error(f"Nothing was recorded as {label!r}. Measuring it takes a GPU.")
    return trials


def _recording() -> History:
    return History(shipped("data") / "lessons")


def scaled(full: T, *, quick: T) -> T:
    """`quick` where WORKBENCH_QUICK is 1, as it is in the tests."""
    return quick if os.environ.get("WORKBENCH_QUICK") == "1" else full


def check(answer: Any, is_right: Callable[[Any], Any], hint: str) -> None:
    """An exercise that is still `...` lets the notebook run on. A wrong answer stops it."""
    if answer is ...:
        print("Not answered yet. Replace the ... above, and run both cells again.")
    elif is_right(answer):
        print("Correct.")
    else:
        raise WrongAnswer(hint)
