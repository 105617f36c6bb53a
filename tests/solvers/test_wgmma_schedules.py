"""cuda_wgmma's schedules, swapped operands and deferred stores, on whole numbers, whose sums are exact."""

from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from solver_cases import made_up_gpu

import workbench as wb
from workbench.engines.compiling import compile_all
from workbench.engines.cuda.tensor_map import encoding_with
from workbench.engines.registry import find_device
from workbench.graph.fusion import problems_of
from workbench.solvers.gemm.cuda_wgmma import CudaWgmma
from workbench.workloads.search_spaces import Request

K = 1096
TILES = [
    {"block_m": 128, "block_n": 256},
    {"block_m": 256, "block_n": 192, "cluster_m": 2},
    {"block_m": 128, "block_n": 128, "pingpong": 1},
    {"block_m": 64, "block_n": 96, "pingpong": 1, "cluster_m": 2, "cluster_n": 2},
    {"block_m": 152, "block_n": 256},
    {"block_m": 128, "block_n": 48, "stages": 3, "cluster_m": 2, "cluster_n": 2},  # two fit on an SM
    {"block_m": 40, "block_n": 128, "pingpong": 1, "cluster_m": 2},
]


def layer(m, n, k=K):
    g = wb.Graph()
    y = g.tensor("x", (m, k), "f16") @ g.tensor("w", (k, n), "f16", layout="ba")
    g.output("y", g.relu(y + g.tensor("bias", (n,), "f16")))
    return g


def knobs_of(tile, stream_k=1):
    usual = {
        "pingpong": 0,
        "cluster_m": 1,
        "cluster_n": 1,
        "cluster_k": 1,
        "split_k": 1,
        "stream_k": stream_k,
    }
    return {f"cuda_wgmma.{name}": value for name, value in (usual | tile).items()}


def whole_numbers(m, n, seed, k=K):
    rng, shapes = np.random.default_rng(seed), {"x": (m, k), "w": (k, n), "bias": (n,)}
    inputs = {name: rng.integers(-1, 2, shape, np.int8).astype(np.float32) for name, shape in shapes.items()}
    answer = np.maximum(inputs["x"] @ inputs["w"] + inputs["bias"], 0)
    return {name: array.astype(np.float16) for name, array in inputs.items()}, answer


@pytest.fixture
def hopper():
    if find_device("cuda").capability != 90:
        pytest.skip("cuda_wgmma needs Hopper")


@pytest.mark.parametrize("tile", TILES, ids=str)
def test_it_compiles_without_spills(tile):
    (problem,), device = problems_of(layer(3000, 3000)), made_up_gpu(90)
    config = knobs_of(tile | {"stages": 3, "group_m": 8})
    solution = CudaWgmma().solution(problem, device, config)
    (binary,) = compile_all(solution.kernels, device)
    assert binary.spill_bytes == 0 and "Potential Performance Loss" not in binary.log


@pytest.mark.parametrize("blocks_on_an_sm", [1, 3])
@pytest.mark.parametrize("tile", TILES, ids=str)
def test_no_more_blocks_are_launched_than_the_workspace_has_room_for(tile, blocks_on_an_sm):
    (problem,), device = problems_of(layer(3000, 3000)), made_up_gpu(90)
    solution = CudaWgmma().solution(problem, device, knobs_of(tile | {"stages": 3, "group_m": 8}))
    kernel = SimpleNamespace(
        most_clusters=lambda size, threads, shared: blocks_on_an_sm * 120 // size,
        bind=lambda *arguments, grid, **options: grid[0],
    )
    with encoding_with(lambda tensor_map, pointer: bytes(128)):
        (blocks,) = solution.factory([kernel]).launches(wb.InvokeParams((0, 0, 0), (0,)))
    assert blocks >= 120 and blocks * tile["block_m"] * tile["block_n"] * 4 < solution.workspace_size


