"""Finds the tensors inside a model's inputs and results, such as those of a KV cache."""

from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

import torch


def reachable(value: Any, seen: set[int] | None = None) -> Iterator[Any]:
    """The value, and all that it holds in containers and attributes, each once."""
    seen = set() if seen is None else seen
    if id(value) in seen:
        return
    seen.add(id(value))
    yield value
    if isinstance(value, Mapping | list | tuple):
        held = list(value.values() if isinstance(value, Mapping) else value)
    else:
        is_opaque = callable(value) or isinstance(value, torch.Tensor | ModuleType)
        held = [] if is_opaque or not hasattr(value, "__dict__") else [vars(value)]
    for each in held:
        yield from reachable(each, seen)


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [each for each in reachable(value) if isinstance(each, torch.Tensor)]


def shapes_in(value: Any) -> list[list[int]]:
    return [list(each.shape) for each in tensors_in(value)]
