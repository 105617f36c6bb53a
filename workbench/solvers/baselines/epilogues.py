"""How much of a problem's epilogue cuBLASLt or cuDNN could fuse."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from workbench.graph.problem import Problem
from workbench.ops.base import Argument, Step
from workbench.ops.matmul import MatmulAttributes
from workbench.tensors.dtypes import FP8, INTEGERS, PACKED

_PLAIN_RELU = (0.0, 0.0, math.inf)


@dataclass(frozen=True)
class Epilogue:
    """activation(scales * product + bias + residual). Tensors are given by their names in the problem."""

    length: int = 0  # how many of the fused steps it covers
    scales: tuple[Argument, ...] = ()  # each is one number, or varies by column, or by batch and row
    bias: str | None = None
    residual: str | None = None
    activation: str | None = None


# Extends an epilogue by a step, given the step's other arguments. None means that the library cannot.
Fusion = Callable[..., Epilogue | None]


def _activation(problem: Problem, so_far: Epilogue, step: Step) -> Epilogue | None:
    return replace(so_far, activation=step.op) if step.attributes in ((), _PLAIN_RELU) else None


def _scale(problem: Problem, so_far: Epilogue, step: Step, scale: Argument) -> Epilogue | None:
    axes = varying_axes(problem, scale)
    is_fusible = len(so_far.scales) == so_far.length and (axes == {-1} or -1 not in axes)
    return replace(so_far, scales=(*so_far.scales, scale)) if is_fusible else None


def _addend(
    channel_axis: int, problem: Problem, so_far: Epilogue, step: Step, addend: Argument
) -> Epilogue | None:
    shape = problem.output.shape
    if not isinstance(addend, str):
        return None
    if varying_axes(problem, addend) <= {channel_axis % len(shape) - len(shape)} and so_far.bias is None:
        return replace(so_far, bias=addend)
    is_residual = problem.input(addend).shape == shape and not so_far.residual
    return replace(so_far, residual=addend) if is_residual else None


# The pointwise operations that each library can fuse.
CUBLAS_FUSIONS: Mapping[str, Fusion] = {
    "mul": _scale,
    "add": partial(_addend, -1),
    "relu": _activation,
    "gelu_tanh": _activation,
}
CUDNN_FUSIONS: Mapping[str, Fusion] = {"add": partial(_addend, 1), "relu": _activation}


def epilogues(problem: Problem, fusions: Mapping[str, Fusion] = CUBLAS_FUSIONS) -> list[Epilogue]:
    """Each prefix of the fused steps that the library can take, the longest first and the empty one last."""
    found, steps = [Epilogue()], [step for _, step in problem.fused_steps]
    for index, step in enumerate(steps):
        value = f"t{index}"
        others = [argument for argument in step.arguments if argument != value]
        is_read_later = any(value in later.arguments for later in steps[index + 1 :])
        reads_earlier_step = any(isinstance(other, str) and other[0] == "t" for other in others)
        if is_read_later or reads_earlier_step or len(others) != len(step.arguments) - 1:
            break
        fusion = None if found[-1].activation else fusions.get(step.op)
        if fusion is None or (longer := fusion(problem, found[-1], step, *others)) is None:
            break
        found.append(replace(longer, length=index + 1))
    return found[::-1]


def has_quantised_weights(problem: Problem) -> bool:
    """Whether a matmul's weights must be expanded before any library can multiply by them."""
    _, scales, zero_points, _ = MatmulAttributes(*problem.attributes)
    is_narrower = _has_float_activations(problem) and problem.inputs[1].dtype in (*INTEGERS, *FP8)
    return is_narrower or bool(scales or zero_points) or problem.inputs[1].dtype in PACKED


def weight_scales(problem: Problem) -> Epilogue:
    """The steps that only scale the columns of quantised weights, and so are part of expanding them."""
    if not (has_quantised_weights(problem) and _has_float_activations(problem)):
        return Epilogue()
    return next(
        each
        for each in epilogues(problem)
        if len(each.scales) == each.length and all(varying_axes(problem, s) <= {-1} for s in each.scales)
    )


def varying_axes(problem: Problem, argument: Argument) -> set[int]:
    """The axes that an argument varies along, counted from the end as broadcasting aligns them."""
    shape = problem.input(argument).shape if isinstance(argument, str) else ()
    return {axis - len(shape) for axis, size in enumerate(shape) if size != 1}


def _has_float_activations(problem: Problem) -> bool:
    return problem.inputs[0].dtype not in (*INTEGERS, *FP8)
