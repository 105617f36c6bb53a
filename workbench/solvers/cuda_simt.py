"""Matmul of any shape on any GPU: kernels/cuda/matmul_simt.cu."""

from typing import Any

import numpy as np

from workbench.engines.device import Device
from workbench.engines.sources import KernelSource
from workbench.graph.problem import Problem
from workbench.solvers import matmul
from workbench.solvers.base import Solution, Solver
from workbench.solvers.codegen import problem_source
from workbench.solvers.form import form_of
from workbench.space.expressions import Expression
from workbench.space.knobs import Config, covering
from workbench.space.rules import Rule
from workbench.space.space import Space
from workbench.space.tiles import LoweringConfig
from workbench.space.tiling import Tiling

_BLOCKS = (16, 32, 64, 128, 256)
_TILES = (1, 2, 4, 8, 16)
_STEPS = (4, 8, 16, 32)

_THREADS = Expression("(block_m // tile_m) * (block_n // tile_n)")
_SHARED = Expression("2 * 4 * block_k * (4 * ceil_div(block_m, 4) + 4 * ceil_div(block_n, 4) + 8)")
_RULES = (
    Rule("block_m % tile_m == 0 and block_n % tile_n == 0", "a thread's tile must divide its block"),
    Rule("tile_m * tile_n <= 256", "a thread holds at most 256 sums"),
    Rule(f"{_THREADS.text} <= 1024", "a block has at most 1024 threads"),
    Rule("block_m * block_n <= 32768", "a block's sums must leave half of the 65536 registers free"),
    Rule(f"{_SHARED.text} <= shared_memory", "two steps of A and B must fit in shared memory"),
)


class CudaSimt(Solver):
    id = "cuda_simt"
    engine = "cuda"
    priority = 10
    tile_families = ("portable", "simt")

    def refusal(self, problem: Problem, device: Device) -> str | None:
        return matmul.not_a_matmul(problem)

    def space(self, problem: Problem, device: Device) -> Space:
        form = form_of(problem)
        knobs = [
            self.knob("block_m", _BLOCKS, "Rows of a block's tile", choices=covering(_BLOCKS, form.m)),
            self.knob("block_n", _BLOCKS, "Columns of a block's tile", choices=covering(_BLOCKS, form.n)),
            self.knob("tile_m", _TILES, "Rows of a thread's tile", choices=_TILES[:4]),
            self.knob("tile_n", _TILES, "Columns of a thread's tile", choices=_TILES[1:4]),
            self.knob("block_k", _STEPS, "The reduction step", choices=covering(_STEPS[1:], form.k)),
        ]
        return Space(knobs, _RULES, {"shared_memory": device.shared_memory})

    def guess(self, problem: Problem, device: Device, space: Space) -> list[Config]:
        form = form_of(problem)

        def cycles(block_m: Any, block_n: Any, tile_m: Any, tile_n: Any, block_k: Any, **_: Any) -> Any:
            warps = -(-(block_m // tile_m * (block_n // tile_n)) // 32)
            registers = (
                tile_m * tile_n + 2 * (tile_m + tile_n) + (block_m + block_n) * block_k / warps / 32 + 16
            )
            resident = np.clip(2048 // (warps * registers), 1, 32)
            queued = matmul.waves(matmul.tile_count(form, block_m, block_n), device)
            # Per k, a warp issues its multiply-adds, its shared loads and its share of the copying.
            issue = (tile_m * tile_n + 2 * (tile_m + tile_n)) * (1 + (warps * registers > 2048))
            busy = (warps * issue + (block_m + block_n) / 4) / 4
            latency = issue + 700 / block_k
            return np.maximum(queued * busy, -(-queued // resident) * latency) + queued * busy / block_k

        return space.cheapest(cycles, matmul.GUESSES)

    def solution(self, problem: Problem, device: Device, config: Config) -> Solution:
        knobs = self.settings(config)

        def source(alt: int) -> KernelSource:
            defines = self.defines(config) | {"FP16_ALT": alt}
            return problem_source("cuda/matmul_simt.cu", "matmul_simt", problem, defines)

        return matmul.one_cuda_kernel(
            source(0),
            blocks=matmul.tile_count(form_of(problem), knobs["block_m"], knobs["block_n"]),
            threads=_THREADS.value(knobs),
            shared=_SHARED.value(knobs),
            fp16_alt=source(1) if matmul.has_f16_operand(problem) else None,
        )

    def from_tiling(self, problem: Problem, tiling: Tiling) -> dict[str, int]:
        return matmul.tiling_knobs(problem, tiling, "tile")

    def to_tiles(self, problem: Problem, config: Config) -> LoweringConfig:
        return matmul.three_levels(problem, self.settings(config))
