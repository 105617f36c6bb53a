"""Where nodes go on the canvas, in pixels. Data flows downwards."""

from collections import defaultdict
from collections.abc import Mapping

from workbench.panels.editor.draft import Draft, Node, operation_of

Place = tuple[float, float]

NODE_HEIGHT = 54
_ROW, GAP = 84, 22
_LETTER, _PORT_LETTER = 8, 6.2
_WIDEST_COLUMN = 260
_LABEL = 100  # the room for a group's figures, to the left of its first node


def node_width(node: Node) -> int:
    ports = node.ports
    for_ports = len(ports) * (_PORT_LETTER * max(map(len, ports), default=0) + 4)
    shape = node.attributes.get("shape", "")
    least = 164 if ports else 70 + _PORT_LETTER * min(len(shape), 24)
    return round(max(least, 112, for_ports, _LETTER * len(node.op) + 24))


def arrange(draft: Draft) -> dict[int, Place]:
    """A chain runs straight down, and each input sits just above its first reader, to the side."""
    order, rows = draft.order(), dict[int, int]()
    for id in order:
        rows[id] = max((rows[source] + 1 for source in draft.nodes[id].sources), default=0)
    first_reader: dict[int, int] = {}
    for id in sorted(order, key=rows.__getitem__):
        for source in draft.nodes[id].sources:
            first_reader.setdefault(source, id)
    inputs = [id for id in first_reader if not draft.nodes[id].sources]
    rows |= {id: rows[first_reader[id]] - 1 for id in inputs}

    places: dict[int, Place] = {}
    filled_to: dict[int, float] = defaultdict(float)
    lefts: dict[int, float] = {}
    # Operations share a column width, so that no input beside a narrow one falls inside its outline.
    # One that is much wider than the rest sticks out to the right.
    widths = [node_width(node) for node in draft.nodes.values() if node.operands]
    column = max((width for width in widths if width <= _WIDEST_COLUMN), default=0)

    def place(id: int, beside: list[int]) -> None:
        node, filled = draft.nodes[id], filled_to[rows[id]]
        width = node_width(node)
        room = max(column, width) if node.operands else width
        filled += _LABEL if filled and node.operands and operation_of(node.op).computes else 0
        lefts[id] = max(filled, min((lefts[other] for other in beside), default=0))
        places[id] = (lefts[id] + (room - width) / 2, rows[id] * _ROW)
        filled_to[rows[id]] = lefts[id] + room + GAP

    for id in order:
        if id not in first_reader or draft.nodes[id].sources:
            place(id, [source for source in draft.nodes[id].sources if source in places])
    for id in inputs:
        place(id, [first_reader[id]])
    return places


def free_place(draft: Draft, places: Mapping[int, Place], id: int) -> Place:
    """For a new node: the first gap in the row below its operand, or else in the top row."""
    sources, width = draft.nodes[id].sources, node_width(draft.nodes[id])
    if sources:
        left, top = places[sources[0]][0], places[sources[0]][1] + _ROW
    else:
        left, top = (min((place[axis] for place in places.values()), default=0) for axis in (0, 1))
    for other, (x, y) in sorted(places.items(), key=lambda item: item[1][0]):
        right = x + node_width(draft.nodes[other]) + GAP
        if abs(y - top) < NODE_HEIGHT + 10 and left < right and x < left + width + GAP:
            left = right
    return left, top
