"""Matmul of a few rows with weights of 16, 8 or 4 bits: kernels/cuda/gemm/matmul_skinny.cu."""

from collections.abc import Sequence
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
from workbench.solvers.base import InvokeParams, Invoker, Solution
from workbench.solvers.gemm import common, tensor_cores
from workbench.solvers.gemm.common import GemmSolver, Settings
from workbench.solvers.gemm.cuda_wgmma import CudaWgmma
from workbench.solvers.passes import pack_tensors
from workbench.space.expressions import Expression
from workbench.space.knobs import Config, covering
from workbench.space.rules import Rule
from workbench.space.space import Space
from workbench.space.tiles import LoweringConfig
from workbench.space.tiling import Tiling
from workbench.tensors.dtypes import HALVES

_BLOCKS_N = (16, 32, 48, 64, 80, 96, 112, 128)
_MOST_ROWS = 32  # twice as many for narrow weights, which the other solvers have to widen first
_LEAST_DEPTH = 512

# The terms are the stages (weights, quantisation parameters and A's fragments), accumulators and addresses.
_REGISTERS = Expression(
    "stages * (block_n // 16 * (8 + 2 * parameters) + token_tiles * step // 8)"
    " + block_n // 16 * (4 * token_tiles + 2) + 4 * token_tiles + 24"
)
_SHARED = Expression("4 * warps * m * (block_n + 4)")
_RULES = (
    Rule("block_n % 16 == 0", "the instruction takes 16 columns of B"),
    Rule(
        f"{_REGISTERS.text} <= min(248, 2048 // warps)",
        "the stages and the accumulators must fit in the registers",
    ),
    Rule(f"{_SHARED.text} <= shared_memory", "the warps' accumulators must fit in shared memory"),
    Rule("split_k == 1 or split_k * batch * ceil_div(n, block_n) <= most_blocks", common.split_rule().reason),
)


