"""A problem's buffers as PyTorch tensors, and its pointwise steps as an eager program would write them."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

from workbench.core.registry import Registry
from workbench.graph.problem import Problem
from workbench.ops.base import Step
from workbench.solvers.base import InvokeParams
from workbench.solvers.baselines.call import LibraryCall, run_steps
from workbench.solvers.baselines.labels import STEP_BY_STEP
from workbench.tensors.dtypes import COMMON, FP8, INTEGERS, finite_range, numpy_dtype
from workbench.tensors.specs import TensorSpec


def torch_dtype(torch: Any, name: str) -> Any:
    return getattr(torch, numpy_dtype(name).name)


class Eager:
    def __init__(self, torch: Any, problem: Problem, params: InvokeParams) -> None:
        self.torch, self.problem, self.stream = torch, problem, params.stream.handle
        self.inputs = list(map(self._view, problem.inputs, params.inputs))
        self.out = self._view(problem.output, params.outputs[0])
        self._in_f32: dict[int, Any] = {}

    def value(self, argument: str | float) -> Any:
        return self.inputs[int(argument[1:])] if isinstance(argument, str) else argument

    def call(
        self, name: str, anchor: Callable[[], Any], covered: int = 1, *, is_single: bool = True
    ) -> LibraryCall:
        """`anchor` gives the value of the first `covered` steps, and PyTorch runs the rest one by one."""
        head, rest = Step(name, ()), list(enumerate(self.problem.steps))[covered:]
        return self._bind(
            ", then ".join([name, *(step.op for _, step in rest)]),
            [(f"t{covered - 1}", head), *((f"t{index}", step) for index, step in rest)],
            lambda step, *operands: anchor() if step is head else self._apply(step, *operands),
            is_single and not rest,
        )

    def step_by_step(
        self, anchor: Callable[..., Any] | None = None, named: Sequence[tuple[str, Step]] = ()
    ) -> LibraryCall:
        """`anchor` takes its step's operands. `named` replaces the problem's steps."""
        problem = self.problem
        named = named or [(f"t{index}", step) for index, step in enumerate(problem.steps)]
        steps = [step for _, step in named]

        def apply(step: Step, *operands: Any) -> Any:
            if anchor and step.op == problem.operation:
                return anchor(*map(self._computable, operands))
            return self._apply(step, *operands)

        large = [*(spec for spec in problem.inputs if spec.size == problem.inputs[0].size), problem.output]
        is_plain = not steps or len({spec.dtype for spec in large}) == 1
        is_one_call = all(EAGER_STEPS[s.op].is_one_call(*s.attributes) for _, s in problem.fused_steps)
        is_single = is_plain and problem.output.dtype in COMMON and len(steps) <= 1 and is_one_call
        name = (f"torch {steps[0].op}" if steps else "torch copy") if is_single else STEP_BY_STEP
        return self._bind(name, named, apply, is_single)

    def per_channel(self, *tensors: Any) -> list[Any]:
        """The tensors as flat f32. A model stores them that way, so converting an input is not timed."""
        for tensor in tensors:
            if any(tensor is each for each in self.inputs) and id(tensor) not in self._in_f32:
                self._in_f32[id(tensor)] = tensor.flatten().float()
        return [self._in_f32[id(t)] if id(t) in self._in_f32 else t.flatten().float() for t in tensors]

    def converted(self, values: Any, name: str) -> Any:
        """PyTorch's own conversions neither round to integers nor saturate."""
        dtype = torch_dtype(self.torch, name)
        if values.dtype != dtype and name in (*INTEGERS, *FP8):
            wide = values.double() if name == "s32" else values.float()
            values = (wide.nan_to_num().round() if name in INTEGERS else wide).clamp(*finite_range(name))
        return values.to(dtype)

    def _bind(
        self, name: str, steps: Sequence[tuple[str, Step]], apply: Callable[..., Any], is_single: bool
    ) -> LibraryCall:
        inputs, dtype = {f"x{index}": x for index, x in enumerate(self.inputs)}, self.problem.output.dtype

        def launch() -> None:
            values = dict(inputs)
            run_steps(steps, values, apply)
            if steps:
                self._result = self.converted(values[steps[-1][0]], dtype)
            else:
                self._result = self.out.copy_(
                    values["x0"] if dtype in COMMON else self.converted(values["x0"], dtype)
                )

        def publish() -> None:
            if self._result is not self.out:
                self.out.copy_(self._result)

        return LibraryCall(name, launch, publish, is_single)

    def _view(self, spec: TensorSpec, pointer: int) -> Any:
        torch = self.torch
        if not spec.size:
            return torch.empty(spec.shape, dtype=torch_dtype(torch, spec.dtype), device="cuda")
        interface = {"shape": (spec.span_bytes,), "typestr": "|u1", "data": (pointer, False), "version": 2}
        raw = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")
        return raw.view(torch_dtype(torch, spec.dtype)).as_strided(spec.shape, spec.strides, spec.offset)

    def _computable(self, value: Any) -> Any:
        """Eager integers would wrap, and fp8 has no arithmetic."""
        if isinstance(value, float):
            return value
        if self.problem.arithmetic == "f64":
            return value.double()
        return value if value.is_floating_point() and value.element_size() > 1 else value.float()

    def _apply(self, step: Step, *operands: Any) -> Any:
        eager_step = EAGER_STEPS[step.op]
        arguments = map(self._computable, operands) if eager_step.computes else operands
        return eager_step.run(self, *arguments, *step.attributes)


