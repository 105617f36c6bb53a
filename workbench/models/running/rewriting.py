"""Replaces parts of an ATen graph by calls of our kernels."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from torch.fx import Graph, GraphModule, Node, Proxy
from torch.fx.proxy import GraphAppendingTracer

from workbench.engines.compiling import compile_all
from workbench.models.aten.builder import Folded
from workbench.models.aten.nodes import arguments, aten, source_of
from workbench.models.aten.parts import Part
from workbench.models.aten.steps import BATCHNORM_PARAMETERS
from workbench.models.running.operator import register, run
from workbench.plans.choosing import Decision


def rewritten(module: GraphModule, chosen: Mapping[Part, Decision], weights: Collection[Node]) -> GraphModule:
    """A copy of the module. `weights` are its inputs that are parameters of the model."""
    for device in {decision.search_space.device for decision in chosen.values()}:
        own = (each for each in chosen.values() if each.search_space.device == device)
        compile_all([kernel for each in own for kernel in each.solution.kernels], device)
    graph = Graph()
    copies: dict[Node, Node] = {}
    graph.output(graph.graph_copy(module.graph, copies))
    batchnorms = [each.batchnorm for part in chosen for each in part.sources if isinstance(each, Folded)]
    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        folded = _fold_in(graph, list(dict.fromkeys(batchnorms)), copies)
    followers = _downstream([part.result for part in chosen], module.graph)
    for part, decision in chosen.items():
        # A kernel may load weights while the one before it drains, but not while the user's code writes them.
        is_later = any(source in followers for source in part.sources)
        ready = tuple(
            index
            for index, each in enumerate(part.sources)
            if is_later and isinstance(each, Node) and source_of(each) in weights
        )
        inputs = [folded[each] if isinstance(each, Folded) else copies[each] for each in part.sources]
        call = copies[part.result]
        call.target, call.args, call.kwargs = run, (register(part, decision, ready), inputs), {}
        for node in reversed(part.nodes[:-1]):
            graph.erase_node(copies[node])
    result = GraphModule(module, graph)
    graph.eliminate_dead_code()
    result.recompile()
    return result


def fold_batchnorms(parameters: Sequence[Sequence[Any]], eps: Sequence[float]) -> tuple[Any, Any]:
    """The scales and the shifts, given each batchnorm's `BATCHNORM_PARAMETERS`.

    They are worked out on every call, so no copy of a parameter can go stale. Inductor makes one kernel
    of `foreach` calls, where it would otherwise launch one for each batchnorm.
    """
    weights, biases, means, variances = (
        [each.float() for each in kind] for kind in zip(*parameters, strict=True)
    )
    deviations = aten._foreach_sqrt.default(aten._foreach_add.ScalarList(variances, list(eps)))
    scales = aten._foreach_div.List(weights, deviations)
    return scales, aten._foreach_sub.List(biases, aten._foreach_mul.List(means, scales))


def _fold_in(graph: Graph, batchnorms: list[Node], copies: Mapping[Node, Node]) -> dict[Folded, Node]:
    if not batchnorms:
        return {}
    given = [arguments(node) for node in batchnorms]
    tracer = GraphAppendingTracer(graph)
    parameters = [[Proxy(copies[each[name]], tracer) for name in BATCHNORM_PARAMETERS] for each in given]
    both = fold_batchnorms(parameters, [each["eps"] for each in given])
    return {
        Folded(node, index): both[index][position].node
        for position, node in enumerate(batchnorms)
        for index in (0, 1)
    }


def _downstream(starts: Collection[Node], graph: Graph) -> set[Node]:
    reached = set(starts)
    for node in graph.nodes:
        if not reached.isdisjoint(node.all_input_nodes):
            reached.add(node)
    return reached
