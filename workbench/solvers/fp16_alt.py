"""FP16_ALT for CUDA kernels that cannot round their operands as they load them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from workbench.core.units import round_up
from workbench.engines.base import Function, Launch
from workbench.engines.device import Device
from workbench.graph.problem import Problem
from workbench.graph.tensors import TensorSpec
from workbench.solvers.base import InvokeParams, Invoker, Solution
from workbench.solvers.cuda_pointwise import CudaPointwise

_ALIGNMENT = 256


def through_bf16_copies(problem: Problem, device: Device, solve: Callable[[Problem], Solution]) -> Solution:
    """Rounds both operands into the workspace, then runs what `solve` makes of the bf16 problem."""
    originals = problem.inputs[:2]
    rounded = tuple(replace(spec, dtype="bf16") for spec in originals)
    casts = [_cast(spec, device) for spec in originals]
    product = solve(replace(problem, inputs=rounded + problem.inputs[2:]))
    second_at = round_up(rounded[0].nbytes, _ALIGNMENT)
    rest_at = second_at + round_up(rounded[1].nbytes, _ALIGNMENT)

    def factory(kernels: Sequence[Function]) -> Invoker:
        rounders = [cast.factory([kernel]) for cast, kernel in zip(casts, kernels, strict=False)]
        multiplier = product.factory(kernels[2:])

        def launches(params: InvokeParams) -> list[Launch]:
            copies = (params.workspace, params.workspace + second_at)
            rounding = [
                rounder.bind(replace(params, inputs=(source,), outputs=(copy,)))
                for rounder, source, copy in zip(rounders, params.inputs, copies, strict=False)
            ]
            rest = replace(params, inputs=copies + params.inputs[2:], workspace=params.workspace + rest_at)
            return [*rounding, *multiplier.launches(rest)]

        return Invoker(launches)

    kernels = [cast.kernels[0] for cast in casts] + list(product.kernels)
    return Solution(kernels, factory, rest_at + product.workspace_size)


def _cast(spec: TensorSpec, device: Device) -> Solution:
    solver, problem = CudaPointwise(), Problem((spec,), (), replace(spec, dtype="bf16"))
    return solver.solution(problem, device, solver.guess(problem, device, solver.space(problem, device))[0])
