"""Convolution and its two gradients. An image is (N, C, ...), and a filter is (K, C/groups, ...)."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from workbench.core.errors import Error, whole_number
from workbench.ops.base import Anchor, Call, Inferred, Node, Step
from workbench.ops.bounds import Estimate, Tolerance, dot_product_tolerance
from workbench.ops.reach import reach
from workbench.ops.windows import (
    PaddedImage,
    WindowAttributes,
    Windows,
    canonical_windows,
    check_image,
    format_windows,
    output_shape,
    parse_windows,
    read_windows,
    window_attributes,
)
from workbench.tensors.dtypes import dtype_name, epsilon, promote
from workbench.tensors.specs import Shape, TensorSpec, format_shape, parse_shape, read_shape

_SETTINGS = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1, "dtype": None}


class Convolution(NamedTuple):
    """The three tensors of any direction, under the names that the forward direction gives them."""

    x: TensorSpec
    w: TensorSpec
    y: TensorSpec
    windows: Windows
    groups: int

    @staticmethod
    def of(call: Call) -> "Convolution":
        specs = (*call.operands, call.output.dense())
        tensors = dict(zip(CONVOLUTIONS[call.step.op].roles, specs, strict=True))
        return Convolution(**tensors, windows=call.attributes.windows, groups=call.attributes.groups)

    @property
    def filters(self) -> int:
        """In one group."""
        return self.w.shape[0] // self.groups

    @property
    def channels(self) -> int:
        """In one group."""
        return self.w.shape[1]

    @property
    def taps(self) -> int:
        return math.prod(self.w.shape[2:])


class Direction(Anchor):
    """What the three directions share."""

    roles: tuple[str, str, str]  # which of x, w and y its two operands and its result are
    takes_epilogue = True
    is_contraction = multiplies_matrices = True
    counts_fused_flops = False

    @abstractmethod
    def gemm_sizes(self, conv: Convolution) -> tuple[int, int, int]:
        """M, N and K of one group's implicit GEMM."""

    @abstractmethod
    def convolve(self, conv: Convolution, image: PaddedImage, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The result from the two operands, as one batch of matrix products for each tap."""

    @abstractmethod
    def _result_shape(
        self, a: Shape, b: Shape, given: WindowAttributes, words: Mapping[str, str]
    ) -> Shape: ...

    def is_image(self, operands: Sequence[Node | float], result: TensorSpec) -> bool:
        return True

    def writes_view(self, spec: TensorSpec) -> bool:
        return True

    def step_attributes(self, node: Node) -> WindowAttributes:
        specs = dict(zip(self.roles, (*node.operand_specs, node.spec), strict=True))
        windows = canonical_windows(specs["x"].shape, specs["w"].shape[2:], node.attributes)
        return WindowAttributes(windows, node.attributes["groups"])

    def key_words(self, call: Call) -> list[str]:
        return [format_windows(call.attributes.windows), f"groups={call.attributes.groups}"]

    def read_key(self, specs: Sequence[TensorSpec], words: Mapping[str, str]) -> tuple[Step, Shape]:
        (a, b), given = specs, WindowAttributes(read_windows(words), int(words.get("groups", 1)))
        return self._first_step(2, given), self._result_shape(a.shape, b.shape, given, words)

    def columns(self, call: Call) -> dict[str, Any]:
        conv = Convolution.of(call)
        m, n, k = self.gemm_sizes(conv)
        return super().columns(call) | {"batch": conv.groups, "m": m, "n": n, "k": k}

    def reduction_length(self, call: Call) -> int:
        return self.gemm_sizes(Convolution.of(call))[2]

    def flops(self, call: Call) -> int:
        """As is usual, the border counts in full. Taps and outputs that read only padding do not count."""
        conv = Convolution.of(call)
        _, taps, outputs = reach(conv.windows, conv.x.shape)
        return 2 * math.prod(conv.y.shape[:2]) * outputs * conv.channels * taps

    def bytes_read(self, call: Call) -> list[int]:
        conv = Convolution.of(call)
        used = dict(zip("xwy", reach(conv.windows, conv.x.shape), strict=True))
        pairs = zip(call.operands, self.roles, strict=False)
        return [math.prod(spec.shape[:2]) * used[role] * spec.itemsize for spec, role in pairs]

    def tolerance(self, call: Call, unit: float, rounding: float) -> Tolerance:
        # A library may use Winograd's or Fourier's transform, and both round far more than a plain sum.
        rounding *= 4 if rounding > epsilon("f32") else 256
        return dot_product_tolerance(self.reduction_length(call), call.operands[0].dtype, unit, rounding)

    def reference(self, call: Call, arguments: Sequence[Estimate], allowed: Tolerance) -> list[Estimate]:
        return [
            Estimate(self.evaluate(call, *(each.value for each in arguments)), np.asarray(allowed.anchor))
        ]

    def evaluate(self, call: Call, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The result in the dtype of the arrays."""
        conv = Convolution.of(call)
        return self.convolve(conv, PaddedImage(conv.x.shape, conv.y.shape, conv.windows), a, b)


class Conv(Direction):
    name = "conv"
    operands = ("x", "w")
    attributes = MappingProxyType(_SETTINGS)
    roles = ("x", "w", "y")

    def infer(self, x: TensorSpec, w: TensorSpec, **settings: Any) -> Inferred:
        y_shape, attributes = _infer_forward(x.shape, w.shape, **settings)
        return _result(y_shape, x, w, attributes), attributes

    def gemm_sizes(self, conv: Convolution) -> tuple[int, int, int]:
        return _pixels(conv.y), conv.filters, conv.taps * conv.channels

    def convolve(self, conv: Convolution, image: PaddedImage, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        x, y = image.pad(a, 0), np.zeros((conv.groups, _pixels(conv.y), conv.filters), a.dtype)
        for tap, window in image.taps():
            y += _by_group(conv, x[window]) @ _filters_at(conv, b, tap).transpose(0, 2, 1)
        return _as_image(conv, y)

    def _result_shape(self, a: Shape, b: Shape, given: WindowAttributes, words: Mapping[str, str]) -> Shape:
        return output_shape(a, b[0], given.windows)


class ConvDgrad(Direction):
    name = "conv_dgrad"
    operands = ("dy", "w")
    attributes = MappingProxyType({"x_shape": None, **_SETTINGS})
    roles = ("y", "w", "x")

    def infer(self, dy: TensorSpec, w: TensorSpec, x_shape: Any, **settings: Any) -> Inferred:
        x_shape = parse_shape(x_shape)
        attributes = _infer_gradient(dy, x_shape, w.shape, settings)
        return _result(x_shape, dy, w, attributes), {"x_shape": x_shape, **attributes}

    def key_words(self, call: Call) -> list[str]:
        """With a stride, several sizes of image give the same dy, so the key states the size."""
        return [f"image={format_shape(call.output.shape[2:])}", *super().key_words(call)]

    def gemm_sizes(self, conv: Convolution) -> tuple[int, int, int]:
        return _pixels(conv.x), conv.channels, conv.taps * conv.filters

    def convolve(self, conv: Convolution, image: PaddedImage, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        dx, dy = np.zeros(image.shape, a.dtype), _by_group(conv, a)
        for tap, window in image.taps():
            dx[window] += _as_image(conv, dy @ _filters_at(conv, b, tap))
        return dx[image.inside]

    def _result_shape(self, a: Shape, b: Shape, given: WindowAttributes, words: Mapping[str, str]) -> Shape:
        return (a[0], b[1] * given.groups, *read_shape(words["image"]))


class ConvWgrad(Direction):
    name = "conv_wgrad"
    operands = ("x", "dy")
    attributes = MappingProxyType({"w_shape": None, **_SETTINGS})
    roles = ("x", "y", "w")

    def infer(self, x: TensorSpec, dy: TensorSpec, w_shape: Any, **settings: Any) -> Inferred:
        w_shape = parse_shape(w_shape)
        attributes = _infer_gradient(dy, x.shape, w_shape, settings)
        return _result(w_shape, x, dy, attributes), {"w_shape": w_shape, **attributes}

    def gemm_sizes(self, conv: Convolution) -> tuple[int, int, int]:
        return conv.filters, conv.taps * conv.channels, _pixels(conv.y)

    def convolve(self, conv: Convolution, image: PaddedImage, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        x, dy, dw = image.pad(a, 0), _by_group(conv, b).transpose(0, 2, 1), np.zeros(conv.w.shape, a.dtype)
        for tap, window in image.taps():
            dw[..., *tap] = (dy @ _by_group(conv, x[window])).reshape(dw.shape[:2])
        return dw

    def _result_shape(self, a: Shape, b: Shape, given: WindowAttributes, words: Mapping[str, str]) -> Shape:
        return (b[1], a[1] // given.groups, *(window.taps for window in given.windows))


CONVOLUTIONS = {op.name: op for op in (Conv(), ConvDgrad(), ConvWgrad())}


def _infer_forward(
    x: Shape, w: Shape, stride: Any, padding: Any, dilation: Any, groups: Any, dtype: Any
) -> tuple[Shape, dict[str, Any]]:
    check_image(x)
    if len(w) != len(x):
        raise Error(f"The filter must be (K, C/groups, taps...) with as many axes as the image {x}, not {w}.")
    groups = whole_number("groups", groups, 1)
    if x[1] != w[1] * groups or w[0] % groups:
        raise Error(
            f"With groups={groups}, the filter {w} needs an image of {w[1] * groups} channels, and a count "
            f"of filters that {groups} divides. The image {x} has {x[1]} channels; the count is {w[0]}."
        )
    windows = parse_windows(x, w[2:], stride, padding, dilation)
    attributes = window_attributes(windows) | {"dilation": tuple(each.dilation for each in windows)}
    attributes |= {"groups": groups} | ({} if dtype is None else {"dtype": dtype_name(dtype)})
    return output_shape(x, w[0], windows), attributes


def _infer_gradient(dy: TensorSpec, x: Shape, w: Shape, settings: Mapping[str, Any]) -> dict[str, Any]:
    expected, attributes = _infer_forward(x, w, **settings)
    if dy.shape != expected:
        raise Error(f"The image {x} and filter {w} give {expected}, so dy cannot be {dy.shape}.")
    return attributes


def _result(shape: Shape, image: TensorSpec, other: TensorSpec, attributes: dict[str, Any]) -> TensorSpec:
    return TensorSpec(shape, attributes.get("dtype") or promote([image.dtype, other.dtype]), image.layout)


def _pixels(image: TensorSpec) -> int:
    return image.shape[0] * math.prod(image.shape[2:])


def _by_group(conv: Convolution, image: np.ndarray) -> np.ndarray:
    """An image with y's pixels as a (group, pixel, channel) array."""
    shape = (_pixels(conv.y), conv.groups, image.shape[1] // conv.groups)
    return np.moveaxis(image, 1, -1).reshape(shape).transpose(1, 0, 2)


def _as_image(conv: Convolution, matrices: np.ndarray) -> np.ndarray:
    """The inverse of `_by_group`."""
    shape = (conv.y.shape[0], *conv.y.shape[2:], conv.groups * matrices.shape[2])
    return np.moveaxis(matrices.transpose(1, 0, 2).reshape(shape), -1, 1)


def _filters_at(conv: Convolution, w: np.ndarray, tap: Any) -> np.ndarray:
    return np.ascontiguousarray(w[..., *tap]).reshape(conv.groups, conv.filters, conv.channels)
