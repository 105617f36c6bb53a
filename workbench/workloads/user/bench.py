"""The bench of a user's kernel: its own arrays, and what it must make of them."""

import numpy as np

from workbench.engines.base import Meter
from workbench.workloads.bench import (
    AnyExpectation,
    Bench,
    Expectation,
    Slot,
    download,
    upload,
    upload_bounds,
)
from workbench.workloads.user.elements import as_numbers, field_of, fields, kind_of, meter_compares
from workbench.workloads.user.host_check import HostExpectation
from workbench.workloads.user.layout import flat, order_of
from workbench.workloads.user.problem import UserProblem


class UserBench(Bench):
    def __init__(self, meter: Meter, problem: UserProblem) -> None:
        slots = {}
        for name, array in problem.arrays.items():
            slots[name] = slot = Slot(meter, name, array.nbytes, is_written=name in problem.checked)
            if name not in problem.poisoned:
                slot.pristine = upload(meter, flat(array))
            elif problem.expected and (array.dtype.kind in "iu" or not meter_compares(array.dtype)):
                # Any bits could be a right answer, except the complement of the right one.
                slot.pristine = upload(meter, ~_stored(problem.expected[name], array).view(np.uint8))
        in_place = [slots[name] for name in problem.writable if name not in problem.poisoned]
        read_only = [slot for name, slot in slots.items() if name not in problem.writable]
        super().__init__(meter, list(slots.values()), [], read_only=read_only, in_place=in_place)
        self._problem, self._slots = problem, slots
        if problem.expected:
            self.expect([self._expectation(*each) for each in problem.expected.items()])

    def expect_current_outputs(self) -> None:
        self.expect([self._expectation(name, self._current(name)) for name in self._problem.checked])

    def _expectation(self, name: str, expected: np.ndarray) -> AnyExpectation:
        problem, slot = self._problem, self._slots[name]
        dtype, bounds = problem.arrays[name].dtype, problem.bounds(name, expected)
        if meter_compares(dtype):
            return Expectation(slot, bounds[()].low.dtype, upload_bounds(self.meter, bounds[()]))
        return HostExpectation(slot, dtype, bounds, name in problem.poisoned)

    def _current(self, name: str) -> np.ndarray:
        array = self._problem.arrays[name]
        values = download(self.meter, self._slots[name].buffer.pointer, array.size, array.dtype)
        return values.reshape(array.shape, order=order_of(array))


def _stored(values: np.ndarray, argument: np.ndarray) -> np.ndarray:
    """Flat, as they would lie in the argument."""
    stored, in_order = np.zeros(argument.size, argument.dtype), values.ravel(order=order_of(argument))
    for path, dtype in fields(argument.dtype):
        part = field_of(in_order, path)
        is_real = kind_of(dtype) in ("integer", "float")  # ml_dtypes cannot cast between all of its types
        field_of(stored, path)[...] = (as_numbers(part, dtype) if is_real else part).astype(dtype)
    return stored
