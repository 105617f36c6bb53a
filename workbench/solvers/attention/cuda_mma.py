"""Fused attention on the tensor cores of sm_80 and later: kernels/cuda/attention/attention_mma.cu."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.core.units import ceil_div
from workbench.engines.base import Function, Launch
from workbench.engines.device import Device
from workbench.graph.problem import Problem
from workbench.lowering.attention import AttentionDescriptor, attention_of, attention_source
from workbench.solvers.attention.common import tensors_of
from workbench.solvers.attention.mma_common import (
    TILE_BYTES,
    MmaAttentionSolver,
    blocks_that_fit,
    constants_of,
    instruction_defines,
    keys_of_tile,
)
from workbench.solvers.base import InvokeParams, Invoker, Solution
from workbench.space.expressions import Expression
from workbench.space.knobs import Config, covering
from workbench.space.rules import Rule
from workbench.space.space import Space

_BLOCKS_M = (64, 128, 256)
_BLOCKS_N = (32, 48, 64, 80, 96, 112, 128)
_GUESSES = 12

_THREADS = Expression("32 * block_m // warp_m")
_SHARED = Expression(f"max({TILE_BYTES.text}, 16 * block_m // warp_m * (value_columns * out_itemsize + 16))")
_FRAGMENT_REGISTERS = Expression(
    "warp_m * (value_columns + block_n + q_in_registers * head_columns // 2) // 32"
)
_RULES = (
    Rule("warp_m % 16 == 0 and block_n % 16 == 0", "a warp's tile is made of 16 by 16 fragments"),
    Rule("block_m % warp_m == 0", "a warp's rows must divide its block's"),
    Rule(f"128 <= {_THREADS.text} <= 256", "a block has 4 or 8 warps, one or two for each tensor core"),
    Rule(f"{_FRAGMENT_REGISTERS.text} <= 208", "the scores and the output must fit in a thread's registers"),
    Rule(f"{_SHARED.text} <= shared_memory", "Q and the stages of K and V must fit in shared memory"),
)


class CudaAttentionMma(MmaAttentionSolver):
    id = "cuda_attention_mma"
    priority = 20

    def space(self, problem: Problem, device: Device) -> Space:
        attention = attention_of(problem)
        constants = constants_of(attention, device)
        knobs = [
            self.knob(
                "block_m",
                _BLOCKS_M,
                "Queries of a block, counting each head",
                choices=covering(_BLOCKS_M, constants["rows"]),
            ),
            self.knob("block_n", _BLOCKS_N, "Keys of a step", choices=covering(_BLOCKS_N, attention.keys)),
            self.knob("warp_m", (16, 32), "Rows of a warp's tile"),
            self.knob("stages", (1, 2, 3), "Tiles of K, and of V, in shared memory"),
            self.knob("q_in_registers", (0, 1), "1: Q is read from shared memory only once"),
        ]
        return Space(knobs, _RULES, constants)

    def guess(self, problem: Problem, device: Device, space: Space) -> list[Config]:
        return space.cheapest(lambda **knobs: _cycles(attention_of(problem), device, knobs), _GUESSES)

    def solution(self, problem: Problem, device: Device, config: Config) -> Solution:
        attention = attention_of(problem)
        values = self.settings(config) | constants_of(attention, device)
        threads, shared = _THREADS.value(values), _SHARED.value(values)
        defines = self.defines(config) | instruction_defines(attention)
        defines |= {"WARP_N": values["block_n"], "SPLIT": 1, "SHARED_BYTES": shared, "IS_MEMORY_BOUND": 0}
        defines |= {
            "RESIDENT": int(_resident(threads, _FRAGMENT_REGISTERS.value(values), shared, device)),
            "SECTION_HEADS": _section_heads(attention, device),
        }
        blocks = values["matrices"] * ceil_div(values["rows"], values["block_m"])
        geometry: dict[str, Any] = {"grid": (blocks,), "block": (threads,), "shared": shared}

        def factory(kernels: Sequence[Function]) -> Invoker:
            def launches(params: InvokeParams) -> list[Launch]:
                launching = {"stream": params.stream, "dependent_launch": params.dependent_launch}
                return [kernels[0].bind(tensors_of(attention, params), **geometry, **launching)]

            return Invoker(launches)

        source = attention_source("cuda/attention/attention_mma.cu", "attention_mma", attention, defines)
        return Solution([source], factory)


def _resident(threads: Any, fragment_registers: Any, shared: Any, device: Device) -> Any:
    """How many blocks an SM holds. Addresses and the softmax need registers besides the fragments."""
    by_registers = 65536 // (threads * (fragment_registers + 48))
    return np.clip(np.minimum(by_registers, blocks_that_fit(shared, device)), 1, 1024 // threads)


def _cycles(attention: AttentionDescriptor, device: Device, knobs: dict[str, Any]) -> np.ndarray:
    """A rough cost model. Each knob has a value for each config."""
    values = knobs | constants_of(attention, device)
    block_m, block_n, warp_m = knobs["block_m"], knobs["block_n"], knobs["warp_m"]
    threads, registers, shared = (
        each.evaluate(values).values for each in (_THREADS, _FRAGMENT_REGISTERS, _SHARED)
    )
    resident = _resident(threads, registers, shared, device)
    queued = ceil_div(values["matrices"] * ceil_div(values["rows"], block_m), device.sm_count)
    steps = ceil_div(keys_of_tile(attention), block_n)
    idle = 0.3 / np.minimum(resident, queued) + 4 / warp_m + 8 / block_m + 0.03 * (knobs["stages"] != 2)
    idle += 0.2 * (registers > 200) + 0.03 * (block_n > 112) - 0.02 * knobs["q_in_registers"]
    return queued * block_m * (steps * (block_n + 8) + 64) * (1 + idle)


def _section_heads(attention: AttentionDescriptor, device: Device) -> int:
    """How many KV heads run side by side, longest tiles first. Tiles of one length need no such order."""
    if attention.mask.right is None:
        return 1
    heads = attention.batch * attention.kv_heads
    head_bytes = attention.keys * (attention.head_dim + attention.value_dim) * attention.k.itemsize
    sections = ceil_div(heads, max(device.l2_bytes // 2 // head_bytes, 1))
    return ceil_div(heads, sections)
