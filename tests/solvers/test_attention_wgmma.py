"""What only the Hopper attention kernel has: blocks that take many tiles, in each way of overlapping them."""

from dataclasses import replace

import pytest
from attention_cases import AttentionCase
from hypothesis import given, settings
from hypothesis import strategies as st
from test_attention_contract import problem_of
from test_contract import HOPPER

import workbench as wb
from workbench.engines.registry import find_device
from workbench.lowering.attention import attention_of
from workbench.solvers.attention.cuda_general import CudaAttentionGeneral
from workbench.solvers.attention.cuda_wgmma import CudaAttentionWgmma
from workbench.solvers.attention.schedule import schedule_of

SOLVER = CudaAttentionWgmma()
# Each has several tiles for every SM. The tiles have one step or several, and some of them see no key.
MANY_TILES = {
    "causal": AttentionCase((23, 7, 7, 330, 330, 64), causal=True),
    "grouped": AttentionCase((24, 8, 2, 200, 260, 128), causal="bottom_right", lengths=(260, 0, 77, 131) * 6),
}
PATHS = {
    "overlap": {"block_m": 128, "overlap": 1, "pingpong": 0},
    "multicast": {"block_m": 128, "cluster": 2, "pingpong": 1, "q_in_registers": 1},
    "three-in-turn": {"block_m": 192, "overlap": 0, "pingpong": 1, "lazy_rescale": 0},
    "one-warpgroup": {"block_m": 64, "cluster": 2, "pingpong": 0, "persistent": 0},
}


@pytest.mark.gpu
@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("name", MANY_TILES)
def test_a_block_runs_on_from_tile_to_tile(name, path):
    case = MANY_TILES[name]
    if reason := SOLVER.refusal(problem_of(case), find_device("cuda")):
        pytest.skip(reason)
    knobs = {f"{SOLVER.id}.{knob}": value for knob, value in PATHS[path].items()}
    case.check(wb.plan(case.graph(), solver=SOLVER.id, knobs=knobs, history=False)(case.inputs())["y"])


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    batch=st.integers(2, 8), kv_heads=st.integers(8, 32), group=st.integers(1, 4), tiles=st.integers(24, 64)
)
def test_a_long_causal_problem_is_shared_evenly(batch, kv_heads, group, tiles):
    heads, length = kv_heads * group, 128 * tiles
    case = AttentionCase((batch, heads, kv_heads, length, length, 128), causal=True)
    schedule = schedule_of(attention_of(problem_of(case)), replace(HOPPER, l2_bytes=50 << 20), 128, 128, 1)
    even_share = batch * heads * tiles * (tiles + 2) / 2 / HOPPER.sm_count
    assert schedule.tiles == batch * heads * tiles
    assert even_share <= schedule.steps <= even_share + tiles / 3  # a third of the longest tile


def test_a_long_problem_has_one_config_without_tensor_cores():
    long = problem_of(AttentionCase((1, 8, 8, 131072, 131072, 128), causal=True))
    assert len(CudaAttentionGeneral().space(long, HOPPER)) == 1
    assert len(CudaAttentionGeneral().space(long, replace(HOPPER, capability=75))) > 1
