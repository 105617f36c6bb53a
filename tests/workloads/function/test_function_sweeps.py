"""wb.Function through a sweep, a history, a plan and a report."""

import dataclasses
import importlib
import json
import linecache
import os
import re
import signal
import sys
import time

import numpy as np
import pandas as pd
import pytest
from tuning.twins import by_knob, statuses, sweep
from workloads.function.function_cases import ON_GPU, ON_HOST, X, array, host, module_of

import workbench as wb


@pytest.mark.parametrize("library", [*ON_HOST, *ON_GPU])
def test_every_outcome_is_a_row_and_the_winner_is_planned_and_reported(library, tmp_path):
    xp, x = module_of(library), array(library, X).T[::2]
    form = type(x), x.dtype, str(x.device), host(x).shape

    def twice(x, way):
        assert (type(x), x.dtype, str(x.device), tuple(x.shape)) == form
        assert (x.stride() if hasattr(x, "stride") else [each // 4 for each in x.strides])[1] == 25
        if way == "raises":
            raise ValueError("no such way")
        if way == "exits":
            sys.exit(3)
        if way == "in place":
            x *= 2
            return x
        if way == "unwritten":
            return xp.empty_like(x)
        if way == "by way of unwritten":
            return xp.empty_like(x) + 0
        return {"add": lambda: x + x, "triple": lambda: 3 * x, "flat": lambda: (x + x).ravel()}[way]()

    ways = ["add", "unwritten", "by way of unwritten", "raises", "exits", "in place", "triple", "flat"]
    f = wb.Function(twice, {"x": x}, knobs={"way": ways}, expect=lambda x: 2 * x, baseline=lambda x: x * 2)
    result = sweep(f)
    rows = by_knob(result.frame, "way")
    assert {way: row.status for way, row in rows.items()} == dict.fromkeys(ways, "wrong") | {
        "add": "ok",
        "in place": "ok",
        "raises": "crashed",
        "exits": "crashed",
    }, result.frame.message.tolist()
    assert "ValueError: no such way" in rows["raises"].message and "in twice" in rows["raises"].message
    assert "also writes x" in rows["in place"].message and "the shape (520,)" in rows["flat"].message
    assert set(result.frame.engine) == {"cpu" if library in ("numpy", "torch") else "cuda"}
    assert "% of your baseline" in result.summary()

    plan, other = wb.plan(f), array(library, X + 1).T[::2]
    assert plan.origins == ["stored"] and plan.configs == [json.loads(result.best.config[0])]
    np.testing.assert_array_equal(host(plan(x=other)["result"]), 2 * (X + 1).T[::2])
    assert json.loads(plan.to_json())["problems"][0]["config"] == plan.configs[0]
    wb.report(result, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "your baseline" in page and "Over vendor" not in page


def test_a_hang_and_a_fault_are_rows_and_a_slow_first_call_is_not_timed(monkeypatch):
    monkeypatch.setattr("workbench.tuning.workers.runner._FIRST_CALL_SECONDS", 0.5)
    seen = set()

    def f(x, way):
        if way == "faults":
            os.kill(os.getpid(), signal.SIGSEGV)
        if way == "hangs" or (way == "compiles" and way not in seen):
            seen.add(way)
            time.sleep(100 if way == "hangs" else 1.5)
        return x + x

    result = sweep(wb.Function(f, {"x": X}, knobs={"way": ["faults", "hangs", "compiles"]}), timeout=1)
    assert statuses(result.frame, "way") == {"faults": "crashed", "hangs": "timeout", "compiles": "ok"}
    assert max(result.best.samples_us[0]) < 1e6


def test_time_in_an_import_is_not_held_against_the_first_call(tmp_path, monkeypatch):
    monkeypatch.setattr("workbench.tuning.workers.runner._FIRST_CALL_SECONDS", 0)
    (tmp_path / "slow_to_import.py").write_text("import time\ntime.sleep(2)\nFACTOR = 2")
    monkeypatch.syspath_prepend(tmp_path)

    def f(x):
        from slow_to_import import FACTOR

        return x * FACTOR

    assert sweep(wb.Function(f, {"x": X}, expect=2 * X), timeout=0.7).frame.status.tolist() == ["ok"]


def test_an_edit_of_a_function_that_it_calls_measures_again():
    cell = {"__name__": "__main__"}
    exec("def scale(x): return x + x\ndef f(x, V): return scale(x)", cell)
    f = wb.Function(cell["f"], {"x": X}, knobs={"V": [0]}, expect=2 * X)
    sweep(f)
    exec("# a comment\ndef scale(x):\n    return x + x", cell)
    assert sweep(f).frame.reused.all()
    plan = wb.plan(f)
    exec("def scale(x): return 3 * x", cell)
    with pytest.warns(wb.UncheckedWarning, match="as it is now"):
        plan.to_json()
    assert wb.plan(f).origins == ["heuristic"]
    assert statuses(sweep(f).frame) == {0: "wrong"}


def test_knobs_arrive_as_the_objects_that_were_given():
    def f(x, tile, flag, op):
        assert tile is None or type(tile) is tuple
        assert type(flag) is bool
        return op(x, x)

    function = wb.Function(
        f,
        {"x": X},
        knobs={"tile": [None, (2, 4), (8, 8)], "flag": [True, False], "op": [np.add, np.subtract]},
        where=lambda tile, flag: flag is (tile is None),
        verify=lambda y, x, tile: not isinstance(tile, str) and np.array_equal(y, 2 * x),
    )
    frame = sweep(function, knobs={"tile": [None, (2, 4)]}).frame
    assert {tuple(json.loads(row.config).values()): row.status for row in frame.itertuples()} == {
        (flag, op, tile): "ok" if op == "add" else "wrong"
        for flag, tile in [(1, "None"), (0, "(2, 4)")]
        for op in ("add", "subtract")
    }
    plan = wb.plan(function, knobs={"tile": [(2, 4)]})
    assert (
        plan.configs == [{"tile": (2, 4), "flag": False, "op": np.add}] and plan.configs[0]["flag"] is False
    )


def several(x, total, scale, way):
    total[:] = x.sum(0) + (way == "bad total")
    y, place = scale * x, int(x.argmax()) + (way == "bad place")
    if way == "narrow":
        y = y.astype(np.float16)
    return {"dict": {"place": place, "y": y}, "short": y}.get(way, (y, place))


@pytest.mark.parametrize("has_expect", [True, False])
def test_returned_and_written_results_are_all_checked(has_expect):
    expected = {"y": 2 * X.astype(np.float64), "place": X.argmax(), "total": X.sum(0)}
    ways = ["tuple", "bad total", "bad place", "narrow", "short", *["dict"] * has_expect]
    args = {"x": X, "total": np.zeros(25, np.float32), "scale": 2}
    expect = expected if has_expect else None
    f = wb.Function(several, args, knobs={"way": ways}, outputs="total", expect=expect)
    assert statuses(sweep(f).frame, "way") == {
        way: "ok" if way in ("tuple", "dict") else "wrong" for way in ways
    }
    results = wb.plan(f)(x=X)
    assert results.keys() == ({*expected} if has_expect else {"result_0", "result_1", "total"})
    np.testing.assert_array_equal(results["total"], X.sum(0))
    assert not args["total"].any()


def test_a_function_that_returns_nothing_is_judged_by_what_it_wrote():
    def f(x, V):
        if V:
            x.sort()

    assert statuses(sweep(wb.Function(f, {"x": X}, knobs={"V": [0, 1]}, expect=np.sort(X))).frame) == {
        0: "wrong",
        1: "ok",
    }
    assert "nothing to check" in sweep(wb.Function(f, {"x": X}, knobs={"V": [0]})).frame.message[0]


@dataclasses.dataclass
class Pair:
    first: object
    rest: object


def test_no_part_of_a_nested_result_goes_unchecked():
    def f(x, flaw):
        a, b, c = (x + (flaw == each) for each in "abc")
        return Pair(x, [a.tolist(), {"deep": (None, Pair(b, pd.DataFrame(c)))}])

    function = wb.Function(f, {"x": X}, knobs={"flaw": ["none", *"abc"]})
    rows = by_knob(sweep(function).frame, "flaw")
    assert rows.pop("none").status == "ok"
    named = {flaw: re.search(r"of (rest\S*) are wrong", row.message)[1] for flaw, row in rows.items()}
    assert named == {"a": "rest.0", "b": "rest.1.deep.1.first", "c": "rest.1.deep.1.rest"}


@pytest.mark.parametrize("library", [*ON_HOST[:1], *ON_GPU])
def test_arrays_inside_an_argument_are_restored_for_every_call(library):
    def step(state, V=0):
        state["weights"][0] += 1
        return state["weights"][0]

    state = {"weights": [array(library, X), array(library, np.full(2, np.nan))], "one": np.broadcast_to(1, 3)}
    f = wb.Function(step, {"state": state}, knobs={"V": [0, 1]}, expect=X + 1, baseline=step)
    frame = sweep(f).frame
    assert list(frame.status) == ["ok"] * 3, list(frame.message)
    np.testing.assert_array_equal(host(state["weights"][0]), X)


def test_a_wrong_row_says_that_one_array_given_twice_became_two():
    def f(a, b):
        a += 1
        return b

    (message,) = sweep(wb.Function(f, {"a": X, "b": X}, expect=X + 1)).frame.message
    assert "a and b were given as one array" in message


def test_it_warns_once_its_function_has_been_defined_otherwise(recwarn):
    cell = {"__name__": "__main__"}
    exec("def f(x): return x + x", cell)
    f = wb.Function(cell["f"], {"x": X})
    exec("def f(x):  # the same\n    return x + x", cell)
    f.read()
    assert not recwarn
    exec("def f(x): return 3 * x", cell)
    with pytest.warns(UserWarning, match="f has been defined again"):
        f.read()


def test_other_objects_among_the_arguments_count_as_inputs():
    def make(last):
        args = {"parts": [X, last], "join": np.concatenate}
        return wb.Function(lambda parts, join: join(parts), args, expect=lambda parts: np.vstack(parts))

    first, again, changed = (sweep(make(last)).frame for last in (X, X.copy(), -X))
    assert [(each.status[0], each.reused[0]) for each in (first, again, changed)] == [
        ("ok", False),
        ("ok", True),
        ("ok", False),
    ]
    assert first.problem[0] == "function lambda parts=<list> join=<_ArrayFunctionDispatcher>"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"f": "x + x"}, "takes a function, not str"),
        ({"knobs": {"wya": [1]}}, r"cannot be called with \['x', 'wya'\] by name"),
        ({"knobs": {"x": [1]}}, "both a knob and an argument"),
        ({"args": {"x": (each for each in X)}}, "Cannot send the argument 'x'"),
        ({"outputs": "y"}, "In outputs: Unknown"),
        ({"expect": "zeros"}, "expect must give arrays or numbers"),
        ({"baseline": 3}, "baseline must be a function"),
        ({"baseline": lambda z: z}, "In baseline.*Unknown argument 'z'"),
    ],
)
def test_bad_input_is_refused_at_once(options, words):
    with pytest.raises(wb.Error, match=words):
        wb.Function(**{"f": lambda x, way=0: x, "args": {"x": X}} | options)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"x": X[1:]}, "must have the shape"),
        ({"x": X.astype(np.float64)}, "must have the dtype float32"),
        ({"x": X.tolist()}, "must be a numpy array"),
        ({"way": 1}, "is a knob"),
        ({"z": X}, "Unknown argument 'z'"),
    ],
)
def test_a_plan_refuses_what_it_was_not_tuned_for(arguments, words):
    f = wb.Function(lambda x, way: x, {"x": X}, knobs={"way": [0]})
    with pytest.raises(wb.Error, match=words):
        wb.plan(f)(**arguments)


