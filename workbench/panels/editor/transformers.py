"""Transformer layers to start from. Their weights are fused, and lie as PyTorch keeps them."""

from workbench.graph.graph import Graph, Tensor


def llama_layer(
    batch: int, tokens: int, heads: int, kv_heads: int, head_size: int, hidden: int, dtype: str
) -> Graph:
    """RMSNorm, rotary embedding, causal grouped attention and SwiGLU, over a prompt."""
    graph, width = Graph("llama layer"), heads * head_size

    def normalised(x: Tensor, name: str) -> Tensor:
        return graph.rms_norm(x, graph.tensor(name, (width,), dtype), eps=1e-5)

    x = graph.tensor("x", (batch, tokens, width), dtype)
    q, k, v = _heads(
        linear(normalised(x, "norm1"), (heads + 2 * kv_heads) * head_size, "_qkv"),
        [heads, kv_heads, kv_heads],
    )
    cos, sin = (graph.tensor(name, (tokens, head_size // 2), dtype) for name in ("cos", "sin"))
    attended = graph.attention(graph.rotary(q, cos, sin), graph.rotary(k, cos, sin), v, causal=True)
    x = x + linear(_merged(attended), width, "_out")
    gate, up = graph.split(linear(normalised(x, "norm2"), 2 * hidden, "_gate_up"), hidden, -1)
    graph.output("y", x + linear(graph.silu(gate) * up, width, "_down"))
    return graph


def vit_block(batch: int, tokens: int, heads: int, head_size: int, hidden: int, dtype: str) -> Graph:
    """LayerNorm, full attention and a GELU MLP."""
    graph, width = Graph("vit block"), heads * head_size

    def normalised(x: Tensor, number: int) -> Tensor:
        scale, shift = (graph.tensor(f"{name}{number}", (width,), dtype) for name in ("scale", "shift"))
        return graph.layer_norm(x, scale, shift, eps=1e-6)

    x = graph.tensor("x", (batch, tokens, width), dtype)
    q, k, v = _heads(linear(normalised(x, 1), 3 * width, "_qkv", bias=True), [heads] * 3)
    x = x + linear(_merged(graph.attention(q, k, v)), width, "_out", bias=True)
    inner = graph.gelu_erf(linear(normalised(x, 2), hidden, "1", bias=True))
    graph.output("y", x + linear(inner, width, "2", bias=True))
    return graph


def linear(x: Tensor, outputs: int, suffix: str, *, bias: bool = False) -> Tensor:
    product = x @ x.graph.tensor(f"w{suffix}", (x.shape[-1], outputs), x.dtype, layout="ba")
    return product + x.graph.tensor(f"b{suffix}", (outputs,), x.dtype) if bias else product


def _heads(qkv: Tensor, counts: list[int]) -> tuple[Tensor, ...]:
    """Views of (batch, heads, sequence, d) into one product."""
    graph = qkv.graph
    every = graph.transpose(graph.reshape(qkv, (*qkv.shape[:2], sum(counts), -1)), (0, 2, 1, 3))
    return graph.split(every, counts, 1)


def _merged(heads: Tensor) -> Tensor:
    batch, _, tokens, _ = heads.shape
    return heads.graph.reshape(heads.graph.transpose(heads, (0, 2, 1, 3)), (batch, tokens, -1))
