"""The cost model of `cuda_mma`, in cycles. Its constants were fitted to timings of an H200."""

from typing import Any

import numpy as np

from workbench.core.units import ceil_div
from workbench.engines.device import Device
from workbench.lowering.descriptor import GemmDescriptor
from workbench.solvers.gemm import common, mma_layout
from workbench.solvers.gemm.mma_layout import (
    DOUBLE_BUFFERS,
    FRAGMENT_REGISTERS,
    MOST_REGISTERS,
    REGISTERS,
    SHARED,
    THREADS,
)
from workbench.space.expressions import Expression

# By compute capability: an SM's 16-bit multiply-adds in a cycle of mma.sync, and the warps that it holds.
_SMS = {75: (512, 32), 80: (1024, 64), 87: (1024, 48), 90: (1300, 64), 100: (1300, 64), 103: (1300, 64)}
_OTHER_SMS = (512, 48)
_RESERVED_SHARED = 1024  # for each block, from sm_80

_SHARED_BYTES_PER_CYCLE = 117
_L2_BYTES_PER_CYCLE = 64
_LINE = 1.2  # for a request to L2, however short, which tells against a small `block_k`
_STORED_BYTES_PER_CYCLE = 25
_STORE_OVERHEAD = 8  # in columns, which tells against a narrow `warp_n`
_GATHER = 6.8  # to find the addresses of a warp's copy from an image
_GATHER_ALONG_K = 10
_STEP = 11
_BARRIER = 80
_FRAGMENT_LATENCY = 28
_MEMORY_LATENCY = 700
_BLOCK_LATENCY = 500  # to start a block and fill its pipeline
_UNFILLED = 0.4  # the share of a block's idle time that the others on its SM do not fill
_OVERLAP = 5.5


def cycles(gemm: GemmDescriptor, device: Device, knobs: dict[str, Any]) -> Any:
    """Each knob is an array, with one value for each config."""
    block_m, block_n, warp_m, warp_n, block_k, stages, split_k = (
        knobs[name] for name in ("block_m", "block_n", "warp_m", "warp_n", "block_k", "stages", "split_k")
    )
    values = knobs | mma_layout.constants(gemm, device)
    rate, most_warps = _SMS.get(device.capability, _OTHER_SMS)
    warps = _of(THREADS, values) // 32
    fragments = block_k * values["itemsize"] / 32  # along K, in a step
    copied = 32 * fragments * (block_m + block_n)

    # A step keeps the tensor cores, shared memory and the path from L2 busy.
    products = 16 * fragments * warp_m * warp_n / rate
    shared = (32 * fragments * warps * (warp_m + warp_n) + copied) / _SHARED_BYTES_PER_CYCLE
    gathered = _GATHER * values["a_is_image"] * block_m + _GATHER_ALONG_K * values["b_is_image"] * block_n
    gathers = gathered * fragments / 16
    fetched = np.maximum(copied / _L2_BYTES_PER_CYCLE, _LINE * (block_m + block_n))
    busy = _overlapped(warps * products + gathers + _STEP, shared, fetched)
    # A block on its own is slower: a warp has only a quarter of the SM, and waits for memory and barriers.
    issue = 4 * ceil_div(warps, 4) * (products + gathers / warps) + _FRAGMENT_LATENCY * fragments
    barrier = _BARRIER * np.where(stages == 2, 3, 1)  # with two stages, a step's copies all follow it at once
    alone = np.maximum(busy, np.maximum(issue, _MEMORY_LATENCY / (stages - 1))) + barrier

    steps = ceil_div(ceil_div(gemm.k, block_k), split_k)
    stored = block_m * block_n * np.where(split_k > 1, 4, gemm.out.itemsize / gemm.b_count)
    work = steps * busy + stored * (1 + _STORE_OVERHEAD / warp_n) / _STORED_BYTES_PER_CYCLE
    idle = steps * (alone - busy) + _BLOCK_LATENCY
    queued = common.waves(common.tile_count(gemm, block_m, block_n) * split_k, device)
    rounds = ceil_div(queued, _resident(values, warps, most_warps, device))
    total = np.maximum(queued * work + _UNFILLED * rounds * idle, rounds * (work + idle))
    spills = _of(REGISTERS, values) > _of(MOST_REGISTERS, values)
    tie_break = 1 + (knobs["group_m"] != 8) / 1000
    return total * (1 + spills) * tie_break + common.split_cycles(gemm, split_k)


def _resident(values: dict[str, Any], warps: Any, most_warps: int, device: Device) -> Any:
    """The blocks that an SM holds at once."""
    second_set = _of(DOUBLE_BUFFERS, values) * _of(FRAGMENT_REGISTERS, values)
    by_registers = 4 * (512 // (_of(REGISTERS, values) + second_set)) // warps
    reserved = _RESERVED_SHARED * values["has_cp_async"]
    by_memory = (device.shared_memory + reserved) // (_of(SHARED, values) + reserved)
    return np.clip(np.minimum(np.minimum(by_registers, by_memory), most_warps // warps), 1, 16)


def _overlapped(*costs: Any) -> Any:
    """A little more than the largest, as costs that are close never hide each other fully."""
    return sum(np.power(cost, _OVERLAP, dtype=float) for cost in costs) ** (1 / _OVERLAP)


def _of(expression: Expression, values: dict[str, Any]) -> Any:
    return expression.evaluate(values).values
