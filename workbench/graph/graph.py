"""The graph that users build."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from workbench.core import limits
from workbench.core.errors import Error, LimitError, Unsupported, unknown, whole_number
from workbench.core.files import PathLike, read_text, write_atomically
from workbench.graph.node import Tensor, Value
from workbench.graph.shorthands import Shorthands
from workbench.graph.slicing import Slicing
from workbench.graph.varying.shapes import varying_node
from workbench.ops.attributes import parse_number
from workbench.ops.registry import find_op
from workbench.tensors.dims import Dim, Size, at_maximum, dims_in, resolved
from workbench.tensors.dtypes import dtype_name
from workbench.tensors.specs import Shape, TensorSpec, overlaps_itself, parse_spec

_MOST_DIMS = 6


@dataclass(frozen=True)
class Output:
    tensor: Tensor
    spec: TensorSpec
    strides: Shape | None = None  # set if it is a view at any size


# Adds a node's counterpart to a new graph, given the counterparts of its operands.
AddNode = Callable[["Graph", Tensor, Sequence[Value]], Tensor]


class Graph(Shorthands, Slicing):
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
        return {name: node for name, node in self.nodes.items() if not node.operands}

    @property
    def dims(self) -> dict[str, Dim]:
        """The sizes that vary from call to call, by name."""
        return {dim.name: dim for node in self.inputs.values() for dim in dims_in(node.shape)}

    def at(self, sizes: Mapping[str, int] | None = None, /, **named: int) -> Graph:
        """The same graph with these of its Dims fixed, as in `g.at(tokens=300)`."""
        sizes, dims = {**(sizes or {}), **named}, self.dims
        for name, size in sizes.items():
            if name not in dims:
                raise unknown("Dim", name, dims)
            if whole_number(name, size) > dims[name].max:
                raise LimitError(f"{name} is {size}, which is over its maximum of {dims[name].max}.")

        def add(graph: Graph, node: Tensor, operands: Sequence[Value]) -> Tensor:
            attributes = {name: resolved(value, sizes) for name, value in node.attributes.items()}
            return graph.node(node.op, *operands, name=node.name, **attributes)

        return self.rebuilt(add)

    def rebuilt(self, add: AddNode) -> Graph:
        """A new graph with the same outputs, whose nodes `add` makes."""
        graph, made = Graph(self.name), dict[Value, Tensor]()
        for node in self.nodes.values():
            made[node] = add(graph, node, [made.get(operand, operand) for operand in node.operands])
        for name, output in self.outputs.items():
            spec, strides = output.spec, output.strides
            layout = None if strides and output.tensor.varying_shape else spec.layout
            graph.output(name, made[output.tensor], dtype=spec.dtype, layout=layout, strides=strides)
        return graph

    def tensor(
        self,
        name: str,
        shape: Sequence[Size],
        dtype: Any = "f32",
        *,
        layout: str = "any",
        constant: bool = False,
        strides: Sequence[int] | None = None,
    ) -> Tensor:
        """An input. `constant` promises that its values do not change between calls.

        With `strides`, which are in elements as PyTorch's are, it is a view of a larger buffer.
        """
        if name is None:
            raise Error("An input tensor needs a name.")
        options = {"layout": layout, "constant": constant, "strides": strides}
        return self.node("tensor", name=name, shape=shape, dtype=dtype, **options)

    def output(
        self,
        name: str,
        tensor: Tensor,
        *,
        dtype: Any = None,
        layout: str | None = None,
        strides: Sequence[int] | None = None,
    ) -> Tensor:
        """Marks a result. Unless told otherwise it has the tensor's dtype, and is row-major or an image."""
        try:
            _check_name(name, [*self.outputs, *self.inputs])
            if not isinstance(tensor, Tensor) or tensor.graph is not self:
                raise Error(f"It must be a tensor of this graph, not {tensor!r}.")
            own = dtype_name(tensor.dtype)
            stored = own if dtype is None else dtype_name(dtype)
            tag = tensor.layout if layout is None and strides is None and tensor.is_image else layout
            spec = parse_spec(tensor.spec.shape, stored, tag, strides)
            if overlaps_itself(spec.shape, spec.strides):
                raise Error(f"With the strides {spec.strides}, elements would share memory or interleave.")
        except Error as error:
            raise type(error)(f"Output {name!r}: {error}") from None
        kept = spec.strides if spec.is_view else None
        if strides is not None and tensor.varying_shape:
            kept = tuple(map(int, strides))
        self.outputs[name] = Output(tensor, spec, kept)
        return tensor

    def node(self, op: str, /, *operands: Value, name: str | None = None, **attributes: Any) -> Tensor:
        """Adds any operation by its name. The other methods are its shorthands."""
        name = self._free_name(op) if name is None else name
        try:
            _check_name(name, [*self.nodes, *(() if operands else self.outputs)])
            if len(self.nodes) >= limits.GRAPH_NODES:
                raise Error(f"A graph has at most {limits.GRAPH_NODES:,} nodes.")
            values = tuple(self._operand(operand) for operand in operands)
            node = self._infer(name, op, values, attributes)
        except Error as error:
            used = ", ".join(repr(operand.name) for operand in operands if isinstance(operand, Tensor))
            raise type(error)(f"Node {name!r} ({op}{f' of {used}' if used else ''}): {error}") from None
        self.nodes[name] = node
        return node

    def results(self, op: str, /, *operands: Value, **options: Any) -> list[Tensor]:
        """Adds a node, and a `statistic` node for each of its further results."""
        with self.all_or_nothing():
            main = self.node(op, *operands, **options)
            return [main] + [
                self.node("statistic", main, name=f"{main.name}.{which}", which=which)
                for which in main.statistics
            ]

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """For a call that adds several nodes: if one is refused, those before it are removed."""
        before = dict(self.nodes)
        try:
            yield
        except Error:
            self.nodes = before
            raise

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

    def _infer(self, name: str, op: str, operands: Sequence[Value], attributes: Mapping[str, Any]) -> Tensor:
        shapes = [operand.shape for operand in operands if isinstance(operand, Tensor)]
        given = dims_in([*attributes.values()])
        dims = dict.fromkeys([*given, *dims_in(shapes)])
        try:
            node = find_op(op).apply(operands, {key: at_maximum(value) for key, value in attributes.items()})
        except Error as error:
            note = ", ".join(f"{dim} is {dim.max}" for dim in dims)
            raise type(error)(f"{error} At the maximum, {note}." if dims else str(error)) from None
        tensor = Tensor(**vars(node), graph=self, name=name, op=op)
        if given:
            self._check_dims(given, is_input=not operands)
        return varying_node(tensor, attributes, shapes) if dims else tensor

    def _check_dims(self, given: Sequence[Dim], *, is_input: bool) -> None:
        known = self.dims
        for dim in given:
            if not is_input and dim.name not in known:
                raise Unsupported(f"No input has the size {dim}, so a call could not set it.")
            if (first := known.setdefault(dim.name, dim)) != dim:
                raise Error(
                    f"The Dim {dim} has the max {dim.max} here, and {first.max} elsewhere in the graph."
                )
        if len(known) > _MOST_DIMS:
            raise Error(f"A graph has at most {_MOST_DIMS} Dims, since each one triples what a plan builds.")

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
