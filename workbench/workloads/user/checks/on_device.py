"""Compares an array where it lies, and goes to the host only to describe a failure."""

from collections.abc import Callable, Sequence
from functools import cached_property

from workbench.engines.base import Buffer, Meter
from workbench.graph.reference import Bounds
from workbench.workloads.bench import Expectation, Slot, Wrong, upload
from workbench.workloads.user.checks.on_host import HostExpectation
from workbench.workloads.user.elements import meter_compares
from workbench.workloads.user.layout import Layout

# Describing more elements than this takes seconds, which would count against a trial's time limit.
_MOST_DESCRIBED = 1 << 24


def can_compare_on_device(layout: Layout) -> bool:
    is_on_a_grid = layout.element_strides is not None and layout.start % layout.dtype.itemsize == 0
    return meter_compares(layout.dtype) and is_on_a_grid


class DeviceExpectation:
    def __init__(self, meter: Meter, on_host: Callable[[], HostExpectation]) -> None:
        """`on_host` is called again at the first failure, so that its bounds take no memory until then."""
        self._make_on_host, made = on_host, on_host()
        self._layout, bounds = made.layout, made.field_bounds[()]
        self.bounds: Sequence[Buffer] = _upload(meter, bounds, made.slot, made.layout)
        self._expectation = Expectation(made.slot, bounds.low.dtype, self.bounds)

    def check(self, meter: Meter) -> float:
        try:
            return self._expectation.check(meter)
        except Wrong:
            if self._layout.size <= _MOST_DESCRIBED or not self._layout.is_dense:
                self._on_host.check(meter)
            raise

    @cached_property
    def _on_host(self) -> HostExpectation:
        return self._make_on_host()


def _upload(meter: Meter, bounds: Bounds, slot: Slot, layout: Layout) -> list[Buffer]:
    """Laid out as the array is. Their gaps equal its own, and so pass."""
    parts = (layout.unlisted(part.view(layout.dtype)) for part in (bounds.expected, bounds.low, bounds.high))
    return [upload(meter, layout.stored(part, slot.guard)) for part in parts]
