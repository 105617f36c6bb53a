"""cuda_wgmma's stream-K, and its swapped operands, on whole numbers, whose sums are exact in any order."""

from types import SimpleNamespace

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


def layer(m, n):
    g = wb.Graph()
    y = g.tensor("x", (m, K), "f16") @ g.tensor("w", (K, n), "f16", layout="ba")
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


def whole_numbers(m, n, seed):
    rng, shapes = np.random.default_rng(seed), {"x": (m, K), "w": (K, n), "bias": (n,)}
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


@pytest.mark.parametrize(("m", "n", "k"), [(300, 13824, 5120), (9800, 256, 1024)])
def test_the_first_guess_wastes_few_rows(m, n, k):
    (item,) = wb.read_problems(f"--dt=bf16 --wtag=ba {m}x{k}:{k}x{n}")
    (problem,), solver, device = problems_of(item.graph), CudaWgmma(), made_up_gpu(90)
    height = solver.guess(problem, device, solver.space(problem, device))[0]["cuda_wgmma.block_m"]
    assert height % 64 and -m % height < 0.05 * m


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
