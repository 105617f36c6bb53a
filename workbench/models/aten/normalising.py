"""Puts an ATen graph in the form in which its parts are found. Its results keep their strides."""

import operator
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.passes.fake_tensor_prop import FakeTensorProp

from workbench.models.aten.nodes import arguments, aten, is_call, is_size, source_of, value_of, viewed_by

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_FEW_CHANNELS = 8  # a solver repacks such an image anyway, from any layout
_READS_STRIDES = ("as_strided", "resize", "view_as_complex", "view.dtype", "sym_stride", "sym_storage")


def normalise(module: GraphModule, inputs: Sequence[Any]) -> None:
    nodes = module.graph.nodes
    for node in nodes:
        if node.target in (aten.view.default, aten._unsafe_view.default):
            node.target = aten.reshape.default  # which works in whatever layout its input ends up
    _cancel_transposes(module)
    _merge_equal_reshapes(module)
    if all(map(_ignores_strides, nodes)):
        _keep_channels_last(module, inputs)
    module.recompile()


def _cancel_transposes(module: GraphModule) -> None:
    """Two that undo each other would keep a residual add out of the matmul before them."""
    (output,) = module.graph.find_nodes(op="output")
    for node in module.graph.find_nodes(op="call_function", target=aten.transpose.int):
        first, *axes = node.args
        if is_call(first, node.target) and set(first.args[1:]) == set(axes) and output not in node.users:
            node.replace_all_uses_with(first.args[0])
            module.graph.erase_node(node)
            if not first.users:
                module.graph.erase_node(first)


def _merge_equal_reshapes(module: GraphModule) -> None:
    """Each linear layer flattens its input anew, which would hide that two of them share it."""
    (output,) = module.graph.find_nodes(op="output")
    first: dict[tuple[Node, Any], Node] = {}
    for node in module.graph.find_nodes(op="call_function", target=aten.reshape.default):
        earlier = first.setdefault((node.args[0], str(value_of(node).shape)), node)
        if earlier is not node and output not in node.users:
            node.replace_all_uses_with(earlier)
            module.graph.erase_node(node)


def _ignores_strides(node: Node) -> bool:
    """Another library's operation may rely on the layout that it was traced with."""
    if node.op != "call_function" or node.target is operator.getitem:
        return True
    is_pytorchs = getattr(node.target, "namespace", None) == "aten" or is_size(node)
    return is_pytorchs and not any(word in str(node.target) for word in _READS_STRIDES)


def _wanted_layouts(node: Node) -> dict[int, torch.memory_format]:
    """By the argument's position. Group norm and attention check a layout that was only there by chance."""
    if is_call(node, aten.convolution.default):
        layout = _CHANNELS_LAST.get(value_of(node).dim())
        if layout is None or arguments(node)["transposed"]:
            return {}
        return dict.fromkeys((0, 1) if value_of(node.args[0]).shape[1] >= _FEW_CHANNELS else (1,), layout)
    if is_call(node, aten.native_group_norm.default) and value_of(node.args[0]).is_contiguous():
        return {0: torch.contiguous_format}
    return dict.fromkeys(range(3), torch.contiguous_format) if _is_attention(node) else {}


def _is_attention(node: Node) -> bool:
    return str(node.target).startswith("aten._scaled_dot_product")


def _keep_channels_last(module: GraphModule, inputs: Sequence[Any]) -> None:
    """Converts what enters a convolution. Later layers inherit the layout, so an image is converted once."""
    graph, conversions = module.graph, []
    if not graph.find_nodes(op="call_function", target=aten.convolution.default):
        return
    traced = {node: value.stride() for node in graph.nodes if torch.is_tensor(value := value_of(node))}
    for node in list(graph.nodes):
        for position, layout in _wanted_layouts(node).items():
            with graph.inserting_before(node):
                options = {"memory_format": layout}
                conversions.append(graph.call_function(aten.clone.default, (node.args[position],), options))
            conversions[-1].meta["nn_module_stack"] = node.meta.get("nn_module_stack", {})
            node.update_arg(position, conversions[-1])

    mode = torch._guards.detect_fake_mode(inputs)
    FakeTensorProp(module, mode).propagate_dont_convert_inputs(*inputs)
    first: dict[tuple[Node, torch.memory_format], Node] = {}
    for node in conversions:
        (source,), (reader,), layout = node.all_input_nodes, node.users, node.kwargs["memory_format"]
        value = value_of(source)
        is_needless = (
            value.stride(-1) == 1 if _is_attention(reader) else value.is_contiguous(memory_format=layout)
        )
        if (kept := source if is_needless else first.setdefault((source, layout), node)) is not node:
            node.replace_all_uses_with(kept)
            graph.erase_node(node)
    FakeTensorProp(module, mode).propagate_dont_convert_inputs(*inputs)
    if _restore_results(graph, traced):
        FakeTensorProp(module, mode).propagate_dont_convert_inputs(*inputs)


def _restore_results(graph: Graph, traced: Mapping[Node, tuple[int, ...]]) -> bool:
    """Whether any needed its strides back. A view is taken anew, so results that shared memory still do."""
    (output,) = graph.find_nodes(op="output")

    @cache
    def restored(node: Node) -> Node:
        if viewed := viewed_by(node):
            return graph.node_copy(node, lambda each: restored(each) if each is viewed else each)
        value = value_of(node)
        if value._has_symbolic_sizes_strides:  # a call cannot hold such sizes, so only their order is given
            order = sorted(range(value.dim()), key=lambda axis: -traced[node][axis])
            ordered = graph.call_function(aten.permute.default, (node, order))
            dense = graph.call_function(
                aten.clone.default, (ordered,), {"memory_format": torch.contiguous_format}
            )
            return graph.call_function(aten.permute.default, (dense, [*map(order.index, range(len(order)))]))
        where = {"dtype": value.dtype, "device": value.device}
        target = graph.call_function(aten.empty_strided.default, (list(value.shape), traced[node]), where)
        return graph.call_function(aten.copy.default, (target, node))

    sources = {node: source_of(node) for node in output.all_input_nodes if node in traced}
    changed = [node for node, each in sources.items() if value_of(each).stride() != traced[each]]
    with graph.inserting_before(output):
        for node in changed:
            output.replace_input_with(node, restored(node))
    return bool(changed)
