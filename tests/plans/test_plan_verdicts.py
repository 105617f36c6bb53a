"""A plan of a user's kernel trusts a stored verdict only on the terms that it was given on."""

import warnings

import numpy as np
import pytest
from plan_helpers import made_up_gpu
from tuning.scripted import Script
from tuning.twins import N, X, doubling, sweep

import workbench as wb
from workbench.workloads import search_spaces
from workbench.workloads.user.problem import UserProblem

TUNE = {"knobs": {"global.benchmarking": 1}, "progress": False}
SOURCE = (
    "float gain; KERNEL twice(float *y, const float *x, int n) { EACH(i, n) y[i] = gain * x[i] + 0 * V; }"
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def script(monkeypatch):
    """The last config wins."""
    script = Script(monkeypatch)
    script.first = lambda config: 100.0 - 20 * config["V"]
    return script


def kernel(x=X, **options):
    usual = {
        "args": {"y": np.zeros_like(x), "x": x, "n": N},
        "expect": 2 * x,
        "constants": {"gain": np.float32(2)},
        "knobs": {"V": range(4)},
        "atol": 0.1,
    }
    return doubling(source=SOURCE, **usual | options)


def chosen(subject, **options):
    plan = wb.plan(subject, **options)
    return plan.origins[0], plan.configs[0]["V"]


@pytest.fixture(params=["today's rows", "rows without terms"])
def tuned(request, script, monkeypatch):
    with monkeypatch.context() as patch:
        if request.param == "rows without terms":
            columns = UserProblem.columns
            patch.setattr(UserProblem, "columns", lambda self: columns(self) | {"check_terms": None})
        sweep(kernel())
    script.measured()


@pytest.mark.parametrize(
    "change",
    [
        {"atol": 1e-6},
        {"rtol": 0},
        {"expect": 2 * X + 0.01},
        {"expect": lambda x: 2 * x + 0.01},
        {"constants": {"gain": np.float32(3)}},
        {"constants": {"gain": np.float32(3)}, "x": X + 1},
        {"outputs": ()},
    ],
)
def test_a_winner_on_other_terms_is_not_taken(script, tuned, change):
    with pytest.warns(wb.UncheckedWarning, match="unchecked config"):
        assert chosen(kernel(**change)) == ("heuristic", 0)
    assert chosen(kernel(**change), **TUNE) == ("measured", 3) and set(script.measured()) == {0, 1, 2, 3}
    assert chosen(kernel(**change)) == ("stored", 3)


@pytest.mark.parametrize(
    "change", [{}, {"expect": lambda x: 2 * x}, {"expect": None}, {"knobs": {"V": [0, 3]}}]
)
def test_what_a_verdict_outlives(tuned, change):
    assert chosen(kernel(**change)) == ("stored", 3)


def test_a_pass_holds_under_a_looser_tolerance_and_a_failure_does_not(script):
    sweep(kernel())
    assert chosen(kernel(atol=0.5)) == ("stored", 3)
    script.first = lambda config: "wrong" if config["V"] == 3 else 90.0 - 20 * config["V"]
    sweep(kernel(atol=1e-6))
    assert chosen(kernel(atol=1e-6)) == ("stored", 2)
    script.first = lambda config: 1.0 if config["V"] == 3 else 200.0
    sweep(kernel(), reuse=False)
    assert chosen(kernel()) == ("stored", 3) and chosen(kernel(atol=1e-6)) == ("stored", 2)


def test_a_transposed_expectation_is_another_one():
    square = np.arange(4, dtype=np.float32).reshape(2, 2)
    kernels = [
        wb.Kernel("void k(float *y) {}", "k", args={"y": square}, expect=e) for e in (square, square.T)
    ]
    assert len({each.snapshot()[0].data_hash for each in kernels}) == 2


def test_another_launch_geometry_is_not_trusted(script, monkeypatch):
    monkeypatch.setattr(search_spaces, "find_device", lambda *choice: made_up_gpu(90))
    rows = sweep(doubling("cuda", block=lambda V: 32 << V)).frame.astype(object).to_dict("records")

    def counted(block):
        request = search_spaces.Request.of(doubling("cuda", block=block))
        (workload,) = request.program.workloads
        return [row["config"] for row in workload.stored_trials(rows, made_up_gpu(90)).rows]

    assert len(counted("32 << V")) == 2 and counted("32 + 0 * V") == ['{"V": 0}']


def test_new_input_values_keep_the_winner_and_say_so(script):
    sweep(kernel())
    script.measured()
    with pytest.warns(wb.UncheckedWarning, match="only on other input values"):
        plan = wb.plan(kernel(X + 1, expect=lambda: 1 / 0))
    assert (plan.origins, plan.configs, script.measured()) == (["stored"], [{"V": 3}], [])
    assert "other input values" in plan.notes[0]
    with pytest.warns(wb.UncheckedWarning, match="other input values"):
        plan.to_header()
    assert chosen(kernel(X + 1), **TUNE) == ("stored", 3) and set(script.measured()) == {0, 3}
    assert chosen(kernel(X + 1)) == ("stored", 3)


def test_a_winner_that_fails_on_new_inputs_is_replaced_for_all(script):
    sweep(kernel())
    script.first = lambda config: "wrong" if config["V"] == 3 else 100.0 - 20 * config["V"]
    assert chosen(kernel(X + 1), **TUNE) == ("measured", 2)
    assert chosen(kernel()) == ("stored", 2)


def test_a_later_pass_on_easier_inputs_does_not_hide_a_failure(script):
    script.first = lambda config: "wrong" if config["V"] == 3 else 100.0 - 20 * config["V"]
    sweep(kernel())
    script.first = lambda config: 100.0 - 20 * config["V"]
    sweep(kernel(abs(X)))
    assert chosen(kernel()) == ("stored", 2)


def test_exporting_an_unchecked_config_warns(script, tmp_path):
    file = tmp_path / "k.c"
    file.write_text("void k(float *y) { y[0] = V; }")
    own = wb.Kernel(file, "k", args={"y": X[:1]}, knobs={"V": [0, 1]})
    with pytest.warns(wb.UncheckedWarning, match="V=0.*not been checked"):
        wb.plan(own).to_json()
    sweep(own)
    plan = wb.plan(own)
    assert "#define V 1" in plan.to_header() and "#define V 0" in wb.plan(own, knobs={"V": 0}).to_header()
    file.write_text("void k(float *y) { y[0] = -V; }")
    for stale in (plan, wb.plan(own)):
        with pytest.warns(wb.UncheckedWarning, match="not been checked") as caught:
            stale.export(tmp_path / "tuned.h")
        assert caught[0].filename == __file__


class TestScalars:
    @pytest.fixture
    def plan(self):
        source = """void k(float *y, int rows, int columns, int seed, float a) {
            for (int i = 0; i < rows * columns; i++) y[i] = a * seed; }"""
        args = {"y": np.zeros((4, 6), np.float32), "rows": 4, "columns": 6, "seed": 7, "a": 0.1}
        return wb.plan(wb.Kernel(source, "k", args=args))

    def test_the_kernels_own_integers_and_any_float_are_silent(self, plan):
        with warnings.catch_warnings(action="error"):
            assert (plan(rows=4, columns=np.int32(6), a=3.0)["y"] == 21).all()

    @pytest.mark.parametrize("scalars", [{"rows": 2}, {"rows": 6, "columns": 4}, {"seed": 10**6}])
    def test_other_values_warn(self, plan, scalars):
        for call in (plan, plan.bind):
            with pytest.warns(wb.UncheckedWarning, match=f"{next(iter(scalars))}=.*never checked"):
                call(y=np.zeros((4, 6), np.float32), **scalars)

    def test_a_size_past_an_array_is_refused(self, plan, engine):
        with pytest.raises(wb.Error, match=r"rows \* columns = 30 would run past 'y'"):
            plan(rows=5)
        with pytest.raises(wb.Error, match="n = 1001 would run past"):
            wb.plan(doubling(engine, knobs=None))(n=N + 1)
