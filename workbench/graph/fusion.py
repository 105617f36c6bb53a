"""Cuts a graph into problems, and says which buffers each reads and writes.

Transposes, reshapes and slices are views, which cost nothing. grouping.py decides what is fused.
"""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace

from workbench.core.errors import Error
from workbench.graph.buffers import BufferId, Stored, as_part
from workbench.graph.gating import Gates
from workbench.graph.graph import Graph, Output, Tensor
from workbench.graph.grouping import Grouping, Readers, tensor_operands
from workbench.graph.problem import Problem
from workbench.ops.base import PREVIOUS, Anchor, Argument, Step, View
from workbench.ops.matmul import GATED_MATMUL
from workbench.ops.pointwise import IDENTITY
from workbench.ops.registry import find_anchor
from workbench.ops.view import Concat
from workbench.tensors.specs import Shape


@dataclass(frozen=True)
class Stage:
    problem: Problem
    inputs: tuple[BufferId, ...]
    output: BufferId
    statistics: tuple[BufferId, ...] = ()
    nodes: tuple[str, ...] = ()  # the names of the nodes that it computes; a copy has none
    saved: tuple[BufferId, ...] = ()  # as in `Problem.saved`
    copied: str | None = None  # for a copy, the name of a node whose value it copies, if that is known

    @property
    def outputs(self) -> tuple[BufferId, ...]:
        return (self.output, *self.statistics, *self.saved)


def fuse(graph: Graph) -> list[Stage]:
    """The stages that compute the graph's outputs, in the order they must run, with Dims at their maximum."""
    if dims := graph.dims:
        graph = graph.at({name: dim.max for name, dim in dims.items()})
    if not graph.outputs:
        raise Error(f"Graph {graph.name!r} has no output. Mark a result with output(name, tensor).")
    return [stage for stage in _Fuser(graph).stages if stage.problem.output.size]


def problems_of(graph: Graph) -> list[Problem]:
    return list(dict.fromkeys(stage.problem for stage in fuse(graph)))


