"""Batchnorm in training, and its gradient. In inference it is a pointwise operation."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import Any

from workbench.core.errors import Error
from workbench.ops.attributes import check_per_channel, parse_eps, parse_number
from workbench.ops.base import Anchor, Call, Inferred, Node, Step
from workbench.ops.bounds import Estimate, Tolerance, summation_tolerance
from workbench.ops.pointwise import estimate_of
from workbench.tensors.dtypes import as_f32
from workbench.tensors.specs import Shape, TensorSpec


class _OverBatch(Anchor):
    """Sums over every axis but the channels. Each statistic is one f32 for each channel."""

    main_operands = 1

    def infer_statistics(self, *operands: TensorSpec) -> dict[str, TensorSpec]:
        scale = operands[self.operands.index("scale")]
        return dict.fromkeys(self._statistics_for(len(operands)), replace(scale.row_major(), dtype="f32"))

    def is_image(self, operands: Sequence[Node | float], result: TensorSpec) -> bool:
        return True

    def outputs(self, call: Call) -> tuple[TensorSpec, ...]:
        count = len(self._statistics_for(len(call.step.arguments)))
        return (call.output, *[TensorSpec(call.output.shape[1:2], "f32", "a")] * count)

    def key_words(self, call: Call) -> list[str]:
        return [f"core={call.step}"]  # stored keys call the anchor operation `core`

    def read_key(self, specs: Sequence[TensorSpec], words: Mapping[str, str]) -> tuple[Step, Shape]:
        return Step(self.name, tuple(re.findall(r"[(,]([xt]\d+)", words["core"]))), specs[0].shape

    def reduction_length(self, call: Call) -> int:
        return call.output.size // call.output.shape[1]

    def flops(self, call: Call) -> int:
        return call.output.size

    def tolerance(self, call: Call, unit: float, rounding: float) -> Tolerance:
        return summation_tolerance(self.reduction_length(call), unit, rounding)

    def _statistics_for(self, operands: int) -> tuple[str, ...]:
        """Each optional operand that is left out removes one of the last statistics."""
        return self.statistics[: len(self.statistics) - len(self.operands) + operands]


class Batchnorm(_OverBatch):
    name = "batchnorm"
    operands = ("x", "scale", "bias", "running_mean", "running_variance")
    attributes = MappingProxyType({"eps": 1e-5, "momentum": 0.1})
    optional = 2
    statistics = ("mean", "inv_variance", "next_running_mean", "next_running_variance")
    per_channel = range(1, 5)
    takes_epilogue = True

    def infer(self, x: TensorSpec, *per_channel: TensorSpec, eps: Any, momentum: Any) -> Inferred:
        _check_operands(x, per_channel)
        share = parse_number("momentum", momentum)
        if not 0 <= share <= 1:
            raise Error(f"momentum must be from 0 to 1, not {share}.")
        return x, {"eps": parse_eps(eps), "momentum": share}

    def reference(self, call: Call, arguments: Sequence[Estimate], allowed: Tolerance) -> list[Estimate]:
        (x, scale, bias, *running), (eps, momentum) = arguments, map(as_f32, call.attributes)
        do, count, axes = partial(estimate_of, allowed), self.reduction_length(call), batch_axes(call.output)
        mean = do("div", x.summed(call.output.shape, axes, allowed), count)
        spread = x.value.var(axes, keepdims=True)
        variance = Estimate(spread, 4 * allowed.anchor * spread + mean.radius**2)
        inverse = do("div", 1, do("sqrt", do("add", variance, eps)))
        y = do("add", do("mul", do("mul", do("sub", x, mean), inverse), scale), bias)
        unbiased = do("mul", variance, count / max(count - 1, 1))
        updated = [
            do("add", do("mul", old, 1 - momentum), do("mul", new, momentum))
            for old, new in zip(running, (mean, unbiased), strict=False)
        ]
        return [y, *(statistic.reshaped((-1,)) for statistic in (mean, inverse, *updated))]


class BatchnormBackward(_OverBatch):
    name = "batchnorm_backward"
    operands = ("grad", "x", "scale", "mean", "inv_variance")
    statistics = ("dscale", "dbias")
    per_channel = range(2, 5)
    takes_prologue = True

    def infer(self, grad: TensorSpec, x: TensorSpec, *per_channel: TensorSpec) -> Inferred:
        _check_operands(x, per_channel)
        if grad.shape != x.shape:
            raise Error(f"grad must have the shape of the input, {x.shape}, not {grad.shape}.")
        return x, {}

    def reference(self, call: Call, arguments: Sequence[Estimate], allowed: Tolerance) -> list[Estimate]:
        grad, x, scale, mean, inverse = arguments
        do, count, axes = partial(estimate_of, allowed), self.reduction_length(call), batch_axes(call.output)
        normal = do("mul", do("sub", x, mean), inverse)
        dscale, dbias = (t.summed(call.output.shape, axes, allowed) for t in (do("mul", grad, normal), grad))
        trend = do("div", do("add", do("mul", normal, dscale), dbias), count)
        dx = do("mul", do("mul", do("sub", grad, trend), scale), inverse)
        return [dx, dscale.reshaped((-1,)), dbias.reshaped((-1,))]


BATCHNORMS = {op.name: op for op in (Batchnorm(), BatchnormBackward())}


def batch_axes(image: TensorSpec) -> tuple[int, ...]:
    """The axes that the statistics are taken over."""
    return (0, *range(2, len(image.shape)))


def _check_operands(x: TensorSpec, per_channel: Sequence[TensorSpec]) -> None:
    check_per_channel(x, *per_channel)
    if x.size == 0:
        raise Error(f"Statistics need at least one channel with one value, and the input is {x.shape}.")
