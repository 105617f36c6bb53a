"""Sets up the bench for a graph's problem or for a user's kernel: the inputs, and what must come of them."""

import secrets
import struct

import numpy as np

from workbench.engines.base import Buffer, Meter
from workbench.engines.compiling import compile_kernel
from workbench.engines.sources import KernelSource
from workbench.graph.dtypes import numpy_dtype
from workbench.graph.problem import Problem
from workbench.graph.reference import Bounds, reference_bounds, tolerance
from workbench.solvers.base import InvokeParams
from workbench.solvers.codegen import pack_tensors, problem_source
from workbench.solvers.own.problem import KernelProblem, flat, memory_order
from workbench.tuning.bench import Bench, Expectation, Slot, download, upload, upload_bounds


def reference_source(problem: Problem) -> KernelSource:
    return problem_source("cuda/reference.cu", "reference", problem, {})


def problem_bench(meter: Meter, problem: Problem) -> Bench:
    inputs = []
    for index, spec in enumerate(problem.inputs):
        slot = Slot(meter, f"input {index}", spec.nbytes, is_written=False)
        slot.pristine = meter.engine.allocate(spec.nbytes)
        meter.fill_normal(slot.pristine.pointer, spec.size, numpy_dtype(spec.dtype), secrets.randbits(63))
        inputs.append(slot)
    bench = Bench(meter, inputs, [Slot(meter, "the output", problem.output.nbytes, is_written=True)], [])
    bench.expect([problem_expectation(bench, problem, fused=True)])
    return bench


def problem_expectation(bench: Bench, problem: Problem, *, fused: bool) -> Expectation:
    pointers = tuple(slot.pristine.pointer for slot in bench.inputs if slot.pristine)
    compute = device_bounds if bench.meter.engine.device.engine == "cuda" else _host_bounds
    bounds = compute(bench.meter, problem, pointers, fused)
    return Expectation(bench.outputs[0], numpy_dtype(problem.output.dtype), bounds)


def device_bounds(meter: Meter, problem: Problem, inputs: tuple[int, ...], fused: bool) -> list[Buffer]:
    engine, allowed = meter.engine, tolerance(problem, fused=fused)
    bounds = [engine.allocate(problem.output.nbytes) for _ in range(3)]
    kernel = engine.load(compile_kernel(reference_source(problem), engine.device))
    arguments = (
        pack_tensors(InvokeParams(inputs, (0,))),
        struct.pack("3Q2d", *(buffer.pointer for buffer in bounds), allowed.product, allowed.step),
    )
    launch = kernel.bind(*arguments, grid=(16 * engine.device.units,), block=(256,), stream=meter.stream)
    engine.run(launch, meter.stream, 0)
    return bounds


def _host_bounds(meter: Meter, problem: Problem, inputs: tuple[int, ...], fused: bool) -> list[Buffer]:
    arrays = [
        spec.view(download(meter, pointer, spec.size, numpy_dtype(spec.dtype)))
        for spec, pointer in zip(problem.inputs, inputs, strict=True)
    ]
    bounds = reference_bounds(problem, arrays, tolerance(problem, fused=fused))
    return upload_bounds(
        meter, Bounds(*map(problem.output.flatten, (bounds.expected, bounds.low, bounds.high)))
    )


def kernel_bench(meter: Meter, problem: KernelProblem) -> Bench:
    slots = {}
    for name, array in problem.arrays.items():
        slots[name] = slot = Slot(meter, name, array.nbytes, is_written=name in problem.checked)
        if name not in problem.poisoned:
            slot.pristine = upload(meter, flat(array))
        elif problem.expected and array.dtype.kind in "iu":
            # Any integer could be a right answer, except the complement of the right one.
            slot.pristine = upload(meter, ~problem.bounds(name, problem.expected[name]).expected)
    in_place = [slots[name] for name in problem.writable if name not in problem.poisoned]
    bench = Bench(meter, list(slots.values()), [], in_place)
    if problem.expected:
        expect_arrays(bench, problem, dict(problem.expected))
    return bench


def expect_arrays(bench: Bench, problem: KernelProblem, expected: dict[str, np.ndarray]) -> None:
    slots, expectations = {slot.name: slot for slot in bench.slots}, []
    for name, values in expected.items():
        bounds = problem.bounds(name, values)
        expectations.append(Expectation(slots[name], bounds.low.dtype, upload_bounds(bench.meter, bounds)))
    bench.expect(expectations)


def current_outputs(bench: Bench, problem: KernelProblem) -> dict[str, np.ndarray]:
    slots, arrays = {slot.name: slot for slot in bench.slots}, problem.arrays
    return {
        name: download(
            bench.meter, slots[name].buffer.pointer, arrays[name].size, arrays[name].dtype
        ).reshape(arrays[name].shape, order=memory_order(arrays[name]))
        for name in problem.checked
    }
