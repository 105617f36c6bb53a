"""Graphs of many image problems, and batchnorm on hard data."""

import numpy as np
import pytest

import workbench as wb
from workbench.graph.fusion import fuse


def resnet(blocks, width, image, dtype):
    """ResNet's bottleneck design, for inference."""
    g = wb.Graph("resnet")

    def layer(x, filters, taps, stride=1):
        name = f"layer{len(g.inputs)}"
        w = g.tensor(f"{name}.w", (filters, x.shape[1], taps, taps), dtype, layout="nhwc")
        statistics = [
            g.tensor(f"{name}.{part}", (filters,)) for part in ("mean", "variance", "scale", "bias")
        ]
        return g.batchnorm_inference(g.conv(x, w, stride=stride, padding=taps // 2), *statistics)

    x = g.relu(layer(g.tensor("image", image, dtype, layout="nhwc"), width, 7, 2))
    x = g.max_pool(x, 3, stride=2, padding=1)
    for stage, count in enumerate(blocks):
        for block in range(count):
            narrow, stride = width << stage, 2 if stage and not block else 1
            skip = x if block else layer(x, 4 * narrow, 1, stride)
            x = g.relu(
                layer(g.relu(layer(g.relu(layer(x, narrow, 1)), narrow, 3, stride)), 4 * narrow, 1) + skip
            )
    features = g.reshape(g.avg_pool(x, x.shape[2:]), x.shape[:2])
    g.output("logits", features @ g.tensor("classes", (x.shape[1], 1000), dtype, layout="ba"), dtype="f32")
    return g


def in_numpy(graph, inputs):
    """Node by node in float64, with nothing fused."""
    values = {}
    for name, node in graph.nodes.items():
        x, *rest = [values[operand.name] for operand in node.operands] or [None]
        given = node.attributes
        if node.op in ("conv", "max_pool", "avg_pool"):
            padded = np.pad(x, [(0, 0), (0, 0), *given["padding"]])  # pools follow a ReLU, so 0 is harmless
            taps = rest[0].shape[2:] if rest else given["window"]
            x = np.lib.stride_tricks.sliding_window_view(padded, taps, (2, 3))
            x = x[:, :, :: given["stride"][0], :: given["stride"][1]]
        if node.op == "batchnorm_inference":
            rest = [each.reshape(-1, 1, 1) for each in rest]
        values[name] = {
            "tensor": lambda _, name=name: inputs[name].astype(float),
            "conv": lambda x, w: np.einsum("ncpqrs,kcrs->nkpq", x, w, optimize=True),
            "max_pool": lambda x: x.max((4, 5)),
            "avg_pool": lambda x: x.mean((4, 5)),
            "batchnorm_inference": lambda x, mean, var, scale, bias: (
                (x - mean) / np.sqrt(var + 1e-5) * scale + bias
            ),
            "relu": lambda x: np.maximum(x, 0),
            "add": np.add,
            "matmul": np.matmul,
            "reshape": lambda x, node=node: x.reshape(node.shape),
        }[node.op](x, *rest)
    return values[graph.outputs["logits"].tensor.name]


def test_resnet_50_is_one_graph_with_nothing_left_unfused():
    graph = wb.Graph.from_json(resnet((3, 4, 6, 3), 64, (50, 3, 224, 224), "f16").to_json())
    operations = [stage.problem.operation for stage in fuse(graph)]
    assert operations == ["conv", "max_pool", *["conv"] * 52, "avg_pool", "matmul"]
    multiply_adds = sum(stage.problem.flops for stage in fuse(graph)) / 2 / 50
    assert multiply_adds == pytest.approx(4.09e9, rel=0.005)


@pytest.mark.parametrize(
    ("engine", "blocks", "width", "image", "dtype"),
    [
        ("cpu", (2,), 4, (2, 3, 20, 20), "f32"),
        pytest.param("cuda", (3, 4, 6, 3), 64, (2, 3, 64, 64), "f16", marks=pytest.mark.gpu),
    ],
)
def test_a_resnet_gives_numpys_logits(engine, blocks, width, image, dtype):
    graph, rng, inputs = resnet(blocks, width, image, dtype), np.random.default_rng(0), {}
    for name, tensor in graph.inputs.items():
        fan_in = np.prod(tensor.shape[1:]) if name.endswith(".w") else 1
        is_positive = name.endswith(("variance", "scale"))
        values = rng.uniform(0.7, 1, tensor.shape) if is_positive else rng.standard_normal(tensor.shape)
        inputs[name] = (values / np.sqrt(fan_in)).astype(tensor.spec.empty().dtype)
    found, expected = wb.plan(graph, engine=engine, history=False)(inputs)["logits"], in_numpy(graph, inputs)
    assert np.linalg.norm(found - expected) < (1e-5 if dtype == "f32" else 5e-3) * np.linalg.norm(expected)


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_batchnorm_keeps_its_digits_when_the_mean_is_far_larger_than_the_spread(engine, layout):
    g, shape = wb.Graph(), (16, 8, 32, 32)
    scale = g.tensor("scale", (1, 8, 1, 1))
    made = g.batchnorm(g.tensor("x", shape, layout=layout), scale, scale, eps=0.0)
    g.output("y", made.y), g.output("inverse", made.inv_variance)
    x = (np.random.default_rng(0).standard_normal(shape) * 0.1 + 1e4).astype(np.float32)
    found = wb.plan(g, engine=engine, history=False)(x=x, scale=np.ones((1, 8, 1, 1), "f4"))
    np.testing.assert_allclose(found["inverse"], 1 / x.astype(float).std((0, 2, 3), keepdims=True), rtol=1e-4)
    np.testing.assert_allclose(found["y"].std((0, 2, 3), dtype=float), 1, rtol=1e-4)


def test_statistics_reach_later_problems_and_outputs_of_any_dtype(engine):
    g = wb.Graph()
    x, ones = g.tensor("x", (6, 3, 5)), g.tensor("ones", (3,))
    y, mean, inverse, *_ = g.batchnorm(x, ones, ones)
    g.output("shifted", g.relu(y) + g.reshape(mean, (3, 1)))
    g.output("mean", mean, dtype="f16"), g.output("inverse", inverse), g.output("again", inverse)
    values = np.random.default_rng(0).standard_normal((6, 3, 5)).astype("f4")
    found = wb.plan(g, engine=engine, history=False)(x=values, ones=np.ones(3, "f4"))
    centre, spread = values.mean((0, 2), keepdims=True), np.sqrt(values.var((0, 2), keepdims=True) + 1e-5)
    np.testing.assert_allclose(
        found["shifted"], np.maximum((values - centre) / spread + 1, 0) + centre, atol=1e-5
    )
    np.testing.assert_allclose(found["mean"], centre.ravel(), atol=1e-3)
    np.testing.assert_allclose([found["inverse"], found["again"]], [1 / spread.ravel()] * 2, rtol=1e-5)
