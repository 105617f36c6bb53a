"""Small and awkward attention problems, each with its answer from the textbook formula."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

import workbench as wb

DTYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16, "u8": np.uint8}


def visible(queries, keys, length, causal=False, window=None):
    i, j = np.arange(queries)[:, None], np.arange(keys)
    distance = i + (length - queries if causal == "bottom_right" else 0) - j
    seen = (j < length) & ((distance >= 0) | (not causal))
    if isinstance(window, int):
        return seen & (abs(distance) < window)
    left, right = window or (-1, -1)
    return seen & ((distance <= left) | (left == -1)) & ((-distance <= right) | (right == -1))


def textbook(q, k, v, causal=False, scale=None, bias=None, window=None, kv_lengths=None):
    """One row at a time, over just the keys that it sees."""
    (batch, heads, queries, d), keys = q.shape, k.shape[2]
    if bias is not None:
        bias = np.where(bias, 0, -np.inf) if bias.dtype in (np.uint8, bool) else bias.astype(float)
    bias = np.broadcast_to(0.0 if bias is None else bias, (batch, heads, queries, keys))
    q, k, v = (each.astype(float) for each in (q, k, v))
    out = np.zeros((batch, heads, queries, v.shape[-1]))
    for b, h in np.ndindex(batch, heads):
        length = keys if kv_lengths is None else min(max(kv_lengths[b], 0), keys)
        seen = visible(queries, keys, length, causal, window) & (bias[b, h] != -np.inf)
        kv = b, h * k.shape[1] // heads
        for i in np.flatnonzero(seen.any(1)):
            scores = (
                k[kv][seen[i]] @ q[b, h, i] * (d**-0.5 if scale is None else scale) + bias[b, h, i, seen[i]]
            )
            weights = np.exp(scores - scores.max())
            out[b, h, i] = weights @ v[kv][seen[i]] / weights.sum()
    return out


@dataclass
class AttentionCase:
    sizes: tuple  # batch, heads, KV heads, queries, keys, head size
    dtype: str = "bf16"
    causal: bool | str = False
    window: int | tuple | None = None
    scale: float | None = None
    bias: tuple | None = None  # its shape and dtype
    lengths: tuple | None = None
    value_dim: int | None = None
    layouts: str = "acbd acbd acbd acbd"  # of q, k, v and the output
    out_dtype: str | None = None
    is_fused: bool = False  # q, k and v are views of one (batch, sequence, features) buffer
    hidden: float = -np.inf  # in a float bias

    @property
    def shapes(self):
        batch, heads, kv_heads, queries, keys, d = self.sizes
        return {
            "q": (batch, heads, queries, d),
            "k": (batch, kv_heads, keys, d),
            "v": (batch, kv_heads, keys, self.value_dim or d),
        }

    @property
    def settings(self):
        return {"causal": self.causal, "window": self.window, "scale": self.scale}

    def graph(self):
        g, layouts = wb.Graph(), self.layouts.split()
        if self.is_fused:
            batch, heads, kv_heads, tokens, _, d = self.sizes
            qkv = g.tensor("qkv", (batch, tokens, (heads + 2 * kv_heads) * d), self.dtype)
            parts = g.split(qkv, [heads * d, kv_heads * d, kv_heads * d], axis=2)
            operands = [g.transpose(g.reshape(part, (batch, tokens, -1, d)), (0, 2, 1, 3)) for part in parts]
        else:
            named = zip(self.shapes.items(), layouts, strict=False)
            operands = [g.tensor(name, shape, self.dtype, layout=tag) for (name, shape), tag in named]
        bias = self.bias and g.tensor("bias", *self.bias)
        lengths = self.lengths and g.tensor("kv_lengths", self.sizes[:1], "s32")
        y = g.attention(*operands, bias=bias, kv_lengths=lengths, **self.settings)
        g.output("y", y, dtype=self.out_dtype, layout=layouts[3])
        return g

    def operands(self):
        """Every third query is large, so its scores leap. Memory past a length holds NaN."""
        rng = np.random.default_rng(0)
        arrays = {name: rng.standard_normal(shape) for name, shape in self.shapes.items()}
        arrays["q"][:, :, ::3] *= rng.choice([1, 4, 40], arrays["q"][:, :, ::3, :1].shape)
        for batch, length in enumerate(self.lengths or ()):
            arrays["k"][batch, :, max(length, 0) :] = arrays["v"][batch, :, max(length, 0) :] = np.nan
        arrays = {name: array.astype(DTYPES[self.dtype]) for name, array in arrays.items()}
        if self.lengths:
            arrays["kv_lengths"] = np.array(self.lengths, np.int32)
        if self.bias:
            shape, dtype = self.bias
            is_hidden = rng.random(shape) < 0.3
            rows = is_hidden.reshape(-1, shape[-1])
            rows[1::5, : shape[-1] * 2 // 3] = rows[3::7] = True
            values = rng.integers(1, 256, shape) if dtype == "u8" else 2 * rng.standard_normal(shape)
            arrays["bias"] = np.where(is_hidden, 0 if dtype == "u8" else self.hidden, values).astype(
                DTYPES[dtype]
            )
        return arrays

    def inputs(self):
        arrays = self.operands()
        if self.is_fused:
            heads = np.concatenate([arrays.pop(name) for name in "qkv"], axis=1).swapaxes(1, 2)
            arrays["qkv"] = heads.reshape(*heads.shape[:2], -1)
        return arrays

    def check(self, found):
        expected = textbook(**self.operands(), **self.settings)
        assert found.shape == expected.shape
        # Tensor cores round the weights to the inputs' dtype, and f32 scores near 100 have errors near 1e-4.
        unit = max(*(float(ml_dtypes.finfo(each).eps) for each in (found.dtype, DTYPES[self.dtype])), 1e-4)
        np.testing.assert_allclose(found.astype(float), expected, unit, 1.5 * unit, equal_nan=False)
        assert not found[~expected.any(-1)].astype(float).any(), "a row that sees no key must be zeros"


BOTTOM, PLAIN = "bottom_right", "abcd abcd abcd abcd"
ATTENTIONS = {
    "ragged": AttentionCase((2, 3, 3, 197, 333, 64), layouts=PLAIN),
    "causal": AttentionCase((1, 4, 2, 517, 517, 128), "f16", True),
    "causal-more-keys": AttentionCase((2, 2, 1, 70, 301, 128), causal=True, layouts=PLAIN),
    "causal-more-queries": AttentionCase((1, 3, 3, 300, 77, 64), "f16", True, scale=0.2),
    "chunk": AttentionCase((2, 6, 2, 131, 600, 128), causal=BOTTOM),
    "empty-rows": AttentionCase((1, 2, 2, 400, 129, 64), causal=BOTTOM),
    "sliding": AttentionCase((1, 4, 1, 650, 650, 64), causal=True, window=200),
    "sliding-past-the-keys": AttentionCase((1, 2, 2, 420, 150, 128), "f16", window=(17, 130)),
    "window-of-one": AttentionCase((1, 1, 1, 130, 130, 32), window=1),
    "lengths": AttentionCase((5, 2, 1, 140, 400, 128), lengths=(400, 0, 1, 257, 128)),
    "lengths-chunk": AttentionCase((4, 4, 2, 150, 390, 64), "f16", BOTTOM, 140, lengths=(390, 37, 0, 263)),
    "lengths-top-left": AttentionCase((2, 2, 2, 200, 200, 96), causal=True, lengths=(199, 64)),
    "bias": AttentionCase((2, 3, 3, 150, 203, 64), bias=((3, 150, 203), "bf16")),
    "bias-f32-causal": AttentionCase((2, 4, 2, 136, 264, 128), "f16", True, bias=((2, 1, 136, 264), "f32")),
    # As models build their masks. Multiplied by log2(e), it would overflow.
    "lowest-bias": AttentionCase((2, 2, 1, 20, 300, 64), bias=((2, 1, 20, 300), "f32"), hidden=-3.4e38),
    "padding-mask": AttentionCase((4, 2, 2, 90, 300, 64), bias=((4, 1, 1, 300), "u8")),
    "everything": AttentionCase(
        (2, 6, 2, 75, 290, 80), "bf16", BOTTOM, 99, 0.3, ((2, 6, 75, 290), "u8"), (201, 60)
    ),
    "decode": AttentionCase((2, 8, 2, 1, 2100, 128)),
    "decode-lengths": AttentionCase((5, 7, 1, 1, 1500, 64), "f16", BOTTOM, lengths=(1500, 0, 1, 1025, 64)),
    "decode-drafts": AttentionCase(
        (3, 4, 4, 3, 1300, 128), causal=BOTTOM, window=700, lengths=(1300, 2, 777)
    ),
    "decode-bias": AttentionCase((2, 4, 2, 1, 900, 256), bias=((4, 1, 900), "f32"), layouts=PLAIN),
    "widest": AttentionCase((1, 2, 1, 140, 210, 256), causal=True),
    "narrow-values": AttentionCase((1, 2, 2, 130, 260, 192), causal=BOTTOM, value_dim=128),
    "wide-values": AttentionCase((1, 2, 2, 33, 140, 40), "f16", value_dim=136, out_dtype="f32"),
    "fused-qkv": AttentionCase((2, 4, 2, 161, 161, 64), causal=True, is_fused=True),
    # More tiles than a GPU has multiprocessors, so that persistent blocks take several each.
    "many-tiles": AttentionCase((10, 15, 5, 130, 70, 16), causal=True),
    "one-key": AttentionCase((1, 1, 1, 1, 1, 8), "f16"),
    "no-keys": AttentionCase((1, 2, 2, 5, 0, 16)),
    "f32": AttentionCase((2, 4, 2, 100, 177, 72), "f32", True, bias=((100, 177), "f32")),
    "odd-heads": AttentionCase((2, 3, 1, 37, 53, 7), value_dim=19, scale=-0.5, layouts="abdc dcba badc cadb"),
    "odd-fused-qkv": AttentionCase((1, 3, 3, 50, 50, 5), "f16", window=9, is_fused=True),
}
