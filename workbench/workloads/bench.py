"""A workload's buffers in the measuring process: guarded, restored before each check, and compared."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from workbench.core.errors import Error
from workbench.engines.base import POISON, Buffer, Meter
from workbench.graph.reference import Bounds
from workbench.solvers.implementation import InvokeParams
from workbench.space.knobs import Config

GUARD_BYTES = 64 << 10
# Round a buffer that is written. It is an ordinary number, because arithmetic in place leaves a NaN as it is.
_WRITTEN_GUARD = 0x3D


class Wrong(Exception):
    """The message says what the candidate got wrong."""

    def __init__(self, message: str, max_error: float | None = None) -> None:
        super().__init__(message)
        self.max_error = max_error


class Overrun(Wrong):
    """It wrote outside a buffer, so nothing else in this process can be trusted."""


class Raised(Exception):
    """The user's function raised an exception, which need not have harmed the process."""


class Slot:
    """A buffer between guard bands. Those of an input are NaN, so reading past it spoils the result."""

    def __init__(self, meter: Meter, name: str, nbytes: int, *, is_written: bool, start: int = 0) -> None:
        """`start` is the offset in bytes of the address that a kernel is given."""
        self.name, self._meter, self.is_written = name, meter, is_written
        self.guard = _WRITTEN_GUARD if is_written else POISON
        self._whole = meter.engine.allocate(nbytes + 2 * GUARD_BYTES)
        self.buffer = Buffer(self._whole.pointer + GUARD_BYTES, nbytes)
        self.pointer = self.buffer.pointer + start
        self.pristine: Buffer | None = None  # None: the buffer starts as poison
        self._bands = {"before the start": self._whole.pointer, "past the end": self.buffer.pointer + nbytes}
        for pointer in self._bands.values():
            meter.fill(pointer, self.guard, GUARD_BYTES)

    def restore(self) -> None:
        if self.pristine:
            self._meter.copy(self.buffer.pointer, self.pristine.pointer, self.buffer.nbytes)
        else:
            self._meter.fill(self.buffer.pointer, POISON, self.buffer.nbytes)

    def has_changed(self) -> bool:
        if self.pristine is None:
            return False
        return self._meter.compare(self.buffer.pointer, [self.pristine] * 3, np.dtype(np.uint8)).outside > 0

    def check_guards(self) -> None:
        for where, pointer in self._bands.items():
            if count := np.count_nonzero(download(self._meter, pointer, GUARD_BYTES, np.uint8) != self.guard):
                raise Overrun(f"It wrote {count} bytes {where} of {self.name}.")


class AnyExpectation(Protocol):
    @property
    def bounds(self) -> Sequence[Buffer]: ...

    def check(self, meter: Meter) -> float:
        """The largest error of a correct result. Any other raises Wrong."""


@dataclass(frozen=True)
class Expectation:
    slot: Slot
    dtype: np.dtype
    bounds: Sequence[Buffer]  # expected, low, high

    def check(self, meter: Meter) -> float:
        slot, dtype = self.slot, self.dtype
        verdict = meter.compare(slot.buffer.pointer, self.bounds, dtype)
        if not verdict.outside:
            return verdict.largest_error
        found, *bounds = (
            download(meter, buffer.pointer + verdict.first * dtype.itemsize, 1, dtype)
            for buffer in (slot.buffer, *self.bounds)
        )
        value = None if slot.pristine is None and (found.view(np.uint8) == POISON).all() else found[0]
        counts = verdict.outside, slot.buffer.nbytes // dtype.itemsize
        message = describe_wrong(slot.name, *counts, str(verdict.first), value, [b[0] for b in bounds])
        if not verdict.largest_error:  # only NaNs and infinities are wrong
            raise Wrong(message)
        raise Wrong(f"{message} The largest error is {verdict.largest_error:.3g}.", verdict.largest_error)


