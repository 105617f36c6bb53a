"""Matmul and convolution on the tensor cores of sm_75 and later: kernels/cuda/gemm/matmul_mma.cu."""

from types import MappingProxyType
from typing import Any

from workbench.engines.device import Device
from workbench.graph.problem import Problem
from workbench.lowering.codegen import specialised_source
from workbench.lowering.descriptor import GemmDescriptor
from workbench.solvers.base import Solution
from workbench.solvers.gemm import common, mma_costs, mma_layout, tensor_cores
from workbench.solvers.gemm.common import GemmSolver, Settings
from workbench.solvers.gemm.cuda_simt import CudaSimt
from workbench.solvers.gemm.mma_layout import DOUBLE_BUFFERS, MOST_REGISTERS, REGISTERS, SHARED, THREADS
from workbench.solvers.gemm.tensor_cores import AMPERE, MMA_HAS_FP8, TURING
from workbench.solvers.passes import one_cuda_kernel
from workbench.space.knobs import Config, covering
from workbench.space.rules import Rule
from workbench.space.space import Space
from workbench.space.tiles import LoweringConfig

_BLOCKS = (16, 32, 64, 128, 256)
_WARP_TILES = (16, 32, 64)
_STEPS = (16, 32, 64, 128)
_STAGES = (2, 3, 4, 5, 6)
_GROUPS = (1, 2, 4, 8, 16, 32)

_RULES = (
    Rule("block_m % 16 == 0 and block_n % 16 == 0", "a block's tile is made of 16 by 16 fragments"),
    Rule(
        "block_k % 16 == 0 and block_k * itemsize % 32 == 0", "the instruction takes 16 of K, or 32 of 8 bits"
    ),
    Rule("warp_m % 16 == 0 and warp_n % 16 == 0", "a warp's tile is made of 16 by 16 fragments"),
    Rule("block_m % warp_m == 0 and block_n % warp_n == 0", "a warp's tile must divide its block"),
    Rule("warp_m * warp_n <= 8192", "a thread holds at most 256 accumulators"),
    Rule(f"{THREADS.text} <= 512", "a block has at most 16 warps"),
    Rule("block_m * block_n <= 32768", "a block's accumulators must leave half of the 65536 registers free"),
    Rule("stages >= 2", "one stage is filled while another is read"),
    Rule(f"{SHARED.text} <= shared_memory", "the stages must fit in shared memory"),
    Rule(
        f"has_cp_async or {REGISTERS.text} <= {MOST_REGISTERS.text}",
        "without cp.async, a step's copies must fit in the registers",
    ),
    Rule("group_m >= 1", "a group has at least one row of tiles"),
    common.split_rule(),
)
# Turing cannot multiply bfloat16, so its fp16_alt mode runs on cuda_simt's kernel.
_TURING_ALT = {"block_m": 64, "block_n": 64, "tile_m": 4, "tile_n": 4, "block_k": 16}


class CudaMma(GemmSolver):
    id = "cuda_mma"
    engine = "cuda"
    priority = 20
    tile_families = ("mma",)
    inner_tile = "warp"
    gained_knobs = MappingProxyType({"split_k": 1, "group_m": 8})

    def why_not(self, gemm: GemmDescriptor, device: Device) -> str | None:
        if device.capability < TURING:
            return "it needs sm_75 or later"
        has_fp8 = device.capability in MMA_HAS_FP8
        return tensor_cores.refusal(gemm, has_fp8=has_fp8, capability=device.capability)

    def space_of(self, gemm: GemmDescriptor, device: Device) -> Space:
        steps = [step for step in _STEPS if 32 <= step * gemm.operands[0].itemsize <= 256]
        stages = _STAGES if device.capability >= AMPERE else (2,)  # registers hold only one step in flight
        is_one_wave = common.tile_count(gemm, 128, 128) <= device.sm_count
        groups = (8,) if is_one_wave or min(gemm.m, gemm.b_columns) <= 512 else (4, 8, 16)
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
            self.knob("stages", _STAGES, "Steps in flight", choices=stages),
            self.knob("group_m", _GROUPS, "Rows of tiles visited before moving right", choices=groups),
            self.split_knob(gemm, common.SPLITS, 256),
        ]
        return Space(knobs, (*_RULES, *common.gated_rules(gemm)), _constants(gemm, device))

    def cycles(self, gemm: GemmDescriptor, device: Device, **knobs: Any) -> Any:
        return mma_costs.cycles(gemm, device, knobs)

    def kernel(
        self, gemm: GemmDescriptor, device: Device, knobs: Settings, alt: bool, scratch_at: int
    ) -> Solution:
        if alt and device.capability < AMPERE:
            return CudaSimt().kernel(gemm, device, _TURING_ALT, alt, scratch_at)
        knobs = {**self.gained_knobs, **knobs}
        values, operand = knobs | _constants(gemm, device), gemm.operands[0]
        defines = {
            **common.defines_of(knobs, alt),
            **tensor_cores.mma_defines(tensor_cores.instruction_types(gemm, alt), operand.itemsize),
            "MMA_PROMOTES": values["promotes"],
            "SHARED_BYTES": SHARED.value(values),
            "DOUBLE_BUFFERS": DOUBLE_BUFFERS.value(values),
        }
        return one_cuda_kernel(
            specialised_source("cuda/gemm/matmul_mma.cu", "matmul_mma", gemm, defines),
            gemm,
            blocks=common.tile_count(gemm, knobs["block_m"], knobs["block_n"]),
            threads=THREADS.value(knobs),
            shared=defines["SHARED_BYTES"],
        )

    def to_tiles(self, problem: Problem, config: Config) -> LoweringConfig:
        knobs = self.settings(config)
        block = (knobs["block_m"], knobs["block_n"], knobs["block_k"])
        warp = (knobs["warp_m"], knobs["warp_n"])
        return common.tensor_core_levels(
            problem, "MMA_SYNC", block, warp, **self.tile_extras(knobs, "stages")
        )


def _constants(gemm: GemmDescriptor, device: Device) -> dict[str, int]:
    limits = common.split_constants(gemm, 4 * device.sm_count) | {"shared_memory": device.shared_memory}
    return limits | mma_layout.constants(gemm, device)
