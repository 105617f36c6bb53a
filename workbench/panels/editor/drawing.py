"""The graph on the canvas, with its past and its future. It has no widgets."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from workbench.core.errors import Error
from workbench.graph.graph import Graph
from workbench.panels.editor.draft import OUTPUT, SPLIT, Built, Draft, Operand
from workbench.panels.editor.layout import GAP, Place, arrange, free_place, node_width
from workbench.tensors.dims import at_maximum

_MOST_UNDONE = 200


@dataclass(frozen=True)
class Version:
    draft: Draft
    built: Built
    places: Mapping[int, Place]
    preset: str | None = None  # that made it, until it is edited
    settings: Mapping[str, Any] = field(default_factory=dict)

    @staticmethod
    def of(graph: Graph, **origin: Any) -> "Version":
        """Until it is edited, its graph is this very object."""
        draft = Draft.of(graph)
        return Version(draft, replace(draft.build(), graph=graph), arrange(draft), **origin)

    @property
    def is_complete(self) -> bool:
        return bool(self.built.graph.outputs) and not self.built.errors


class Drawing:
    def __init__(self, first: Version) -> None:
        self.now = first
        self.past: deque[Version] = deque(maxlen=_MOST_UNDONE)
        self.future: list[Version] = []

    def graph(self) -> Graph:
        draft, built = self.now.draft, self.now.built
        for id, message in built.errors.items():
            raise Error(f"At the node {draft.nodes[id].name!r}: {message}")
        if not built.graph.outputs:
            raise Error(f"The graph has no {OUTPUT}. Add one from the palette, and connect the result to it.")
        return built.graph

    def become(self, version: Version) -> None:
        """The same drawing again, as at the second click on Load, is no step to undo."""
        if replace(version, built=self.now.built) != self.now:
            self.past.append(self.now)
            self.now, self.future = version, []

    def undo(self) -> None:
        if self.past:
            self.future.append(self.now)
            self.now = self.past.pop()

    def redo(self) -> None:
        if self.future:
            self.past.append(self.now)
            self.now = self.future.pop()

    def add(self, op: str, after: int | None = None, place: Place | None = None) -> int:
        if op == SPLIT:
            return self._add_halves(after, place)
        id, draft = self.now.draft.next_id, self.now.draft.add(op, after)
        self._edit(draft, {id: place or free_place(draft, self.now.places, id)})
        return id

    def delete(self, id: int) -> None:
        self._edit(self.now.draft.delete(id))

    def connect(self, id: int, position: int, operand: Operand) -> None:
        self._edit(self.now.draft.connect(id, position, operand))

    def rewire(self, id: int, position: int, to: int, to_position: int) -> None:
        """Moves a wire's end from one operand to another."""
        draft = self.now.draft
        source = draft.nodes[id].operands[position]
        self._edit(draft.connect(id, position, None).connect(to, to_position, source))

    def rename(self, id: int, name: str) -> None:
        self._edit(self.now.draft.rename(id, name))

    def set(self, id: int, attribute: str, text: str) -> None:
        self._edit(self.now.draft.set(id, attribute, text))

    def name_graph(self, name: str) -> None:
        self._edit(replace(self.now.draft, name=name))

    def move(self, id: int, place: Place, goes_on: bool = False) -> None:
        """A move that `goes_on` from the last, as under a held key, is undone with it."""
        places = {**self.now.places, id: (place[0], place[1])}
        if goes_on and self.past and self.past[-1].draft is self.now.draft:
            self.now = self.past.pop()
        self._place(places)

    def arrange(self) -> None:
        self._place(arrange(self.now.draft))

    def _add_halves(self, after: int | None, place: Place | None) -> int:
        spec = None if after is None else self.now.built.specs.get(after)
        middle = str(max(at_maximum(spec.shape[-1]) // 2, 1) if spec and spec.shape else 1)
        draft, places, first = self.now.draft, dict(self.now.places), self.now.draft.next_id
        for id, end in enumerate(("stop", "start"), first):
            draft = draft.add("slice", after).set(id, "axis", "-1").set(id, end, middle)
            beside = place and (place[0] + (id - first) * (node_width(draft.nodes[id]) + GAP), place[1])
            places[id] = beside or free_place(draft, places, id)
        self._edit(draft, places)
        return first

    def _place(self, places: Mapping[int, Place]) -> None:
        self.become(replace(self.now, places=places))

    def _edit(self, draft: Draft, added: Mapping[int, Place] | None = None) -> None:
        if draft != self.now.draft:
            places = {**self.now.places, **(added or {})}
            self.become(Version(draft, draft.build(), {id: places[id] for id in draft.nodes}))