class _Fuser:
    def __init__(self, graph: Graph) -> None:
        self.stages: list[Stage] = []
        self._stored: dict[Tensor, Stored] = {}
        self._numbers = itertools.count()
        self._constants = {name for name, node in graph.inputs.items() if node.attributes["constant"]}
        gates = Gates(list(graph.nodes.values()), graph.outputs).with_weights_sliced()
        readers, self._partners = Readers(gates.nodes, gates.outputs), gates.pairs()
        grouping, needed = Grouping(readers, self._partners), readers.needed
        self._consumers, self._outputs = readers.consumers, readers.outputs
        self._statistics = readers.statistics
        self._anchors, self._saved, groups = grouping.anchors, grouping.saved, grouping.groups
        self._views = {node: op for node in needed if isinstance(op := node.definition, View)}
        self._direct: dict[Tensor, Stored] = {}
        self._dense_copies: dict[Stored, Stored] = {}
        self._place_results(gates.outputs, needed)

        for node in needed:
            if not node.operands:
                self._stored[node] = Stored(node.name, node.spec)
            elif node in self._views:
                self._stored[node] = self._view(node)
            elif isinstance(op := node.definition, Concat):
                self._stored[node] = self._concat(node, op)
            elif node in groups:
                self._stored[node] = self._target(node, self._anchor_op(groups[node]))
                self._emit(groups[node], self._stored[node])
        for name, output in gates.outputs.items():
            self._copy_unless_there(self._stored[output.tensor], Stored(name, output.spec), output.tensor)

    def _place_results(self, outputs: Mapping[str, Output], needed: list[Tensor]) -> None:
        """Finds the nodes that can store straight into an output, or into their part of a concat."""
        for name, output in outputs.items():
            self._write_directly(output.tensor, Stored(name, output.spec))
        for node in reversed(needed):
            if isinstance(op := node.definition, Concat):
                if node not in self._direct or self._direct[node].spec.dtype != node.dtype:
                    self._direct[node] = Stored(next(self._numbers), node.spec)
                whole = self._direct[node]
                for operand, part in zip(tensor_operands(node), op.parts(node, whole.spec), strict=True):
                    if operand.dtype == node.dtype and not self._outputs[operand]:
                        self._write_directly(operand, whole.viewed_as(part))

    def _write_directly(self, node: Tensor, target: Stored) -> None:
        """Gives the target to the node that computes this one, through any views between the two."""
        if target.spec.dtype != node.dtype and len(self._consumers[node]) + len(self._outputs[node]) > 1:
            return  # the node's other readers must see it in its own dtype
        while node in self._views:
            (source,) = tensor_operands(node)
            undone = self._views[node].source(node, target.spec)
            if undone is None or self._outputs[source] or len(self._consumers[source]) > 1:
                return
            node, target = source, target.viewed_as(undone)
        self._direct[node] = target

    def _view(self, node: Tensor) -> Stored:
        source = self._stored[tensor_operands(node)[0]]
        if spec := self._views[node].view(node, source.spec):
            return source.viewed_as(spec)
        copy = Stored(next(self._numbers), source.spec.row_major())
        self._copy(source, copy, tensor_operands(node)[0])
        return replace(copy, spec=replace(node.spec.row_major(), dtype=source.spec.dtype))

    def _concat(self, node: Tensor, op: Concat) -> Stored:
        whole = self._direct[node]
        for operand, part in zip(tensor_operands(node), op.parts(node, whole.spec), strict=True):
            self._copy_unless_there(self._stored[operand], whole.viewed_as(part), operand)
        return whole

    def _target(self, node: Tensor, op: Anchor) -> Stored:
        """Where a problem of this Op writes a node's value."""
        direct = self._direct.get(node)
        is_writable = direct and (not direct.spec.is_view or op.writes_view(direct.spec))
        return direct if direct and is_writable else Stored(next(self._numbers), node.spec)

    def _readable(self, stored: Stored, op: Anchor) -> Stored:
        """A value where a problem of this Op can read it, which for some views is a dense copy."""
        if not stored.spec.is_view or op.reads_view(stored.spec):
            return stored
        if stored not in self._dense_copies:
            self._dense_copies[stored] = Stored(next(self._numbers), stored.spec.dense())
            self._copy(stored, self._dense_copies[stored])
        return self._dense_copies[stored]

    def _with_equal_strides(self, first: Stored, second: Stored) -> list[Stored]:
        """Two weights that the graph computes may be laid out alike, and yet be stored differently."""
        if first.spec.has_strides(second.spec.strides):
            return [first, second]
        copies = [Stored(next(self._numbers), each.spec.row_major()) for each in (first, second)]
        for source, target in zip((first, second), copies, strict=True):
            self._copy(source, target)
        return copies

    def _anchor_op(self, group: list[Tensor]) -> Anchor:
        return next((self._anchors[node] for node in group if node in self._anchors), IDENTITY)

    def _copy_unless_there(self, source: Stored, target: Stored, node: Tensor) -> None:
        ours, theirs = source.spec, target.spec
        is_there = source.buffer == target.buffer and ours.offset == theirs.offset
        if not (is_there and ours.has_strides(theirs.strides)):
            self._copy(source, target, node)

    def _copy(self, source: Stored, target: Stored, node: Tensor | None = None) -> None:
        problem = Problem((source.spec,), (), target.spec)
        self.stages.append(
            Stage(problem, (source.buffer,), target.buffer, copied=node.name if node else None)
        )

    def _emit(self, group: list[Tensor], target: Stored) -> None:
        inputs: list[Stored] = []
        names: dict[tuple[Tensor, Shape | None], str] = {}

        def read(node: Tensor, position: int) -> str:
            operand = node.operands[position]
            assert isinstance(operand, Tensor)
            stored = self._readable(self._stored[operand], self._anchor_op(group))
            if shape := node.definition.aligned_shape(node, position):
                stored = replace(stored, spec=stored.spec.reshaped(shape) or stored.spec)
            inputs.append(stored)
            return f"x{len(inputs) - 1}"

        def argument(node: Tensor, position: int) -> Argument:
            operand = node.operands[position]
            if not isinstance(operand, Tensor):
                return operand
            key = (operand, node.definition.aligned_shape(node, position))
            if key not in names:
                names[key] = read(node, position)
            return names[key]

        anchor = next((node for node in group if node in self._anchors), None)
        own = {p: read(anchor, p) for p in self._anchors[anchor].loaded_operands(anchor)} if anchor else {}
        second = self._partners[anchor] if anchor and self._partners.get(anchor) in group else None
        if second:
            gated = (*own.values(), read(second, 1))
            inputs[1:] = self._with_equal_strides(*inputs[1:])
            (names[second, None],) = GATED_MATMUL.further_values
        constants = {
            name
            for name, each in zip(own.values(), inputs, strict=False)
            if as_part(each.buffer).buffer in self._constants
        }
        first = anchor if anchor and not self._anchors[anchor].takes_prologue else None
        steps: list[Step] = []
        saved: dict[str, Stored] = {}
        for node in sorted(group, key=lambda member: member is not first):
            if node is second:
                continue
            positions = range(len(node.operands))
            arguments = tuple(own[p] if node is anchor and p in own else argument(node, p) for p in positions)
            own_steps = node.definition.steps(node, arguments, constants)
            if second and node is anchor:
                own_steps = GATED_MATMUL.steps(node, gated, constants)
            # Every reader of a saved value sees it as it is stored, as they would without fusion.
            if node in self._saved and node.dtype not in ("f32", node.attributes.get("dtype")):
                own_steps.append(Step("cast", (PREVIOUS,), (node.dtype,)))
            for step in own_steps:
                named = (f"t{len(steps) - 1}" if each == PREVIOUS else each for each in step.arguments)
                steps.append(replace(step, arguments=tuple(named)))
            names[node, None] = f"t{len(steps) - 1}"
            if node in self._saved:
                saved[names[node, None]] = self._stored[node] = self._target(node, self._anchor_op(group))
        op = next(filter(None, (find_anchor(step.op) for step in steps)), IDENTITY)
        saved_specs = tuple((name, stored.spec) for name, stored in saved.items())
        problem = Problem(tuple(stored.spec for stored in inputs), tuple(steps), target.spec, op, saved_specs)
        statistics = tuple(self._place_statistic(node, which) for node in group for which in node.statistics)
        buffers, members = tuple(each.buffer for each in inputs), tuple(dict.fromkeys(n.name for n in group))
        saved_in = tuple(stored.buffer for stored in saved.values())
        self.stages.append(Stage(problem, buffers, target.buffer, statistics, members, saved_in))

    def _place_statistic(self, anchor: Tensor, which: str) -> BufferId:
        """Kernels write every statistic, in f32, whether or not anything reads it."""
        nodes = [node for node in self._statistics[anchor] if node.attributes["which"] == which]
        targets = (self._direct[node] for node in nodes if node in self._direct)
        direct = [each for each in targets if each.spec.dtype == "f32" and not each.spec.is_view]
        buffer = direct[0].buffer if direct else next(self._numbers)
        self._stored |= {node: Stored(buffer, node.spec) for node in nodes}
        return buffer
