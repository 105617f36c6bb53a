"""Rotary position embedding, which turns each pair of a head's columns by an angle of its own."""

from collections.abc import Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from workbench.core.errors import Error, whole_number
from workbench.ops.attributes import parse_flag
from workbench.ops.base import Anchor, Call, Inferred, Node
from workbench.ops.bounds import Estimate, Tolerance, summation_tolerance
from workbench.tensors.specs import Shape, TensorSpec, broadcast_shapes


class Rotary(Anchor):
    """A pair is columns i and i + rotary_dim / 2 or, if `interleaved`, 2i and 2i + 1.

    cos and sin have a column for each pair, as FlashAttention's do, or for each column, as transformers' do.
    The columns from `rotary_dim` on pass through.
    """

    name = "rotary"
    operands = ("x", "cos", "sin")
    attributes = MappingProxyType({"interleaved": False, "rotary_dim": None})
    takes_epilogue = True

    def infer(
        self, x: TensorSpec, cos: TensorSpec, sin: TensorSpec, interleaved: Any, rotary_dim: Any
    ) -> Inferred:
        if len(x.shape) < 2:
            raise Error(f"x must be (batch, heads, sequence, d), or at least (sequence, d), not {x.shape}.")
        if cos.shape != sin.shape or not cos.shape:
            raise Error(f"cos and sin must have one shape, with axes. They are {cos.shape} and {sin.shape}.")
        d, width = x.shape[-1], cos.shape[-1]
        turned = d if rotary_dim is None else whole_number("rotary_dim", rotary_dim)
        if turned % 2 or not 0 < turned <= d:
            raise Error(f"Columns turn in pairs, so {turned} of the {d} in each head cannot be rotated.")
        if width not in (turned // 2, turned):
            hint = " To rotate only the first columns, say how many with rotary_dim." * (width < turned == d)
            raise Error(f"cos and sin must be {turned // 2} or {turned} wide, and are {cos.shape}.{hint}")
        rows = table_shape(x.shape, cos.shape)[:-1]
        if broadcast_shapes([rows, x.shape[:-1]]) != x.shape[:-1]:
            raise Error(
                f"cos and sin must be ([batch,] sequence, {width}), or broadcast to the rows of x, which is "
                f"{x.shape}. They are {cos.shape}. Slice a longer table to the positions in use."
            )
        given = {} if rotary_dim is None else {"rotary_dim": turned}
        return x, {"interleaved": parse_flag("interleaved", interleaved), **given}

    def step_attributes(self, node: Node) -> tuple[bool, int]:
        return node.attributes["interleaved"], node.attributes.get("rotary_dim", node.spec.shape[-1])

    def reads_view(self, spec: TensorSpec) -> bool:
        return True

    def flops(self, call: Call) -> int:
        _, turned = call.attributes
        return 3 * turned * call.output.size // call.output.shape[-1]

    def tolerance(self, call: Call, unit: float, rounding: float) -> Tolerance:
        return summation_tolerance(2, unit, rounding)

    def reference(self, call: Call, arguments: Sequence[Estimate], allowed: Tolerance) -> list[Estimate]:
        own, partner = rotary_terms(call, *(each.value for each in arguments))
        return [Estimate(own + partner, allowed.anchor * (np.abs(own) + np.abs(partner)))]


def table_shape(x: Shape, table: Shape) -> Shape:
    """The shape in which cos or sin broadcasts against x. Of three axes, the first is the batch."""
    return (table[0], 1, *table[1:]) if (len(x), len(table)) == (4, 3) else table


def rotary_terms(
    call: Call, x: np.ndarray, cos: np.ndarray, sin: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The two terms of each result: its own column's, and its partner's."""
    interleaved, turned = call.attributes
    step, apart = (2, 1) if interleaved else (1, turned // 2)
    firsts, seconds = np.s_[..., 0 : turned - apart : step], np.s_[..., apart:turned:step]
    cos, sin = (table.reshape(table_shape(x.shape, table.shape)) for table in (cos, sin))
    own, partner = x.copy(), np.zeros_like(x)
    for columns, others, sign in ((firsts, seconds, -1), (seconds, firsts, 1)):
        angles = columns if cos.shape[-1] == turned else ...
        own[columns] *= cos[angles]
        partner[columns] = sign * x[others] * sin[angles]
    return own, partner
