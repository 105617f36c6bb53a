"""Matmul and convolution on Hopper's tensor cores: kernels/cuda/gemm/matmul_wgmma.cu."""

from collections.abc import Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np

from workbench.core.errors import Error
from workbench.core.units import ceil_div
from workbench.engines.base import Function, Launch
from workbench.engines.device import Device
from workbench.graph.problem import Problem
from workbench.lowering.codegen import specialised_source
from workbench.lowering.descriptor import GemmDescriptor
from workbench.lowering.registry import descriptor_of
from workbench.lowering.tma import BOX_BYTES, step_of, tiled_map, tma_load_plan, with_rows
from workbench.solvers.base import InvokeParams, Invoker, Solution
from workbench.solvers.gemm import common, tensor_cores, wgmma_costs
from workbench.solvers.gemm.common import GemmSolver, Settings
from workbench.solvers.gemm.wgmma_layout import (
    ACCUMULATORS_PER_THREAD,
    CONSUMERS,
    OWN_ROW_BYTES,
    SHARED_BYTES,
    WARPGROUP_ROWS,
    layout_defines,
)
from workbench.solvers.passes import pack_tensors, pointer_to, shared_for_one_block_each
from workbench.space.knobs import Config, covering
from workbench.space.rules import Rule
from workbench.space.space import Space
from workbench.space.tiles import LoweringConfig
from workbench.space.tiling import Tiling
from workbench.tensors.dtypes import FP8, HALVES, itemsize

# Any more of B, loaded while the previous kernel runs, would only queue in front of that kernel's loads.
_EARLY_BYTES = 120 << 10
_BLOCKS_M = (64, 128, 192, 256)
_BLOCKS_N = tuple(range(16, 257, 16))
_STAGES = tuple(range(2, 13))

