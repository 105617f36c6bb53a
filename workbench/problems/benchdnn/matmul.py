"""benchdnn's matmul descriptors, and the graph that one stands for under a choice of options."""

import re
from typing import Any, NamedTuple

from workbench.core.errors import Error, Unsupported
from workbench.graph.graph import Graph
from workbench.problems.benchdnn.descriptors import UNNAMED, Label, read_label
from workbench.problems.benchdnn.operands import computed_dtype, layout_of, masked_shape
from workbench.problems.benchdnn.options import Choice, check_honoured, value_of
from workbench.problems.benchdnn.post_ops import finish_result, read_chain
from workbench.problems.benchdnn.scales import (
    Scale,
    read_scales,
    scale_operands,
    weights_parameter,
    without_row_groups,
)
from workbench.tensors.dtypes import NIBBLES
from workbench.tensors.specs import Shape, TensorSpec, broadcast_shapes, format_shape

_SIZES = r"[0-9]{1,18}(?:x[0-9]{1,18})+"
_DESCRIPTOR = re.compile(rf"({_SIZES}):({_SIZES})(_?n.*)?")


class Matmul(NamedTuple):
    sizes: str
    label: Label = UNNAMED

    @property
    def driver(self) -> str:
        return "matmul"

    @property
    def shapes(self) -> tuple[Shape, ...]:
        """The shapes of src and wei."""
        return tuple(tuple(map(int, sizes.split("x"))) for sizes in self.sizes.split(":"))

    def graph(self, choice: Choice) -> Graph:
        src_type, wei_type, dst_type = check_honoured(choice, ("attr-fpmath", "attr-zero-points"))
        g, (src_shape, wei_shape) = Graph(self.label.name or self.sizes), self.shapes
        rank = len(src_shape)
        src = g.tensor("src", src_shape, src_type, layout=layout_of(value_of(choice, "stag"), rank))
        # oneDNN holds 4-bit weights packed, so packing them is not part of the problem.
        layout = layout_of(value_of(choice, "wtag"), rank)
        wei = g.tensor("wei", wei_shape, wei_type, layout=layout, constant=wei_type in NIBBLES)
        scales = read_scales(value_of(choice, "attr-scales"))
        of_weights: dict[str, Any] = {
            "scales": weights_parameter(wei, "attr-scales", scales.get("wei")),
            "zero_points": weights_parameter(wei, "attr-zero-points", _zero_points(choice)),
        }
        is_bare = not choice.keys() & {"attr-post-ops", "attr-scales", "bia-dt"}
        mode = choice.get("attr-fpmath", "strict" if any(of_weights.values()) else None)
        x = g.matmul(src, wei, dtype=dst_type if is_bare else "f32", fpmath=mode, **of_weights)
        dst = TensorSpec(x.shape, dst_type, layout_of(value_of(choice, "dtag"), rank))
        bias = None
        if "bia-dt" in choice:
            shape = masked_shape(x.shape, int(value_of(choice, "bia_mask")))
            bias = g.tensor("bias", shape, computed_dtype(choice["bia-dt"]))

        def shape_of(scale: Scale) -> Shape:
            shape = masked_shape(x.shape if scale.argument == "dst" else src_shape, scale.mask)
            if scale.argument == "src" and shape[-1] != 1:
                raise scale.refusal()
            return shape

        of_result = [without_row_groups(each, src_shape) for name, each in scales.items() if name != "wei"]
        others = scale_operands(g, of_result, shape_of)
        finish_result(x, dst, read_chain(value_of(choice, "attr-post-ops")), bias=bias, scales=others)
        return g


def _zero_points(choice: Choice) -> Scale | None:
    text = value_of(choice, "attr-zero-points")
    by_argument = read_scales(text, "s32")
    if by_argument.keys() - {"wei"}:
        raise Unsupported(f"The option --attr-zero-points={text} is not supported: only wei has zero points.")
    return by_argument.get("wei")


def matmul_of(src: Shape, wei: Shape, label: Label = UNNAMED) -> Matmul:
    return Matmul(f"{format_shape(src)}:{format_shape(wei)}", label)


def read_matmul(text: str, *, is_grouped: bool = False) -> Matmul:
    found = _DESCRIPTOR.fullmatch(text)
    if not found:
        if re.match(rf"{_SIZES}:{_SIZES}:[0-9]", text):
            raise Error("A descriptor has two parts, MxK:KxN. The destination's sizes follow from them.")
        raise Error(
            "This is neither an option nor a descriptor. A matmul is written MxK:KxN, as in 8x32:32x16; "
            "a conv, mb8ic32ih30oc64kh3ph1; a bnorm, mb8ic32ih30; an attention, mb2h8q512d64; "
            "a softmax, softmax:8x32."
        )
    descriptor = Matmul(f"{found[1]}:{found[2]}", read_label(found[3]))
    if is_grouped:  # its weights have an axis of their own
        return descriptor
    src, wei = descriptor.shapes
    if len(src) != len(wei):
        raise Error(f"Both operands need the same number of dimensions, and have {len(src)} and {len(wei)}.")
    if src[-1] != wei[-2]:
        raise Error(f"K must be the same in MxK:KxN, and is {src[-1]} and {wei[-2]}.")
    if src[:-2] != wei[:-2] and broadcast_shapes([src[:-2], wei[:-2]]) is None:
        raise Error(f"The batch sizes must be equal or 1, and are {src[:-2]} and {wei[:-2]}.")
    return descriptor
