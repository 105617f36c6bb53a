"""Sweeps and calls of graphs whose tensors are views of larger buffers."""

import numpy as np
import pytest

import workbench as wb
from workbench.solvers.pointwise.cpu_pointwise import CpuPointwise


def view_graph(dtype="f32", start=8):
    g = wb.Graph("views")
    x = g.tensor("x", (24, 80), dtype, strides=(96, 1))
    w = g.tensor("w", (64, 40), dtype, strides=(1, 72))
    product = x[:, start : start + 64] @ w + x[:, 1::2]
    g.output("y", g.concat([g.relu(x[:, 3:11]), product], -1), strides=(64, 1))
    return g


@pytest.mark.parametrize("start", [8, 3])
def test_a_call_reads_and_writes_views_and_leaves_their_gaps(engine, start):
    rng, plan = np.random.default_rng(0), wb.plan(view_graph("f16", start), engine=engine)
    x, w = (rng.integers(-2, 3, shape).astype(np.float16) for shape in ((24, 96), (40, 72)))
    x[:, 80:], w[:, 64:], y = np.nan, np.nan, np.full((24, 64), 7, np.float16)
    x, w = x[:, :80], w[:, :64].T
    expected = np.hstack([np.maximum(x[:, 3:11], 0), x[:, start : start + 64] @ w + x[:, 1::2]])
    plan(x=x, w=w, y=y[:, :48])
    np.testing.assert_array_equal(y, np.hstack([expected, np.full((24, 16), 7)]))
    made = plan(x=x.copy(), w=w.copy())["y"]  # arrays with other strides are copied
    np.testing.assert_array_equal(made, expected)
    assert made.strides == (128, 2)


def test_every_solver_and_the_baseline_pass_the_check_on_views(engine):
    frame = wb.sweep(view_graph("bf16"), engine=engine, budget=6, progress=False).frame
    assert frame.is_baseline.any() and set(frame.status) == {"ok"}, frame.message.tolist()


def test_an_input_may_be_its_own_part_of_a_concatenated_output(engine):
    g, cache = wb.Graph("cache"), np.arange(2 * 6 * 8, dtype=np.float32).reshape(2, 6, 8)
    past, new = g.tensor("past", (2, 4, 8), strides=(48, 8, 1)), g.tensor("new", (2, 1, 8))
    whole = g.output("cache", g.concat([past, -new], 1), strides=(48, 8, 1))
    g.output("y", whole + 1)
    plan, expected, ones = wb.plan(g, engine=engine), cache.copy(), np.ones((2, 1, 8), np.float32)
    expected[:, 4] = -1
    np.testing.assert_array_equal(plan(past=cache[:, :4], new=ones)["cache"], expected[:, :5])
    np.testing.assert_array_equal(
        plan(past=cache[:, :4], new=ones, cache=cache[:, :5])["y"], expected[:, :5] + 1
    )
    np.testing.assert_array_equal(cache, expected)
    with pytest.raises(wb.Error, match="'cache' shares memory with 'past'"):
        plan(past=cache[:, 1:5], new=ones, cache=cache[:, :5])
    if engine == "cpu":
        bound = plan.bind(past=cache[:, :4], new=ones, cache=cache[:, :5], y=np.empty((2, 5, 8), np.float32))
        assert sorted(time > 0 for time in bound.kernel_times_us()) == [False, True, True]


def test_a_solver_that_knows_nothing_of_views_is_not_given_one(monkeypatch):
    monkeypatch.setattr(CpuPointwise, "takes_views", wb.Solver.takes_views)
    g = wb.Graph()
    g.output("y", g.tensor("x", (4, 4), strides=(8, 1)) + 1)
    with pytest.raises(wb.Error, match="cpu_pointwise: it takes only dense tensors"):
        wb.plan(g, engine="cpu")


@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
def test_convolutions_and_pools_write_their_channels_of_a_concat(engine, layout):
    g = wb.Graph("inception")
    x, w = (
        g.tensor("x", (2, 8, 5, 5), "f16", layout=layout),
        g.tensor("w", (16, 8, 3, 3), "f16", layout=layout),
    )
    branches = [g.relu(g.conv(x, w, padding=1)), g.max_pool(x, 3, stride=1, padding=1)]
    assert g.output("y", g.concat(branches, 1)).is_image
    frame = wb.sweep(g, engine=engine, budget=4, progress=False).frame
    assert set(frame.operation) == {"conv", "max_pool"} and set(frame.status) == {"ok"}, (
        frame.message.tolist()
    )
