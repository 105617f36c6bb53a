"""`verify`, tolerances by output, and what a wrong row says."""

import json
import sys

import numpy as np
import pytest
from tuning.twins import N, X, by_knob, doubling, statuses, sweep, twin
from workloads.user.judging import verdict

import workbench as wb

OFF_BY_V = "KERNEL twice(float *y, const float *x, int n) { EACH(i, n) y[i] = 2 * x[i] + V; }"
PAIR = "KERNEL twice(float *a, float *b) { EACH(i, 4) a[i] = 1.001f, b[i] = 1.1f; }"


def verified(verify, engine="cpu", **options):
    return doubling(engine, OFF_BY_V, **{"expect": None, "verify": verify} | options)


def with_a_message(y, x):
    assert (y == 2 * x).all(), "y is not twice x"


def without_a_message(y):
    assert y.sum() > 1e9


def test_verify_judges_each_config_with_its_knobs(engine):
    kernel = verified(
        lambda y, x, n, V: np.allclose(y, 2 * x + V, atol=1e-5) and n == N and V != 1,
        engine,
        knobs={"V": [0, 1, 2]},
    )
    result = sweep(kernel)
    assert statuses(result.frame) == {0: "ok", 1: "wrong", 2: "ok"} and set(result.frame.check) == {"verify"}
    assert by_knob(result.frame)[1].message == "verify returned False."
    assert "first that ran" not in result.summary()
    np.testing.assert_array_equal(wb.plan(kernel, knobs={"V": 0})(x=-X)["y"], -2 * X)


@pytest.mark.parametrize(
    ("verify", "words"),
    [
        (lambda y, x: np.testing.assert_allclose(y, 2 * x + 1, atol=1e-5), "ok"),
        (lambda p: p["V"] == 1 and p["y"].shape == (N,), "ok"),
        (lambda y, **rest: sorted(rest) == ["V", "n", "x"], "ok"),
        (with_a_message, "verify raised AssertionError: y is not twice x"),
        (without_a_message, "assert y.sum() > 1e9"),
        (lambda y: sys.exit(3), "verify raised SystemExit: 3"),
        (lambda y: y != y[7], "False for 1 of 1000 elements, the first at [7]"),
        (lambda y: (False, "too large"), "returned (False, 'too large'), and it must return True, False"),
        (lambda y: float(abs(y).max()), "it must return True, False or nothing"),
        (lambda Y: Y.sum() > 0, "It names no argument or knob"),
    ],
)
def test_what_verify_may_answer(verify, words):
    assert words in verdict(verified(verify), V=1)


def test_verify_adds_to_expect():
    kernel = verified(lambda V: V > 0, expect=2 * X)
    assert verdict(kernel, V=0) == "verify returned False." and "elements of y" in verdict(kernel, V=1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"verify": 3}, "verify must be a function"),
        ({"verify": lambda y, z: True}, "Unknown name 'z'"),
        ({"verify": lambda x: True}, "'y' would go unchecked"),
        ({"verify": lambda x: True, "outputs": ()}, "No result of twice would be checked"),
        ({"verify": None, "rtol": {"x": 0.1}}, "In rtol: Unknown output 'x'"),
        ({"verify": None, "atol": {"y": -1}}, r"atol\['y'\]"),
    ],
)
def test_a_check_that_makes_no_sense_is_refused(options, words):
    with pytest.raises(wb.Error, match=words):
        verified(**options)


def test_an_edit_to_verify_or_to_what_it_calls_checks_again():
    cell = {"np": np}
    exec("def error(y, x): return abs(y - 2 * x).max()\nverify = lambda y, x: error(y, x) < 1.5", cell)
    kernel = verified(cell["verify"])
    assert statuses(sweep(kernel).frame) == {0: "ok", 1: "ok"}
    assert sweep(kernel).frame.reused.all() and wb.plan(kernel).origins == ["stored"]
    exec("def error(y, x): return 9 * abs(y - 2 * x - 1).max()", cell)
    for other in (kernel, verified(None), verified(None, expect=2 * X)):
        with pytest.warns(wb.UncheckedWarning, match="another `verify`"):
            assert wb.plan(other).origins == ["heuristic"]
    frame = sweep(kernel).frame
    assert statuses(frame) == {0: "wrong", 1: "ok"} and not frame.reused.any()
    assert wb.plan(kernel).configs == [{"V": 1}]
    assert json.loads(wb.History().winners().config.item()) == {"V": 1}


def pair(engine="cpu", **options):
    ones = np.ones(4, "f4")
    return twin(engine, PAIR, args={"a": 0 * ones, "b": 0 * ones}, expect={"a": ones, "b": ones}, **options)


def test_each_output_has_its_own_tolerance(engine):
    assert verdict(pair(engine, rtol={"a": 0.01, "b": 0.2})) == "ok"
    assert verdict(pair(engine, rtol={"a": 0.01}, atol={"b": 0.2})) == "ok"
    assert "elements of a" in verdict(pair(engine, rtol={"b": 0.2}))
    assert "elements of b" in verdict(pair(engine, rtol={"a": 0.2, "b": 0.01}))


def test_a_pass_holds_only_while_no_output_has_a_tighter_tolerance():
    sweep(pair(rtol={"a": 0.01, "b": 0.2}))
    for looser in (0.2, {"b": 0.3, "a": 0.01}):
        assert wb.plan(pair(rtol=looser)).origins == ["stored"]
    for tighter in (0.1, {"b": 0.2}):
        with pytest.warns(wb.UncheckedWarning, match="a looser tolerance"):
            wb.plan(pair(rtol=tighter))


def test_a_field_has_its_own_tolerance():
    source = "typedef struct { float x; int n; } P; void f(P *p) { p->x = 1.5f; p->n = 11; }"
    wanted = np.array([(1, 10)], [("x", "f4"), ("n", "i4")])

    def under(atol):
        return verdict(wb.Kernel(source, "f", args={"p": np.zeros_like(wanted)}, expect=wanted, atol=atol))

    assert "of p.n" in under({"p": 1}) and "of p.x" in under({"p.n": 1}) and under({"p": 1, "p.n": 1}) == "ok"


def test_a_wrong_row_says_where_and_by_how_much(engine):
    source = "KERNEL twice(float *y) { EACH(i, 48) y[i] = 1 + (i % 8 == 5 && i > 16) * (i == 29 ? 3 : 1); }"
    ones = np.ones((6, 8), "f4")
    result = sweep(twin(engine, source, args={"y": 0 * ones}, expect=ones, rtol=0, atol=0.5))
    row = result.frame.iloc[0]
    assert row.max_error == 3 and row.message == (
        "4 of 48 elements of y are wrong. The first, at offset 21, which is y[2, 5], is 2.0; expected 1.0 "
        "(from 0.5 to 1.5). They lie within y[2:6, 5]. The worst, y[3, 5], is 4.0 for 1.0: off by 3, where "
        "0.5 is allowed."
    )
