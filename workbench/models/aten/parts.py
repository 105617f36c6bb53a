"""Cuts an ATen graph into parts. A part is one problem: an anchor, and the pointwise steps after it."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch.fx import GraphModule, Node

from workbench.core.errors import Error, Unsupported
from workbench.graph.fusion import Stage, fuse
from workbench.graph.graph import Graph
from workbench.models.aten.anchors import PRODUCTS, Anchor, anchor_at
from workbench.models.aten.builder import Builder, Folded
from workbench.models.aten.nodes import (
    FLOATS,
    RESHAPES,
    is_call,
    is_size,
    is_view,
    layer_of,
    main_result,
    value_of,
)
from workbench.models.aten.steps import add_step, is_step, moves_nothing, shape_of

_MOST_STEPS = 24


@dataclass(frozen=True, eq=False)
class Part:
    nodes: list[Node]  # in running order. Only the last is read outside the part
    anchor: Node  # the one whose result has the shape that all its steps work in
    sources: list[Node | Folded]  # of the graph's inputs
    graph: Graph
    stage: Stage

    @property
    def result(self) -> Node:
        return self.nodes[-1]

    @property
    def operands(self) -> list[Node]:
        """What PyTorch's calls read from outside the part."""
        read = (each for node in self.nodes for each in node.all_input_nodes)
        return [each for each in dict.fromkeys(read) if each not in self.nodes]

    @cached_property
    def key(self) -> str:
        return self.stage.problem.key

    @property
    def operation(self) -> str:
        """Its steps, for a person to read."""
        return ", ".join(step.op for step in self.stage.problem.steps)

    @property
    def device(self) -> torch.device:
        return value_of(self.result).device


def cut(module: GraphModule) -> tuple[list[Part], dict[Node, str]]:
    """The parts, and why each other call that computes something is left to PyTorch."""
    parts, refusals = [], {}
    taken: set[Node] = set()
    anchors = {node: anchor for node in module.graph.nodes if (anchor := anchor_at(node))}
    # A written-out norm starts with pointwise calls, which the part before it must leave alone.
    reserved = {node for each in anchors.values() for node in each.nodes if is_step(node)}
    for node, anchor in anchors.items():
        if node not in taken:
            try:
                parts.append(_largest_part(anchor, taken | reserved))
                taken.update(parts[-1].nodes)
            except Error as error:
                refusals[node] = str(error)
    calls = (node for node in module.graph.nodes if node.op == "call_function" and node not in taken)
    return parts, {
        node: refusals.get(node) or _why_left(node) for node in calls if not (is_view(node) or is_size(node))
    }


def _why_left(node: Node) -> str:
    return "It follows no part that it could join." if is_step(node) else "There is no kernel for it."


def _largest_part(anchor: Anchor, taken: set[Node]) -> Part:
    result = main_result(anchor.nodes[-1])
    if result is None:
        raise Unsupported("Its further results are used too.")
    if not math.prod(shape_of(result)):
        raise Unsupported("Its result is empty.")
    core = list(dict.fromkeys([*anchor.nodes, result]))
    steps = _steps_after(core, taken)
    for count in range(len(steps), 0, -1):
        *inner, last = members = sorted([*core, *steps[:count]])
        ends_in_work = last.target not in RESHAPES and isinstance(value_of(last), torch.Tensor)
        if ends_in_work and all(user in members for node in inner for user in node.users):
            try:
                return _part_of(anchor, members)
            except Error:
                continue
    return _part_of(anchor, core)


def _steps_after(core: list[Node], taken: set[Node]) -> list[Node]:
    """The pointwise calls that the result flows into, in running order, with a gate's second product."""
    members, size = list(core), math.prod(shape_of(core[-1]))
    readers = set(core[-1].users)
    while readers and len(members) < _MOST_STEPS:
        readers.remove(node := min(readers))
        if node in taken or not is_step(node) or math.prod(shape_of(node)) != size or not main_result(node):
            break
        for operand in node.all_input_nodes:
            members += [] if operand in members else _second_product(operand, core[0], taken)
        members.append(node)
        readers.update(node.users)
    return members[len(core) :]


def _second_product(operand: Node, first: Node, taken: set[Node]) -> list[Node]:
    """The nodes by which another product of the same input reaches a step, as in a gated MLP."""
    path = [operand]
    while moves_nothing(path[0]):
        path.insert(0, path[0].all_input_nodes[0])
    are_products = is_call(first, *PRODUCTS) and is_call(path[0], *PRODUCTS) and path[0] is not first
    return path if are_products and path[0].args[-2] is first.args[-2] and path[0] not in taken else []


def _part_of(anchor: Anchor, members: list[Node]) -> Part:
    last, value = anchor.nodes[-1], value_of(members[-1])
    for node in members:
        if isinstance(each := value_of(node), torch.Tensor) and (
            each.dtype not in FLOATS or each.device != value.device
        ):
            raise Unsupported(f"It computes in {each.dtype}, and not in f32, f16 or bf16.")
    builder = Builder(layer_of(last) or last.name, value.device, shape_of(last), value.dtype)
    builder.values[last] = anchor.add_to(builder)
    for node in members:
        if node not in anchor.nodes:
            second = anchor_at(node) if is_call(node, *PRODUCTS) else None
            builder.values[node] = second.add_to(builder) if second else add_step(builder, node)
    stages = fuse(graph := builder.finish(members[-1]))
    if len(stages) != 1:
        raise Unsupported("An operand or the result would have to be copied to another layout.")
    return Part(members, last, builder.sources, graph, stages[0])
