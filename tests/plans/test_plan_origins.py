"""Which stored rows may choose a plan."""

import json

import numpy as np
import pytest
from negating_solver import Negate, negation
from plan_helpers import made_up_gpu, matmul_graph, scale_kernel, store_trial

import workbench as wb
from workbench.history.store.schema import SCHEMA
from workbench.plans import measuring
from workbench.plans.choosing import from_trials
from workbench.workloads.search_spaces import Request

TUNE = {"global.benchmarking": 1}
GRAPH = matmul_graph("f32", 24, 40, 24)


@pytest.fixture
def unbuilt(monkeypatch):
    """Plans that compile nothing, for tests of the choice alone."""
    monkeypatch.setattr("workbench.plans.plan.invoker_for", lambda decision, engine: None)


def choice(**options):
    plan = wb.plan(GRAPH, engine="cpu", **options)
    return plan.origins[0], plan.configs[0]["cpu_tiled.block_k"]


@pytest.mark.usefixtures("unbuilt")
class TestLookup:
    def test_the_fastest_row_wins_and_nothing_is_measured(self, monkeypatch, tmp_path):
        monkeypatch.setattr(measuring, "Sweeper", None)
        assert choice()[0] == "heuristic"
        for block_k, time_us in ((8, 3.0), (16, 1.0), (32, 2.0)):
            store_trial({"block_k": block_k}, GRAPH, time_us)
        assert choice() == choice(knobs=TUNE) == ("stored", 16)
        assert choice(history=False)[0] == choice(history=tmp_path / "other")[0] == "heuristic"
        assert not (tmp_path / "other").exists()

    @pytest.mark.parametrize(
        "columns",
        [
            {"device": "Another CPU"},
            {"origin": "replayed"},
            {"origin": "imported"},
            {"is_baseline": True},
            {"problem": "matmul 24x40:40x25 f32:f32:f32 ab:ab:ab"},
            {"status": "wrong"},
        ],
    )
    def test_rows_that_never_choose(self, columns):
        store_trial({"block_k": 8}, GRAPH, 5.0)
        store_trial({"block_k": 16}, GRAPH, 1.0, **columns)
        assert choice() == ("stored", 8)

    def test_a_winner_that_later_fails_gives_way(self):
        store_trial({"block_k": 8}, GRAPH, 5.0)
        store_trial({"block_k": 16}, GRAPH, 1.0)
        store_trial({"block_k": 16}, GRAPH, None, status="wrong")
        assert choice() == ("stored", 8)

    def test_the_heuristic_passes_over_a_config_that_failed(self):
        failed = store_trial({}, GRAPH, None, status="wrong", message="3 elements differ")
        plan = wb.plan(GRAPH, engine="cpu")
        assert plan.origins == ["heuristic"] and plan.configs != [failed] and plan.notes == []
        with pytest.warns(RuntimeWarning, match="failed its last trial as wrong: 3 elements differ"):
            assert wb.plan(GRAPH, engine="cpu", knobs=failed).configs == [failed]

    def test_given_knobs_overrule_the_winner_and_rows_fill_in_the_rest(self):
        store_trial({"block_k": 16, "tile_m": 4}, GRAPH, 1.0)
        store_trial({"block_k": 8, "tile_m": 1}, GRAPH, 2.0)
        assert choice(knobs={"cpu_tiled.tile_m": 1}) == ("given", 8)
        assert choice(knobs={"cpu_tiled.block_k": 32}) == ("given", 32)
        assert choice(tiles=[[8, 8], [4, 4], [0, 0, 5]]) == ("given", 5)

    def test_list_export_and_forget(self, tmp_path):
        config, history = store_trial({"block_k": 16}, GRAPH, 1.0), wb.History()
        assert list(map(json.loads, history.winners()["config"])) == [config]
        history.export_winners(tmp_path / "winners.json")
        assert json.loads((tmp_path / "winners.json").read_text())["winners"][0]["config"] == config
        assert choice() == ("stored", 16)
        assert history.forget(GRAPH) == 1
        assert choice()[0] == "heuristic" and history.winners().empty

    @pytest.mark.parametrize(
        ("columns", "note"),
        [
            ({"compiler": "gcc 4.8"}, "measured with gcc 4.8, not"),
            ({"source_hash": "0" * 32}, "earlier version"),
        ],
    )
    def test_an_outdated_winner_serves_with_a_note_until_it_is_timed_again(self, columns, note):
        store_trial({"block_k": 16}, GRAPH, 1.0, **columns)
        plan = wb.plan(GRAPH, engine="cpu")
        assert choice() == ("stored", 16) and note in plan.notes[0] and note in repr(plan)
        store_trial({"block_k": 8}, GRAPH, 5.0)
        assert choice() == ("stored", 16)
        store_trial({"block_k": 16}, GRAPH, 6.0)
        assert choice() == ("stored", 8) and wb.plan(GRAPH, engine="cpu").notes == []

    @pytest.mark.parametrize(
        "knobs",
        [
            {"block_k": '8\n#error "from a history"'},
            {"block_k": "8"},
            {"block_k": 8.0},
            {"block_k": True},
            {"block_k": 0},
            {"block_k": -8},
            {"block_k": 10**30},
            {"block_k": [8]},
            {"block_k": None},
            {"block_m": 2**31 - 1, "block_n": 2**31 - 1, "block_k": 2**31 - 1},
            {"block_m": 8, "tile_m": 12},
            {"stranger": 1},
        ],
    )
    def test_a_config_that_is_not_legal_today_never_reaches_source(self, knobs):
        store_trial(knobs, GRAPH, 1.0)
        assert choice()[0] == "heuristic"

    @pytest.mark.parametrize("text", ["", "{", "[]", "null", "{}", None])
    def test_a_row_with_no_config_is_passed_over(self, text):
        store_trial({}, GRAPH, 1.0, config=text)
        assert choice()[0] == "heuristic"


