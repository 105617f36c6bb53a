"""The pointwise operations and what they mean. Kernels implement each as `op_<name>`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Pointwise:
    arity: int
    evaluate: Callable[..., np.ndarray]
    # Numeric attributes with their defaults, in the order that `evaluate` and the kernels take them.
    attributes: Mapping[str, float] = field(default_factory=dict)
    # The size of the terms that may cancel: f32's error is relative to them, not to the result.
    cancelling: Callable[..., Any] = lambda *arguments: 0.0
    operands: tuple[str, ...] = ()  # their names, where x, or a and b, would not do
    # The operands after the first have one value for each channel, which is axis 1.
    is_per_channel: bool = False


def _relu(x: np.ndarray, negative_slope: float, lower_clip: float, upper_clip: float) -> np.ndarray:
    below = lower_clip + negative_slope * (x - lower_clip) if negative_slope else lower_clip
    return np.where(x < lower_clip, below, np.minimum(x, upper_clip))


def _relu_backward(
    loss: np.ndarray, x: np.ndarray, negative_slope: float, lower_clip: float, upper_clip: float
) -> np.ndarray:
    below = negative_slope * loss if negative_slope else 0.0
    return np.where(x <= lower_clip, below, np.where(x >= upper_clip, 0.0, loss))


def _normalise(x: Any, mean: Any, inv_variance: Any, scale: Any, bias: Any) -> np.ndarray:
    return (x - mean) * (inv_variance * scale) + bias


def _normalising_terms(x: Any, mean: Any, inv_variance: Any, scale: Any, bias: Any) -> np.ndarray:
    return (np.abs(x) + np.abs(mean)) * np.abs(inv_variance * scale) + np.abs(bias)


def _from_variance(function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    return lambda x, mean, variance, scale, bias, eps: function(
        x, mean, (variance + eps) ** -0.5, scale, bias
    )


def _gelu_erf(x: np.ndarray) -> np.ndarray:
    from scipy.special import erf

    return 0.5 * x * (1 + erf(x / math.sqrt(2)))


def _gelu_tanh(x: np.ndarray) -> np.ndarray:
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


_CLIPS = {"negative_slope": 0.0, "lower_clip": 0.0, "upper_clip": math.inf}

POINTWISE: dict[str, Pointwise] = {
    "add": Pointwise(2, np.add),
    "sub": Pointwise(2, np.subtract),
    "mul": Pointwise(2, np.multiply),
    "div": Pointwise(2, np.divide),
    "min": Pointwise(2, np.minimum),
    "max": Pointwise(2, np.maximum),
    "relu": Pointwise(
        1,
        _relu,
        _CLIPS,
        cancelling=lambda x, slope, lower_clip, upper_clip: abs(lower_clip) if slope else 0.0,
    ),
    "relu_backward": Pointwise(2, _relu_backward, _CLIPS, operands=("loss", "input")),
    "gelu_erf": Pointwise(1, _gelu_erf, cancelling=lambda x, *_: np.abs(x)),
    "gelu_tanh": Pointwise(1, _gelu_tanh, cancelling=lambda x, *_: np.abs(x)),
    "swish": Pointwise(
        1, lambda x, beta: x * _sigmoid(beta * x), {"beta": 1.0}, cancelling=lambda x, *_: np.abs(x)
    ),
    "sigmoid": Pointwise(1, _sigmoid),
    "tanh": Pointwise(1, np.tanh),
    "exp": Pointwise(1, np.exp),
    "abs": Pointwise(1, np.abs),
    "sqrt": Pointwise(1, np.sqrt),
    "batchnorm_inference": Pointwise(
        5,
        _from_variance(_normalise),
        {"eps": 1e-5},
        _from_variance(_normalising_terms),
        ("x", "mean", "variance", "scale", "bias"),
        is_per_channel=True,
    ),
    "batchnorm_inference_inv": Pointwise(
        5,
        _normalise,
        cancelling=_normalising_terms,
        operands=("x", "mean", "inv_variance", "scale", "bias"),
        is_per_channel=True,
    ),
}
