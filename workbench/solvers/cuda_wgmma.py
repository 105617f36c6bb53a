"""Matmul on Hopper's tensor cores: kernels/cuda/matmul_wgmma.cu."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.core.errors import Error
from workbench.core.units import round_up
from workbench.engines.base import Function, Launch
from workbench.engines.cuda.tensor_map import TensorMap
from workbench.engines.device import Device
from workbench.graph.problem import Problem
from workbench.solvers import matmul
from workbench.solvers.base import InvokeParams, Invoker, Solution, Solver
from workbench.solvers.codegen import pack_tensors, problem_source
from workbench.solvers.form import Access, Form, form_of
from workbench.solvers.fp16_alt import through_bf16_copies
from workbench.space.expressions import Expression
from workbench.space.knobs import Config, covering
from workbench.space.rules import Rule
from workbench.space.space import Space
from workbench.space.tiles import LoweringConfig
from workbench.space.tiling import Tiling

_BLOCK_K = 64
_BLOCKS_M = (64, 128, 256)
_BLOCKS_N = tuple(range(16, 257, 16))
_STAGES = tuple(range(2, 13))

_CONSUMERS = Expression("min(block_m // 64, 2)")
_STORE_COLUMNS = Expression("stores_by_tma * (64 if block_n % 64 == 0 else 32 if block_n % 32 == 0 else 16)")
_SHARED = Expression(
    f"stages * (128 * (block_m + block_n) + 16) + 256 * {_CONSUMERS.text} * {_STORE_COLUMNS.text}"
)
_RULES = (
    Rule("block_m in (64, 128, 256)", "one or two warpgroups take one or two strips of 64 rows"),
    Rule("block_n % 16 == 0 and block_n <= 256", "the instruction is up to 256 wide, in steps of 16"),
    Rule("b_k_major or block_n % 64 == 0", "a B that is contiguous along N is loaded 64 columns at a time"),
    Rule("block_m <= 128 or block_n <= 192", "a thread holds at most 192 sums"),
    Rule(
        "cluster_m in (1, 2) and group_m >= 1", "a cluster is one or two blocks, and a group one row or more"
    ),
    Rule("stages >= 2", "one stage is filled while another is read"),
    Rule(f"{_SHARED.text} <= shared_memory", "the stages and the store buffers must fit in shared memory"),
)


class CudaWgmma(Solver):
    id = "cuda_wgmma"
    engine = "cuda"
    priority = 30
    tile_families = ("wgmma",)

    def refusal(self, problem: Problem, device: Device) -> str | None:
        if device.capability != 90:
            return "it needs Hopper (sm_90)"
        if reason := matmul.tensor_core_refusal(problem):
            return reason
        form = form_of(problem)
        return "TMA's coordinates are 32-bit" if max(form.batch, form.m, form.n, form.k) > 2**30 else None

    def space(self, problem: Problem, device: Device) -> Space:
        form = form_of(problem)
        step = 16 if form.operands[1].k == 1 else 64
        widths = covering([n for n in _BLOCKS_N if n % step == 0], form.n)
        has_rows = form.m > 64
        knobs = [
            self.knob("block_m", _BLOCKS_M, "Rows of a block's tile", choices=covering(_BLOCKS_M, form.m)),
            self.knob("block_n", _BLOCKS_N, "Columns of a block's tile", choices=widths),
            self.knob("stages", _STAGES, "Steps of 64 in flight", choices=(3, 4, 5, 6, 8, 12)),
            self.knob("cluster_m", (1, 2), "Blocks that share a tile of B", choices=(1, 2)[: 1 + has_rows]),
            self.knob(
                "group_m",
                (1, 2, 4, 8, 16, 32),
                "Rows of tiles visited before moving right",
                choices=(2, 8, 16) if form.m > 512 else (8,),
            ),
        ]
        return Space(knobs, _RULES, _constants(form, device))

    def guess(self, problem: Problem, device: Device, space: Space) -> list[Config]:
        form = form_of(problem)

        def cycles(block_m: Any, block_n: Any, stages: Any, cluster_m: Any, group_m: Any, **_: Any) -> Any:
            tiles = matmul.tile_count(form, block_m * cluster_m, block_n) * cluster_m
            # Per step: the tensor cores or their shared-memory reads, the copies from L2, and their latency.
            multiply = block_m / 64 * np.maximum(2 * block_n, 64 + block_n) * (1 + 0.15 * (block_m == 64))
            copy = (np.minimum(block_m, form.m) + block_n / cluster_m) * 128 / 48
            step = np.maximum(np.maximum(multiply, copy), 1600 / (stages - 1)) + copy / 16 + 8 * cluster_m
            per_tile = math.ceil(form.k / _BLOCK_K) * step + block_m * block_n / 16 + 300
            tie_break = 1 + 0.001 * np.abs(np.log2(group_m / 16)) + 0.01 / stages
            return (matmul.waves(tiles, device) * per_tile + 800 * cluster_m) * tie_break

        return space.cheapest(cycles, matmul.GUESSES)

    def solution(self, problem: Problem, device: Device, config: Config) -> Solution:
        solution = self._normal_mode(problem, device, config)
        if not matmul.has_f16_operand(problem):
            return solution
        # wgmma reads its operands straight from shared memory, so there is no place to round them.
        alternate = through_bf16_copies(problem, device, lambda p: self._normal_mode(p, device, config))
        return replace(solution, fp16_alt=alternate)

    def from_tiling(self, problem: Problem, tiling: Tiling) -> dict[str, int]:
        knobs = matmul.tiling_knobs(problem, tiling, "warp")
        if knobs.pop("block_k") != _BLOCK_K:
            raise Error(f"Tile {tiling.labels[2]}: wgmma's step is {_BLOCK_K} of K, not {tiling.step}.")
        share = _warpgroup_tile(knobs)
        if (knobs.pop("warp_m", share[0]), knobs.pop("warp_n", share[1])) != share:
            raise Error(f"Tile {tiling.labels[1]}: a warpgroup takes {share[0]} by {share[1]} of this block.")
        return knobs

    def to_tiles(self, problem: Problem, config: Config) -> LoweringConfig:
        knobs = self.settings(config)
        extras = {name: knobs[name] for name in ("stages", "cluster_m", "group_m")}
        block = (knobs["block_m"], knobs["block_n"], _BLOCK_K)
        return matmul.tensor_core_levels(problem, "WGMMA", block, _warpgroup_tile(knobs), **extras)

    def _normal_mode(self, problem: Problem, device: Device, config: Config) -> Solution:
        form = form_of(problem)
        (a, b), knobs = form.operands, self.settings(config) | _constants(form, device)
        block_m, block_n, cluster = knobs["block_m"], knobs["block_n"], knobs["cluster_m"]
        consumers, store_columns = _CONSUMERS.value(knobs), _STORE_COLUMNS.value(knobs)
        defines = self.defines(config) | {
            "OPERAND_TYPE": a.dtype,
            "CONSUMERS": consumers,
            "STORE_COLUMNS": store_columns,
            **{
                f"{name}_BATCH_UNIT": _batch_unit(t) or 1
                for name, t in (("A", a), ("B", b), ("OUT", form.out))
            },
        }
        map_a, map_b = _operand_map(form, a, "m", block_m, 1), _operand_map(form, b, "n", block_n, cluster)
        map_out = _tensor_map(form, form.out, "n", "m", (store_columns, 16))
        clusters = min(matmul.tile_count(form, block_m * cluster, block_n), device.units // cluster)
        geometry = {
            "grid": (clusters * cluster,),
            "block": (128 * (consumers + 1),),
            "shared": _SHARED.value(knobs),
        }

        def factory(kernels: Sequence[Function]) -> Invoker:
            def launches(params: InvokeParams) -> list[Launch]:
                pointer_a, pointer_b = form.oriented((params.inputs[0], params.inputs[1]))
                maps = [map_a.encode(pointer_a), map_b.encode(pointer_b)]
                maps.append(map_out.encode(params.outputs[0]) if store_columns else bytes(128))
                return [kernels[0].bind(*maps, pack_tensors(params), stream=params.stream, **geometry)]

            return Invoker(launches)

        return Solution([problem_source("cuda/matmul_wgmma.cu", "matmul_wgmma", problem, defines)], factory)


def _constants(form: Form, device: Device) -> dict[str, int]:
    out = form.out
    return {
        "shared_memory": device.shared_memory,
        "b_k_major": form.operands[1].k == 1,
        "stores_by_tma": out.dtype != "f32" and out.n == 1 and form.n % 8 == 0 and out.alignment("n") == 8,
    }


def _warpgroup_tile(knobs: dict[str, int]) -> tuple[int, int]:
    return knobs["block_m"] // max(_CONSUMERS.value(knobs), 1), knobs["block_n"]


def _batch_unit(tensor: Access) -> int:
    """Any number of batch axes is one axis to TMA, stepping by what their strides have in common."""
    return math.gcd(*tensor.batch)


def _operand_map(form: Form, operand: Access, row_axis: str, rows: int, sharers: int) -> TensorMap:
    if operand.k == 1:
        return _tensor_map(form, operand, "k", row_axis, (_BLOCK_K, rows // sharers))
    return _tensor_map(form, operand, row_axis, "k", (64, _BLOCK_K // sharers))


def _tensor_map(form: Form, tensor: Access, inner: str, outer: str, box: tuple[int, int]) -> TensorMap:
    length, lines, unit = getattr(form, inner), getattr(form, outer), _batch_unit(tensor)
    last_batch = sum((size - 1) * stride for size, stride in zip(form.batch_sizes, tensor.batch, strict=True))
    # An axis of one element has no stride of its own, but the driver wants a legal one.
    pitch = getattr(tensor, outer) or round_up(length, 8)
    return TensorMap(
        (length, lines, last_batch // (unit or 1) + 1), (pitch, unit or pitch * lines), (*box, 1)
    )
