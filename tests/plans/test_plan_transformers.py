"""The panel's transformer layers, end to end, against the same layers written in NumPy."""

import math

import numpy as np
import pytest

import workbench as wb
from workbench.graph.fusion import problems_of
from workbench.panels.editor.transformers import llama_layer, vit_block


def attend(q, k, v, causal=False):
    """On (batch, sequence, heads, d)."""
    k, v = (np.repeat(each, q.shape[2] // each.shape[2], 2) for each in (k, v))
    weights = np.exp(np.einsum("bqhd,bkhd->bhqk", q, k) / math.sqrt(q.shape[-1]))
    weights = np.tril(weights) if causal else weights
    return np.einsum("bhqk,bkhd->bqhd", weights / weights.sum(-1, keepdims=True), v).reshape(*q.shape[:2], -1)


def llama(x, norm1, w_qkv, cos, sin, w_out, norm2, w_gate_up, w_down):
    def normalised(x):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)

    def rotated(heads):
        turned = (heads[..., :8] + 1j * heads[..., 8:]) * (cos + 1j * sin)[:, None]
        return np.concatenate([turned.real, turned.imag], -1)

    q, k, v = np.split((normalised(x) * norm1 @ w_qkv).reshape(*x.shape[:2], -1, 16), [4, 6], 2)
    x = x + attend(rotated(q), rotated(k), v, causal=True) @ w_out
    gate, up = np.split(normalised(x) * norm2 @ w_gate_up, 2, -1)
    return x + gate / (1 + np.exp(-gate)) * up @ w_down


def vit(x, scale1, shift1, w_qkv, b_qkv, w_out, b_out, scale2, shift2, w1, b1, w2, b2):
    def normalised(x):
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)

    qkv = ((normalised(x) * scale1 + shift1) @ w_qkv + b_qkv).reshape(*x.shape[:2], -1, 16)
    x = x + attend(*np.split(qkv, 3, 2)) @ w_out + b_out
    inner = (normalised(x) * scale2 + shift2) @ w1 + b1
    return x + inner * (1 + np.vectorize(math.erf)(inner / math.sqrt(2))) / 2 @ w2 + b2


LAYERS = {
    "llama": (
        lambda dtype: llama_layer(2, 19, 4, 2, 16, 88, dtype),
        llama,
        "rms_norm matmul rotary rotary attention matmul rms_norm gated_matmul matmul",
    ),
    "vit": (
        lambda dtype: vit_block(2, 19, 4, 16, 88, dtype),
        vit,
        "layer_norm matmul attention matmul layer_norm matmul matmul",
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_runs_with_no_copy_and_agrees_with_numpy(name, engine):
    build, answer, operations = LAYERS[name]
    graph, rng = build("f32" if engine == "cpu" else "f16"), np.random.default_rng(0)
    plan = wb.plan(graph, engine=engine)
    assert [key.split()[0] for key in plan.problems] == operations.split()
    assert len(problems_of(graph)) < len(plan.problems)  # the two norms are one problem
    inputs = {}
    for key, tensor in graph.inputs.items():
        inputs[key] = tensor.spec.empty()
        inputs[key][...] = rng.normal(0, tensor.shape[0] ** -0.5 if key[0] == "w" else 0.7, tensor.shape)
    expected = answer(**{key: array.astype(np.float64) for key, array in inputs.items()})
    np.testing.assert_allclose(plan(inputs)["y"], expected, atol=1e-4 if engine == "cpu" else 2e-2)
