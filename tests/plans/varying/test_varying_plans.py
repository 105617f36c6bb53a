"""Calling, tuning and saving a plan whose sizes vary."""

import numpy as np
import pytest

import workbench as wb
from workbench.core.errors import LimitError, Unsupported

TOKENS = wb.Dim("tokens", max=6)
W = np.arange(32, dtype="f4").reshape(8, 4)


def linear():
    g = wb.Graph()
    g.output("y", g.tensor("x", (TOKENS, 8)) @ g.tensor("w", (8, 4)) + g.tensor("r", (TOKENS, 4)))
    return g


def inputs(tokens):
    return {"x": np.arange(tokens * 8, dtype="f4").reshape(-1, 8), "w": W, "r": np.ones((tokens, 4), "f4")}


def test_one_plan_takes_every_size_and_compiles_nothing(built):
    plan = wb.plan(linear(), engine="cpu")
    assert plan.ranges == ["tokens 1", "tokens 2 to 4", "tokens 5 to 6"]
    assert "tokens 2 to 4: matmul 4x8:8x4" in repr(plan)
    built.clear()
    for tokens in [*range(7), 3]:
        given = inputs(tokens)
        np.testing.assert_array_equal(plan(given)["y"], given["x"] @ W + 1, strict=True)
    assert not built


def test_a_librarys_arrays_are_used_in_place_again_and_again(library):
    plan = wb.plan(linear(), engine=library.engine)
    for tokens in (3, 5, 3, 0, 3):
        given = inputs(tokens)
        arrays = {name: library.put(value) for name, value in given.items()}
        y = plan(**arrays)["y"]
        assert (type(y), tuple(y.shape)) == (library.kind, (tokens, 4))
        if tokens:  # PyCUDA cannot view an empty array
            np.testing.assert_array_equal(library.get(y), given["x"] @ W + 1)
    call = plan.bind(arrays, y=(y := library.put(np.zeros((3, 4), "f4"))))
    call()
    call.wait()
    np.testing.assert_array_equal(library.get(y), given["x"] @ W + 1)


@pytest.mark.parametrize(
    "changed, error, message",
    [
        (inputs(7), LimitError, "tokens is 7 in 'x', which is over its maximum of 6"),
        ({"r": np.ones((2, 4), "f4")}, wb.Error, "tokens is 2 in 'r', and 3 in 'x'"),
        ({"x": np.ones(8, "f4")}, wb.Error, r"'x' must have the shape \(tokens, 8\)"),
        ({"x": np.ones((3, 7), "f4")}, wb.Error, r"'x' must have the shape \(3, 8\)"),
        ({"y": np.ones((4, 4), "f4")}, wb.Error, r"'y' must have the shape \(3, 4\)"),
        ({"x": [[1.0]]}, wb.Error, "'x' must be a NumPy"),
        ({"x": None}, wb.Error, "The call lacks 'x'"),
    ],
)
def test_a_call_that_does_not_fit_is_refused_by_name(changed, error, message):
    given = {name: value for name, value in (inputs(3) | changed).items() if value is not None}
    with pytest.raises(error, match=message):
        wb.plan(linear(), engine="cpu")(given)


def test_each_range_gets_its_own_winner_which_a_saved_plan_keeps(engine, tmp_path):
    frame = wb.sweep(linear(), engine=engine, budget=2, progress=False).frame
    assert set(frame.status) == {"ok"} and set(frame.m) == {1, 4, 6}
    (plan := wb.plan(linear(), engine=engine)).save(tmp_path / "plan.json")
    assert plan.origins == ["stored"] * 3
    loaded = wb.Plan.load(tmp_path / "plan.json", history=False)
    assert (loaded.origins, loaded.configs) == (["saved"] * 3, plan.configs)
    np.testing.assert_array_equal(loaded(inputs(5))["y"], inputs(5)["x"] @ W + 1)
    with pytest.raises(Unsupported, match=r"graph.at\(tokens=6\)"):
        plan.export(tmp_path / "linear.cu")


def test_a_size_that_the_fixed_graph_refuses_is_refused_in_the_call(one_range):
    g = wb.Graph()
    g.output("y", g.amax(g.tensor("x", (TOKENS,))))
    plan = wb.plan(g, engine="cpu")
    assert plan(x=np.array([-3, -2], "f4"))["y"] == -2
    with pytest.raises(wb.Error, match="In this call tokens is 0"):
        plan(x=np.zeros(0, "f4"))


def test_a_dim_that_no_call_could_set_is_refused():
    g = wb.Graph()
    g.output("y", g.relu(g.tensor("x", (wb.Dim("batch", 2) * TOKENS,))))
    with pytest.raises(wb.Error, match="no call could set it"):
        wb.plan(g, engine="cpu")
