"""What a config of `cuda_mma` takes of an SM. Its rules, launches and cost model all read these."""

from workbench.engines.device import Device
from workbench.lowering.descriptor import GemmDescriptor
from workbench.solvers.gemm.tensor_cores import AMPERE
from workbench.space.expressions import Expression
from workbench.tensors.dtypes import FP8

THREADS = Expression("32 * ceil_div(block_m, warp_m) * ceil_div(block_n, warp_n)")
# The epilogue reuses the stages, for 16 padded rows of each warp's accumulators.
SHARED = Expression(
    "max(stages * (block_m + block_n) * block_k * itemsize,"
    " (block_m // warp_m) * (block_n // warp_n) * 64 * (warp_n + 8))"
)
FRAGMENT_REGISTERS = Expression("(warp_m + warp_n) // 4")
# A thread's accumulators, one set of fragments and its addresses. Without cp.async it also holds a step's
# copies, and to promote fp8 it holds the products that are in flight.
REGISTERS = Expression(
    f"warp_m * warp_n // 32 + {FRAGMENT_REGISTERS.text} + 30 + promotes * warp_m * warp_n // 48"
    f" + (1 - has_cp_async) * (8 + (block_m + block_n) * block_k * itemsize // (4 * {THREADS.text}))"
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
        "promotes": int(operand.dtype in FP8 and gemm.fpmath != "any"),
    }
