"""A graph's nodes, and the operators on them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from workbench.ops.base import Node, Op
from workbench.ops.registry import find_op
from workbench.tensors.dims import VaryingShape
from workbench.tensors.specs import Shape

if TYPE_CHECKING:
    from workbench.graph.graph import Graph


@dataclass(frozen=True, eq=False)
class Tensor(Node):
    """A node of a graph: an input, or an operation and its result."""

    operands: tuple[Tensor | float, ...]
    graph: Graph
    name: str
    op: str
    # Set if its shape has a Dim. `spec` has every Dim at its maximum.
    varying_shape: VaryingShape | None = None

    # Makes `np.float32(2) * tensor` defer to our operators.
    __array_ufunc__ = None
    __iter__ = None  # Python would otherwise iterate by indexing, and add a node for each row

    def __repr__(self) -> str:
        spec = replace(self.spec, shape=self.shape)
        return f"Tensor(name={self.name!r}, op={self.op!r}, spec={spec!r})"

    @property
    def definition(self) -> Op:
        return find_op(self.op)

    @property
    def shape(self) -> tuple[Any, ...]:
        """Each size is a number, a Dim, or a product of them."""
        return self.varying_shape or self.spec.shape

    @property
    def dtype(self) -> str:
        return self.spec.dtype

    @property
    def layout(self) -> str:
        return self.spec.layout

    @property
    def strides(self) -> Shape:
        """In elements."""
        return self.spec.strides

    @property
    def T(self) -> Tensor:
        return self.graph.transpose(self)

    def __getitem__(self, index: Any) -> Tensor:
        return self.graph.index(self, index)

    def __add__(self, other: Value) -> Tensor:
        return self.graph.add(self, other)

    def __radd__(self, other: float) -> Tensor:
        return self.graph.add(other, self)

    def __sub__(self, other: Value) -> Tensor:
        return self.graph.sub(self, other)

    def __rsub__(self, other: float) -> Tensor:
        return self.graph.sub(other, self)

    def __mul__(self, other: Value) -> Tensor:
        return self.graph.mul(self, other)

    def __rmul__(self, other: float) -> Tensor:
        return self.graph.mul(other, self)

    def __truediv__(self, other: Value) -> Tensor:
        return self.graph.div(self, other)

    def __rtruediv__(self, other: float) -> Tensor:
        return self.graph.div(other, self)

    def __matmul__(self, other: Tensor) -> Tensor:
        return self.graph.matmul(self, other)

    def __neg__(self) -> Tensor:
        return self.graph.mul(self, -1.0)


Value = Tensor | float
