"""A second module over the very state of the user's, whose `forward` is compiled."""

import copy
import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from torch._dynamo import config as dynamo_config

from workbench.models.running.state import shapes_in

# After a graph break Dynamo compiles the class's own code, for which the graphs of all twins count together.
_MOST_GRAPHS = 64


def compiled_twin(
    model: torch.nn.Module, shapes: list[list[int]], backend: Callable[..., Any], fallback: Callable[..., Any]
) -> torch.nn.Module:
    """It is an instance of the model's class, and shares its parameters, buffers, hooks and mode.

    Inputs of these shapes go to `backend`. Others go to `fallback`, where PyTorch may make a graph for
    sizes that vary. Dynamo would otherwise take that graph for these shapes too.

    Compiled code cannot be pickled, so a pickle holds the original class.
    """
    kind, limit = type(model), max(dynamo_config.recompile_limit, _MOST_GRAPHS)
    # Dynamo would miss a hook that is added later. Its public `patch` takes 30 µs a call.
    configure = dynamo_config._make_closure_patcher(recompile_limit=limit, skip_nnmodule_hook_guards=False)
    tuned = torch.compile(_entry_to(kind), backend=backend, dynamic=False)
    general = torch.compile(_entry_to(kind), backend=fallback)

    @functools.wraps(kind.forward)
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return kind.forward(self, *args, **kwargs)
        compiled = tuned if sorted(shapes_in((args, kwargs))) == shapes else general
        revert = configure()
        try:
            return compiled(self, *args, **kwargs)
        finally:
            revert()

    def as_original(self: Any, protocol: int) -> Any:
        return object.__new__, (kind,), self.__getstate__()

    def deep_copy(self: Any, memo: dict[int, Any]) -> Any:
        memo[id(self)] = other = object.__new__(type(self))
        other.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return other

    shapes = sorted(shapes)  # keywords may come in any order
    members = {"forward": forward, "__module__": kind.__module__, "__reduce_ex__": as_original}
    members["__deepcopy__"] = getattr(kind, "__deepcopy__", deep_copy)
    twin: torch.nn.Module = object.__new__(type(kind.__name__, (kind,), members))
    object.__setattr__(twin, "__dict__", vars(model))
    return twin


def _entry_to(kind: type[torch.nn.Module]) -> Callable[..., Any]:
    """Dynamo keeps only so many graphs for a code object, so each entry gets a code object of its own."""

    def entry(self: Any, *args: Any, **kwargs: Any) -> Any:
        return kind.forward(self, *args, **kwargs)

    return FunctionType(entry.__code__.replace(), entry.__globals__, closure=entry.__closure__)
