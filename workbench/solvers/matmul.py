"""What the matmul solvers share."""

from collections.abc import Sequence
from typing import Any

from workbench.engines.base import Function, Launch
from workbench.engines.device import Device
from workbench.engines.sources import KernelSource
from workbench.graph.problem import Problem
from workbench.solvers.base import InvokeParams, Invoker, Solution
from workbench.solvers.codegen import pack_tensors
from workbench.solvers.form import Form, form_of
from workbench.space.mlir import Attribute, Word
from workbench.space.tiles import Level, LoweringConfig
from workbench.space.tiling import Tiling

GUESSES = 8


def not_a_matmul(problem: Problem) -> str | None:
    return None if problem.operation == "matmul" else "it solves only matmuls"


def tensor_core_refusal(problem: Problem) -> str | None:
    if reason := not_a_matmul(problem):
        return reason
    form = form_of(problem)
    a, b = form.operands
    if a.dtype != b.dtype or a.dtype == "f32":
        return f"both operands must be f16, or both bf16, and they are {a.dtype} and {b.dtype}"
    if form.k == 0:
        return "K is 0"
    for operand, row_axis in zip(form.operands, "mn", strict=True):
        axis = operand.contiguous_axis(row_axis)
        if getattr(operand, axis) != 1 or getattr(form, axis) % 8 or operand.alignment(axis) < 8:
            spec = problem.inputs[int(operand.name[1:])]
            return f"it copies 16 bytes at a time, and the rows of {spec} are not multiples of that"
    return None


def has_f16_operand(problem: Problem) -> bool:
    return problem.operation == "matmul" and any(spec.dtype == "f16" for spec in problem.inputs[:2])


def tile_count(form: Form, block_m: Any, block_n: Any) -> Any:
    """Takes numbers or columns of them, as the cost models do."""
    return form.batch * -(-form.m // block_m) * -(-form.n // block_n)


def waves(tiles: Any, device: Device, per_unit: Any = 1) -> Any:
    return -(-tiles // (device.units * per_unit))


def one_cuda_kernel(
    source: KernelSource, *, blocks: int, threads: int, shared: int = 0, fp16_alt: KernelSource | None = None
) -> Solution:
    """The solution for a kernel that takes the problem's tensors and nothing else."""

    def factory(kernels: Sequence[Function]) -> Invoker:
        def launches(params: InvokeParams) -> list[Launch]:
            geometry: dict[str, Any] = {"grid": (blocks,), "block": (threads,), "shared": shared}
            return [kernels[0].bind(pack_tensors(params), stream=params.stream, **geometry)]

        return Invoker(launches)

    return Solution([source], factory, fp16_alt=Solution([fp16_alt], factory) if fp16_alt else None)


def tiling_knobs(problem: Problem, tiling: Tiling, inner: str) -> dict[str, int]:
    """block_m, block_n, block_k, and the inner tile's pair under the name `inner`."""
    form = form_of(problem)
    knobs = dict(zip(("block_m", "block_n"), form.oriented(tiling.block), strict=True))
    if tiling.inner:
        knobs |= dict(zip((f"{inner}_m", f"{inner}_n"), form.oriented(tiling.inner), strict=True))
    return tiling.extras | knobs | {"block_k": tiling.step}


def three_levels(problem: Problem, knobs: dict[str, int]) -> LoweringConfig:
    form, batch = form_of(problem), len(problem.output.shape) - 2
    levels = (
        (1,) * batch + form.oriented((knobs["block_m"], knobs["block_n"])),
        (0,) * batch + form.oriented((knobs["tile_m"], knobs["tile_n"])) + (0,),
        (0,) * batch + (0, 0, knobs["block_k"]),
    )
    return LoweringConfig(tuple(Level("", sizes) for sizes in levels))


def tensor_core_levels(
    problem: Problem, kind: str, block: tuple[int, int, int], subgroup: tuple[int, int], **extras: int
) -> LoweringConfig:
    """`subgroup` is in elements; it is printed in intrinsic tiles of 16 by 8 by 16."""
    form, batch = form_of(problem), len(problem.output.shape) - 2
    rows, columns = form.oriented(subgroup)
    levels = (
        Level("workgroup", (1,) * batch + form.oriented(block[:2]) + (0,)),
        Level("reduction", (0,) * batch + (0, 0, block[2] // 16)),
        Level("subgroup", (0,) * batch + (rows // 16, columns // 8, 0)),
    )
    name = Word(f"NV_{kind}_F32_16x8x16_{problem.inputs[0].dtype.upper()}")
    options = {"mma_kind": Attribute("#iree_gpu.mma_layout", (name,), {}), **extras}
    return LoweringConfig(levels, "iree_gpu", options=options)
