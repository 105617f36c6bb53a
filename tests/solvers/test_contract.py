"""One contract for every solver: on ragged and tiny problems, its configs give NumPy's float64 answer."""

import itertools
import json
import zlib

import ml_dtypes
import numpy as np
import pytest
from glue_cases import GLUE
from image_cases import IMAGE_CASES, LAYERS
from row_cases import ROW_CASES
from solver_cases import CHAINS, MATMULS, made_up_gpu, product
from type_cases import TYPED

import workbench as wb
from workbench.engines.compiling import compile_all
from workbench.engines.device import Device
from workbench.engines.registry import find_device
from workbench.graph.fusion import problems_of
from workbench.solvers.attention.common import AttentionSolver
from workbench.solvers.gemm.cuda_wgmma import CudaWgmma
from workbench.solvers.passes import shared_for_one_block_each
from workbench.solvers.registry import BUILT_IN

# Whether a solver applies depends on nothing else about a device.
HOPPER = Device("cuda", "Hopper", "sm_90a", 132, 2**36, "", capability=90, shared_memory=232448)
CASES = MATMULS | CHAINS | IMAGE_CASES | ROW_CASES | TYPED | GLUE
# Attention has a contract of its own.
SOLVERS = [solver for solver in BUILT_IN if not isinstance(solver, AttentionSolver)]


def applying(cases):
    return [
        pytest.param(
            solver, name, id=f"{solver.id}-{name}", marks=[pytest.mark.gpu] * (solver.engine == "cuda")
        )
        for solver in BUILT_IN
        for name, case in cases.items()
        if solver.refusal(problems_of(case.graph())[0], HOPPER) is None
    ]


def configs_to_try(solver, problem, device, drawn):
    """Its guess, and others drawn from all that the knobs allow, tiles larger than the problem included."""
    if reason := solver.refusal(problem, device):
        pytest.skip(f"{solver.id} does not apply on {device.name}: {reason}")
    space = solver.space(problem, device)
    widest = space.with_choices(space.all_values())
    points = np.random.default_rng(zlib.crc32(problem.key.encode())).choice(widest.listing.points, drawn)
    return [solver.guess(problem, device, space)[0], *map(widest.config, points)]


@pytest.mark.parametrize(("solver", "name"), applying(CASES))
def test_solver_matches_numpy(solver, name):
    case, device = CASES[name], find_device(solver.engine)
    graph, inputs = case.graph(), case.inputs()
    (problem,) = problems_of(graph)
    configs = configs_to_try(solver, problem, device, 3 if solver.engine == "cuda" else 1)
    compile_all([k for c in configs for k in solver.solution(problem, device, c).all_kernels], device)
    for config in configs:
        plan = wb.plan(graph, solver=solver.id, knobs=config, history=False)
        assert plan.configs == [config]
        case.check(plan(inputs), inputs)


def tile(block_m, block_n, **others):
    alone = {"split_k": 1, "pingpong": 0, "cluster_m": 1, "cluster_n": 1, "cluster_k": 1, "stream_k": 0}
    return {"block_m": block_m, "block_n": block_n, **alone, **others}


# Ways for blocks and warpgroups to share the work, which a few drawn configs would seldom reach.
TEAMWORK = [
    *itertools.product(
        ["many-tiles", "dgrad-uneven"],
        [tile(64, 64, pingpong=1), tile(64, 64, pingpong=1, cluster_m=2), tile(128, 64, pingpong=1)],
    ),
    *itertools.product(
        ["ragged-ab-ba", "ragged-ba-ab", "bias-gelu", "residual-clip", "dgrad-uneven", "wgrad-3d", "s8-bias"],
        [
            tile(128, 64, cluster_n=2),
            tile(64, 128, cluster_m=2, cluster_n=2, pingpong=1),
            tile(64, 64, cluster_k=2),
            tile(256, 64, cluster_k=4),
        ],
    ),
    ("ragged-ab-ba", tile(192, 48, cluster_k=3)),
    *itertools.product(
        ["gated-k-major", "gated-split-bias"],
        [tile(128, 128, cluster_m=2), tile(64, 128, pingpong=1), tile(64, 256, cluster_k=4)],
    ),
    ("gated-k-major", tile(128, 96, cluster_k=3)),
    ("fp8", tile(64, 64, cluster_k=2)),
    ("deep", tile(64, 128, cluster_k=8, split_k=3)),
    ("deep", tile(256, 16)),
    # A height that is no multiple of 64 swaps the operands.
    *itertools.product(
        [
            "ragged-ab-ab",
            "ragged-ab-ba",
            "odd-output",
            "bias-gelu",
            "residual-clip",
            "dgrad-uneven",
        ],
        [
            tile(8, 64),
            tile(152, 256, cluster_m=2),
            tile(48, 128, cluster_n=2, pingpong=1),
            tile(72, 192, cluster_k=3),
            tile(104, 128, pingpong=1, stream_k=1),
        ],
    ),
    *itertools.product(["many-tiles", "conv-1d", "tf32"], [tile(40, 128), tile(200, 64)]),
    *itertools.product(["s8-bias", "fp8"], [tile(24, 64), tile(80, 128, cluster_n=2)]),
    ("deep", tile(8, 64, split_k=4)),
    *itertools.product(
        ["deep", "many-tiles", "dgrad-uneven", "wgrad-3d", "gated-split-bias", "fp8"],
        [tile(64, 128, stream_k=1), tile(128, 128, stream_k=1, cluster_m=2)],
    ),
]


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "knobs"), TEAMWORK, ids=str)
def test_blocks_that_work_together_give_the_same_answer(name, knobs):
    case = CASES[name]
    configs_to_try(CudaWgmma(), problems_of(case.graph())[0], find_device("cuda"), 0)
    plan = wb.plan(case.graph(), knobs={f"cuda_wgmma.{k}": v for k, v in knobs.items()}, history=False)
    inputs = case.inputs()
    case.check(plan(inputs), inputs)


