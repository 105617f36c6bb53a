"""Matmul by weights of 4 or 8 bits on Hopper's tensor cores: kernels/cuda/quantised/matmul_quantised.cu."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.core.errors import Error
from workbench.core.units import ceil_div
from workbench.engines.base import Function, Launch
from workbench.engines.cuda.tensor_map import TensorMap
from workbench.engines.device import Device
from workbench.graph.problem import Problem
from workbench.lowering.codegen import specialised_source
from workbench.lowering.descriptor import GemmDescriptor
from workbench.lowering.indexing import Access, LoopIndices, extent
from workbench.lowering.registry import descriptor_of
from workbench.lowering.tma import tiled_map, with_rows
from workbench.solvers.base import InvokeParams, Invoker, Solution
from workbench.solvers.gemm import common
from workbench.solvers.gemm.common import GemmSolver, Settings
from workbench.solvers.gemm.cuda_skinny import CudaSkinny
from workbench.solvers.gemm.packed import CudaRepack
from workbench.solvers.gemm.tensor_cores import HOPPER
from workbench.solvers.passes import pack_tensors, pointer_to, shared_for_one_block_each
from workbench.space.expressions import Expression
from workbench.space.knobs import Config, covering
from workbench.space.rules import Rule
from workbench.space.space import Space
from workbench.space.tiles import LoweringConfig
from workbench.space.tiling import Tiling
from workbench.tensors.dtypes import HALVES, INTEGERS, NIBBLES

_STEP, _STRIP = 128, 64  # the K of a stage, and the columns of one wgmma
_BLOCKS_M, _BLOCKS_N = tuple(range(8, 257, 8)), (64, 128, 192, 256)
_STAGES = (3, 4, 5, 6, 8, 12, 16)
_SPLITS = (1, 2, 3, 4, 6, 8, 16, 32)
# By the number of consumer warpgroups: what each thread has, once the producer's have kept 56.
_REGISTERS = {1: 248, 2: 224, 3: 152, 4: 104}

_TEAMS = Expression("(1 + (block_n < 64 * consumers))")
_ACCUMULATORS = Expression("ceil_div(block_n, 64 * consumers) * block_m // 2")
_SHARED = Expression(
    "max(stages * (256 * block_m + column_bytes * block_n),"
    f" (cluster_k > 1) * ceil_div({_ACCUMULATORS.text}, 4 * cluster_k) * cluster_k * 2048 * consumers)"
    f" + ({_TEAMS.text} - 1) * 4 * block_m * block_n + 16 * stages + 16"
)
_RULES = (
    Rule("block_m % 8 == 0 and block_m <= 256", "the instruction takes up to 256 rows, in steps of 8"),
    Rule(
        "consumers <= 4 and block_n in (64, 128, 192, 256)"
        " and (block_n == 32 * consumers or block_n == 64 * consumers or block_n == 128 * consumers)",
        "up to four warpgroups take 64 or 128 columns each, or 64 for each pair, and 256 in all",
    ),
    Rule(
        f"{_TEAMS.text} == 1 or (stages % 2 == 0 and block_m <= 64 and 2 * cluster_k * split_k <= steps)",
        "pairs of warpgroups take alternate stages and at least one step each, of at most 64 rows",
    ),
    Rule(
        f"{_ACCUMULATORS.text} <= (128 if consumers <= 2 else 96 if consumers == 3 else 48)",
        "the accumulators and two batches of weights must fit in the registers",
    ),
    Rule("stages >= 3 and stages <= 32", "the pipeline has from 3 to 32 stages"),
    Rule(f"{_SHARED.text} <= shared_memory", "the stages must fit in shared memory"),
    Rule(
        "cluster_k <= 8 and cluster_k * split_k <= steps", "up to 8 blocks split K, into parts of 128 or more"
    ),
    common.split_rule("cluster_k * split_k"),
)


class CudaQuantised(GemmSolver):
    id = "cuda_quantised"
    engine = "cuda"
    operations = ("matmul",)
    scope = "matmuls"
    priority = 39
    tile_families = ("quantised",)
    inner_tile = "warp"
    settled_knobs = ("stages",)

    def priority_for(self, problem: Problem, device: Device) -> float:
        gemm = descriptor_of(problem)
        if _repacking_pays(gemm) and CudaRepack().refusal(problem, device) is None:
            return CudaRepack.priority - 1
        return CudaSkinny.priority - 1 if _suits_skinny(gemm) else self.priority

    def why_not(self, gemm: GemmDescriptor, device: Device) -> str | None:
        (a, b), (_, m, _, k) = gemm.operands, gemm.axes
        if device.capability != HOPPER:
            return "it needs Hopper (sm_90)"
        if a.dtype not in HALVES or gemm.b_values not in ("s8", "u8", *NIBBLES):
            return "it multiplies f16 or bf16 by integers of 8 or 4 bits"
        if (gemm.scales or gemm.zeros) and gemm.fpmath is None:
            return "it dequantises the weights in 16 bits, and fpmath is strict"
        if gemm.k < _STEP or max(gemm.batch, gemm.m, gemm.n, gemm.k) > 2**30:
            return f"it is for a K of {_STEP} or more, and TMA's coordinates are 32-bit"
        if not _suits_tma(a, k, m):
            return "input 0 must be contiguous along K, in multiples of 16 bytes"
        if not gemm.may_prepack and not _suits_tma(b, *_weight_axes(gemm)):
            return "weights that are not prepacked must be contiguous along K or N, in multiples of 16 bytes"
        return None if _group(gemm) % 16 == 0 else "a group must be a multiple of 16"

    def space_of(self, gemm: GemmDescriptor, device: Device) -> Space:
        fewest_tiles, steps = common.tile_count(gemm, 256, 256), ceil_div(gemm.k, _STEP)
        parts = [n for n in (2, 3, 4, 6, 8) if n * fewest_tiles <= device.sm_count and 2 * n <= steps]
        # Of the heights that give the same number of tiles, only the lowest is of use.
        heights = {ceil_div(gemm.m, height): height for height in reversed(_BLOCKS_M)}.values()
        useful = sorted(height for height in heights if height >= min(gemm.m // 4, 64))
        knobs = [
            self.knob("block_m", _BLOCKS_M, "Rows of a block's tile", choices=useful),
            self.knob("block_n", _BLOCKS_N, "Columns of a block's tile", choices=covering(_BLOCKS_N, gemm.n)),
            self.knob("consumers", (1, 2, 3, 4), "Warpgroups that share a tile"),
            self.knob("stages", _STAGES, "Pipeline stages, each 128 of K"),
            self.knob(
                "cluster_k",
                range(1, 9),
                "Blocks that split K, and reduce through distributed shared memory",
                choices=(1, *parts),
            ),
            self.split_knob(gemm, _SPLITS, 8 * _STEP),
        ]
        return Space(knobs, _RULES, _constants(gemm, device))

    def cycles(self, gemm: GemmDescriptor, device: Device, **knobs: Any) -> Any:
        block_m, block_n, consumers, stages, cluster_k, split_k = (
            knobs[name] for name in ("block_m", "block_n", "consumers", "stages", "cluster_k", "split_k")
        )
        resident = np.where(cluster_k > 2, common.usable_sms(device), device.sm_count) // cluster_k
        waves = ceil_div(common.tile_count(gemm, block_m, block_n) * split_k, np.maximum(resident, 1))
        steps, strips = ceil_div(ceil_div(gemm.k, _STEP), cluster_k * split_k), block_n // _STRIP
        # Widening weights shares the register file with the accumulators, so their times add up.
        latency = 16 / np.maximum(strips, consumers) + (4 if gemm.may_prepack else 16) / consumers
        # Pairs of warpgroups leave two warps to load the scales, which is too few for small groups.
        latency = latency + 16 * (consumers > strips) * (_group(gemm) < 64)
        widening = _widening_cycles(gemm) + latency + block_m / 4
        step = 8 * strips * (widening**6 + (0.52 * block_m) ** 6) ** (1 / 6)
        loading = (256 * np.minimum(block_m, gemm.m) + _column_bytes(gemm) * block_n) / 56
        busy = waves * steps * np.maximum(np.maximum(step, loading), 1800 / stages)
        moving = gemm.batch * gemm.n * gemm.k * _column_bytes(gemm) / _STEP / (15 * device.sm_count)
        ending = (
            block_m * block_n * (0.11 + 0.1 * (cluster_k > 1))
            + 500
            + 100 * (consumers > strips)
            + 1200 * (cluster_k > 1)
        )
        depth = abs(stages - 8)  # deeper pipelines gain nothing
        return (busy**6 + moving**6) ** (1 / 6) + waves * ending + common.split_cycles(gemm, split_k) + depth

    def kernel(
        self, gemm: GemmDescriptor, device: Device, knobs: Settings, alt: bool, scratch_at: int
    ) -> Solution:
        (a, b), (_, m, _, k), knobs = gemm.operands, gemm.axes, {**self.gained_knobs, **knobs}
        operand, cluster = "bf16" if alt else a.dtype, knobs["cluster_k"]
        map_a, a_stride = tiled_map(a, k, m, (_STEP // 2, knobs["block_m"]))
        map_b, b_stride = (None, 1) if gemm.may_prepack else _weights_map(gemm)
        shared = _SHARED.value(knobs | _constants(gemm, device))
        defines = common.defines_of(knobs, alt) | _dequantising_defines(gemm, operand)
        defines |= {
            "WGMMA_TYPES": f'"k16.f32.{operand}.{operand}"',
            "PREPACKED": gemm.may_prepack,
            "TWO_TO_A_BYTE": bool(gemm.packed_b),
            "B_ALONG_K": _weight_axes(gemm)[0] != gemm.axes.n,
            "STREAMS_B": gemm.m <= knobs["block_m"] and gemm.k * gemm.n >= device.l2_bytes // 2,
            "A_OUTER_STRIDE": a_stride,
            "B_OUTER_STRIDE": b_stride,
            "SHARED_BYTES": shared,
            "CONSUMER_REGISTERS": _REGISTERS[knobs["consumers"]],
        }
        sources = [
            specialised_source("cuda/quantised/matmul_quantised.cu", "matmul_quantised", gemm, defines)
        ]
        if gemm.may_prepack:
            sources.insert(
                0,
                specialised_source(
                    "cuda/quantised/pack_fragments.cu",
                    "pack_fragments",
                    gemm,
                    {"TWO_TO_A_BYTE": bool(gemm.packed_b)},
                ),
            )
        pieces = gemm.batch // gemm.splits * ceil_div(gemm.n, _STRIP) * 2 * ceil_div(gemm.k, _STEP)
        threads, columns = 128 * (knobs["consumers"] + 1), ceil_div(gemm.n, knobs["block_n"])

        def factory(kernels: Sequence[Function]) -> Invoker:
            def launches(params: InvokeParams) -> list[Launch]:
                batch, rows = (gemm.actual(axis, params.actual_size) for axis in ("batch", "m"))
                blocks = cluster * batch * ceil_div(rows, knobs["block_m"]) * columns
                maps = [with_rows(map_a, rows, gemm).encode(pointer_to(a, params))]
                maps.append(map_b.encode(pointer_to(b, params)) if map_b else bytes(128))
                early = params.dependent_launch and blocks <= device.sm_count
                launching: dict[str, Any] = {
                    "grid": (blocks if cluster > 1 else min(blocks, device.sm_count),),
                    "block": (threads,),
                    "shared": shared_for_one_block_each(shared, blocks, cluster, device) if early else shared,
                    "dependent_launch": early,
                }
                arguments: tuple[Any, ...] = (*maps, pack_tensors(gemm, params), np.bool_(early))
                return [kernels[-1].bind(*arguments, stream=params.stream, **launching)]

            return common.prepacking_invoker(launches, kernels[:-1], pieces, 512)

        return Solution(sources, factory, prepacked_size=2048 * pieces * gemm.may_prepack)

    def from_tiling(self, problem: Problem, tiling: Tiling) -> dict[str, int]:
        knobs = super().from_tiling(problem, tiling)
        if knobs.pop("block_k") != _STEP:
            raise Error(f"Tile {tiling.labels[2]}: the step of {self.id} is {_STEP} of K, not {tiling.step}.")
        if "warp_n" in knobs:
            rows, columns = knobs.pop("warp_m"), knobs.pop("warp_n")
            # A subgroup counts whole intrinsic tiles of 16 rows, so it may be 8 short.
            if rows // 16 != knobs["block_m"] // 16 or columns < 1 or knobs["block_n"] % columns:
                raise Error(
                    f"Tile {tiling.labels[1]}: warpgroups take all rows, and share the columns evenly."
                )
            knobs["consumers"] = knobs["block_n"] // columns
        return knobs

    def to_tiles(self, problem: Problem, config: Config) -> LoweringConfig:
        knobs = {**self.gained_knobs, **self.settings(config)}
        block = (knobs["block_m"], knobs["block_n"], _STEP)
        share = (knobs["block_m"], knobs["block_n"] // knobs["consumers"])
        extras = self.tile_extras(knobs, "stages", "cluster_k")
        return common.tensor_core_levels(problem, "QUANTISED", block, share, **extras)


def weight_bits(gemm: GemmDescriptor) -> int:
    """The room that a weight takes in a stage."""
    return 4 if gemm.may_prepack or gemm.packed_b else 8


def _suits_skinny(gemm: GemmDescriptor) -> bool:
    """cuda_skinny starts sooner, and scales sums instead of weights. This kernel streams faster."""
    mebibytes = gemm.batch * gemm.k * gemm.n * weight_bits(gemm) / 2**23
    is_cheap_to_widen = _group(gemm) == _STEP and _parameters(gemm, gemm.operands[0].dtype) == len(
        gemm.quantisation
    )
    return (gemm.m <= 8 and (mebibytes < 32 or not is_cheap_to_widen)) or (gemm.m <= 16 and mebibytes < 4)


def _repacking_pays(gemm: GemmDescriptor) -> bool:
    """Each tile of rows widens the weights anew, and cuda_repack only once. Packed weights stay packed."""
    return not gemm.packed_b and gemm.m > (4096 if gemm.may_prepack else 2048) // (2 if gemm.epilogue else 1)


def _suits_tma(tensor: Access, inner: LoopIndices, outer: LoopIndices) -> bool:
    has_rows = tensor.is_plain(outer) and (extent(outer) == 1 or tensor.stride(outer) > 0)
    return has_rows and tensor.is_plain(inner) and tensor.is_vectorisable(inner)


def _weight_axes(gemm: GemmDescriptor) -> tuple[LoopIndices, LoopIndices]:
    """B's contiguous axis and its other one, in bytes."""
    k, n = gemm.axes.k[:-1] if gemm.packed_b else gemm.axes.k, gemm.axes.n
    return (k, n) if gemm.operands[1].stride(k) == 1 else (n, k)


