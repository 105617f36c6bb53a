"""`global.workspace_size_limit` and `global.deterministic`."""

import numpy as np
import pytest

import workbench as wb

LIMIT = "global.workspace_size_limit"


def layers(count=1):
    g = wb.Graph()
    x, w = g.tensor("x", (2, 8, 10, 10), layout="nhwc"), g.tensor("w", (8, 8, 3, 3))
    for _ in range(count):
        x = g.relu(g.conv(x, w, padding=1))
    g.output("y", x)
    return g


def test_only_a_graph_with_a_convolution_has_the_limit(engine):
    g = wb.Graph()
    x, per_channel = g.tensor("x", (2, 4, 3, 3)), g.tensor("c", (4,))
    g.output("y", g.max_pool(g.batchnorm(x, per_channel, per_channel).y, 2))
    assert LIMIT not in wb.knobs(g, engine=engine)
    with pytest.raises(wb.Error, match="only a graph with a convolution"):
        wb.plan(g, engine=engine, knobs={LIMIT: 0})
    knob = wb.knobs(layers(), engine=engine)[LIMIT]
    assert (knob.type, knob.constraint.min, knob.default) == ("int64", 0, knob.constraint.max)


def test_the_range_follows_the_allowed_solvers_and_planning_states_its_minimum(engine):
    solver, graph = f"{engine}_im2col", layers()
    unfolded = 4 * 200 * 72
    least = wb.knobs(graph, solver=solver)[LIMIT].constraint.min
    assert least >= unfolded
    assert wb.knobs(graph, solver=f"{engine}_direct")[LIMIT].constraint.max == 0
    assert wb.plan(graph, solver=solver, knobs={LIMIT: least}).workspace_size == least
    with pytest.raises(wb.Error, match=f"from {least} to"):
        wb.plan(graph, solver=solver, knobs={LIMIT: least - 1})


def test_intermediates_count_towards_it(engine):
    graph = layers(2)
    least = wb.knobs(graph, engine=engine)[LIMIT].constraint.min
    assert least == 4 * 2 * 8 * 10 * 10
    plan = wb.plan(graph, engine=engine, knobs={LIMIT: least})
    assert (plan.workspace_size, plan.origins) == (least, ["heuristic"] * 2)
    assert plan(x=np.ones((2, 8, 10, 10), "f4"), w=np.ones((8, 8, 3, 3), "f4"))["y"][0, 0, 5, 5] == 72 * 72


def test_it_filters_sweeps_and_stored_winners(engine):
    graph, hungry = layers(), f"{engine}_im2col"
    wb.sweep(graph, solver=hungry, budget=1, baseline=False, progress=False)
    assert wb.plan(graph, engine=engine).solvers == [hungry]
    plan = wb.plan(graph, engine=engine, knobs={LIMIT: 0})
    assert (plan.workspace_size, plan.origins) == (0, ["heuristic"])
    frame = wb.sweep(graph, engine=engine, knobs={LIMIT: 0}, budget=3, baseline=False, progress=False).frame
    assert list(frame.workspace_bytes) == [0] * 3 and set(frame.status) == {"ok"}
    plan = wb.plan(graph, engine=engine, knobs={LIMIT: 0, "global.benchmarking": 1}, budget=3, progress=False)
    assert plan.workspace_size == 0 and plan.origins[0] in ("stored", "measured")


def test_knobs_or_tiles_that_need_more_are_refused_by_the_limits_name():
    for asked in (
        {"knobs": {LIMIT: 0, "cpu_tiled.block_k": 8}},
        {"knobs": {LIMIT: 0}, "tiles": [[32, 8], [4, 8], [0, 0, 8]]},
    ):
        with pytest.raises(wb.Error, match=f"{LIMIT} leaves this problem 0 bytes"):
            wb.plan(layers(), engine="cpu", **asked)


def test_tiles_reach_a_convolution(engine):
    tiles = wb.LoweringConfig.parse([[32, 32], [8, 8, 0], [0, 0, 8]])
    plan = wb.plan(layers(), engine=engine, tiles=tiles)
    assert (plan.solvers[0], plan.tiles) == ({"cpu": "cpu_tiled", "cuda": "cuda_simt"}[engine], [tiles])
    assert plan(x=np.ones((2, 8, 10, 10), "f4"), w=np.ones((8, 8, 3, 3), "f4"))["y"][
        0, 0, 0, :2
    ].tolist() == [32, 48]
    assert "product of 200×72 by 72×8" in repr(wb.explain(tiles, layers(), engine=engine))


def test_deterministic_leaves_out_a_solver_that_does_not_promise_it():
    class Racing(wb.Solver):
        id, engine, priority = "racing", "cpu", 99

        def refusal(self, problem, device):
            return None

        def space(self, problem, device):
            return wb.Space([self.knob("threads", [2])])

        def solution(self, problem, device, config):
            return wb.Solution([], lambda kernels: wb.Invoker(lambda params: []), workspace_size=1 << 24)

    wb.register_solver(Racing)
    try:
        assert wb.plan(layers(), engine="cpu").solvers == ["racing"]
        assert wb.knobs(layers(), engine="cpu")[LIMIT].default == 1 << 24
        for knobs in ({"global.deterministic": 1}, {LIMIT: 1 << 23}):
            assert wb.plan(layers(), engine="cpu", knobs=knobs).solvers == ["cpu_tiled"]
        with pytest.raises(wb.Error, match="is deterministic"):
            wb.plan(layers(), solver="racing", knobs={"global.deterministic": 1})
    finally:
        wb.unregister_solver("racing")
