"""A graph with Dims as a Program: the problems of every range of sizes, and the sizes that a call sets."""

import itertools
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace

from workbench.core.errors import Error, LimitError
from workbench.graph.graph import Graph
from workbench.graph.varying.ranges import capacities
from workbench.tensors.dims import Sizes, dims_in, multiplier, resolved
from workbench.tensors.specs import parse_spec
from workbench.workloads.base import ProgramStep, Workload
from workbench.workloads.graph.padded import PaddedProgram
from workbench.workloads.graph.workload import GraphProgram
from workbench.workloads.ports import Port

Capacities = tuple[int, ...]  # one for each Dim


class VaryingProgram(GraphProgram):
    """Its steps are those of all its `ranges`, from the smallest sizes up. A call runs one range's."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.dims, self._ports_at_maximum = graph.dims, super().ports()
        self._ladders = capacities(self.dims.values())
        self._shapes = {name: node.shape for name, node in graph.inputs.items() if node.varying_shape}
        # Where a call's size can be read: an input's axis that is one Dim, or a multiple of one.
        self._sources = [
            (name, axis, dims[0], multiplier(size))
            for name, shape in self._shapes.items()
            for axis, size in enumerate(shape)
            if len(dims := dims_in(size)) == 1
        ]
        for name in self.dims.keys() - {dim.name for _, _, dim, _ in self._sources}:
            raise Error(
                f"No input has an axis of {name} alone, or of a multiple of it, so no call could set it."
            )
        self.ranges: dict[Capacities, PaddedProgram] = {}
        self._refusals: dict[Capacities, Error] = {}
        for tops in itertools.product(*self._ladders.values()):
            self._add_range(tops)
        self.intermediate_bytes = max(each.intermediate_bytes for each in self.ranges.values())
        self.steps = [step for each in self.ranges.values() for step in each.steps]

    @property
    def workloads(self) -> list[Workload]:
        """The largest first, since default knobs and explanations are those of the first."""
        return list(dict.fromkeys(s.workload for each in reversed(self.ranges.values()) for s in each.steps))

    def sizes_of(self, shapes: Mapping[str, Sequence[int]]) -> Sizes:
        """Reads each Dim from the shapes of a call's arrays, by name."""
        sizes: dict[str, int] = {}
        first_seen: dict[str, str] = {}
        for name, axis, dim, times in self._sources:
            if name not in shapes:
                raise Error(
                    f"The call lacks {name!r}. The plan's tensors are {list(self._ports_at_maximum)}."
                )
            shape = shapes[name]
            if len(shape) != len(self._shapes[name]) or shape[axis] % times:
                raise Error(f"{name!r} must have the shape {self._shapes[name]}, and has {tuple(shape)}.")
            if (size := shape[axis] // times) > dim.max:
                raise LimitError(f"{dim} is {size} in {name!r}, which is over its maximum of {dim.max}.")
            if sizes.setdefault(dim.name, size) != size:
                raise Error(
                    f"{dim} is {size} in {name!r}, and {sizes[dim.name]} in {first_seen[dim.name]!r}."
                )
            first_seen.setdefault(dim.name, name)
        return sizes

    @property
    def sizing_inputs(self) -> list[str]:
        """Those whose shapes `sizes_of` reads."""
        return list(self._shapes)

    def range_of(self, sizes: Sizes) -> Capacities:
        tops = tuple(ladder[bisect_left(ladder, sizes[name])] for name, ladder in self._ladders.items())
        if refusal := self._refusals.get(tops):
            empty = " and ".join(f"{name} is 0" for name, size in sizes.items() if not size)
            raise type(refusal)(f"In this call {empty}. {refusal}")
        return tops

    def describe(self, tops: Capacities) -> str:
        """As in `tokens 129 to 192`."""
        parts = []
        for (name, ladder), top in zip(self._ladders.items(), tops, strict=True):
            bottom = ladder[ladder.index(top) - 1] + 1 if top else 0
            parts.append(f"{name} {top}" if bottom == top else f"{name} {bottom} to {top}")
        return ", ".join(parts)

    def ports(self) -> dict[str, Port]:
        return self._ports_at_maximum

    def ports_at(self, sizes: Sizes) -> dict[str, Port]:
        ports = {name: replace(port, copied_to=None) for name, port in self._ports_at_maximum.items()}
        inputs = (
            (name, node, node.spec, node.attributes.get("strides"))
            for name, node in self._graph.inputs.items()
        )
        outputs = ((name, each.tensor, each.spec, each.strides) for name, each in self._graph.outputs.items())
        for name, tensor, most, strides in itertools.chain(inputs, outputs):
            if tensor.varying_shape:
                spec = parse_spec(
                    resolved(tensor.shape, sizes), most.dtype, None if strides else most.layout, strides
                )
                view = spec if spec.is_view else None
                ports[name] = replace(ports[name], shape=spec.shape, order=spec.order, view=view)
        return ports

    def _add_range(self, tops: Capacities) -> None:
        try:
            program = PaddedProgram(self._graph, dict(zip(self._ladders, tops, strict=True)))
        except Error as error:
            if 0 not in tops:
                raise
            self._refusals[tops] = error  # such as the largest of no values
            return
        # A problem that does not depend on a size is the same in every range, and is tuned once.
        known: dict[str, Workload] = {
            s.workload.key: s.workload for p in self.ranges.values() for s in p.steps
        }
        program.steps = [
            ProgramStep(known.get(w.key, w), inputs, outputs) for w, inputs, outputs in program.steps
        ]
        self.ranges[tops] = program
