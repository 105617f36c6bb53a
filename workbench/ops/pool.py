"""Max and average pools over the spatial axes of an image."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from workbench.core.errors import Error
from workbench.ops.attributes import parse_flag
from workbench.ops.base import Anchor, Call, Inferred, Node, Step
from workbench.ops.bounds import Estimate, Tolerance, dot_product_tolerance
from workbench.ops.reach import reach
from workbench.ops.windows import (
    PaddedImage,
    WindowAttributes,
    canonical_windows,
    check_image,
    format_windows,
    output_shape,
    parse_windows,
    per_axis,
    read_windows,
    window_attributes,
)
from workbench.tensors.specs import Shape, TensorSpec


class Pool(Anchor):
    attributes: Mapping[str, Any] = MappingProxyType({"window": None, "stride": None, "padding": 0})
    takes_epilogue = True
    counts_fused_flops = False

    @abstractmethod
    def evaluate(self, call: Call, x: np.ndarray) -> np.ndarray:
        """The result in the dtype of the array."""

    def infer(self, x: TensorSpec, **settings: Any) -> Inferred:
        check_image(x.shape)
        window, stride, padding = (settings[name] for name in Pool.attributes)
        if window is None:
            raise Error("It needs a window: one size, or one for each spatial axis.")
        taps = per_axis("window", window, len(x.shape) - 2)
        windows = parse_windows(x.shape, taps, taps if stride is None else stride, padding, 1)
        for axis, each in enumerate(windows, 2):
            if max(each.before, each.after) >= each.taps:
                raise Error(
                    f"Along axis {axis} the padding ({each.before}, {each.after}) must be smaller than "
                    f"the window of {each.taps}, or some windows would hold nothing."
                )
        spec = TensorSpec(output_shape(x.shape, x.shape[1], windows), x.dtype, x.layout)
        return spec, {"window": taps, **window_attributes(windows)}

    def is_image(self, operands: Sequence[Node | float], result: TensorSpec) -> bool:
        return True

    def writes_view(self, spec: TensorSpec) -> bool:
        return True

    def step_attributes(self, node: Node) -> WindowAttributes:
        image, given = node.operand_specs[0].shape, node.attributes
        return WindowAttributes(canonical_windows(image, given["window"], given))

    def key_words(self, call: Call) -> list[str]:
        return [format_windows(call.attributes.windows), "skips_padding" * call.attributes.skips_padding]

    def read_key(self, specs: Sequence[TensorSpec], words: Mapping[str, str]) -> tuple[Step, Shape]:
        (x,), given = specs, WindowAttributes(read_windows(words), skips_padding="skips_padding" in words)
        return self._first_step(1, given), output_shape(x.shape, x.shape[1], given.windows)

    def reduction_length(self, call: Call) -> int:
        return math.prod(window.taps for window in call.attributes.windows)

    def flops(self, call: Call) -> int:
        return call.output.size * self.reduction_length(call)

    def bytes_read(self, call: Call) -> list[int]:
        (x,) = call.operands
        return [math.prod(x.shape[:2]) * reach(call.attributes.windows, x.shape).pixels * x.itemsize]

    def tolerance(self, call: Call, unit: float, rounding: float) -> Tolerance:
        return dot_product_tolerance(self.reduction_length(call), call.operands[0].dtype, unit, rounding)

    def reference(self, call: Call, arguments: Sequence[Estimate], allowed: Tolerance) -> list[Estimate]:
        return [Estimate(self.evaluate(call, arguments[0].value), np.asarray(allowed.anchor))]


class MaxPool(Pool):
    name = "max_pool"

    def evaluate(self, call: Call, x: np.ndarray) -> np.ndarray:
        return _fold(call, np.maximum, x, -np.inf)


class AvgPool(Pool):
    name = "avg_pool"
    attributes = MappingProxyType({**Pool.attributes, "include_padding": True})

    def infer(self, x: TensorSpec, **settings: Any) -> Inferred:
        spec, given = super().infer(x, **settings)
        return spec, given | {"include_padding": parse_flag("include_padding", settings["include_padding"])}

    def step_attributes(self, node: Node) -> WindowAttributes:
        return super().step_attributes(node)._replace(skips_padding=not node.attributes["include_padding"])

    def evaluate(self, call: Call, x: np.ndarray) -> np.ndarray:
        ones = np.ones((1, 1, *x.shape[2:]), x.dtype)
        count = _fold(call, np.add, ones, 0) if call.attributes.skips_padding else self.reduction_length(call)
        return _fold(call, np.add, x, 0) / count


POOLS = {op.name: op for op in (MaxPool(), AvgPool())}


def _fold(call: Call, combine: np.ufunc, x: np.ndarray, fill: float) -> np.ndarray:
    image = PaddedImage(x.shape, call.output.shape, call.attributes.windows)
    padded, result = image.pad(x, fill), np.full((*x.shape[:2], *call.output.shape[2:]), fill, x.dtype)
    for _, window in image.taps():
        combine(result, padded[window], out=result)
    return result
