"""Graphs to start from. Each is a function, whose parameters the editor shows as a form."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from workbench.engines.registry import get_backend
from workbench.graph.graph import Graph, Tensor
from workbench.panels.editor.transformers import linear, llama_layer, vit_block
from workbench.tensors.dtypes import COMMON

_ACTIVATIONS = {"none": ""} | {op: op for op in ("relu", "gelu_tanh", "gelu_erf", "swish", "sigmoid", "tanh")}
_LAYOUTS = {"row-major": "ab", "column-major": "ba"}
_BATCHED = {"ab": "abc", "ba": "acb"}


@dataclass(frozen=True)
class Setting:
    """A first sweep should show the device's strength and take seconds, so CPUs and GPUs differ."""

    label: str
    cpu: Any
    gpu: Any = None  # by default, the CPU's
    options: Mapping[str, Any] | None = None  # by label; a size has none

    def first_value(self, engine: str) -> Any:
        value = {"cpu": self.cpu, "gpu": self.gpu}[get_backend(engine).hardware.kind]
        return self.cpu if value is None else value


@dataclass(frozen=True)
class Preset:
    build: Callable[..., Graph]
    settings: dict[str, Setting]  # by parameter


def matmul(
    m: int, n: int, k: int, batch: int, a_layout: str, b_layout: str, dtype: str, bias: bool, activation: str
) -> Graph:
    """y = activation(a @ b + bias). The layouts are those of one matrix of the batch."""
    outer: tuple[int, ...] = ()
    if batch > 1:
        outer, a_layout, b_layout = (batch,), _BATCHED[a_layout], _BATCHED[b_layout]
    graph = Graph("matmul")
    a = graph.tensor("a", (*outer, m, k), dtype, layout=a_layout)
    y = a @ graph.tensor("b", (*outer, k, n), dtype, layout=b_layout)
    if bias:
        y = y + graph.tensor("bias", (n,), dtype)
    graph.output("y", _activated(y, activation))
    return graph


def linear_layer(tokens: int, inputs: int, outputs: int, dtype: str, activation: str) -> Graph:
    graph = Graph("linear layer")
    graph.output(
        "y",
        _activated(linear(graph.tensor("x", (tokens, inputs), dtype), outputs, "", bias=True), activation),
    )
    return graph


def mlp(tokens: int, width: int, hidden: int, dtype: str, activation: str) -> Graph:
    graph = Graph("mlp")
    inner = _activated(linear(graph.tensor("x", (tokens, width), dtype), hidden, "1", bias=True), activation)
    graph.output("y", linear(inner, width, "2", bias=True))
    return graph


def resnet_block(batch: int, channels: int, size: int, dtype: str) -> Graph:
    """The basic block, for inference: two 3×3 convolutions with their batchnorms, and the shortcut."""
    graph = Graph("resnet block")

    def convolved(image: Tensor, number: int) -> Tensor:
        filters = graph.tensor(f"w{number}", (channels, channels, 3, 3), dtype, layout="nhwc")
        names = ("mean", "variance", "scale", "bias")
        statistics = [graph.tensor(f"{name}{number}", (channels,)) for name in names]
        return graph.batchnorm_inference(graph.conv(image, filters, padding=1), *statistics)

    x = graph.tensor("x", (batch, channels, size, size), dtype, layout="nhwc")
    graph.output("y", graph.relu(convolved(graph.relu(convolved(x, 1)), 2) + x))
    return graph


def attention_matmuls(heads: int, length: int, head_size: int, dtype: str) -> Graph:
    """The scaled scores, and the weighted values. The softmax between them is left out."""
    graph = Graph("attention matmuls")
    q, k, v = (graph.tensor(name, (heads, length, head_size), dtype) for name in "qkv")
    graph.output("y", ((q @ k.T) * (1 / math.sqrt(head_size))) @ v)
    return graph


def _activated(x: Tensor, activation: str) -> Tensor:
    return x.graph.node(activation, x) if activation else x


_DTYPE = Setting("Dtype", "f32", "bf16", {name: name for name in COMMON})
_TOKENS = Setting("Tokens", 256, 4096)

PRESETS = {
    "Matmul": Preset(
        matmul,
        {
            **{name: Setting(name.upper(), 512, 4096) for name in "mnk"},
            "batch": Setting("Batch", 1),
            "a_layout": Setting("A (M×K)", "ab", options=_LAYOUTS),
            "b_layout": Setting("B (K×N)", "ab", options=_LAYOUTS),
            "dtype": _DTYPE,
            "bias": Setting("Bias", False, options={"no": False, "yes": True}),
            "activation": Setting("Activation", "", options=_ACTIVATIONS),
        },
    ),
    "Linear layer": Preset(
        linear_layer,
        {
            "tokens": _TOKENS,
            "inputs": Setting("Inputs", 768, 4096),
            "outputs": Setting("Outputs", 768, 4096),
            "dtype": _DTYPE,
            "activation": Setting("Activation", "relu", options=_ACTIVATIONS),
        },
    ),
    "MLP": Preset(
        mlp,
        {
            "tokens": _TOKENS,
            "width": Setting("Width", 384, 4096),
            "hidden": Setting("Hidden", 1536, 14336),
            "dtype": _DTYPE,
            "activation": Setting("Activation", "gelu_tanh", options=_ACTIVATIONS),
        },
    ),
    "ResNet block": Preset(
        resnet_block,
        {
            "batch": Setting("Batch", 2, 64),
            "channels": Setting("Channels", 64, 128),
            "size": Setting("Height and width", 28),
            "dtype": _DTYPE,
        },
    ),
    "Attention matmuls": Preset(
        attention_matmuls,
        {
            "heads": Setting("Heads", 8, 32),
            "length": Setting("Sequence length", 256, 2048),
            "head_size": Setting("Head size", 64, 128),
            "dtype": _DTYPE,
        },
    ),
    # On a GPU, these start as a layer of Llama 3 8B and a block of ViT-B/16.
    "Llama layer": Preset(
        llama_layer,
        {
            "batch": Setting("Batch", 1),
            "tokens": Setting("Tokens", 128, 2048),
            "heads": Setting("Heads", 8, 32),
            "kv_heads": Setting("KV heads", 2, 8),
            "head_size": Setting("Head size", 64, 128),
            "hidden": Setting("Hidden", 1792, 14336),
            "dtype": _DTYPE,
        },
    ),
    "ViT block": Preset(
        vit_block,
        {
            "batch": Setting("Batch", 1, 64),
            "tokens": Setting("Tokens", 197),
            "heads": Setting("Heads", 6, 12),
            "head_size": Setting("Head size", 64),
            "hidden": Setting("Hidden", 1536, 3072),
            "dtype": _DTYPE,
        },
    ),
}
