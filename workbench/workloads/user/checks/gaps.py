"""The bytes between a view's elements belong to some other array, so a kernel must not write them."""

import numpy as np

from workbench.engines.base import Meter
from workbench.workloads.bench import Slot, Wrong, upload
from workbench.workloads.user.layout import Layout


class Gaps:
    def __init__(self, meter: Meter, slot: Slot, layout: Layout) -> None:
        self._slot, self._layout = slot, layout
        # An element's bytes may be anything, and a gap's only what it was filled with.
        low, high = (upload(meter, layout.filled(byte, slot.guard)) for byte in (0x00, 0xFF))
        self.bounds = [low, low, high]

    def check(self, meter: Meter) -> float:
        verdict = meter.compare(self._slot.buffer.pointer, self.bounds, np.dtype(np.uint8))
        if verdict.outside:
            offset = (verdict.first - self._layout.start) // self._layout.dtype.itemsize
            raise Wrong(
                f"It wrote {verdict.outside} bytes in the gaps between the elements of {self._slot.name}. "
                f"The first is at {self._slot.name}[{offset}], as the kernel counts."
            )
        return 0.0
