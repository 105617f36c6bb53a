"""`cuda_mma`: its layouts and pipelines, older cards' instructions, and its plans for cards not at hand."""

import re
import runpy
import subprocess
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from solver_cases import SHARED_MEMORY, made_up_gpu, product
from test_contract import CASES, IN_F16

import workbench as wb
from workbench.batches.qualifying import suite_for
from workbench.engines.base import Compiled
from workbench.engines.cuda import nvrtc
from workbench.engines.cuda.backend import CudaBackend
from workbench.engines.cuda.toolkit import find_programs
from workbench.engines.registry import find_device
from workbench.graph.fusion import problems_of
from workbench.solvers.gemm.cuda_mma import CudaMma
from workbench.tensors.dtypes import itemsize

pytest.importorskip("cuda.bindings")

MMA = CudaMma()
PLANNING = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/card_planning.py"))


def tiles(block, warp, bytes_of_k, case, **extras):
    """As a tile configuration, which may have sizes that the knobs do not list."""
    (problem,) = problems_of(case.graph())
    step = max(bytes_of_k // itemsize(problem.inputs[0].dtype), 16)
    knobs = dict(zip(("block_m", "block_n", "warp_m", "warp_n"), (*block, *warp), strict=True))
    knobs |= {"block_k": step, **MMA.gained_knobs, **extras}
    return str(MMA.to_tiles(problem, {f"{MMA.id}.{name}": value for name, value in knobs.items()}))


def check(name, block, warp, bytes_of_k, **extras):
    case = CASES[name]
    if reason := MMA.refusal(problems_of(case.graph())[0], find_device("cuda")):
        pytest.skip(reason)
    plan = wb.plan(case.graph(), tiles=tiles(block, warp, bytes_of_k, case, **extras), history=False)
    assert plan.solvers == [MMA.id]
    inputs = case.inputs()
    case.check(plan(inputs), inputs)


# Lines of 2, 4, 6, 8 and 12 chunks, threads that do not divide a slice, and one fragment to a step.
SHAPES = [
    ((128, 256), (64, 64), 64),
    ((48, 96), (16, 48), 96),
    ((32, 16), (16, 16), 32),
    ((64, 64), (32, 32), 128),
]


@pytest.mark.gpu
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("name", ["ragged-ab-ba", "ragged-ba-ab", "gated-split-bias", "dgrad-3x3", "s8-bias"])
def test_every_swizzle_gives_the_product(name, shape):
    check(name, *shape, stages=2 + SHAPES.index(shape), group_m=2)


@pytest.fixture
def as_card(monkeypatch, tmp_path):
    """Makes the GPU pass for an older one, whose PTX is then assembled for the real card."""
    real, compile = find_device("cuda"), nvrtc.compile
    if not (assemblers := find_programs("ptxas")):
        pytest.skip("it needs ptxas")

    def through_ptx(source, arch, **options):
        if not arch.startswith("compute_"):
            return compile(source, arch, **options)
        ptx, cubin = (tmp_path / f"{source.key}.{suffix}" for suffix in ("ptx", "cubin"))
        # The first version that has fp8 products, which a ptxas older than NVRTC takes too.
        ptx.write_text(re.sub(r"\.version \S+", ".version 8.7", nvrtc.ptx(source, arch)))
        command = [assemblers[0], "-v", f"-arch=sm_{real.capability}", ptx, "-o", cubin]
        log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        return Compiled(cubin.read_bytes(), source.entry, log)

    def become(capability):
        if capability > real.capability:
            pytest.skip(f"{real.name} cannot run the code of sm_{capability}")
        limits = {"capability": capability, "shared_memory": SHARED_MEMORY[capability]}
        older = replace(real, arch=f"compute_{capability}", **limits)
        monkeypatch.setattr(nvrtc, "compile", through_ptx)
        monkeypatch.setattr(CudaBackend, "find_device", lambda self, index: older)

    return become


@pytest.mark.gpu
@pytest.mark.parametrize("shape", SHAPES[:2], ids=str)
@pytest.mark.parametrize(
    ("capability", "name"),
    [
        *((75, name) for name in ("ragged-ab-ba", "ragged-ba-ab", "conv-3x3", "wgrad-3x3", "gated-odd")),
        *((75, name) for name in ("u8-exact", "s8-bias", "u8-requantised")),
        *((89, name) for name in ("fp8", "fp8-fast")),
    ],
)
def test_older_cards_instructions_give_the_product(as_card, capability, name, shape):
    as_card(capability)
    check(name, *shape, stages=2)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("capability", "name", "solver"),
    [
        *((75, name, "cuda_repack") for name in ("fp8", "stem", "s8-odd")),
        (89, "fp8-mixed", "cuda_repack"),
        *((75, f"{direction}-narrow-groups", "cuda_grouped") for direction in ("conv", "dgrad", "wgrad")),
    ],
)
def test_older_cards_multiply_repacked_operands(as_card, capability, name, solver):
    as_card(capability)
    case = (CASES | IN_F16)[name]
    inputs = case.inputs()
    plan = wb.plan(case.graph(), solver=solver, history=False)
    assert f"{solver}.warp_m" in plan.configs[0]
    case.check(plan(inputs), inputs)


