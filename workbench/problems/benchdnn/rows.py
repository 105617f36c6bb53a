"""The row-wise operations in benchdnn's grammar. These descriptors and options are our own."""

import re
from typing import NamedTuple

from workbench.core.errors import Error, Unsupported
from workbench.graph.graph import Graph, Tensor
from workbench.ops.attributes import parse_reduced_axes
from workbench.problems.benchdnn.descriptors import UNNAMED, Label, read_label
from workbench.problems.benchdnn.operands import layout_of
from workbench.problems.benchdnn.options import Choice, check_absent, check_honoured, value_of
from workbench.problems.benchdnn.post_ops import finish_result, read_chain
from workbench.tensors.specs import Shape, TensorSpec, format_shape, read_shape

# Each operation's flags, with the operands that they add. As for a bnorm, C is a scale and H a shift.
_OPERANDS = {
    "softmax": {},
    "rms_norm": {"C": "weight"},
    "layer_norm": {"C": "weight", "H": "bias"},
    "amax": {},
    "mean": {},
}
_START = re.compile(f"({'|'.join(_OPERANDS)}):")
_REST = re.compile(r"([0-9]{1,18}(?:x[0-9]{1,18})*)(_?n.*)?")


class Rows(NamedTuple):
    operation: str
    shape: Shape
    label: Label = UNNAMED

    @property
    def driver(self) -> str:
        return "rows"

    @property
    def sizes(self) -> str:
        return f"{self.operation}:{format_shape(self.shape)}"

    def graph(self, choice: Choice) -> Graph:
        dtype, weight_dtype, dst_dtype = check_honoured(choice)
        operands, flags = _OPERANDS[self.operation], value_of(choice, "flags")
        if not set(flags) <= operands.keys():
            raise Unsupported(f"The option --flags={flags} is not supported in {self.operation}.")
        if not operands:
            check_absent(choice, ("eps",), f"in {self.operation}")
        g, layout = Graph(self.label.name or self.sizes), layout_of(value_of(choice, "tag"), len(self.shape))
        x = g.tensor("src", self.shape, dtype, layout=layout)
        if "residual" in choice:
            x = g.output("sum", x + g.tensor("residual", self.shape, dtype, layout=layout), layout=layout)
        axes = parse_reduced_axes([int(axis) for axis in value_of(choice, "axes").split(":")], self.shape)
        row = tuple(size if axis in axes else 1 for axis, size in enumerate(self.shape))
        row = row[axes[0] :] if len(axes) == len(row) - axes[0] else row
        affine = {operands[flag]: g.tensor(operands[flag], row, weight_dtype) for flag in flags}
        y = self._apply(x, axes, affine, float(choice["eps"]) if "eps" in choice else None)
        dst = TensorSpec(y.shape, dst_dtype, y.layout)
        finish_result(y, dst, read_chain(value_of(choice, "attr-post-ops")), free_tag=y.layout)
        return g

    def _apply(
        self, x: Tensor, axes: tuple[int, ...], affine: dict[str, Tensor], eps: float | None
    ) -> Tensor:
        if self.operation == "softmax":
            if len(axes) > 1:
                raise Unsupported("A softmax is over one axis.")
            return x.graph.softmax(x, axes[0])
        options = {"eps": eps, **affine} if _OPERANDS[self.operation] else {}
        return getattr(x.graph, self.operation)(x, axes=axes, **options)


def is_rows(text: str) -> bool:
    return bool(_START.match(text))


def read_rows(text: str) -> Rows:
    operation, _, rest = text.partition(":")
    if not (found := _REST.fullmatch(rest)):
        raise Error(f"The operation must be followed by its input's shape, as in {operation}:2048x4096.")
    return Rows(operation, read_shape(found[1]), read_label(found[2] or ""))
