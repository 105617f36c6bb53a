"""Graphs whose Dims lie anywhere, against PyTorch."""

import pytest

import workbench as wb

torch = pytest.importorskip("torch")
F = torch.nn.functional

from varying_helpers import check_call  # noqa: E402

N, B = wb.Dim("n", 11), wb.Dim("b", 3)


def inner_axis(g):
    x = g.tensor("x", (2, N, 6))
    g.output("y", g.reshape(g.reshape(x, (-1, 6)) @ g.tensor("w", (6, 4)), (2, N, 2, 2)))
    return lambda x, w: (x @ w).unflatten(-1, (2, 2))


def two_dims(g):
    x = g.tensor("x", (B, N, 6))
    g.output("y", g.reshape(x, (B * N, 6)) @ g.tensor("w", (6, 4)))
    return lambda x, w: x.flatten(0, 1) @ w


def inner_product(g):
    x = g.tensor("x", (N, 5))
    g.output("y", g.exp(x).T @ x)
    return lambda x: x.exp().T @ x


def outer_product(g):
    x = g.tensor("x", (N, 5))
    g.output("y", g.softmax(x @ x.T))
    return lambda x: (x @ x.T).softmax(-1)


def reductions(g):
    x = g.tensor("x", (N, 5))
    g.output("sum", g.sum(g.exp(x), axes=0))
    g.output("mean", g.mean(x))
    return lambda x: {"sum": x.exp().sum(0), "mean": x.mean()}


def normalised_along_it(g):
    g.output("y", g.layer_norm(g.tensor("x", (3, N)), g.tensor("w", (N,))))
    return lambda x, w: F.layer_norm(x, w.shape, w)


def filter_gradient(g):
    g.output("y", g.conv_wgrad(g.tensor("x", (N, 2, 4)), g.tensor("dy", (N, 3, 4)), (3, 2, 1)))
    return lambda x, dy: torch.einsum("ncw,nfw->fc", x, dy)[..., None]


def prefill(g):
    heads = g.transpose(g.reshape(g.tensor("x", (N, 24)), (1, N, 3, 8)), (0, 2, 1, 3))
    q, k, v = g.split(heads, 1, 1)
    g.output("y", g.reshape(g.attention(q, k, v, causal="bottom_right"), (N, 8)))
    return lambda x: F.scaled_dot_product_attention(*x.split(8, 1), is_causal=True)


def growing_cache(g):
    q, k = g.tensor("q", (B, 2, 1, 8)), g.tensor("k", (B, 2, N, 8), strides=(176, 88, 8, 1))
    g.output("y", g.attention(q, k, k))
    return lambda q, k: (q @ k.mT / 8**0.5).softmax(-1) @ k


def table_and_concat(g):
    x = g.tensor("x", (N, 4))
    g.output("y", g.concat([x + g.tensor("table", (16, 4))[:N], x], 1))
    return lambda x, table: torch.cat([x + table[: len(x)], x], 1)


def multiple_and_strided_output(g):
    g.output("y", g.tensor("x", (3 * N, 2), "s32").T * 2, strides=(40, 1))
    return lambda x: x.T * 2


@pytest.mark.parametrize(
    "build",
    [
        inner_axis,
        two_dims,
        inner_product,
        outer_product,
        reductions,
        normalised_along_it,
        filter_gradient,
        prefill,
        growing_cache,
        table_and_concat,
        multiple_and_strided_output,
    ],
)
def test_padding_never_shows(build, engine, one_range):
    expected = build(graph := wb.Graph())
    plan = wb.plan(wb.Graph.from_json(graph.to_json()), engine=engine)
    for n, b in [(11, 3), (0, 2), (1, 3), (7, 1), (4, 0), (5, 2)]:
        check_call(plan, graph, expected, n=n, b=b)
