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


def _relu(x: np.ndarray, negative_slope: float, lower_clip: float, upper_clip: float) -> np.ndarray:
    below = lower_clip + negative_slope * (x - lower_clip) if negative_slope else lower_clip
    return np.where(x < lower_clip, below, np.minimum(x, upper_clip))


def _gelu_erf(x: np.ndarray) -> np.ndarray:
    from scipy.special import erf

    return 0.5 * x * (1 + erf(x / math.sqrt(2)))


def _gelu_tanh(x: np.ndarray) -> np.ndarray:
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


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
        {"negative_slope": 0.0, "lower_clip": 0.0, "upper_clip": math.inf},
        cancelling=lambda x, slope, lower_clip, upper_clip: abs(lower_clip) if slope else 0.0,
    ),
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
}
