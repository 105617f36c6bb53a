"""Compares on the host the arrays whose elements a meter does not know: structs, fp8 and the like."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from workbench.engines.base import POISON, Buffer, Meter
from workbench.graph.reference import Bounds
from workbench.workloads.bench import Slot, Wrong, describe_wrong, download
from workbench.workloads.user.elements import FieldPath, as_numbers, field_of, fields


@dataclass(frozen=True)
class HostExpectation:
    """Each field is compared by itself, so a struct's padding never is."""

    slot: Slot
    dtype: np.dtype
    field_bounds: Mapping[FieldPath, Bounds]
    is_poisoned: bool
    bounds: Sequence[Buffer] = ()  # none of them are in the engine's memory

    def check(self, meter: Meter) -> float:
        found = self._download(meter, self.slot.buffer)
        return max((self._check_field(meter, found, *field) for field in fields(self.dtype)), default=0.0)

    def _check_field(self, meter: Meter, found: np.ndarray, path: FieldPath, dtype: np.dtype) -> float:
        bounds = self.field_bounds[path]
        actual = as_numbers(field_of(found, path), dtype).reshape(-1)
        expected, low, high = (as_numbers(b, b.dtype) for b in (bounds.expected, bounds.low, bounds.high))
        with np.errstate(all="ignore"):
            passes = (low <= actual) & (actual <= high)
            if not passes.all():
                # Without `expect`, a NaN that is wanted may be the poison that the first config left.
                is_poison = (
                    False if self.slot.pristine else self._is_as_it_began(meter, found, path, actual.size)
                )
                passes |= np.isnan(expected) & np.isnan(actual) & ~np.asarray(is_poison)
            errors = np.abs(np.subtract(actual, expected, dtype=np.result_type(actual, np.float32)))
        if passes.all():
            return float(errors.max(initial=0, where=np.isfinite(errors)))
        first, rows = int(np.argmin(passes)), passes.reshape(len(found), -1)
        offset, within = divmod(first, rows.shape[1])
        is_unwritten = self.is_poisoned and self._is_as_it_began(meter, found, path, actual.size)[first]
        raise Wrong(
            describe_wrong(
                ".".join([self.slot.name, *path]),
                int(np.count_nonzero(~rows.all(axis=1))),
                len(found),
                f"{offset} (item {within} of the field)" if rows.shape[1] > 1 else str(offset),
                None if is_unwritten else actual[first],
                [bound[first] for bound in (expected, low, high)],
            )
        )

    def _is_as_it_began(self, meter: Meter, found: np.ndarray, path: FieldPath, count: int) -> np.ndarray:
        """For each of the field's `count` numbers."""
        if self.slot.pristine:
            start = self._download(meter, self.slot.pristine)
        else:
            start = np.full(found.nbytes, POISON, np.uint8).view(self.dtype)
        now, then = (np.ascontiguousarray(field_of(a, path)).view(np.uint8) for a in (found, start))
        return (now == then).reshape(count, -1).all(axis=1)

    def _download(self, meter: Meter, buffer: Buffer) -> np.ndarray:
        return download(meter, buffer.pointer, buffer.nbytes, np.uint8).view(self.dtype)