@pytest.mark.parametrize("tile", TILES, ids=str)
def test_a_config_comes_back_from_its_tile_configuration(tile):
    graph, config = layer(3000, 3000), knobs_of(tile | {"stages": 3, "group_m": 8})
    text = str(CudaWgmma().to_tiles(problems_of(graph)[0], config))
    (task,) = Request.of(graph, "cuda").catalog(made_up_gpu(90)).tasks(tiles=text)
    assert task.search_spaces[0].guesses == [config]


def guesses_for(m, n, k, knobs=None):
    (item,) = wb.read_problems(f"--dt=bf16 --wtag=ba {m}x{k}:{k}x{n}")
    catalog = Request.of(item.graph, "cuda", "cuda_wgmma").catalog(made_up_gpu(90))
    (task,) = catalog.tasks(catalog.check(knobs))
    (search_space,) = task.search_spaces
    assert all(search_space.space.point(each) for each in search_space.guesses)
    return [CudaWgmma().settings(each) for each in search_space.guesses]


@pytest.mark.parametrize(("m", "n", "k"), [(300, 13824, 5120), (9800, 256, 1024)])
def test_the_first_guess_wastes_few_rows(m, n, k):
    height = guesses_for(m, n, k)[0]["block_m"]
    assert height % 64 and -m % height < 0.05 * m


@pytest.mark.parametrize(("m", "n", "k"), [(2450, 512, 4608), (512, 128, 39200), (4096, 4096, 4096)])
def test_a_dozen_guesses_try_the_best_tile_with_fewer_stages(m, n, k):
    best, *others = guesses_for(m, n, k)[:12]
    (twin,) = (each for each in others if each | {"stages": best["stages"]} == best)
    assert twin["stages"] < best["stages"]


def test_guesses_keep_to_the_stages_that_were_asked_for():
    assert {each["stages"] for each in guesses_for(2450, 512, 4608, {"cuda_wgmma.stages": 4})} == {4}


def test_a_single_column_of_tiles_is_not_guessed_only_in_clusters():
    assert any(each["cluster_m"] == 1 for each in guesses_for(661248, 16, 1024)[:6])


@pytest.mark.parametrize(("rows", "box_rows"), [(1, 1), (33, 33), (64, 64), (90, 64)])
def test_a_call_loads_no_more_rows_than_it_has(rows, box_rows):
    catalog = Request.of(layer(wb.Dim("tokens", max=128), 256), "cuda", "cuda_wgmma").catalog(made_up_gpu(90))
    problem, maps = catalog.search_spaces[0][0].problem, []
    config = knobs_of({"block_m": 64, "block_n": 64, "stages": 3, "group_m": 8}, stream_k=0)
    invoker = CudaWgmma().solution(problem, made_up_gpu(90), config).factory([Mock()])
    with encoding_with(lambda tensor_map, pointer: maps.append(tensor_map) or bytes(128)):
        invoker.launches(wb.InvokeParams((0, 0, 0), (0,), actual_size=rows))
    assert (maps[0].sizes[1], maps[0].box) == (rows, (64, box_rows, 1))


def test_a_range_tries_no_tile_that_is_taller_than_its_fewest_rows():
    catalog = Request.of(layer(wb.Dim("tokens", max=256), 4096), "cuda", "cuda_wgmma").catalog(
        made_up_gpu(90)
    )
    tallest = [max(each["cuda_wgmma.block_m"] for each in own.guesses) for (own,) in catalog.search_spaces]
    assert all(height <= bottom for height, bottom in zip(tallest, (192, 128, 64), strict=False))


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(300, 520), (1100, 2600), (2200, 4104)], ids=str)
@pytest.mark.parametrize("tile", TILES, ids=str)
def test_each_call_is_exact_whatever_the_workspace_holds(hopper, tile, shape):
    """The shapes have a few tiles, nearly a wave, and several waves."""
    torch = pytest.importorskip("torch")
    plan = wb.plan(layer(*shape), knobs=knobs_of(tile), history=False)
    workspace = torch.randint(256, (plan.workspace_size,), dtype=torch.uint8, device="cuda")
    for seed in range(3):
        inputs, answer = whole_numbers(*shape, seed)
        on_gpu = {name: torch.as_tensor(array).cuda() for name, array in inputs.items()}
        on_gpu["w"] = on_gpu["w"].T.contiguous().T
        np.testing.assert_array_equal(plan(on_gpu, workspace=workspace)["y"].cpu(), answer)


