"""Folds a graph's batchnorms into a scale and a shift for each channel.

They are worked out on every call, so no copy of a parameter can go stale. All of a graph's batchnorms share a
few launches, where Inductor would make one for each.
"""

import operator
from collections.abc import Mapping, Sequence

import torch
from torch.fx import Graph, Node

from workbench.models.aten.builder import Folded, Placement
from workbench.models.aten.nodes import arguments, aten
from workbench.models.aten.steps import BATCHNORM_PARAMETERS
from workbench.models.running.operator import define

_ALIGNMENT = 4  # f32 channels in 16 bytes


def fold_batchnorms(parameters: Sequence[torch.Tensor], eps: float) -> torch.Tensor:
    """The scales and then the shifts, as two rows. It takes all the weights, then the biases, and so on."""
    weights, shifts, means, variances = rows = torch.cat(list(parameters)).float().view(4, -1)
    weights.mul_(variances.add_(eps).rsqrt_())
    shifts.addcmul_(means, weights, value=-1)
    return rows[:2]


def _empty_rows(parameters: Sequence[torch.Tensor], eps: float) -> torch.Tensor:
    return parameters[0].new_empty((2, sum(map(len, parameters)) // 4), dtype=torch.float32)


_FOLD = define("fold_batchnorms", "(Tensor[] parameters, float eps) -> Tensor", fold_batchnorms, _empty_rows)


def fold_in(graph: Graph, batchnorms: Sequence[Node], copies: Mapping[Node, Node]) -> dict[Folded, Node]:
    """Adds the calls to a copy of the batchnorms' graph."""
    groups: dict[tuple[float, torch.device, bool], list[Node]] = {}
    for node in batchnorms:
        given = arguments(node)
        # An odd size would misalign those after it, which must then be copied.
        is_odd = _channels(node) % _ALIGNMENT > 0
        groups.setdefault((given["eps"], given["weight"].meta["val"].device, is_odd), []).append(node)
    folded = {}
    for (eps, *_), nodes in groups.items():
        parameters = [copies[arguments(node)[name]] for name in BATCHNORM_PARAMETERS for node in nodes]
        rows = graph.call_function(_FOLD, (parameters, eps))
        for index in (0, 1):
            row = graph.call_function(aten.select.int, (rows, 0, index))
            pieces = graph.call_function(aten.split_with_sizes.default, (row, list(map(_channels, nodes))))
            for position, node in enumerate(nodes):
                folded[Folded(node, index)] = graph.call_function(operator.getitem, (pieces, position))
    return folded


def _channels(batchnorm: Node) -> int:
    return Placement.of(Folded(batchnorm, 0)).shape[0]
