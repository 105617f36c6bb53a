"""What the two mma.sync attention solvers share: kernels/cuda/attention/mma_mainloop.cuh."""

from typing import Any

from workbench.core.units import ceil_div
from workbench.engines.device import Device
from workbench.graph.problem import Problem
from workbench.lowering.attention import AttentionDescriptor, attention_of
from workbench.solvers.attention.common import AttentionSolver, tensor_core_refusal
from workbench.solvers.gemm.tensor_cores import mma_defines
from workbench.space.expressions import Expression
from workbench.tensors.dtypes import HALVES

TILE_BYTES = Expression("2 * (block_m * head_columns + stages * block_n * (head_columns + value_columns))")
_RESERVED_BYTES = 1024  # what the driver keeps of an SM's shared memory for each block


class MmaAttentionSolver(AttentionSolver):
    engine = "cuda"

    def refusal(self, problem: Problem, device: Device) -> str | None:
        if reason := super().refusal(problem, device):
            return reason
        if device.capability < 80:
            return "it needs sm_80 or later"
        attention = attention_of(problem)
        if attention.out.dtype not in (*HALVES, "f32"):
            return "its output must be f16, bf16 or f32"
        return tensor_core_refusal(attention)


def constants_of(attention: AttentionDescriptor, device: Device) -> dict[str, int]:
    """For rules. The query heads of one KV head are packed into one matrix, which has `rows` rows."""
    return {
        "rows": attention.packed_rows,
        "matrices": attention.batch * attention.kv_heads,
        "head_columns": ceil_div(attention.head_dim, 16) * 16,
        "value_columns": ceil_div(attention.value_dim, 16) * 16,
        "out_itemsize": attention.out.itemsize,
        "shared_memory": device.shared_memory,
        "capability": device.capability,
    }


def keys_of_tile(attention: AttentionDescriptor) -> int:
    """About the most keys that a tile of rows visits."""
    mask, queries = attention.mask, attention.queries
    shift = attention.keys - queries if mask.bottom_right else 0
    end = attention.keys if mask.right is None else min(shift + queries + mask.right, attention.keys)
    if mask.left is None:
        return max(end, 1)
    first = max(shift - mask.left, 0)
    widest = end if mask.right is None else mask.left + mask.right + min(queries, 64)
    return max(min(end - first, widest), 1)


def blocks_that_fit(shared_bytes: Any, device: Device) -> Any:
    """How many blocks one SM's shared memory holds."""
    return (device.shared_memory + _RESERVED_BYTES) // (shared_bytes + _RESERVED_BYTES)


def instruction_defines(attention: AttentionDescriptor) -> dict[str, str]:
    return mma_defines(f"f32.{attention.dtype}.{attention.dtype}", attention.q.itemsize)
