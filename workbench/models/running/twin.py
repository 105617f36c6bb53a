"""A second module over the very state of the user's, whose `forward` is compiled."""

import copy
import functools
import itertools
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from torch._dynamo import config as dynamo_config

from workbench.models.running.state import reachable

_numbers = itertools.count()
# After a graph break Dynamo compiles the class's own code, for which the graphs of all twins count together.
_GRAPHS_PER_TWIN = 4
_HOST_BOUND = "_workbench_is_host_bound"  # of the twin's class, as its instance has no attributes of its own


def compiled_twin(
    model: torch.nn.Module,
    shapes: list[list[int]],
    backend: Callable[..., Any],
    fallback: Callable[..., Any],
    *,
    is_host_bound: bool = False,
) -> torch.nn.Module:
    """It is an instance of the model's class, and shares its parameters, buffers, hooks and mode.

    Inputs of these shapes go to `backend`, if they hold the same Python numbers as the first such call.
    Others go to `fallback`, where PyTorch may make one graph for sizes and numbers that vary. Dynamo would
    otherwise take that graph for these inputs too.

    If it `is_host_bound`, plain calls run the original's code, and only a CUDA graph gets the compiled one.

    Compiled code cannot be pickled, so a pickle holds the original class.
    """
    kind, number = type(model), next(_numbers)
    limit = dynamo_config.recompile_limit + _GRAPHS_PER_TWIN * number
    # Dynamo would miss a hook that is added later. Its public `patch` takes 30 µs a call.
    configure = dynamo_config._make_closure_patcher(recompile_limit=limit, skip_nnmodule_hook_guards=False)
    tuned = torch.compile(_entry_to(kind, number), backend=backend, dynamic=False)
    general = torch.compile(_entry_to(kind, number), backend=fallback)

    shapes = sorted(shapes)  # keywords may come in any order
    first: dict[str, set[float]] = {}
    compiled_modes: set[tuple[bool, ...]] = set()

    def is_like_example(held: list[Any]) -> bool:
        if sorted(list(each.shape) for each in held if isinstance(each, torch.Tensor)) != shapes:
            return False
        numbers = {each for each in held if type(each) in (int, float)}
        return first.setdefault("numbers", numbers) == numbers

    def for_graphs(*args: Any, **kwargs: Any) -> Any:
        if _is_capturing():
            with torch.compiler.set_stance("eager_on_recompile"):  # compiling would break the capture
                return tuned(*args, **kwargs)
        # The first call in each mode compiles it, ready for a capture.
        mode = torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_autocast_enabled()
        is_first = mode not in compiled_modes
        compiled_modes.add(mode)
        return (tuned if is_first else kind.forward)(*args, **kwargs)

    @functools.wraps(kind.forward)
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return kind.forward(self, *args, **kwargs)
        compiled = tuned if is_like_example(reachable((args, kwargs))) else general
        if compiled is tuned and getattr(type(self), _HOST_BOUND):
            compiled = for_graphs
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

    members = {"forward": forward, "__module__": kind.__module__, "__reduce_ex__": as_original}
    members[_HOST_BOUND] = is_host_bound
    members["__deepcopy__"] = getattr(kind, "__deepcopy__", deep_copy)
    twin: torch.nn.Module = object.__new__(type(kind.__name__, (kind,), members))
    object.__setattr__(twin, "__dict__", vars(model))
    return twin


def mark_host_bound(twin: torch.nn.Module) -> None:
    setattr(type(twin), _HOST_BOUND, True)


def _is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def _entry_to(kind: type[torch.nn.Module], number: int) -> Callable[..., Any]:
    """Dynamo keeps only so many graphs for a code object, so each entry gets a code object of its own.

    It remembers by name which sizes have varied, so each twin gets a name of its own.
    """

    def entry(self: Any, *args: Any, **kwargs: Any) -> Any:
        return kind.forward(self, *args, **kwargs)

    code = entry.__code__.replace(co_name=f"entry_{number}")
    return FunctionType(code, entry.__globals__, closure=entry.__closure__)
