"""A gated MLP's two products in benchdnn's grammar. This descriptor and --gate are our own."""

from typing import NamedTuple

from workbench.graph.graph import Graph, Tensor
from workbench.problems.benchdnn.descriptors import UNNAMED, Label
from workbench.problems.benchdnn.matmul import Matmul, read_matmul
from workbench.problems.benchdnn.operands import computed_dtype, layout_of
from workbench.problems.benchdnn.options import Choice, check_honoured, value_of

PREFIX = "gated:"


class Gated(NamedTuple):
    product: Matmul  # either of the two
    label: Label = UNNAMED

    @property
    def driver(self) -> str:
        return "gated"

    @property
    def sizes(self) -> str:
        return PREFIX + self.product.sizes

    def graph(self, choice: Choice) -> Graph:
        src_type, wei_type, dst_type = check_honoured(choice)
        g, (src_shape, wei_shape) = Graph(self.label.name or self.sizes), self.product.shapes
        stag, wtag, dtag = (layout_of(value_of(choice, f"{each}tag"), len(src_shape)) for each in "swd")
        src = g.tensor("src", src_shape, src_type, layout=stag)

        def product(name: str) -> Tensor:
            value = src @ g.tensor(f"wei_{name}", wei_shape, wei_type, layout=wtag)
            if "bia-dt" not in choice:
                return value
            return value + g.tensor(f"bias_{name}", wei_shape[-1:], computed_dtype(choice["bia-dt"]))

        gate = getattr(g, value_of(choice, "gate"))(product("gate"))
        g.output("dst", gate * product("up"), dtype=dst_type, layout=dtag)
        return g


def read_gated(text: str) -> Gated:
    product = read_matmul(text.removeprefix(PREFIX))
    return Gated(Matmul(product.sizes), product.label)
