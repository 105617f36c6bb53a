"""The knobs of cuda_wgmma, the values of each that suit a problem, and the rules between them."""

import itertools

from workbench.core.units import ceil_div, round_up
from workbench.engines.device import Device
from workbench.lowering.descriptor import GemmDescriptor
from workbench.lowering.tma import step_of
from workbench.solvers.gemm import common
from workbench.solvers.gemm.tensor_cores import promotes
from workbench.solvers.gemm.wgmma_layout import (
    ACCUMULATORS_PER_THREAD,
    CONSUMERS,
    OWN_ROW_BYTES,
    SHARED_BYTES,
    SWAPS,
    WGMMA_M,
    WGMMA_N,
)
from workbench.space.knobs import covering
from workbench.space.rules import Rule
from workbench.space.space import Space
from workbench.tensors.dtypes import HALVES

_STRIPS = (64, 128, 192, 256)
_BLOCKS_M = tuple(range(8, 257, 8))
_BLOCKS_N = tuple(range(16, 257, 16))
_STAGES = tuple(range(2, 13))

_RULES = (
    Rule(
        f"{WGMMA_M} in {_STRIPS}",
        "block_m is a multiple of the instruction's 64 rows, or else block_n is, and the operands swap",
    ),
    Rule(
        f"block_m % 8 == 0 and block_n % 16 == 0 and {WGMMA_N} <= 256",
        "the instruction is up to 256 wide, in steps of 16, or of 8 if the operands swap",
    ),
    Rule("not is_integer or block_m % 16 == 0 or block_m < 32", "for integers, its steps above 32 are of 16"),
    Rule(
        f"not {SWAPS} or (a_k_major and b_count == 1)",
        "only a single product whose A is contiguous along K swaps its operands",
    ),
    Rule("b_k_major or block_n % 64 == 0", "a B that is contiguous along N is loaded 64 columns at a time"),
    Rule(f"{ACCUMULATORS_PER_THREAD.text} <= 192", "a thread holds at most 192 accumulators"),
    Rule(
        f"{CONSUMERS.text} < 3 or {ACCUMULATORS_PER_THREAD.text} <= 80",
        "with three consumer warpgroups, a thread holds at most 80 accumulators",
    ),
    Rule(
        "pingpong in (0, 1) and not (pingpong and promotes)",
        "ping-pong is on or off, and fp8 consumers that promote their accumulators already alternate",
    ),
    Rule("cluster_m in (1, 2) and cluster_n in (1, 2)", "an operand is multicast to one or two blocks"),
    Rule("block_m % (8 * cluster_n) == 0", "each block loads a multiple of 8 rows of a multicast A"),
    Rule("group_m >= 1", "a group has at least one row of tiles"),
    Rule(
        "cluster_k == 1 or (cluster_k <= 8 and cluster_m * cluster_n == 1 and not pingpong)",
        "up to 8 blocks split K, and they cannot also use multicast or ping-pong",
    ),
    Rule(
        f"{WGMMA_N} % ((8 if {SWAPS} else 16) * cluster_k) == 0",
        "each block that splits K stores a multiple of 16 columns, or of 8 rows if the operands swap",
    ),
    Rule(
        "stream_k == 0 or (stream_k == 1 and cluster_k * split_k == 1)",
        "stream-K is on or off, and K is not also split in another way",
    ),
    Rule(
        f"not staged or (split_k == 1 and not {SWAPS} and {OWN_ROW_BYTES} % 32 == 0)",
        "a block stages only the final outputs of operands that do not swap, in multiples of 32 bytes",
    ),
    Rule("stages >= 2", "one stage is filled while another is read"),
    Rule(
        f"{SHARED_BYTES.text} <= shared_memory", "the stages and the store buffers must fit in shared memory"
    ),
    common.split_rule("cluster_k * split_k"),
)
_GATED_RULES = (
    Rule("b_k_major or block_n % 128 == 0", "each of two Bs that are contiguous along N takes 64 columns"),
    Rule(
        "block_n % (32 * cluster_k) == 0", "a block stores a multiple of 16 columns, each from two products"
    ),
)


