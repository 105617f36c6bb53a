"""A second module over the very state of the user's, whose `forward` is compiled."""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch

from workbench.models.running.state import shapes_in


def compiled_twin(
    model: torch.nn.Module, shapes: list[list[int]], backend: Callable[..., Any], fallback: Callable[..., Any]
) -> torch.nn.Module:
    """It is an instance of the model's class, and shares its parameters, buffers, hooks and mode.

    Inputs of these shapes go to `backend`. Others go to `fallback`, where PyTorch may make a graph for
    sizes that vary. Dynamo would otherwise take that graph for these shapes too.
    """
    kind = type(model)
    tuned = torch.compile(_entry_to(kind), backend=backend, dynamic=False)
    general = torch.compile(_entry_to(kind), backend=fallback)

    @functools.wraps(kind.forward)
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return kind.forward(self, *args, **kwargs)
        return (tuned if sorted(shapes_in((args, kwargs))) == shapes else general)(self, *args, **kwargs)

    shapes = sorted(shapes)  # keywords may come in any order
    twin: torch.nn.Module = object.__new__(
        type(kind.__name__, (kind,), {"forward": forward, "__module__": kind.__module__})
    )
    object.__setattr__(twin, "__dict__", vars(model))
    return twin


def _entry_to(kind: type[torch.nn.Module]) -> Callable[..., Any]:
    """Dynamo keeps at most eight graphs for a code object, so each entry gets a code object of its own."""

    def entry(self: Any, *args: Any, **kwargs: Any) -> Any:
        return kind.forward(self, *args, **kwargs)

    return FunctionType(entry.__code__.replace(), entry.__globals__, closure=entry.__closure__)
