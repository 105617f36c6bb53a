"""Each kind of part is found, and gives PyTorch's result. The rest of a graph runs uncompiled here."""

import pytest

torch = pytest.importorskip("torch")
from small_models import Call, GatedMlp, Residual, RMSNorm, attend_with_repeated_heads, batchnorm  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402

from workbench.models.running.capture import Capture  # noqa: E402
from workbench.models.running.choices import task_of  # noqa: E402
from workbench.plans.choosing import by_heuristic  # noqa: E402


def cut_and_run(model, *inputs):
    """The captures, and the result with every part on our kernels."""
    captures = []

    def backend(graph, example_inputs):
        captures.append(capture := Capture(graph, example_inputs))
        capture.inner = capture.rewritten(
            {part: by_heuristic(task_of(part).search_spaces) for part in capture.parts}
        )
        return capture.call

    torch.compiler.reset()
    with torch.no_grad():
        result = torch.compile(model, backend=backend, dynamic=False, fullgraph=True)(*inputs)
    return captures[0], result


def new_gelu(linear, x):
    h = linear(x)
    return 0.5 * h * (1 + torch.tanh(0.7978845608 * (h + 0.044715 * torch.pow(h, 3.0))))


def both_used(linear, x):
    h = linear(x)
    return h.sigmoid(), h.tanh()


def attend_with_tiled_heads(q, k):
    k = k.unsqueeze(2).expand(2, -1, -1, -1, -1).reshape(q.shape)
    return F.scaled_dot_product_attention(q, k, k)


def views_of_a_convolution(conv, x):
    y = conv(x)
    return y, y.flatten(2), y.chunk(2, 1)[1], y[:, None].expand(-1, 3, -1, -1, -1)[1:]


