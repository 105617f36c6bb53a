"""Small questions about the nodes of an ATen graph."""

import operator
from typing import Any

import torch
from torch.fx import Node

aten = torch.ops.aten
FLOATS = (torch.float32, torch.float16, torch.bfloat16)
SIZED = "workbench_sized"  # in a node's `meta`: its value, with a number for each symbolic size
# These keep the elements in their logical order.
RESHAPES = {aten.reshape.default, aten.squeeze.dim, aten.squeeze.dims, aten.unsqueeze.default}
RESHAPES |= {aten.clone.default, aten.alias.default, aten.detach.default}


def value_of(node: Node) -> Any:
    """The node's result as a fake tensor, which has everything but the elements."""
    return node.meta.get(SIZED if SIZED in node.meta else "val")


def is_size(node: Node) -> bool:
    """Whether it is arithmetic on symbolic sizes, which costs no kernel."""
    return isinstance(value_of(node), torch.SymInt | torch.SymFloat | torch.SymBool)


def arguments(node: Node) -> dict[str, Any]:
    """Every argument of an ATen call by its name, defaults included."""
    declared = node.target._schema.arguments
    defaults = {each.name: each.default_value for each in declared}
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


def is_call(node: Any, *targets: Any) -> bool:
    return isinstance(node, Node) and node.target in targets


def is_view(node: Node) -> bool:
    return node.target is operator.getitem or getattr(node.target, "is_view", False)


def viewed_by(node: Node) -> Node | None:
    """The node whose memory this one looks at, if any. A piece of a split looks at the split."""
    call = node.all_input_nodes[0] if node.target is operator.getitem else node
    return node.all_input_nodes[0] if getattr(call.target, "is_view", False) else None


def source_of(node: Node) -> Node:
    """The node whose memory a view looks at."""
    while viewed := viewed_by(node):
        node = viewed
    return node


def main_result(node: Node) -> Node | None:
    """Of a call with several results, the first, if no other is read."""
    if isinstance(value_of(node), torch.Tensor):
        return node
    picks = list(node.users)
    return picks[0] if len(picks) == 1 and picks[0].args[1] == 0 else None


def layer_of(node: Node) -> str:
    """The path of the innermost module that made the call, as `named_modules` spells it."""
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    path = paths[-1].replace("._modules", "") if paths else ""
    names = path.replace("['", ".").replace("']", "").replace("[", ".").replace("]", "").split(".")
    return ".".join(names[2:])  # Dynamo's paths start with L['self']


def is_training(node: Node) -> bool:
    """Whether it drops at random or uses a batch's statistics, as only a module in training mode does."""
    if not hasattr(node.target, "_schema"):
        return False
    given, name = arguments(node), str(node.target)
    if "batch_norm" in name:
        return bool(given.get("training")) and given.get("running_mean") is not None  # instance norm has none
    return bool(given.get("dropout_p")) or "dropout" in name or "bernoulli" in name