def space_of(solver: common.GemmSolver, gemm: GemmDescriptor, device: Device) -> Space:
    step = gemm.b_count * (16 if gemm.is_k_major(1) else 64)
    heights = sorted({*covering(_STRIPS, gemm.m), *_swapped_heights(gemm, device)})
    if gemm.varying_axis == "m":
        # A range is tuned at its top. Lower down, much of a taller tile would be wasted.
        heights = [height for height in heights if height <= max(64, gemm.m * 2 // 3)]
    widths = covering([n for n in _BLOCKS_N if n % step == 0], gemm.b_columns)
    fewest_tiles, most_tiles = common.tile_count(gemm, 128, 256), common.tile_count(gemm, 64, 128)
    # A persistent block is alone on its SM, so the best split just fills one wave.
    splits = tuple(sorted({device.sm_count // tiles for tiles in range(1, device.sm_count + 1)}))
    parts = [
        n for n in (2, 3, 4, 8) if n * fewest_tiles <= device.sm_count and 2 * n * step_of(gemm) <= gemm.k
    ]
    groups = (2, 4, 8, 16) if min(gemm.m, gemm.n) > 512 else (2, 4, 8) if min(gemm.m, gemm.n) > 128 else (8,)
    # A product of one step is bound by its stores, which loads that run far ahead would only delay.
    stages = (2, 3, 4, 5, 6, 8, 12)[gemm.k > step_of(gemm) :]

    knobs = [
        solver.knob(
            "block_m",
            _BLOCKS_M,
            "Rows of a block's tile. Unless they are a multiple of 64, the operands swap",
            choices=heights,
            default=64,
        ),
        solver.knob("block_n", _BLOCKS_N, "Columns of a block's tile", choices=widths),
        solver.knob("stages", _STAGES, "Pipeline stages, each 128 bytes of K", choices=stages),
        solver.knob(
            "cluster_m",
            (1, 2),
            "Blocks that get a tile of B by multicast",
            choices=(1, 2)[: 1 + (gemm.m > 64)],
        ),
        solver.knob(
            "cluster_n",
            (1, 2),
            "Blocks that get a tile of A by multicast",
            choices=(1, 2)[: 1 + (gemm.n > 64 and gemm.straddles(0))],
        ),
        solver.knob(
            "cluster_k",
            range(1, 9),
            "Blocks that split K, and reduce through distributed shared memory",
            choices=(1, *parts),
        ),
        solver.knob(
            "group_m", (1, 2, 4, 8, 16, 32), "Rows of tiles visited before moving right", choices=groups
        ),
        solver.split_knob(gemm, splits, 4 * step_of(gemm)),
        solver.knob(
            "pingpong",
            (0, 1),
            "1: two warpgroups alternate tiles, so that one's epilogue overlaps the other's main loop",
            choices=(0, 1)[: 1 + (most_tiles > device.sm_count and not promotes(gemm))],
        ),
        solver.knob(
            "stream_k",
            (0, 1),
            "1: the blocks share out the last wave's tiles along K, so that none is idle",
            choices=(0, 1)[: 1 + (2 * most_tiles > device.sm_count and gemm.k >= 16 * step_of(gemm))],
        ),
    ]
    constants = constants_of(gemm, device)
    if gemm.out.stride(gemm.axes.n) == 1 and gemm.out.itemsize <= 4 and not constants["stores_halves"]:
        about = (
            "1: the output leaves through shared memory in whole lines, as an aligned 16-bit one always does"
        )
        knobs.append(solver.knob("staged", (0, 1), about))
    else:
        constants["staged"] = 0
    return Space(knobs, (*_RULES, *common.gated_rules(gemm, *_GATED_RULES)), constants)


def constants_of(gemm: GemmDescriptor, device: Device) -> dict[str, int]:
    return common.split_constants(gemm, device.sm_count) | {
        "shared_memory": device.shared_memory,
        "a_k_major": gemm.is_k_major(0),
        "b_k_major": gemm.is_k_major(1),
        "out_bytes": gemm.out.itemsize,
        "stores_halves": gemm.out.dtype in HALVES and gemm.out.is_vectorisable(gemm.axes.n),
        "promotes": promotes(gemm),
        "is_integer": gemm.accumulator == "s32",
        "b_count": gemm.b_count,
    }


def _swapped_heights(gemm: GemmDescriptor, device: Device) -> set[int]:
    """For each width of tile, the least height that needs a given number of waves."""
    if not gemm.is_k_major(0) or gemm.second_b:
        return set()
    step, heights = 16 if gemm.accumulator == "s32" else 8, set()
    # Misaligned rows want clusters of four, which cannot use every SM.
    capacities = {device.sm_count, common.usable_sms(device) if gemm.straddles(0) else device.sm_count}
    for width, waves, sms in itertools.product(covering(_STRIPS, gemm.n), range(1, 5), capacities):
        if rows := waves * sms // (gemm.batch * ceil_div(gemm.n, width)):
            height = round_up(ceil_div(gemm.m, rows), step)
            # A small tile reads its operands too many times, so it serves only to fill a single wave.
            if height * width >= 96 * 128 or (waves == 1 and height >= 24):
                heights |= {height, round_up(height, 16)} if sms < device.sm_count else {height}
    return {height for height in heights | {round_up(gemm.m, step)} if height < 256}
