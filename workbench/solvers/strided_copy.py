"""A copy whose sizes and strides are known only at the call: kernels/common/strided_copy.h."""

import math
import struct
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from workbench.core.errors import LimitError
from workbench.core.registry import Registry
from workbench.core.units import ceil_div
from workbench.engines.base import Engine, Function, Launch
from workbench.engines.compiling import compile_kernel
from workbench.engines.sources import shipped_source
from workbench.lowering.indexing import VECTOR_BYTES
from workbench.solvers.base import InvokeParams, Invoker
from workbench.tensors.specs import Shape, merge_axes

_MOST_AXES = 16
_THREADS = 256
_SOURCES = Registry(
    "strided copy for the engine {}",
    {"cuda": "cuda/pointwise/strided_copy.cu", "cpu": "cpu/pointwise/strided_copy.c"},
)


class StridedCopy(NamedTuple):
    """Strides are in elements. Without `source_strides`, every element becomes `fill`."""

    shape: Shape
    itemsize: int
    target_strides: Shape
    source_strides: Shape | None = None
    fill: bytes = b""

    def invoker(self, kernel: Function) -> Invoker:
        """It takes the source as its input, and the target as its output."""

        def launches(params: InvokeParams) -> list[Launch]:
            (target,), (source,) = params.outputs, params.inputs or (0,)
            word, axes = self._in_words(target, source)
            count = math.prod(size for size, _, _ in axes)
            numbers = [number for axis in axes for number in axis]
            packed = struct.pack(
                f"2Q8s{3 + len(numbers)}q", target, source, self.fill, count, len(axes), word, *numbers
            )
            padded, grid = packed.ljust(48 + 24 * _MOST_AXES, b"\0"), (ceil_div(count, _THREADS),)
            return [kernel.bind(padded, grid=grid, block=(_THREADS,), stream=params.stream)] if count else []

        return Invoker(launches)

    def _in_words(self, target: int, source: int) -> tuple[int, Sequence[tuple[int, int, int]]]:
        """The widest word that can be moved, and each axis's size and strides in bytes, innermost first."""
        strides = self.target_strides, self.source_strides or (0,) * len(self.shape)
        order = sorted(range(len(self.shape)), key=lambda axis: -self.target_strides[axis])
        merged = merge_axes([self.shape[a] for a in order], [[each[a] for a in order] for each in strides])
        if len(merged) > _MOST_AXES:
            raise LimitError(f"A tensor whose size varies has at most {_MOST_AXES} axes and factors.")
        word = self.itemsize
        axes = [(size, to * word, start * word) for size, (to, start) in reversed(merged)] or [(1, 0, 0)]
        if axes[0][1:] == (word, word):
            line = axes[0][0] * word
            word = math.gcd(VECTOR_BYTES, target, source, line, *(s for axis in axes[1:] for s in axis[1:]))
            axes[0] = line // word, word, word
        return word, axes


@cache
def strided_copy_kernel(engine: Engine) -> Function:
    defines = {"MOST_AXES": _MOST_AXES, "THREADS": _THREADS}
    source = shipped_source(_SOURCES[engine.device.engine], "strided_copy", defines)
    with engine.active():
        return engine.load(compile_kernel(source, engine.device))
