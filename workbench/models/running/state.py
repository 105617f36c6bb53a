"""Finds the tensors inside a model's inputs and results, such as those of a KV cache."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

import torch

_LEAVES = (torch.Tensor, int, float, str, type(None), ModuleType)


def reachable(value: Any) -> list[Any]:
    """The value, and all that it holds in containers and attributes, each once. Every tuned call runs it."""
    found, waiting = {}, [value]
    while waiting:
        if id(each := waiting.pop()) in found:
            continue
        found[id(each)] = each
        if isinstance(each, _LEAVES):
            continue
        if isinstance(each, (list, tuple)):
            waiting += each[::-1]
        elif isinstance(each, (dict, Mapping)):
            waiting += list(each.values())[::-1]
        elif not callable(each) and hasattr(each, "__dict__"):
            waiting.append(vars(each))
    return list(found.values())


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [each for each in reachable(value) if isinstance(each, torch.Tensor)]


def shapes_in(value: Any) -> list[list[int]]:
    return [list(each.shape) for each in tensors_in(value)]
