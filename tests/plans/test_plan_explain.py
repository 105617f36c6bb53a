"""`wb.explain`, and the refusals of tiles that it shares with plans."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest
from negating_solver import negation
from plan_helpers import made_up_gpu, matmul_graph
from test_plan_tiles import BARE, FOR_GPUS, MFMA, WGMMA, choose, named, positional

import workbench as wb
from workbench.engines.registry import find_device
from workbench.workloads import search_spaces


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(search_spaces, "find_device", lambda engine, index: find_device("cpu"))


def batched(w_shape):
    g = wb.Graph()
    g.output("y", g.tensor("x", (3, 20, 16)) @ g.tensor("w", w_shape))
    return g


def test_the_three_levels_on_a_cpu():
    explained = wb.explain(BARE, matmul_graph("f32", 77, 72, 136), engine="cpu")
    assert "32×32 blocks, distributed to threads: 15 in all" in explained.levels[0]
    assert "8×8 tiles" in explained.levels[1] and "16 a block" in explained.levels[1]
    assert "steps of 8: 9 in all" in explained.levels[2]
    assert list(explained.memory.values()) == [4096, 256, 2048]
    assert explained.waste == pytest.approx(1 - 77 / 80)
    assert explained.loop_nest in repr(explained) and "3.7%" in repr(explained)


def test_a_gpu_pads_to_whole_blocks(pretend_gpu):
    pretend_gpu()
    explained = wb.explain(BARE, matmul_graph("f32", 77, 70, 136))
    assert "one for each thread block" in explained.levels[0] and "cuda_simt" in explained.notes[0]
    assert explained.waste == pytest.approx(1 - 77 * 70 * 136 / (96 * 72 * 160))


@pytest.mark.parametrize(
    ("graph", "tiles", "shapes"),
    [
        (matmul_graph("f32", 37, 29, 53), [[16, 24], [4, 8], [0, 0, 7]], [(37, 29), (29, 53)]),
        (batched((3, 16, 24)), [[1, 8, 8], [0, 4, 4], [0, 0, 0, 8]], [(3, 20, 16), (3, 16, 24)]),
        (batched((16, 24)), [[1, 8, 8], [0, 4, 4], [0, 0, 0, 8]], [(60, 16), (16, 24)]),
    ],
)
def test_the_loop_nest_is_python_that_multiplies(graph, tiles, shapes):
    a, b = (np.random.default_rng(0).integers(-5, 5, shape) for shape in shapes)
    c = np.zeros_like(a @ b)
    exec(wb.explain(tiles, graph, engine="cpu").loop_nest, {"A": a, "B": b, "C": c})
    np.testing.assert_array_equal(c, a @ b)


@pytest.mark.parametrize("form", FOR_GPUS)
def test_a_gpus_tiles_are_explained_without_one(no_gpu, form):
    tiles, solver, _ = FOR_GPUS[form]
    explained = wb.explain(tiles, matmul_graph("f16"))
    assert f"On an H100 they select {solver}." in explained.notes
    page = ElementTree.fromstring(explained._repr_html_().replace("<br>", "<br/>"))
    assert page.find("code").text == str(wb.LoweringConfig.parse(tiles))
    assert len(page.findall("{*}svg/{*}g")) == 3


@pytest.mark.parametrize("sizes", [(1, 1, 1), (8, 0, 8), (1, 2**18, 2**8)])
def test_the_picture_stays_small_and_finite(sizes):
    svg = wb.explain([[1, 1], [1, 1], [0, 0, 1]], matmul_graph("f32", *sizes), engine="cpu").svg
    assert len(svg) < 10_000 and not re.search(r"\b(nan|inf)\b", svg)


@pytest.mark.parametrize(
    ("tiles", "message"),
    [
        ([[32, 32], [8, 8, 4]], "level 2, .* its entry for K must be 0"),
        ([[32, 32], [8, 8], [8, 0, 8]], "level 3, .* the reduction loop K only"),
        ([[128, 128]], r"level 2 \(tile_m=128 tile_n=128\) .* at most 4096 accumulators"),
        ([[10**30]], "level 1: cpu_tiled.block_m must be from 1 to"),
        ([[2**20, 2**20], [4, 4], [0, 0, 2**20]], "level 1 and level 3 .* at most 256 MiB"),
        (positional(BARE, "SPIRVBaseVectorize"), "SPIRVBaseVectorize is not supported"),
        (positional([[512, 512, 32]], "LLVMGPUMatmulSimt"), "level 1 .* registers"),
        (positional([[24, 64, 32]], "LLVMGPUMatmulTensorCore"), "level 1 .* 16 by 16 fragments"),
        (named("workgroup = [30, 64], thread = [4, 4]"), "level workgroup and level thread .* must divide"),
        (named("workgroup = [64, 64], thread = [1, 1]"), "level thread .* at most 1024 threads"),
        (
            named("workgroup = [64, 64], reduction = [0, 0, 2], stages = 40", MFMA),
            "key stages .* shared memory",
        ),
        (named("workgroup = [64, 64], warp_m = 0", MFMA), "key warp_m"),
        (named("workgroup = [32, 48], reduction = [0, 0, 4]", WGMMA), "level workgroup .* 64 rows"),
        (named("workgroup = [64, 64], reduction = [0, 0, 2]", WGMMA), "level reduction: wgmma's step is 64"),
    ],
)
def test_illegal_tiles_name_the_level_and_the_rule(no_gpu, tiles, message):
    with pytest.raises(wb.Error, match=message):
        wb.explain(tiles, matmul_graph("f16"))


@pytest.mark.parametrize(
    ("capability", "dtype", "form", "reason"),
    [
        (75, "bf16", "tensor-core", "LLVMGPUMatmulTensorCore .* cuda_mma, .* only f16 and 8-bit"),
        (80, "f16", "wgmma", "TileAndFuse .* cuda_wgmma, .* needs Hopper"),
        (90, "f32", "mma-kind", "cannot multiply f32 by f32 unless fpmath"),
    ],
)
def test_tiles_for_a_solver_that_does_not_apply(capability, dtype, form, reason):
    with pytest.raises(wb.Error, match=reason):
        choose(matmul_graph(dtype), made_up_gpu(capability), FOR_GPUS[form][0])


def test_tiles_at_odds_with_the_other_options():
    graph, mma = matmul_graph("f16"), FOR_GPUS["tensor-core"][0]
    with pytest.raises(wb.Error, match=r"cuda_mma, .* it is for the cuda engine, and this is cpu"):
        wb.plan(graph, engine="cpu", tiles=mma)
    with pytest.raises(wb.Error, match=r"tiles set cpu_tiled.block_m to 32, and knobs sets it to \[64\]"):
        wb.plan(graph, engine="cpu", tiles=BARE, knobs={"cpu_tiled.block_m": 64})
    with pytest.raises(wb.Error, match="solver= leaves it out"):
        choose(graph, made_up_gpu(), BARE, solver="cuda_mma")
    with pytest.raises(wb.Error, match=r"cuda_mma.stages belongs to a solver that the tiles do not select"):
        choose(graph, made_up_gpu(), BARE, {"cuda_mma.stages": 3})
    assert choose(graph, made_up_gpu(), mma, {"cuda_mma.stages": 6}).config["cuda_mma.stages"] == 6


def test_tiles_need_a_matmul():
    with pytest.raises(wb.Error, match="tiles are for matmuls"):
        wb.explain(BARE, negation())
    with pytest.raises(wb.Error, match="tiles are for matmuls"):
        wb.plan(negation(), engine="cpu", tiles=BARE)
    with pytest.raises(wb.Error, match=r"tiles and then a wb.Graph"):
        wb.explain(negation(), BARE)
