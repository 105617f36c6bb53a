"""A graph's methods that cut tensors and join them, as PyTorch's do."""

import builtins
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from itertools import accumulate, pairwise
from typing import Any

from workbench.core.errors import Error, Unsupported, whole_number
from workbench.graph.node import Tensor, Value
from workbench.ops.attributes import parse_axis, parse_index
from workbench.tensors.dims import dims_in


class Slicing(ABC):
    """Each method takes `dim` as another name for `axis`."""

    @abstractmethod
    def node(self, op: str, /, *operands: Value, name: str | None = None, **attributes: Any) -> Tensor: ...

    @abstractmethod
    def all_or_nothing(self) -> AbstractContextManager[None]: ...

    def slice(
        self,
        x: Tensor,
        axis: int | None = None,
        start: int | None = None,
        stop: int | None = None,
        step: int | None = None,
        *,
        dim: int | None = None,
        end: int | None = None,
        name: str | None = None,
    ) -> Tensor:
        """A view of `start:stop:step` along one axis, by default the first. `end` also means `stop`."""
        axis, stop = _either(axis=axis, dim=dim), _either(stop=stop, end=end)
        return self.node("slice", x, name=name, axis=axis, start=start, stop=stop, step=step)

    def split(
        self,
        x: Tensor,
        sizes: int | Sequence[int],
        axis: int | None = None,
        *,
        dim: int | None = None,
        name: str | None = None,
    ) -> tuple[Tensor, ...]:
        """Views of these sizes along an axis. Given one size, the last part may be shorter."""
        if not isinstance(x, Tensor):
            raise Error(f"split takes a tensor, not {x!r}.")
        try:
            along = parse_axis(_either(axis=axis, dim=dim) or 0, x.shape)
            _refuse_varying(x, along)
            ends = accumulate(_part_sizes(sizes, x.shape[along]), initial=0)
        except Error as error:
            raise Error(f"The split of {x.name!r}: {error}") from None
        with self.all_or_nothing():
            return tuple(
                self.slice(x, along, start, stop, name=name and f"{name}.{index}")
                for index, (start, stop) in enumerate(pairwise(ends))
            )

    def concat(
        self,
        tensors: Sequence[Tensor],
        axis: int | None = None,
        *,
        dim: int | None = None,
        name: str | None = None,
    ) -> Tensor:
        """Joins tensors along an axis that they have, by default the first."""
        if not isinstance(tensors, tuple | list) or not tensors:
            raise Error(f"concat takes a list of one or more tensors, not {tensors!r}.")
        return self.node("concat", *tensors, name=name, axis=_either(axis=axis, dim=dim))

    def index(self, x: Tensor, index: Any) -> Tensor:
        """`x[index]`: a view, by whole numbers, slices, `...` and None."""
        items = list(index) if isinstance(index, tuple) else [index]
        missing = len(x.shape) - sum(item is not None and item is not ... for item in items)
        ellipses = [place for place, item in enumerate(items) if item is ...]
        if missing < 0 or len(ellipses) > 1:
            raise Error(f"The index {index!r} does not fit {x.name!r}, whose shape is {x.shape}.")
        at = ellipses[0] if ellipses else len(items)
        items[at : at + 1] = [builtins.slice(None)] * missing
        view, axis, shape = x, 0, []
        with self.all_or_nothing():
            for item in items:
                if item is None:
                    shape.append(1)
                    continue
                cut = item if isinstance(item, builtins.slice) else _one_position(x, axis, item)
                if any(part is not None for part in (cut.start, cut.stop, cut.step)):
                    view = self.slice(view, axis, cut.start, cut.stop, cut.step)
                shape += [view.shape[axis]] * (cut is item)
                axis += 1
            return view if view.shape == tuple(shape) else self.node("reshape", view, shape=shape)


def _either(**spellings: int | None) -> int | None:
    given = [value for value in spellings.values() if value is not None]
    if len(given) > 1:
        raise Error(f"Give {' or '.join(spellings)}, not both.")
    return given[0] if given else None


def _part_sizes(sizes: Any, length: int) -> list[int]:
    if isinstance(sizes, tuple | list):
        parts = [whole_number("Each size", size) for size in sizes]
        if sum(parts) != length:
            raise Error(f"The sizes {parts} add up to {sum(parts)}, and the axis has {length} elements.")
        return parts
    size = whole_number("The size", sizes)
    if length and not size:
        raise Error(f"Parts of size 0 cannot hold {length} elements.")
    return [min(size, length - start) for start in range(0, length, size or 1)] or [0]


def _refuse_varying(x: Tensor, axis: int) -> None:
    if dims_in(x.shape[axis]):
        raise Unsupported(
            f"Axis {axis} of {x.name!r} cannot be cut, since its size, {x.shape[axis]}, varies."
        )


def _one_position(x: Tensor, axis: int, item: Any) -> slice:
    _refuse_varying(x, axis)
    position, size = parse_index(f"An index of {x.name!r} that is not a slice", item), x.shape[axis]
    if not -size <= position < size:
        raise Error(f"The index {position} is out of range for axis {axis} of {x.name!r}, of size {size}.")
    return slice(position % size, position % size + 1)
