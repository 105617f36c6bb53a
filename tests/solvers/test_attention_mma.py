"""The two mma.sync attention solvers: their paths, their merges, and their spaces on each card."""

from dataclasses import replace

import numpy as np
import pytest
from attention_cases import ATTENTIONS, BOTTOM, PLAIN, AttentionCase, visible
from hypothesis import given, settings
from hypothesis import strategies as st
from solver_cases import SHARED_MEMORY, made_up_gpu
from test_attention_contract import problem_of
from test_contract import HOPPER

import workbench as wb
from workbench.engines.compiling import compile_all
from workbench.engines.registry import find_device
from workbench.lowering.attention import attention_of
from workbench.solvers.attention.cuda_decode import CudaAttentionDecode
from workbench.solvers.attention.cuda_mma import CudaAttentionMma
from workbench.solvers.attention.mma_common import keys_of_tile
from workbench.solvers.registry import all_solvers

MMA, DECODE = CudaAttentionMma(), CudaAttentionDecode()
CASES = {
    "drafts": AttentionCase((4, 6, 2, 7, 1100, 72), "f16", BOTTOM, 601, lengths=(1100, 0, 3, 778)),
    "multi-query": AttentionCase((2, 40, 1, 2, 777, 96), bias=((2, 1, 1, 777), "u8"), layouts=PLAIN),
}
PATHS = {
    "one-stage": (MMA, {"block_m": 128, "block_n": 48, "warp_m": 32, "stages": 1, "q_in_registers": 0}),
    "three-stages": (MMA, {"block_m": 64, "block_n": 64, "warp_m": 16, "stages": 3, "q_in_registers": 1}),
    "one-warp": (DECODE, {"block_m": 16, "block_n": 32, "warp_n": 32, "stages": 6, "split": 1}),
    "cluster": (DECODE, {"block_m": 32, "block_n": 64, "warp_n": 16, "split": 7, "cluster": 1}),
    "second-kernel": (DECODE, {"block_m": 64, "block_n": 32, "warp_n": 16, "split": 5, "cluster": 0}),
    "empty-splits": (DECODE, {"block_m": 16, "block_n": 64, "warp_n": 16, "split": 256, "cluster": 0}),
}


def skip_unless_it_applies(solver, case):
    if reason := solver.refusal(problem_of(case), find_device("cuda")):
        pytest.skip(reason)


@pytest.mark.gpu
@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("name", CASES)
def test_each_path_gives_the_textbook_answer(name, path):
    case, (solver, knobs) = CASES[name], PATHS[path]
    skip_unless_it_applies(solver, case)
    if knobs.get("cluster") and find_device("cuda").capability < 90:
        pytest.skip("clusters need sm_90 or later")
    knobs = {f"{solver.id}.{knob}": value for knob, value in knobs.items()}
    case.check(wb.plan(case.graph(), solver=solver.id, knobs=knobs, history=False)(case.inputs())["y"])


@pytest.mark.gpu
@pytest.mark.parametrize("solver", [MMA, DECODE], ids=lambda solver: solver.id)
@pytest.mark.parametrize("name", ["decode-lengths", "everything"])
def test_a_sweeps_hard_inputs_pass(name, solver, tmp_path):
    skip_unless_it_applies(solver, ATTENTIONS[name])
    wb.sweep(ATTENTIONS[name].graph(), solver=solver.id, budget=3, history=tmp_path, progress=False)
    assert set(wb.History(tmp_path).frame().status) == {"ok"}


@pytest.mark.gpu
def test_decoding_reads_the_keys_that_the_kernel_before_it_wrote():
    case = AttentionCase((3, 8, 2, 1, 4000, 128), lengths=(4000, 0, 1234), layouts=PLAIN)
    skip_unless_it_applies(DECODE, case)
    g = wb.Graph()
    q, k, v = (g.tensor(name, shape, case.dtype) for name, shape in case.shapes.items())
    g.output("y", g.attention(q, g.add(k, k), g.add(v, v), kv_lengths=g.tensor("kv_lengths", (3,), "s32")))
    plan, inputs = wb.plan(g, history=False), case.inputs()
    assert plan.solvers[-1] == DECODE.id
    plan(inputs)  # leaves other keys and values in the intermediate buffers
    case.check(plan(inputs | {name: (inputs[name] / 2).astype(inputs[name].dtype) for name in "kv"})["y"])


@pytest.mark.parametrize("capability", [86, 120])
def test_the_widest_heads_compile_for_a_small_shared_memory(capability):
    pytest.importorskip("cuda.bindings")
    device = made_up_gpu(capability)
    solver, name = (MMA, "widest") if capability == 86 else (DECODE, "decode-bias")
    problem = problem_of(ATTENTIONS[name])
    config = solver.guess(problem, device, solver.space(problem, device))[0]
    binaries = compile_all(solver.solution(problem, device, config).kernels, device)
    assert [binary.spill_bytes for binary in binaries] == [0] * len(binaries)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(
    capability=st.sampled_from([80, 86, 90, 120]),
    batch=st.integers(1, 300),
    group=st.sampled_from([1, 4, 7, 128]),
    queries=st.integers(1, 32),
    keys=st.integers(1, 200_000),
    chunks=st.integers(1, 32),
)
def test_every_card_has_a_guess_that_fits_it(capability, batch, group, queries, keys, chunks):
    device = replace(HOPPER, capability=capability, shared_memory=SHARED_MEMORY[capability])
    problem = problem_of(AttentionCase((batch, 2 * group, 2, queries, keys, 8 * chunks)))
    for solver in (MMA, DECODE):
        config = solver.guess(problem, device, solver.space(problem, device))[0]
        assert (
            solver.solution(problem, device, config).kernels[0].defines["SHARED_BYTES"]
            <= device.shared_memory
        )
        assert capability >= 90 or not solver.settings(config).get("cluster")


@pytest.mark.parametrize(
    ("sizes", "capability", "expected"),
    [
        ((16, 32, 8, 1, 2048, 128), 90, DECODE.id),
        ((16, 32, 8, 5, 2048, 128), 80, DECODE.id),
        ((1, 8, 8, 64, 32768, 128), 90, DECODE.id),
        ((1, 32, 8, 2048, 2048, 128), 90, "cuda_attention_wgmma"),
        ((1, 32, 8, 2048, 2048, 128), 120, MMA.id),
        ((16, 32, 8, 1, 2048, 128), 75, "cuda_attention_general"),
    ],
)
def test_the_heuristic_takes_the_solver_that_suits_the_shape(sizes, capability, expected):
    problem, device = problem_of(AttentionCase(sizes)), replace(HOPPER, capability=capability)
    solvers = [each for each in all_solvers() if each.engine == "cuda" and not each.refusal(problem, device)]
    assert max(solvers, key=lambda solver: solver.priority_for(problem, device)).id == expected


@pytest.mark.parametrize(
    ("causal", "window"), [(False, None), (True, None), (BOTTOM, None), (BOTTOM, 100), (False, (7, 30))]
)
def test_splits_are_sized_by_the_keys_that_the_mask_leaves(causal, window):
    case = AttentionCase((1, 1, 1, 4, 5000, 64), causal=causal, window=window)
    seen = visible(4, 5000, 5000, causal, window).any(axis=0)
    assert keys_of_tile(attention_of(problem_of(case))) == np.count_nonzero(seen)
