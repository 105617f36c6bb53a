"""Matmul and convolution on Hopper's tensor cores: kernels/cuda/gemm/matmul_wgmma.cu."""

from collections.abc import Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np

from workbench.core.errors import Error
from workbench.core.units import ceil_div
from workbench.engines.base import Function, Launch
from workbench.engines.cuda.tensor_map import Im2colMap, TensorMap
from workbench.engines.device import Device
from workbench.graph.problem import Problem
from workbench.lowering.codegen import specialised_source
from workbench.lowering.descriptor import GemmDescriptor
from workbench.lowering.registry import descriptor_of
from workbench.lowering.tma import BOX_BYTES, step_of, tiled_map, tma_load_plan, with_rows
from workbench.solvers.base import InvokeParams, Invoker, Solution
from workbench.solvers.gemm import common, tensor_cores, wgmma_costs, wgmma_space
from workbench.solvers.gemm.common import GemmSolver, Settings
from workbench.solvers.gemm.wgmma_layout import (
    PARTIAL_SUMS_BYTES,
    SHARED_BYTES,
    WARPGROUP_ROWS,
    layout_defines,
    most_shares,
    swaps,
)
from workbench.solvers.gemm.wgmma_space import constants_of
from workbench.solvers.passes import pack_tensors, pointer_to, shared_for_one_block_each
from workbench.space.knobs import Config
from workbench.space.space import Space
from workbench.space.tiles import LoweringConfig
from workbench.space.tiling import Tiling
from workbench.tensors.dtypes import HALVES, itemsize

# Any more of B, loaded while the previous kernel runs, would only queue in front of that kernel's loads.
_EARLY_BYTES = 120 << 10
_STRIP_ROWS = 64


