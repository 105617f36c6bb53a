"""The graph that users build."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from workbench.core import limits
from workbench.core.errors import Error
from workbench.core.files import PathLike, read_text, write_atomically
from workbench.graph.dtypes import dtype_name
from workbench.graph.inference import infer, parse_number
from workbench.graph.tensors import Shape, TensorSpec, parse_layout


@dataclass(frozen=True, eq=False)
class Tensor:
    """A node of a graph: an input, or an operation and its result."""

    graph: Graph = field(repr=False)
    name: str
    op: str
    operands: tuple[Tensor | float, ...] = field(repr=False)
    attributes: Mapping[str, Any] = field(repr=False)
    spec: TensorSpec

    # Makes `np.float32(2) * tensor` defer to our operators.
    __array_ufunc__ = None

    @property
    def shape(self) -> Shape:
        return self.spec.shape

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


@dataclass(frozen=True)
class Output:
    tensor: Tensor
    spec: TensorSpec


class Graph:
    """Tensors and operations. Each call checks its node at once, and a refused call changes nothing."""

    def __init__(self, name: str = "graph") -> None:
        if not isinstance(name, str):
            raise Error(f"A graph's name is text, not {name!r}.")
        self.name = name
        self.nodes: dict[str, Tensor] = {}
        self.outputs: dict[str, Output] = {}

    def __repr__(self) -> str:
        return f"<Graph {self.name!r}: {len(self.nodes)} nodes, outputs {list(self.outputs)}>"

    @property
    def inputs(self) -> dict[str, Tensor]:
        return {name: node for name, node in self.nodes.items() if node.op == "tensor"}

    def tensor(
        self,
        name: str,
        shape: Sequence[int],
        dtype: Any = "f32",
        *,
        layout: str = "any",
        constant: bool = False,
    ) -> Tensor:
        """An input. `constant` promises that its values do not change between calls."""
        if name is None:
            raise Error("An input tensor needs a name.")
        return self.node("tensor", name=name, shape=shape, dtype=dtype, layout=layout, constant=constant)

    def output(self, name: str, tensor: Tensor, *, dtype: Any = None, layout: str | None = None) -> Tensor:
        """Marks a result. It is row-major and of the tensor's dtype unless told otherwise."""
        try:
            _check_name(name, [*self.outputs, *self.inputs])
            if not isinstance(tensor, Tensor) or tensor.graph is not self:
                raise Error(f"It must be a tensor of this graph, not {tensor!r}.")
            stored = tensor.dtype if dtype is None else dtype_name(dtype)
            spec = TensorSpec(tensor.shape, stored, parse_layout(layout, len(tensor.shape)))
        except Error as error:
            raise type(error)(f"Output {name!r}: {error}") from None
        self.outputs[name] = Output(tensor, spec)
        return tensor

    def node(self, op: str, /, *operands: Value, name: str | None = None, **attributes: Any) -> Tensor:
        """Adds any operation by its name. The methods below are its shorthands."""
        name = self._free_name(op) if name is None else name
        try:
            _check_name(name, [*self.nodes, *(self.outputs if op == "tensor" else ())])
            if len(self.nodes) >= limits.GRAPH_NODES:
                raise Error(f"A graph has at most {limits.GRAPH_NODES:,} nodes.")
            values = tuple(self._operand(operand) for operand in operands)
            specs = [value.spec if isinstance(value, Tensor) else value for value in values]
            spec, attributes = infer(op, specs, attributes)
        except Error as error:
            used = ", ".join(repr(operand.name) for operand in operands if isinstance(operand, Tensor))
            raise type(error)(f"Node {name!r} ({op}{f' of {used}' if used else ''}): {error}") from None
        self.nodes[name] = Tensor(self, name, op, values, attributes, spec)
        return self.nodes[name]

    def matmul(self, a: Tensor, b: Tensor, *, dtype: Any = None, name: str | None = None) -> Tensor:
        """(..., M, K) by (..., K, N), accumulated in f32. Batch axes broadcast."""
        return self.node("matmul", a, b, name=name, dtype=dtype)

    def add(self, a: Value, b: Value, *, name: str | None = None) -> Tensor:
        return self.node("add", a, b, name=name)

    def sub(self, a: Value, b: Value, *, name: str | None = None) -> Tensor:
        return self.node("sub", a, b, name=name)

    def mul(self, a: Value, b: Value, *, name: str | None = None) -> Tensor:
        return self.node("mul", a, b, name=name)

    def div(self, a: Value, b: Value, *, name: str | None = None) -> Tensor:
        return self.node("div", a, b, name=name)

    def min(self, a: Value, b: Value, *, name: str | None = None) -> Tensor:
        return self.node("min", a, b, name=name)

    def max(self, a: Value, b: Value, *, name: str | None = None) -> Tensor:
        return self.node("max", a, b, name=name)

    def relu(
        self,
        x: Tensor,
        *,
        negative_slope: float = 0.0,
        lower_clip: float = 0.0,
        upper_clip: float | None = None,
        name: str | None = None,
    ) -> Tensor:
        """Below `lower_clip` the result leaves it with `negative_slope`; it never exceeds `upper_clip`."""
        return self.node(
            "relu", x, name=name, negative_slope=negative_slope, lower_clip=lower_clip, upper_clip=upper_clip
        )

    def gelu_erf(self, x: Tensor, *, name: str | None = None) -> Tensor:
        return self.node("gelu_erf", x, name=name)

    def gelu_tanh(self, x: Tensor, *, name: str | None = None) -> Tensor:
        return self.node("gelu_tanh", x, name=name)

    def swish(self, x: Tensor, *, beta: float = 1.0, name: str | None = None) -> Tensor:
        return self.node("swish", x, name=name, beta=beta)

    def sigmoid(self, x: Tensor, *, name: str | None = None) -> Tensor:
        return self.node("sigmoid", x, name=name)

    def tanh(self, x: Tensor, *, name: str | None = None) -> Tensor:
        return self.node("tanh", x, name=name)

    def exp(self, x: Tensor, *, name: str | None = None) -> Tensor:
        return self.node("exp", x, name=name)

    def abs(self, x: Tensor, *, name: str | None = None) -> Tensor:
        return self.node("abs", x, name=name)

    def sqrt(self, x: Tensor, *, name: str | None = None) -> Tensor:
        return self.node("sqrt", x, name=name)

    def cast(self, x: Tensor, dtype: Any, *, name: str | None = None) -> Tensor:
        """Rounds to `dtype`, also in the middle of a fused chain."""
        return self.node("cast", x, name=name, dtype=dtype)

    def transpose(self, x: Tensor, axes: Sequence[int] | None = None, *, name: str | None = None) -> Tensor:
        """Permutes the axes as NumPy does. Without `axes` it swaps the last two."""
        return self.node("transpose", x, name=name, axes=axes)

    def reshape(self, x: Tensor, shape: Sequence[int], *, name: str | None = None) -> Tensor:
        """As NumPy's, in logical order. One size may be -1."""
        return self.node("reshape", x, name=name, shape=shape)

    def to_json(self) -> str:
        from workbench.graph.serialize import graph_to_json

        return graph_to_json(self)

    @staticmethod
    def from_json(text: str) -> Graph:
        from workbench.graph.serialize import graph_from_json

        return graph_from_json(text)

    def save(self, path: PathLike) -> None:
        write_atomically(Path(path), self.to_json().encode())

    @staticmethod
    def load(path: PathLike) -> Graph:
        text = read_text(path)
        try:
            return Graph.from_json(text)
        except Error as error:
            raise type(error)(f"{path}: {error}") from None

    def _operand(self, operand: Any) -> Value:
        if isinstance(operand, np.ndarray):
            raise Error("An array cannot be an operand. Declare it with tensor() and pass it to the plan.")
        if not isinstance(operand, Tensor):
            return parse_number("An operand that is not a tensor", operand)
        if operand.graph is not self:
            raise Error(f"{operand.name!r} belongs to another graph, {operand.graph.name!r}.")
        return operand

    def _free_name(self, op: str) -> str:
        number = len(self.nodes)
        while f"{op}_{number}" in self.nodes:
            number += 1
        return f"{op}_{number}"


def _check_name(name: Any, taken: Sequence[str]) -> None:
    if not isinstance(name, str) or not name:
        raise Error("A name must be text, and not empty.")
    if name in taken:
        raise Error("That name is already used in this graph.")
