"""A graph's method for each operation. docs/graphs.md says what they compute."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from workbench.core.errors import Error
from workbench.graph.node import Tensor, Value

PerAxis = int | Sequence[int]
Padding = int | Sequence[int | Sequence[int]]


class Batchnorm(NamedTuple):
    y: Tensor
    mean: Tensor
    inv_variance: Tensor
    next_running_mean: Tensor | None = None
    next_running_variance: Tensor | None = None


class BatchnormGradients(NamedTuple):
    dx: Tensor
    dscale: Tensor
    dbias: Tensor


class Shorthands(ABC):
    @abstractmethod
    def node(self, op: str, /, *operands: Value, name: str | None = None, **attributes: Any) -> Tensor: ...

    @abstractmethod
    def results(self, op: str, /, *operands: Value, **options: Any) -> list[Tensor]: ...

    def matmul(
        self,
        a: Tensor,
        b: Tensor,
        *,
        dtype: Any = None,
        fpmath: str | None = None,
        scales: Value | None = None,
        zero_points: Value | None = None,
        a_scales: Value | None = None,
        name: str | None = None,
    ) -> Tensor:
        """(..., M, K) by (..., K, N). Batch axes broadcast.

        `b` stands for (b - zero_points) * scales. `a` stands for a * a_scales, which may differ by row.
        """
        if scales is None and zero_points is None and a_scales is None:
            return self.node("matmul", a, b, name=name, dtype=dtype, fpmath=fpmath)
        parameters = [1 if scales is None else scales, 0 if zero_points is None else zero_points]
        parameters += [] if a_scales is None else [a_scales]
        return self.node("scaled_matmul", a, b, *parameters, name=name, dtype=dtype, fpmath=fpmath)

    def attention(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        causal: bool | str = False,
        scale: float | None = None,
        bias: Tensor | None = None,
        window: int | Sequence[int] | None = None,
        kv_lengths: Tensor | None = None,
        *,
        name: str | None = None,
    ) -> Tensor:
        """softmax(scale * q @ k.T + bias) @ v on (batch, heads, sequence, d). See docs/attention.md."""
        optional: list[Value] = [] if bias is None else [bias]
        if kv_lengths is not None:
            optional = [*(optional or [0]), kv_lengths]
        return self.node(
            "attention", q, k, v, *optional, name=name, causal=causal, scale=scale, window=window
        )

    def rotary(
        self,
        x: Tensor,
        cos: Tensor,
        sin: Tensor,
        interleaved: bool = False,
        *,
        rotary_dim: int | None = None,
        name: str | None = None,
    ) -> Tensor:
        """x is (batch, heads, sequence, d). cos and sin are ([batch,] sequence, d / 2 or d)."""
        return self.node("rotary", x, cos, sin, name=name, interleaved=interleaved, rotary_dim=rotary_dim)

    def conv(
        self,
        x: Tensor,
        w: Tensor,
        *,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        dtype: Any = None,
        name: str | None = None,
    ) -> Tensor:
        """Cross-correlates (N, C, ...) with (K, C/groups, ...), over one to three spatial axes."""
        sliding = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        return self.node("conv", x, w, name=name, dtype=dtype, **sliding)

    def conv_dgrad(self, dy: Tensor, w: Tensor, x_shape: Sequence[int], **options: Any) -> Tensor:
        """The gradient of `conv` for its image. The options are those of `conv`."""
        return self.node("conv_dgrad", dy, w, x_shape=x_shape, **options)

    def conv_wgrad(self, x: Tensor, dy: Tensor, w_shape: Sequence[int], **options: Any) -> Tensor:
        """The gradient of `conv` for its filter. A bias's gradient is `dy` summed over all but axis 1."""
        return self.node("conv_wgrad", x, dy, w_shape=w_shape, **options)

    def max_pool(
        self,
        x: Tensor,
        window: PerAxis,
        *,
        stride: PerAxis | None = None,
        padding: Padding = 0,
        name: str | None = None,
    ) -> Tensor:
        """The stride defaults to the window."""
        return self.node("max_pool", x, name=name, window=window, stride=stride, padding=padding)

    def avg_pool(self, x: Tensor, window: PerAxis, *, include_padding: bool = True, **options: Any) -> Tensor:
        """Without `include_padding`, only the image's own elements count. The options are `max_pool`'s."""
        return self.node("avg_pool", x, window=window, include_padding=include_padding, **options)

    def batchnorm_inference(
        self,
        x: Tensor,
        mean: Tensor,
        variance: Tensor | None = None,
        scale: Tensor | None = None,
        bias: Tensor | None = None,
        *,
        eps: float | None = None,
        inv_variance: Tensor | None = None,
        name: str | None = None,
    ) -> Tensor:
        """Takes `variance`, or else `inv_variance`: 1 / sqrt(variance + eps), as `batchnorm` saves it."""
        spread = variance or inv_variance
        if (
            spread is None
            or scale is None
            or bias is None
            or (inv_variance and (variance or eps is not None))
        ):
            raise Error(
                "batchnorm_inference takes scale, bias, and either variance and eps, or inv_variance."
            )
        if inv_variance:
            return self.node("batchnorm_inference_inv", x, mean, spread, scale, bias, name=name)
        return self.node("batchnorm_inference", x, mean, spread, scale, bias, name=name, eps=eps)

    def batchnorm(
        self,
        input: Tensor,
        scale: Tensor,
        bias: Tensor,
        in_running_mean: Tensor | None = None,
        in_running_var: Tensor | None = None,
        epsilon: float | None = None,
        momentum: float | None = None,
        *,
        eps: float | None = None,
        name: str | None = None,
    ) -> Batchnorm:
        """Normalises by the batch's own statistics. `eps` is another name for `epsilon`."""
        if eps is not None and epsilon is not None:
            raise Error("batchnorm takes epsilon or eps, not both.")
        running = [tensor for tensor in (in_running_mean, in_running_var) if tensor is not None]
        settings = {"eps": epsilon if eps is None else eps, "momentum": momentum}
        return Batchnorm(*self.results("batchnorm", input, scale, bias, *running, name=name, **settings))

    def batchnorm_backward(
        self,
        grad: Tensor,
        input: Tensor,
        scale: Tensor,
        mean: Tensor,
        inv_variance: Tensor,
        *,
        name: str | None = None,
    ) -> BatchnormGradients:
        """`mean` and `inv_variance` are those that `batchnorm` saved."""
        operands = (grad, input, scale, mean, inv_variance)
        return BatchnormGradients(*self.results("batchnorm_backward", *operands, name=name))

    def sum(
        self,
        x: Tensor,
        axes: PerAxis | None = None,
        *,
        keepdims: bool = False,
        dtype: Any = None,
        name: str | None = None,
    ) -> Tensor:
        """Over all axes unless told which."""
        return self.node("sum", x, name=name, axes=axes, keepdims=keepdims, dtype=dtype)

    def mean(
        self,
        x: Tensor,
        axes: PerAxis | None = None,
        *,
        keepdims: bool = False,
        dtype: Any = None,
        name: str | None = None,
    ) -> Tensor:
        """Over all axes unless told which. The mean of no elements is NaN."""
        return self.node("mean", x, name=name, axes=axes, keepdims=keepdims, dtype=dtype)

    def amax(
        self,
        x: Tensor,
        axes: PerAxis | None = None,
        *,
        keepdims: bool = False,
        dtype: Any = None,
        name: str | None = None,
    ) -> Tensor:
        """Over all axes unless told which. A NaN is the maximum of any row that has one."""
        return self.node("amax", x, name=name, axes=axes, keepdims=keepdims, dtype=dtype)

    def softmax(self, x: Tensor, axis: int = -1, *, dtype: Any = None, name: str | None = None) -> Tensor:
        return self.node("softmax", x, name=name, axis=axis, dtype=dtype)

    def rms_norm(
        self,
        x: Tensor,
        weight: Value | None = None,
        eps: float | None = None,
        *,
        axes: PerAxis | None = None,
        name: str | None = None,
    ) -> Tensor:
        """x / sqrt(mean(x²) + eps) * weight. `axes` defaults to those that `weight` covers, or the last."""
        affine = [] if weight is None else [weight]
        return self.node("rms_norm", x, *affine, name=name, eps=eps, axes=axes)

    def layer_norm(
        self,
        x: Tensor,
        weight: Value | None = None,
        bias: Value | None = None,
        eps: float | None = None,
        *,
        axes: PerAxis | None = None,
        name: str | None = None,
    ) -> Tensor:
        """(x - mean) / sqrt(variance + eps) * weight + bias, over the same axes as `rms_norm`."""
        affine: list[Value] = [] if weight is None else [weight]
        if bias is not None:
            affine = [*(affine or [1]), bias]
        return self.node("layer_norm", x, *affine, name=name, eps=eps, axes=axes)

    def add(self, a: Value, b: Value, *, name: str | None = None) -> Tensor:
        return self.node("add", a, b, name=name)

    def sub(self, a: Value, b: Value, *, name: str | None = None) -> Tensor:
        return self.node("sub", a, b, name=name)

    def mul(self, a: Value, b: Value, *, name: str | None = None) -> Tensor:
        return self.node("mul", a, b, name=name)

    def div(self, a: Value, b: Value, *, name: str | None = None) -> Tensor:
        return self.node("div", a, b, name=name)

    def min(self, a: Value, b: Value, *, name: str | None = None) -> Tensor:
        return self.node("min", a, b, name=name)

    def max(self, a: Value, b: Value, *, name: str | None = None) -> Tensor:
        return self.node("max", a, b, name=name)

    def relu(
        self,
        x: Tensor,
        *,
        negative_slope: float = 0.0,
        lower_clip: float = 0.0,
        upper_clip: float | None = None,
        name: str | None = None,
    ) -> Tensor:
        """Below `lower_clip` the result leaves it with `negative_slope`; it never exceeds `upper_clip`."""
        return self.node(
            "relu", x, name=name, negative_slope=negative_slope, lower_clip=lower_clip, upper_clip=upper_clip
        )

    def relu_backward(self, loss: Tensor, input: Tensor, **options: Any) -> Tensor:
        """`loss` times the slope of `relu` at `input`. The options are those of `relu`."""
        return self.node("relu_backward", loss, input, **options)

    def gelu_erf(self, x: Tensor, *, name: str | None = None) -> Tensor:
        return self.node("gelu_erf", x, name=name)

    def gelu_tanh(self, x: Tensor, *, name: str | None = None) -> Tensor:
        return self.node("gelu_tanh", x, name=name)

    def swish(self, x: Tensor, *, beta: float = 1.0, name: str | None = None) -> Tensor:
        return self.node("swish", x, name=name, beta=beta)

    def silu(self, x: Tensor, *, name: str | None = None) -> Tensor:
        """PyTorch's name for `swish`."""
        return self.swish(x, name=name)

    def sigmoid(self, x: Tensor, *, name: str | None = None) -> Tensor:
        return self.node("sigmoid", x, name=name)

    def tanh(self, x: Tensor, *, name: str | None = None) -> Tensor:
        return self.node("tanh", x, name=name)

    def exp(self, x: Tensor, *, name: str | None = None) -> Tensor:
        return self.node("exp", x, name=name)

    def abs(self, x: Tensor, *, name: str | None = None) -> Tensor:
        return self.node("abs", x, name=name)

    def sqrt(self, x: Tensor, *, name: str | None = None) -> Tensor:
        return self.node("sqrt", x, name=name)

    def cast(self, x: Tensor, dtype: Any, *, name: str | None = None) -> Tensor:
        """Rounds to `dtype`, even between fused steps."""
        return self.node("cast", x, name=name, dtype=dtype)

    def transpose(self, x: Tensor, axes: Sequence[int] | None = None, *, name: str | None = None) -> Tensor:
        """Permutes the axes as NumPy does. Without `axes` it swaps the last two."""
        return self.node("transpose", x, name=name, axes=axes)

    def reshape(self, x: Tensor, shape: Sequence[int], *, name: str | None = None) -> Tensor:
        """As NumPy's, in logical order. One size may be -1."""
        return self.node("reshape", x, name=name, shape=shape)