def test_a_winner_must_fit_this_card():
    graph, large, small = matmul_graph("f16", 512, 512, 512), made_up_gpu(80), made_up_gpu(80, 48 << 10)
    knobs = {"block_m": 128, "block_n": 128, "warp_m": 64, "warp_n": 64, "block_k": 64, "stages": 4}
    store_trial(knobs, graph, 1.0, large, solver="cuda_mma")
    request = Request.of(graph, "cuda")
    for device, fits in ((large, True), (small, False)):
        search_spaces = request.applicable(request.program.workloads[0], device)
        assert bool(from_trials(search_spaces, wb.History().rows(), {}, "stored")) == fits


def test_benchmarking_tries_what_the_stored_rows_have_not(register):
    def tuned(knobs=None, **options):
        plan = wb.plan(negation(), knobs=TUNE | (knobs or {}), engine="cpu", progress=False, **options)
        return plan.origins[0], sum(not row["is_baseline"] for row in wb.History().rows())

    register(Negate)
    wb.sweep(negation(), solver="negate", knobs={"negate.step": 4}, baseline=False, progress=False)
    assert tuned(solver="negate") == ("stored", 1)
    assert tuned({"negate.step": [4, 16]}) == ("measured", 2)  # a value that has had no trial
    assert tuned({"negate.step": [4, 16]}) == ("stored", 2)
    assert tuned(solver="negate", retune=True) == ("measured", 4)
    assert tuned(budget=3) == ("measured", 5)  # a solver that has had no trial
    assert tuned() == ("stored", 5)


def test_a_retune_replaces_winners_from_before_it():
    for time_us in (0.001, 0.002):
        store_trial({"block_m": 8, "block_n": 16, "tile_m": 1, "tile_n": 4, "block_k": 8}, GRAPH, time_us)
    old = wb.plan(GRAPH, engine="cpu")
    retuned = wb.plan(GRAPH, engine="cpu", retune=True, budget=1, progress=False)
    later = wb.plan(GRAPH, engine="cpu")
    assert (old.origins, retuned.origins, later.origins) == (["stored"], ["measured"], ["stored"])
    assert later.configs == retuned.configs != old.configs


