"""Matmul and convolution on the tensor cores of sm_80 and later: kernels/cuda/gemm/matmul_mma.cu."""

from typing import Any

import numpy as np

from workbench.engines.device import Device
from workbench.graph.problem import Problem
from workbench.lowering.codegen import specialised_source
from workbench.lowering.descriptor import GemmDescriptor
from workbench.solvers.base import Solution
from workbench.solvers.gemm import common, tensor_cores
from workbench.solvers.gemm.common import GemmSolver, Settings
from workbench.solvers.passes import one_cuda_kernel
from workbench.space.expressions import Expression
from workbench.space.knobs import Config, covering
from workbench.space.rules import Rule
from workbench.space.space import Space
from workbench.space.tiles import LoweringConfig

_BLOCKS = (16, 32, 64, 128, 256)
_WARP_TILES = (16, 32, 64)
_STEPS = (16, 32, 64, 128)

_THREADS = Expression("32 * (block_m // warp_m) * (block_n // warp_n)")
# Each row of a tile in shared memory has 16 bytes of padding.
_SHARED = Expression(
    "stages * ((block_m + block_n) * block_k * itemsize"
    " + 16 * (block_m if a_k_major else block_k) + 16 * (block_n if b_k_major else block_k))"
)
_RULES = (
    Rule("block_m % 16 == 0 and block_n % 16 == 0", "a block's tile is made of 16 by 16 fragments"),
    Rule(
        "block_k % 16 == 0 and block_k * itemsize % 32 == 0", "the instruction takes 16 of K, or 32 of 8 bits"
    ),
    Rule("warp_m % 16 == 0 and warp_n % 16 == 0", "a warp's tile is made of 16 by 16 fragments"),
    Rule("block_m % warp_m == 0 and block_n % warp_n == 0", "a warp's tile must divide its block"),
    Rule("warp_m * warp_n <= 8192", "a thread holds at most 256 accumulators"),
    Rule(f"{_THREADS.text} <= 512", "a block has at most 16 warps"),
    Rule("block_m * block_n <= 32768", "a block's accumulators must leave half of the 65536 registers free"),
    Rule("stages >= 2", "one stage is filled while another is read"),
    Rule(f"{_SHARED.text} <= shared_memory", "the stages must fit in shared memory"),
    common.split_rule(),
)


class CudaMma(GemmSolver):
    id = "cuda_mma"
    engine = "cuda"
    priority = 20
    tile_families = ("mma",)
    inner_tile = "warp"

    def why_not(self, gemm: GemmDescriptor, device: Device) -> str | None:
        return (
            "it needs sm_80 or later" if device.capability < 80 else tensor_cores.refusal(gemm, has_fp8=False)
        )

    def space_of(self, gemm: GemmDescriptor, device: Device) -> Space:
        steps = [step for step in _STEPS if 32 <= step * gemm.operands[0].itemsize <= 256]
        knobs = [
            self.knob("block_m", _BLOCKS, "Rows of a block's tile", choices=covering(_BLOCKS, gemm.m)[-4:]),
            self.knob(
                "block_n",
                _BLOCKS,
                "Columns of a block's tile",
                choices=covering(_BLOCKS, gemm.b_columns)[-4:],
            ),
            self.knob("warp_m", _WARP_TILES, "Rows of a warp's tile"),
            self.knob("warp_n", _WARP_TILES, "Columns of a warp's tile"),
            self.knob("block_k", _STEPS, "The reduction step", choices=covering(steps, gemm.k)[-3:]),
            self.knob("stages", (2, 3, 4, 6), "Steps in flight"),
            self.split_knob(gemm, common.SPLITS, 256),
        ]
        return Space(knobs, (*_RULES, *common.gated_rules(gemm)), _constants(gemm, device))

    def cycles(self, gemm: GemmDescriptor, device: Device, **knobs: Any) -> Any:
        block_m, block_n, warp_m, warp_n, block_k, stages, split_k = (
            knobs[name] for name in ("block_m", "block_n", "warp_m", "warp_n", "block_k", "stages", "split_k")
        )
        halves = gemm.operands[0].itemsize / 2  # the costs are those of 16-bit elements
        block_k = block_k * halves
        warps = block_m // warp_m * (block_n // warp_n)
        by_registers = 2048 // (warps * (warp_m * warp_n / 32 + 64))
        by_memory = device.shared_memory // (2 * stages * (block_m + block_n) * (block_k + 8))
        resident = np.clip(np.minimum(by_registers, by_memory), 1, 16)
        queued = common.waves(common.tile_count(gemm, block_m, block_n) * split_k, device)
        # Per k: the tensor cores, ldmatrix's reads of shared memory, and the copies from L2.
        busy = block_m * block_n / 2048 + warps * (warp_m + warp_n) / 128 + (block_m + block_n) / 32
        latency = warp_m * warp_n / 256 + (60 + 900 / (stages - 1)) / block_k
        per_k = np.maximum(queued * busy, -(-queued // resident) * latency) * (1 + 4 / block_k)
        return per_k * gemm.k * halves / split_k + common.split_cycles(gemm, split_k)

    def kernel(
        self, gemm: GemmDescriptor, device: Device, knobs: Settings, alt: bool, scratch_at: int
    ) -> Solution:
        spelling = tensor_cores.mma_defines(
            tensor_cores.instruction_types(gemm, alt), gemm.operands[0].itemsize
        )
        return one_cuda_kernel(
            specialised_source(
                "cuda/gemm/matmul_mma.cu", "matmul_mma", gemm, common.defines_of(knobs, alt) | spelling
            ),
            gemm,
            blocks=common.tile_count(gemm, knobs["block_m"], knobs["block_n"]),
            threads=_THREADS.value(knobs),
            shared=_SHARED.value(knobs | _constants(gemm, device)),
        )

    def to_tiles(self, problem: Problem, config: Config) -> LoweringConfig:
        knobs = self.settings(config)
        block = (knobs["block_m"], knobs["block_n"], knobs["block_k"])
        warp = (knobs["warp_m"], knobs["warp_n"])
        return common.tensor_core_levels(
            problem, "MMA_SYNC", block, warp, **self.tile_extras(knobs, "stages")
        )


def _constants(gemm: GemmDescriptor, device: Device) -> dict[str, int]:
    majors = {"a_k_major": gemm.is_k_major(0), "b_k_major": gemm.is_k_major(1)}
    return (
        common.split_constants(gemm, 4 * device.sm_count)
        | majors
        | {"shared_memory": device.shared_memory, "itemsize": gemm.operands[0].itemsize}
    )
