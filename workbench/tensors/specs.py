"""Shapes and layouts. Shapes are logical; a layout says how the axes nest in memory."""

import math
import string
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from workbench.core.errors import Error, Unsupported, whole_number
from workbench.tensors.dtypes import itemsize, numpy_dtype

Shape = tuple[int, ...]

_AXES = string.ascii_lowercase[:12]
_MOST_ELEMENTS = 2**60
_ALIASES = {
    "nc": "ab",
    "cn": "ba",
    "ncw": "abc",
    "nwc": "acb",
    "nchw": "abcd",
    "nhwc": "acdb",
    "ncdhw": "abcde",
    "ndhwc": "acdeb",
}


@dataclass(frozen=True)
class TensorSpec:
    """A tensor in memory. `layout` lists its axes (a is the first) from outermost to innermost.

    It is dense, or else a view of a larger buffer. Make a view with `with_strides`.
    """

    shape: Shape
    dtype: str
    layout: str
    view_strides: Shape | None = field(default=None, repr=False)  # None if it is dense
    offset: int = field(default=0, repr=False)  # the elements between its pointer and its first element

    def __str__(self) -> str:
        return f"{self.dtype}[{format_shape(self.shape)}]{self.tag}"

    @property
    def tag(self) -> str:
        """The layout as keys spell it: `ab`, or for a view `ab@6144x1` or `ab@6144x1+3`."""
        strides = f"@{format_shape(self.strides)}" * self.is_view
        return f"{self.layout}{strides}{f'+{self.offset}' * bool(self.offset)}"

    @staticmethod
    def from_tag(shape: Shape, dtype: str, tag: str) -> "TensorSpec":
        layout, is_view, rest = tag.partition("@")
        strides, _, offset = rest.partition("+")
        dense = TensorSpec(shape, dtype, layout)
        return dense.with_strides(read_shape(strides), int(offset or 0)) if is_view else dense

    @property
    def is_view(self) -> bool:
        return self.view_strides is not None

    @property
    def order(self) -> tuple[int, ...]:
        return tuple(_AXES.index(letter) for letter in self.layout)

    @cached_property
    def strides(self) -> Shape:
        """In elements."""
        if self.view_strides is not None:
            return self.view_strides
        strides, step = [0] * len(self.shape), 1
        for axis in reversed(self.order):
            strides[axis] = step
            step *= max(self.shape[axis], 1)
        return tuple(strides)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> int:
        """The elements from its pointer to its last element, gaps included."""
        if not self.is_view:
            return self.size
        return self.offset + 1 + sum((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True))

    @property
    def itemsize(self) -> int:
        return itemsize(self.dtype)

    @property
    def nbytes(self) -> int:
        """The bytes of its elements, without gaps or repeats. A buffer for it needs `span_bytes`."""
        if not self.is_view:
            return self.size * self.itemsize
        distinct = math.prod(size for size, stride in zip(self.shape, self.strides, strict=True) if stride)
        return min(distinct, self.span) * self.itemsize

    @property
    def span_bytes(self) -> int:
        return self.span * self.itemsize

    def has_strides(self, strides: Sequence[int]) -> bool:
        """An axis of one element is never stepped along, so its stride is free."""
        pairs = zip(self.shape, self.strides, strides, strict=True)
        return self.size == 0 or all(size == 1 or ours == theirs for size, ours, theirs in pairs)

    def broadcast_strides(self, shape: Shape) -> Shape:
        """Strides for reading this tensor as one of `shape`: 0 along the axes it repeats on."""
        own = (0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True))
        return (0,) * (len(shape) - len(self.shape)) + tuple(own)

    def view(self, memory: np.ndarray) -> np.ndarray:
        """The logical array over flat memory of `span` elements."""
        if self.is_view:
            return strided_view(memory, self.shape, self.strides, self.offset)
        return memory.reshape([self.shape[axis] for axis in self.order]).transpose(np.argsort(self.order))

    def empty(self) -> np.ndarray:
        return self.view(np.empty(self.span, numpy_dtype(self.dtype)))

    def flatten(self, array: np.ndarray, gap: int = 0xFF) -> np.ndarray:
        """The flat memory that holds a logical array; a copy only if it is laid out otherwise.

        Each byte of a view's gaps is `gap`. The default makes floats NaN.
        """
        if not self.is_view:
            return np.ascontiguousarray(array.transpose(self.order)).reshape(-1)
        memory = np.full(self.span * array.itemsize, gap, np.uint8).view(array.dtype)
        self.view(memory)[...] = array
        return memory

    def dense(self) -> "TensorSpec":
        return TensorSpec(self.shape, self.dtype, self.layout)

    def row_major(self) -> "TensorSpec":
        return TensorSpec(self.shape, self.dtype, row_major(len(self.shape)))

    def with_strides(self, strides: Sequence[int], offset: int = 0) -> "TensorSpec":
        """In a canonical form, so that equal views have equal keys. It is dense if the strides allow."""
        moving = [axis for axis in self.order if self.shape[axis] > 1 and strides[axis]]
        by_stride = iter(sorted(moving, key=lambda axis: -strides[axis]))
        order = [next(by_stride) if axis in moving else axis for axis in self.order]
        dense = TensorSpec(self.shape, self.dtype, "".join(_AXES[axis] for axis in order))
        if dense.has_strides(strides) and not (offset and self.size):
            return dense
        steps, inner = list(strides), 1
        for axis in reversed(order):
            steps[axis] = inner if self.shape[axis] == 1 else steps[axis]
            inner = steps[axis] * self.shape[axis] or inner
        return replace(dense, view_strides=tuple(steps), offset=offset)

    def sliced(self, axis: int, positions: range) -> "TensorSpec":
        shape, strides = list(self.shape), list(self.strides)
        offset = self.offset + positions.start * strides[axis]
        shape[axis], strides[axis] = len(positions), strides[axis] * positions.step
        return TensorSpec(tuple(shape), self.dtype, self.layout).with_strides(strides, offset)

    def transposed(self, axes: Sequence[int]) -> "TensorSpec":
        layout = "".join(_AXES[list(axes).index(axis)] for axis in self.order)
        dense = TensorSpec(tuple(self.shape[axis] for axis in axes), self.dtype, layout)
        strides = [self.strides[axis] for axis in axes]
        return dense.with_strides(strides, self.offset) if self.is_view else dense

    def reshaped(self, shape: Shape) -> "TensorSpec | None":
        """The same memory under another shape, or None if that needs a copy."""
        plain = TensorSpec(shape, self.dtype, row_major(len(shape)))
        if self.has_strides(self.row_major().strides):
            return plain.with_strides(plain.strides, self.offset)
        extents = [(size, stride) for size, (stride,) in merge_axes(self.shape, [self.strides])]
        strides, room, step = [], 1, 0
        for size in reversed(shape):
            if size > 1 and room == 1:
                room, step = extents.pop()
            if room % size:
                return None
            strides.append(step)
            room, step = room // size, step * size
        if self.is_view:
            return plain.with_strides(strides[::-1], self.offset)
        order = sorted(range(len(shape)), key=lambda axis: -strides[-1 - axis])
        return replace(plain, layout="".join(_AXES[axis] for axis in order))


