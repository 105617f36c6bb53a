"""ATen's pointwise calls, as steps of our graphs."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from workbench.core.errors import Unsupported
from workbench.graph.graph import Graph, Tensor
from workbench.models.aten.builder import Builder, Folded
from workbench.models.aten.nodes import RESHAPES, arguments, aten, value_of

BATCHNORM = aten._native_batch_norm_legit_no_training.default
BATCHNORM_PARAMETERS = ("weight", "bias", "running_mean", "running_var")


def _clamp(g: Graph, x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    if min is None or max is None or min > max:
        raised = x if min is None else g.max(x, min)
        return raised if max is None else g.min(raised, max)
    return g.relu(x, lower_clip=min, upper_clip=max)


def _hard_sigmoid(g: Graph, x: Tensor) -> Tensor:
    return g.relu(x + 3, upper_clip=6) * (1 / 6)


def _power(g: Graph, x: Tensor, exponent: Any) -> Tensor:
    if exponent not in (2, 3):
        raise Unsupported(f"There is no step for the power {exponent}.")
    return x * x if exponent == 2 else x * x * x


def scaled(value: Any, alpha: Any) -> Any:
    return value if alpha == 1 else value * alpha


# Each takes the graph, and then the call's arguments in the order of its schema.
_STEPS: dict[Any, Callable[..., Tensor]] = {
    aten.relu.default: Graph.relu,
    aten.sigmoid.default: Graph.sigmoid,
    aten.tanh.default: Graph.tanh,
    aten.exp.default: Graph.exp,
    aten.abs.default: Graph.abs,
    aten.sqrt.default: Graph.sqrt,
    aten.silu.default: Graph.silu,
    aten.neg.default: lambda g, x: -x,
    aten.gelu.default: lambda g, x, approximate: g.gelu_tanh(x) if approximate == "tanh" else g.gelu_erf(x),
    aten.leaky_relu.default: lambda g, x, slope: g.relu(x, negative_slope=slope),
    aten.hardtanh.default: _clamp,
    aten.clamp.default: _clamp,
    aten.clamp_min.default: _clamp,
    aten.hardsigmoid.default: _hard_sigmoid,
    aten.hardswish.default: lambda g, x: x * _hard_sigmoid(g, x),
    aten.pow.Tensor_Scalar: _power,
    aten.add.Tensor: lambda g, a, b, alpha: g.add(a, scaled(b, alpha)),
    aten.sub.Tensor: lambda g, a, b, alpha: g.sub(a, scaled(b, alpha)),
    aten.mul.Tensor: Graph.mul,
    aten.mul.Scalar: Graph.mul,
    aten.div.Tensor: Graph.div,
    aten.maximum.default: Graph.max,
    aten.minimum.default: Graph.min,
    aten.reciprocal.default: lambda g, x: g.div(1, x),
    aten.rsub.Scalar: lambda g, a, b, alpha: g.sub(b, scaled(a, alpha)),
}


def is_step(node: Node) -> bool:
    return node.target in _STEPS or node.target in (BATCHNORM, aten._to_copy.default) or moves_nothing(node)


def moves_nothing(node: Node) -> bool:
    return node.target in RESHAPES or node.target is operator.getitem


def shape_of(node: Node) -> tuple[int, ...]:
    value = value_of(node)
    return tuple((value[0] if isinstance(value, tuple | list) else value).shape)


def add_step(builder: Builder, node: Node) -> Tensor:
    shape = shape_of(node)
    if moves_nothing(node):
        return builder.values[node.all_input_nodes[0]]
    given = arguments(node)
    if node.target is aten._to_copy.default:
        # As in Inductor's fused kernels, rounding to the part's own dtype waits until the result is stored.
        x, dtype = builder.values[given["self"]], value_of(node).dtype
        return x if dtype in (torch.float32, builder.dtype) else builder.graph.cast(x, dtype)
    if node.target is not BATCHNORM:
        return _STEPS[node.target](builder.graph, *(builder.operand(each, shape) for each in given.values()))
    # All the graph's batchnorms are folded at its start.
    if not all(getattr(given[name], "op", None) == "placeholder" for name in BATCHNORM_PARAMETERS):
        raise Unsupported("A batchnorm's parameters are missing, or are computed.")
    scale, shift = (builder.operand(Folded(node, index), shape, is_per_channel=True) for index in (0, 1))
    return builder.values[given["input"]] * scale + shift
