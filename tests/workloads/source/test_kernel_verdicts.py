"""A sweep reuses a kernel's verdict only on the terms that it was given on."""

import numpy as np
import pytest
from tuning.scripted import Script
from tuning.twins import N, X, doubling, statuses, sweep

import workbench as wb
from workbench.workloads.user.problem import UserProblem

SCALE = "KERNEL twice(float *y, const float *x, int n) { EACH(i, n) { y[i] = gain * x[i] + 0 * V; EXTRA; } }"


@pytest.fixture
def script(monkeypatch):
    return Script(monkeypatch)


def kernel(extra="", engine="cpu", **options):
    source = f"{'__constant__' * (engine == 'cuda')} float gain;\n{SCALE.replace('EXTRA', extra)}"
    return doubling(engine, source, **{"constants": {"gain": np.float32(2)}} | options)


def sweep_without_terms(subject, monkeypatch):
    with monkeypatch.context() as patch:
        columns = UserProblem.columns
        patch.setattr(UserProblem, "columns", lambda self: columns(self) | {"check_terms": None})
        sweep(subject)


@pytest.mark.parametrize(
    "change",
    [
        {"args": {"y": 0 * X, "x": X[::-1], "n": N}},
        {"constants": {"gain": np.float32(3)}},
        {"expect": {"y": 3 * X}},
        {"expect": {"y": (2 * X).view(np.int32)}},
        {"expect": {"y": 2 * X, "x": X}},
        {"expect": None},
        {"outputs": ()},
        {"rtol": 1e-7},
        {"atol": 0},
    ],
    ids=lambda change: next(iter(change)),
)
def test_other_terms_are_measured_again(script, change):
    sweep(kernel())
    sweep(kernel(**change))
    assert script.measured() == [0, 1, 0, 1]
    assert sweep(kernel()).frame.reused.all()


def test_an_array_that_is_changed_in_place_is_another_input(script):
    x = X.copy()
    same = kernel(args={"y": 0 * X, "x": x, "n": N}, expect=lambda x: 2 * x)
    sweep(same)
    x[-1] = 0
    sweep(same)
    assert script.measured() == [0, 1, 0, 1]


def test_another_constant_turns_a_pass_into_a_failure(engine):
    for gain, status in ((2, "ok"), (3, "wrong")):
        frame = sweep(kernel(engine=engine, constants={"gain": np.float32(gain)})).frame
        assert statuses(frame) == {0: status, 1: status}


@pytest.mark.parametrize(
    ("extra", "is_trusted"),
    [
        ("", True),
        ("y[i] += 0 * *(const float *)x", True),
        ("((float *)x)[i] = 0", False),
        ("memset(x, 0, 4)", False),
        ("_mm_setcsr(0x9fc0)", False),
    ],
)
def test_a_row_without_terms_counts_unless_todays_checks_could_overturn_it(
    script, monkeypatch, extra, is_trusted
):
    sweep_without_terms(kernel(extra), monkeypatch)
    assert [sweep(kernel(extra)).frame.reused.all() for _ in range(2)] == [is_trusted, True]


def test_a_plan_checks_such_a_winner_again_if_it_may(script, monkeypatch):
    casting = kernel("*(float *)y += 0", knobs={"V": range(4)})
    script.first = lambda config: 100.0 - 20 * config["V"]
    sweep_without_terms(casting, monkeypatch)
    assert "weaker checks" in wb.plan(casting).notes[0] and wb.plan(casting).configs == [{"V": 3}]
    script.first = lambda config: "wrong" if config["V"] == 3 else 100.0 - 20 * config["V"]
    plan = wb.plan(casting, knobs={"global.benchmarking": 1}, progress=False)
    assert (plan.configs, plan.notes) == ([{"V": 2}], [])


def test_a_header_that_was_missing_is_sought_again(tmp_path, monkeypatch):
    monkeypatch.setenv("CPATH", str(tmp_path))
    source = "#include <installed_later.h>\nvoid k(float *y) { y[0] = 1; }"
    own = wb.Kernel(source, "k", args={"y": X[:1]}, expect=[1])
    assert list(sweep(own).frame.status) == ["compile_error"]
    (tmp_path / "installed_later.h").touch()
    assert list(sweep(own).frame.status) == ["ok"]
