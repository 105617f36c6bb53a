"""`torch._dynamo.mark_dynamic` says which axes vary by leaving attributes on a tensor."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch

_PREFIXES = ("_dynamo_", "_has_dynamo_", "_specialize_on")


def marked_axes(tensor: torch.Tensor) -> list[int]:
    marks = (
        getattr(tensor, name, ()) for name in ("_dynamo_dynamic_indices", "_dynamo_weak_dynamic_indices")
    )
    return sorted({axis for each in marks for axis in each if 0 <= axis < tensor.dim()})


def required_ranges(tensor: Any) -> dict[int, Any]:
    """The `min` and `max`, by axis, of each mark that PyTorch would refuse to fix at one size."""
    return {each.dim: each for each in getattr(tensor, "_dynamo_dynamic_range", ())}


@contextlib.contextmanager
def marked_only(tensors: Sequence[torch.Tensor], axes: Sequence[Sequence[int]]) -> Iterator[None]:
    """Replaces the tensors' own marks for a while. The new ones set no range, so no size is an error."""
    own = [_take_marks(each) for each in tensors]
    try:
        for tensor, varying in zip(tensors, axes, strict=True):
            torch._dynamo.maybe_mark_dynamic(tensor, list(varying))
        yield
    finally:
        for tensor, marks in zip(tensors, own, strict=True):
            _take_marks(tensor)
            vars(tensor).update(marks)


def _take_marks(tensor: torch.Tensor) -> dict[str, Any]:
    attributes = vars(tensor)
    return {name: attributes.pop(name) for name in list(attributes) if name.startswith(_PREFIXES)}
