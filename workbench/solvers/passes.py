"""Solutions of one shipped kernel, and of several in a row."""

import struct
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from workbench.engines.base import Function, Launch
from workbench.engines.device import Device
from workbench.engines.sources import KernelSource
from workbench.lowering.descriptor import GemmDescriptor
from workbench.lowering.indexing import Access
from workbench.solvers.base import InvokeParams, Invoker, Solution


def pointer_to(tensor: Access, params: InvokeParams) -> int:
    if tensor.scratch_at is not None:
        return params.workspace + tensor.scratch_at
    if tensor.name.startswith("out"):
        return params.outputs[int(tensor.name[3:] or 0)]
    return params.inputs[int(tensor.name[1:])]


def pack_tensors(gemm: GemmDescriptor, params: InvokeParams) -> bytes:
    """The `Tensors` struct of problem.h."""
    pointers = [pointer_to(tensor, params) for tensor in gemm.tensors]
    actual = [gemm.actual(axis, params.actual_size)] if (axis := gemm.varying_axis) else []
    return struct.pack(f"{len(pointers) + len(actual)}Q", *pointers, *actual)


def shared_for_one_block_each(shared: int, blocks: int, cluster: int, device: Device) -> int:
    """Enough shared memory to keep the blocks of a dependent launch on separate SMs, if there are enough.

    Such blocks start wherever there is room first. Two on one SM would halve their share of the bandwidth.
    """
    # Clusters of more than two cannot use every SM.
    has_enough = device.capability >= 90 and blocks <= device.sm_count and cluster <= 2
    return max(shared, device.shared_memory // 2 + 1024) if has_enough else shared


def one_cuda_kernel(
    source: KernelSource, gemm: GemmDescriptor, *, blocks: int, threads: int, **options: Any
) -> Solution:
    """For a kernel that takes only the descriptor's tensors. The options are `Function.bind`'s.

    A source that defines DEPENDENT_LAUNCH calls `pdl_wait`, so a plan may start it early.
    """
    waits = bool(source.defines.get("DEPENDENT_LAUNCH"))
    geometry: dict[str, Any] = {"grid": (blocks,), "block": (threads,), **options}

    def factory(kernels: Sequence[Function]) -> Invoker:
        def launches(call: InvokeParams) -> list[Launch]:
            early: dict[str, Any] = {"dependent_launch": True} if waits and call.dependent_launch else {}
            return [kernels[0].bind(pack_tensors(gemm, call), stream=call.stream, **geometry | early)]

        return Invoker(launches)

    return Solution([source], factory)


def one_c_kernel(source: KernelSource, gemm: GemmDescriptor, scratch_at: int = 0) -> Solution:
    """For a function of the descriptor's tensors, the thread pool and its part of the workspace."""

    def factory(kernels: Sequence[Any]) -> Invoker:
        (kernel,) = kernels
        return Invoker(
            lambda call: [
                kernel.bind(pack_tensors(gemm, call), kernel.run_tasks, call.workspace + scratch_at)
            ]
        )

    return Solution([source], factory)


def one_after_another(
    passes: Sequence[Solution], workspace_size: int, alt: Solution | None = None
) -> Solution:
    """Runs the passes in order. All of them see the same inputs, outputs and workspace."""
    starts = [0, *accumulate(len(each.kernels) for each in passes)]

    def factory(kernels: Sequence[Function]) -> Invoker:
        invokers = [each.factory(kernels[starts[i] : starts[i + 1]]) for i, each in enumerate(passes)]

        def launches(params: InvokeParams) -> list[Launch]:
            return [launch for invoker in invokers for launch in invoker.launches(params)]

        return Invoker(
            launches, lambda params: [launch for each in invokers for launch in each.prepack(params)]
        )

    kernels = [kernel for each in passes for kernel in each.kernels]
    return Solution(
        kernels, factory, workspace_size, alt, prepacked_size=max(each.prepacked_size for each in passes)
    )
