"""Estimates the share of a launch's time that each cause loses.

A cause loses time in two ways: it keeps a unit busy with needless work, and it makes warps wait. The larger
of those shares is the estimate. It is capped, because without the cause the launch could still be no shorter
than the useful work of its busiest unit. So waste beside a unit that is near its peak is not accused.
"""

import math
from collections.abc import Mapping

from workbench.profiling.instructions import (
    ATOMICS,
    BANK_CONFLICTS,
    DIVERGENCE,
    GLOBAL_ATOMICS,
    SPILLS,
    TOO_FEW_BLOCKS,
    UNCOALESCED,
)
from workbench.profiling.record import Counters

UNITS = {
    "tensor_pct": "the tensor pipe",
    "dram_pct": "DRAM",
    "l2_pct": "L2",
    "l1_pct": "L1 and shared memory",
    "fma_pct": "the FMA pipe",
    "alu_pct": "the ALU pipe",
    "fp64_pct": "the FP64 pipe",
    "special_pct": "the special-function pipe",
    "issue_pct": "instruction issue",
}
_SHARED_UNITS = ("dram_pct", "l2_pct")  # the others belong to a multiprocessor
_LANE_UNITS = ("sm_pct", "issue_pct", "fma_pct", "alu_pct", "fp64_pct", "special_pct", "l1_pct")
_REACHABLE = 0.9  # of a unit's peak
SHORT_NS = 5000  # a launch, and one block's trips to memory and back, take nearly this
_IDLE = 1e-6
_ENOUGH_OCCUPANCY = 0.5  # more warps than this seldom gain much
_SECTOR_BYTES = 32
# On Hopper one address takes a float add every third cycle, and the counter sees only the first of those.
_FLOAT_ATOMIC_CYCLES = 3


def losses(c: Counters) -> dict[str, float]:
    idle_lanes = c.ratio(f"{DIVERGENCE}.issues", "instructions")
    return {
        UNCOALESCED: _loss(c, _memory_waste(c, UNCOALESCED), _waited(c, UNCOALESCED)),
        BANK_CONFLICTS: _loss(c, _memory_waste(c, BANK_CONFLICTS), _waited(c, BANK_CONFLICTS)),
        SPILLS: _loss(c, _memory_waste(c, SPILLS), _waited(c, SPILLS)),
        TOO_FEW_BLOCKS: _too_few_blocks(c),
        DIVERGENCE: _loss(c, dict.fromkeys(_LANE_UNITS, idle_lanes), _waited(c, DIVERGENCE)),
        ATOMICS: _atomics(c),
    }


def _loss(c: Counters, waste: Mapping[str, float], waited: float) -> float:
    """`waste` has the share of each unit's work that is needless."""
    peak = max(100 * _REACHABLE, *(c[unit] for unit in (*UNITS, *waste)))
    # Needless work overlaps other work, and costs time only as far as its unit is the bottleneck.
    occupied = max((c[unit] / peak) ** 2 * share for unit, share in waste.items())
    useful = max(c[unit] * (1 - waste.get(unit, 0)) for unit in UNITS) / peak
    return max(min(max(occupied, waited * _running(c)), _running(c) - useful), 0)


def _running(c: Counters) -> float:
    """The share of the launch in which any block ran. The rest is the cost of launching."""
    return min(c.ratio("active_cycles_most", "cycles"), 1)


def _waited(c: Counters, cause: str) -> float:
    """A warp at a barrier waits for another, so the reasons of the others are its reasons."""
    samples = c["samples"] - c["stall.barrier"]
    return min(c[f"{cause}.waits"] / samples, 1) if samples > 0 else 0


def _memory_waste(c: Counters, cause: str) -> dict[str, float]:
    """Needless sectors may hit in a cache. A level is charged with what the useful ones cannot explain."""
    needless = c[f"{cause}.sectors"]
    useful = c["load_sectors"] + c["store_sectors"] + c["atomic_sectors"] + c["local_sectors"] - needless

    def of_level(sectors: float) -> float:
        return max(min(needless, sectors - useful), 0) / sectors if sectors else 0

    return {
        "issue_pct": c.ratio(f"{cause}.issues", "instructions"),
        "l1_pct": c.ratio(f"{cause}.l1", "l1_work"),
        "l2_pct": of_level(c["l2_sectors"]),
        "dram_pct": of_level(c["dram_bytes"] / _SECTOR_BYTES),
    }


def hottest_address(c: Counters) -> float:
    """An address belongs to one slice of L2, so contention keeps that busier than the mean, by this much."""
    cycles = _FLOAT_ATOMIC_CYCLES if c.ratio("float_atomic_lanes", "atomic_lanes") > 0.5 else 1
    excess = (c["atomic_unit_most_pct"] - c["atomic_unit_mean_pct"]) / (100 * _REACHABLE)
    return min(max(cycles * excess, 0), 1)


def _atomics(c: Counters) -> float:
    in_shared = _loss(c, _memory_waste(c, ATOMICS), _waited(c, ATOMICS))
    if c["atomic_sectors"] <= c["blocks"]:  # one for each block is what is left when contention is mended
        return in_shared
    # Loads queue behind the atomics, so the waits cannot be traced to them.
    hot = hottest_address(c)
    waste = {unit: hot * share for unit, share in _memory_waste(c, GLOBAL_ATOMICS).items()}
    return max(in_shared, _loss(c, waste, hot**2))


def grid_warps(c: Counters) -> int:
    """What the whole grid gives the fullest multiprocessor."""
    return math.ceil(c["threads"] / 32) * math.ceil(c["blocks"] / max(c["multiprocessors"], 1))


def possible_warps(c: Counters) -> float:
    return c["possible_occupancy_pct"] / 100 * c["most_warps"]


def _too_few_blocks(c: Counters) -> float:
    """What a grid would gain that kept every multiprocessor supplied with warps, to the end."""
    running, measured = _running(c), min(c.ratio("active_cycles_mean", "active_cycles_most"), 1)
    if not (running and measured) or c["duration_ns"] <= SHORT_NS:
        return 0
    # Uneven blocks, or another program on the GPU, also leave multiprocessors idle.
    time = spread = max(measured, _wave_efficiency(c))
    warps, enough = grid_warps(c), min(possible_warps(c), _ENOUGH_OCCUPANCY * c["most_warps"])
    # Asynchronous loads hide latency without more warps.
    if 0 < warps < enough and not c["asynchronous_loads"]:
        busy = (
            max(c[unit] for unit in (*UNITS, "sm_pct") if unit not in _SHARED_UNITS) / 100 / running / spread
        )
        if _IDLE < busy < _REACHABLE:
            time *= busy / (1 - (1 - busy) ** (enough / warps))  # as if each set of warps idled independently
    shared = max(c[unit] for unit in _SHARED_UNITS) / (100 * _REACHABLE)
    return max(min(running * (1 - time), running - shared, 1 - SHORT_NS / c["duration_ns"]), 0)


def _wave_efficiency(c: Counters) -> float:
    """If all blocks take equally long, the share of the multiprocessors' time that the grid can fill."""
    each = c.ratio("blocks", "multiprocessors")
    resident = max(round(possible_warps(c) / max(math.ceil(c["threads"] / 32), 1)), 1)
    rounds = [each, each / resident] if each > resident else [each]
    return min(count / max(math.ceil(count), 1) for count in rounds)
