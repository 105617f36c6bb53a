"""Spells out PyTorch's attention layers, whose fast paths are each one opaque call.

Their slow path puts the sequence before the batch, which costs five copies in each layer.
"""

import copy
import inspect
from typing import Any

from torch import Tensor
from torch.fx import GraphModule, Node
from torch.nn import functional as F

from workbench.models.aten.nodes import aten

_ABSENT_OPTIONS = ["bias_k", "add_zero_attn", "key_padding_mask", "need_weights", "attn_mask", "is_causal"]
_ABSENT_OPTIONS += ["use_separate_proj_weight", "static_k", "static_v"]
_PROJECTIONS = ("in_proj_weight", "in_proj_bias", "out_proj_weight", "out_proj_bias")


def _self_attention(x: Tensor, heads: int, *projections: Tensor, hidden: Tensor | None = None) -> Tensor:
    """Of (batch, sequence, width), with `_PROJECTIONS`.

    The fast paths hide a key wherever their mask is not 0. It is (batch, key), or has all four axes.
    """
    seen = None if hidden is None else (hidden if hidden.dim() == 4 else hidden[:, None, None]) == 0
    q, k, v = F.linear(x, *projections[:2]).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    return F.linear(
        F.scaled_dot_product_attention(q, k, v, seen).transpose(1, 2).flatten(2), *projections[2:]
    )


def _fast_attention(query: Tensor, key: Tensor, value: Tensor, width: int, heads: int, *rest: Any) -> Any:
    mask, need_weights = (*rest[4:], None)[0], (*rest[5:], True)[0]
    if need_weights or not query is key is value:
        return NotImplemented
    return _self_attention(query, heads, *rest[:4], hidden=mask), query.new_empty(0)


def _fast_encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Any:
    projections, (uses_gelu, norms_first, eps), norms, mlp = rest[:4], rest[4:7], rest[7:11], rest[11:15]

    def attend(x: Tensor) -> Tensor:
        return _self_attention(x, heads, *projections, hidden=(*rest[15:], None)[0])

    def feed_forward(x: Tensor) -> Tensor:
        return F.linear((F.gelu if uses_gelu else F.relu)(F.linear(x, *mlp[:2])), *mlp[2:])

    for block, (weight, bias) in ((attend, norms[:2]), (feed_forward, norms[2:])):
        if norms_first:
            x = x + block(F.layer_norm(x, (width,), weight, bias, eps))
        else:
            x = F.layer_norm(x + block(x), (width,), weight, bias, eps)
    return x


DECOMPOSITIONS = {
    aten._native_multi_head_attention.default: _fast_attention,
    aten._transformer_encoder_layer_fwd.default: _fast_encoder_layer,
}


def with_batches_first(dynamo_graph: GraphModule) -> GraphModule:
    """Mends the slow path of a layer that has `batch_first`. The graph that is given stays as it is."""
    calls = {"op": "call_function", "target": F.multi_head_attention_forward}
    if not dynamo_graph.graph.find_nodes(**calls):
        return dynamo_graph
    module = copy.deepcopy(dynamo_graph)
    for node in module.graph.find_nodes(**calls):
        bound = inspect.signature(F.multi_head_attention_forward).bind(*node.args, **node.kwargs)
        bound.apply_defaults()
        given, query = bound.arguments, bound.arguments["query"]
        is_plain = query is given["key"] is given["value"] and not any(map(given.get, _ABSENT_OPTIONS))
        drops = given["training"] and given["dropout_p"]
        if is_plain and not drops and _swaps_batch_and_sequence(query):
            projections = [given[name] for name in _PROJECTIONS]
            node.target, node.args, node.kwargs = (
                _sequence_first,
                (query, given["num_heads"], *projections),
                {},
            )
    module.recompile()
    return module


def _swaps_batch_and_sequence(node: Node) -> bool:
    return node.target == "transpose" and node.args[1:] == (1, 0) and node.meta["example_value"].dim() == 3


def _sequence_first(x: Tensor, heads: int, *projections: Tensor) -> tuple[Tensor, None]:
    return _self_attention(x.transpose(0, 1), heads, *projections).transpose(0, 1), None
