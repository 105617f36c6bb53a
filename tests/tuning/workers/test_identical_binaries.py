"""Configs with the same code and launches share one trial, and their rows say so."""

import json

import numpy as np
import pytest
from tuning.twins import DOUBLE, N, X, by_knob, doubling, statuses, sweep

import workbench as wb

PAIRS = DOUBLE.replace("2 * x[i]", "V / 2 ? 2 * x[i] + 0 * x[0] : 2 * x[i]")


def sharing(frame):
    rows = by_knob(frame).items()
    return {v: json.loads(row.same_as)["V"] for v, row in rows if isinstance(row.same_as, str)}


def test_identical_code_is_timed_once_and_follows_the_retiming(engine):
    kernel = doubling(engine, PAIRS, knobs={"V": range(4)})
    result = sweep(kernel)
    assert "2 of 4 passing configs" in result.summary()
    for frame in (result.frame, wb.History().frame(), sweep(kernel).frame):
        rows = by_knob(frame)
        assert sharing(frame) == {1: 0, 3: 2} and "final" in set(frame.sampling)
        for own, other in sharing(frame).items():
            assert list(rows[own].samples_us) == list(rows[other].samples_us)
            assert rows[own].sampling == rows[other].sampling and rows[own].build != rows[other].build
    assert sharing(sweep(kernel, reuse=False).frame) == {}


def test_a_sharer_that_is_timed_without_the_other_stands_for_itself():
    kernel = doubling(source=PAIRS, knobs={"V": range(4)})
    sweep(kernel, knobs={"V": [0, 1]})
    stored = by_knob(wb.History().frame())[0]
    row = by_knob(sweep(kernel, knobs={"V": [1, 2]}).frame)[1]
    assert isinstance(row.same_as, str) == (list(row.samples_us) == list(stored.samples_us))


@pytest.mark.parametrize(
    "options",
    [
        {"verify": lambda y, V: V == 0},
        {"args": {"y": np.zeros_like(X), "x": lambda V: X + V, "n": np.int32(N)}},
        {"name": wb.Launch("twice", args=["y", "x", "n - V"])},
    ],
    ids=["check", "array", "scalar"],
)
def test_a_knob_that_acts_outside_the_code_gets_its_own_verdict(engine, options):
    assert statuses(sweep(doubling(engine, **options)).frame) == {0: "ok", 1: "wrong"}


@pytest.mark.gpu
def test_another_grid_is_another_trial():
    assert sharing(sweep(doubling("cuda", knobs={"V": range(4)}, grid="1 + V // 2")).frame) == {1: 0, 3: 2}
