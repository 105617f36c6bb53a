"""What a signature says of one parameter."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Parameter:
    """A fact that is unknown, or differs from config to config, is None."""

    name: str
    text: str
    is_pointer: bool | None
    # Of the value, or of a pointer's element. A vector has that of its lanes, and a struct a structured one.
    dtype: np.dtype | None
    is_const: bool  # of the value, or of a pointer's element
    lanes: int = 1  # 4 for a float4
    size: int | None = None  # bytes of the value, or of a pointer's element
    has_default: bool = False
    default: int | float | None = None  # None is a null pointer
    is_empty: bool = False  # a kernel's tag or functor, which has no data but takes a byte

    @property
    def is_texture(self) -> bool:
        return not self.is_pointer and bool(re.search(r"\b(cudaTextureObject_t|CUtexObject)\b", self.text))


def shared_by(signatures: Sequence[Sequence[Parameter] | None]) -> list[Parameter] | None:
    """What the signatures of several configs agree on. One that could not be read has no say."""
    known = [signature for signature in signatures if signature is not None]
    if len({tuple(parameter.name for parameter in signature) for signature in known}) != 1:
        return None
    return [_shared(versions) for versions in zip(*known, strict=True)]


def _shared(versions: Sequence[Parameter]) -> Parameter:
    first = replace(versions[0], is_const=all(each.is_const for each in versions))
    if len({each.is_pointer for each in versions}) > 1:
        first = replace(first, is_pointer=None)
    if len({(str(each.dtype), each.lanes) for each in versions}) > 1:
        first = replace(first, dtype=None, lanes=1, size=None)
    if len({(each.has_default, each.default) for each in versions}) > 1:
        first = replace(first, has_default=False, default=None)
    if not all(each.is_empty for each in versions):
        first = replace(first, is_empty=False)
    return first
