"""The bench of a graph's problem: random inputs, and the bounds that its reference gives."""

import secrets
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from workbench.engines.base import Buffer, Meter
from workbench.graph.problem import Problem
from workbench.graph.reference import Bounds, bounds_of_outputs, tolerance
from workbench.graph.trial_data import input_spreads, non_negative_inputs
from workbench.tensors.dtypes import PACKED, numpy_dtype
from workbench.tensors.specs import TensorSpec
from workbench.workloads.bench import (
    AnyExpectation,
    Bench,
    Expectation,
    Slot,
    Wrong,
    download,
    upload,
    upload_bounds,
)
from workbench.workloads.graph.device_reference import DEVICE_REFERENCES, device_bounds
from workbench.workloads.graph.gaps import GAP, OutputExpectation, output_slot, poison_gaps


class _StressTest(NamedTuple):
    description: str
    inputs: Sequence[Buffer]
    expectations: Sequence[Expectation]


class ProblemBench(Bench):
    def __init__(self, meter: Meter, problem: Problem) -> None:
        inputs, non_negative, spreads = [], non_negative_inputs(problem), input_spreads(problem)
        longest = problem.op.length_limits(problem.call)
        for index, spec in enumerate(problem.inputs):
            slot = Slot(meter, f"input {index}", spec.span_bytes, is_written=False)
            slot.pristine = drawn = _random_values(meter, spec, spreads[index])
            if index in non_negative:
                values = download(meter, drawn.pointer, spec.span, numpy_dtype(spec.dtype))
                slot.pristine = upload(meter, np.abs(values))
            if index in longest:
                slot.pristine = upload(meter, np.full(spec.span, longest[index], numpy_dtype(spec.dtype)))
            poison_gaps(meter, spec, slot.pristine)
            inputs.append(slot)
        outputs = [
            output_slot(meter, f"statistic {index}" if index else "the output", spec)
            for index, spec in enumerate(problem.outputs)
        ]
        super().__init__(meter, inputs, outputs, read_only=inputs)
        self._problem = problem
        self._timed = [slot.pristine for slot in inputs if slot.pristine]
        self.expect(self._from_reference(self._timed, fused=True))
        self._stress_tests = list(map(self._stress_test, range(problem.op.stress_rounds(problem.call))))
        for test in self._stress_tests:
            self.watch([*test.inputs, *(buffer for each in test.expectations for buffer in each.bounds)])

    def stress(self, check: Callable[[], Any]) -> None:
        usual = self.expectations
        for test in self._stress_tests:
            self._switch_to(test.inputs, test.expectations)
            try:
                check()
            except Wrong as wrong:
                raise type(wrong)(f"{wrong} These inputs had {test.description}.") from None
            finally:
                self._switch_to(self._timed, usual)

    def expectations_for(self, *, is_fused: bool) -> Sequence[AnyExpectation]:
        return self.expectations if is_fused else self._unfused

    @cached_property
    def _unfused(self) -> list[Expectation]:
        """A library keeps its statistics to itself, so only its output is checked."""
        expectations = self._from_reference(self._timed, fused=False)[:1]
        self.watch(expectations[0].bounds)
        return expectations

    def _switch_to(self, inputs: Sequence[Buffer], expectations: Sequence[AnyExpectation]) -> None:
        self.expectations = expectations
        for slot, buffer in zip(self.inputs, inputs, strict=True):
            slot.pristine = buffer

    def _stress_test(self, turn: int) -> _StressTest:
        problem = self._problem
        memories = _download_inputs(self.meter, problem, [buffer.pointer for buffer in self._timed])
        arrays = [spec.view(memory) for spec, memory in zip(problem.inputs, memories, strict=True)]
        description = problem.op.stress(problem.call, arrays, turn, np.random.default_rng())
        inputs = list(map(self._upload_if_changed, memories, self._timed))
        return _StressTest(description, inputs, self._from_reference(inputs, fused=True))

    def _upload_if_changed(self, memory: np.ndarray, usual: Buffer) -> Buffer:
        """An input that a stress test leaves alone, such as a large KV cache, is not kept twice."""
        buffer = upload(self.meter, memory)
        return (
            buffer if self.meter.compare(buffer.pointer, [usual] * 3, np.dtype(np.uint8)).outside else usual
        )

    def _from_reference(self, inputs: Sequence[Buffer], *, fused: bool) -> list[Expectation]:
        meter, problem = self.meter, self._problem
        pointers = tuple(buffer.pointer for buffer in inputs)
        # The Op's own reference is right on every engine. A device reference is only a quicker way.
        is_on_device = (problem.operation, meter.engine.device.engine) in DEVICE_REFERENCES
        bounds = (device_bounds if is_on_device else _host_bounds)(meter, problem, pointers, fused)
        dtypes = (numpy_dtype(spec.dtype) for spec in problem.outputs)
        return list(map(OutputExpectation, self.outputs, dtypes, bounds, problem.outputs))


def _random_values(meter: Meter, spec: TensorSpec, spread: float) -> Buffer:
    buffer = meter.engine.allocate(spec.span_bytes)
    if spec.dtype not in PACKED:
        meter.fill_normal(buffer.pointer, spec.span, spec.dtype, secrets.randbits(63), spread)
        return buffer
    packed = np.zeros(spec.span, np.uint8)
    for shift in (0, 4):
        meter.fill_normal(buffer.pointer, spec.span, PACKED[spec.dtype], secrets.randbits(63), spread)
        packed |= (download(meter, buffer.pointer, spec.span, np.dtype(np.uint8)) & 15) << shift
    meter.engine.upload(buffer.pointer, packed)
    return buffer


def _download_inputs(meter: Meter, problem: Problem, pointers: Sequence[int]) -> list[np.ndarray]:
    pairs = zip(problem.inputs, pointers, strict=True)
    return [download(meter, pointer, spec.span, numpy_dtype(spec.dtype)) for spec, pointer in pairs]


def _host_bounds(meter: Meter, problem: Problem, inputs: tuple[int, ...], fused: bool) -> list[list[Buffer]]:
    memories = _download_inputs(meter, problem, inputs)
    arrays = [spec.view(memory) for spec, memory in zip(problem.inputs, memories, strict=True)]
    every = bounds_of_outputs(problem, arrays, tolerance(problem, fused=fused))
    return [
        upload_bounds(meter, Bounds(*(spec.flatten(part, GAP) for part in vars(bounds).values())))
        for spec, bounds in zip(problem.outputs, every, strict=True)
    ]
