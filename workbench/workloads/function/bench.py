"""A function's bench, which also checks what the function returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from workbench.engines.base import Meter
from workbench.workloads.bench import Slot, Wrong
from workbench.workloads.function.problem import FunctionProblem
from workbench.workloads.user.bench import UserBench
from workbench.workloads.user.calls.returned import RESULT, dtype_of, fields_of, parts_of, store, values_of
from workbench.workloads.user.elements import kind_of, limits_of
from workbench.workloads.user.layout import Layout
from workbench.workloads.user.libraries import is_array
from workbench.workloads.user.makers import required_names


@dataclass
class _Returns:
    """What the benches of all the configs know of returned results."""

    reference: Mapping[str, np.ndarray] | None = None  # the reference config's
    in_place: Sequence[str] = ()  # the arguments that the latest call changed, in place of returning anything
    # The latest bench for them, with the results and dtypes that it compares.
    bench: UserBench | None = None
    expected: Mapping[str, np.ndarray] | None = None
    dtypes: dict[str, np.dtype] = field(default_factory=dict)


class FunctionBench(UserBench):
    """Returned results are copied to a second bench, where they are checked as a kernel's outputs are."""

    _problem: FunctionProblem

    def __init__(self, meter: Meter, problem: FunctionProblem) -> None:
        super().__init__(meter, problem)
        self._returns = _Returns()
        self._returned: Any = None
        self._results: dict[str, Any] = {}

    def restore(self) -> None:
        self._returned, self._results = None, {}
        super().restore()

    def receive(self, returned: Any) -> None:
        self._returned, self._results = returned, self._problem.name_results(returned)
        self._store_in_arguments(self._results)

    def expect_current_outputs(self) -> None:
        if not self._results and not self._problem.poisoned and not self._changed():
            raise Wrong(
                "It returned no array or number, and wrote none of its arguments: there is nothing to check."
            )
        returned = {name: value for name, value in self._results.items() if name not in self._problem.arrays}
        self._returns.reference = {name: np.array(values_of(name, value)) for name, value in returned.items()}
        super().expect_current_outputs()

    def check(self, workspace: Slot | None = None, *, is_fused: bool = True) -> float:
        try:
            for slot in self.slots:  # an overrun must be reported whatever else is wrong
                slot.check_guards()
            return max(self._check_returned(), super().check(workspace, is_fused=is_fused))
        finally:  # the next call must be able to use their memory
            self._returned, self._results = None, {}

    def unchecked_writes(self) -> list[str]:
        return [name for name in super().unchecked_writes() if name not in self._returns.in_place]

    def _check_returned(self) -> float:
        returns = self._returns
        if not (expected := self._problem.expected_returns or returns.reference):
            return 0.0
        results = self._matched(expected)
        dtypes = {
            name: self._compared_dtype(name, results[name], values) for name, values in expected.items()
        }
        if returns.bench is None or returns.expected is not expected or returns.dtypes != dtypes:
            returns.bench = None  # frees its memory first
            returns.bench, returns.expected, returns.dtypes = (
                self._bench_for(expected, dtypes),
                expected,
                dtypes,
            )
        for slot, (name, values) in zip(returns.bench.slots, expected.items(), strict=True):
            if (shape := tuple(np.shape(results[name]))) != values.shape and not values.size == 1 == np.prod(
                shape
            ):
                raise Wrong(f"{name} has the shape {shape}, and should have {values.shape}.")
            store(self.meter, slot, _layout(values, dtypes[name]), results[name])
        return returns.bench.check()

    def _matched(self, expected: Mapping[str, np.ndarray]) -> Mapping[str, Any]:
        """The results under the expected names. A function that returns nothing may have written them."""
        results = {name: value for name, value in self._results.items() if name not in self._problem.arrays}
        self._returns.in_place = [] if self._results else self._changed()
        results |= {name: self._current(name) for name in self._returns.in_place}
        if expected.keys() <= results.keys():
            return results
        is_unnamed = not isinstance(self._returned, Mapping) or all(
            name.startswith(RESULT) for name in expected
        )
        if len(results) == len(expected) and is_unnamed:
            return dict(zip(expected, results.values(), strict=True))
        did = (
            f"returned {list(results)}"
            if self._results
            else f"returned no array or number, and changed {list(results)}"
        )
        raise Wrong(f"It {did}, where {list(expected)} was expected.")

    def _changed(self) -> list[str]:
        return [slot.name for slot in self.in_place if slot.has_changed()]

    def _compared_dtype(self, name: str, result: Any, expected: np.ndarray) -> np.dtype:
        """It sets the default tolerance, so a config cannot loosen that by returning a narrower type."""
        own, wanted = dtype_of(name, result), expected.dtype
        kinds = {kind_of(own), kind_of(wanted)}
        if kinds in ({"float"}, {"complex"}):
            given = [
                layout.dtype for layout in self._problem.layouts.values() if kind_of(layout.dtype) in kinds
            ]
            coarsest = max(given or [own], key=_epsilon)
            # A Python number is a float64, whatever it was computed in.
            is_typed = is_array(result) or isinstance(result, np.generic)
            return max(wanted, min(own, coarsest, key=_epsilon) if is_typed else coarsest, key=_epsilon)
        if own == wanted or not kinds <= {"integer", "float", "complex"}:
            return wanted
        return np.result_type(*(np.float32 if each.kind == "V" else each for each in (own, wanted)))

    def _bench_for(self, expected: Mapping[str, np.ndarray], dtypes: Mapping[str, np.dtype]) -> UserBench:
        names = tuple(expected)
        problem = replace(
            self._problem,
            arguments=expected,
            layouts={name: _layout(values, dtypes[name]) for name, values in expected.items()},
            checked=names,
            poisoned=names,
            writable=names,
            expected=expected,
            verify=None,
            makers=None,
        )
        return UserBench(self.meter, problem)

    def _values(self) -> dict[str, Callable[[], Any]]:
        """`verify` may call the results by their names, or by any that are not otherwise taken."""
        assert self._problem.verify
        known = super()._values()
        named = {**fields_of(self._returned), **self._results}
        results = {RESULT: self._returned} | {n: v for n, v in named.items() if n not in known}
        free = [
            name for name in required_names(self._problem.verify.load()) if name not in {*known, *results}
        ]
        parts = [self._returned] if len(free) == 1 else list(parts_of(self._returned))
        if free and (len(parts) != len(free) or self._returned is None):
            raise Wrong(
                f"verify names {free}, which are no arguments or knobs. It returned {list(self._results)}."
            )
        results |= dict(zip(free, parts, strict=False))
        return {name: partial(results.get, name) for name in results} | known


def _layout(values: np.ndarray, dtype: np.dtype) -> Layout:
    return Layout.dense(np.broadcast_to(np.zeros((), dtype), values.shape))


def _epsilon(dtype: np.dtype) -> float:
    return float(limits_of(dtype).eps)
