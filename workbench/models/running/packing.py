"""Packs a graph's filters channels last, together, before its first layer.

Like batchnorms, they are packed on every call, so no copy can go stale. Checking a kept copy against its
weights would read as much memory as packing does.
"""

import operator
from collections.abc import Collection

from torch.fx import Graph, Node

from workbench.models.aten.nodes import aten, is_call


def pack_together(graph: Graph, weights: Collection[Node]) -> None:
    """Inductor makes a kernel for each `clone`, but only a few for one `_foreach_copy` of them all."""
    clones = [node for weight in weights for node in weight.users if is_call(node, aten.clone.default)]
    if len(clones) < 2:
        return
    sources = [node.args[0] for node in clones]
    targets = [graph.call_function(aten.empty_like.default, node.args, node.kwargs) for node in clones]
    packed = graph.call_function(aten._foreach_copy.default, (targets, sources))
    for position, node in enumerate(clones):
        node.replace_all_uses_with(graph.call_function(operator.getitem, (packed, position)))
