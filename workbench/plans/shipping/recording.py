"""Learns a plan's launches by binding its invokers to kernels that only take notes.

Each buffer gets a made-up address whose top bits name it, so it can be found again in any packed argument.
"""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from workbench.core.errors import Unsupported
from workbench.engines.base import Function, KernelArgument, Launch
from workbench.engines.cuda.tensor_map import TensorMap, encoding_with
from workbench.engines.device import Device
from workbench.engines.sources import KernelSource
from workbench.plans.choosing import Decision
from workbench.plans.invokers import invocations_of
from workbench.solvers.base import InvokeParams
from workbench.workloads.base import Program

Loader = Callable[[KernelSource], Function]

WORDS_IN_MAP = 16
_TAG_SHIFT = 48
_MIDDLE = 1 << _TAG_SHIFT - 1  # an offset may be negative
_FIRST_TAGS = (0x1357, 0x5A31)


class Address(NamedTuple):
    buffer: int  # the ports in their order, then the workspace, then the prepacked weights
    offset: int


class EncodedMap(NamedTuple):
    layout: TensorMap
    address: Address


# Eight bytes of an argument. A tensor map is followed by zeros, for the rest of its length.
Word = int | Address | EncodedMap


@dataclass(frozen=True)
class RecordedLaunch:
    source: KernelSource
    arguments: tuple[tuple[Word, ...], ...]
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared: int
    is_dependent: bool

    def __call__(self) -> None:
        raise Unsupported("A solver that launches while it binds cannot be exported.")

    @property
    def buffers(self) -> set[int]:
        words = (w.address if isinstance(w, EncodedMap) else w for each in self.arguments for w in each)
        return {word.buffer for word in words if isinstance(word, Address)}


class Recording(NamedTuple):
    launches: list[RecordedLaunch]
    prepack: list[RecordedLaunch]
    prepacked_bytes: int


def record(program: Program, decisions: Sequence[Decision], load: Loader) -> Recording:
    """`decisions` has one for each step. A kernel is loaded only if its solver asks the card about it."""
    # At two sets of addresses, a number that only looks like an address, or is computed from one, differs.
    first, second = (_Recorder(program, tag, load).record(decisions) for tag in _FIRST_TAGS)
    if first != second:
        raise Unsupported("This plan cannot be exported: a kernel's arguments are computed from addresses.")
    return first


class _Recorder:
    def __init__(self, program: Program, first_tag: int, load: Loader) -> None:
        self._program, self._first_tag, self.load = program, first_tag, load
        self._names = list(program.ports())
        self._buffers = len(self._names) + 2
        self._maps: list[EncodedMap] = []  # their tags follow the buffers'

    def record(self, decisions: Sequence[Decision]) -> Recording:
        *tensors, workspace, prepacked = map(self._tagged, range(self._buffers))
        invokers = [
            each.solution.factory(
                [
                    _RecordingFunction(self, kernel, each.search_space.device)
                    for kernel in each.solution.kernels
                ]
            )
            for each in decisions
        ]
        pointers, call = dict(zip(self._names, tensors, strict=True)), InvokeParams((), (), workspace)
        *starts, size = accumulate((-(-d.solution.prepacked_size // 256) * 256 for d in decisions), initial=0)
        recording, steps = Recording([], [], size), invocations_of(self._program, invokers, pointers, call)
        with encoding_with(self._encode):
            for decision, start, (invoker, params) in zip(decisions, starts, steps, strict=True):
                params = replace(params, prepacked=prepacked + start)
                recording.launches.extend(_recorded(decision, invoker.launches(params)))
                if decision.solution.prepacked_size:
                    recording.prepack.extend(_recorded(decision, invoker.prepack(params)))
        return recording

    def words(self, argument: KernelArgument) -> tuple[Word, ...]:
        if isinstance(argument, np.generic):
            argument = argument.tobytes()
        raw = struct.pack("Q", argument) if isinstance(argument, int) else argument
        return tuple(self._word(value) for (value,) in struct.iter_unpack("Q", raw + bytes(-len(raw) % 8)))

    def _word(self, value: int) -> Word:
        index = (value >> _TAG_SHIFT) - self._first_tag
        if 0 <= index < self._buffers:
            return Address(index, value - self._tagged(index))
        return self._maps[index - self._buffers] if 0 <= index - self._buffers < len(self._maps) else value

    def _tagged(self, index: int) -> int:
        return (self._first_tag + index << _TAG_SHIFT) + _MIDDLE

    def _encode(self, layout: TensorMap, pointer: int) -> bytes:
        address = self._word(pointer)
        if not isinstance(address, Address):
            raise Unsupported("This plan cannot be exported: a tensor map is of memory that is not a call's.")
        self._maps.append(EncodedMap(layout, address))
        return struct.pack("Q", self._tagged(self._buffers + len(self._maps) - 1)).ljust(
            8 * WORDS_IN_MAP, b"\0"
        )


class _RecordingFunction(Function):
    def __init__(self, recorder: _Recorder, source: KernelSource, device: Device) -> None:
        self._recorder, self._source, self.device = recorder, source, device

    def bind(
        self,
        *arguments: KernelArgument,
        grid: Sequence[int] = (1,),
        block: Sequence[int] = (1,),
        shared: int = 0,
        stream: Any = None,
        dependent_launch: bool = False,
        starts_early: bool = False,
    ) -> Launch:
        is_dependent = bool(dependent_launch or starts_early) and self.device.capability >= 90
        grid, block = (tuple(map(int, (*sizes, 1, 1)[:3])) for sizes in (grid, block))
        words = tuple(map(self._recorder.words, arguments))
        return RecordedLaunch(self._source, words, grid, block, int(shared), is_dependent)

    def set_constant(self, name: str, values: np.ndarray) -> None:
        raise Unsupported(f"{self._source.entry} cannot be exported: its solver sets the constant {name!r}.")

    def most_clusters(self, blocks: int, threads: int, shared: int) -> int:
        return self._recorder.load(self._source).most_clusters(blocks, threads, shared)


def _recorded(decision: Decision, launches: Sequence[Launch]) -> list[RecordedLaunch]:
    recorded = [launch for launch in launches if isinstance(launch, RecordedLaunch)]
    if len(recorded) < len(launches):
        solver = decision.search_space.solver.id
        raise Unsupported(f"{solver} cannot be exported: it runs Python between its kernels.")
    return recorded
