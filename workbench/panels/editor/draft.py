"""A graph while it is being drawn: its nodes may be unconnected or wrong. Every edit makes a new draft."""

import ast
import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from types import MappingProxyType
from typing import Any

from workbench.core import limits
from workbench.core.errors import Error
from workbench.graph.graph import Graph, Tensor
from workbench.ops.base import Inferred, Op
from workbench.ops.registry import find_op
from workbench.tensors.dims import Dim, Size, Varying, dims_in, product
from workbench.tensors.specs import TensorSpec, row_major

OUTPUT = "output"
SPLIT = "split"  # in the palette. As in a graph, it is a slice for each part
_WORDS = {"": None, "true": True, "false": False, "inf": float("inf"), "-inf": float("-inf")}

# A node's id, the text of a number, or nothing yet.
Operand = int | str | None


class _OutputOp(Op):
    """The canvas draws an output as a node, though a graph has no such operation."""

    name, operands = OUTPUT, ("tensor",)
    attributes = MappingProxyType({"dtype": None, "layout": None, "strides": None})

    def infer(self, tensor: TensorSpec, **attributes: Any) -> Inferred:
        return tensor, attributes


@dataclass(frozen=True)
class Node:
    name: str
    op: str
    operands: tuple[Operand, ...]
    attributes: Mapping[str, str] = field(default_factory=dict)  # as typed; an absent one has its default

    @property
    def ports(self) -> tuple[str, ...]:
        """The name of each operand."""
        operation = operation_of(self.op)
        return tuple(map(str, range(len(self.operands)))) if operation.is_variadic else operation.operands

    def with_a_free_port(self) -> "Node":
        """An operation of any number of operands always has room for another."""
        is_full = operation_of(self.op).is_variadic and None not in self.operands
        return replace(self, operands=(*self.operands, None)) if is_full else self

    @property
    def sources(self) -> list[int]:
        return [operand for operand in self.operands if isinstance(operand, int)]


@dataclass(frozen=True)
class Built:
    """What could be made of a draft. A node downstream of an error is in neither mapping."""

    graph: Graph
    specs: dict[int, TensorSpec]
    errors: dict[int, str]


@dataclass(frozen=True)
class Draft:
    name: str = "graph"
    nodes: Mapping[int, Node] = field(default_factory=dict)

    @staticmethod
    def of(graph: Graph) -> "Draft":
        ids = {name: id for id, name in enumerate(graph.nodes)}
        nodes = []
        for tensor in graph.nodes.values():
            operands: list[Operand] = [
                ids[o.name] if isinstance(o, Tensor) else repr(o) for o in tensor.operands
            ]
            operands += [None] * (len(tensor.definition.operands) - len(operands))
            attributes = {name: spell(value) for name, value in tensor.attributes.items()}
            if not operands and attributes["layout"] == row_major(len(tensor.shape)):
                del attributes["layout"]  # so that it still fits after a change of rank
            nodes.append(Node(tensor.name, tensor.op, tuple(operands), attributes).with_a_free_port())
        for name, output in graph.outputs.items():
            tensor, spec = output.tensor, output.spec
            usual = {
                "dtype": tensor.dtype,
                "layout": tensor.layout if tensor.is_image else spec.row_major().layout,
            }
            attributes = {
                key: getattr(spec, key) for key, value in usual.items() if getattr(spec, key) != value
            }
            if output.strides:
                attributes["strides"] = spell(output.strides)
            nodes.append(Node(name, OUTPUT, (ids[tensor.name],), attributes))
        return Draft(graph.name, dict(enumerate(nodes)))

    @property
    def next_id(self) -> int:
        return max(self.nodes, default=-1) + 1

    def order(self) -> list[int]:
        """Each node after its operands, and otherwise as they were added."""
        if all(source < id for id, node in self.nodes.items() for source in node.sources):
            return sorted(self.nodes)
        return list(TopologicalSorter({id: node.sources for id, node in self.nodes.items()}).static_order())

    def add(self, op: str, after: int | None = None) -> "Draft":
        """The new node has the id `next_id`, and reads `after` if it can."""
        operands: list[Operand] = [None] * len(operation_of(op).operands)
        if sum(node.op != OUTPUT for node in self.nodes.values()) >= limits.GRAPH_NODES and op != OUTPUT:
            raise Error(f"A graph has at most {limits.GRAPH_NODES:,} nodes.")
        if operands and after is not None and after in self.nodes and self.nodes[after].op != OUTPUT:
            operands[0] = after
        stem, taken = {"tensor": "x", OUTPUT: "y"}.get(op, op), {node.name for node in self.nodes.values()}
        name = next(n for n in (f"{stem}_{i}" if i else stem for i in itertools.count()) if n not in taken)
        # A new input is like the last, so that it fits the graph as it stands.
        inputs = [node.attributes for node in self.nodes.values() if not node.operands]
        attributes = {} if operands else inputs[-1] if inputs else {"shape": "512, 512"}
        return self._with(self.next_id, Node(name, op, tuple(operands), attributes))

    def delete(self, id: int) -> "Draft":
        """Readers of a node with one operand read that operand instead, so that a chain closes up."""
        sources = self.nodes[id].sources
        heir = sources[0] if len(self.nodes[id].operands) == len(sources) == 1 else None
        nodes = {
            other: replace(
                node, operands=tuple(heir if operand == id else operand for operand in node.operands)
            )
            for other, node in self.nodes.items()
            if other != id
        }
        return replace(self, nodes=nodes)

    def connect(self, id: int, position: int, operand: Operand) -> "Draft":
        node = self.nodes[id]
        if isinstance(operand, int) and self.nodes[operand].op == OUTPUT:
            raise Error("An output is the end of the line. Connect the node above it instead.")
        operands = (*node.operands[:position], operand, *node.operands[position + 1 :])
        draft = self._with(id, replace(node, operands=operands).with_a_free_port())
        try:
            draft.order()
        except CycleError:
            raise Error(f"{node.name} cannot read that: it would depend on its own result.") from None
        return draft

    def rename(self, id: int, name: str) -> "Draft":
        return self._with(id, replace(self.nodes[id], name=name.strip()))

    def set(self, id: int, attribute: str, text: str) -> "Draft":
        node = self.nodes[id]
        return self._with(id, replace(node, attributes={**node.attributes, attribute: text.strip()}))

    def build(self) -> Built:
        graph, tensors, specs, errors = Graph(self.name), dict[int, Tensor](), {}, {}
        for id in sorted(self.order(), key=lambda id: self.nodes[id].op == OUTPUT):
            node = self.nodes[id]
            try:
                operands = _given_operands(node)
                if not all(source in tensors for source in node.sources):
                    continue
                values = [tensors[o] if isinstance(o, int) else parse(o) for o in operands]
                attributes = {name: parse(text) for name, text in node.attributes.items()}
                if node.op == OUTPUT:
                    graph.output(node.name, values[0], **attributes)
                    specs[id] = replace(graph.outputs[node.name].spec, shape=values[0].shape)
                else:
                    tensors[id] = graph.node(node.op, *values, name=node.name, **attributes)
                    specs[id] = replace(tensors[id].spec, shape=tensors[id].shape)
            except Error as error:  # it is shown on its node, so it need not name that
                errors[id] = re.sub(r"^(Node .*?\)|Output .*?['\"]): ", "", str(error), flags=re.DOTALL)
        return Built(graph, specs, errors)

    def _with(self, id: int, node: Node) -> "Draft":
        return replace(self, nodes={**self.nodes, id: node})