class Bench:
    """`inputs` and `outputs` are in the order that an invoker takes them."""

    def __init__(
        self,
        meter: Meter,
        inputs: list[Slot],
        outputs: list[Slot],
        *,
        read_only: Sequence[Slot],
        in_place: Sequence[Slot] = (),
    ) -> None:
        self.meter, self.inputs, self.outputs = meter, inputs, outputs
        self.read_only = read_only  # a graph's inputs, and a kernel's const arrays
        self.in_place = in_place  # the slots that a kernel may both read and write
        self.expectations: Sequence[AnyExpectation] = []
        self._checksums: list[tuple[Buffer, int]] = []

    @property
    def slots(self) -> list[Slot]:
        return self.inputs + self.outputs

    @property
    def params(self) -> InvokeParams:
        inputs, outputs = (tuple(s.pointer for s in slots) for slots in (self.inputs, self.outputs))
        return InvokeParams(inputs, outputs, 0, self.meter.stream)

    def for_config(self, config: Config) -> "Bench":
        """The bench on which this config runs and is checked. A baseline's config is empty."""
        return self

    def expect(self, expectations: Sequence[AnyExpectation]) -> None:
        self.expectations = expectations
        own = [slot.pristine for slot in self.slots if slot.pristine] + [
            b for e in expectations for b in e.bounds
        ]
        self._checksums = []
        self.watch(own)

    def watch(self, buffers: Sequence[Buffer]) -> None:
        """Adds to the buffers that `is_intact` checks."""
        self._checksums += [(buffer, self.meter.checksum(buffer)) for buffer in buffers]

    def is_intact(self) -> bool:
        """False if a wild write, too far out for the guards, has hit the inputs' originals or the bounds."""
        return all(self.meter.checksum(buffer) == checksum for buffer, checksum in self._checksums)

    def is_unharmed(self) -> bool:
        """Whether it is intact, and so is every guard band."""
        try:
            for slot in self.slots:
                slot.check_guards()
        except Overrun:
            return False
        return self.is_intact()

    def restore(self) -> None:
        for slot in self.slots:
            slot.restore()

    def receive(self, returned: Any) -> None:
        """Takes what a user's function returned, for the next check."""

    def expect_current_outputs(self) -> None:
        """Makes what the reference config has just written the expected result."""
        raise Error("This workload is checked against its own reference, so it takes no reference_config.")

    def stress(self, check: Callable[[], Any]) -> None:
        """Calls `check` once for each further set of inputs, with `restore` and the bounds switched to it."""

    def expectations_for(self, *, is_fused: bool) -> Sequence[AnyExpectation]:
        return self.expectations

    def check(self, workspace: Slot | None = None, *, is_fused: bool = True) -> float:
        """The largest error of a correct result. Any other raises Wrong."""
        for slot in [*self.slots, *filter(None, [workspace])]:
            slot.check_guards()
        errors = [expectation.check(self.meter) for expectation in self.expectations_for(is_fused=is_fused)]
        for slot in self.read_only:
            if slot.has_changed():
                raise Wrong(f"It overwrote {slot.name}, which it may only read.")
        return max(errors, default=0.0)

    def unchecked_writes(self) -> list[str]:
        """The arrays that have been written, and that nothing is expected of."""
        return [slot.name for slot in self.in_place if not slot.is_written and slot.has_changed()]


def describe_wrong(name: str, count: int, total: int, offset: str, found: Any, bounds: Sequence[Any]) -> str:
    """`found` is None for an element that was never written."""
    expected, low, high = bounds
    return (
        f"{count} of {total} elements of {name} are wrong. "
        f"The first, at offset {offset}, {'was never written' if found is None else f'is {found!s}'}; "
        f"expected {expected!s} (from {low!s} to {high!s})."
    )


def upload(meter: Meter, values: np.ndarray) -> Buffer:
    buffer = meter.engine.allocate(values.nbytes)
    meter.engine.upload(buffer.pointer, values)
    return buffer


def upload_bounds(meter: Meter, bounds: Bounds) -> list[Buffer]:
    return [upload(meter, part) for part in (bounds.expected, bounds.low, bounds.high)]


def download(meter: Meter, pointer: int, count: int, dtype: np.typing.DTypeLike) -> np.ndarray:
    values = np.empty(count, dtype)
    meter.engine.download(values, pointer)
    return values
