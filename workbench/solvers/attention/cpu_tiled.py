"""Any attention on the CPU: kernels/cpu/attention/attention.c."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.core.units import round_up
from workbench.engines.device import Device
from workbench.graph.problem import Problem
from workbench.lowering.attention import attention_of, attention_source
from workbench.solvers.attention.common import AttentionSolver, tensors_of
from workbench.solvers.base import Invoker, Solution
from workbench.space.knobs import Config, covering
from workbench.space.rules import Rule
from workbench.space.space import Space

_BLOCKS_M = (4, 8, 16, 32, 64, 128, 256)
_BLOCKS_N = (24, 48, 96, 192)  # every register tile divides them
_TILES_M = (4, 8, 16, 32, 64)
_TILES_N = (2, 3, 4, 6, 8, 12)
_GUESSES = 3

_RULES = (Rule("tile_m <= block_m", "a register tile must fit in its block"),)


class CpuAttention(AttentionSolver):
    id = "cpu_attention"
    engine = "cpu"
    priority = 10
    workspace_knobs = None

    def space(self, problem: Problem, device: Device) -> Space:
        attention, lanes = attention_of(problem), max(device.vector_lanes, _TILES_M[0])
        blocks = covering(_BLOCKS_M, attention.packed_rows)
        tiles = [size for size in covering(_TILES_M, attention.packed_rows) if size <= 4 * lanes]
        knobs = [
            self.knob("block_m", _BLOCKS_M, "Queries of a task, counting each head", choices=blocks[-3:]),
            self.knob(
                "block_n", _BLOCKS_N, "Keys of one step", choices=covering(_BLOCKS_N, attention.keys)[-3:]
            ),
            self.knob("tile_m", _TILES_M, "Queries of the register tile", choices=tiles[-2:]),
            self.knob("tile_n", _TILES_N, "Keys, or output columns, of that tile", choices=_TILES_N[1:]),
        ]
        return Space(knobs, _RULES)

    def guess(self, problem: Problem, device: Device, space: Space) -> list[Config]:
        attention = attention_of(problem)

        def cycles(block_m: Any, block_n: Any, tile_m: Any, tile_n: Any) -> Any:
            vectors = -(-tile_m // max(device.vector_lanes, 1))
            spills = (tile_n + 1) * vectors + 1 > device.vector_registers
            # A core issues two multiply-adds and two loads a cycle, and a multiply-add has a latency of four.
            per_step = np.maximum(np.maximum(tile_n * vectors, tile_n + vectors) / 2, 4) * (1 + 2 * spills)
            steps_per_key = attention.head_dim / tile_n + -(-attention.value_dim // tile_n) * (
                1 + 4 / block_n
            )
            panels = -(-np.minimum(block_m, attention.packed_rows) // tile_m)
            widening = (attention.head_dim + attention.value_dim) / 4
            tasks = attention.batch * attention.kv_heads * -(-attention.packed_rows // block_m)
            per_key = (
                panels * (steps_per_key * (per_step + (tile_n + vectors) / 16) + 12 * vectors) + widening
            )
            return -(-tasks // device.threads) * per_key * (1 + 0.05 * (block_n * tile_m > 6144))

        return space.cheapest(cycles, _GUESSES)

    def solution(self, problem: Problem, device: Device, config: Config) -> Solution:
        attention, knobs = attention_of(problem), self.settings(config)
        keys, columns = (round_up(size, knobs["tile_n"]) for size in (knobs["block_n"], attention.value_dim))
        floats = (knobs["block_m"] + keys) * (attention.head_dim + columns + 6) + keys * knobs["tile_m"]
        scratch = round_up(4 * floats, 64)
        defines = self.defines(config) | {
            "THREADS": device.threads,
            "LANES": math.gcd(knobs["tile_m"], max(device.vector_lanes, 1)),
            "SCRATCH_BYTES": scratch,
        }

        def factory(kernels: Sequence[Any]) -> Invoker:
            (kernel,) = kernels
            return Invoker(
                lambda call: [kernel.bind(tensors_of(attention, call), kernel.run_tasks, call.workspace)]
            )

        source = attention_source("cpu/attention/attention.c", "attention", attention, defines)
        return Solution([source], factory, scratch * device.threads + 64)  # the kernel aligns it to 64 bytes
