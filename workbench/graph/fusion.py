"""Cuts a graph into problems, and says which buffers each reads and writes.

Transposes and reshapes are views, which cost nothing. A pointwise node or a matmul is fused into
its consumers when they all lie in one pointwise chain and nothing else needs its value.
"""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from workbench.core.errors import Error
from workbench.graph.graph import Graph, Output, Tensor
from workbench.graph.pointwise import POINTWISE
from workbench.graph.problem import Argument, Problem, Step
from workbench.graph.tensors import TensorSpec

# Every input of a problem is a kernel parameter and a stream of loads, so a longer chain is cut.
MOST_INPUTS = 16

_VIEWS = ("transpose", "reshape")

# The name of a graph's input or output, or the number of an intermediate.
Buffer = str | int


@dataclass(frozen=True)
class Stage:
    problem: Problem
    inputs: tuple[Buffer, ...]
    output: Buffer


@dataclass(frozen=True)
class _Stored:
    buffer: Buffer
    spec: TensorSpec


def fuse(graph: Graph) -> list[Stage]:
    """The stages that compute the graph's outputs, in the order they must run."""
    if not graph.outputs:
        raise Error(f"Graph {graph.name!r} has no output. Mark a result with output(name, tensor).")
    return [stage for stage in _Fuser(graph).stages if stage.problem.output.size]


def problems_of(graph: Graph) -> list[Problem]:
    return list(dict.fromkeys(stage.problem for stage in fuse(graph)))


def _tensor_operands(node: Tensor) -> list[Tensor]:
    return [operand for operand in node.operands if isinstance(operand, Tensor)]


class _Fuser:
    def __init__(self, graph: Graph) -> None:
        self.stages: list[Stage] = []
        self._stored: dict[Tensor, _Stored] = {}
        self._consumers: dict[Tensor, list[Tensor]] = defaultdict(list)
        self._outputs: dict[Tensor, list[str]] = defaultdict(list)
        for name, output in graph.outputs.items():
            self._outputs[output.tensor].append(name)
        needed = self._find_needed(graph)
        groups = self._group(needed)
        direct = dict(filter(None, (self._write_directly(*item) for item in graph.outputs.items())))

        for node in needed:
            if node.op == "tensor":
                self._stored[node] = _Stored(node.name, node.spec)
            elif node.op in _VIEWS:
                self._stored[node] = self._view(node)
            elif node in groups:
                self._stored[node] = direct.get(node) or _Stored(len(self.stages), node.spec)
                self._emit(groups[node], self._stored[node])
        for name, output in graph.outputs.items():
            if self._stored[output.tensor].buffer != name:
                self._copy(self._stored[output.tensor], _Stored(name, output.spec))

    def _find_needed(self, graph: Graph) -> list[Tensor]:
        needed = []
        for node in reversed(graph.nodes.values()):
            if self._outputs[node] or self._consumers[node]:
                needed.append(node)
                for operand in _tensor_operands(node):
                    self._consumers[operand].append(node)
        return needed[::-1]

    def _group(self, needed: list[Tensor]) -> dict[Tensor, list[Tensor]]:
        """The nodes of each problem in graph order, under the last of them."""
        groups: dict[Tensor, list[Tensor]] = {}
        root_of: dict[Tensor, Tensor] = {}
        for node in reversed(needed):
            if node.op == "tensor" or node.op in _VIEWS:
                continue
            roots = {None if user.op == "matmul" else root_of.get(user) for user in self._consumers[node]}
            root = roots.pop() if len(roots) == 1 and not self._outputs[node] else None
            if root is None or not _can_join(node, groups[root]):
                root = node
            root_of[node] = root
            groups.setdefault(root, []).insert(0, node)
        return groups

    def _write_directly(self, name: str, output: Output) -> tuple[Tensor, _Stored] | None:
        """The node that can store straight into an output, through any views between the two."""
        node, spec = output.tensor, output.spec
        if spec.dtype != node.dtype and len(self._consumers[node]) + len(self._outputs[node]) > 1:
            return None  # the node's other readers must see it in its own dtype
        while node.op in _VIEWS:
            (source,) = _tensor_operands(node)
            if node.op == "transpose":
                undone: TensorSpec | None = spec.transposed(np.argsort(node.attributes["axes"]).tolist())
            else:
                undone = spec.reshaped(source.shape)
            if undone is None or self._outputs[source] or len(self._consumers[source]) > 1:
                return None
            node, spec = source, undone
        return node, _Stored(name, spec)

    def _view(self, node: Tensor) -> _Stored:
        source = self._stored[_tensor_operands(node)[0]]
        if node.op == "transpose":
            return replace(source, spec=source.spec.transposed(node.attributes["axes"]))
        if spec := source.spec.reshaped(node.shape):
            return replace(source, spec=spec)
        copy = _Stored(len(self.stages), source.spec.row_major())
        self._copy(source, copy)
        return replace(copy, spec=replace(node.spec.row_major(), dtype=source.spec.dtype))

    def _copy(self, source: _Stored, target: _Stored) -> None:
        self.stages.append(Stage(Problem((source.spec,), (), target.spec), (source.buffer,), target.buffer))

    def _emit(self, group: list[Tensor], target: _Stored) -> None:
        inputs: list[_Stored] = []
        names: dict[Tensor, str] = {}

        def read(tensor: Tensor) -> str:
            inputs.append(self._stored[tensor])
            return f"x{len(inputs) - 1}"

        def argument(operand: Tensor | float) -> Argument:
            if not isinstance(operand, Tensor):
                return operand
            if operand not in names:
                names[operand] = read(operand)
            return names[operand]

        steps: list[Step] = []
        for node in sorted(group, key=lambda member: member.op != "matmul"):
            if node.op == "matmul":
                step = Step("matmul", tuple(map(read, _tensor_operands(node))))
            else:
                defaults = POINTWISE[node.op].attributes if node.op in POINTWISE else {}
                attributes = tuple({**defaults, **node.attributes}.values())
                step = Step(node.op, tuple(map(argument, node.operands)), attributes)
            names[node] = f"t{len(steps)}"
            steps.append(step)
        problem = Problem(tuple(stored.spec for stored in inputs), tuple(steps), target.spec)
        self.stages.append(Stage(problem, tuple(stored.buffer for stored in inputs), target.buffer))


def _can_join(node: Tensor, group: list[Tensor]) -> bool:
    members = {node, *group}
    if len({o for member in members for o in _tensor_operands(member)} - members) > MOST_INPUTS:
        return False
    # A matmul whose result is then broadcast would be computed once for every copy.
    is_only_matmul = all(member.op != "matmul" for member in group)
    return node.op != "matmul" or (is_only_matmul and node.shape == group[-1].shape)
