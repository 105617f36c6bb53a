"""Matmul and convolution on the CPU: kernels/cpu/gemm/matmul.c."""

import math
from typing import Any

import numpy as np

from workbench.core.units import round_up
from workbench.engines.device import Device
from workbench.graph.problem import Problem
from workbench.lowering.codegen import specialised_source
from workbench.lowering.descriptor import GemmDescriptor
from workbench.solvers.base import Solution
from workbench.solvers.gemm import common
from workbench.solvers.gemm.common import GemmSolver, Settings
from workbench.solvers.passes import one_c_kernel
from workbench.space.knobs import Config, covering
from workbench.space.rules import Rule
from workbench.space.space import Space
from workbench.space.tiles import LoweringConfig
from workbench.tensors.dtypes import itemsize

_BLOCKS_M = (8, 16, 32, 48, 64, 96, 128, 192, 256, 384, 512)
_BLOCKS_N = (16, 32, 64, 128, 192, 256, 384, 512, 1024)
_BLOCKS_K = (8, 16, 32, 64, 128, 256, 384, 512)
_TILES_M = (1, 2, 3, 4, 6, 8, 12, 14)
_TILES_N = (4, 8, 12, 16, 24, 32, 48, 64)

_RULES = (
    Rule("tile_m <= block_m and tile_n <= block_n", "a register tile must fit in its block"),
    Rule("tile_m * tile_n <= 4096", "a register tile holds at most 4096 accumulators"),
    Rule("(block_m + block_n) * block_k + block_m * block_n <= 2**26", "a thread packs at most 256 MiB"),
)


class CpuTiled(GemmSolver):
    id = "cpu_tiled"
    engine = "cpu"
    priority = 10
    tile_families = ("portable",)
    workspace_knobs = ("block_m", "block_n", "block_k", "tile_m", "tile_n")

    def why_not(self, gemm: GemmDescriptor, device: Device) -> str | None:
        return None

    def space_of(self, gemm: GemmDescriptor, device: Device) -> Space:
        lanes = _lanes(gemm, device)
        whole_vectors = [size for size in _TILES_N if size % lanes == 0 and size <= 4 * lanes]
        knobs = [
            self.knob(
                "block_m", _BLOCKS_M, "Rows of a thread's block", choices=covering(_BLOCKS_M, gemm.m)[-7:]
            ),
            self.knob(
                "block_n",
                _BLOCKS_N,
                "Columns of that block",
                choices=covering(_BLOCKS_N, gemm.b_columns)[-6:],
            ),
            self.knob(
                "tile_m", _TILES_M, "Rows of the register tile", choices=covering(_TILES_M, gemm.m)[-6:]
            ),
            self.knob(
                "tile_n", _TILES_N, "Columns of that tile", choices=covering(whole_vectors, gemm.b_columns)
            ),
            self.knob("block_k", _BLOCKS_K, "The reduction step", choices=covering(_BLOCKS_K, gemm.k)[-5:]),
        ]
        return Space(knobs, (*_RULES, common.EVEN_TILES) if gemm.second_b else _RULES)

    def cycles(self, gemm: GemmDescriptor, device: Device, **knobs: Any) -> Any:
        block_m, block_n, tile_m, tile_n, block_k = (
            knobs[name] for name in ("block_m", "block_n", "tile_m", "tile_n", "block_k")
        )
        rows, columns = np.minimum(block_m, gemm.m), np.minimum(block_n, gemm.b_columns)
        vectors = tile_n / np.gcd(tile_n, _lanes(gemm, device))
        spare = device.vector_registers - (tile_m + 1) * vectors - 1
        spills = (spare < 0) + 0.08 * (spare == 0)  # a compiler rarely makes do with the last register
        # A core issues two multiply-adds and two loads a cycle, and a multiply-add has a latency of four.
        per_k = np.maximum(np.maximum(tile_m * vectors, tile_m + vectors) / 2, 4) * (1 + 2 * spills)
        per_k = (per_k + (tile_m + vectors) / 16) * (1 + 6 / block_k) * (1 + 0.1 * (block_k * tile_n > 4096))
        in_l2 = 1 + 0.05 * (rows * block_k > 65536)
        per_block = -(-rows // tile_m) * -(-columns // tile_n) * per_k * in_l2 + 0.7 * (rows + columns)
        return common.waves(common.tile_count(gemm, block_m, block_n), device) * per_block

    def scratch_size(self, gemm: GemmDescriptor, device: Device, knobs: Settings) -> int:
        accumulators = _scratch_sums(knobs) * _threads(gemm, device, knobs)
        return itemsize(gemm.accumulator) * accumulators + 64  # the kernel aligns its scratch to 64 bytes

    def kernel(
        self, gemm: GemmDescriptor, device: Device, knobs: Settings, alt: bool, scratch_at: int
    ) -> Solution:
        defines = common.defines_of(knobs, alt) | {
            "THREADS": _threads(gemm, device, knobs),
            "LANES": math.gcd(knobs["tile_n"], _lanes(gemm, device)),
            "SCRATCH_ELEMENTS": _scratch_sums(knobs),
        }
        return one_c_kernel(
            specialised_source("cpu/gemm/matmul.c", "matmul", gemm, defines), gemm, scratch_at
        )

    def to_tiles(self, problem: Problem, config: Config) -> LoweringConfig:
        return common.three_levels(problem, self.settings(config))


def _lanes(gemm: GemmDescriptor, device: Device) -> int:
    return max(4 * device.vector_lanes // itemsize(gemm.accumulator), 1)


def _threads(gemm: GemmDescriptor, device: Device, knobs: Settings) -> int:
    return min(device.threads, common.tile_count(gemm, knobs["block_m"], knobs["block_n"]))


def _scratch_sums(knobs: Settings) -> int:
    rows, columns = round_up(knobs["block_m"], knobs["tile_m"]), round_up(knobs["block_n"], knobs["tile_n"])
    return (rows + columns) * (round_up(knobs["block_k"], 16) + 16) + rows * (round_up(columns, 16) + 16)