IN_F16 = {
    "matmul": product((72, 64), (64, 40), "f16", ("ab", "ba"), dtype="f32"),
    **{name: LAYERS[name][0].case("conv", dtype="f32") for name in ("stem", "depthwise")},
    "decode": product((3, 512), (512, 40), "f16", ("ab", "ba"), dtype="f32"),
    "wgrad": LAYERS["3x3"][0].case("wgrad", dtype="f32"),
}


@pytest.mark.parametrize(("solver", "name"), applying(IN_F16))
def test_fp16_alt_rounds_operands_to_bfloat16(solver, name):
    case = IN_F16[name]
    inputs = case.inputs()
    configs_to_try(solver, problems_of(case.graph())[0], find_device(solver.engine), 0)
    plan = wb.plan(case.graph(), solver=solver.id, history=False)
    normal, alternate = plan(inputs)["y"], plan(inputs, fp16_alt=True)["y"]
    case.check(normal, inputs)
    case.check(
        alternate, {key: array.astype(np.float32).astype(ml_dtypes.bfloat16) for key, array in inputs.items()}
    )
    assert np.abs(normal - alternate).max() > 1e-2


@pytest.mark.parametrize(
    "name",
    [
        *("bias-gelu", "residual-clip", "interleaved-heads", "deep", "gates", "casts"),
        *(
            "conv-batchnorm-clip",
            "dgrad-uneven",
            "wgrad-3d",
            "wgrad-narrow-groups",
            "conv-depthwise",
            "max-pool-3d",
            "avg-pool-inside",
        ),
        *("train", "backward-through-relu", "sum-of-a-chain", "batchnorm-inference"),
        *("add-rms-norm", "layer-norm-of-channels", "softmax-masked", "amax-scale", "mean-of-columns"),
        *("f64", "tf32", "s8-bias", "fp8", "s4-grouped-odd", "decode-s4", "packed-u4"),
        *("gated-split-bias", "gated-misaligned", "rotary-partial", "sliced-operands"),
    ],
)
def test_sweeps_accept_every_solver_and_baseline(engine, name):
    """The sweep's own check, with its guard bands, agrees with the contract above."""
    if engine == "cuda":
        pytest.importorskip("torch")
    budget = 9 if engine == "cuda" else 2
    frame = wb.sweep(
        CASES[name].graph(), engine=engine, strategy="random", budget=budget, progress=False
    ).frame
    assert frame.is_baseline.sum() == 1
    assert (frame.status == "ok").all(), frame.message.dropna().tolist()
    assert all(json.loads(config) for config in frame.config[~frame.is_baseline])


def test_every_solver_is_under_the_contract():
    assert {param.values[0] for param in applying(CASES)} == set(SOLVERS)


EVERY, TENSOR_CORES = [75, 80, 86, 89, 90, 100, 120], [80, 86, 89, 90, 100, 120]
# Each solver's architectures, and problems that take it down its different paths.
CLAIMS = {
    "cuda_wgmma": (
        [90],
        ["ragged-ba-ab", "bias-gelu", "conv-1d", "dgrad-grouped", "wgrad-3d", "tf32", "s8-bias", "fp8"],
    ),
    "cuda_mma": (EVERY, ["ragged-ba-ab", "bias-gelu", "dgrad-uneven", "tf32", "s8-bias"]),
    "cuda_skinny": (TENSOR_CORES, ["decode-fp8", "decode-s4", "gated-decode"]),
    "cuda_quantised": ([90], ["decode-s4", "decode-u8-grouped", "packed-u4"]),
    "cuda_simt": (EVERY, ["ragged-ba-ab", "bias-gelu", "wgrad-f32", "f64", "fp8-mixed"]),
    "cuda_repack": (TENSOR_CORES, ["conv-channels-first"]),
    "cuda_grouped": (EVERY, ["conv-narrow-groups", "wgrad-narrow-groups"]),
    "cuda_im2col": (EVERY, ["conv-f32"]),
    "cuda_depthwise": (EVERY, ["conv-depthwise"]),
    "cuda_direct": (EVERY, ["dgrad-f32", "avg-pool-inside"]),
    "cuda_channels": (EVERY, ["train", "backward-through-relu"]),
    "cuda_rotary": (EVERY, ["rotary-partial"]),
    "cuda_rows": (EVERY, ["add-rms-norm", "softmax-channels"]),
    "cuda_pointwise": (EVERY, ["functions", "casts"]),
}


