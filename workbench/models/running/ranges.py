"""A part whose size varies has a config for each range of sizes, as a plan with a `wb.Dim` has."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import torch

from workbench.core.errors import Error
from workbench.core.files import digest
from workbench.graph.fusion import fuse
from workbench.graph.varying.ranges import capacities
from workbench.models.aten.symbols import evaluated
from workbench.models.aten.varying import VaryingPart
from workbench.models.running.operator import Runner, define, name_of
from workbench.plans.choosing import Decision
from workbench.tensors.dims import Dim
from workbench.workloads.search_spaces import Request, Task

Ranges = dict[int, Decision]  # by the top of each range, rising

_NUMBER = re.compile(r"\d{1,18}")
_MOST_SIZES = 1024


def range_tasks(part: VaryingPart, most: int) -> dict[int, Task]:
    """By their tops. PyTorch compiles the sizes 0 and 1 as graphs of their own."""
    (tops,) = capacities([Dim("size", most)]).values()
    return {top: task_at(part, top, is_range=True) for top in tops if top > 1}


def task_at(part: VaryingPart, size: int, *, is_range: bool) -> Task:
    engine = part.device.type
    request = (
        Request(part.range_up_to(size), None, engine) if is_range else Request.of(part.graph_at(size), engine)
    )
    (workload,) = request.program.workloads
    return Task(request.program, request.applicable(workload, request.find_device(part.device.index)))


def sizes_among(part: VaryingPart, keys: Iterable[str]) -> dict[tuple[int, bool], str]:
    """The keys that are this part at some size, by that size and by whether it is the top of a range."""

    def numbers(key: str) -> list[int]:
        return list(map(int, _NUMBER.findall(key)))

    def key_at(size: int, is_range: bool) -> str:
        return (
            part.range_up_to(size).workloads[0].key if is_range else fuse(part.graph_at(size))[0].problem.key
        )

    found = {}
    for is_range in (False, True):
        at_two, at_three = key_at(2, is_range), key_at(3, is_range)
        steps = [b - a for a, b in zip(numbers(at_two), numbers(at_three), strict=False)]
        first, outline = next(index for index, step in enumerate(steps) if step), _NUMBER.sub("#", at_two)
        for key in (each for each in keys if _NUMBER.sub("#", each) == outline):
            size = numbers(key)[first] // steps[first]
            expected = [a + (size - 2) * step for a, step in zip(numbers(at_two), steps, strict=True)]
            if size > 1 and numbers(key) == expected:
                found[size, is_range] = key
    return found


class VaryingRunner:
    """It has built the kernels of every range, so no call compiles."""

    def __init__(self, part: VaryingPart, ranges: Ranges, ready: tuple[int, ...]) -> None:
        self.symbols, self.placements, self._tops = list(part.symbols), part.placements, list(ranges)
        self._runners = [Runner(part, decision, ready) for decision in ranges.values()]
        self._size = part.size
        self._length = (part.actual_size(part.range_up_to(part.hint), part.hint) or 0) // part.hint
        self.at = lru_cache(_MOST_SIZES)(self._at)

    def _at(self, *sizes: int) -> Runner:
        values = dict(zip(self.symbols, sizes, strict=True))
        size = evaluated(self._size, values)
        if not 0 < size <= self._tops[-1]:  # Dynamo's guards keep it from here, unless they are turned off
            raise Error(f"The size {self._size} is {size}, and this graph takes from 1 to {self._tops[-1]}.")
        *inputs, output = (each.at(values) for each in self.placements)
        return self._runners[bisect_left(self._tops, size)].stopping_at(size * self._length, inputs, output)


_runners: dict[str, VaryingRunner] = {}


def register_ranges(part: VaryingPart, ranges: Ranges, ready: tuple[int, ...]) -> str:
    names = (name_of(part, each, ready) for each in ranges.values())
    name = digest(repr((part.size, list(part.symbols), part.placements)), *names)
    if name not in _runners:
        _runners[name] = VaryingRunner(part, ranges, ready)
    return name


def _empty_result(part: str, inputs: Sequence[torch.Tensor], sizes: Sequence[Any]) -> torch.Tensor:
    runner = _runners[part]
    return runner.placements[-1].at(dict(zip(runner.symbols, sizes, strict=True))).empty(inputs[0].device)


run_varying = define(
    "run_varying",
    "(str part, Tensor[] inputs, SymInt[] sizes) -> Tensor",
    lambda part, inputs, sizes: _runners[part].at(*sizes)(inputs),
    _empty_result,
)