@pytest.mark.gpu
@pytest.mark.parametrize("split_k", [1, 2])
def test_turing_has_fp16_alt_without_bfloat16_products(as_card, split_k):
    as_card(75)
    case = IN_F16["decode"]
    inputs = case.inputs()
    plan = wb.plan(case.graph(), knobs={"cuda_mma.split_k": split_k}, history=False)
    rounded = {name: array.astype(np.float32).astype(ml_dtypes.bfloat16) for name, array in inputs.items()}
    case.check(plan(inputs, fp16_alt=True), rounded)
    case.check(plan(inputs), inputs)


@pytest.mark.parametrize(
    ("card", "name", "instruction"),
    [
        ("T4", "square:4k", "m16n8k8 f16"),
        ("T4", "int8", "m8n8k16 s8"),
        ("A100", "conv:forward", "m16n8k16 f16"),
        ("L4", "fp8", "m16n8k32 e4m3"),
        ("RTX 4090", "deep", "m16n8k16 bf16"),
        ("RTX 5090", "tf32", "m16n8k8 tf32"),
    ],
)
def test_a_cards_choice_compiles_and_fits(card, name, instruction):
    """benchmarks/card_planning.py compiles the whole suite for each card."""
    device = PLANNING["described"](card)
    (listed,) = (each for each in suite_for(device) if each.name == name)
    finding = PLANNING["examine"](listed, device)
    assert (finding.instruction, finding.faults) == (instruction, [])


@pytest.mark.parametrize("card", PLANNING["CARDS"])
def test_every_problem_of_the_suite_is_planned_on_the_tensor_cores(card):
    device = PLANNING["described"](card)
    for listed in suite_for(device):
        problem, solver, config = PLANNING["choice_for"](listed, device)
        kernels = solver.solution(problem, device, config).kernels
        assert {"matmul_mma", "matmul_skinny"} & {kernel.entry for kernel in kernels}


@pytest.mark.parametrize("name", ["ragged-ab-ab", "tf32"])
def test_turing_refuses_the_types_that_came_with_ampere(name):
    assert "only f16 and 8-bit integers" in MMA.refusal(problems_of(CASES[name].graph())[0], made_up_gpu(75))


@settings(max_examples=25)
@given(
    capability=st.sampled_from(sorted(SHARED_MEMORY)),
    sizes=st.tuples(st.integers(1, 20_000), st.integers(1, 2000), st.integers(1, 2000)),
    tag=st.sampled_from(["ab", "ba"]),
)
def test_every_card_has_guesses_that_fit_it(capability, sizes, tag):
    device, (m, k, n) = made_up_gpu(capability), sizes
    (problem,) = problems_of(product((m, 8 * k), (8 * k, 8 * n), "f16", ("ab", tag)).graph())
    guesses = MMA.guess(problem, device, MMA.space(problem, device))
    assert guesses
    for knobs in map(MMA.settings, guesses):
        stage = 2 * knobs["block_k"] * (knobs["block_m"] + knobs["block_n"])
        assert knobs["stages"] * stage <= device.shared_memory
        assert capability > 75 or knobs["stages"] == 2