def test_benchmarking_chooses_among_tiles():
    tiles = [[[8, 8], [4, 4], [0, 0, step]] for step in (5, 7)]
    with pytest.raises(wb.Error, match=r"one tile configuration. Set global.benchmarking"):
        choice(tiles=tiles)
    store_trial({"block_m": 8, "block_n": 8, "tile_m": 4, "tile_n": 4, "block_k": 5}, GRAPH, 1.0)
    origin, step = choice(tiles=tiles, knobs=TUNE, progress=False)
    assert origin == "measured" and step in (5, 7)
    assert choice(tiles=tiles, knobs=TUNE)[0] == "stored"


def test_an_edited_kernel_takes_no_old_winner():
    wb.sweep(scale_kernel("cpu"), progress=False)
    assert wb.plan(scale_kernel("cpu")).origins == ["stored"]
    for edited in (scale_kernel("cpu", "x[i] * a"), scale_kernel("cpu", flags="-ffast-math")):
        plan = wb.plan(edited)
        assert (plan.origins, plan.notes) == (["heuristic"], [])


def test_tuning_a_kernel_that_is_always_wrong_gives_no_plan():
    kernel = scale_kernel("cpu", "x[i]")
    with pytest.raises(wb.Error, match="No config passed its check"):
        wb.plan(kernel, knobs=TUNE, progress=False)
    with pytest.warns(RuntimeWarning, match="failed its last trial as wrong"):
        assert wb.plan(kernel).notes


def test_a_kernel_built_with_fast_math_leaves_the_callers_subnormals_alone():
    wb.plan(scale_kernel("cpu", "a * x[i] + 0", flags="-ffast-math"), history=False)
    assert np.float32(1e-38) / np.float32(16) > 0


@pytest.mark.parametrize(
    ("solver", "stored", "gained"),
    [
        (
            "cuda_wgmma",
            {
                "block_m": 64,
                "block_n": 128,
                "stages": 8,
                "cluster_m": 1,
                "group_m": 8,
                "split_k": 4,
                "pingpong": 0,
            },
            {"cluster_n": 1, "cluster_k": 1, "stream_k": 0},
        ),
        ("cuda_skinny", {"block_n": 32, "warps": 8, "stages": 2, "split_k": 1}, {"prefetch": 0}),
        (
            "cuda_mma",
            {"block_m": 16, "block_n": 64, "warp_m": 16, "warp_n": 32, "block_k": 64, "stages": 6},
            {"split_k": 1, "group_m": 8},
        ),
    ],
)
def test_a_winner_from_before_a_solver_gained_knobs_still_serves(solver, stored, gained):
    graph = wb.read_problems("--dt=bf16 --wtag=ba 16x4096:4096x4096")[0].graph
    (search_spaces,) = Request.of(graph, "cuda").catalog(made_up_gpu(90)).search_spaces
    config = json.dumps({f"{solver}.{name}": value for name, value in stored.items()})
    row = {"solver": solver, "config": config, "time_us": 16.0, "status": "ok", "origin": "measured"}
    decision = from_trials(search_spaces, [dict.fromkeys(SCHEMA.names) | row], {}, "stored")
    assert decision.search_space.solver.settings(decision.config) == stored | gained


@pytest.mark.parametrize(
    ("problem", "solver"),
    [
        ("--dt=bf16 --wtag=ba 1x4096:4096x4096", "cuda_skinny"),
        ("--dt=bf16 --wtag=ba 16x4096:4096x4096", "cuda_wgmma"),
        ("--dt=bf16:s8:bf16 --attr-fpmath=bf16:true --wtag=ba 8x4096:4096x4096", "cuda_skinny"),
        ("--dt=bf16 100x301:301x200", "cuda_repack"),
        ("--dt=bf16 100x3:3x200", "cuda_simt"),
    ],
)
def test_the_heuristic_ranks_solvers_by_the_problem(problem, solver):
    request = Request.of(wb.read_problems(problem)[0].graph, "cuda")
    assert request.applicable(request.program.workloads[0], made_up_gpu(90))[0].solver.id == solver