IMAGE, TOKENS = (2, 8, 6, 6), (2, 8, 32)
ADD_AND_NORM = ["matmul, add, add", "layer_norm, mul, add"]
# The model, its inputs' shapes, and the steps of its parts.
CASES = {
    "residual": (Residual, [IMAGE], ["conv, add, mul, add, relu", "conv, mul, add, add, relu"]),
    "stem": (
        lambda: nn.Sequential(
            nn.Conv2d(3, 8, 3, 2), nn.ReLU6(), nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.Flatten()
        ),
        [(2, 3, 11, 11)],
        ["conv, add, relu", "max_pool"],
    ),
    "depthwise": (
        lambda: nn.Sequential(
            nn.Conv2d(8, 8, 3, groups=8, bias=False), batchnorm(8), nn.Hardswish(), nn.AdaptiveAvgPool2d(1)
        ),
        [IMAGE],
        ["conv, mul, add, add, relu, mul, mul", "mean"],
    ),
    "gated": (GatedMlp, [TOKENS], ["rms_norm, mul", "gated_matmul, swish, mul", "matmul, add"]),
    "written-out-gelu": (
        lambda: Call(new_gelu, nn.Linear(32, 16)),
        [TOKENS],
        ["matmul, add, mul, mul, mul, mul, add, mul, tanh, add, mul"],
    ),
    "read-twice": (lambda: Call(both_used, nn.Linear(32, 16)), [TOKENS], ["matmul, add"]),
    "added-by-position": (
        lambda: Call(lambda linear, x, at: linear(x).relu() + at, nn.Linear(32, 16, bias=False)),
        [TOKENS, (1, 8, 16)],
        ["matmul, relu"],
    ),
    "norm-and-softmax": (
        lambda: Call(lambda norm, x, y: torch.sub(y, norm(x), alpha=3).softmax(1), nn.LayerNorm(32)),
        [TOKENS, (8, 1)],
        ["layer_norm, mul, add, mul, sub", "softmax"],
    ),
    "repeated-heads": (
        lambda: Call(attend_with_repeated_heads),
        [(2, 4, 5, 16), (2, 2, 16, 16), (2, 2, 16, 16), (2, 1, 5, 16)],
        ["attention"],
    ),
    "scaled-products": (
        lambda: Call(
            lambda c, a: (c.baddbmm(a, a.mT, beta=2, alpha=0.1), (c / 0).addmm(a[0], a[1].T, beta=0))
        ),
        [(8,), TOKENS],
        ["matmul, mul, mul, add", "matmul"],
    ),
    "tiled-heads": (lambda: Call(attend_with_tiled_heads), [(1, 4, 5, 16), (1, 2, 5, 16)], ["attention"]),
    "causal": (
        lambda: Call(lambda q, k: F.scaled_dot_product_attention(q, k, k, is_causal=True, scale=0.3)),
        [(1, 2, 5, 16), (1, 2, 9, 16)],
        ["attention"],
    ),
    "multi-head": (
        lambda: Call(
            lambda mha, x: mha(x, x, x, need_weights=False)[0], nn.MultiheadAttention(32, 2, batch_first=True)
        ),
        [TOKENS],
        ["matmul, add", "attention", "matmul, add"],
    ),
    "encoder-layer": (
        lambda: nn.TransformerEncoderLayer(32, 2, 64, activation="gelu", batch_first=True),
        [TOKENS],
        ["matmul, add", "attention", *ADD_AND_NORM, "matmul, add, gelu_erf", *ADD_AND_NORM],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_parts_give_pytorchs_result(name, engine):
    make, shapes, steps = CASES[name]
    torch.manual_seed(0)
    dtype, tolerance = (torch.float16, 2e-2) if engine == "cuda" else (torch.float32, 1e-4)
    model = make().eval().to(engine, dtype)
    inputs = [torch.randn(shape, dtype=dtype, device=engine) for shape in shapes]
    capture, result = cut_and_run(model, *inputs)
    assert [part.operation for part in capture.parts] == steps
    with torch.no_grad():
        torch.testing.assert_close(result, model(*inputs), rtol=tolerance, atol=tolerance, check_stride=True)


@pytest.mark.parametrize(
    ("model", "x", "reason"),
    [
        (nn.ConvTranspose2d(8, 8, 2), torch.ones(IMAGE), "transposed convolution"),
        (nn.MaxPool2d(4, ceil_mode=True), torch.ones(IMAGE), "ceil_mode adds a window"),
        (nn.MaxPool2d(2, dilation=2), torch.ones(IMAGE), "a pool with these options"),
        (nn.MaxPool2d(2, return_indices=True), torch.ones(IMAGE), "further results"),
        (nn.Linear(32, 4).double(), torch.ones(TOKENS).double(), "torch.float64"),
        (nn.Linear(32, 4), torch.ones(0, 32), "empty"),
        (Call(lambda x: x[:, 1:].softmax(-1)), torch.ones(4, 9), "16 bytes"),
        (Call(lambda x: x.cumsum(0)), torch.ones(4), "no kernel"),
    ],
)
def test_what_is_left_to_pytorch_has_a_reason(model, x, reason):
    capture, result = cut_and_run(model.eval(), x)
    assert not capture.parts and any(reason in each for each in capture.left.values())
    torch.testing.assert_close(result, model(x))


def test_an_image_is_converted_to_channels_last_once():
    capture, _ = cut_and_run(nn.Sequential(Residual(), Residual()).eval(), torch.randn(IMAGE))
    images = [part.stage.problem.inputs[0] for part in capture.parts]
    assert [image.layout for image in images] == ["acdb"] * 4
    assert sum(node.meta["val"].shape == IMAGE for node in capture.left if "clone" in node.name) == 1


def t5_norm(x):
    return (x * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


@pytest.mark.parametrize(("norm", "steps"), [(RMSNorm(32), "rms_norm, mul"), (Call(t5_norm), "rms_norm")])
def test_a_norms_conversion_to_f32_is_not_taken_by_the_part_before_it(norm, steps):
    model, x = nn.Sequential(nn.Linear(32, 32), norm).bfloat16(), torch.randn(TOKENS).bfloat16()
    capture, result = cut_and_run(model, x)
    assert [part.operation for part in capture.parts] == ["matmul, add", steps] and not capture.left
    torch.testing.assert_close(result, model(x), rtol=3e-2, atol=3e-2)


def test_a_round_trip_through_a_narrower_dtype_rounds():
    model, x = Call(lambda x: 1 - x.softmax(-1).bfloat16().float().reciprocal()), torch.zeros(4, 3)
    capture, result = cut_and_run(model, x)
    assert not capture.left and not torch.allclose(result, torch.tensor(-2.0))
    torch.testing.assert_close(result, model(x))


def test_results_that_share_memory_still_do():
    model, x = Call(views_of_a_convolution, nn.Conv2d(8, 8, 1)), torch.randn(IMAGE)
    with torch.no_grad():
        ours, theirs = cut_and_run(model, x)[1], model(x)
    for results in (ours, theirs):
        results[0].add_(1)
    torch.testing.assert_close(ours, theirs, check_stride=True)


@pytest.mark.parametrize(
    "after", [lambda y: F.group_norm(y, 2), lambda y: F.scaled_dot_product_attention(y, y, y)]
)
def test_calls_that_need_their_layout_keep_it_after_a_convolution(after):
    model, x = Call(lambda conv, x: after(conv(x)), nn.Conv2d(8, 8, 1)), torch.randn(IMAGE)
    capture, result = cut_and_run(model, x)
    (call,) = (
        node for node in capture.module.graph.nodes if isinstance(node.meta.get("val"), tuple) and node.users
    )
    assert call.args[0].meta["val"].is_contiguous()
    torch.testing.assert_close(result, model(x), check_stride=True)


@pytest.mark.parametrize("is_causal", [False, True])
def test_an_encoder_layers_masks_reach_attention(is_causal):
    layer, x = nn.TransformerEncoderLayer(32, 2, 64, activation="gelu", batch_first=True), torch.randn(TOKENS)
    padding = torch.arange(8) >= torch.tensor([[8], [5]])
    later = torch.ones(8, 8, dtype=torch.bool).triu(1) if is_causal else None
    capture, result = cut_and_run(layer.eval(), x, later, padding)
    assert "attention" in [part.operation for part in capture.parts]
    torch.testing.assert_close(result, layer(x, later, padding))


def test_the_slow_path_of_multi_head_attention_makes_no_copies(monkeypatch):
    monkeypatch.setattr(torch.backends.mha, "_is_fastpath_enabled", False)
    attention, x = nn.MultiheadAttention(32, 2, batch_first=True), torch.randn(TOKENS)
    model = Call(lambda layer, x: x + layer(x, x, x, need_weights=False)[0], attention).eval()
    capture, result = cut_and_run(model, x)
    assert len(capture.parts) == 3 and not capture.left
    torch.testing.assert_close(result, model(x))
