"""The bench of a user's kernel or function: its own arrays, and what it must make of them."""

import copy
import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from workbench.core.errors import Error, LimitError
from workbench.engines.base import POISON, Meter
from workbench.space.knobs import Config
from workbench.workloads.bench import AnyExpectation, Bench, Slot, Wrong, download, upload
from workbench.workloads.user.calls.returned import named_results, parts_of, store
from workbench.workloads.user.checks.gaps import Gaps
from workbench.workloads.user.checks.on_device import DeviceExpectation, can_compare_on_device
from workbench.workloads.user.checks.on_host import HostExpectation
from workbench.workloads.user.checks.verify import run_verify
from workbench.workloads.user.elements import as_numbers, field_of, fields, kind_of, meter_compares
from workbench.workloads.user.layout import Layout
from workbench.workloads.user.libraries import as_given
from workbench.workloads.user.problem import UserProblem


@dataclass
class _Shared:
    """What the benches of all a problem's configs have in common."""

    problem: UserProblem
    reference: Mapping[str, np.ndarray] = field(default_factory=dict)  # the reference config's results
    latest: "UserBench | None" = None


class UserBench(Bench):
    """Each config gets a copy. It has buffers of its own only for the arrays that follow a knob."""

    def __init__(self, meter: Meter, problem: UserProblem) -> None:
        super().__init__(meter, [], [], read_only=[])
        self._shared, self._config = _Shared(problem), problem.first_config
        self._slots: dict[str, Slot] = {}
        self._gaps: dict[str, Gaps] = {}
        self._compared: dict[str, tuple[np.ndarray, AnyExpectation]] = {}  # with the expected values
        self._hold(problem)
        if problem.verify:  # imports are slow, and set-up has more time than a trial
            problem.verify.load()
            for library in {layout.library for layout in problem.layouts.values()}:
                importlib.import_module(library)

    def for_config(self, config: Config) -> "UserBench":
        shared = self._shared
        bench = copy.copy(shared.latest or self)
        bench._config = {**shared.problem.first_config, **config}
        try:
            problem = shared.problem.with_values(config)
        except Error as error:
            raise LimitError(str(error)) from None
        bench._hold(problem)
        shared.latest = bench
        return bench

    def receive(self, returned: Any) -> None:
        """A baseline's results stand for the kernel's outputs, or for those of them that it could mean."""
        problem, sizes = self._problem, [np.prod(np.shape(part)) for part in parts_of(returned)]
        outputs = [*(problem.expected or ())] or problem.poisoned or problem.checked
        fitting = [name for name in outputs if problem.layouts[name].size in sizes]
        results = named_results(returned, outputs, fitting)
        if strays := [name for name in results if name not in problem.writable]:
            raise Wrong(
                f"It returned {strays}, and the results are {list(outputs)}. Return them in that order, or "
                "in a dict."
            )
        self._store_in_arguments(results)

    def expect_current_outputs(self) -> None:
        problem = self._problem
        self._shared.reference = {
            name: problem.layouts[name].view(self._storage(name)) for name in problem.checked
        }
        self._hold(problem)

    def check(self, workspace: Slot | None = None, *, is_fused: bool = True) -> float:
        try:
            largest_error = super().check(workspace, is_fused=is_fused)
            if self._problem.verify:
                run_verify(self._problem.verify.load(), self._values())
        except Wrong as wrong:
            wrong.args = (" ".join([str(wrong), *self._problem.layout_notes()]),)
            raise
        return largest_error

    def is_intact(self) -> bool:
        return Bench.is_intact(self._shared.latest or self)

    def unchecked_writes(self) -> list[str]:
        return Bench.unchecked_writes(self._shared.latest or self)

    def _store_in_arguments(self, results: Mapping[str, Any]) -> None:
        for name in results.keys() & self._slots.keys():
            store(self.meter, self._slots[name], self._problem.layouts[name], results[name])

    def _hold(self, problem: UserProblem) -> None:
        """Takes on a config's arrays and expected results, and keeps the buffers that it already has."""
        held, self._problem = vars(self).get("_problem"), problem
        expected = problem.expected or self._shared.reference
        if held is problem and self._expected is expected:
            return
        self._expected: Mapping[str, np.ndarray] = expected
        kept = {
            name for name, array in problem.arrays.items() if held and _is_same(held, problem, name, array)
        }
        self._slots = {
            name: self._slots[name] if name in kept else self._slot(name) for name in problem.arrays
        }
        self.inputs = list(self._slots.values())
        self.read_only = [slot for name, slot in self._slots.items() if name not in problem.writable]
        self.in_place = [self._slots[name] for name in problem.writable if name not in problem.poisoned]
        self._gaps = {
            name: self._gaps[name] if name in kept else Gaps(self.meter, self._slots[name], layout)
            for name, layout in problem.layouts.items()
            if name in problem.writable and not layout.is_dense
        }
        known = {
            name: pair
            for name, pair in self._compared.items()
            if name in kept and pair[0] is expected.get(name)
        }
        self._compared = {
            name: known.get(name) or (values, self._expectation(name, values))
            for name, values in expected.items()
        }
        self.expect([*self._gaps.values(), *(expectation for _, expectation in self._compared.values())])

    def _slot(self, name: str) -> Slot:
        problem, layout = self._problem, self._problem.layouts[name]
        slot = Slot(self.meter, name, layout.nbytes, is_written=name in problem.checked, start=layout.start)
        if name not in problem.poisoned:
            slot.pristine = upload(self.meter, layout.stored(problem.arguments[name], slot.guard))
        elif _starts_as_complement(problem, name):
            assert problem.expected
            slot.pristine = upload(
                self.meter, layout.stored(_complement(problem.expected[name], layout), slot.guard)
            )
        elif not layout.is_dense:
            slot.pristine = upload(self.meter, layout.filled(POISON, slot.guard))
        return slot

    def _expectation(self, name: str, expected: np.ndarray) -> AnyExpectation:
        problem, slot, layout = self._problem, self._slots[name], self._problem.layouts[name]
        if expected.shape != layout.shape:
            raise LimitError(
                f"{name} has the shape {layout.shape} here, and {expected.shape} in the reference config, so "
                "the two cannot be compared. Give expect or verify."
            )

        def on_host() -> HostExpectation:
            return HostExpectation(slot, layout, problem.bounds(name, expected), name in problem.poisoned)

        return DeviceExpectation(self.meter, on_host) if can_compare_on_device(layout) else on_host()

    def _values(self) -> dict[str, Callable[[], Any]]:
        """Fetches each argument, constant and knob. Arrays are copies, so `verify` may change them."""
        problem = self._problem
        plain = {**problem.constants, **problem.scalars, **self._config}
        return {name: partial(copy.copy, value) for name, value in plain.items()} | {
            name: partial(self._current, name) for name in problem.arrays
        }

    def _current(self, name: str) -> Any:
        return as_given(self._storage(name), self._problem.layouts[name])

    def _storage(self, name: str) -> np.ndarray:
        buffer = self._slots[name].buffer
        return download(self.meter, buffer.pointer, buffer.nbytes, np.uint8)


def _is_same(held: UserProblem, problem: UserProblem, name: str, array: np.ndarray) -> bool:
    """Whether the array starts alike in both."""
    if held.arguments[name] is not array:
        return False
    return held.expected is problem.expected or not _starts_as_complement(problem, name)


def _starts_as_complement(problem: UserProblem, name: str) -> bool:
    """Where any bits could be a right answer, only the complement of the right one is surely wrong."""
    dtype = problem.layouts[name].dtype
    has_no_nan = dtype.kind in "iu" or not meter_compares(dtype)
    return name in problem.poisoned and name in (problem.expected or ()) and has_no_nan


def _complement(values: np.ndarray, layout: Layout) -> np.ndarray:
    stored, in_order = np.zeros(layout.size, layout.dtype), layout.listed(values)
    for path, dtype in fields(layout.dtype):
        part = field_of(in_order, path)
        is_real = kind_of(dtype) in ("integer", "float")  # ml_dtypes cannot cast between all of its types
        field_of(stored, path)[...] = (as_numbers(part, dtype) if is_real else part).astype(dtype)
    return layout.unlisted((~stored.view(np.uint8)).view(layout.dtype))
