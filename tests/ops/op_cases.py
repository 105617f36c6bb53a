"""One small use of every registered operation, with its answer from the textbook formula."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

import workbench as wb

MATRIX, IMAGE, FILTER, RESULT, CHANNELS = (5, 6), (2, 4, 9), (6, 4, 3), (2, 6, 2), (4,)


@dataclass
class OpCase:
    operands: list  # each is a shape or a number
    answer: Callable  # gives the result, or a list of the result and its statistics
    attributes: dict = field(default_factory=dict)
    # Another value for each attribute. The operands stay the same, unless `operands` is given with it.
    changes: list = field(default_factory=list)

    def graph(self, op, operands=None, then=lambda g, y: y, first=lambda g, x: x, **changed):
        g = wb.Graph()
        given = [
            g.tensor(f"x{index}", each) if isinstance(each, tuple) else each
            for index, each in enumerate(operands or self.operands)
        ]
        main, *statistics = g.results(op, first(g, given[0]), *given[1:], **self.attributes | changed)
        for index, result in enumerate([then(g, main), *statistics]):
            g.output(f"y{index}", result)
        return g


def windows(x):
    """(image, channel, output, tap) for 3 taps, a stride of 4 and 9 pixels."""
    return np.stack([x[..., 0:3], x[..., 4:7]], axis=2)


def data_gradient(dy, w):
    dx = np.zeros(IMAGE)
    dx[..., 0:3], dx[..., 4:7] = np.einsum("nkp,kct->pnct", dy, w)
    return dx


def normalised(x, mean, inverse, scale, bias):
    return (x - mean[:, None]) * (inverse * scale)[:, None] + bias[:, None]


def batchnorm(x, scale, bias, old_mean, old_variance):
    mean, inverse = x.mean((0, 2)), (x.var((0, 2)) + 1e-5) ** -0.5
    running = [0.9 * old_mean + 0.1 * mean, 0.9 * old_variance + 0.1 * x.var((0, 2), ddof=1)]
    return [normalised(x, mean, inverse, scale, bias), mean, inverse, *running]


def batchnorm_backward(grad, x, scale, mean, inverse):
    normal = (x - mean[:, None]) * inverse[:, None]
    dscale, dbias = (grad * normal).sum((0, 2)), grad.sum((0, 2))
    centred = grad - (dbias[:, None] + normal * dscale[:, None]) / 18
    return [centred * (scale * inverse)[:, None], dscale, dbias]


def attention(q, k, v, bias):
    weights = np.exp(np.einsum("bhqd,bhkd->bhqk", q, k.repeat(2, 1)) / 8**0.5 + bias)
    return weights / weights.sum(-1, keepdims=True) @ v.repeat(2, 1)


def unary(answer, *changes):
    return OpCase([MATRIX], answer, changes=list(changes))


def binary(answer, *changes):
    return OpCase([MATRIX, (6,)], answer, changes=list(changes))


MATMUL = [{"dtype": "f16"}, {"fpmath": "tf32"}]
CONV = [{"stride": 5}, {"padding": (1, 0)}, {"dilation": 2}, {"dtype": "f16"}]
POOL = [{"window": 4}, {"stride": 5}, {"padding": (1, 0)}]
REDUCTION = [{"axes": 1}, {"keepdims": True}, {"dtype": "f16"}]
NORM = [{"eps": 0.1}, {"axes": 0, "operands": [MATRIX, (5, 1)]}]
CLIPS = [{"negative_slope": 0.1}, {"lower_clip": -1}, {"upper_clip": 6}]

CASES = {
    "matmul": OpCase([MATRIX, (6, 3)], lambda a, b: np.einsum("mk,kn", a, b), changes=MATMUL),
    "scaled_matmul": OpCase(
        [MATRIX, (6, 3), (2, 3), 0, MATRIX[:1]],
        lambda a, b, s, _, rows: (a * rows[:, None]) @ (b * s[[0, 0, 0, 1, 1, 1]]),
        changes=MATMUL,
    ),
    "attention": OpCase(
        [(2, 4, 5, 8), (2, 2, 7, 8), (2, 2, 7, 6), (5, 7)],
        attention,
        changes=[
            {"causal": True},
            {"causal": "bottom_right"},
            {"scale": 1},
            {"window": 2},
            {"window": (1, 2)},
        ],
    ),
    "conv": OpCase(
        [IMAGE, FILTER],
        lambda x, w: np.einsum("ncpt,kct->nkp", windows(x), w),
        {"stride": 4},
        [*CONV, {"groups": 2, "operands": [IMAGE, (6, 2, 3)]}],
    ),
    "conv_dgrad": OpCase(
        [RESULT, FILTER],
        data_gradient,
        {"x_shape": IMAGE, "stride": 4},
        [*CONV, {"x_shape": (2, 4, 10)}, {"groups": 2, "x_shape": (2, 8, 9)}],
    ),
    "conv_wgrad": OpCase(
        [IMAGE, RESULT],
        lambda x, dy: np.einsum("ncpt,nkp->kct", windows(x), dy),
        {"w_shape": FILTER, "stride": 4},
        [*CONV, {"w_shape": (6, 4, 4)}, {"groups": 2, "w_shape": (6, 2, 3)}],
    ),
    "max_pool": OpCase([IMAGE], lambda x: windows(x).max(-1), {"window": 3, "stride": 4}, POOL),
    "avg_pool": OpCase(
        [IMAGE],
        lambda x: windows(x).mean(-1),
        {"window": 3, "stride": 4},
        [*POOL, {"include_padding": False}],
    ),
    "batchnorm": OpCase([IMAGE, *[CHANNELS] * 4], batchnorm, changes=[{"eps": 0.1}, {"momentum": 0.5}]),
    "batchnorm_backward": OpCase([IMAGE, IMAGE, *[CHANNELS] * 3], batchnorm_backward),
    "sum": OpCase([(3, 3, 4)], lambda x: x[0] + x[1] + x[2], {"axes": 0}, REDUCTION),
    "mean": OpCase([(3, 3, 4)], lambda x: (x[0] + x[1] + x[2]) / 3, {"axes": 0}, REDUCTION),
    "amax": OpCase([(3, 3, 4)], lambda x: np.sort(x, 0)[-1], {"axes": 0}, REDUCTION),
    "softmax": OpCase(
        [MATRIX], lambda x: np.exp(x) / np.exp(x).sum(1)[:, None], changes=[{"axis": 0}, {"dtype": "f16"}]
    ),
    "rms_norm": OpCase(
        [MATRIX, (6,)], lambda x, w: x * w * 6**0.5 / np.linalg.norm(x, axis=1)[:, None], changes=NORM
    ),
    "layer_norm": OpCase(
        [MATRIX, (6,), (6,)],
        lambda x, w, b: (x - x.mean(1)[:, None]) / np.sqrt(x.var(1) + 1e-5)[:, None] * w + b,
        changes=NORM,
    ),
    "add": binary(lambda a, b: a + b),
    "sub": binary(lambda a, b: a - b),
    "mul": binary(lambda a, b: a * b),
    "div": binary(lambda a, b: a / b),
    "min": binary(lambda a, b: np.where(a < b, a, b)),
    "max": binary(lambda a, b: np.where(a > b, a, b)),
    "relu": unary(lambda x: x * (x > 0), *CLIPS),
    "relu_backward": binary(lambda loss, x: loss * (x > 0), *CLIPS),
    "gelu_erf": unary(lambda x: x / 2 * np.vectorize(math.erfc)(-x * 0.5**0.5)),
    "gelu_tanh": unary(lambda x: x / (1 + np.exp(-((8 / math.pi) ** 0.5) * (x + 0.044715 * x**3)))),
    "swish": unary(lambda x: x / (1 + np.exp(-x)), {"beta": 2}),
    "sigmoid": unary(lambda x: np.exp(x) / (1 + np.exp(x))),
    "tanh": unary(lambda x: np.sinh(x) / np.cosh(x)),
    "exp": unary(lambda x: math.e**x),
    "abs": unary(lambda x: x * np.sign(x)),
    "sqrt": unary(lambda x: np.where(x < 0, np.nan, np.abs(x) ** 0.5)),
    "batchnorm_inference": OpCase(
        [IMAGE, *[CHANNELS] * 4],
        lambda x, mean, variance, *affine: normalised(x, mean, (variance + 1e-5) ** -0.5, *affine),
        changes=[{"eps": 0.1}],
    ),
    "batchnorm_inference_inv": OpCase([IMAGE, *[CHANNELS] * 4], normalised),
    "cast": OpCase([MATRIX], lambda x: x.astype(ml_dtypes.bfloat16), {"dtype": "bf16"}, [{"dtype": "f16"}]),
    "transpose": OpCase(
        [IMAGE], lambda x: np.einsum("abc->cab", x), {"axes": (2, 0, 1)}, [{"axes": (2, 1, 0)}]
    ),
    "reshape": OpCase([IMAGE], lambda x: x.reshape(8, 9), {"shape": (8, -1)}, [{"shape": (9, 8)}]),
    "rotary": OpCase(
        [MATRIX, (MATRIX[0], 3), (MATRIX[0], 3)],
        lambda x, cos, sin: np.hstack([(z := (x[:, :3] + 1j * x[:, 3:]) * (cos + 1j * sin)).real, z.imag]),
        changes=[{"interleaved": True}, {"rotary_dim": 2, "operands": [MATRIX, (1,), (1,)]}],
    ),
    "slice": OpCase(
        [IMAGE],
        lambda x: x[:, :, :7],
        {"axis": 2, "stop": 7},
        [{"axis": 1, "stop": 3}, {"start": 1}, {"stop": -1}, {"step": 2}],
    ),
}
# Every case has inputs, and the batchnorms' cases select their statistics.
# A concat is several problems or none, so tests/graph/test_graph_views.py has its cases.
USED_BY_THE_OTHERS = {"concat", "tensor", "statistic"}
