"""Attention for one or a few queries, with split keys: kernels/cuda/attention/attention_decode.cu."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.core.units import ceil_div
from workbench.engines.base import Function, Launch
from workbench.engines.device import Device
from workbench.engines.sources import KernelSource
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
from workbench.solvers.passes import shared_for_one_block_each
from workbench.space.expressions import Expression
from workbench.space.knobs import Config, covering
from workbench.space.rules import Rule
from workbench.space.space import Space

_BLOCKS_M = (16, 32, 64, 128)
_BLOCKS_N = (16, 32, 64, 128)
_SPLITS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 32, 48, 64, 96, 128, 256)
_FEW_QUERIES = 32
_GUESSES = 12
_MERGE_THREADS = 128
_PREFETCHED_BYTES = 64 << 10  # for each SM, while the previous kernel of a plan still runs

_THREADS = Expression("32 * (block_m // 16) * (block_n // warp_n)")
_PARTIAL_ROW_BYTES = Expression("(4 * value_columns + 32)")  # a row of the output, with its shift and sum
_WARPS_ROWS = "block_n // warp_n * min(block_m, rows)"
_INBOX_ROWS = "cluster * ((min(block_m, rows) + split - 1) // split) * split"
_SHARED = Expression(
    f"max({TILE_BYTES.text}, {_WARPS_ROWS} * {_PARTIAL_ROW_BYTES.text})"
    f" + {_INBOX_ROWS} * {_PARTIAL_ROW_BYTES.text}"
)
_RULES = (
    Rule("block_m % 16 == 0 and warp_n % 16 == 0", "a warp's tile is made of 16 by 16 fragments"),
    Rule("block_n % warp_n == 0", "a warp's keys must divide its block's"),
    Rule(f"{_THREADS.text} <= 256", "a block has at most 8 warps"),
    Rule(f"{_SHARED.text} <= shared_memory", "Q and the stages of K and V must fit in shared memory"),
    Rule("not cluster or capability >= 90", "clusters need sm_90 or later"),
    Rule("not cluster or 2 <= split <= 8", "a cluster has from 2 to 8 blocks"),
)


class CudaAttentionDecode(MmaAttentionSolver):
    id = "cuda_attention_decode"
    priority = 40
    workspace_knobs = ("split", "cluster")

    def refusal(self, problem: Problem, device: Device) -> str | None:
        if reason := super().refusal(problem, device):
            return reason
        attention = attention_of(problem)
        if attention.queries > _FEW_QUERIES and _tiles(attention, 64) > device.sm_count:
            return f"it is for at most {_FEW_QUERIES} queries, or for too few rows to fill the GPU"
        return None

    def priority_for(self, problem: Problem, device: Device) -> float:
        """With many queries, it leads only where split keys put idle SMs to work."""
        attention = attention_of(problem)
        gains_by_splitting = 4 * _tiles(attention, 64) <= device.sm_count and keys_of_tile(attention) >= 2048
        return self.priority if attention.queries <= _FEW_QUERIES or gains_by_splitting else 15

    def space(self, problem: Problem, device: Device) -> Space:
        attention = attention_of(problem)
        rows, keys = covering(_BLOCKS_M, attention.packed_rows)[-2:], keys_of_tile(attention)
        most_splits = min(keys // 64, 8 * device.sm_count // _tiles(attention, rows[-1]))
        splits = covering(_SPLITS, most_splits)
        knobs = [
            self.knob("block_m", _BLOCKS_M, "Queries of a block, counting each head", choices=rows),
            self.knob("block_n", _BLOCKS_N, "Keys of a step", choices=covering(_BLOCKS_N, keys)),
            self.knob("warp_n", (16, 32, 64), "Keys of a step that one warp takes"),
            self.knob("stages", (2, 3, 4, 6), "Tiles of K, and of V, in shared memory"),
            self.knob("split", _SPLITS, "Blocks that share a row's keys", choices=splits),
            self.knob("cluster", (0, 1), "1: those blocks merge in a cluster; 0: a second kernel merges"),
        ]
        return Space(knobs, _RULES, constants_of(attention, device))

    def guess(self, problem: Problem, device: Device, space: Space) -> list[Config]:
        return space.cheapest(lambda **knobs: _time_us(attention_of(problem), device, knobs), _GUESSES)

    def workspace_size(self, problem: Problem, device: Device, config: Config) -> int:
        attention, knobs = attention_of(problem), self.settings(config)
        has_second_kernel = knobs["split"] > 1 and not knobs["cluster"]
        return (
            has_second_kernel
            * knobs["split"]
            * _all_rows(attention)
            * _PARTIAL_ROW_BYTES.value(constants_of(attention, device))
        )

    def solution(self, problem: Problem, device: Device, config: Config) -> Solution:
        attention = attention_of(problem)
        values = self.settings(config) | constants_of(attention, device)
        split, shared = values["split"], _SHARED.value(values)
        lanes = min(1 << (ceil_div(split, 4) - 1).bit_length(), 16)
        merging = {"SPLIT": split, "PARTIAL_ROW_BYTES": _PARTIAL_ROW_BYTES.value(values)}
        defines = self.defines(config) | instruction_defines(attention) | merging
        defines |= {"WARP_M": 16, "SHARED_BYTES": shared, "IS_MEMORY_BOUND": 1}
        defines["Q_IN_REGISTERS"] = int(values["head_columns"] + values["value_columns"] <= 320)
        sources = [_source("attention_decode", attention, defines)]
        blocks = _tiles(attention, values["block_m"]) * split
        geometry: dict[str, Any] = {"grid": (blocks,), "block": (_THREADS.value(values),), "shared": shared}
        cluster = split if values["cluster"] else 1
        apart = geometry | {"shared": shared_for_one_block_each(shared, blocks, cluster, device)}
        if workspace_size := self.workspace_size(problem, device, config):
            sources.append(
                _source(
                    "attention_merge", attention, merging | {"THREADS": _MERGE_THREADS, "MERGE_LANES": lanes}
                )
            )
        merge_blocks = ceil_div(_all_rows(attention) * attention.value_dim // 4 * lanes, _MERGE_THREADS)
        merge_geometry: dict[str, Any] = {
            "grid": (merge_blocks,),
            "block": (_MERGE_THREADS,),
            "dependent_launch": True,
        }
        running = min(blocks, blocks_that_fit(shared, device) * device.sm_count)
        prefetched_keys = (
            _PREFETCHED_BYTES * device.sm_count // (running * _key_bytes(attention))
            if device.capability >= 90
            else 0
        )

        def factory(kernels: Sequence[Function]) -> Invoker:
            attend, *merges = kernels

            def launches(call: InvokeParams) -> list[Launch]:
                arguments, stream = (tensors_of(attention, call), call.workspace), call.stream
                is_early = call.dependent_launch
                first = attend.bind(
                    *arguments,
                    is_early * prefetched_keys,
                    stream=stream,
                    dependent_launch=is_early,
                    **(apart if is_early else geometry),
                )
                return [first, *(each.bind(*arguments, stream=stream, **merge_geometry) for each in merges)]

            return Invoker(launches)

        return Solution(sources, factory, workspace_size)


def _source(name: str, attention: AttentionDescriptor, defines: dict[str, Any]) -> KernelSource:
    return attention_source(f"cuda/attention/{name}.cu", name, attention, defines)


def _tiles(attention: AttentionDescriptor, block_m: Any) -> Any:
    return attention.batch * attention.kv_heads * ceil_div(attention.packed_rows, block_m)


def _key_bytes(attention: AttentionDescriptor) -> int:
    return attention.k.itemsize * (attention.head_dim + attention.value_dim)


def _all_rows(attention: AttentionDescriptor) -> int:
    return attention.batch * attention.heads * attention.queries


def _time_us(attention: AttentionDescriptor, device: Device, knobs: dict[str, Any]) -> np.ndarray:
    """A rough cost model, whose factors come from an H200. Each knob has a value for each config."""
    values, key_bytes = knobs | constants_of(attention, device), _key_bytes(attention)
    block_m, block_n, warp_n, split = (knobs[name] for name in ("block_m", "block_n", "warp_n", "split"))
    threads: Any = _THREADS.evaluate(values).values
    shared = _SHARED.evaluate(values).values
    keys, blocks = ceil_div(keys_of_tile(attention), split), _tiles(attention, block_m) * split
    steps, step_bytes = ceil_div(keys, block_n), block_n * key_bytes
    ahead = np.minimum(knobs["stages"] - 1, steps)

    # A cluster must fit in one GPC, so wide ones leave some SMs unused.
    sms_in_clusters = np.maximum(device.sm_count * 7 // 8 // split * split, 1)
    sms: Any = np.where(knobs["cluster"] * split > 2, sms_in_clusters, device.sm_count)
    by_registers = ceil_div(384 if attention.value_dim <= 128 else 256, threads)
    slots = sms * np.minimum(blocks_that_fit(shared, device), by_registers)

    # A step is bound by one warp's instructions, by its SM's loads or products, or by DRAM's latency.
    warp_step_us = 0.15 + warp_n * key_bytes / 8e4 + step_bytes / threads / 2560
    sm_step_us = step_bytes * np.maximum(1 / 85e3, block_m * (1 + 24 / warp_n) / 4e6)
    merged_rows = np.minimum(block_m, values["rows"]) * (block_n / warp_n + 2 * (split > 1))
    finish_us = 1.5 + warp_step_us + merged_rows * attention.value_dim / threads / 128

    def wave_us(running: Any) -> np.ndarray:
        sharing = ceil_div(running, sms)
        stepping_us = steps * np.maximum.reduce([warp_step_us, sharing * sm_step_us, 0.7 / ahead])
        reading_us = running * keys * key_bytes / 4.5e6
        # Over 64 KiB in flight for each SM only lengthens the queues, and a single tile leaves gaps in them.
        queue_us = 0.5 * np.maximum(running * ahead * step_bytes / device.sm_count / 65536 - 1, 0)
        gaps_us = 0.05 * (steps - 1) * (sharing * ahead == 1)
        return (reading_us**6 + stepping_us**6) ** (1 / 6) + queue_us + gaps_us + finish_us

    full_waves, rest = np.divmod(blocks, slots)
    merge_us = np.where(knobs["cluster"], 0.4, 1.6) + split * _all_rows(attention) * attention.value_dim / 3e5
    return full_waves * wave_us(slots) + (rest > 0) * wave_us(rest) + (split > 1) * merge_us
