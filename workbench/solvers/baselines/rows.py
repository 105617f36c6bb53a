"""The baselines of softmax, the norms, amax and mean: PyTorch's own calls, and their formulas in NumPy."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from workbench.graph.problem import Problem
from workbench.ops.base import Call, Step
from workbench.solvers.baselines.call import LibraryCall
from workbench.solvers.baselines.pytorch_eager import Eager


def softmax_calls(eager: Eager) -> list[list[LibraryCall]]:
    axes, options = eager.problem.attributes.axes, _widening(eager)
    return [[eager.step_by_step(lambda x: x.softmax(axes[0] if axes else 0, **options))]]


def mean_calls(eager: Eager) -> list[list[LibraryCall]]:
    return _reduction_calls(eager, partial(eager.torch.mean, **_widening(eager)))


def amax_calls(eager: Eager) -> list[list[LibraryCall]]:
    return _reduction_calls(eager, eager.torch.amax)


def norm_calls(function: str, affine_steps: tuple[str, ...], eager: Eager) -> list[list[LibraryCall]]:
    """PyTorch's call takes the `affine_steps` that follow it as its weight and its bias."""
    _, axes, eps = eager.problem.attributes
    last = tuple(range(-len(axes), 0))

    def norm(x: Any, *affine: Any) -> Any:
        rows = x.movedim(axes, last)
        shape = rows.shape[-len(axes) :]
        given = (None if isinstance(each, float) else each.reshape(shape) for each in affine)
        return getattr(eager.torch.nn.functional, function)(rows, shape, *given, eps=eps).movedim(last, axes)

    folded = _with_affine_folded(eager.problem, affine_steps)
    # The separate steps are for what the fused call refuses, such as a weight of another dtype.
    return [[eager.step_by_step(norm, folded)], [eager.step_by_step(norm)]]


def _with_affine_folded(problem: Problem, affine_steps: tuple[str, ...]) -> list[tuple[str, Step]]:
    """The problem's steps, with the weight and bias as further arguments of the anchor. 0.0 means none."""
    steps = {f"t{index}": step for index, step in enumerate(problem.steps)}
    name, anchor = problem.anchor_result, problem.call.step
    for op in affine_steps:
        readers = [(reader, step) for reader, step in steps.items() if name in step.arguments]
        others = [each for _, step in readers for each in step.arguments if each != name]
        if len(readers) == len(others) == 1 and readers[0][1].op == op and _spans_a_row(problem, others[0]):
            del steps[name]
            name = readers[0][0]
            steps[name] = anchor = replace(anchor, arguments=(*anchor.arguments, others[0]))
        else:
            steps[name] = anchor = replace(anchor, arguments=(*anchor.arguments, 0.0))
    return list(steps.items())


def _spans_a_row(problem: Problem, argument: str | float) -> bool:
    if argument not in problem.fused_inputs:
        return False
    (shape, axes, _), given = problem.attributes, problem.input(str(argument)).shape
    row = tuple(size if axis in axes else 1 for axis, size in enumerate(shape))
    return (1,) * (len(shape) - len(given)) + given == row


def _reduction_calls(eager: Eager, function: Callable[..., Any]) -> list[list[LibraryCall]]:
    axes, shape = eager.problem.attributes.axes, eager.out.shape
    # PyTorch takes no axes to mean all of them.
    return [[eager.step_by_step(lambda x: (function(x, axes) if axes else x).reshape(shape))]]


def _widening(eager: Eager) -> dict[str, Any]:
    """The call writes f32 itself, which saves a conversion."""
    return {"dtype": eager.out.dtype} if eager.problem.output.dtype == "f32" else {}


def _row_mean(call: Call, terms: np.ndarray) -> np.ndarray:
    # Along outer axes NumPy adds one row after another, which in f32 soon drifts.
    total = terms.sum(call.attributes.axes, np.float64, keepdims=True)
    return (total / np.prod([terms.shape[axis] for axis in call.attributes.axes])).astype(np.float32)


def numpy_softmax(call: Call, x: np.ndarray) -> np.ndarray:
    axes = call.attributes.axes
    powers = np.exp(x - x.max(axes, keepdims=True))
    powers /= powers.sum(axes, np.float64, keepdims=True).astype(np.float32)
    return powers


def numpy_rms_norm(call: Call, x: np.ndarray) -> np.ndarray:
    return x * (_row_mean(call, x * x) + call.attributes.eps) ** -0.5


def numpy_layer_norm(call: Call, x: np.ndarray) -> np.ndarray:
    return numpy_rms_norm(call, x - _row_mean(call, x))


def numpy_mean(call: Call, x: np.ndarray) -> np.ndarray:
    return _row_mean(call, x).reshape(call.output.shape)


def numpy_amax(call: Call, x: np.ndarray) -> np.ndarray:
    return x.max(call.attributes.axes).reshape(call.output.shape)
