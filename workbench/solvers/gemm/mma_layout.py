"""What a config of `cuda_mma` takes of an SM. Its rules, launches and cost model all read these."""

from workbench.engines.device import Device
from workbench.lowering.descriptor import GemmDescriptor
from workbench.solvers.gemm.tensor_cores import AMPERE, promotes
from workbench.space.expressions import Expression

# As ptxas allots them, by the axis of the pixels: an image takes more, and most if K runs over its pixels.
_ADDRESS_REGISTERS = {None: 30, "m": 36, "k": 48}

THREADS = Expression("32 * ceil_div(block_m, warp_m) * ceil_div(block_n, warp_n)")
# The epilogue reuses the stages, for 16 padded rows of each warp's accumulators.
SHARED = Expression(
    "max(stages * (block_m + block_n) * block_k * itemsize,"
    " (block_m // warp_m) * (block_n // warp_n) * 64 * (warp_n + 8))"
)
FRAGMENT_REGISTERS = Expression("(warp_m + warp_n) // 4")
_COPIES_PER_ROW = f"block_k * itemsize / (16 * {THREADS.text})"  # of 16 bytes, by each thread in a step
# A thread's accumulators, one set of fragments and its addresses, of which an image has one for each copy.
# To promote fp8 it also holds the products that are in flight, and without cp.async a step's copies.
REGISTERS = Expression(
    f"warp_m * warp_n // 32 + {FRAGMENT_REGISTERS.text} + addresses"
    f" + 2 * (a_is_image * block_m + b_is_image * block_n) * {_COPIES_PER_ROW}"
    " + promotes * warp_m * warp_n // 48"
    f" + (1 - has_cp_async) * (8 + 4 * (block_m + block_n) * {_COPIES_PER_ROW})"
)
# Each quarter of an SM has 16384 registers, and takes a quarter of a block's warps.
MOST_REGISTERS = Expression(f"min(255, 16384 // (32 * ceil_div({THREADS.text}, 128)))")
DOUBLE_BUFFERS = Expression(f"{REGISTERS.text} + {FRAGMENT_REGISTERS.text} <= {MOST_REGISTERS.text}")


def constants(gemm: GemmDescriptor, device: Device) -> dict[str, int]:
    """What those expressions read besides the knobs."""
    operand = gemm.operands[0]
    return {
        "itemsize": operand.itemsize,
        "has_cp_async": int(device.capability >= AMPERE),
        "addresses": _ADDRESS_REGISTERS[gemm.pixel_axis],
        "a_is_image": int(gemm.pixel_axis == "m"),
        "b_is_image": int(gemm.sums_over_pixels),
        "promotes": int(promotes(gemm)),
    }
