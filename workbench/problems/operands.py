"""How benchdnn describes an operand: its type, its tag and its broadcast mask."""

import re

from workbench.core.errors import Error, unknown
from workbench.graph.tensors import Shape, is_layout_tag

DTYPES = ("f32", "f16", "bf16", "f64", "f8_e5m2", "f8_e4m3", "f4_e2m1", "s32", "s8", "u8", "s4", "u4")


def read_dtype(text: str) -> str:
    if text.lower() not in DTYPES:
        raise unknown("data type", text, DTYPES)
    return text.lower()


def read_tag(text: str) -> str:
    is_blocked = re.fullmatch(r"[A-Za-z]+(\d+[a-z])+", text)
    if not is_blocked and not is_layout_tag(text):
        raise Error(f"{text!r} is not a tag. Tags look like ab, ba, abdc, abx or any.")
    return text


def read_mask(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise Error(f"A mask is a whole number with one bit for each dimension, not {text!r}.")
    return int(text)


def masked_shape(shape: Shape, mask: int) -> Shape:
    """An operand varies along the dimensions whose bit is set, and is broadcast along the others."""
    return tuple(size if mask >> axis & 1 else 1 for axis, size in enumerate(shape))
