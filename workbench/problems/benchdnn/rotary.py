"""Rotary embedding in benchdnn's grammar. This descriptor and its options are our own."""

import re
from typing import NamedTuple

from workbench.core.errors import Error
from workbench.graph.graph import Graph
from workbench.problems.benchdnn.descriptors import UNNAMED, Label, read_label
from workbench.problems.benchdnn.operands import layout_of
from workbench.problems.benchdnn.options import Choice, check_honoured, value_of
from workbench.tensors.specs import Shape, format_shape, read_shape

PREFIX = "rotary:"

_SIZES = r"[0-9]{1,18}(?:x[0-9]{1,18})*"
_DESCRIPTOR = re.compile(rf"{PREFIX}({_SIZES}):({_SIZES})(_?n.*)?")


class Rotary(NamedTuple):
    shape: Shape
    table: Shape  # of cos, and of sin
    label: Label = UNNAMED

    @property
    def driver(self) -> str:
        return "rotary"

    @property
    def sizes(self) -> str:
        return f"{PREFIX}{format_shape(self.shape)}:{format_shape(self.table)}"

    def graph(self, choice: Choice) -> Graph:
        dtype, table_dtype, dst_dtype = check_honoured(choice)
        g, layout = Graph(self.label.name or self.sizes), layout_of(value_of(choice, "tag"), len(self.shape))
        x = g.tensor("src", self.shape, dtype, layout=layout)
        cos, sin = (g.tensor(name, self.table, table_dtype) for name in ("cos", "sin"))
        turned = g.rotary(x, cos, sin, interleaved="interleaved" in choice)
        g.output("dst", turned, dtype=dst_dtype, layout=layout)
        return g


def read_rotary(text: str) -> Rotary:
    if not (found := _DESCRIPTOR.fullmatch(text)):
        raise Error(f"Give the shapes of the input and of its cos, as in {PREFIX}1x32x2048x128:2048x64.")
    return Rotary(read_shape(found[1]), read_shape(found[2]), read_label(found[3] or ""))
