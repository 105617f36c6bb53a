"""What the lessons share: their first line, their quick mode, their checks and the contest."""

import importlib.util
import os
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import pandas as pd

from workbench.core.errors import Error
from workbench.core.folders import shipped
from workbench.course.answers import WrongAnswer, check, check_array, check_number
from workbench.course.exercises import check_any_tile_size, check_plan, check_slowest_problem, check_tiles
from workbench.course.hand_ins import hand_in
from workbench.course.ranking import Leaderboard, leaderboard
from workbench.engines.registry import find_device, why_no_gpu
from workbench.history.history import History
from workbench.models.tuned_model import has_pytorch
from workbench.profiling.ncu import NoCounters, find_ncu
from workbench.profiling.profiler import profile
from workbench.tuning.sweep import sweep

__all__ = [
    "HISTORY",
    "Leaderboard",
    "WrongAnswer",
    "begin",
    "begin_on_gpu",
    "begin_with_profiler",
    "begin_with_pytorch",
    "begin_with_triton",
    "check",
    "check_any_tile_size",
    "check_array",
    "check_number",
    "check_plan",
    "check_slowest_problem",
    "check_tiles",
    "hand_in",
    "leaderboard",
    "recording",
    "scaled",
]

T = TypeVar("T")

# In the notebook's folder, where a student can find it, and apart from their real tuning.
HISTORY = "course-history"


def begin(engine: str | None = None) -> str:
    """Says where the lesson's times come from, and returns that engine."""
    device = find_device(engine, None)
    print(f"This lesson runs live, with the {device}.")
    print(f"Its trials are kept in the folder {HISTORY}.")
    return device.engine


def begin_on_gpu(*, needs_hopper: bool = False, recording: str = "lessons") -> Callable[..., pd.DataFrame]:
    """Says where the times come from, and returns `measure(label, subject, **options)`, which gives trials.

    Without such a GPU, they are the ones that were recorded under that label, in the folder data/`recording`.
    """
    if not why_no_gpu() and (find_device().capability == 90 or not needs_hopper):
        begin()
        return _measured
    return _play_back(recording)


def begin_with_triton() -> Callable[..., pd.DataFrame]:
    """As `begin_on_gpu`, but `measure` takes a function that makes the kernel. A recording never calls it."""
    has_triton = importlib.util.find_spec("triton") is not None
    if has_triton and not why_no_gpu():
        begin()
        return lambda label, make, **options: _measured(label, make(), **options)
    if not why_no_gpu():
        print("To run this lesson on your GPU, install Triton: pip install triton")
    return _play_back("triton-lesson")


def begin_with_profiler() -> tuple[Callable[..., pd.DataFrame], Callable[..., Any]]:
    """As `begin_on_gpu`, and also returns `wb.profile` for those trials. It needs Nsight Compute as well."""
    if not why_no_gpu():
        try:
            find_ncu()
        except NoCounters as missing:
            print(missing)
        else:
            begin()
            return _measured, partial(profile, history=HISTORY)
    recorded = partial(profile, history=recording("profiling-lesson"), measure=False)
    return _play_back("profiling-lesson"), recorded


def begin_with_pytorch() -> None:
    """As `begin` on the CPU. It stops the notebook if PyTorch is missing."""
    if not has_pytorch():
        raise Error("This lesson needs PyTorch. Run `%pip install torch` in a cell, and restart the kernel.")
    begin("cpu")


def recording(name: str) -> History:
    """One of the histories that were recorded on a GPU, and ship in `data/`."""
    return History(shipped("data") / name)


def _measured(label: str, subject: Any, **options: Any) -> pd.DataFrame:
    return sweep(subject, history=HISTORY, label=label, reuse=False, progress=False, **options).frame


def _play_back(folder: str) -> Callable[..., pd.DataFrame]:
    history = recording(folder)
    (name,) = history.query(columns=["device"])["device"].unique()
    print(f"This lesson's GPU times were recorded on an {name}. Editing a kernel will not change them.")

    def recorded(label: str, subject: Any, **options: Any) -> pd.DataFrame:
        trials = history.query(label=label)
        if trials.empty:
            raise Error(f"Nothing was recorded as {label!r}. Measuring it takes a GPU.")
        return trials

    return recorded


def scaled(full: T, *, quick: T) -> T:
    """`quick` where WORKBENCH_QUICK is 1, as it is in the tests."""
    return quick if os.environ.get("WORKBENCH_QUICK") == "1" else full
