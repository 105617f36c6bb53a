"""How a config of `cuda_rows` lays a problem out on the GPU. It mirrors the constants of row_share.cuh."""

from collections.abc import Mapping
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from workbench.core.units import ceil_div
from workbench.engines.device import Device
from workbench.graph.problem import Problem
from workbench.lowering.descriptor import GemmDescriptor
from workbench.lowering.indexing import VECTOR_BYTES, Access
from workbench.lowering.registry import descriptor_of
from workbench.lowering.rows import peeled
from workbench.ops.pointwise import POINTWISE
from workbench.solvers.rows.common import ROW_KERNELS, count_rows
from workbench.space.expressions import Expression
from workbench.tensors.dtypes import HALVES, itemsize

SLOT_BYTES = 16  # of the statistics of one part of a row

# Each may use those before it, in braces. The rules, the cost model and the launch all read these.
_FORMULAS = {
    "width": "1 if reduces_n else vector",  # the rows of one thread
    "slab": "max(threads // lanes, 1) * {width}",  # the rows of one block
    "slabs": "ceil_div(rows, {slab})",
    "warps": "ceil_div(lanes, 32) if reduces_n else min(lanes, threads // 32)",  # that share a row in a block
    "vectors": "length // vector if reduces_n else length",  # the loads that it takes to read a row
    "per_thread": "max(ceil_div({vectors}, lanes * split), 1)",
    "rounds": "ceil_div({per_thread}, unroll)",
    "per_round": "ceil_div({per_thread}, {rounds})",
    "cluster": "split if 1 < split <= largest_cluster else 0",
    "exchange_bytes": f"{SLOT_BYTES} * {{slab}} * (({{warps}} if {{warps}} > 1 else 0) + {{cluster}})",
    "stash_bytes": "stash * ({rounds} - 1) * {per_round} * threads * vector * kept_bytes",
    # An estimate for each thread: its loads in flight, its statistics, and its addresses.
    "registers": "{per_round} * ceil_div(vector * prologue_bytes, 4) + min(ahead, {per_round}) * "
    "ceil_div(vector * epilogue_bytes, 4) + {width} * (statistics + 1) + other_registers",
}


def written_out(formula: str) -> str:
    """The formula in terms of the knobs and the constants alone."""
    names = (name for name in _FORMULAS if f"{{{name}}}" in formula)
    return formula.format(**{name: f"({written_out(_FORMULAS[name])})" for name in names})


@cache
def _expression(name: str) -> Expression:
    return Expression(_FORMULAS[name].replace("{", "").replace("}", ""))


def layout_of(problem: Problem, device: Device, knobs: Mapping[str, Any]) -> SimpleNamespace:
    """The knobs, the constants and every formula's value. The knobs are numbers, or columns of them."""
    values = {**knobs, **constants_of(problem, device)}
    for name in _FORMULAS:
        values[name] = _expression(name).evaluate(values).values.squeeze()
    layout = SimpleNamespace(**values)
    by_registers = 65536 // (layout.threads * ceil_div(layout.registers, 8) * 8)
    by_memory = device.shared_memory // (layout.exchange_bytes + layout.stash_bytes + 1024)
    by_threads = {75: 1024, 80: 2048, 90: 2048, 100: 2048}.get(device.capability, 1536) // layout.threads
    layout.blocks_per_sm = np.clip(np.minimum(np.minimum(by_registers, by_memory), by_threads), 1, 16)
    return layout


def constants_of(problem: Problem, device: Device) -> dict[str, int]:
    kernel, kept = ROW_KERNELS[problem.operation], itemsize(kept_dtype(descriptor_of(problem)))
    widest = VECTOR_BYTES // min(spec.itemsize for spec in problem.inputs)
    gemm = peeled(descriptor_of(problem), min(widest, 8))
    assert gemm.prologue
    before, after = (
        sum(_register_bytes(gemm, tensor) for tensor in inputs)
        for inputs in (gemm.prologue.inputs, gemm.epilogue_inputs * kernel.normalises)
    )
    has_edges = gemm.reduces_n and (gemm.peel is not None or gemm.n % widest > 0)
    return {
        "reduces_n": gemm.reduces_n,
        "rows": count_rows(gemm),
        "length": problem.reduction_length,
        # These three are for each element of a row.
        "kept_bytes": kept,
        "prologue_bytes": max(before, kept),
        "epilogue_bytes": after,
        "scalar_inputs": sum(
            tensor.stride(gemm.axes.n) > 0 and not _is_packed(gemm, tensor)
            for tensor in (*gemm.prologue.inputs, *gemm.epilogue_inputs * kernel.normalises)
        ),
        "statistics": kernel.statistics,
        "other_registers": 18 + 8 * has_edges,
        "largest_cluster": 8 if device.capability >= 90 else 1,
        "shared_memory": device.shared_memory,
        "sm_count": device.sm_count,
    }


def kept_dtype(gemm: GemmDescriptor) -> str:
    """The narrowest dtype that holds the prologue's result exactly."""
    assert gemm.prologue
    inputs, steps, *_ = gemm.prologue
    if not steps:
        return inputs[0].dtype
    _, last = steps[-1]
    dtype = POINTWISE[last.op].rounds_to(last)
    return dtype if dtype in HALVES else "f32"


def _register_bytes(gemm: GemmDescriptor, tensor: Access) -> int:
    """For each element in flight. An element that is loaded alone takes a whole register."""
    return tensor.itemsize if _is_packed(gemm, tensor) else 4 if tensor.stride(gemm.axes.n) else 1


def _is_packed(gemm: GemmDescriptor, tensor: Access) -> bool:
    """Whether one load takes several of its elements."""
    width = min(gemm.alignment_along_n(tensor), tensor.vector_width(gemm.axes.n))
    return tensor.stride(gemm.axes.n) == 1 and width > 1
