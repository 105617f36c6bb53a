"""Where a graph's values lie: in which buffer, and how far into it."""

from dataclasses import dataclass
from typing import NamedTuple

from workbench.tensors.specs import TensorSpec

# Every pointer that a solver is given is this many bytes, or a multiple, from the start of a buffer.
POINTER_ALIGNMENT = 16


class Part(NamedTuple):
    """A buffer from `start` bytes on."""

    buffer: str | int
    start: int


# The name of a graph's input or output, the number of an intermediate, or a part of either.
BufferId = str | int | Part


def as_part(buffer: BufferId) -> Part:
    return buffer if isinstance(buffer, Part) else Part(buffer, 0)


@dataclass(frozen=True)
class Stored:
    buffer: BufferId
    spec: TensorSpec

    def viewed_as(self, spec: TensorSpec) -> "Stored":
        """Moves all of the view's offset that it can to the pointer, so that equal work has equal keys."""
        vectors, rest = divmod(spec.offset, POINTER_ALIGNMENT // spec.itemsize)
        if not vectors:
            return Stored(self.buffer, spec)
        whole, start = as_part(self.buffer)
        return Stored(Part(whole, start + vectors * POINTER_ALIGNMENT), spec.with_strides(spec.strides, rest))
