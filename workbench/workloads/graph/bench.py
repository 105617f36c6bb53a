"""The bench of a graph's problem: random inputs, and the bounds that its reference gives."""

import secrets
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from workbench.engines.base import Buffer, Meter
from workbench.graph.problem import Problem
from workbench.graph.reference import Bounds, bounds_of_outputs, tolerance
from workbench.graph.trial_data import input_spreads, non_negative_inputs
from workbench.tensors.dtypes import numpy_dtype
from workbench.workloads.bench import (
    AnyExpectation,
    Bench,
    Expectation,
    Slot,
    download,
    upload,
    upload_bounds,
)
from workbench.workloads.graph.device_reference import DEVICE_REFERENCES, device_bounds
from workbench.workloads.graph.gaps import GAP, OutputExpectation, output_slot, poison_gaps


class ProblemBench(Bench):
    def __init__(self, meter: Meter, problem: Problem) -> None:
        inputs, non_negative, spreads = [], non_negative_inputs(problem), input_spreads(problem)
        for index, spec in enumerate(problem.inputs):
            slot = Slot(meter, f"input {index}", spec.span_bytes, is_written=False)
            slot.pristine = drawn = meter.engine.allocate(spec.span_bytes)
            meter.fill_normal(drawn.pointer, spec.span, spec.dtype, secrets.randbits(63), spreads[index])
            if index in non_negative:
                values = download(meter, drawn.pointer, spec.span, numpy_dtype(spec.dtype))
                slot.pristine = upload(meter, np.abs(values))
            poison_gaps(meter, spec, slot.pristine)
            inputs.append(slot)
        outputs = [
            output_slot(meter, f"statistic {index}" if index else "the output", spec)
            for index, spec in enumerate(problem.outputs)
        ]
        super().__init__(meter, inputs, outputs, read_only=inputs)
        self._problem = problem
        self.expect(self._from_reference(fused=True))

    def expectations_for(self, *, is_fused: bool) -> Sequence[AnyExpectation]:
        return self.expectations if is_fused else self._unfused

    @cached_property
    def _unfused(self) -> list[Expectation]:
        """A library keeps its statistics to itself, so only its output is checked."""
        return self._from_reference(fused=False)[:1]

    def _from_reference(self, *, fused: bool) -> list[Expectation]:
        meter, problem = self.meter, self._problem
        pointers = tuple(slot.pristine.pointer for slot in self.inputs if slot.pristine)
        # The Op's own reference is right on every engine. A device reference is only a quicker way.
        is_on_device = (problem.operation, meter.engine.device.engine) in DEVICE_REFERENCES
        bounds = (device_bounds if is_on_device else _host_bounds)(meter, problem, pointers, fused)
        dtypes = (numpy_dtype(spec.dtype) for spec in problem.outputs)
        return list(map(OutputExpectation, self.outputs, dtypes, bounds, problem.outputs))


def _host_bounds(meter: Meter, problem: Problem, inputs: tuple[int, ...], fused: bool) -> list[list[Buffer]]:
    arrays = [
        spec.view(download(meter, pointer, spec.span, numpy_dtype(spec.dtype)))
        for spec, pointer in zip(problem.inputs, inputs, strict=True)
    ]
    every = bounds_of_outputs(problem, arrays, tolerance(problem, fused=fused))
    return [
        upload_bounds(meter, Bounds(*(spec.flatten(part, GAP) for part in vars(bounds).values())))
        for spec, bounds in zip(problem.outputs, every, strict=True)
    ]
