"""Finds gated MLPs: two products of one input that meet in a pointwise gate, such as SwiGLU's.

The fuser makes one `gated_matmul` problem of such a pair, so that neither product is stored.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations, pairwise

from workbench.graph.graph import Output, Tensor
from workbench.graph.node import Value
from workbench.ops.matmul import GATED_MATMUL, Matmul
from workbench.ops.pointwise import Pointwise
from workbench.ops.view import Slice


class Gates:
    """`nodes` and `outputs` are a graph's, and the nodes are in running order."""

    def __init__(self, nodes: Sequence[Tensor], outputs: Mapping[str, Output]) -> None:
        self.nodes, self.outputs = nodes, outputs
        self._order = {node: index for index, node in enumerate(nodes)}
        # Those that an output depends on. None stands for an output itself.
        self._readers: dict[Value, set[Tensor | None]] = defaultdict(set)
        for output in outputs.values():
            self._readers[output.tensor].add(None)
        for node in reversed(nodes):
            for operand in node.operands if node in self._readers else ():
                self._readers[operand].add(node)

    def pairs(self) -> dict[Tensor, Tensor]:
        """The later product of each gate, by the earlier."""
        products: dict[Value, list[Tensor]] = defaultdict(list)
        for node in self.nodes:
            if node in self._readers and _is_product(node):
                products[node.operands[0]].append(node)
        return {
            first: second
            for siblings in products.values()
            for first, second in combinations(siblings, 2)
            if GATED_MATMUL.are_alike(first, second) and self._meet_in_a_gate(first, second)
        }

    def with_weights_sliced(self) -> "Gates":
        """Where a gate reads two slices of one product, each becomes a product of sliced weights."""
        chains: dict[Tensor, list[Tensor]] = {}
        for whole in self.nodes:
            readers = self._readers.get(whole, set())
            halves = [node for node in readers if node and _slices_columns(node)]
            if len(readers) == len(halves) == 2 and self._meet_in_a_gate(*halves):
                chains |= dict.fromkeys(halves, self._chain_to(whole))
        if not any(chains.values()):
            return self
        nodes: list[Tensor] = []
        new: dict[Tensor, Tensor] = {}
        for node in self.nodes:
            if chains.get(node):
                nodes += _sliced_chain([new[each] for each in chains[node]], node)
            else:
                operands = (new[each] if isinstance(each, Tensor) else each for each in node.operands)
                nodes.append(replace(node, operands=tuple(operands)))
            new[node] = nodes[-1]
        return Gates(
            nodes, {name: replace(out, tensor=new[out.tensor]) for name, out in self.outputs.items()}
        )

    def _meet_in_a_gate(self, first: Tensor, second: Tensor) -> bool:
        """Whether only pointwise steps read the two until one value is left, and do more than add them."""
        sources: dict[Value, set[Tensor]] = {first: {first}, second: {second}}
        pending, is_gated = self._readers[first] | self._readers[second], False
        while None not in pending:
            node = min(filter(None, pending), key=self._order.__getitem__)
            op = node.definition
            if not isinstance(op, Pointwise) or not node.shape == first.shape == second.shape:
                return False
            read = [sources[operand] for operand in node.operands if operand in sources]
            sources[node] = set().union(*read)
            is_gated |= len(read) > 1 and len(sources[node]) > 1 and op.gates
            if pending == {node}:
                return is_gated
            pending = pending - {node} | self._readers[node]
        return False

    def _chain_to(self, last: Tensor) -> list[Tensor]:
        """A product and the steps, such as adding a bias, that lead from it to `last` alone. Or else none."""
        chain = [last]
        while _is_elementwise(node := chain[-1]):
            own = [
                each
                for each in node.operands
                if isinstance(each, Tensor) and each.definition.computes and self._readers[each] == {node}
            ]
            if not own or own[0].shape != node.shape:
                return []
            chain.append(own[0])
        return chain[::-1] if _is_product(node) else []


def _is_product(node: Tensor) -> bool:
    return isinstance(node.definition, Matmul) and GATED_MATMUL.takes(node)


def _is_elementwise(node: Tensor) -> bool:
    return isinstance(node.definition, Pointwise) and not node.definition.per_channel


def _slices_columns(node: Tensor) -> bool:
    return isinstance(node.definition, Slice) and node.attributes["axis"] in (-1, len(node.shape) - 1)


def _sliced_chain(chain: Sequence[Tensor], cut: Tensor) -> list[Tensor]:
    """The nodes that compute just the columns of `cut`. Each is named as the node that it stands for."""
    nodes: list[Tensor] = []

    def add(like: Tensor, operands: Sequence[Value], **changes: int) -> Tensor:
        node = like.definition.apply(tuple(operands), {**like.attributes, **changes})
        nodes.append(replace(like, **vars(node)))
        return nodes[-1]

    def columns_of(operand: Value) -> Value:
        has_columns = isinstance(operand, Tensor) and operand.shape[-1:] == chain[0].shape[-1:]
        return add(cut, [operand], axis=-1) if has_columns else operand

    x, weights = chain[0].operands
    value = add(chain[0], [x, columns_of(weights)])
    for before, step in pairwise(chain):
        value = add(step, [value if each is before else columns_of(each) for each in step.operands])
    return nodes
