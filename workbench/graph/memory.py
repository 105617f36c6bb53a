"""Places a graph's intermediates in one workspace, and reuses the memory of those no longer needed."""

from collections import defaultdict
from collections.abc import Sequence

from workbench.core.units import round_up
from workbench.graph.buffers import BufferId, as_part
from workbench.graph.fusion import Stage

ALIGNMENT = 256


def place_intermediates(stages: Sequence[Stage]) -> tuple[dict[BufferId, int], int]:
    """Each intermediate's offset, and the bytes that they need in all."""
    last_use: dict[BufferId, int] = {}
    sizes: dict[BufferId, int] = defaultdict(int)
    for index, stage in enumerate(stages):  # the parts of a concat are written by several stages
        last_use |= {as_part(buffer).buffer: index for buffer in (*stage.inputs, *stage.outputs)}
        for (buffer, start), spec in zip(map(as_part, stage.outputs), stage.problem.outputs, strict=True):
            sizes[buffer] = max(sizes[buffer], round_up(start + spec.span_bytes, ALIGNMENT))
    offsets: dict[BufferId, int] = {}
    live: dict[BufferId, range] = {}
    for index, stage in enumerate(stages):
        for buffer, _ in map(as_part, stage.outputs):
            if isinstance(buffer, int) and buffer not in offsets:
                start = 0
                for taken in sorted(live.values(), key=lambda span: span.start):
                    if start + sizes[buffer] > taken.start:
                        start = taken.stop
                offsets[buffer], live[buffer] = start, range(start, start + sizes[buffer])
        live = {buffer: span for buffer, span in live.items() if last_use[buffer] > index}
    return offsets, max((start + sizes[buffer] for buffer, start in offsets.items()), default=0)
