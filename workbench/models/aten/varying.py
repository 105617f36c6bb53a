"""Finds the parts of a graph with symbolic sizes that a `wb.Dim` can express.

The graph is cut twice, with different numbers for its symbols. A part's sizes are polynomials, so if its two
graphs differ only in one length, that is all that ever varies.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.fx import GraphModule, Node

from workbench.core.errors import Error, Unsupported
from workbench.graph.graph import Graph, Tensor
from workbench.models.aten.parts import Part, cut
from workbench.models.aten.symbols import SymbolicPlacement, Values, evaluated, hints_of, size_as, symbols_of
from workbench.tensors.dims import Dim
from workbench.workloads.graph.padded import PaddedProgram

_NO_DIM = "Its sizes vary, and not just in the outermost axis."
_DIM = "size"


@dataclass(frozen=True, eq=False)
class VaryingPart(Part):
    """Its `graph` and `stage` have the sizes of the call that was compiled, in which its Dim is `hint`."""

    size: sympy.Expr  # of its Dim, such as the batch, or the batch times the sequence
    hint: int
    axes: Mapping[str, tuple[int, int]]  # for each input that varies: the axis, and its length over the Dim
    placements: list[SymbolicPlacement]  # of the sources, and then of the result
    symbols: Mapping[sympy.Symbol, Node]  # all that those hold

    @property
    def symbolic_size(self) -> torch.SymInt:
        return evaluated(self.size, {symbol: node.meta["val"] for symbol, node in self.symbols.items()})

    def graph_at(self, size: int | Dim) -> Graph:
        def add(graph: Graph, node: Tensor, operands: Any) -> Tensor:
            attributes = dict(node.attributes)
            if node.name in self.axes:
                (axis, times), shape = self.axes[node.name], node.shape
                attributes["shape"] = (*shape[:axis], size * times, *shape[axis + 1 :])
            return graph.node(node.op, *operands, name=node.name, **attributes)

        return self.graph.rebuilt(add)

    def range_up_to(self, top: int) -> PaddedProgram:
        """One problem, which works on PyTorch's own tensors and stops at their actual size."""
        try:
            graph = self.graph_at(Dim(_DIM, top))
        except Unsupported as error:
            raise Unsupported(_NO_DIM) from error
        program = PaddedProgram(graph, {_DIM: top})
        if program.padded or [step.inputs for step in program.steps] != [self.stage.inputs]:
            raise Unsupported("Its sizes vary, and its kernels would then need padded copies of its tensors.")
        return program

    def actual_size(self, program: PaddedProgram, size: int) -> int | None:
        return program.actual_sizes({_DIM: size})[0]


def cut_varying(
    module: GraphModule, pinned: Collection[sympy.Symbol] = ()
) -> tuple[list[Part], dict[Node, str]]:
    """As `cut`. The `pinned` symbols are taken to keep the values of this call."""
    symbols = symbols_of(module)
    hints = {symbol: sympy.Integer(hint) for symbol, hint in hints_of(symbols).items()}
    fixed = {symbol: hints[symbol] for symbol in pinned}
    # Multiples keep any divisibility that the model relies on.
    others = {
        symbol: hint * sympy.prime(index + 2) for index, (symbol, hint) in enumerate(hints.items())
    } | fixed
    size_as(module, others)
    twins = {tuple(part.nodes): part for part in cut(module)[0]}
    size_as(module, hints)
    parts, left = cut(module)
    kept = []
    for part in parts:
        try:
            kept.append(_varying(part, twins.get(tuple(part.nodes)), symbols, fixed, (hints, others)))
        except Error as error:
            left[part.nodes[0]] = str(error)
    return kept, left


def _varying(
    part: Part,
    twin: Part | None,
    symbols: Mapping[sympy.Symbol, Node],
    pinned: Values,
    points: tuple[Values, Values],
) -> Part:
    placements = [SymbolicPlacement.of(each, pinned) for each in (*part.sources, part.result)]
    used = {
        symbol: node for symbol, node in symbols.items() if any(symbol in each.symbols for each in placements)
    }
    if not used:
        return part
    lengths = [each for each in SymbolicPlacement.of(part.anchor, pinned).shape if each.free_symbols]
    is_polynomial = all(each.is_polynomial for each in placements)
    if twin is None or twin.sources != part.sources or len(lengths) != 1 or not is_polynomial:
        raise Unsupported(_NO_DIM)
    _, size = lengths[0].as_content_primitive()
    hint, other = (int(size.xreplace(each)) for each in points)
    axes = {
        name: (axis, length // hint)
        for (name, ours), theirs in zip(part.graph.inputs.items(), twin.graph.inputs.values(), strict=False)
        for axis, length in enumerate(ours.shape)
        if theirs.shape[axis : axis + 1] != (length,)
    }
    varying = VaryingPart(
        part.nodes, part.anchor, part.sources, part.graph, part.stage, size, hint, axes, placements, used
    )
    if hint < 2 or any(
        varying.graph_at(at).to_json() != each.graph.to_json() for at, each in ((hint, part), (other, twin))
    ):
        raise Unsupported(_NO_DIM)
    varying.range_up_to(hint)
    return varying