@pytest.mark.parametrize("capability", EVERY)
@pytest.mark.parametrize("solver", [s for s in SOLVERS if s.engine == "cuda"], ids=lambda solver: solver.id)
def test_cuda_solver_compiles_for_each_architecture_it_claims(solver, capability):
    pytest.importorskip("cuda.bindings")
    device, (claimed, names) = made_up_gpu(capability), CLAIMS[solver.id]
    for case in map(CASES.get, names):
        (problem,) = problems_of(case.graph())
        lacks_the_type = (
            solver.id == "cuda_mma" and capability == 75 and problem.inputs[0].dtype in ("bf16", "f32")
        )
        applies = capability in claimed and not lacks_the_type
        assert (solver.refusal(problem, device) is None) == applies
        if applies:
            (config,) = configs_to_try(solver, problem, device, 0)
            for binary in compile_all(solver.solution(problem, device, config).all_kernels, device):
                # Where a multiprocessor holds 48 warps, ptxas may spill a few words to fit one more block.
                assert binary.spill_bytes <= (16 if capability in (86, 89, 120) else 0)
                assert "Potential Performance Loss" not in binary.log


@pytest.mark.parametrize(
    ("block_m", "block_n", "pingpong"),
    [(128, 256, 0), (128, 208, 0), (256, 112, 0), (256, 192, 0), (128, 192, 1), (64, 208, 1)],
)
def test_wgmma_enters_with_the_registers_that_it_shares_out(block_m, block_n, pingpong):
    """With fewer than 168 each, setmaxnreg would wait for ever for 40 + 2 * 232."""
    pytest.importorskip("cuda.bindings")
    device, solver = made_up_gpu(90), BUILT_IN[0]
    (problem,) = problems_of(product((4096, 4096), (4096, 4096), "bf16", ("ab", "ba")).graph())
    knobs = {"block_m": block_m, "block_n": block_n, "stages": 3, "cluster_m": 2, "group_m": 8, "split_k": 1}
    knobs["pingpong"] = pingpong
    solution = solver.solution(
        problem, device, {f"{solver.id}.{name}": value for name, value in knobs.items()}
    )
    (binary,) = compile_all(solution.kernels, device)
    assert "Used 168 registers" in binary.log
    assert "Potential Performance Loss" not in binary.log
    assert binary.spill_bytes == 0


@pytest.mark.gpu
@pytest.mark.parametrize(
    "knobs", [{}, tile(64, 64, cluster_k=1), tile(64, 64, pingpong=1), tile(64, 256, cluster_k=2)], ids=str
)
@pytest.mark.parametrize("tag", ["ba", "ab"])
def test_weights_that_are_streamed_behind_another_kernel_give_the_exact_product(knobs, tag):
    """They are too large for L2, and ragged. Sums of small whole numbers are exact in any order."""
    g, rng = wb.Graph(), np.random.default_rng(0)
    x, w = g.tensor("x", (13, 1864), "f16"), g.tensor("w", (1864, 9016), "f16", layout=tag)
    g.output("y", g.relu(x) @ w, dtype="f32")
    configs_to_try(CudaWgmma(), problems_of(g)[1], find_device("cuda"), 0)
    inputs = {name: rng.integers(-1, 2, g.inputs[name].shape, np.int8).astype(np.float32) for name in "xw"}
    plan = wb.plan(g, knobs={f"cuda_wgmma.{k}": v for k, v in knobs.items()}, history=False)
    found = plan({name: array.astype(np.float16) for name, array in inputs.items()})["y"]
    np.testing.assert_array_equal(found, np.maximum(inputs["x"], 0) @ inputs["w"])


@pytest.mark.parametrize(
    ("blocks", "cluster", "is_padded"), [(128, 2, True), (133, 1, False), (128, 4, False)]
)
def test_early_blocks_get_an_sm_each_only_where_all_can(blocks, cluster, is_padded):
    shared = shared_for_one_block_each(40_000, blocks, cluster, HOPPER)
    assert HOPPER.shared_memory < 2 * shared < 2 * HOPPER.shared_memory if is_padded else shared == 40_000
