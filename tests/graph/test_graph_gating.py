"""Which pairs of products become one gated matmul. The solvers' contract checks its kernels."""

import numpy as np
import pytest
from test_graph_views import interpret

import workbench as wb
from workbench.graph.fusion import fuse, problems_of

SHAPES = {"x": (5, 8), "other": (5, 8), "gate": (8, 4), "up": (8, 4), "fused": (8, 8), "bias": (8,)}


class NumPy:
    """The graph's methods that the cases use."""

    tanh, max, concat = np.tanh, np.maximum, staticmethod(np.concatenate)

    @staticmethod
    def silu(x):
        return x / (1 + np.exp(-x))

    @staticmethod
    def sum(x, axis):
        return x.sum(axis)


def halves(z):
    return z[:, :4], z[:, 4:]


GATED = {
    "two products": lambda g, x, gate, up, **_: g.silu(x @ gate) * (x @ up),
    "another gate": lambda g, x, gate, up, other, **_: g.max(x @ up, g.tanh(x @ gate)) + other[:, 2:6],
    "split": lambda g, x, fused, **_: g.silu((z := halves(x @ fused))[1]) * z[0],
    "split after a bias": lambda g, x, fused, bias, **_: (
        g.silu((z := halves(2 * (x @ fused) + bias))[0]) * z[1]
    ),
    "alternate columns": lambda g, x, fused, **_: g.silu((z := x @ fused)[:, ::2]) * (z[:, 1::2] + 1),
    "sliced weights": lambda g, x, fused, **_: g.silu(x @ fused[:, :4]) * (x @ fused[:, 4:]),
}
NOT_GATED = {
    "a sum": lambda g, x, gate, up, **_: g.tanh(x @ gate + x @ up),
    "two inputs": lambda g, x, other, gate, up, **_: g.silu(x @ gate) * (other @ up),
    "unlike strides": lambda g, x, gate, fused, **_: g.silu(x @ gate) * (x @ fused[:, 4:]),
    "a product read twice": lambda g, x, gate, up, **_: g.concat([g.silu(z := x @ gate) * (x @ up), z]),
    "a split read twice": lambda g, x, fused, **_: g.concat([(z := x @ fused)[:, :4] * z[:, 4:], z], 1),
    "a split of rows": lambda g, x, gate, **_: (z := x @ gate)[:2] * z[3:],
}
OTHERS = {
    "three products": lambda g, x, gate, up, **_: (x @ gate) * (x @ up) * g.tanh(x @ gate),
    "summed": lambda g, x, fused, **_: g.sum((z := halves(x @ fused))[0] * z[1], 1),
    "computed weights": lambda g, x, gate, up, **_: (
        g.concat([(x @ (w := g.tanh(gate))) * (x @ (up + 1)), w]).T
    ),
    "weights in a concat": lambda g, x, gate, up, **_: (
        ((x @ (w := g.tanh(gate))) * (x @ (up + 1))) @ g.concat([w, up], 1)[:4]
    ),
}


@pytest.mark.parametrize("name", GATED | NOT_GATED | OTHERS)
def test_a_gate_is_fused_where_it_can_be_and_is_right_either_way(name):
    build, g, rng = (GATED | NOT_GATED | OTHERS)[name], wb.Graph(), np.random.default_rng(0)
    g.output("y", build(g, **{name: g.tensor(name, shape) for name, shape in SHAPES.items()}))
    before, operations = g.to_json(), [problem.operation for problem in problems_of(g)]
    assert (
        (operations == ["gated_matmul"])
        if name in GATED
        else name in OTHERS or "gated_matmul" not in operations
    )
    assert g.to_json() == before and all(set(stage.nodes) <= g.nodes.keys() for stage in fuse(g))
    arrays = {name: rng.standard_normal(shape, np.float32) for name, shape in SHAPES.items()}
    np.testing.assert_allclose(interpret(g, arrays)["y"], build(NumPy, **arrays), 1e-4, 1e-4)


def test_both_spellings_are_one_problem_for_weights_as_pytorch_stores_them():
    def key(is_fused):
        g = wb.Graph()
        x = g.tensor("x", (16, 64), "bf16")
        if is_fused:
            gate, up = g.split(x @ g.tensor("w", (96, 64), "bf16").T, 48, -1)
        else:
            gate, up = (x @ g.tensor(name, (48, 64), "bf16").T for name in ("gate", "up"))
        g.output("y", g.silu(gate) * up)
        (problem,) = problems_of(g)
        assert problem.flops == 2 * 16 * 64 * 96
        return problem.key

    tensors = "16x64:64x48:64x48 bf16:bf16:bf16:bf16 ab:ba:ba:ab"
    assert key(True) == key(False) == f"gated_matmul {tensors} t1=swish(t0) t2=mul(t1,u0)"
