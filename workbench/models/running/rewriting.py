"""Replaces parts of an ATen graph by calls of our kernels."""

from collections.abc import Collection, Mapping

from torch.fx import Graph, GraphModule, Node

from workbench.engines.compiling import compile_all
from workbench.models.aten.builder import Folded
from workbench.models.aten.nodes import is_size, is_view, source_of
from workbench.models.aten.parts import Part
from workbench.models.aten.varying import VaryingPart
from workbench.models.running.folding import fold_in
from workbench.models.running.operator import register, run
from workbench.models.running.packing import pack_together
from workbench.models.running.ranges import Ranges, register_ranges, run_varying
from workbench.plans.choosing import Decision


def rewritten(
    module: GraphModule, chosen: Mapping[Part, Decision | Ranges], weights: Collection[Node]
) -> GraphModule:
    """A copy of the module. `weights` are its inputs that are parameters of the model."""
    decisions = [each for choice in chosen.values() for each in _decisions_of(choice)]
    for device in {decision.search_space.device for decision in decisions}:
        own = (each for each in decisions if each.search_space.device == device)
        compile_all([kernel for each in own for kernel in each.solution.kernels], device)
    graph = Graph()
    copies: dict[Node, Node] = {}
    graph.output(graph.graph_copy(module.graph, copies))
    batchnorms = [each.batchnorm for part in chosen for each in part.sources if isinstance(each, Folded)]
    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        folded = fold_in(graph, list(dict.fromkeys(batchnorms)), copies)
    followers = _downstream([part.result for part in chosen], module.graph)
    for part, choice in chosen.items():
        # A kernel may load weights while the one before it drains, but not while the user's code writes them.
        is_later = any(source in followers for source in part.sources)
        ready = tuple(
            index
            for index, each in enumerate(part.sources)
            if is_later and isinstance(each, Node) and source_of(each) in weights
        )
        inputs = [folded[each] if isinstance(each, Folded) else copies[each] for each in part.sources]
        call = copies[part.result]
        call.kwargs = {}
        if isinstance(choice, Decision):
            call.target, call.args = run, (register(part, choice, ready), inputs)
        else:
            assert isinstance(part, VaryingPart)
            sizes = [copies[node] for node in part.symbols.values()]
            call.target, call.args = run_varying, (register_ranges(part, choice, ready), inputs, sizes)
        for node in reversed(part.nodes[:-1]):
            graph.erase_node(copies[node])
    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        pack_together(graph, [copies[node] for node in module.graph.nodes if node in weights])
    result = GraphModule(module, graph)
    graph.eliminate_dead_code()
    result.recompile()
    return result


def needs_inductor(module: GraphModule) -> bool:
    """Whether a rewritten graph holds more than our operations and views."""
    calls = (node for node in module.graph.nodes if node.op == "call_function")
    return not all(
        is_view(node) or is_size(node) or getattr(node.target, "namespace", None) == run.namespace
        for node in calls
    )


def _decisions_of(choice: Decision | Ranges) -> Collection[Decision]:
    return [choice] if isinstance(choice, Decision) else choice.values()


def _downstream(starts: Collection[Node], graph: Graph) -> set[Node]:
    reached = set(starts)
    for node in graph.nodes:
        if not reached.isdisjoint(node.all_input_nodes):
            reached.add(node)
    return reached
