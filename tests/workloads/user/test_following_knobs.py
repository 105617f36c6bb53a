"""Arguments and compiler flags that follow a knob."""

import json

import numpy as np
import pytest
from tuning.twins import N, X, by_knob, doubling, statuses, sweep, twin
from workloads.user.judging import verdict

import workbench as wb

A = X[:96].reshape(8, 12)
PARTS = """
KERNEL twice(float *y, const float *x, int n) {
    EACH(part, V) { float sum = 0; for (int i = part; i < n; i += V) sum += x[i]; y[part] = sum; }
    EACH(i, V == 8) y[V] = 0;
}"""
PADDED = "KERNEL twice(float *y, const float *x, int ld) { EACH(i, 96) y[i] = 2 * x[i / 12 * ld + i % 12]; }"


def parts(engine="cpu", **options):
    usual = {
        "args": {"y": lambda V: np.zeros(V, "f4"), "x": X, "n": N},
        "knobs": {"V": [2, 5, 8]},
        "expect": lambda x, V: [x[part::V].sum() for part in range(V)],
        "outputs": "y",
    }
    return twin(engine, PARTS, **usual | options)


def test_an_output_has_the_size_that_its_config_asks_for(engine):
    rows = by_knob(sweep(kernel := parts(engine)).frame)
    assert [row.status for row in rows.values()] == ["ok", "ok", "wrong"]
    assert "past the end of y" in rows[8].message and rows[2].problem == rows[5].problem
    assert wb.plan(kernel).origins == ["stored"]
    y = wb.plan(kernel, knobs={"V": 5})(x=np.ones(N, "f4"))["y"]
    np.testing.assert_array_equal(y, [N / 5] * 5)
    with pytest.warns(wb.UncheckedWarning, match="other functions"):
        wb.plan(parts(engine, args={"y": lambda V: np.ones(V, "f4"), "x": X, "n": N}))


def test_verify_sees_the_arrays_of_its_config():
    kernel = parts(
        expect=None, verify=lambda y, x, V: len(y) == V and np.isclose(y.sum(), x.sum(), atol=0.01)
    )
    assert verdict(kernel, V=5) == "ok"


def test_an_input_and_its_stride_follow_a_knob_without_expect(engine):
    args = {
        "y": np.zeros_like(A),
        "x": lambda V: np.pad(A, [(0, 0), (0, V)]),
        "ld": lambda V: 12 + min(V, 4),
    }
    kernel = twin(engine, PADDED, args=args, knobs={"V": [0, 4, 5]})
    assert statuses(sweep(kernel).frame) == {0: "ok", 4: "ok", 5: "wrong"} and not kernel.warnings
    plan = wb.plan(kernel, knobs={"V": 4})
    np.testing.assert_array_equal(plan(x=np.ones((8, 16), "f4"))["y"], np.full_like(A, 2))
    with pytest.raises(wb.Error, match="cannot change 'ld'"):
        plan(ld=12)


def test_an_output_of_either_order_is_compared_by_its_indices(engine):
    source = "KERNEL twice(int *y) { EACH(i, 96) y[V ? i % 12 * 8 + i / 12 : i] = i; }"
    options = {"knobs": {"V": [0, 1]}, "expect": np.arange(96).reshape(8, 12), "outputs": "y"}
    kernel = twin(engine, source, args={"y": lambda V: np.zeros((8, 12), "i4", "CF"[V])}, **options)
    assert verdict(kernel, V=0) == verdict(kernel, V=1) == "ok"


def test_a_config_whose_arguments_cannot_be_made_is_a_row():
    def y(V):
        return np.zeros(N // (V - 1), "f8" if V == 4 else "f4")

    kernel = doubling(
        args={"y": y, "x": X, "n": N}, knobs={"V": [0, 2, 1, 3, 4]}, where="V", expect=lambda x: 2 * x
    )
    rows = by_knob(sweep(kernel).frame)
    assert {value: row.status for value, row in rows.items()} == {
        2: "ok",
        1: "invalid",
        3: "invalid",
        4: "invalid",
    }
    assert "ZeroDivisionError" in rows[1].message and "the argument (500,)" in rows[3].message


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"args": {"y": lambda x, V: x, "x": X, "n": N}}, "names 'x'. It may name only knobs"),
        ({"args": {"y": lambda V: X, "x": X, "n": lambda V: N}, "where": "n > 0"}, "'n'"),
        ({"expect": None, "outputs": ()}, "No result of twice would be checked"),
        ({"flags": "-I{V}"}, "cannot follow a knob"),
    ],
)
def test_what_cannot_follow_a_knob_is_refused(options, words):
    with pytest.raises(wb.Error, match=words):
        parts(**options)


@pytest.mark.parametrize(
    "flags", ["-DBIAS=0 -DFACTOR={V}", ["-DBIAS=0", lambda V: [f"-DFACTOR={V}"]]], ids=["text", "function"]
)
def test_flags_follow_a_knob(engine, flags):
    source = "KERNEL twice(float *y, const float *x, int n) { EACH(i, n) y[i] = FACTOR * x[i] + BIAS; }"
    kernel = doubling(engine, source, flags=flags, knobs={"V": [2, 3]})
    assert statuses(sweep(kernel).frame) == {2: "ok", 3: "wrong"} and not kernel.warnings
    # The last row has other flags, and yet it is of the same version.
    assert json.loads(wb.History().winners().config.item()) == {"V": 2}
    plan = wb.plan(kernel)
    assert plan.origins == ["stored"] and "-DFACTOR=2" in plan.to_header()
    assert json.loads(plan.to_json())["problems"][0]["flags"] == ["-DBIAS=0", "-DFACTOR=2"]


def test_a_knob_may_hold_several_flags_or_none():
    solver = doubling(flags="-O2 {V}", knobs={"V": ["", "-ffast-math -funroll-loops"]}).snapshot()[1]
    found = [solver.specialise({"V": value}).flags for value in solver.knobs[0].choices]
    assert found == [("-O2",), ("-O2", "-ffast-math", "-funroll-loops")]
