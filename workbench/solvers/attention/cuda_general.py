"""Any attention on any GPU, in f32 arithmetic: kernels/cuda/attention/attention_general.cu."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.core.units import ceil_div, round_up
from workbench.engines.base import Function, Launch
from workbench.engines.device import Device
from workbench.graph.problem import Problem
from workbench.lowering.attention import AttentionDescriptor, attention_of, attention_source
from workbench.solvers.attention.common import AttentionSolver, tensor_core_refusal, tensors_of
from workbench.solvers.base import InvokeParams, Invoker, Solution
from workbench.space.expressions import Expression
from workbench.space.knobs import Config, covering
from workbench.space.rules import Rule
from workbench.space.space import Space

_BLOCKS_M = (8, 16, 32, 64, 128)
_BLOCKS_N = (16, 32, 64, 128)
_GUESSES = 3
_SLOW_FLOPS = 1e12  # a trial takes seconds from here on, so a sweep that has tensor cores makes only one

_SHARED = Expression("4 * (block_m * (qk_pitch + block_n + 4) + block_n * kv_pitch)")
_RULES = (
    Rule("16 * block_m >= threads", "each 16 threads need a row"),
    Rule(
        "16 * block_m <= 8 * threads and block_m * (block_n + value_columns) <= 96 * threads",
        "a thread holds at most 8 rows, and 96 scores and sums",
    ),
    Rule(
        f"{_SHARED.text} <= shared_memory", "Q, the weights, and a tile of K or V must fit in shared memory"
    ),
)


class CudaAttentionGeneral(AttentionSolver):
    id = "cuda_attention_general"
    engine = "cuda"
    priority = 1

    def space(self, problem: Problem, device: Device) -> Space:
        attention = attention_of(problem)
        rows, keys = covering(_BLOCKS_M, attention.packed_rows), covering(_BLOCKS_N, attention.keys)
        knobs = [
            self.knob("block_m", _BLOCKS_M, "Queries of a block, counting each head", choices=rows[-3:]),
            self.knob("block_n", _BLOCKS_N, "Keys of one step", choices=keys[-3:]),
            self.knob("threads", (128, 256), "Threads of a block"),
        ]
        space = Space(knobs, _RULES, _constants(attention) | {"shared_memory": device.shared_memory})
        is_outclassed = device.capability >= 80 and not tensor_core_refusal(attention)
        if is_outclassed and problem.flops > _SLOW_FLOPS:
            return space.with_choices({id: [v] for id, v in self.guess(problem, device, space)[0].items()})
        return space

    def guess(self, problem: Problem, device: Device, space: Space) -> list[Config]:
        attention = attention_of(problem)
        constants = _constants(attention)

        def cycles(block_m: Any, block_n: Any, threads: Any) -> Any:
            tile_m, tile_n, columns = 16 * block_m / threads, block_n / 16, constants["value_columns"] / 16
            # Per step, a warp issues both products, their shared loads, the softmax and its share of copies.
            products = attention.head_dim * (tile_m * tile_n + tile_m + tile_n)
            products += block_n * (tile_m * columns + tile_m + columns)
            issue = products + tile_m * (40 + 12 * tile_n) + 12 * block_n * constants["kv_pitch"] / threads
            shared = 4 * (block_m * (constants["qk_pitch"] + block_n) + block_n * constants["kv_pitch"])
            queued = -(-_blocks(attention, block_m) // device.sm_count)
            resident = np.clip(np.minimum(device.shared_memory // shared, 512 // threads), 1, queued)
            busy = queued * issue * threads / 128
            return -(-attention.keys // block_n) * (busy + queued / resident * (issue + 2000))

        return space.cheapest(cycles, _GUESSES)

    def solution(self, problem: Problem, device: Device, config: Config) -> Solution:
        attention, knobs = attention_of(problem), self.settings(config)
        shared = _SHARED.value(knobs | _constants(attention))
        defines = self.defines(config) | {"SHARED_BYTES": shared}
        source = attention_source(
            "cuda/attention/attention_general.cu", "attention_general", attention, defines
        )
        grid, block = (_blocks(attention, knobs["block_m"]),), (knobs["threads"],)
        geometry: dict[str, Any] = {"grid": grid, "block": block, "shared": shared}

        def factory(kernels: Sequence[Function]) -> Invoker:
            def launches(call: InvokeParams) -> list[Launch]:
                options = {"stream": call.stream, "dependent_launch": call.dependent_launch, **geometry}
                return [kernels[0].bind(tensors_of(attention, call), **options)]

            return Invoker(launches)

        return Solution([source], factory)


def _blocks(attention: AttentionDescriptor, block_m: Any) -> Any:
    return attention.batch * attention.kv_heads * ceil_div(attention.packed_rows, block_m)


def _constants(attention: AttentionDescriptor) -> dict[str, int]:
    """The kernel's padded row lengths, in floats."""
    qk_pitch = round_up(attention.head_dim, 8) + 4
    columns = round_up(attention.value_dim, covering((16, 32, 64), attention.value_dim)[-1])
    return {"qk_pitch": qk_pitch, "value_columns": columns, "kv_pitch": max(qk_pitch, columns)}