_RULES = (
    Rule(
        "block_m in (64, 128, 192, 256)", "up to three consumer warpgroups take 64 rows each, or two take 128"
    ),
    Rule("block_n % 16 == 0 and block_n <= 256", "the instruction is up to 256 wide, in steps of 16"),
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
    Rule("group_m >= 1", "a group has at least one row of tiles"),
    Rule(
        "cluster_k == 1 or (cluster_k <= 8 and cluster_m * cluster_n == 1 and not pingpong)",
        "up to 8 blocks split K, and they cannot also use multicast or ping-pong",
    ),
    Rule("block_n % (16 * cluster_k) == 0", "each block that splits K stores a multiple of 16 columns"),
    Rule(
        f"not staged or (split_k == 1 and {OWN_ROW_BYTES} % 32 == 0)",
        "a block stages only the final outputs, in multiples of 32 bytes",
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


class CudaWgmma(GemmSolver):
    id = "cuda_wgmma"
    engine = "cuda"
    priority = 30
    tile_families = ("wgmma",)
    inner_tile = "warp"
    rival_knob = "pingpong"
    gained_knobs = MappingProxyType(
        {"split_k": 1, "pingpong": 0, "cluster_n": 1, "cluster_k": 1, "staged": 0}
    )

    def why_not(self, gemm: GemmDescriptor, device: Device) -> str | None:
        if device.capability != 90:
            return "it needs Hopper (sm_90)"
        return tensor_cores.refusal(gemm, has_fp8=True) or tma_load_plan(gemm).why_not()

    def space_of(self, gemm: GemmDescriptor, device: Device) -> Space:
        gemm = tma_load_plan(gemm).padded
        step = gemm.b_count * (16 if gemm.is_k_major(1) else 64)
        widths = covering([n for n in _BLOCKS_N if n % step == 0], gemm.b_columns)
        has_rows, fewest_tiles = gemm.m > 64, common.tile_count(gemm, 128, 256)
        # A persistent block is alone on its SM, so the best split just fills one wave.
        splits = tuple(sorted({device.sm_count // tiles for tiles in range(1, device.sm_count + 1)}))
        parts = [
            n for n in (2, 3, 4, 8) if n * fewest_tiles <= device.sm_count and 2 * n * step_of(gemm) <= gemm.k
        ]
        groups = (2, 4, 8, 16) if min(gemm.m, gemm.n) > 512 else (4, 8) if min(gemm.m, gemm.n) > 128 else (8,)
        may_alternate = common.tile_count(gemm, 64, 128) > device.sm_count and not _promotes(gemm)
        knobs = [
            self.knob("block_m", _BLOCKS_M, "Rows of a block's tile", choices=covering(_BLOCKS_M, gemm.m)),
            self.knob("block_n", _BLOCKS_N, "Columns of a block's tile", choices=widths),
            self.knob("stages", _STAGES, "Pipeline stages, each 128 bytes of K", choices=(3, 4, 5, 6, 8, 12)),
            self.knob(
                "cluster_m",
                (1, 2),
                "Blocks that get a tile of B by multicast",
                choices=(1, 2)[: 1 + has_rows],
            ),
            self.knob(
                "cluster_n",
                (1, 2),
                "Blocks that get a tile of A by multicast",
                choices=(1, 2)[: 1 + (gemm.n > 64 and gemm.straddles(0))],
            ),
            self.knob(
                "cluster_k",
                range(1, 9),
                "Blocks that split K, and reduce through distributed shared memory",
                choices=(1, *parts),
            ),
            self.knob(
                "group_m", (1, 2, 4, 8, 16, 32), "Rows of tiles visited before moving right", choices=groups
            ),
            self.split_knob(gemm, splits, 4 * step_of(gemm)),
            self.knob(
                "pingpong",
                (0, 1),
                "1: two warpgroups alternate tiles, so that one's epilogue overlaps the other's main loop",
                choices=(0, 1)[: 1 + may_alternate],
            ),
        ]
        constants = _constants(gemm, device)
        if gemm.out.itemsize in (1, 4) and gemm.out.is_vectorisable(gemm.axes.n):
            about = "1: the output leaves through shared memory in whole lines, as a 16-bit one always does"
            knobs.append(self.knob("staged", (0, 1), about))
        else:
            constants["staged"] = 0
        return Space(knobs, (*_RULES, *common.gated_rules(gemm, *_GATED_RULES)), constants)

    def cycles(self, gemm: GemmDescriptor, device: Device, **knobs: Any) -> Any:
        return wgmma_costs.cycles(tma_load_plan(gemm).padded, device, knobs, _promotes(gemm))

    def kernel(
        self, gemm: GemmDescriptor, device: Device, knobs: Settings, alt: bool, scratch_at: int
    ) -> Solution:
        loads, knobs = tma_load_plan(gemm), {**self.gained_knobs, **knobs}
        gemm, values = loads.padded, knobs | _constants(loads.padded, device)
        block_m, block_n = knobs["block_m"], knobs["block_n"]
        cluster_m, cluster_n, cluster_k = (knobs[f"cluster_{axis}"] for axis in "mnk")
        layout, shared = layout_defines(values), SHARED_BYTES.value(values)
        store_columns = layout["STORE_COLUMNS"]
        map_a, for_a = loads.operand(0, layout["A_ROWS"], cluster_n)
        map_b, for_b = loads.operand(1, block_n // gemm.b_count, cluster_m)
        if (streams_b := _streams_b(gemm, device)) and gemm.is_k_major(1):
            map_b = replace(map_b, may_fetch_ahead=False)  # with evict-first, fetching ahead is slower
        out, (_, m, n, _) = gemm.out, gemm.axes
        stores_by_tma = bool(store_columns) and out.is_plain(m) and out.is_plain(n) and not out.limits
        map_out, out_stride = tiled_map(out, n, m, (store_columns, 16)) if stores_by_tma else (None, 1)
        follows_copies, is_dependent = scratch_at > 0, _gains_by_dependent_launch(gemm, scratch_at)
        defines = common.defines_of(knobs, alt) | layout | for_a | for_b | _instruction(gemm, alt)
        defines |= {"PROMOTES": _promotes(gemm), "DEPENDENT_LAUNCH": int(is_dependent)}
        defines |= {"EARLY_STAGES": min(knobs["stages"], _EARLY_BYTES // (128 * block_n))}
        defines |= {"STREAMS_B": int(streams_b)}
        defines |= {"STORES_BY_TMA": int(stores_by_tma), "OUT_OUTER_STRIDE": out_stride}
        cluster, threads = cluster_m * cluster_n * cluster_k, 128 * (layout["CONSUMERS"] + 1)
        columns = ceil_div(gemm.b_columns, block_n * cluster_n)

        def factory(kernels: Sequence[Function]) -> Invoker:
            resident = device.sm_count // cluster
            # A cluster must fit within one GPC, and GPCs have different numbers of SMs from card to card.
            if cluster > 2:
                resident = max(kernels[0].most_clusters(cluster, threads, shared), 1)

            def launches(params: InvokeParams) -> list[Launch]:
                (a, *bs), size = gemm.factors, params.actual_size
                rows = gemm.actual("m", size)
                tiles = gemm.actual("batch", size) * ceil_div(rows, block_m * cluster_m) * columns
                blocks = cluster * (tiles if cluster_k > 1 else min(tiles, resident))
                maps = (
                    with_rows(map_a, rows, gemm).encode(pointer_to(a, params)),
                    b"".join(map_b.encode(pointer_to(b, params)) for b in bs),
                    with_rows(map_out, rows, gemm).encode(pointer_to(out, params)) if map_out else bytes(128),
                )
                arguments = (*maps, pack_tensors(gemm, params), np.bool_(common.b_is_ready(gemm, params)))
                early = is_dependent and (follows_copies or params.dependent_launch)
                apart = early and streams_b and shared_for_one_block_each(shared, blocks, cluster, device)
                sizes: dict[str, Any] = {"grid": (blocks,), "block": (threads,), "shared": apart or shared}
                return [kernels[0].bind(*arguments, stream=params.stream, dependent_launch=early, **sizes)]

            return Invoker(launches)

        return Solution(
            [specialised_source("cuda/gemm/matmul_wgmma.cu", "matmul_wgmma", gemm, defines)], factory
        )

    def from_tiling(self, problem: Problem, tiling: Tiling) -> dict[str, int]:
        knobs = super().from_tiling(problem, tiling)
        if knobs.pop("block_k") != _step(problem):
            raise Error(f"Tile {tiling.labels[2]}: wgmma's step is {_step(problem)} of K, not {tiling.step}.")
        share = _warpgroup_tile(knobs)
        if (knobs.pop("warp_m", share[0]), knobs.pop("warp_n", share[1])) != share:
            raise Error(f"Tile {tiling.labels[1]}: a warpgroup takes {share[0]} by {share[1]} of this block.")
        return knobs

    def to_tiles(self, problem: Problem, config: Config) -> LoweringConfig:
        knobs = {**self.gained_knobs, **self.settings(config)}
        extras = self.tile_extras(knobs, "stages", "cluster_m", "group_m")
        block = (knobs["block_m"], knobs["block_n"], _step(problem))
        return common.tensor_core_levels(problem, "WGMMA", block, _warpgroup_tile(knobs), **extras)


def _constants(gemm: GemmDescriptor, device: Device) -> dict[str, int]:
    return common.split_constants(gemm, device.sm_count) | {
        "shared_memory": device.shared_memory,
        "a_k_major": gemm.is_k_major(0),
        "b_k_major": gemm.is_k_major(1),
        "out_bytes": gemm.out.itemsize,
        "stores_halves": gemm.out.dtype in HALVES and gemm.out.is_vectorisable(gemm.axes.n),
        "promotes": _promotes(gemm),
        "b_count": gemm.b_count,
    }


def _gains_by_dependent_launch(gemm: GemmDescriptor, scratch_at: int) -> bool:
    """Such a launch places blocks on whichever SMs come free first.

    That scatters the blocks that share operands, which costs a large product more than the launch gap would.
    With a single row of tiles, no two blocks share weights.
    """
    is_small = gemm.batch * gemm.m * gemm.n * gemm.k <= 2**30
    return is_small if scratch_at else gemm.pixel_axis is None and (is_small or gemm.m <= _BLOCKS_M[0])


def _streams_b(gemm: GemmDescriptor, device: Device) -> bool:
    """Whether B is read once, and is too large to be still in L2 when the next call wants it."""
    b = gemm.operands[1]
    is_read_once = gemm.pixel_axis is None and gemm.m <= _BLOCKS_M[0] and gemm.batch == gemm.splits
    return is_read_once and 2 * gemm.k * gemm.b_columns * b.itemsize >= device.l2_bytes > 0


def _promotes(gemm: GemmDescriptor) -> bool:
    return gemm.operands[0].dtype in FP8 and gemm.fpmath != "any"


def _step(problem: Problem) -> int:
    dtypes = tensor_cores.operand_dtypes(descriptor_of(problem), tensor_cores.HOPPER)
    return BOX_BYTES // itemsize(dtypes[0] if dtypes else "f16")


def _instruction(gemm: GemmDescriptor, alt: bool) -> dict[str, str]:
    signs = "" if gemm.accumulator == "s32" else ", 1, 1"
    transposes = "".join(
        f", {int(not gemm.is_k_major(i))}" for i in (0, 1) if gemm.operands[i].dtype in HALVES
    )
    types = f"k{step_of(gemm) // 4}.{tensor_cores.instruction_types(gemm, alt)}"
    return {"WGMMA_TYPES": f'"{types}"', "WGMMA_OPTIONS": f'"{signs}{transposes}"'}


def _warpgroup_tile(knobs: dict[str, int]) -> tuple[int, int]:
    return WARPGROUP_ROWS.value(knobs), knobs["block_n"]
