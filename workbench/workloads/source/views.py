"""Decides whether a NumPy view reaches a kernel as it is, or as a row-major copy.

A kernel can use a view only if it is told the strides. One that is not told them assumes a dense array.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from workbench.workloads.user.elements import field_of, fields
from workbench.workloads.user.layout import Layout

_STRIDE_NAME = re.compile(
    r"""(?i: strid | pitch | step(?!s) | ^ld | _ld | ^inc_?[a-z]?$ )  # stride_am, LDA, incx
    | ^s_?[a-dijkmnrxy]?\d?$ | ^[crxy]s\d?$ | _s\d?$  # s0, sx, rs and row_s; but S, sz and bs are sizes""",
    re.VERBOSE,
)
_MOST_LISTED = 16  # a longer array of integers is data, and no list of strides
# A flag or a small count may equal a stride this small by chance.
_LEAST_TELLING = 3


def views_to_copy(arguments: Mapping[str, Any], layouts: Mapping[str, Layout]) -> list[str]:
    """The NumPy views whose strides no argument gives."""
    integers = [pair for name, value in arguments.items() for pair in _integers(name, value)]
    named = Counter(value for name, value in integers if _STRIDE_NAME.search(name))
    # Any other integer counts only if it is not accounted for as a size.
    spare = Counter(value for name, value in integers if not _STRIDE_NAME.search(name))
    sizes: Counter[int] = Counter()
    for layout in layouts.values():
        sizes |= Counter({layout.size: 1}) | Counter(layout.shape)
    spare -= sizes
    unclaimed = named - Counter(
        s for each in layouts.values() if each.order for s in each.element_strides or ()
    )

    def is_told(name: str, layout: Layout) -> bool:
        dense = Layout.dense(np.broadcast_to(np.zeros((), layout.dtype), layout.shape))
        own, of_copy = _differing_strides(layout, dense), _differing_strides(dense, layout)
        if any(unclaimed[stride] or (spare[stride] and not 0 <= stride < _LEAST_TELLING) for stride in own):
            return True
        # One stride may serve a dense array and this view alike, unless the copy's own is given too.
        return any(named[stride] for stride in own) and not any(unclaimed[stride] for stride in of_copy)

    return [
        name
        for name, layout in layouts.items()
        if layout.library == "numpy" and layout.order is None and not is_told(name, layout)
    ]


def _differing_strides(layout: Layout, other: Layout) -> set[int]:
    """In bytes and in elements, since a pitch is given in bytes."""
    triples = zip(layout.shape, layout.strides, other.strides, strict=True)
    strides = {own for size, own, theirs in triples if size > 1 and own != theirs}
    itemsize = layout.dtype.itemsize
    return strides | {stride // itemsize for stride in strides if stride % itemsize == 0}


def _integers(name: str, value: Any) -> Iterator[tuple[str, int]]:
    """Those of a scalar, a struct or a short array, each with the name of its argument or field."""
    if not isinstance(value, int | np.generic | np.ndarray) or np.size(value) > _MOST_LISTED:
        return
    array = np.asarray(value)
    if isinstance(value, np.ndarray) and not array.dtype.names and not _STRIDE_NAME.search(name):
        return
    for path, dtype in fields(array.dtype):
        label = next((part for part in (*path, name) if _STRIDE_NAME.search(part)), name)
        if dtype.kind in "iu":
            yield from ((label, number) for number in field_of(array, path).reshape(-1).tolist())
