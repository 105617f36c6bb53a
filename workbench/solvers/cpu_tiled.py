"""Matmul on the CPU: kernels/cpu/matmul.c."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.core.units import round_up
from workbench.engines.device import Device
from workbench.graph.problem import Problem
from workbench.solvers import matmul
from workbench.solvers.base import Invoker, Solution, Solver
from workbench.solvers.codegen import pack_tensors, problem_source
from workbench.solvers.form import form_of
from workbench.space.knobs import Config, covering
from workbench.space.rules import Rule
from workbench.space.space import Space
from workbench.space.tiles import LoweringConfig
from workbench.space.tiling import Tiling

_BLOCKS_M = (8, 16, 32, 48, 64, 96, 128, 192, 256, 384, 512)
_BLOCKS_N = (16, 32, 64, 128, 192, 256, 384, 512, 1024)
_BLOCKS_K = (8, 16, 32, 64, 128, 256, 384, 512)
_TILES_M = (1, 2, 3, 4, 6, 8, 12, 14)
_TILES_N = (4, 8, 12, 16, 24, 32, 48, 64)

_RULES = (
    Rule("tile_m <= block_m and tile_n <= block_n", "a register tile must fit in its block"),
    Rule("tile_m * tile_n <= 4096", "a register tile holds at most 4096 sums"),
    Rule("(block_m + block_n) * block_k + block_m * block_n <= 2**26", "a thread packs at most 256 MiB"),
)


class CpuTiled(Solver):
    id = "cpu_tiled"
    engine = "cpu"
    priority = 10
    tile_families = ("portable",)

    def refusal(self, problem: Problem, device: Device) -> str | None:
        return matmul.not_a_matmul(problem)

    def space(self, problem: Problem, device: Device) -> Space:
        form, lanes = form_of(problem), device.vector_lanes
        whole_vectors = [size for size in _TILES_N if size % lanes == 0 and size <= 4 * lanes]
        knobs = [
            self.knob(
                "block_m", _BLOCKS_M, "Rows of a thread's block", choices=covering(_BLOCKS_M, form.m)[-7:]
            ),
            self.knob(
                "block_n", _BLOCKS_N, "Columns of that block", choices=covering(_BLOCKS_N, form.n)[-6:]
            ),
            self.knob(
                "tile_m", _TILES_M, "Rows of the register tile", choices=covering(_TILES_M, form.m)[-6:]
            ),
            self.knob("tile_n", _TILES_N, "Columns of that tile", choices=covering(whole_vectors, form.n)),
            self.knob("block_k", _BLOCKS_K, "The reduction step", choices=covering(_BLOCKS_K, form.k)[-5:]),
        ]
        return Space(knobs, _RULES)

    def guess(self, problem: Problem, device: Device, space: Space) -> list[Config]:
        form = form_of(problem)

        def cycles(block_m: Any, block_n: Any, tile_m: Any, tile_n: Any, block_k: Any, **_: Any) -> Any:
            rows, columns = np.minimum(block_m, form.m), np.minimum(block_n, form.n)
            vectors = tile_n / np.gcd(tile_n, device.vector_lanes)
            spills = (tile_m + 1) * vectors + 1 > device.vector_registers
            # Two multiply-adds and two loads a cycle, and a sum is busy for four.
            per_k = np.maximum(np.maximum(tile_m * vectors, tile_m + vectors) / 2, 4) * (1 + 2 * spills)
            per_k = (
                (per_k + (tile_m + vectors) / 16) * (1 + 6 / block_k) * (1 + 0.1 * (block_k * tile_n > 4096))
            )
            in_l2 = 1 + 0.05 * (rows * block_k > 65536)
            per_block = -(-rows // tile_m) * -(-columns // tile_n) * per_k * in_l2 + 0.7 * (rows + columns)
            return matmul.waves(matmul.tile_count(form, block_m, block_n), device) * per_block

        return space.cheapest(cycles, matmul.GUESSES)

    def solution(self, problem: Problem, device: Device, config: Config) -> Solution:
        knobs = self.settings(config)
        threads = min(device.units, matmul.tile_count(form_of(problem), knobs["block_m"], knobs["block_n"]))
        rows, columns = (
            round_up(knobs["block_m"], knobs["tile_m"]),
            round_up(knobs["block_n"], knobs["tile_n"]),
        )
        scratch = (rows + columns) * (round_up(knobs["block_k"], 16) + 16) + rows * (
            round_up(columns, 16) + 16
        )
        defines = self.defines(config) | {
            "THREADS": threads,
            "LANES": math.gcd(knobs["tile_n"], device.vector_lanes),
            "SCRATCH_FLOATS": scratch,
        }

        def factory(kernels: Sequence[Any]) -> Invoker:
            (kernel,) = kernels
            return Invoker(
                lambda params: [kernel.bind(pack_tensors(params), kernel.run_tasks, params.workspace)]
            )

        def in_mode(alt: int, alternate: Solution | None = None) -> Solution:
            source = problem_source("cpu/matmul.c", "matmul", problem, defines | {"FP16_ALT": alt})
            return Solution([source], factory, 4 * scratch * threads + 64, alternate)  # 64 to align it

        return in_mode(0, in_mode(1) if matmul.has_f16_operand(problem) else None)

    def from_tiling(self, problem: Problem, tiling: Tiling) -> dict[str, int]:
        return matmul.tiling_knobs(problem, tiling, "tile")

    def to_tiles(self, problem: Problem, config: Config) -> LoweringConfig:
        return matmul.three_levels(problem, self.settings(config))
