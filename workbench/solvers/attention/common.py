"""What the attention solvers share."""

import numpy as np

from workbench.lowering.attention import AttentionDescriptor
from workbench.solvers.base import InvokeParams, ShippedSolver
from workbench.tensors.dtypes import HALVES


class AttentionSolver(ShippedSolver):
    operations = ("attention",)
    scope = "attention"


def tensors_of(attention: AttentionDescriptor, params: InvokeParams) -> bytes:
    """The `Tensors` struct of problem.h."""
    return attention.pack_tensors(params.inputs, params.outputs[0], params.actual_size)


def tensor_core_refusal(attention: AttentionDescriptor) -> str | None:
    """For kernels that move 16-bit values in 16-byte vectors, and take the maximum before scaling."""
    if attention.dtype not in HALVES:
        return "it takes only f16 and bf16"
    if attention.head_dim % 8 or attention.value_dim % 8:
        return "the head sizes must be multiples of 8"
    if not all(each.has_aligned_rows() for each in (attention.q, attention.k, attention.v, attention.out)):
        return "each row of Q, K, V and the output must be contiguous and aligned to 16 bytes"
    if attention.scale < np.finfo(np.float32).tiny:  # a hidden score is -inf, and 0 times that is NaN
        return "the scale must be positive in f32"
    return None if attention.keys else "there are no keys"
