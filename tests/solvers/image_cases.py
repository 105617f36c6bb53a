"""Convolutions, pools, batchnorms and sums for the contract, with answers from their definitions."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from solver_cases import Case


@dataclass(frozen=True)
class Layer:
    x: tuple
    w: tuple
    stride: tuple
    padding: tuple  # (before, after) for each axis
    dilation: tuple
    groups: int = 1

    @staticmethod
    def of(x, w, stride=1, padding=0, dilation=1, groups=1):
        def each(value):
            return value if isinstance(value, tuple) else (value,) * (len(x) - 2)

        pairs = tuple(entry if isinstance(entry, tuple) else (entry, entry) for entry in each(padding))
        return Layer(x, w, each(stride), pairs, each(dilation), groups)

    @property
    def options(self):
        return {
            "stride": self.stride,
            "padding": self.padding,
            "dilation": self.dilation,
            "groups": self.groups,
        }

    @property
    def y(self):
        axes = zip(self.x[2:], self.w[2:], self.stride, self.padding, self.dilation, strict=True)
        sizes = (
            len(range(0, size + sum(pad) - (taps - 1) * gap, step)) for size, taps, step, pad, gap in axes
        )
        return (self.x[0], self.w[0], *sizes)

    def links(self):
        """For each axis, a 0 or 1 for each (output, tap, input): whether that tap joins the two."""
        axes = zip(self.y[2:], self.w[2:], self.x[2:], self.stride, self.padding, self.dilation, strict=True)
        return [
            np.fromfunction(
                lambda p, r, h, s=step, b=pad[0], d=gap: 1.0 * (p * s + r * d - b == h), (outs, taps, size)
            )
            for outs, taps, size, step, pad, gap in axes
        ]

    def contract(self, wanted, **given):
        """The third of x, w and y, from the other two. All three directions are this one sum."""
        rank, g = len(self.x) - 2, self.groups
        names = {"x": "ngc" + "dhw"[:rank], "w": "gkc" + "rst"[:rank], "y": "ngk" + "opq"[:rank]}
        split = {
            "x": (self.x[0], g, self.w[1], *self.x[2:]),
            "w": (g, self.w[0] // g, *self.w[1:]),
            "y": (self.y[0], g, self.y[1] // g, *self.y[2:]),
        }
        terms = [names[name] for name in given] + ["ord", "psh", "qtw"][:rank]
        arrays = [array.reshape(split[name]) for name, array in given.items()] + self.links()
        total = np.einsum(f"{','.join(terms)}->{names[wanted]}", *arrays, optimize=("greedy", 2**28))
        return total.reshape(getattr(self, wanted))

    def case(self, direction, operands="f16", tags="axb", **output):
        """`operands` and `tags` are one value, or those of the two operands and the result."""
        dtypes, layouts = ((text.split(":") * 3)[:3] for text in (operands, tags))
        first, second, result = {"conv": "xwy", "dgrad": "ywx", "wgrad": "xyw"}[direction]
        tensors = {
            "a": (getattr(self, first), dtypes[0], layouts[0]),
            "b": (getattr(self, second), dtypes[1], layouts[1]),
        }
        shape = () if direction == "conv" else (getattr(self, result),)
        operation = "conv" if direction == "conv" else f"conv_{direction}"
        return Case(
            tensors,
            lambda g, a, b: getattr(g, operation)(a, b, *shape, **self.options),
            lambda a, b: self.contract(result, **{first: a, second: b}),
            {"layout": layouts[2], **output},
            math.prod(self.y) // self.y[1] if direction == "wgrad" else math.prod(self.w) // min(self.w[:2]),
        )


LAYERS = {
    "3x3": (Layer.of((3, 64, 13, 11), (128, 64, 3, 3), padding=1), "f16", "axb"),
    "uneven": (Layer.of((2, 72, 14, 17), (40, 72, 3, 2), (2, 3), ((0, 2), (1, 0)), (1, 2)), "bf16", "axb"),
    "strided-1x1": (Layer.of((5, 64, 12, 12), (64, 64, 1, 1), 2), "f16", "axb"),
    "1x1": (Layer.of((4, 48, 9, 9), (80, 48, 1, 1)), "bf16", "axb"),
    "unpadded": (Layer.of((1, 40, 12, 21), (64, 40, 3, 3)), "f16", "axb"),
    "1d": (Layer.of((3, 64, 101), (32, 64, 5), 2, ((4, 1),), 2), "f16", "axb"),
    "3d": (Layer.of((2, 32, 5, 7, 6), (64, 32, 2, 3, 3), (1, 2, 1), (0, 1, (2, 1))), "bf16", "axb"),
    "grouped": (Layer.of((2, 128, 9, 8), (128, 64, 3, 3), 2, 1, groups=2), "f16", "axb"),
    "small-groups": (Layer.of((2, 9, 7, 8), (6, 3, 3, 3), 1, 1, groups=3), "f16", "abx"),
    "narrow-groups": (Layer.of((2, 128, 9, 8), (128, 4, 3, 3), 1, 1, groups=32), "f16", "axb"),
    "few-narrow-groups": (Layer.of((2, 24, 7, 9), (48, 4, 3, 3), 2, 1, groups=6), "bf16", "abx"),
    "stem": (Layer.of((2, 3, 30, 28), (24, 3, 7, 7), 2, 3), "f16", "axb"),
    "channels-first": (Layer.of((2, 48, 9, 10), (36, 48, 3, 3), 1, 1), "bf16", "abx"),
    "f32": (Layer.of((2, 5, 9, 12), (7, 5, 2, 3), (3, 1), (2, 1)), "f32", "abx:axb:axb"),
    "depthwise": (Layer.of((3, 24, 11, 13), (24, 1, 3, 3), 1, 1, groups=24), "f16", "axb"),
    "strided-depthwise": (Layer.of((2, 6, 12, 15), (6, 1, 3, 5), 2, (1, 2), (2, 1), groups=6), "f32", "abx"),
}


def with_epilogue(layer, extras, build, answer):
    plain = layer.case("conv")
    return Case(
        plain.tensors | extras,
        lambda g, a, b, **rest: build(g, plain.build(g, a, b), **rest),
        lambda a, b, **rest: answer(plain.answer(a, b), **rest),
        {"dtype": "f16"},
        8 * plain.reduction,
    )


def channels(vector, rank=4):
    return vector.reshape(-1, *[1] * (rank - 2))


def normalised(x, mean, inverse, scale, bias):
    mean, inverse, scale, bias = (channels(each, x.ndim) for each in (mean, inverse, scale, bias))
    return (x - mean) * inverse * scale + bias


def per_channel(count, *names, dtype="f32"):
    return dict.fromkeys(names, ((count,), dtype, "a"))


CONVOLUTIONS = {
    **{
        f"{direction}-{name}": layer.case(direction, dtype, tags)
        for name, (layer, dtype, tags) in LAYERS.items()
        for direction in ("conv", "dgrad", "wgrad")
    },
    "wgrad-no-images": Layer.of((0, 8, 5, 5), (8, 8, 3, 3)).case("wgrad"),
    "conv-mixed-dtypes": Layer.of((2, 8, 6, 6), (8, 8, 3, 3)).case("conv", "f16:f32"),
    "conv-bias-residual-relu": with_epilogue(
        LAYERS["3x3"][0],
        {"bias": ((1, 128, 1, 1), "f16", "abx"), "skip": ((3, 128, 13, 11), "f16", "axb")},
        lambda g, y, bias, skip: g.relu(y + bias + skip),
        lambda y, bias, skip: np.maximum(y + bias + skip, 0),
    ),
    "conv-batchnorm-clip": with_epilogue(
        LAYERS["stem"][0],
        per_channel(24, "mean", "inverse", "scale", "bias"),
        lambda g, y, mean, inverse, **rest: g.relu(
            g.batchnorm_inference(y, mean, inv_variance=inverse, **rest), upper_clip=6
        ),
        lambda y, **rest: np.clip(normalised(y, **rest), 0, 6),
    ),
}


def pooled(x, window, stride, padding, reduce):
    padded = np.pad(x, [(0, 0), (0, 0), *padding], constant_values=np.nan)
    views = np.lib.stride_tricks.sliding_window_view(padded, window, axis=tuple(range(2, x.ndim)))
    return reduce(
        views[:, :, *(slice(None, None, step) for step in stride)], axis=tuple(range(-len(window), 0))
    )


def pool(op, tensor, window, stride, padding, reduce, **options):
    return Case(
        {"x": tensor},
        lambda g, x: getattr(g, op)(x, window, stride=stride, padding=padding, **options),
        lambda x: pooled(x, window, stride, padding, reduce),
    )


def padded_mean(views, axis):
    return np.nan_to_num(views).mean(axis)


POOLS = {
    "max-pool": pool(
        "max_pool", ((2, 24, 13, 12), "f16", "axb"), (3, 3), (2, 2), ((1, 1), (1, 1)), np.nanmax
    ),
    "max-pool-3d": pool(
        "max_pool", ((1, 3, 5, 6, 7), "f32", "abx"), (2, 3, 2), (1, 2, 3), ((1, 0), (0, 2), (0, 0)), np.nanmax
    ),
    "avg-pool": pool(
        "avg_pool", ((2, 5, 9, 8), "bf16", "abx"), (3, 2), (2, 1), ((1, 1), (0, 1)), padded_mean
    ),
    "avg-pool-inside": pool(
        "avg_pool", ((3, 16, 40), "f32", "axb"), (9,), (4,), ((4, 3),), np.nanmean, include_padding=False
    ),
    "global-pool": pool("avg_pool", ((3, 64, 7, 7), "f16", "axb"), (7, 7), (7, 7), ((0, 0), (0, 0)), np.mean),
}


def all_but_channels(x):
    return (0, *range(2, x.ndim))


def trained(x, scale, bias, old_mean=None, old_variance=None, activation=lambda y: y):
    mean, variance = x.mean(all_but_channels(x)), x.var(all_but_channels(x))
    inverse = (variance + 1e-3) ** -0.5
    results = {
        "y": activation(normalised(x, mean, inverse, scale, bias)),
        "mean": mean,
        "inv_variance": inverse,
    }
    if old_mean is None:
        return results
    unbiased = x.var(all_but_channels(x), ddof=1)
    return results | {
        "next_running_mean": 0.75 * old_mean + 0.25 * mean,
        "next_running_variance": 0.75 * old_variance + 0.25 * unbiased,
    }


def training(shape, dtype, tag, *running, relu=False):
    def build(g, x, scale, bias, **old):
        made = g.batchnorm(x, scale, bias, *old.values(), eps=1e-3, momentum=0.25)
        results = {name: tensor for name, tensor in made._asdict().items() if tensor is not None}
        return results | {"y": g.relu(made.y) if relu else made.y}

    def answer(**arrays):
        return trained(**arrays, activation=lambda y: np.maximum(y, 0) if relu else y)

    return Case(
        {"x": (shape, dtype, tag), **per_channel(shape[1], "scale", "bias", *running)}, build, answer, {}, 4
    )


def gradients(grad, x, scale, mean, inverse):
    axes, normal = all_but_channels(x), normalised(x, mean, inverse, np.ones(1), np.zeros(1))
    trend = grad.mean(axes, keepdims=True) + normal * (grad * normal).mean(axes, keepdims=True)
    dx = (grad - trend) * channels(scale * inverse, x.ndim)
    return {"y": dx, "dscale": (grad * normal).sum(axes), "dbias": grad.sum(axes)}


def backward(shape, dtype, tags, through_relu=False):
    def build(g, grad, x, scale, mean, inverse, bias=None):
        if through_relu:
            y = g.batchnorm_inference(x, mean, inv_variance=inverse, scale=scale, bias=bias)
            grad = g.relu_backward(grad, y)
        return dict(
            zip(("y", "dscale", "dbias"), g.batchnorm_backward(grad, x, scale, mean, inverse), strict=True)
        )

    def answer(grad, x, scale, mean, inverse, bias=None):
        kept = normalised(x, mean, inverse, scale, bias) > 0 if through_relu else 1
        return gradients(grad * kept, x, scale, mean, inverse)

    tensors = {name: (shape, dtype, tag) for name, tag in zip(("grad", "x"), itertools.cycle(tags))}
    parameters = per_channel(shape[1], "scale", "mean", "inverse", *["bias"] * through_relu)
    return Case(tensors | parameters, build, answer, {}, math.prod(shape) // shape[1])


def summing(tensor, axes, **options):
    keeps = options.get("keepdims", False)
    return Case(
        {"x": tensor},
        lambda g, x: g.sum(x, axes, **options),
        lambda x: np.asarray(x.sum(axes, keepdims=keeps)),
        reduction=max(math.prod(tensor[0]) // 10, 1),
    )


CHANNELS = {
    "train": training((6, 72, 13, 14), "f16", "axb", "old_mean", "old_variance"),
    "train-relu": training((5, 7, 12, 20), "bf16", "abx", relu=True),
    "train-odd": training((3, 5, 3, 5, 7), "f32", "axb", "old_mean", "old_variance", relu=True),
    "train-matrix": training((37, 12), "f32", "ab"),
    "backward": backward((6, 72, 13, 14), "f16", ["axb"]),
    "backward-mixed-layouts": backward((3, 6, 50), "f32", ["axb", "abx"]),
    "backward-through-relu": backward((4, 16, 9, 8), "bf16", ["axb"], through_relu=True),
    "bias-gradient": summing(((6, 40, 13, 14), "f16", "axb"), (0, 2, 3), dtype="f32"),
    "sum-rows": summing(((70, 33, 24), "bf16", "abx"), -1, keepdims=True),
    "sum-all": summing(((129, 67), "f32", "ba"), None),
    "sum-nothing": summing(((4, 0, 3), "f32", "abx"), 1),
    "sum-of-a-chain": Case(
        {"x": ((50, 1, 16), "f32", "abx"), "w": ((9, 16), "f16", "ba")},
        lambda g, x, w: g.sum(g.tanh(x * w), (0, 2)),
        lambda x, w: np.tanh(x * w).sum((0, 2)),
        reduction=100,
    ),
}

NORMALISING = {
    "batchnorm-inference": Case(
        {
            "x": ((3, 24, 5, 6), "f16", "axb"),
            **per_channel(24, "mean", "variance", "scale", "bias", dtype="f16"),
        },
        lambda g, x, mean, variance, scale, bias: g.relu(
            g.batchnorm_inference(x, mean, variance, scale, bias, eps=5.0)
        ),
        lambda x, mean, variance, scale, bias: np.maximum(
            normalised(x, mean, (variance + 5) ** -0.5, scale, bias), 0
        ),
    ),
    "relu-backward": Case(
        {"loss": ((7, 40), "f32", "ab"), "x": ((7, 40), "bf16", "ab")},
        lambda g, loss, x: g.relu_backward(loss, x, negative_slope=0.25, lower_clip=-0.5, upper_clip=1),
        lambda loss, x: loss * np.select([x <= -0.5, x < 1], [0.25, 1], 0),
    ),
}

IMAGE_CASES = CONVOLUTIONS | POOLS | CHANNELS | NORMALISING