def _column_bytes(gemm: GemmDescriptor) -> int:
    """The weights of one column in a stage."""
    return _STEP * weight_bits(gemm) // 8


def _weights_map(gemm: GemmDescriptor) -> tuple[TensorMap, int]:
    inner, outer = _weight_axes(gemm)
    box = (_STRIP, _column_bytes(gemm)) if inner == gemm.axes.n else (_column_bytes(gemm), _STRIP)
    return tiled_map(gemm.operands[1], inner, outer, box)


def _group(gemm: GemmDescriptor) -> int:
    return common.group_span(gemm, _STEP)


def _dequantising_defines(gemm: GemmDescriptor, operand: str) -> dict[str, Any]:
    bits, zeros = 4 if gemm.b_values in NIBBLES else 8, gemm.zeros
    low, high = INTEGERS[zeros.dtype] if isinstance(zeros, Access) else (zeros, zeros)
    sign = -INTEGERS[gemm.b_values][0]
    # What quantised_weights.cuh subtracts anyway, and the magnitude up to which an operand has every integer.
    biases, exact = ((64 + sign, 1024 + sign), 2048) if operand == "f16" else ((sign,), 256)
    folds = all(abs(bias + zero) <= exact for bias in biases for zero in (low, high))
    is_power_of_two = low == high and abs(int(sign + low)).bit_count() <= 1
    has_bf16_scales = gemm.scales is not None and gemm.scales.dtype == operand == "bf16"
    return {
        "Operand": operand,
        "B_BITS": bits,
        "GROUP_K": _group(gemm),
        "LOADS_ZEROS": isinstance(zeros, Access),
        "FIXED_ZERO": 0 if isinstance(zeros, Access) else int(zeros),
        "FOLDS_ZEROS": folds,
        "FUSES_SCALES": has_bf16_scales and folds and is_power_of_two,
        "PARAMETERS": _parameters(gemm, operand),
    }


