"""Launches a compiled Triton kernel with the parameters that Triton's own launcher would pass.

The measuring process runs this, so it imports neither Triton nor PyTorch.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from workbench.core.errors import Unsupported
from workbench.engines.base import Buffer, Function, KernelArgument, Launch
from workbench.engines.compiling import compile_kernel
from workbench.engines.cuda.tensor_map import TensorMap
from workbench.engines.registry import open_engine
from workbench.engines.sources import KernelSource
from workbench.solvers.base import InvokeParams, Invoker, Solution

# In `InvokeParams.scalars`: the Call for a plan's call whose scalars are not the kernel's own.
OTHER_CALL = "call"

_WARP = 32
# Triton numbers a tensor map's types as PTX does, and the driver has these three in another order.
_DRIVER_DTYPES = {8: 10, 9: 8, 10: 9}
_TFLOAT32 = 11


@dataclass(frozen=True)
class Pointer:
    input: int  # its place in `InvokeParams.inputs`


@dataclass(frozen=True)
class Descriptor:
    """A `TensorDescriptor`. Axes are outermost first, and strides are in elements."""

    input: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    pads_with_nan: bool
    rounds_to_tf32: bool | None  # None in a release of Triton that lacks it

    def parameters(self, pointer: int, format: Mapping[str, Any] | None) -> list[KernelArgument]:
        """The compiler gives a `format` for TMA. On older GPUs it gives none, and uses plain loads."""
        sizes: list[KernelArgument] = [*map(np.int32, self.shape), *map(np.int64, self.strides)]
        if format is None:
            flags = [np.bool_(flag) for flag in (self.pads_with_nan, self.rounds_to_tf32) if flag is not None]
            return [pointer, *map(np.int64, (*self.shape, *self.strides)), *flags, *sizes]
        if format.get("is_im2col"):
            raise Unsupported("An im2col descriptor needs Triton's launcher, so tune a wb.Function.")
        dtype = _TFLOAT32 if self.rounds_to_tf32 else format["elem_type"]
        layout = TensorMap(
            (self.shape[-1] * (2 if format["fp4_padded"] else 1), *self.shape[-2::-1]),
            self.strides[-2::-1],
            tuple(format["block_size"][::-1]),
            itemsize=format["elem_size"],
            dtype_code=_DRIVER_DTYPES.get(dtype, dtype),
            swizzle_code=format["swizzle"],
            may_fetch_ahead=False,
            pads_with_nan=self.pads_with_nan,
        )
        return [layout.encode(pointer), *sizes]


@dataclass(frozen=True)
class Call:
    """One config's launch, with its heuristics, hooks and grid already worked out."""

    source: KernelSource
    grid: tuple[int, ...]
    arguments: tuple[Pointer | Descriptor | np.generic, ...]  # those that were not compiled in
    zeroed: tuple[tuple[int, int], ...]  # the inputs to clear first, each with its size in bytes

    def parameters(
        self, inputs: Sequence[int], metadata: Mapping[str, Any], scratch: int
    ) -> list[KernelArgument]:
        given = list(self._given(inputs, iter(metadata["tensordesc_meta"] or ())))
        # Triton appends a pointer to scratch memory, and then others that only its profilers use.
        return [*given, scratch, *[0] * (metadata["parameters"] - len(given) - 1)]

    def _given(self, inputs: Sequence[int], formats: Iterator[Mapping[str, Any]]) -> Iterator[KernelArgument]:
        for argument in self.arguments:
            if isinstance(argument, Descriptor):
                yield from argument.parameters(inputs[argument.input], next(formats, None))
            else:
                yield inputs[argument.input] if isinstance(argument, Pointer) else argument


class TritonSolution(Solution):
    travels = True


class TritonInvoker(Invoker):
    def __init__(self, call: Call, kernels: Sequence[Function]) -> None:
        super().__init__(self._launches)
        self._usual, self._engine = call, open_engine(kernels[0].device)
        self._kernels = {call.source.key: kernels[0]}
        self._scratch: dict[
            Any, list[Buffer]
        ] = {}  # by stream. An earlier launch may still use a smaller one

    def _launches(self, params: InvokeParams) -> list[Launch]:
        call: Call = params.scalars.get(OTHER_CALL, self._usual)
        engine, stream = self._engine, params.stream
        if (
            call.source.key not in self._kernels
        ):  # as in Triton, a scalar that is 1 or a multiple of 16 matters
            self._kernels[call.source.key] = engine.load(compile_kernel(call.source, engine.device))
        kernel = self._kernels[call.source.key]
        facts = kernel.metadata
        assert facts
        launches: list[Launch] = [
            partial(engine.zero, params.inputs[i], size, stream) for i, size in call.zeroed
        ]
        if call is not self._usual and 0 in call.grid:  # as in Triton, there is nothing to do
            return launches
        grid = (call.grid[0] * facts["num_ctas"], *call.grid[1:])
        scratch = self._scratch_for(stream, math.prod(grid) * facts["global_scratch_size"])
        launch = kernel.bind(
            *call.parameters(params.inputs, facts, scratch),
            grid=grid,
            block=(_WARP * facts["num_warps"],),
            shared=facts["shared"],
            stream=stream,
            dependent_launch=facts["launch_pdl"],
        )
        return [*launches, launch]

    def _scratch_for(self, stream: Any, nbytes: int) -> int:
        """Where a kernel builds its own descriptors. Launches on one stream run in turn, and share it."""
        if nbytes <= 0:
            return 0
        buffers = self._scratch.setdefault(getattr(stream, "handle", stream), [])
        if not buffers or buffers[-1].nbytes < nbytes:
            buffers.append(self._engine.allocate(nbytes))
        return buffers[-1].pointer
