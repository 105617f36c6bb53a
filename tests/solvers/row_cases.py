"""Softmax, the norms, amax and mean for the contract, with answers from their definitions."""

import numpy as np
from solver_cases import DTYPES, Case, gelu_tanh


def softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def rms_norm(x, axes=-1, eps=2.0**-23):
    return x / np.sqrt((x * x).mean(axes, keepdims=True) + eps)


def layer_norm(x, axes=-1, eps=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def stored(values, dtype):
    return values.astype(np.float32).astype(DTYPES[dtype]).astype(np.float64)


def case(shape, dtype, build, answer, tag="any", output=None, **others):
    """`others` are further inputs: a shape, or a shape, a dtype and a layout."""
    full = {
        name: each if isinstance(each[0], tuple) else (each, dtype, "any") for name, each in others.items()
    }
    return Case({"x": (shape, dtype, tag), **full}, build, answer, output or {})


def residual(shape, dtype):
    def build(g, x, r, w):
        total = x + r
        return {"y": g.rms_norm(total, w, eps=1e-6), "total": total}

    def answer(x, r, w):
        total = stored(x + r, dtype)
        return {"y": rms_norm(total, eps=1e-6) * w, "total": total}

    return case(shape, dtype, build, answer, r=shape, w=shape[-1:])


def affine(shape, dtype, covered=1, **options):
    axes = tuple(range(-covered, 0))
    return case(
        shape,
        dtype,
        lambda g, x, w, b: g.layer_norm(x, w, b),
        lambda x, w, b: layer_norm(x, axes) * w + b,
        w=shape[-covered:],
        b=shape[-covered:],
        **options,
    )


def plain_softmax(shape, dtype, axis, **options):
    return case(shape, dtype, lambda g, x: g.softmax(x, axis), lambda x: softmax(x, axis), **options)


def scale_of_a_sum(g, x, r):
    total = x + r
    return {"y": g.amax(g.abs(total), 1, keepdims=True) / 448, "total": total}


ROW_CASES = {
    "add-rms-norm": residual((2, 9, 1024), "bf16"),
    "add-rms-norm-odd": residual((11, 4099), "f16"),
    "layer-norm": affine((37, 768), "bf16"),
    "layer-norm-long-odd": affine((3, 70001), "f32"),
    "layer-norm-channels-last": affine((5, 6, 7, 3), "f16", 3, tag="acdb", output={"layout": "abcd"}),
    "layer-norm-of-channels": case(
        (3, 70, 5, 8),
        "bf16",
        lambda g, x, w: g.gelu_tanh(g.layer_norm(x * 3, w, axes=1)) + x,
        lambda x, w: gelu_tanh(layer_norm(x * 3, 1) * w) + x,
        w=(1, 70, 1, 1),
    ),
    "softmax-masked": case(
        (2, 3, 19, 197),
        "f16",
        lambda g, x, mask: g.softmax(x * 0.125 + mask),
        lambda x, mask: softmax(x * 0.125 + mask),
        mask=((2, 1, 1, 197), "f32", "any"),
    ),
    "softmax-channels": plain_softmax((2, 21, 12, 10), "bf16", 1),
    "softmax-long-columns": plain_softmax((3001, 6), "f32", 0, output={"layout": "ba"}),
    "softmax-tiny": plain_softmax((1001, 3), "f32", -1),
    "softmax-of-one": plain_softmax((7, 1), "f16", -1),
    "amax-scale": case(
        (13, 1531),
        "f32",
        scale_of_a_sum,
        lambda x, r: {"y": np.abs(x + r).max(1, keepdims=True) / 448, "total": x + r},
        r=(13, 1531),
    ),
    "amax-of-all": case((301, 333), "bf16", lambda g, x: g.amax(x - 9), lambda x: (x - 9).max()),
    "mean-of-columns": case(
        (517, 3, 24),
        "f16",
        lambda g, x, b: g.sqrt(g.mean(x * x, 0)) + b,
        lambda x, b: np.sqrt((x * x).mean(0)) + b,
        b=(24,),
    ),
    "mean-of-outer-and-inner": case(
        (6, 5, 36), "bf16", lambda g, x: g.mean(x, (0, 2), dtype="f32"), lambda x: x.mean((0, 2))
    ),
}
