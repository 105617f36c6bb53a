"""Every solver that takes a varying size stops at it, in a sample of its configs."""

import random

import pytest

import workbench as wb
from workbench.engines.registry import find_device
from workbench.workloads.search_spaces import Request

torch = pytest.importorskip("torch")
F = torch.nn.functional

from varying_helpers import check_call  # noqa: E402


def linear(g, n, dtype, layout="ba", k=256, columns=200):
    x, w = g.tensor("x", (n, k), dtype), g.tensor("w", (k, columns), dtype, layout=layout)
    g.output("y", g.relu(x @ w + g.tensor("b", (columns,), dtype)) + g.tensor("r", (n, columns), dtype))
    return lambda x, w, b, r: (x @ w + b).relu() + r


def deep(g, n, dtype):
    return linear(g, n, dtype, "ab", 2048, 128)


def unaligned(g, n, dtype):
    return linear(g, n, dtype, "ab", 67, 33)


def transposed(g, n, dtype):
    x = g.tensor("x", (n, 64), dtype, strides=(1, 512))
    g.output("y", x @ g.tensor("w", (64, 48), dtype), dtype="f32")
    return lambda x, w: x @ w


def gated(g, n, dtype):
    x = g.tensor("x", (n, 256), dtype)
    gate, up = g.split(x @ g.tensor("w", (256, 256), dtype, layout="ba"), 128, -1)
    g.output("y", g.swish(gate) * up)
    return lambda x, w: F.silu(x @ w[:, :128]) * (x @ w[:, 128:])


def quantised(g, n, dtype):
    x, w = g.tensor("x", (n, 512), dtype), g.tensor("w", (512, 64), "s4", layout="ba")
    g.output("y", g.matmul(x, w, scales=g.tensor("s", (4, 64), dtype)))
    return lambda x, w, s: x @ (w * s.repeat_interleave(128, 0))


def batched(g, n, dtype):
    g.output("y", g.tensor("a", (n, 24, 256), dtype) @ g.tensor("b", (n, 256, 72), dtype, layout="acb"))
    return lambda a, b: a @ b


def convolution(g, n, dtype, channels=64, groups=1, layout="nhwc", taps=3, stride=1):
    x = g.tensor("x", (n, channels, 9, 7), dtype, layout=layout)
    w = g.tensor("w", (64, channels // groups, taps, taps), dtype, layout=layout)
    options = {"padding": taps // 2, "groups": groups, "stride": stride}
    g.output("y", g.conv(x, w, **options))
    return lambda x, w: F.conv2d(x, w, **options)


def one_by_one(g, n, dtype):
    return convolution(g, n, dtype, taps=1)


def stem(g, n, dtype):
    return convolution(g, n, dtype, channels=3, layout="nchw", stride=2)


def grouped(g, n, dtype):
    return convolution(g, n, dtype, channels=128, groups=16)


def depthwise(g, n, dtype):
    return convolution(g, n, dtype, groups=64)


def data_gradient(g, n, dtype):
    dy, w = (
        g.tensor("dy", (n, 64, 4, 4), dtype, layout="nhwc"),
        g.tensor("w", (64, 32, 3, 3), dtype, layout="nhwc"),
    )
    g.output("y", g.conv_dgrad(dy, w, (n, 32, 9, 9), stride=2))
    return lambda dy, w: F.conv_transpose2d(dy, w, stride=2)


def pool(g, n, dtype):
    g.output("y", g.max_pool(g.tensor("x", (n, 8, 9, 9), dtype, layout="nhwc"), 3, stride=2))
    return lambda x: F.max_pool2d(x, 3, 2)


def pointwise(g, n, dtype):
    g.output("y", g.tensor("a", (n, 3, 27), dtype) * g.tensor("b", (n, 3, 27), dtype))
    return lambda a, b: a * b


def norm(g, n, dtype, length=96):
    total = g.output("total", g.tensor("x", (n, length), dtype) + g.tensor("r", (n, length), dtype))
    g.output("y", g.layer_norm(total, g.tensor("w", (length,), dtype)))
    return lambda x, r, w: {"total": x + r, "y": F.layer_norm(x + r, w.shape, w)}


def long_rows(g, n, dtype):
    return norm(g, n, dtype, 20011)


def rotary(g, n, dtype, table=None):
    x, angles = g.tensor("x", (n, 3, 16), dtype), table or (n, 1, 8)
    g.output("y", g.rotary(x, g.tensor("c", angles, dtype), g.tensor("s", angles, dtype)))
    return lambda x, c, s: torch.cat([x[..., :8] * c - x[..., 8:] * s, x[..., 8:] * c + x[..., :8] * s], -1)


def shared_angles(g, n, dtype):
    return rotary(g, n, dtype, (3, 8))


def attention(g, n, dtype, queries=150):
    q = g.tensor("q", (n, 4, queries, 64), dtype)
    k, v = (g.tensor(name, (n, 2, 150, 64), dtype) for name in "kv")
    g.output("y", g.attention(q, k, v, causal=queries > 1))
    return lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=queries > 1, enable_gqa=True)


def decoding(g, n, dtype):
    return attention(g, n, dtype, queries=1)


def prefill(g, n, dtype):
    q, (k, v) = g.tensor("q", (2, 4, n, 64), dtype), (g.tensor(name, (2, 2, n, 64), dtype) for name in "kv")
    g.output("y", g.attention(q, k, v, causal=True))
    return lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


ON_BOTH = [
    (linear, 300),
    (batched, 5),
    (convolution, 5),
    (pointwise, 300),
    (norm, 300),
    (rotary, 9),
    (decoding, 5),
]
ON_THE_GPU = [
    *((each, 300) for each in (deep, unaligned, transposed, gated, prefill)),
    *((each, 24) for each in (linear, deep, gated, quantised, attention, prefill)),
    *(
        (each, 7)
        for each in (one_by_one, stem, grouped, depthwise, data_gradient, pool, long_rows, shared_angles)
    ),
]
CASES = [pytest.param("cpu", *case) for case in ON_BOTH]
CASES += [pytest.param("cuda", *case, marks=pytest.mark.gpu) for case in ON_BOTH + ON_THE_GPU]


@pytest.mark.parametrize("engine, build, most", CASES)
def test_each_solver_stops_at_the_actual_size(engine, build, most, one_range):
    graph = wb.Graph()
    expected = build(graph, wb.Dim("n", most), "bf16" if engine == "cuda" else "f32")
    request = Request.of(graph, engine)
    (workload,), device = request.program.workloads, find_device(engine)
    assert workload.has_varying_size
    assert bool(request.program.ranges[(most,)].padded) == (build is prefill)
    for each in request.applicable(workload, device):
        points = list(each.space.listing.points)
        others = random.Random(0).sample(points, min(len(points), 3 * (engine == "cuda")))
        for config in [each.guesses[0], *map(each.space.config, others)]:
            plan = wb.plan(graph, engine=engine, solver=each.solver.id, knobs=config, history=False)
            for size in {1, 2, most // 2 - 1, most * 3 // 7 + 1, most - 1, most}:
                check_call(plan, graph, expected, n=size)
