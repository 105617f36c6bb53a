"""How cuda_wgmma divides a tile among its warpgroups, and how it lays out shared memory.

The sizes are expressions of the knobs, so one definition serves the space's rules and the kernel's defines.
"""

from collections.abc import Mapping
from typing import Any

from workbench.core.units import ceil_div
from workbench.lowering.descriptor import GemmDescriptor
from workbench.lowering.tma import step_of
from workbench.space.expressions import Expression

# The instruction has 64 rows and any multiple of 8 columns, so a tile of another height swaps the operands.
SWAPS = "(block_m % 64 > 0)"
WGMMA_M, WGMMA_N = f"(block_n if {SWAPS} else block_m)", f"(block_m if {SWAPS} else block_n)"
CONSUMERS = Expression(f"(2 if {WGMMA_M} == 256 or pingpong else {WGMMA_M} // 64)")
WARPGROUP_ROWS = Expression(f"({WGMMA_M} if pingpong else {WGMMA_M} // max({CONSUMERS.text}, 1))")
ACCUMULATORS_PER_THREAD = Expression(f"(1 + promotes) * {WARPGROUP_ROWS.text} * {WGMMA_N} // 128")

# A stage has room for a short A only as far as it goes.
_A_ROWS = "(min(block_m, ceil_div(m, 8 * cluster_n) * 8 * cluster_n) if a_k_major else block_m)"
OWN_ROW_BYTES = "(out_bytes * block_n // (cluster_k * b_count))"  # of the columns that one block stores
_WIDEST_STORE = f"(128 if {OWN_ROW_BYTES} % 128 == 0 else 64 if {OWN_ROW_BYTES} % 64 == 0 else 32)"
_STAGES_OUTPUT = "max(stores_halves, staged) * (split_k == 1)"
_STORE_BYTES = f"{_STAGES_OUTPUT} * (128 if {SWAPS} else {_WIDEST_STORE})"
_CONSUMER_WARPS = f"4 * {CONSUMERS.text}"

# A stage has 128 bytes of K for each row of A and each column of B.
_STAGE_BYTES = f"128 * ({_A_ROWS} + block_n)"
# Each consumer warp has two store buffers, of 16 rows each, or of 8 if the operands are swapped.
_STORE_BUFFER_BYTES = f"(8 if {SWAPS} else 16) * {_STORE_BYTES}"
# When a cluster splits K, each consumer warp receives as many 4-byte accumulators as it holds.
_DSMEM_BUFFER_BYTES = f"(cluster_k > 1) * {WARPGROUP_ROWS.text} * {WGMMA_N}"

# The regions of shared memory in order, with their sizes. An mbarrier takes 8 bytes.
_REGIONS = {
    "STAGE_BUFFERS": Expression(f"stages * {_STAGE_BYTES}"),
    "STORE_BUFFERS": Expression(f"{_CONSUMER_WARPS} * 2 * {_STORE_BUFFER_BYTES}"),
    "DSMEM_BUFFERS": Expression(f"{_CONSUMER_WARPS} * {_DSMEM_BUFFER_BYTES}"),
    "FULL_BARRIERS": Expression("stages * 8"),
    "EMPTY_BARRIERS": Expression("stages * 8"),
    "DSMEM_BARRIERS": Expression(f"(cluster_k > 1) * {_CONSUMER_WARPS} * 8"),
}
# wgmma reads all block_m rows of A even if fewer were loaded, which can reach past the end of the last stage.
_OVERRUN = f"128 * max(block_m - {_A_ROWS} - block_n, 0)"
SHARED_BYTES = Expression(" + ".join([*(size.text for size in _REGIONS.values()), _OVERRUN]))
# For stream-K, a block leaves 4-byte accumulators, and each of up to 12 warps a flag in a line of its own.
PARTIAL_SUMS_BYTES = Expression("4 * block_m * block_n + 12 * 128")

_SIZES = {
    "WGMMA_N": Expression(WGMMA_N),
    "PARTIAL_SUMS_BYTES": PARTIAL_SUMS_BYTES,
    "CONSUMERS": CONSUMERS,
    "A_ROWS": Expression(_A_ROWS),
    "STORE_COLUMNS": Expression(f"{_STORE_BYTES} // out_bytes"),
    "STAGE_BYTES": Expression(_STAGE_BYTES),
    "STORE_BUFFER_BYTES": Expression(_STORE_BUFFER_BYTES),
    "DSMEM_BUFFER_BYTES": Expression(_DSMEM_BUFFER_BYTES),
}


def swaps(knobs: Mapping[str, Any]) -> Any:
    return knobs["block_m"] % 64 > 0


def most_shares(gemm: GemmDescriptor) -> int:
    """Stream-K cuts a tile no finer than this, because one block adds up all its parts."""
    return min(max(ceil_div(gemm.k, step_of(gemm)) // 4, 1), 4)


def layout_defines(values: Mapping[str, Any]) -> dict[str, int]:
    """The sizes, and each region's offset, given a config's knobs and its space's constants."""
    defines, offset = {name: size.value(values) for name, size in _SIZES.items()}, 0
    for name, size in _REGIONS.items():
        defines[name] = offset
        offset += size.value(values)
    return defines
