"""Decides which nodes of a graph are computed together, as one problem.

A node is fused into its consumers when they all lie in one problem that can take it, and nothing else needs
its value. A row-wise operation can also take a node whose value is needed later, and save that value.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from workbench.graph.graph import Output, Tensor
from workbench.ops.base import Anchor
from workbench.ops.pointwise import POINTWISE
from workbench.ops.view import Statistic
from workbench.tensors.dtypes import COMMON

# Every input and output of a problem is a kernel parameter and a stream of accesses, so fusion stops here.
MOST_INPUTS = 16
MOST_SAVED = 4


def tensor_operands(node: Tensor) -> list[Tensor]:
    return [operand for operand in node.operands if isinstance(operand, Tensor)]


class Readers:
    """What reads each node, among the nodes that the outputs need."""

    def __init__(self, nodes: Sequence[Tensor], outputs: Mapping[str, Output]) -> None:
        self.consumers: dict[Tensor, list[Tensor]] = defaultdict(list)
        self.statistics: dict[Tensor, list[Tensor]] = defaultdict(list)
        self.outputs: dict[Tensor, list[str]] = defaultdict(list)
        self.needed: list[Tensor] = []  # in graph order
        for name, output in outputs.items():
            self.outputs[output.tensor].append(name)
        for node in reversed(nodes):
            if self.outputs[node] or self.consumers[node] or self.statistics[node]:
                self.needed.append(node)
                readers = self.statistics if isinstance(node.definition, Statistic) else self.consumers
                for operand in tensor_operands(node):
                    readers[operand].append(node)
        self.needed.reverse()


class _Use(NamedTuple):
    user: Tensor
    position: int

    @property
    def must_be_stored(self) -> bool:
        return self.user.definition.must_be_stored(self.position)


class Grouping:
    """A problem runs where its last node, its root, stands. `partners` are anchors that may share one."""

    def __init__(self, readers: Readers, partners: Mapping[Tensor, Tensor]) -> None:
        self.anchors = {node: op for node in readers.needed if isinstance(op := node.definition, Anchor)}
        self.groups: dict[Tensor, list[Tensor]] = {}  # each problem's nodes in graph order, by its root
        self.saved: set[Tensor] = set()  # the nodes that their problem stores, besides its root
        self._readers, self._partners = readers, partners
        self._order = {node: index for index, node in enumerate(readers.needed)}
        self._root_of: dict[Tensor, Tensor] = {}
        self._feeds: dict[Tensor, Tensor] = {}  # the row-wise anchor whose prologue a node is in
        self._ends_epilogue = self._epilogue_candidates()
        for node in reversed(readers.needed):
            if node.definition.computes:
                self._place(node)

    def _place(self, node: Tensor) -> None:
        uses = [
            _Use(user, position)
            for user in self._readers.consumers[node]
            for position, operand in enumerate(user.operands)
            if operand is node
        ]
        # Of the problems that read the node, only the first to run could compute it for the others.
        start = min((self._runs_at(use.user) for use in uses), default=None)
        first = [use for use in uses if self._runs_at(use.user) == start]
        is_stored = len(first) < len(uses) or bool(self._readers.outputs[node])
        can_fuse = first and not any(use.must_be_stored for use in first)
        root = self._root_of.get(first[0].user) if can_fuse else None
        anchor = self._row_wise_reader(first)
        if (
            root is None
            or not self._can_join(node, root)
            or (anchor and node in self._ends_epilogue)
            or (is_stored and not (anchor and self._can_save(node, anchor)))
        ):
            root = node
        elif anchor:
            self._feeds[node] = anchor
            if is_stored:
                self.saved.add(node)
        self._root_of[node] = root
        self.groups.setdefault(root, []).insert(0, node)

    def _runs_at(self, node: Tensor) -> int:
        return self._order[self._root_of.get(node, node)]

    def _can_join(self, node: Tensor, root: Tensor) -> bool:
        group, readers = self.groups[root], self._readers
        members = {node, *group}
        if len({each for member in members for each in tensor_operands(member)} - members) > MOST_INPUTS:
            return False
        if node not in self.anchors:
            return True
        # Its statistics would not yet exist for a node that stands before the root.
        users = (user for each in readers.statistics[node] for user in readers.consumers[each])
        if any(self._order[user] <= self._order[root] for user in users):
            return False
        rivals = (self.anchors.keys() & group) - {self._partners.get(node)}
        # An anchor whose result is then broadcast would be computed once for every copy.
        return self.anchors[node].takes_epilogue and node.shape == root.shape and not rivals

    def _row_wise_reader(self, uses: Sequence[_Use]) -> Tensor | None:
        """The row-wise anchor whose operand depends on these uses, which all lie in one problem."""
        for user, position in uses:
            if user in self._feeds:
                return self._feeds[user]
            if position == 0 and user in self.anchors and self.anchors[user].saves_prologue:
                return user
        return None

    def _can_save(self, node: Tensor, anchor: Tensor) -> bool:
        """The kernels compute in f32, and store a saved value once for each element of the operand."""
        is_storable = node.dtype in COMMON and node.shape == anchor.operand_specs[0].shape
        return is_storable and len(self.saved.intersection(self.groups[self._root_of[anchor]])) < MOST_SAVED

    def _epilogue_candidates(self) -> set[Tensor]:
        """The pointwise nodes that can end an anchor's epilogue without widening what it stores.

        A row-wise operation leaves these out of its prologue. For a residual add between a matmul and a
        norm, that saves storing the product and reading it back.
        """
        ends = {node for node, op in self.anchors.items() if op.takes_epilogue}
        for node in self._readers.needed:
            if node.op in POINTWISE and any(
                each in ends
                and each.shape == node.shape
                and each.spec.itemsize >= node.spec.itemsize
                and set(self._readers.consumers[each]) == {node}
                and not self._readers.outputs[each]
                for each in tensor_operands(node)
            ):
                ends.add(node)
        return ends - self.anchors.keys()
