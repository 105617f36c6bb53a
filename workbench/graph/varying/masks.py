"""Rewrites a graph so that it can run on tensors whose varying axes are padded with anything, even NaN.

Most operations keep the positions of such an axis apart, and need no change. Those that mix them get masks.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from workbench.graph.graph import Graph
from workbench.graph.node import Tensor, Value
from workbench.ops.attention.masks import BOTTOM_RIGHT
from workbench.tensors.dims import Size, VaryingShape, dims_in, factors_of, product


class Filled(NamedTuple):
    """An input that a plan writes itself: one value at the actual positions, and another in the padding."""

    actual: float | Size
    padding: float | None = None


class Masked:
    """`filled` lists the inputs that `graph` has gained, and `masked` the nodes whose padding matters."""

    def __init__(self, original: Graph) -> None:
        self.filled: dict[str, Filled] = {}
        self.masked: set[str] = set()
        self._taken = {*original.nodes, *original.outputs}
        self._known: dict[tuple[Any, ...], Tensor] = {}
        self.graph = original.rebuilt(self._add)

    def _add(self, graph: Graph, node: Tensor, operands: Sequence[Value]) -> Tensor:
        self.graph = graph
        if node.op in _REWRITES and (result := _REWRITES[node.op](self, node, *operands)) is not None:
            return self.as_dtype(result, node.dtype)
        # A packed copy of a constant is made once, and would keep the first call's size.
        changed = {"constant": False} if not operands and dims_in(node.shape) else {}
        return graph.node(node.op, *operands, name=node.name, **{**node.attributes, **changed})

    def node(self, op: str, *operands: Value, **attributes: Any) -> Tensor:
        return self.graph.node(op, *operands, name=self._free_name(), **attributes)

    def as_dtype(self, x: Tensor, dtype: str) -> Tensor:
        return x if x.dtype == dtype else self.node("cast", x, dtype=dtype)

    def input(self, shape: VaryingShape, dtype: str, values: Filled) -> Tensor:
        if (key := (shape, dtype, values)) not in self._known:
            # It is declared factor by factor, since an input's shape does not keep a product's order.
            factors = [factor for size in shape for factor in factors_of(size) if factor != 1]
            declared = self.node("tensor", shape=factors, dtype=dtype)
            self.filled[declared.name] = values
            self._known[key] = self.node("reshape", declared, shape=shape)
        return self._known[key]

    def with_zeros(self, x: Tensor, axes: Iterable[int]) -> Tensor:
        """Unlike a product with 0, relu_backward turns NaN into 0."""
        if not dims_in(shape := _along(x, axes)):
            return x
        selected = self.node("relu_backward", x, self.input(shape, "u8", Filled(1, 0)))
        result = self.as_dtype(selected, x.dtype)
        self.masked |= {selected.name, result.name}
        return result

    def with_lowest(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        lowest = self.input(_along(x, axes), x.dtype, Filled(0, -math.inf))
        result = self.node("add", self.with_zeros(x, axes), lowest)
        self.masked.add(result.name)
        return result

    def mean(self, x: Tensor, axes: Sequence[int], keepdims: bool = True) -> Tensor:
        total = self.node("sum", self.with_zeros(x, axes), axes=axes, keepdims=keepdims, dtype="f32")
        return self.node("div", total, self.input((), "f32", Filled(product(_along(x, axes)))))

    def _free_name(self) -> str:
        names = (f"padding_{number}" for number in range(len(self.graph.nodes), 1 << 62))
        return next(name for name in names if name not in self._taken and name not in self.graph.nodes)


def _along(x: Tensor, axes: Iterable[int]) -> VaryingShape:
    """The shape that has x's size along these axes, and broadcasts along the others."""
    kept = {axis % len(x.shape) for axis in axes}
    return tuple(size if axis in kept else 1 for axis, size in enumerate(x.shape))


def _varies(x: Tensor, axes: Iterable[int]) -> bool:
    return bool(x.shape and dims_in(_along(x, axes)))


def _matmul(masked: Masked, node: Tensor, a: Tensor, b: Tensor, *quantisation: Value) -> Tensor | None:
    if not _varies(a, [-1]):
        return None
    operands = masked.with_zeros(a, [-1]), masked.with_zeros(b, [-2])
    return masked.node(node.op, *operands, *quantisation, **node.attributes)


def _filter_gradient(masked: Masked, node: Tensor, x: Tensor, dy: Tensor) -> Tensor:
    return masked.node(node.op, masked.with_zeros(x, [0]), masked.with_zeros(dy, [0]), **node.attributes)


def _sum(masked: Masked, node: Tensor, x: Tensor) -> Tensor:
    return masked.node(node.op, masked.with_zeros(x, node.attributes["axes"]), **node.attributes)


def _mean(masked: Masked, node: Tensor, x: Tensor) -> Tensor | None:
    axes = node.attributes["axes"]
    return masked.mean(x, axes, node.attributes["keepdims"]) if _varies(x, axes) else None


def _largest(masked: Masked, node: Tensor, x: Tensor) -> Tensor | None:
    axes = node.attributes["axes"] if "axes" in node.attributes else [node.attributes["axis"]]
    return masked.node(node.op, masked.with_lowest(x, axes), **node.attributes) if _varies(x, axes) else None


def _norm(masked: Masked, node: Tensor, x: Tensor, *affine: Value) -> Tensor | None:
    if not _varies(x, axes := node.attributes["axes"]):
        return None
    x = masked.as_dtype(x, "f32")
    if node.op == "layer_norm":
        x = masked.node("sub", x, masked.mean(x, axes))
    variance = masked.node("add", masked.mean(masked.node("mul", x, x), axes), node.attributes["eps"])
    x = masked.node("div", x, masked.node("sqrt", variance))
    for op, operand in zip(("mul", "add"), affine, strict=False):
        x = masked.node(op, x, operand)
    return x


def _attention(
    masked: Masked,
    node: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Value = 0.0,
    given: Tensor | None = None,
) -> Tensor | None:
    if not _varies(k, [2]):
        return None
    lengths, attributes = masked.input(q.shape[:1], "s32", Filled(k.shape[2], 0)), dict(node.attributes)
    if given is not None:
        lengths = masked.node("min", lengths, given)
    if attributes["causal"] == BOTTOM_RIGHT and _varies(q, [2]):
        attributes["causal"] = True  # there are as many queries as keys
    return masked.node(node.op, q, k, v, bias, lengths, **attributes)


# Each returns None if the node needs no change.
_REWRITES: dict[str, Callable[..., Tensor | None]] = {
    **dict.fromkeys(["matmul", "scaled_matmul"], _matmul),
    "conv_wgrad": _filter_gradient,
    "sum": _sum,
    "mean": _mean,
    **dict.fromkeys(["amax", "softmax"], _largest),
    **dict.fromkeys(["rms_norm", "layer_norm"], _norm),
    "attention": _attention,
}
