"""Matmul on the tensor cores of sm_80 and later: kernels/cuda/matmul_mma.cu."""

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
_WARP_TILES = (16, 32, 64)
_STEPS = (16, 32, 64, 128)

_THREADS = Expression("32 * (block_m // warp_m) * (block_n // warp_n)")
# Each line of a slice has 8 elements of padding.
_SHARED = Expression(
    "2 * stages * ((block_m + block_n) * block_k"
    " + 8 * (block_m if a_k_major else block_k) + 8 * (block_n if b_k_major else block_k))"
)
_RULES = (
    Rule("block_m % 16 == 0 and block_n % 16 == 0", "a block's tile is made of 16 by 16 fragments"),
    Rule("block_k % 16 == 0", "the instruction takes 16 of K"),
    Rule("warp_m % 16 == 0 and warp_n % 16 == 0", "a warp's tile is made of 16 by 16 fragments"),
    Rule("block_m % warp_m == 0 and block_n % warp_n == 0", "a warp's tile must divide its block"),
    Rule("warp_m * warp_n <= 8192", "a thread holds at most 256 sums"),
    Rule(f"{_THREADS.text} <= 512", "a block has at most 16 warps"),
    Rule("block_m * block_n <= 32768", "a block's sums must leave half of the 65536 registers free"),
    Rule("stages >= 2", "one stage is filled while another is read"),
    Rule(f"{_SHARED.text} <= shared_memory", "the stages must fit in shared memory"),
)


class CudaMma(Solver):
    id = "cuda_mma"
    engine = "cuda"
    priority = 20
    tile_families = ("mma",)

    def refusal(self, problem: Problem, device: Device) -> str | None:
        return "it needs sm_80 or later" if device.capability < 80 else matmul.tensor_core_refusal(problem)

    def space(self, problem: Problem, device: Device) -> Space:
        form = form_of(problem)
        knobs = [
            self.knob("block_m", _BLOCKS, "Rows of a block's tile", choices=covering(_BLOCKS, form.m)[-4:]),
            self.knob(
                "block_n", _BLOCKS, "Columns of a block's tile", choices=covering(_BLOCKS, form.n)[-4:]
            ),
            self.knob("warp_m", _WARP_TILES, "Rows of a warp's tile"),
            self.knob("warp_n", _WARP_TILES, "Columns of a warp's tile"),
            self.knob("block_k", _STEPS, "The reduction step", choices=covering(_STEPS, form.k)[-3:]),
            self.knob("stages", (2, 3, 4, 6), "Steps in flight"),
        ]
        return Space(knobs, _RULES, _constants(problem, device))

    def guess(self, problem: Problem, device: Device, space: Space) -> list[Config]:
        form = form_of(problem)

        def cycles(
            block_m: Any, block_n: Any, warp_m: Any, warp_n: Any, block_k: Any, stages: Any, **_: Any
        ) -> Any:
            warps = block_m // warp_m * (block_n // warp_n)
            by_registers = 2048 // (warps * (warp_m * warp_n / 32 + 64))
            by_memory = device.shared_memory // (2 * stages * (block_m + block_n) * (block_k + 8))
            resident = np.clip(np.minimum(by_registers, by_memory), 1, 16)
            queued = matmul.waves(matmul.tile_count(form, block_m, block_n), device)
            # Per k: the tensor cores, ldmatrix's reads of shared memory, and the copies from L2.
            busy = block_m * block_n / 2048 + warps * (warp_m + warp_n) / 128 + (block_m + block_n) / 32
            latency = warp_m * warp_n / 256 + (60 + 900 / (stages - 1)) / block_k
            return np.maximum(queued * busy, -(-queued // resident) * latency) * (1 + 4 / block_k)

        return space.cheapest(cycles, matmul.GUESSES)

    def solution(self, problem: Problem, device: Device, config: Config) -> Solution:
        knobs = self.settings(config)

        def source(alt: int) -> KernelSource:
            defines = self.defines(config) | {"FP16_ALT": alt}
            return problem_source("cuda/matmul_mma.cu", "matmul_mma", problem, defines)

        return matmul.one_cuda_kernel(
            source(0),
            blocks=matmul.tile_count(form_of(problem), knobs["block_m"], knobs["block_n"]),
            threads=_THREADS.value(knobs),
            shared=_SHARED.value(knobs | _constants(problem, device)),
            fp16_alt=source(1) if matmul.has_f16_operand(problem) else None,
        )

    def from_tiling(self, problem: Problem, tiling: Tiling) -> dict[str, int]:
        return matmul.tiling_knobs(problem, tiling, "warp")

    def to_tiles(self, problem: Problem, config: Config) -> LoweringConfig:
        knobs = self.settings(config)
        block, warp = (
            (knobs["block_m"], knobs["block_n"], knobs["block_k"]),
            (knobs["warp_m"], knobs["warp_n"]),
        )
        return matmul.tensor_core_levels(problem, "MMA_SYNC", block, warp, stages=knobs["stages"])


def _constants(problem: Problem, device: Device) -> dict[str, int]:
    a, b = form_of(problem).operands
    return {"shared_memory": device.shared_memory, "a_k_major": a.k == 1, "b_k_major": b.k == 1}
