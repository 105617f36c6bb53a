"""A problem as kernels see it: BATCH matrices of M by N, and how each tensor is walked along them."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

from workbench.graph.problem import Problem
from workbench.graph.tensors import merge_axes


@dataclass(frozen=True)
class Access:
    """A tensor's strides in elements; 0 along an axis that it does not vary on."""

    name: str
    dtype: str
    batch: tuple[int, ...]
    m: int
    n: int
    k: int = 0

    def alignment(self, along: str) -> int:
        """The power of two, up to 8, that divides the offset of every line along axis m, n or k."""
        return math.gcd(8, *self.batch, *(getattr(self, axis) for axis in "mnk" if axis != along))

    def contiguous_axis(self, row_axis: str) -> str:
        """Which way a matmul operand is read: along k if that is contiguous, else along its rows."""
        return "k" if self.k == 1 else row_axis


@dataclass(frozen=True)
class Form:
    """A pointwise problem has M = 1: its rows are the batch."""

    batch_sizes: tuple[int, ...]
    m: int
    n: int
    k: int
    operands: tuple[Access, ...]  # A and B of a matmul
    extras: tuple[Access, ...]  # the inputs of the chain
    out: Access
    # Kernels want N contiguous in the output, so a column-major product is computed as its transpose.
    is_swapped: bool = False

    @property
    def batch(self) -> int:
        return math.prod(self.batch_sizes)

    def oriented(self, pair: tuple[int, int]) -> tuple[int, int]:
        """Turns sizes for the user's M and N into the kernel's, or back."""
        return (pair[1], pair[0]) if self.is_swapped else pair


@lru_cache(maxsize=256)
def form_of(problem: Problem) -> Form:
    return _matmul_form(problem) if problem.operation == "matmul" else _pointwise_form(problem)


def _pointwise_form(problem: Problem) -> Form:
    output, specs = problem.output, {**problem.chain_inputs, "out": problem.output}
    strides = [
        [spec.broadcast_strides(output.shape)[axis] for axis in output.order] for spec in specs.values()
    ]
    axes = merge_axes([output.shape[axis] for axis in output.order], strides) or [(1, (0,) * len(specs))]
    *rows, (n, inner) = axes
    *extras, out = (
        Access(name, spec.dtype, tuple(steps[index] for _, steps in rows), 0, inner[index])
        for index, (name, spec) in enumerate(specs.items())
    )
    return Form(tuple(size for size, _ in rows), 1, n, 0, (), tuple(extras), out)


def _matmul_form(problem: Problem) -> Form:
    shape, k = problem.output.shape, problem.reduction_length
    batch, (m, n) = shape[:-2], shape[-2:]
    *a_batch, a_m, a_k = problem.inputs[0].broadcast_strides((*batch, m, k))
    *b_batch, b_k, b_n = problem.inputs[1].broadcast_strides((*batch, k, n))
    tensors = [
        Access("x0", problem.inputs[0].dtype, tuple(a_batch), a_m, 0, a_k),
        Access("x1", problem.inputs[1].dtype, tuple(b_batch), 0, b_n, b_k),
    ]
    for name, spec in {**problem.chain_inputs, "out": problem.output}.items():
        *outer, stride_m, stride_n = spec.broadcast_strides(shape)
        tensors.append(Access(name, spec.dtype, tuple(outer), stride_m, stride_n))
    is_swapped = tensors[-1].m == 1 and n > 1
    if is_swapped:
        m, n = n, m
        tensors = [replace(t, m=t.n, n=t.m) for t in (tensors[1], tensors[0], *tensors[2:])]

    # Batch axes along which B repeats, as with a linear layer's weights, are just more rows.
    axes = merge_axes((*batch, m), [(*tensor.batch, tensor.m) for tensor in tensors])
    m, rows = axes.pop() if axes and axes[-1][1][1] == 0 else (1, (0,) * len(tensors))
    a, b, *extras, out = (
        replace(tensor, batch=tuple(steps[index] for _, steps in axes), m=rows[index])
        for index, tensor in enumerate(tensors)
    )
    return Form(tuple(size for size, _ in axes), m, n, k, (a, b), tuple(extras), out, is_swapped)
