"""Who wins a real race varies, so most tests decide the races themselves."""

import pytest
import torch
from torch import nn

import workbench as wb
from workbench.models.record import Timing
from workbench.models.running import operator
from workbench.models.tuning import stopwatch, sweeping


@pytest.fixture(autouse=True)
def short_sweeps(monkeypatch):
    monkeypatch.setattr(sweeping, "_FIRST_BUDGET", 1)
    monkeypatch.setattr(sweeping, "DEFAULT_BUDGET", 1)
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def verdicts(monkeypatch):
    """The time that each side is said to take."""
    times = {"ours": 1.0, "theirs": 2.0, "original": 30.0, "inductor": 20.0, "tuned": 10.0}
    monkeypatch.setattr(
        stopwatch.Stopwatch, "parts", lambda _, calls, __: {name: times[name] for name in calls}
    )
    monkeypatch.setattr(
        stopwatch.Stopwatch, "models", lambda _, models, __: [Timing(name, times[name]) for name in models]
    )
    return times


@pytest.fixture
def launched(monkeypatch):
    """Grows with each call of one of our kernels."""
    calls, call = [], operator.Runner.__call__
    monkeypatch.setattr(
        operator.Runner, "__call__", lambda self, inputs: calls.append(self) or call(self, inputs)
    )
    return calls


def tune(model, inputs, **options):
    return wb.tune_model(model, inputs, 600, progress=False, **options)


def linear():
    return nn.Linear(32, 16).eval(), torch.randn(8, 32)