def operation_of(op: str) -> Op:
    return _OutputOp() if op == OUTPUT else find_op(op)


def spell(value: Any) -> str:
    if isinstance(value, Varying):
        return "*".join(f"{f}<={f.max}" if isinstance(f, Dim) else str(f) for f in value.factors)
    if dims_in(value):
        return ", ".join(map(spell, value))
    if isinstance(value, tuple) and value:
        return str(value)[1:-1]
    return "" if value is None else str(value)


def parse(text: str) -> Any:
    """A number, a flag, sizes such as `64, 32`, `64x32` or `tokens<=64, 32`, or else the text itself."""
    if "<=" in text:
        sizes = [product(map(_parse_factor, size.split("*"))) for size in text.rstrip(", ").split(",")]
        return tuple(sizes) if "," in text else sizes[0]
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    is_sizes = re.fullmatch(r"-?\d+(\s*[x× ]\s*-?\d+)+", text)
    try:
        value = ast.literal_eval(",".join(re.findall(r"-?\d+", text)) if is_sizes else text)
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        return text
    return value if isinstance(value, int | float | str | tuple | list) else text


def _parse_factor(text: str) -> Size:
    if not (match := re.fullmatch(r"\s*(?:(\w+)\s*<=\s*)?(-?\d{1,18})\s*", text)):
        raise Error(f"A size is a number, or a Dim with its maximum, as in tokens<=64, not {text.strip()!r}.")
    return Dim(match[1], int(match[2])) if match[1] else int(match[2])


def _given_operands(node: Node) -> list[int | str]:
    operation, operands = operation_of(node.op), node.operands
    if operation.is_variadic and (connected := [operand for operand in operands if operand is not None]):
        return connected
    counts = (count for count in operation.operand_counts if all(o is None for o in operands[count:]))
    stand_ins = {operation.operands.index(name): repr(number) for name, number in operation.stand_ins.items()}
    given = enumerate(operands[: next(counts, len(operands))])
    operands = tuple(stand_ins.get(position) if o is None else o for position, o in given)
    if missing := [name for name, o in zip(operation.operands, operands, strict=False) if o is None]:
        raise Error(f"Nothing is connected to {', '.join(missing) if len(operands) > 1 else 'it'}.")
    return [operand for operand in operands if operand is not None]
