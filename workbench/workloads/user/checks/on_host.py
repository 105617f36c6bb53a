"""Compares an array on the host, where any dtype can be compared and a failure can be described in full."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from workbench.engines.base import POISON, Buffer, Meter
from workbench.graph.reference import Bounds
from workbench.workloads.bench import Slot, Wrong, describe_wrong, download
from workbench.workloads.user.elements import FieldPath, as_numbers, field_of, fields
from workbench.workloads.user.layout import Layout


@dataclass(frozen=True)
class HostExpectation:
    """Each field is compared by itself, so a struct's padding never is."""

    slot: Slot
    layout: Layout
    field_bounds: Mapping[FieldPath, Bounds]
    is_poisoned: bool
    bounds: Sequence[Buffer] = ()  # none of them are in the engine's memory

    def check(self, meter: Meter) -> float:
        found = self._download(meter, self.slot.buffer)
        errors = (self._check_field(meter, found, *field) for field in fields(self.layout.dtype))
        return max(errors, default=0.0)

    def _check_field(self, meter: Meter, found: np.ndarray, path: FieldPath, dtype: np.dtype) -> float:
        bounds = self.field_bounds[path]
        actual = as_numbers(field_of(found, path), dtype).reshape(-1)
        expected, low, high = (as_numbers(b, b.dtype) for b in (bounds.expected, bounds.low, bounds.high))
        with np.errstate(all="ignore"):
            passes = (low <= actual) & (actual <= high)
            if not passes.all():
                is_unchanged = self._is_as_it_began(meter, found, path, actual.size)
                # Without `expect`, a NaN that is wanted may be the poison that the first config left.
                passes |= np.isnan(expected) & np.isnan(actual) & ~(is_unchanged & self.is_poisoned)
            errors = np.abs(np.subtract(actual, expected, dtype=np.result_type(actual, np.float32)))
        largest = float(errors.max(initial=0, where=np.isfinite(errors)))
        if passes.all():
            return largest
        first, items = int(np.argmin(passes)), actual.size // len(found)
        failed = np.flatnonzero(~passes.reshape(len(found), -1).all(axis=1))
        offset, within = divmod(first, items)
        place = f"{offset} (item {within} of the field)" if items > 1 else str(offset)
        is_unwritten = is_unchanged & self.is_poisoned
        sentences = [
            describe_wrong(
                ".".join([self.slot.name, *path]),
                len(failed),
                len(found),
                f"{place}, which is {self._element(offset)}" if len(self.layout.shape) > 1 else place,
                None if is_unwritten[first] else actual[first],
                [bound[first] for bound in (expected, low, high)],
            )
        ]
        if len(failed) > 1:
            sentences.append(f"They lie within {self._region(failed)}.")
        if not self.is_poisoned and is_unchanged[~passes].all():
            sentences.append("The kernel left them as they were.")
        if (measurable := np.flatnonzero(~passes & ~is_unwritten & np.isfinite(errors))).size:
            worst = measurable[np.argmax(errors[measurable])]
            allowed = abs(
                float((high if actual[worst] > expected[worst] else low)[worst]) - float(expected[worst])
            )
            which = (
                f"The worst, {self._element(worst // items)}, is {actual[worst]!s} for {expected[worst]!s}:"
            )
            is_only = np.count_nonzero(~passes) == 1
            sentences.append(
                f"{'It is' if is_only else which} off by {errors[worst]:.3g}, where {allowed:.3g} is allowed."
            )
        raise Wrong(" ".join(sentences), max_error=largest if measurable.size else None)

    def _element(self, offset: int) -> str:
        index = np.unravel_index(offset, self.layout.shape, self.layout.listing_order)
        return f"{self.slot.name}[{', '.join(map(str, index or (0,)))}]"

    def _region(self, offsets: np.ndarray) -> str:
        indices = np.unravel_index(offsets, self.layout.shape, self.layout.listing_order)
        ends = [(axis.min(), axis.max()) for axis in indices]
        return f"{self.slot.name}[{', '.join(str(a) if a == b else f'{a}:{b + 1}' for a, b in ends)}]"

    def _is_as_it_began(self, meter: Meter, found: np.ndarray, path: FieldPath, count: int) -> np.ndarray:
        """For each of the field's `count` numbers."""
        if self.slot.pristine:
            start = self._download(meter, self.slot.pristine)
        else:
            start = np.full(found.nbytes, POISON, np.uint8).view(found.dtype)
        now, then = (np.ascontiguousarray(field_of(a, path)).view(np.uint8) for a in (found, start))
        return (now == then).reshape(count, -1).all(axis=1)

    def _download(self, meter: Meter, buffer: Buffer) -> np.ndarray:
        return self.layout.listed(self.layout.view(download(meter, buffer.pointer, buffer.nbytes, np.uint8)))
