"""cuda_quantised: each way of reading weights, each way of sharing the work, and when it is chosen."""

import numpy as np
import pytest
from solver_cases import made_up_gpu
from type_cases import ROUNDED, STORED, Typed

import workbench as wb
from workbench.engines.compiling import compile_all
from workbench.engines.registry import find_device
from workbench.graph.fusion import problems_of
from workbench.solvers.gemm.cuda_quantised import CudaQuantised
from workbench.workloads.search_spaces import Request

SOLVER, SIZES, F16 = CudaQuantised(), (40, 1056, 208), {"loses": 2**-8}


def groups(count, dtype):
    return (count, SIZES[2]), dtype


def config(block_m, block_n, consumers, stages=3, cluster_k=1, split_k=1):
    return {f"{SOLVER.id}.{name}": value for name, value in locals().items()}


def plan_of(graph, knobs):
    if find_device("cuda").capability != 90:
        pytest.skip("It needs Hopper.")
    return wb.plan(graph, knobs=knobs, history=False)


CASES = {
    "prepacked": (
        Typed("bf16:s4:bf16", SIZES, scales=groups(11, "bf16"), constant=True, **ROUNDED),
        config(48, 256, 4, cluster_k=2),
    ),
    "bytes-along-k": (
        Typed("bf16:u8:f32", SIZES, scales=groups(33, "f32"), zero_points=groups(33, "u8"), **ROUNDED),
        config(16, 64, 1, cluster_k=4, split_k=2),
    ),
    "bytes-along-n": (
        Typed("bf16:s8:f32", SIZES, "ab:ab:ba", scales=groups(3, "bf16"), with_bias=True, **ROUNDED),
        config(40, 128, 1),
    ),
    "nibbles-along-k": (
        Typed("f16:u4x2:f32", SIZES, scales=groups(66, "f16"), zero_points=8, **F16),
        config(32, 192, 3, cluster_k=3),
    ),
    "nibbles-along-n": (
        Typed("f16:s4x2:f32", SIZES, "abc:abc:abc", zero_points=groups(3, "s32"), batch=(2,), **F16),
        config(48, 256, 2),
    ),
    "several-tiles-a-block": (
        Typed("f16:u4:f32", (203, 384, 1501), scales=((3, 1501), "f16"), constant=True, **F16),
        config(16, 64, 2, stages=4),
    ),
}


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_each_layout_and_way_of_sharing_gives_numpys_answer(name):
    case, knobs = CASES[name]
    inputs = case.inputs()
    case.check(plan_of(case.graph(), knobs)(inputs), inputs)


@pytest.mark.gpu
@pytest.mark.parametrize("activations", ["f16", "bf16"])
@pytest.mark.parametrize(
    ("weights", "low", "high"), [("s4", -8, 7), ("u4", 0, 15), ("s8", -128, 127), ("u8", 0, 255)]
)
def test_every_code_is_widened_exactly_behind_another_kernel(activations, weights, low, high):
    g, codes = wb.Graph(), np.arange(256 * 64).reshape(64, 256).T // 3 % (high - low + 1) + low
    x, w = g.tensor("x", (256, 256)), g.tensor("w", (256, 64), weights, layout="ba", constant=True)
    g.output("y", g.matmul(g.cast(x, activations), w, dtype="f32"))
    plan = plan_of(g, config(64, 64, 1))
    found = plan(x=np.eye(256, dtype="f4"), w=codes.astype("i1" if low else "u1"))
    np.testing.assert_array_equal(found["y"], codes)


@pytest.mark.gpu
def test_fp16_alt_rounds_the_activations_to_bfloat16():
    case = Typed("f16:s8:f32", SIZES)
    plan, inputs = plan_of(case.graph(), config(40, 128, 4, 4, 2)), case.inputs()
    case.check(plan(inputs), inputs)
    case.check(plan(inputs, fp16_alt=True), inputs | {"a": inputs["a"].astype("f4").astype(STORED["bf16"])})


@pytest.mark.gpu
@pytest.mark.parametrize("power", [-60, -20, 0, 30])
def test_bf16_weights_are_correctly_rounded_over_a_wide_range_of_scales(power):
    case = Typed("bf16:s4:f32", (256, 256, 64), scales=((2, 64), "bf16"), constant=True)
    inputs = case.inputs() | {"a": np.eye(256).astype(STORED["bf16"])}
    inputs["scales"] = (inputs["scales"].astype("f4") * 2.0**power / 4).astype(STORED["bf16"])
    weights = inputs["b"] * inputs["scales"].astype("f4").repeat(128, 0)
    found = plan_of(case.graph(), config(64, 64, 1))(inputs)["y"]
    np.testing.assert_array_equal(found, weights.astype(STORED["bf16"]).astype("f4"))


@pytest.mark.parametrize(
    ("knobs", "entry"), [(config(128, 256, 2), 168), (config(192, 192, 3), 128), (config(96, 256, 4), 96)]
)
def test_the_largest_tiles_enter_with_the_registers_that_they_share_out(knobs, entry):
    """With fewer, setmaxnreg would wait for ever."""
    pytest.importorskip("cuda.bindings")
    case = Typed("bf16:u4x2:bf16", (512, 512, 512), scales=((4, 512), "bf16"), zero_points=((4, 512), "u4"))
    (problem,), device = problems_of(case.graph()), made_up_gpu(90)
    assert SOLVER.space(problem, device).broken_rule(knobs) is None
    (binary,) = compile_all(SOLVER.solution(problem, device, knobs).kernels, device)
    assert (binary.registers, binary.spill_bytes) == (entry, 0)
    assert "Potential Performance Loss" not in binary.log


@pytest.mark.parametrize(
    "knobs", [config(8, 64, 2, 4), config(24, 128, 4, 8, 2), config(104, 192, 3)], ids=str
)
def test_a_config_prints_as_tiles_that_select_it_again(knobs):
    pytest.importorskip("cuda.bindings")
    graph = CASES["prepacked"][0].graph()
    text = str(SOLVER.to_tiles(problems_of(graph)[0], knobs))
    (task,) = Request.of(graph, "cuda").catalog(made_up_gpu(90)).tasks(tiles=text)
    assert [(each.solver.id, each.guesses) for each in task.search_spaces] == [(SOLVER.id, [knobs])]


@pytest.mark.parametrize(
    ("weights", "sizes", "capability", "solver"),
    [
        ("s4", (1, 4096, 4096), 90, "cuda_skinny"),
        ("s4", (1, 8192, 28672), 90, "cuda_quantised"),
        ("s8", (16, 4096, 4096), 90, "cuda_quantised"),
        ("s4", (512, 4096, 4096), 90, "cuda_quantised"),
        ("s8", (8192, 4096, 4096), 90, "cuda_repack"),
        ("u4x2", (8192, 4096, 4096), 90, "cuda_quantised"),
        ("u4x2", (16, 4096, 4096), 80, "cuda_skinny"),
        ("u4x2", (512, 4096, 4096), 80, "cuda_repack"),
    ],
)
def test_the_heuristic_chooses_by_rows_and_bytes(weights, sizes, capability, solver):
    pytest.importorskip("cuda.bindings")
    case = Typed(f"bf16:{weights}:bf16", sizes, scales=((sizes[1] // 128, sizes[2]), "bf16"), constant=True)
    request = Request.of(case.graph(), "cuda")
    assert request.applicable(request.program.workloads[0], made_up_gpu(capability))[0].solver.id == solver