class CudaWgmma(GemmSolver):
    id = "cuda_wgmma"
    engine = "cuda"
    priority = 30
    tile_families = ("wgmma",)
    inner_tile = "warp"
    rival_knob = "pingpong"
    guesses_fewer_stages = True  # the deepest pipeline is usually the best, but can be a quarter slower
    gained_knobs = MappingProxyType(
        {"split_k": 1, "pingpong": 0, "cluster_n": 1, "cluster_k": 1, "staged": 0, "stream_k": 0}
    )
    workspace_knobs = ("split_k", "stream_k", "block_m", "block_n")

    def why_not(self, gemm: GemmDescriptor, device: Device) -> str | None:
        if device.capability != 90:
            return "it needs Hopper (sm_90)"
        return tensor_cores.refusal(gemm, has_fp8=True) or tma_load_plan(gemm).why_not()

    def space_of(self, gemm: GemmDescriptor, device: Device) -> Space:
        return wgmma_space.space_of(self, tma_load_plan(gemm).padded, device)

    def cycles(self, gemm: GemmDescriptor, device: Device, **knobs: Any) -> Any:
        return wgmma_costs.cycles(tma_load_plan(gemm).padded, device, knobs, tensor_cores.promotes(gemm))

    def scratch_size(self, gemm: GemmDescriptor, device: Device, knobs: Settings) -> int:
        if knobs.get("stream_k"):
            return device.sm_count * int(PARTIAL_SUMS_BYTES.value(knobs))
        return super().scratch_size(gemm, device, knobs)

    def kernel(
        self, gemm: GemmDescriptor, device: Device, knobs: Settings, alt: bool, scratch_at: int
    ) -> Solution:
        loads, knobs = tma_load_plan(gemm), {**self.gained_knobs, **knobs}
        gemm, values = loads.padded, knobs | constants_of(loads.padded, device)
        block_m, block_n = knobs["block_m"], knobs["block_n"]
        cluster_m, cluster_n, cluster_k = (knobs[f"cluster_{axis}"] for axis in "mnk")
        layout, shared = layout_defines(values), SHARED_BYTES.value(values)
        map_a, for_a = loads.operand(0, layout["A_ROWS"], cluster_n)
        map_b, for_b = loads.operand(1, block_n // gemm.b_count, cluster_m)
        streams_b = _streams_b(gemm, device)
        # Fetching ahead is slower with evict-first, and when blocks read many parts of each row at once.
        if gemm.splits > 1 and gemm.is_k_major(0) and gemm.is_k_major(1):
            map_a, map_b = (replace(each, may_fetch_ahead=False) for each in (map_a, map_b))
        elif streams_b:
            map_b = replace(map_b, may_fetch_ahead=False)
        has_many_waves = common.tile_count(gemm, block_m, block_n) > device.sm_count
        map_out, for_out = _output(gemm, device, layout["STORE_COLUMNS"], swaps(knobs), has_many_waves)
        trims_a = gemm.is_k_major(0) and cluster_n == 1 and not isinstance(map_a, Im2colMap)
        follows_copies, is_dependent = scratch_at > 0, _gains_by_dependent_launch(gemm, scratch_at)
        shares = most_shares(gemm) if knobs["stream_k"] else 1
        defines = common.defines_of(knobs, alt) | layout | for_a | for_b | for_out
        defines |= _instruction(gemm, alt, swaps(knobs))
        defines |= {"PROMOTES": tensor_cores.promotes(gemm), "DEPENDENT_LAUNCH": int(is_dependent)}
        defines |= {"EARLY_STAGES": min(knobs["stages"], _EARLY_BYTES // (128 * block_n))}
        defines |= {"STREAMS_B": int(streams_b), "MOST_SHARES": shares}
        defines |= {"TRIMS_A": int(trims_a), "MANY_WAVES": int(has_many_waves)}
        cluster, threads = cluster_m * cluster_n * cluster_k, 128 * (layout["CONSUMERS"] + 1)
        columns = ceil_div(gemm.b_columns, block_n * cluster_n)

        def factory(kernels: Sequence[Function]) -> Invoker:
            resident = device.sm_count // cluster
            # A cluster must fit within one GPC, and GPCs have different numbers of SMs from card to card.
            if cluster > 2:
                resident = max(kernels[0].most_clusters(cluster, threads, shared), 1)
            if knobs["stream_k"]:  # small blocks could share an SM, but the workspace has one slot for each
                resident = min(resident, device.sm_count // cluster)

            def launches(params: InvokeParams) -> list[Launch]:
                (a, *bs), out, size = gemm.factors, gemm.out, params.actual_size
                rows = gemm.actual("m", size)
                tiles = gemm.actual("batch", size) * ceil_div(rows, block_m * cluster_m) * columns
                blocks = cluster * (tiles if cluster_k > 1 else min(tiles * shares, resident))
                own_a = with_rows(map_a, rows, gemm)
                if trims_a and rows < own_a.box[1]:  # TMA takes longer to zero-fill a row than to load one
                    own_a = replace(own_a, box=(own_a.box[0], rows, 1))
                maps = (
                    own_a.encode(pointer_to(a, params)),
                    b"".join(map_b.encode(pointer_to(b, params)) for b in bs),
                    with_rows(map_out, rows, gemm).encode(pointer_to(out, params)) if map_out else bytes(128),
                )
                b_is_ready = np.bool_(common.b_is_ready(gemm, params))
                scratch = params.workspace + scratch_at if knobs["stream_k"] else 0
                arguments = (*maps, pack_tensors(gemm, params), scratch, b_is_ready)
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
        rows, columns = _warpgroup_tile(knobs)
        # Swapped rows need not be whole intrinsic tiles, and 0 stands for all of the block's.
        return common.tensor_core_levels(
            problem, "WGMMA", block, (rows * (not swaps(knobs)), columns), **extras
        )


def _gains_by_dependent_launch(gemm: GemmDescriptor, scratch_at: int) -> bool:
    """Such a launch places blocks on whichever SMs come free first.

    That scatters the blocks that share operands, which costs a large product more than the launch gap would.
    With a single row of tiles, no two blocks share weights.
    """
    is_small = gemm.batch * gemm.m * gemm.n * gemm.k <= 2**30
    return is_small if scratch_at else gemm.pixel_axis is None and (is_small or gemm.m <= _STRIP_ROWS)


def _streams_b(gemm: GemmDescriptor, device: Device) -> bool:
    """Whether B is read once, and is too large to be still in L2 when the next call wants it."""
    b = gemm.operands[1]
    is_read_once = gemm.pixel_axis is None and gemm.m <= _STRIP_ROWS and gemm.batch == gemm.splits
    return is_read_once and 2 * gemm.k * gemm.b_columns * b.itemsize >= device.l2_bytes > 0


def _output(
    gemm: GemmDescriptor, device: Device, columns: int, is_swapped: bool, has_many_waves: bool
) -> tuple[TensorMap | None, dict[str, int]]:
    """Its map, if TMA can store pieces of this size, and its defines."""
    out, (_, m, n, _) = gemm.out, gemm.axes
    width = max([out.itemsize, *(size for size in (2, 4, 8, 16) if out.is_vectorisable(n, size))])
    streams = gemm.batch * gemm.m * gemm.n * out.itemsize > device.l2_bytes > 0
    has_map = columns and width == 16 and out.is_plain(m) and out.is_plain(n) and not out.limits
    # A swapped tile's buffers are small, and between tiles its threads empty them sooner than TMA does.
    has_map = has_map and (streams or not (is_swapped and has_many_waves))
    tensor_map, stride = tiled_map(out, n, m, (columns, 8 if is_swapped else 16)) if has_map else (None, 1)
    return tensor_map, {
        "STORES_BY_TMA": int(bool(has_map)),
        "OUT_OUTER_STRIDE": stride,
        "STORE_WIDTH": width,
        "STREAMS_OUT": int(streams),
    }


def _step(problem: Problem) -> int:
    dtypes = tensor_cores.operand_dtypes(descriptor_of(problem), tensor_cores.HOPPER)
    return BOX_BYTES // itemsize(dtypes[0] if dtypes else "f16")


def _instruction(gemm: GemmDescriptor, alt: bool, is_swapped: bool) -> dict[str, str]:
    order, signs = (1, 0) if is_swapped else (0, 1), "" if gemm.accumulator == "s32" else ", 1, 1"
    transposes = "".join(
        f", {int(not gemm.is_k_major(i))}" for i in order if gemm.operands[i].dtype in HALVES
    )
    accumulator, *operands = tensor_cores.instruction_types(gemm, alt).split(".")
    types = ".".join([f"k{step_of(gemm) // 4}", accumulator, *(operands[i] for i in order)])
    return {"WGMMA_TYPES": f'"{types}"', "WGMMA_OPTIONS": f'"{signs}{transposes}"'}


def _warpgroup_tile(knobs: dict[str, int]) -> tuple[int, int]:
    strips = WARPGROUP_ROWS.value(knobs)
    return (knobs["block_m"], strips) if swaps(knobs) else (strips, knobs["block_n"])
