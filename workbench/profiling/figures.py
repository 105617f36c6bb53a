"""The figures that a profile shows of a launch, worked out from its counters."""

from collections.abc import Callable
from typing import Any, NamedTuple

from workbench.core.units import format_bytes, format_time
from workbench.profiling.instructions import DIVERGENCE
from workbench.profiling.record import Counters

# Nsight Compute's warp states, in plain words and then in its own.
_STALLS = {
    "long_sb": "global memory (long scoreboard)",
    "short_sb": "shared memory or special functions (short scoreboard)",
    "lg": "the queue to global memory (LG throttle)",
    "mio": "the queue to shared memory (MIO throttle)",
    "tex": "the queue to the texture unit (TEX throttle)",
    "math": "a busy arithmetic pipe (math throttle)",
    "gmma": "the tensor cores (GMMA)",
    "barrier": "barriers",
    "membar": "memory fences",
    "drain": "their last stores (drain)",
    "wait": "the previous instruction (wait)",
    "not_selected": "their turn to issue (not selected)",
    "branch_resolving": "branches",
    "no_inst": "fetching instructions",
    "imc": "fetching constants",
}
_LIMITERS = {
    "blocks_by_registers": "registers",
    "blocks_by_shared": "shared memory",
    "blocks_by_slots": "block size",
    "blocks_by_warps": "block size",
}


class Figure(NamedTuple):
    label: str
    value: Callable[[Counters], Any]  # None where the launch does no such thing
    spell: Callable[[Any], str] = "{:.0%}".format


def occupancy_limiter(c: Counters) -> str | None:
    """None if a multiprocessor can be full."""
    known = [name for name in _LIMITERS if c[name]]
    if c["possible_occupancy_pct"] >= 100 or not known:
        return None
    fewest = min(c[name] for name in known)
    return " and ".join(dict.fromkeys(_LIMITERS[name] for name in known if c[name] == fewest))


def stalls(c: Counters) -> dict[str, float]:
    """The shares of the warps' time, largest first."""
    shares = {
        name.removeprefix("stall."): c.ratio(name, "samples") for name in c if name.startswith("stall.")
    }
    ranked = sorted(shares.keys() - {"selected"}, key=lambda state: (-shares[state], state))
    return {_STALLS.get(state, state.replace("_", " ")): shares[state] for state in ranked}


def busiest_stall(c: Counters) -> tuple[str, float] | None:
    return next(iter(stalls(c).items()), None)


def _percent(name: str) -> Callable[[Counters], float | None]:
    return lambda c: c[name] / 100 if name in c else None


def _count(*names: str) -> Callable[[Counters], int]:
    return lambda c: round(sum(c[name] for name in names))


def _ratio(part: str, whole: str) -> Callable[[Counters], float | None]:
    return lambda c: c.ratio(part, whole) or None


def active_lanes(c: Counters) -> float | None:
    return 32 * (1 - c.ratio(f"{DIVERGENCE}.issues", "instructions")) if c["instructions"] else None


def _stall(c: Counters) -> str | None:
    stall = busiest_stall(c)
    return stall and f"{stall[0].rpartition('(')[2].rstrip(')')}, {stall[1]:.0%}"


_WHOLE = "{:,}".format
# By their columns in a profile's frame.
FIGURES = {
    "profiled_us": Figure("Time under the profiler", lambda c: c["duration_ns"] / 1000, format_time),
    "tensor_pipe": Figure("Tensor pipe", _percent("tensor_pct")),
    "dram": Figure("DRAM", _percent("dram_pct")),
    "l2": Figure("L2", _percent("l2_pct")),
    "l1": Figure("L1 and shared memory", _percent("l1_pct")),
    "issue": Figure("Instruction issue", _percent("issue_pct")),
    "dram_bytes": Figure("DRAM traffic", lambda c: c.get("dram_bytes"), format_bytes),
    "l2_hit_rate": Figure("L2 hit rate", _percent("l2_hit_pct")),
    "blocks": Figure("Blocks", _count("blocks"), _WHOLE),
    "threads": Figure("Threads a block", _count("threads"), _WHOLE),
    "registers": Figure("Registers a thread", _count("registers"), _WHOLE),
    "shared_bytes": Figure(
        "Shared memory a block", _count("static_shared_bytes", "dynamic_shared_bytes"), format_bytes
    ),
    "occupancy": Figure("Occupancy", _percent("occupancy_pct")),
    "possible_occupancy": Figure("Possible occupancy", _percent("possible_occupancy_pct")),
    "occupancy_limiter": Figure("Limited by", occupancy_limiter, str),
    "load_coalescing": Figure("Coalescing of loads", _ratio("ideal_load_sectors", "load_sectors")),
    "store_coalescing": Figure("Coalescing of stores", _ratio("ideal_store_sectors", "store_sectors")),
    "bank_conflicts": Figure(
        "Shared memory passes, per ideal",
        _ratio("shared_wavefronts", "ideal_shared_wavefronts"),
        "{:.1f}×".format,
    ),
    "local_bytes": Figure("Local memory traffic", lambda c: round(32 * c["local_sectors"]), format_bytes),
    "active_lanes": Figure("Active lanes of 32", active_lanes, "{:.1f}".format),
    "top_stall": Figure("Longest stall", _stall, str),
}


def spelt(name: str, c: Counters) -> str:
    value = FIGURES[name].value(c)
    return "–" if value is None else FIGURES[name].spell(value)