@pytest.mark.gpu
@pytest.mark.parametrize("stream_k", [0, 1])
@pytest.mark.parametrize("tile", TILES[2:5:2], ids=str)
def test_one_kernel_serves_any_number_of_rows(hopper, tile, stream_k):
    graph = layer(wb.Dim("tokens", max=1500), 2600)
    plan = wb.plan(graph, knobs=knobs_of(tile, stream_k), history=False)
    for rows in (1, 37, 153, 700, 1499, 1500):
        inputs, answer = whole_numbers(rows, 2600, rows)
        np.testing.assert_array_equal(plan(inputs)["y"], answer)


@pytest.mark.gpu
def test_kernels_on_two_streams_do_not_wait_for_each_other(hopper):
    """Each has a block for every SM, so neither can be resident all at once."""
    torch = pytest.importorskip("torch")
    inputs, answer = whole_numbers(1100, 2600, 0)
    on_gpu = {name: torch.as_tensor(array).cuda() for name, array in inputs.items()}
    on_gpu["w"] = on_gpu["w"].T.contiguous().T
    plans = [wb.plan(layer(1100, 2600), knobs=knobs_of(tile), history=False) for tile in TILES[::4]]
    streams, results = [torch.cuda.Stream() for _ in plans], []
    torch.cuda.synchronize()
    for plan, stream in zip(plans * 50, streams * 50, strict=True):
        with torch.cuda.stream(stream):
            results.append(plan(on_gpu)["y"])
    torch.cuda.synchronize()
    assert all(torch.equal(each.cpu().float(), torch.as_tensor(answer)) for each in results)


DEFERRING = [
    {"block_m": 128, "block_n": 256},
    {"block_m": 256, "block_n": 144, "cluster_n": 2},
    {"block_m": 144, "block_n": 256, "cluster_m": 2},
    {"block_m": 200, "block_n": 128},
    {"block_m": 256, "block_n": 192},
]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("m", "n", "k"), [(2900, 4104, 8), (2900, 4104, 136), (2900, 4099, 328), (4096, 4096, 1024)]
)
@pytest.mark.parametrize("tile", DEFERRING, ids=str)
def test_stores_that_wait_for_the_next_tile_all_arrive(hopper, tile, m, n, k):
    """The next tile has fewer steps than there are pieces to store, as many, or more."""
    knobs = knobs_of(tile | {"staged": 1} if n % 8 and tile["block_m"] % 64 == 0 else tile, stream_k=0)
    inputs, answer = whole_numbers(m, n, 0, k)
    np.testing.assert_array_equal(wb.plan(layer(m, n, k), knobs=knobs, history=False)(inputs)["y"], answer)


@pytest.mark.gpu
@pytest.mark.parametrize("k", [64, 192, 1024])
@pytest.mark.parametrize("tile", [{}, {"cluster_m": 2}, {"cluster_n": 2}, {"pingpong": 1}], ids=str)
def test_a_layer_that_starts_early_waits_for_its_input(hopper, tile, k):
    """The second layer loads its weights, and the third its first stage, while the one before is running."""
    g, rng = wb.Graph(), np.random.default_rng(0)
    hidden = g.tensor("x", (k, k), "f16") @ g.tensor("v", (k, k), "f16", layout="ba")
    y = g.relu(hidden, upper_clip=1) @ g.tensor("w", (k, k), "f16", layout="ba")
    y = g.relu(y, upper_clip=1)
    g.output("y", y @ y)
    plan = wb.plan(g, knobs=knobs_of({"block_m": 64, "block_n": 64} | tile, stream_k=0), history=False)
    for _ in range(3):
        x, v, w = rng.integers(-1, 2, (3, k, k)).astype(np.float32)
        y = np.clip(np.clip(x @ v, 0, 1) @ w, 0, 1)
        found = plan(x=x.astype(np.float16), v=v.astype(np.float16), w=w.astype(np.float16))["y"]
        np.testing.assert_array_equal(found, y @ y)