def strided_view(memory: np.ndarray, shape: Shape, strides: Sequence[int], offset: int = 0) -> np.ndarray:
    """`strides` and `offset` are in elements. NumPy refuses a view that would leave the flat `memory`."""
    size, raw = memory.itemsize, memory.view(np.uint8)
    return np.ndarray(shape, memory.dtype, raw, offset * size, [stride * size for stride in strides])


def overlaps_itself(shape: Sequence[int], strides: Sequence[int], itemsize: int = 1) -> bool:
    """As a broadcast or a sliding window does: some axis steps by less than the axes within it span."""
    span = itemsize
    for stride, size in sorted((abs(s), n) for s, n in zip(strides, shape, strict=True) if n > 1):
        if stride < span and 0 not in shape:
            return True
        span += stride * (size - 1)
    return False


def merge_axes(shape: Sequence[int], strides: Sequence[Sequence[int]]) -> list[tuple[int, Shape]]:
    """(size, each tensor's stride) per axis, after joining the neighbours that all tensors walk as one."""
    merged: list[tuple[int, Shape]] = []
    for axis, size in enumerate(shape):
        steps = tuple(tensor[axis] for tensor in strides)
        if size == 1:
            continue
        if merged and merged[-1][1] == tuple(size * step for step in steps):
            size *= merged.pop()[0]
        merged.append((size, steps))
    return merged


