"""Matmul and convolution of any shape on any GPU: kernels/cuda/gemm/matmul_simt.cu."""

from typing import Any

import numpy as np

from workbench.engines.device import Device
from workbench.graph.problem import Problem
from workbench.lowering.codegen import specialised_source
from workbench.lowering.descriptor import GemmDescriptor
from workbench.solvers.base import Solution
from workbench.solvers.gemm import common
from workbench.solvers.gemm.common import GemmSolver, Settings
from workbench.solvers.passes import one_cuda_kernel
from workbench.space.expressions import Expression
from workbench.space.knobs import Config, covering
from workbench.space.rules import Rule
from workbench.space.space import Space
from workbench.space.tiles import LoweringConfig
from workbench.tensors.dtypes import itemsize

_BLOCKS = (16, 32, 64, 128, 256)
_TILES = (1, 2, 4, 8, 16)
_STEPS = (4, 8, 16, 32)

_THREADS = Expression("(block_m // tile_m) * (block_n // tile_n)")
_SHARED = Expression(
    "2 * accumulator_bytes * block_k * (4 * ceil_div(block_m, 4) + 4 * ceil_div(block_n, 4) + 8)"
)
_RULES = (
    Rule("block_m % tile_m == 0 and block_n % tile_n == 0", "a thread's tile must divide its block"),
    Rule("tile_m * tile_n <= 256", "a thread holds at most 256 accumulators"),
    Rule(f"{_THREADS.text} <= 1024", "a block has at most 1024 threads"),
    Rule(
        "block_m * block_n * accumulator_bytes <= 131072",
        "a block's accumulators must leave half of the 65536 registers free",
    ),
    Rule(f"{_SHARED.text} <= shared_memory", "two steps of A and B must fit in shared memory"),
    common.split_rule(),
)


class CudaSimt(GemmSolver):
    id = "cuda_simt"
    engine = "cuda"
    priority = 10
    tile_families = ("portable", "simt")

    def why_not(self, gemm: GemmDescriptor, device: Device) -> str | None:
        return None

    def space_of(self, gemm: GemmDescriptor, device: Device) -> Space:
        # The widest tile leaves no registers for the addresses of single elements.
        reads_vectors = not gemm.dequantises and all(
            each.is_vectorisable(gemm.lines(i), 4 * each.itemsize) for i, each in enumerate(gemm.operands)
        )
        knobs = [
            self.knob("block_m", _BLOCKS, "Rows of a block's tile", choices=covering(_BLOCKS, gemm.m)),
            self.knob(
                "block_n", _BLOCKS, "Columns of a block's tile", choices=covering(_BLOCKS, gemm.b_columns)
            ),
            self.knob("tile_m", _TILES, "Rows of a thread's tile", choices=_TILES[:4]),
            self.knob("tile_n", _TILES, "Columns of a thread's tile", choices=_TILES[1 : 4 + reads_vectors]),
            self.knob("block_k", _STEPS, "The reduction step", choices=covering(_STEPS[1:], gemm.k)),
            self.split_knob(gemm, common.SPLITS, 128),
        ]
        constants = common.split_constants(gemm, 4 * device.sm_count) | {
            "shared_memory": device.shared_memory,
            "accumulator_bytes": itemsize(gemm.accumulator),
        }
        return Space(knobs, (*_RULES, *common.gated_rules(gemm, common.EVEN_TILES)), constants)

    def cycles(self, gemm: GemmDescriptor, device: Device, **knobs: Any) -> Any:
        block_m, block_n, tile_m, tile_n, block_k, split_k = (
            knobs[name] for name in ("block_m", "block_n", "tile_m", "tile_n", "block_k", "split_k")
        )
        warps = -(-(block_m // tile_m * (block_n // tile_n)) // 32)
        registers = tile_m * tile_n + 2 * (tile_m + tile_n) + (block_m + block_n) * block_k / warps / 32
        registers = registers * itemsize(gemm.accumulator) / 4 + np.where(tile_n > 8, 40, 16)
        resident = np.clip(2048 // (warps * registers), 1, 32)
        queued = common.waves(common.tile_count(gemm, block_m, block_n) * split_k, device)
        # Per k, a warp issues its multiply-adds, its shared loads and its share of the copying.
        issue = (tile_m * tile_n + 2 * (tile_m + tile_n)) * (
            1 + ((warps * registers > 2048) | (registers > 255))
        )
        busy = (warps * issue + (block_m + block_n) / 4) / 4
        latency = issue + 700 / block_k
        per_k = np.maximum(queued * busy, -(-queued // resident) * latency) + queued * busy / block_k
        return per_k * max(gemm.k, 1) / split_k + common.split_cycles(gemm, split_k)

    def kernel(
        self, gemm: GemmDescriptor, device: Device, knobs: Settings, alt: bool, scratch_at: int
    ) -> Solution:
        return one_cuda_kernel(
            specialised_source(
                "cuda/gemm/matmul_simt.cu", "matmul_simt", gemm, common.defines_of(knobs, alt)
            ),
            gemm,
            blocks=common.tile_count(gemm, knobs["block_m"], knobs["block_n"]),
            threads=_THREADS.value(knobs),
            shared=_SHARED.value(knobs | {"accumulator_bytes": itemsize(gemm.accumulator)}),
        )

    def to_tiles(self, problem: Problem, config: Config) -> LoweringConfig:
        return common.three_levels(problem, self.settings(config))