def _widening_cycles(gemm: GemmDescriptor) -> float:
    """For one wgmma's weights. Each of its instructions takes about two cycles."""
    defines = _dequantising_defines(gemm, gemm.operands[0].dtype)
    scaling = 0 if defines["FUSES_SCALES"] else defines["PARAMETERS"] - defines["LOADS_ZEROS"]
    arithmetic = 4 * (2 + scaling + (not defines["FOLDS_ZEROS"]))
    return 2 * (arithmetic + (1 if gemm.may_prepack else 5) + defines["PARAMETERS"] * 48 / _group(gemm))


def _parameters(gemm: GemmDescriptor, operand: str) -> int:
    """The 16-bit values that a stage holds for each column and group."""
    return len(gemm.quantisation) + bool(gemm.scales and gemm.scales.dtype != operand)


def _constants(gemm: GemmDescriptor, device: Device) -> dict[str, int]:
    # fp16_alt multiplies in bf16, so f16 leaves room for whichever needs more.
    parameters = max(_parameters(gemm, operand) for operand in (gemm.operands[0].dtype, "bf16"))
    return common.split_constants(gemm, device.sm_count) | {
        "shared_memory": device.shared_memory,
        "steps": ceil_div(gemm.k, _STEP),
        "column_bytes": _column_bytes(gemm) + 2 * parameters * _STEP // _group(gemm),
    }
