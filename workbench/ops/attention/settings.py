"""The sizes and attributes of an attention problem."""

from typing import NamedTuple

from workbench.ops.attention.masks import Mask
from workbench.ops.base import Call


class AttentionAttributes(NamedTuple):
    mask: Mask = Mask()
    scale: float | None = None  # None is 1 / sqrt(head size)
    # The positions of the optional operands among the problem's inputs.
    bias: int | None = None
    kv_lengths: int | None = None


class Sizes(NamedTuple):
    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    head_dim: int  # of Q and K
    value_dim: int  # of V and the output

    @staticmethod
    def of(call: Call) -> "Sizes":
        batch, heads, queries, head_dim = call.operands[0].shape
        _, kv_heads, keys, value_dim = call.operands[2].shape
        return Sizes(batch, heads, kv_heads, queries, keys, head_dim, value_dim)


def scale_of(call: Call) -> float:
    scale = call.attributes.scale
    return Sizes.of(call).head_dim ** -0.5 if scale is None else scale
