"""benchdnn's matmul descriptors, and the graph that one stands for under a choice of options."""

import re
from typing import NamedTuple

from workbench.core.errors import Error, Unsupported
from workbench.graph.dtypes import dtype_name
from workbench.graph.graph import Graph
from workbench.graph.tensors import Shape, TensorSpec, broadcast_shapes, parse_layout
from workbench.problems.operands import masked_shape
from workbench.problems.options import OPTIONS, Choice, value_of
from workbench.problems.post_ops import apply_chain, read_chain

_SIZES = r"[0-9]{1,18}(?:x[0-9]{1,18})+"
_DESCRIPTOR = re.compile(rf"({_SIZES}):({_SIZES})(?:_?n(.*))?")
_WEIGHT = re.compile(r"\*([0-9]{1,18})$")
_IMAGE_KEY = r"(?:g|mb|ic|oc|eps|[iokspd][dhw])[0-9]"
_IMAGE_DESCRIPTOR = re.compile(rf"(?={_IMAGE_KEY})[^n]*ic[0-9]")


class Descriptor(NamedTuple):
    text: str
    src: Shape
    wei: Shape
    name: str
    weight: int


def is_descriptor(text: str) -> bool:
    """Whether a word is meant as one, of any driver, so that it is not taken for a file's name."""
    return bool(re.match(r"[0-9]+[x×][0-9x×]*(:|$)", text, re.IGNORECASE) or _IMAGE_DESCRIPTOR.match(text))


def read_descriptor(text: str) -> Descriptor:
    found = _DESCRIPTOR.fullmatch(text)
    if not found:
        raise _not_a_descriptor(text)
    src, wei = (tuple(map(int, sizes.split("x"))) for sizes in (found[1], found[2]))
    if len(src) != len(wei):
        raise Error(f"Both operands need the same number of dimensions, and have {len(src)} and {len(wei)}.")
    if src[-1] != wei[-2]:
        raise Error(f"K must be the same in MxK:KxN, and is {src[-1]} and {wei[-2]}.")
    if len(src) > 2 and broadcast_shapes([src[:-2], wei[:-2]]) is None:
        raise Error(f"The batch sizes must be equal or 1, and are {src[:-2]} and {wei[:-2]}.")
    name, weight = _read_name(found[3]) if found[3] else ("", 1)
    return Descriptor(text, src, wei, name or f"{found[1]}:{found[2]}", weight)


def build_graph(descriptor: Descriptor, choice: Choice) -> Graph:
    src_type, wei_type, dst_type = map(dtype_name, value_of(choice, "dt").split(":"))
    for name, value in choice.items():
        if (honoured := OPTIONS[name].honoured) is not None and value not in honoured:
            raise Unsupported(f"The option --{name}={value} is not supported.")
    g = Graph(descriptor.name)
    src = g.tensor("src", descriptor.src, src_type, layout=value_of(choice, "stag"))
    wei = g.tensor("wei", descriptor.wei, wei_type, layout=value_of(choice, "wtag"))
    chain = read_chain(value_of(choice, "attr-post-ops"))
    # oneDNN rounds once, after the last post-op.
    x = g.matmul(src, wei, dtype="f32" if chain or "bia-dt" in choice else dst_type)
    dst = TensorSpec(x.shape, dst_type, parse_layout(value_of(choice, "dtag"), len(x.shape)))
    if "bia-dt" in choice:
        x = x + g.tensor("bias", masked_shape(x.shape, int(value_of(choice, "bia_mask"))), choice["bia-dt"])
    g.output("dst", apply_chain(chain, x, dst), dtype=dst.dtype, layout=dst.layout)
    return g


def _read_name(text: str) -> tuple[str, int]:
    """`"a*3&b*2"` names two layers of one shape, which so occurs five times."""
    layers = text.strip("\"'“”").split("&")
    counts = [_WEIGHT.search(layer) for layer in layers]
    weight = sum(int(count[1]) if count else 1 for count in counts) if any(counts) else 1
    return "&".join(_WEIGHT.sub("", layer) for layer in layers), weight


def _not_a_descriptor(text: str) -> Error:
    if _IMAGE_DESCRIPTOR.match(text):
        driver = "conv" if re.match(r"[^n]*oc[0-9]", text) else "bnorm"
        return Unsupported(f"This is a {driver} descriptor, and only matmul problems can be read.")
    if re.match(rf"{_SIZES}:{_SIZES}:[0-9]", text):
        return Error("A descriptor has two parts, MxK:KxN. The destination's sizes follow from them.")
    return Error("This is neither an option nor a matmul descriptor, which is written MxK:KxN: 8x32:32x16.")
