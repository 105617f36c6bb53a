"""The pointwise operations. Kernels implement each as `op_<name>`."""

import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np

from workbench.core.errors import Error
from workbench.core.registry import Registry
from workbench.ops.attributes import check_per_channel, parse_eps, parse_number
from workbench.ops.base import Anchor, Argument, Call, Inferred, Node, Op, Step
from workbench.ops.bounds import Estimate, Tolerance, summation_tolerance
from workbench.tensors.dtypes import DTYPES, INTEGERS, as_f32, dtype_name, promote, rounded
from workbench.tensors.specs import Shape, TensorSpec, broadcast_shapes, parse_shape, row_major

_F32 = np.finfo(np.float32)


@dataclass(eq=False)
class Pointwise(Op):
    name: str
    evaluate: Callable[..., np.ndarray]  # takes the operands and then the attributes, as the kernels do
    operands: tuple[str, ...] = ("x",)
    attributes: Mapping[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    # The size of the terms that may cancel. Rounding errors are relative to them, not to the result.
    cancelling: Callable[..., Any] = lambda *arguments: 0.0
    non_negative: Collection[int] = ()
    keeps_integers: bool = False  # whether whole operands give a whole result
    is_costly: bool = False  # whether a GPU computes it on its special function units
    gates: bool = True  # whether two products that meet in it are a gated matmul, rather than a mere sum

    takes_numbers = True

    def infer(self, *operands: TensorSpec | float, **attributes: Any) -> Inferred:
        tensors = [operand for operand in operands if isinstance(operand, TensorSpec)]
        if not tensors:
            raise Error("At least one operand must be a tensor.")
        shape = broadcast_shapes([tensor.shape for tensor in tensors])
        if shape is None:
            shapes = " and ".join(str(tensor.shape) for tensor in tensors)
            raise Error(f"The shapes {shapes} do not broadcast: from the right, sizes must be equal or 1.")
        values = {name: parse_number(name, value) for name, value in attributes.items()}
        if "lower_clip" in values and values["lower_clip"] > values["upper_clip"]:
            raise Error(
                f"lower_clip {values['lower_clip']} must not exceed upper_clip {values['upper_clip']}."
            )
        # As in PyTorch, a tensor without axes widens the others only if it is a float and they are integers.
        floats = [tensor for tensor in tensors if tensor.dtype not in INTEGERS] or tensors
        dtype = promote([tensor.dtype for tensor in floats if tensor.shape] or [t.dtype for t in floats])
        numbers = [*values.values(), *(operand for operand in operands if isinstance(operand, float))]
        if dtype in INTEGERS and (not self.keeps_integers or any(n % 1 > 0 for n in numbers)):
            dtype = "f32"
        layout = next((tensor.layout for tensor in tensors if tensor.shape == shape), row_major(len(shape)))
        changed = {name: value for name, value in values.items() if value != self.attributes[name]}
        return TensorSpec(parse_shape(shape), dtype, layout), changed

    def is_image(self, operands: Sequence[Node | float], result: TensorSpec) -> bool:
        images = (each.spec for each in operands if isinstance(each, Node) and each.is_image)
        return any((image.shape, image.layout) == (result.shape, result.layout) for image in images)

    def key_word(self, step: Step) -> str:
        """The attributes are left out if all of them have their defaults."""
        return str(
            replace(step, attributes=()) if step.attributes == tuple(self.attributes.values()) else step
        )

    def kernel_call(self, step: Step) -> tuple[str, tuple[Argument, ...]]:
        """The name of the kernels' function, without `op_`, and its arguments."""
        return self.name, step.arguments + step.attributes

    def rounds_to(self, step: Step) -> str | None:
        """The dtype that the result is rounded to even when it is fused."""
        return None

    def reference(
        self, step: Step, arguments: Sequence[Estimate], unit: float, number: Callable[..., float] = as_f32
    ) -> Estimate:
        """`unit` is the step's relative error, and `number` rounds an attribute as the kernel does."""
        attributes = [number(value) for value in step.attributes]
        value, radius = _propagated(lambda *operands: self.evaluate(*operands, *attributes), arguments)
        scale = np.abs(value) + self.cancelling(*(each.value for each in arguments), *attributes)
        return _unbounded_on_overflow(value, radius + unit * scale + float(_F32.tiny), arguments)


class _Divide(Pointwise):
    def reference(
        self, step: Step, arguments: Sequence[Estimate], unit: float, number: Callable[..., float] = as_f32
    ) -> Estimate:
        """The quotient is unbounded where the divisor's interval contains 0."""
        (value, radius), divisor = super().reference(step, arguments, unit, number), arguments[1]
        return Estimate(value, np.where(np.abs(divisor.value) > divisor.radius, radius, np.inf))


class _Cast(Pointwise):
    takes_numbers = False

    def infer(self, *operands: Any, **attributes: Any) -> Inferred:
        dtype = dtype_name(attributes["dtype"])
        return replace(operands[0], dtype=dtype), {"dtype": dtype}

    def kernel_call(self, step: Step) -> tuple[str, tuple[Argument, ...]]:
        return f"cast_{self.rounds_to(step)}", step.arguments

    def rounds_to(self, step: Step) -> str:
        return step.attributes[0]

    def reference(
        self, step: Step, arguments: Sequence[Estimate], unit: float, number: Callable[..., float] = as_f32
    ) -> Estimate:
        """Rounding adds no error, because the reference rounds in the same way."""
        value, radius = _propagated(lambda x: self.evaluate(x, *step.attributes), arguments)
        return _unbounded_on_overflow(value, radius, arguments)


class _BatchnormInference(Pointwise):
    takes_numbers = False
    per_channel = range(1, 5)

    def infer(self, *operands: Any, **attributes: Any) -> Inferred:
        check_per_channel(*operands)
        return super().infer(operands[0], **{name: parse_eps(eps) for name, eps in attributes.items()})

    def is_image(self, operands: Sequence[Node | float], result: TensorSpec) -> bool:
        return True


class Identity(Anchor):
    """Stands in for the anchor of a problem that has only pointwise steps. Graphs have no such node."""

    name = "pointwise"
    dtypes = DTYPES
    main_operands = 0

    def infer(self, x: TensorSpec) -> Inferred:
        return x, {}

    def reads_view(self, spec: TensorSpec) -> bool:
        return True

    def read_key(self, specs: Sequence[TensorSpec], words: Mapping[str, str]) -> tuple[Step, Shape]:
        return Step(self.name, ()), specs[0].shape

    def flops(self, call: Call) -> int:
        return 0

    def tolerance(self, call: Call, unit: float, rounding: float) -> Tolerance:
        return summation_tolerance(0, unit, rounding)

    def reference(self, call: Call, arguments: Sequence[Estimate], allowed: Tolerance) -> list[Estimate]:
        return list(arguments)


def _propagated(function: Callable[..., np.ndarray], arguments: Sequence[Estimate]) -> tuple[Any, Any]:
    """The function's value, and the most that it changes at any corner of the arguments' intervals."""
    value, radius = function(*(each.value for each in arguments)), np.zeros(())
    ends = [(centre - r, centre + r) if r.any() else (centre,) for centre, r in arguments]
    for corner in itertools.product(*ends):
        radius = np.maximum(radius, np.abs(function(*corner) - value))
    return value, radius


def _unbounded_on_overflow(value: Any, radius: Any, arguments: Sequence[Estimate]) -> Estimate:
    is_bounded = np.abs(value) + radius <= float(_F32.max)
    for argument in arguments:
        is_bounded = is_bounded & np.isfinite(argument.radius)
    return Estimate(np.asarray(value), np.where(is_bounded, radius, np.inf))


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


def _swish(x: np.ndarray, beta: float) -> np.ndarray:
    return x * _sigmoid(beta * x)


def _magnitude(x: np.ndarray, *attributes: float) -> np.ndarray:
    return np.abs(x)


def _relu_terms(x: np.ndarray, negative_slope: float, lower_clip: float, upper_clip: float) -> float:
    return abs(lower_clip) if negative_slope else 0.0


_BINARY = ("a", "b")
_CLIPS = {"negative_slope": 0.0, "lower_clip": 0.0, "upper_clip": math.inf}
_OPERATIONS = (
    Pointwise("add", np.add, _BINARY, keeps_integers=True, gates=False),
    Pointwise("sub", np.subtract, _BINARY, keeps_integers=True, gates=False),
    Pointwise("mul", np.multiply, _BINARY, keeps_integers=True),
    _Divide("div", np.divide, _BINARY, is_costly=True),
    Pointwise("min", np.minimum, _BINARY, keeps_integers=True),
    Pointwise("max", np.maximum, _BINARY, keeps_integers=True),
    Pointwise("relu", _relu, attributes=_CLIPS, cancelling=_relu_terms, keeps_integers=True),
    Pointwise("relu_backward", _relu_backward, ("loss", "input"), _CLIPS, keeps_integers=True),
    Pointwise("gelu_erf", _gelu_erf, cancelling=_magnitude, is_costly=True),
    Pointwise("gelu_tanh", _gelu_tanh, cancelling=_magnitude, is_costly=True),
    Pointwise("swish", _swish, attributes={"beta": 1.0}, cancelling=_magnitude, is_costly=True),
    Pointwise("sigmoid", _sigmoid, is_costly=True),
    Pointwise("tanh", np.tanh, is_costly=True),
    Pointwise("exp", np.exp, is_costly=True),
    Pointwise("abs", np.abs, keeps_integers=True),
    Pointwise("sqrt", np.sqrt, is_costly=True),
    _BatchnormInference(
        "batchnorm_inference",
        _from_variance(_normalise),
        ("x", "mean", "variance", "scale", "bias"),
        {"eps": 1e-5},
        cancelling=_from_variance(_normalising_terms),
        non_negative=(2,),
    ),
    _BatchnormInference(
        "batchnorm_inference_inv",
        _normalise,
        ("x", "mean", "inv_variance", "scale", "bias"),
        cancelling=_normalising_terms,
    ),
    _Cast("cast", lambda x, dtype: rounded(x, dtype).astype(x.dtype), attributes={"dtype": None}),
)

POINTWISE = Registry("pointwise operation {!r}", {op.name: op for op in _OPERATIONS})
IDENTITY = Identity()


def estimate_of(allowed: Tolerance, op: str, *operands: Estimate | float) -> Estimate:
    """One pointwise step within an anchor's reference."""
    estimates = [each if isinstance(each, Estimate) else Estimate.exact(each) for each in operands]
    return POINTWISE[op].reference(Step(op, ()), estimates, allowed.step)