class EagerStep(NamedTuple):
    run: Callable[..., Any]  # takes the `Eager`, the operands and the attributes
    is_one_call: Callable[..., bool] = lambda *attributes: True
    computes: bool = True  # False if it takes its operands in any dtype
    uses_cudnn: bool = False  # PyTorch has a kernel of its own too, which may be faster


def _operator(function: Callable[[Any, Any], Any]) -> EagerStep:
    return EagerStep(lambda eager, x, y: function(x, y))


def _torch_function(name: str) -> EagerStep:
    return EagerStep(lambda eager, x: getattr(eager.torch, name)(x))


def _extremum(function: str, clamped_end: str, eager: Eager, x: Any, y: Any) -> Any:
    tensor, other = (y, x) if isinstance(x, float) else (x, y)
    if isinstance(other, float):
        return tensor.clamp(**{clamped_end: other})
    return getattr(eager.torch, function)(x, y)


def _relu(eager: Eager, x: Any, slope: float, lower: float, upper: float) -> Any:
    if not slope:
        return x.clamp(lower, None if upper == math.inf else upper)
    leaky_relu = eager.torch.nn.functional.leaky_relu
    leaked = leaky_relu(x - lower, slope) + lower if lower else leaky_relu(x, slope)
    return leaked if upper == math.inf else eager.torch.where(x < lower, leaked, leaked.clamp(max=upper))


def _relu_backward(eager: Eager, loss: Any, x: Any, slope: float, lower: float, upper: float) -> Any:
    torch = eager.torch
    if not slope and upper == math.inf and loss.dtype == x.dtype:
        return torch.ops.aten.threshold_backward(loss, x, lower)
    return torch.where(x <= lower, loss * slope, torch.where(x >= upper, 0, loss))


def _gelu(approximate: str, eager: Eager, x: Any) -> Any:
    return eager.torch.nn.functional.gelu(x, approximate=approximate)


def _swish(eager: Eager, x: Any, beta: float) -> Any:
    return eager.torch.nn.functional.silu(x) if beta == 1 else x * eager.torch.sigmoid(beta * x)


def _batchnorm(eager: Eager, x: Any, mean: Any, variance: Any, scale: Any, bias: Any, eps: float) -> Any:
    mean, variance, scale, bias = eager.per_channel(mean, variance, scale, bias)
    return eager.torch.batch_norm(x, scale, bias, mean, variance, False, 0.0, eps, True)


def _batchnorm_from_inverse(eager: Eager, x: Any, *parameters: Any) -> Any:
    mean, inverse, scale, bias = eager.per_channel(*parameters)
    return eager.torch.batch_norm_elemt(x, scale, bias, mean, inverse, 0.0)


EAGER_STEPS = Registry(
    "PyTorch baseline for the operation {}",
    {
        "add": _operator(operator.add),
        "sub": _operator(operator.sub),
        "mul": _operator(operator.mul),
        "div": _operator(operator.truediv),
        "min": EagerStep(partial(_extremum, "minimum", "max")),
        "max": EagerStep(partial(_extremum, "maximum", "min")),
        "relu": EagerStep(_relu, lambda slope, lower, upper: not slope or (lower, upper) == (0, math.inf)),
        "relu_backward": EagerStep(_relu_backward, lambda slope, _, upper: not slope and upper == math.inf),
        "gelu_erf": EagerStep(partial(_gelu, "none")),
        "gelu_tanh": EagerStep(partial(_gelu, "tanh")),
        "swish": EagerStep(_swish, lambda beta: beta == 1),
        **{name: _torch_function(name) for name in ("sigmoid", "tanh", "exp", "abs", "sqrt")},
        "batchnorm_inference": EagerStep(_batchnorm, uses_cudnn=True),
        "batchnorm_inference_inv": EagerStep(_batchnorm_from_inverse),
        "cast": EagerStep(Eager.converted, computes=False),
    },
)
