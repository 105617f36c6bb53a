"""Gated matmuls, rotary embeddings and views, for the solvers' contract."""

import numpy as np
from solver_cases import Case, gelu_tanh


def silu(x):
    return x / (1 + np.exp(-x))


def gated(a, b, stored, tags=("any", "any"), **output):
    """Each product's error is multiplied by the other product, so the tolerance is wider."""
    tensors = {"a": (a, stored, tags[0]), "gate": (b, stored, tags[1]), "up": (b, stored, tags[1])}
    return Case(
        tensors,
        lambda g, a, gate, up: g.silu(a @ gate) * (a @ up),
        lambda a, gate, up: silu(a @ gate) * (a @ up),
        output,
        reduction=20 * a[-1],
    )


def split_gate(m, k, n, dtype, tag):
    """GEGLU from one linear layer with a bias, whose first half is the value."""

    def build(g, a, w, bias):
        value, gate = g.split(a @ w + bias, n, -1)
        return value * g.gelu_tanh(gate)

    return Case(
        {"a": ((m, k), dtype, "ab"), "w": ((k, 2 * n), dtype, tag), "bias": ((2 * n,), dtype, "a")},
        build,
        lambda a, w, bias: (z := a @ w + bias)[:, :n] * gelu_tanh(z[:, n:]),
        reduction=20 * k,
    )


def rotated(x, cos, sin, interleaved=False, rotary_dim=None):
    """As transformers does it, after widening FlashAttention's tables."""
    turned, rest = np.split(x, [rotary_dim or x.shape[-1]], -1)
    cos, sin = (table[:, None] if table.ndim == 3 else table for table in (cos, sin))
    if cos.shape != (*cos.shape[:-1], turned.shape[-1]):
        cos, sin = (np.repeat(t, 2, -1) if interleaved else np.concatenate([t, t], -1) for t in (cos, sin))
    if interleaved:
        swapped = np.stack([-turned[..., 1::2], turned[..., ::2]], -1).reshape(turned.shape)
    else:
        first, second = np.split(turned, 2, -1)
        swapped = np.concatenate([-second, first], -1)
    return np.concatenate([turned * cos + swapped * sin, rest], -1)


def rotary(x, table, dtypes, tag="any", cut=..., layout=None, **options):
    dtype, _, of_tables = dtypes.partition(":")
    tables = dict.fromkeys(("cos", "sin"), (table, of_tables or dtype, "any"))
    return Case(
        {"x": (x, dtype, tag), **tables},
        lambda g, x, cos, sin: g.rotary(x[cut], cos, sin, **options) * 0.5,
        lambda x, cos, sin: rotated(x[cut], cos, sin, **options) * 0.5,
        {"layout": layout},
    )


def sliced(a, b, cuts, dtype, tags=("any", "any")):
    def product(a, b):
        return a[cuts[0]] @ b[cuts[1]]

    return Case({"a": (a, dtype, tags[0]), "b": (b, dtype, tags[1])}, lambda g, a, b: product(a, b), product)


GLUE = {
    "gated-k-major": gated((328, 200), (200, 296), "bf16", ("ab", "ba")),
    "gated-odd": gated((2, 37, 72), (72, 45), "f16", ("abc", "ba"), dtype="f32", layout="acb"),
    "gated-batches": gated((3, 20, 33), (3, 33, 19), "f32"),
    "gated-decode": gated((13, 1032), (1032, 107), "bf16", ("ab", "ba")),
    "gated-split-bias": split_gate(130, 264, 200, "f16", "ab"),
    "gated-misaligned": split_gate(21, 40, 27, "bf16", "ab"),
    "rotary-of-qkv": rotary((2, 9, 21, 64), (21, 32), "bf16:f32", "acbd", np.s_[:, 2:7], "acbd"),
    "rotary-wide-tables": rotary((3, 4, 5, 32), (3, 5, 32), "f16"),
    "rotary-interleaved": rotary((2, 3, 7, 12), (2, 1, 7, 6), "f32", interleaved=True),
    "rotary-partial": rotary(
        (2, 3, 9, 81), (9, 16), "bf16", cut=np.s_[..., 1:], interleaved=True, rotary_dim=16
    ),
    "rotary-long": rotary((1, 1, 3, 700), (3, 150), "f32", "abdc", rotary_dim=300),
    "sliced-operands": sliced((80, 96), (88, 120), (np.s_[3:75, 8:80], np.s_[16:, 24:112]), "bf16"),
    "sliced-off-vectors": sliced(
        (40, 96), (70, 50), (np.s_[::2, 3:67], np.s_[1:65, 5::3]), "f16", ("ab", "ba")
    ),
    "sliced-decode": sliced((8, 1024), (640, 72), (np.s_[:, 64:584], np.s_[8:528]), "bf16", ("ab", "ba")),
}