def broadcast_shapes(shapes: Sequence[Shape]) -> Shape | None:
    rank = max(len(shape) for shape in shapes)
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    sizes = [set(axis) - {1} or {1} for axis in zip(*padded, strict=True)]
    return None if any(len(axis) > 1 for axis in sizes) else tuple(axis.pop() for axis in sizes)


def row_major(rank: int) -> str:
    return _AXES[:rank]


def format_shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def read_shape(text: str) -> Shape:
    """The inverse of `format_shape`."""
    return tuple(map(int, text.split("x"))) if text else ()


def parse_shape(shape: Any) -> Shape:
    if isinstance(shape, int | np.integer):
        shape = (shape,)
    if not isinstance(shape, tuple | list):
        raise Error(f"A shape is a tuple of sizes, not {shape!r}.")
    if len(shape) > len(_AXES):
        raise Error(f"A tensor has at most {len(_AXES)} axes, and this shape has {len(shape)}.")
    sizes = tuple(whole_number(f"Each size in the shape {tuple(shape)}", size) for size in shape)
    if math.prod(max(size, 1) for size in sizes) > _MOST_ELEMENTS:
        raise Error(f"The shape {sizes} has more elements than any device can address.")
    return sizes


def parse_spec(shape: Shape, dtype: str, layout: Any, strides: Any) -> TensorSpec:
    """A tensor as a user describes it: by a layout, or by strides in elements."""
    spec = TensorSpec(shape, dtype, parse_layout(layout, len(shape)))
    if strides is None:
        return spec
    if not isinstance(strides, tuple | list) or len(strides) != len(shape):
        raise Error(f"strides needs a number of elements for each axis of {shape}, and is {strides!r}.")
    view = spec.with_strides([whole_number(f"Each of the strides {tuple(strides)}", s) for s in strides])
    if view.span > _MOST_ELEMENTS:
        raise Error(f"The strides {tuple(strides)} span more elements than any device can address.")
    if layout not in (None, "any") and view.layout != spec.layout:
        raise Error(f"The strides {tuple(strides)} have the layout {view.layout!r}, not {layout!r}.")
    return view


def is_layout_tag(tag: str) -> bool:
    """Whether `parse_layout` accepts the tag at some rank."""
    if tag in ("any", "abx") or tag.lower() in _ALIASES:
        return True
    letters = tag.replace("x", "", 1)
    return len(set(letters)) == len(letters) and set(letters) <= set(
        _AXES[: None if "x" in tag else len(tag)]
    )


def parse_layout(tag: Any, rank: int) -> str:
    """The plain permutation that a oneDNN tag, such as `ba`, `axb` or `nhwc`, means at this rank."""
    plain = row_major(rank)
    if tag is not None and not isinstance(tag, str):
        raise Error(f"A layout is a tag such as 'ab', 'ba' or 'nhwc', not {tag!r}.")
    if tag is None or tag in ("any", "abx"):
        return plain
    if any(letter.isdigit() for letter in tag):
        raise Unsupported(f"The layout {tag!r} is blocked, and only plain layouts are supported.")
    letters = _ALIASES.get(tag.lower(), tag)
    letters = letters.replace("x", "".join(axis for axis in plain if axis not in letters), 1)
    if sorted(letters) != list(plain):
        raise Error(f"The layout {tag!r} does not fit {rank} axes: it must be a permutation of {plain!r}.")
    return letters
