"""The gaps between a view's elements, in a trial: NaN in an input, and not to be written in an output."""

from dataclasses import dataclass

import numpy as np

from workbench.engines.base import POISON, Buffer, Meter
from workbench.tensors.dtypes import numpy_dtype
from workbench.tensors.specs import TensorSpec
from workbench.workloads.bench import Expectation, Slot, Wrong, download, upload

# Fills the gaps of an output and of its bounds, so one comparison checks both the elements and the gaps.
GAP = 0x3D


def poison_gaps(meter: Meter, spec: TensorSpec, buffer: Buffer) -> None:
    if spec.is_view:
        values = spec.view(download(meter, buffer.pointer, spec.span, numpy_dtype(spec.dtype)))
        meter.engine.upload(buffer.pointer, spec.flatten(values, POISON))


def output_slot(meter: Meter, name: str, spec: TensorSpec) -> Slot:
    slot = Slot(meter, name, spec.span_bytes, is_written=True)
    if spec.is_view:
        poison = np.full(spec.itemsize, POISON, np.uint8).view(numpy_dtype(spec.dtype))
        slot.pristine = upload(meter, spec.flatten(poison.reshape(()), GAP))
    return slot


def allocate_bounds(meter: Meter, spec: TensorSpec) -> list[Buffer]:
    """Expected, low and high, for a reference kernel to write with the output's own strides."""
    bounds = [meter.engine.allocate(spec.span_bytes) for _ in range(3)]
    for buffer in bounds if spec.is_view else ():
        meter.fill(buffer.pointer, GAP, buffer.nbytes)
    return bounds


@dataclass(frozen=True)
class OutputExpectation(Expectation):
    spec: TensorSpec

    def check(self, meter: Meter) -> float:
        try:
            return super().check(meter)
        except Wrong:
            if self.spec.is_view:
                self._check_gaps(meter)
            raise

    def _check_gaps(self, meter: Meter) -> None:
        bits = np.dtype(f"u{self.spec.itemsize}")
        found = download(meter, self.slot.buffer.pointer, self.spec.span, bits)
        if count := np.count_nonzero(found != self.spec.flatten(self.spec.view(found), GAP)):
            raise Wrong(f"It wrote {count} elements in the gaps of {self.slot.name}, which is a view.")
