"""The ATen calls that a part starts from, as operations of our graphs."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from workbench.core.errors import Unsupported
from workbench.graph.graph import Tensor
from workbench.models.aten.builder import Builder
from workbench.models.aten.nodes import arguments, aten, is_call, value_of
from workbench.models.aten.steps import scaled, shape_of

PRODUCTS = (aten.mm.default, aten.addmm.default)


class Anchor(NamedTuple):
    nodes: list[Node]  # in running order, so the last has the result
    add_to: Callable[[Builder], Tensor]


def anchor_at(node: Node) -> Anchor | None:
    if node.target in _CALLS:
        return Anchor([node], partial(_CALLS[node.target], node=node))
    return _written_out_rms_norm(node)


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise Unsupported(f"There is no kernel for {otherwise}.")


def _matmul(builder: Builder, node: Node) -> Tensor:
    a, b = (builder.input(each) for each in node.args[-2:])
    may_round = value_of(node).is_cuda and torch.backends.cuda.matmul.fp32_precision == "tf32"
    return builder.graph.matmul(a, b, fpmath="tf32" if may_round and a.dtype == "f32" else None)


def _matmul_with_bias(builder: Builder, node: Node) -> Tensor:
    given = arguments(node)
    product = scaled(_matmul(builder, node), given["alpha"])
    if not given["beta"]:  # the bias may then hold anything, even NaN
        return product
    return product + scaled(builder.operand(given["self"], builder.shape), given["beta"])


def _per_axis(values: list[int], image: Tensor) -> list[int]:
    return list(values) * (len(image.shape) - 2) if len(values) == 1 else list(values)


def _convolution(builder: Builder, node: Node) -> Tensor:
    given = arguments(node)
    _require(not given["transposed"], "a transposed convolution")
    image, filters = builder.input(given["input"]), builder.input(given["weight"])
    sliding: dict[str, Any] = {
        name: _per_axis(given[name], image) for name in ("stride", "padding", "dilation")
    }
    result = builder.graph.conv(image, filters, groups=given["groups"], **sliding)
    bias = given["bias"]
    return result if bias is None else result + builder.operand(bias, builder.shape, is_per_channel=True)


def _pool(builder: Builder, node: Node) -> Tensor:
    given = arguments(node)
    is_plain = not given.get("divisor_override") and len(builder.shape) == 4
    _require(is_plain and set(given.get("dilation", [1])) == {1}, "a pool with these options")
    image = builder.input(given["self"])
    window = _per_axis(given["kernel_size"], image)
    sliding: dict[str, Any] = {
        name: _per_axis(given[name] or window, image) for name in ("stride", "padding")
    }
    if "count_include_pad" in given:
        result = builder.graph.avg_pool(image, window, include_padding=given["count_include_pad"], **sliding)
    else:
        result = builder.graph.max_pool(image, window, **sliding)
    _require(result.shape == builder.shape, "a pool whose ceil_mode adds a window")
    return result


def _mean(builder: Builder, node: Node) -> Tensor:
    given = arguments(node)
    return builder.graph.mean(builder.input(given["self"]), given["dim"] or None, keepdims=given["keepdim"])


def _softmax(builder: Builder, node: Node) -> Tensor:
    given = arguments(node)
    return builder.graph.softmax(builder.input(given["self"]), given["dim"])


def _norm(builder: Builder, node: Node) -> Tensor:
    given, graph = arguments(node), builder.graph
    x, axes = builder.input(given["input"]), tuple(range(-len(given["normalized_shape"]), 0))
    weight, bias = (given.get(name) for name in ("weight", "bias"))
    normalise = graph.layer_norm if "bias" in given else graph.rms_norm
    _require(given["eps"] is not None, "a norm without an eps")
    result = normalise(x, eps=given["eps"], axes=axes)
    result = result if weight is None else result * builder.operand(weight, builder.shape)
    return result if bias is None else result + builder.operand(bias, builder.shape)


def _written_out_rms_norm(square: Node) -> Anchor | None:
    """x * rsqrt(mean(x ** 2) + eps), often between conversions to f32 and back, as in `transformers`."""
    if not is_call(square, aten.pow.Tensor_Scalar) or square.args[1] != 2:
        return None
    chain, (x,) = [square], square.all_input_nodes
    for targets in (
        (aten.mean.dim,),
        (aten.add.Tensor, aten.add.Scalar),
        (aten.rsqrt.default,),
        (aten.mul.Tensor,),
    ):
        users = list(chain[-1].users)
        if len(users) != 1 or not is_call(users[0], *targets):
            return None
        chain += users
    _, mean, shifted, _, product = chain
    axes, eps = arguments(mean)["dim"], arguments(shifted)["other"]
    is_norm = arguments(mean)["keepdim"] and isinstance(eps, float) and arguments(shifted)["alpha"] == 1
    is_widened = is_call(x, aten._to_copy.default) and value_of(x).dtype == torch.float32
    narrow = x.all_input_nodes[0] if is_widened else x
    if not is_norm or {x, narrow}.isdisjoint(product.all_input_nodes):  # T5 scales the narrow one
        return None
    if is_widened and set(x.users) <= {square, product}:
        chain, x = [x, *chain], narrow
    return Anchor(chain, lambda builder: builder.graph.rms_norm(builder.input(x), eps=eps, axes=axes))


def _unrepeated(node: Node) -> Node:
    """Keys or values as they were before `repeat_kv` copied each head for its group of query heads."""
    source = repeated = node
    for target in (aten.reshape.default, aten.clone.default, aten.expand.default):
        if is_call(source, target):
            repeated, source = source, source.all_input_nodes[0]
    while is_call(source, aten.slice.Tensor) and shape_of(source) == shape_of(source.all_input_nodes[0]):
        source = source.all_input_nodes[0]
    if not is_call(source, aten.unsqueeze.default) or source.args[1] != 2:
        return node
    heads, (batch, all_heads, *rest) = source.all_input_nodes[0], shape_of(node)
    count = shape_of(heads)[1]
    is_grouped = shape_of(repeated) == (batch, count, all_heads // count, *rest)
    return heads if is_grouped and shape_of(heads) == (batch, count, *rest) else node


def _attention(builder: Builder, node: Node) -> Tensor:
    given = arguments(node)
    _require(not given["dropout_p"], "attention with dropout")
    keys, values = (_unrepeated(given[name]) for name in ("key", "value"))
    if shape_of(keys)[1] != shape_of(values)[1]:
        keys, values = given["key"], given["value"]
    q, k, v = map(builder.input, (given["query"], keys, values))
    mask = given.get("attn_bias") or given.get("attn_mask")
    # FlashAttention's own call aligns the mask differently from the others.
    is_from_end = node.target is aten._scaled_dot_product_flash_attention.default and q.shape[2] != k.shape[2]
    causal = given["is_causal"] and ("bottom_right" if is_from_end else True)
    return builder.graph.attention(q, k, v, causal, given["scale"], mask and builder.input(mask))


_CALLS: dict[Any, Callable[..., Tensor]] = {
    aten.mm.default: _matmul,
    aten.bmm.default: _matmul,
    aten.addmm.default: _matmul_with_bias,
    aten.baddbmm.default: _matmul_with_bias,
    aten.convolution.default: _convolution,
    aten.max_pool2d_with_indices.default: _pool,
    aten.avg_pool2d.default: _pool,
    aten.mean.dim: _mean,
    aten._softmax.default: _softmax,
    aten.native_layer_norm.default: _norm,
    aten._fused_rms_norm.default: _norm,
    aten._scaled_dot_product_flash_attention.default: _attention,
    aten._scaled_dot_product_flash_attention_for_cpu.default: _attention,
    aten._scaled_dot_product_efficient_attention.default: _attention,
    aten._scaled_dot_product_cudnn_attention.default: _attention,
}