def test_the_engine_follows_the_arrays():
    with pytest.raises(wb.Error, match="arrays are on the host"):
        wb.sweep(wb.Function(lambda x: x, {"x": X}), engine="cuda")


@pytest.mark.parametrize("library", ON_HOST[1:])
def test_every_config_gets_pytorchs_settings_gradients_enums_and_sparse_tensors(library, monkeypatch):
    torch = module_of(library)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    aten, backends = torch.ops.aten, torch.nn.attention.SDPBackend

    def gradient(x, identity, V):
        assert torch.backends.cudnn.benchmark and V in (backends.MATH, backends.FLASH_ATTENTION)
        torch.backends.cudnn.benchmark = False
        aten.mul(x, x).sum().backward()
        return identity @ x.grad

    args = {"x": array(library, X).requires_grad_(), "identity": torch.eye(len(X)).to_sparse()}
    f = wb.Function(gradient, args, knobs={"V": [backends.MATH, backends.FLASH_ATTENTION]}, expect=2 * X)
    assert statuses(sweep(f).frame) == {"SDPBackend.MATH": "ok", "SDPBackend.FLASH_ATTENTION": "ok"}
    np.testing.assert_array_equal(wb.plan(f)(identity=2 * args["identity"])["result"], 4 * X)


def test_the_history_keeps_its_text_as_it_was_imported_and_no_pickle(tmp_path, monkeypatch):
    text = 'def helper(x):\n    """Why."""\n    return x + x  # twice\n'
    text += "pair = (lambda x: -x), (lambda x: helper(x))"
    (tmp_path / "kept_beside.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    f = wb.Function(importlib.import_module("kept_beside").pair[1], {"x": X}, expect=2 * X)
    (tmp_path / "kept_beside.py").write_text(f"# a new first line\n{text}")
    linecache.checkcache()
    code = sweep(f).code()
    assert code.source.endswith("lambda x: helper(x)\n\ndef helper(x):\n    return x + x")
    with pytest.raises(wb.Error, match="Python function"):
        code.ptx  # noqa: B018
    for stored in (wb.History().folder / "_objects").iterdir():
        assert json.loads(stored.read_text())