class CudaSkinny(GemmSolver):
    id = "cuda_skinny"
    engine = "cuda"
    operations = ("matmul", "gated_matmul")
    scope = "matmuls"
    priority = 38
    tile_families = ("skinny",)
    settled_knobs = ()
    gained_knobs = MappingProxyType({"split_k": 1, "prefetch": 0})

    def priority_for(self, problem: Problem, device: Device) -> float:
        """On Hopper, TMA streams 16-bit weights as fast, and is not slowed by more rows."""
        has_rival = descriptor_of(problem).m > 4 and CudaWgmma().refusal(problem, device) is None
        return CudaWgmma.priority - 1 if has_rival else self.priority

    def why_not(self, gemm: GemmDescriptor, device: Device) -> str | None:
        (a, b), k = gemm.operands, gemm.axes.k
        if device.capability < 80:
            return "it needs sm_80 or later"
        if a.dtype not in HALVES or (b.itemsize > 1 and b.dtype != a.dtype) or gemm.accumulator != "f32":
            return "it multiplies f16 or bf16 by the same dtype, or by one of 8 or 4 bits"
        if gemm.m > (most := _MOST_ROWS * (2 // b.itemsize)) or gemm.k < _LEAST_DEPTH:
            return f"it is for at most {most} rows, and a K of {_LEAST_DEPTH} or more"
        if gemm.packed_b and not gemm.may_prepack:
            return "it takes packed weights only if they are constant"
        if not a.is_vectorisable(k) or not (gemm.may_prepack or b.is_vectorisable(k)):
            return "both operands must be contiguous along K, in multiples of 16 bytes"
        if gemm.zeros and gemm.fpmath is None:
            return "it subtracts zero points in 16 bits, and fpmath is strict"
        least = 32 if gemm.may_prepack else _step(gemm)
        return None if _span(gemm) % least == 0 else f"a group must be a multiple of {least}"

    def space_of(self, gemm: GemmDescriptor, device: Device) -> Space:
        knobs = [
            self.knob(
                "block_n", _BLOCKS_N, "Columns of a block's tile", choices=covering(_BLOCKS_N, gemm.b_columns)
            ),
            self.knob("warps", (1, 2, 4, 8, 16), "Warps that share a block's K", choices=(2, 4, 8, 16)),
            self.knob("stages", (1, 2, 3, 4, 8), "Steps in flight for each warp", choices=(1, 2, 4, 8)),
            self.split_knob(gemm, common.SPLITS, _LEAST_DEPTH),
            self.knob(
                "prefetch",
                (0, 1),
                "1: one more step is on its way into L2",
                choices=(0, 1)[: 1 + (gemm.operands[1].itemsize == 1)],
            ),
        ]
        return Space(knobs, (*_RULES, *common.gated_rules(gemm)), _constants(gemm, device))

    def cycles(self, gemm: GemmDescriptor, device: Device, **knobs: Any) -> Any:
        block_n, warps, stages, split_k = (knobs[name] for name in ("block_n", "warps", "stages", "split_k"))
        constants, tiles = _constants(gemm, device), block_n // 16
        registers, prefetch = _REGISTERS.evaluate(knobs | constants).values, knobs["prefetch"]
        resident = np.clip(2048 // (warps * registers), 1, 64 // warps)
        queued = common.waves(common.tile_count(gemm, gemm.m, block_n) * split_k, device)
        steps, chunks = ceil_div(ceil_div(gemm.k, constants["step"]), split_k), constants["step"] // 32
        # The three costs are memory bandwidth, memory latency for each round of stages, and an SM's own work.
        nbytes = gemm.batch * ceil_div(gemm.b_columns, 16) * steps * split_k * 1024
        moving = nbytes / (12 * device.sm_count) * (1 + 0.1 * prefetch)
        rounds = ceil_div(steps, warps * stages) * (1 - 0.2 * prefetch) + 1
        waiting = ceil_div(queued, resident) * rounds * 1170
        per_step = tiles * (14 + 8.6 * chunks) + constants["token_tiles"] * chunks * (
            3.9 + 0.4 * min(gemm.m, 8)
        )
        costs = (moving, waiting, queued * (steps * per_step + 0.28 * warps * gemm.m * block_n))
        draining = 160 * tiles * stages * chunks  # nothing hides the last stages' work
        return sum(cost**3 for cost in costs) ** (1 / 3) + draining + common.split_cycles(gemm, split_k)

    def kernel(
        self, gemm: GemmDescriptor, device: Device, knobs: Settings, alt: bool, scratch_at: int
    ) -> Solution:
        operand = "bf16" if alt else gemm.operands[0].dtype
        defines = common.defines_of({**self.gained_knobs, **knobs}, alt)
        defines |= tensor_cores.mma_defines(f"f32.{operand}.{operand}", 2)
        defines |= {"Operand": operand, "PREPACKED": gemm.may_prepack, "GROUP_K": _span(gemm)}
        sources = [specialised_source("cuda/gemm/matmul_skinny.cu", "matmul_skinny", gemm, defines)]
        pieces = gemm.batch // gemm.splits * ceil_div(gemm.n, 16) * ceil_div(gemm.k, _step(gemm))
        if gemm.may_prepack:
            sources.insert(0, specialised_source("cuda/gemm/pack_nibbles.cu", "pack_nibbles", gemm, {}))
        geometry = {
            "grid": (common.tile_count(gemm, gemm.m, knobs["block_n"]),),
            "block": (32 * knobs["warps"],),
            "shared": _SHARED.value(knobs | {"m": gemm.m}),
        }

        def factory(kernels: Sequence[Function]) -> Invoker:
            def launches(params: InvokeParams) -> list[Launch]:
                # A dependent launch would crowd the blocks onto the SMs that come free first.
                return [kernels[-1].bind(pack_tensors(gemm, params), stream=params.stream, **geometry)]

            return common.prepacking_invoker(launches, kernels[:-1], pieces, 256)

        return Solution(sources, factory, prepacked_size=1024 * pieces * gemm.may_prepack)

    def from_tiling(self, problem: Problem, tiling: Tiling) -> dict[str, int]:
        gemm = descriptor_of(problem)
        rows, columns = gemm.oriented(tiling.block)
        if rows < gemm.m:
            raise Error(f"Tile {tiling.labels[0]}: a block of {self.id} takes all {gemm.m} rows, not {rows}.")
        if tiling.step % _step(gemm):
            raise Error(f"Tile {tiling.labels[2]}: a warp's step, {_step(gemm)}, must divide {tiling.step}.")
        return {**self.gained_knobs, **tiling.extras, "block_n": columns, "warps": tiling.step // _step(gemm)}

    def to_tiles(self, problem: Problem, config: Config) -> LoweringConfig:
        gemm, knobs = descriptor_of(problem), self.settings(config)
        tile = (16 * ceil_div(gemm.m, 16), knobs["block_n"])
        extras = self.tile_extras(knobs, "stages")
        return common.tensor_core_levels(
            problem, "SKINNY", (*tile, knobs["warps"] * _step(gemm)), tile, **extras
        )


def _step(gemm: GemmDescriptor) -> int:
    """The K that a warp covers when each lane loads 16 bytes of a column."""
    return 128 if gemm.may_prepack else 64 // gemm.operands[1].itemsize


def _span(gemm: GemmDescriptor) -> int:
    return common.group_span(gemm, _step(gemm))


def _constants(gemm: GemmDescriptor, device: Device) -> dict[str, int]:
    return common.split_constants(gemm, 4 * device.sm_count) | {
        "shared_memory": device.shared_memory,
        "step": _step(gemm),
        "token_tiles": ceil_div(gemm.m, 8),
        "parameters": len(gemm.quantisation) * _step(gemm) // _span(gemm),
    }
