"""A second module over the very state of the user's, whose `forward` is compiled."""

import copy
import functools
import gc
import itertools
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from torch._dynamo import config as dynamo_config

from workbench.models.running.marks import marked_only
from workbench.models.running.state import reachable

Backend = Callable[..., Any]

_numbers = itertools.count()
# After a graph break Dynamo compiles the class's own code, for which the graphs of all twins count together.
_GRAPHS_PER_TWIN = 4


class Router:
    """Calls a class's `forward`, compiled by one of two back ends.

    Inputs of these shapes go to `backend`, if they hold the same Python numbers as the first such call.
    Others go to `fallback`, where PyTorch may make one graph for sizes and numbers that vary. Dynamo would
    otherwise take that graph for these inputs too. `varying` has each shape's axes that are known to vary.
    """

    def __init__(
        self,
        kind: type[torch.nn.Module],
        shapes: list[list[int]],
        backend: Backend,
        fallback: Backend,
        varying: list[list[int]] | None = None,
    ) -> None:
        # If so, plain calls run the original's code, and only a CUDA graph gets the compiled one.
        self.is_host_bound = False
        self.is_general = False  # whether even inputs like the example go to `fallback`
        self.kind, number = kind, next(_numbers)
        limit = dynamo_config.recompile_limit + _GRAPHS_PER_TWIN * number
        # Dynamo would miss a hook that is added later. Its public `patch` takes 30 µs a call.
        self._configure = dynamo_config._make_closure_patcher(
            recompile_limit=limit, skip_nnmodule_hook_guards=False
        )
        self._tuned = torch.compile(_entry_to(kind, number), backend=backend, dynamic=False)
        self._general = torch.compile(_entry_to(kind, number), backend=fallback)
        self._shapes = sorted(shapes)  # keywords may come in any order
        self._varying = [pair for pair in zip(shapes, varying or (), strict=False) if pair[1]]
        self._is_new = True
        self._numbers: set[float] | None = None
        self._compiled_modes: set[tuple[bool, ...]] = set()

    def __call__(self, model: torch.nn.Module, args: Any, kwargs: Any) -> Any:
        held = reachable((args, kwargs))
        tensors = [each for each in held if isinstance(each, torch.Tensor)]
        is_tuned = not self.is_general and self._is_like_example(tensors, held)
        compiled = (self._for_graphs if self.is_host_bound else self._tuned) if is_tuned else self._general
        # The first call compiles, which makes so many objects that the collector takes a sixth of its time.
        pauses, self._is_new = self._is_new and gc.isenabled(), False
        if pauses:
            gc.disable()
        revert = self._configure()
        try:
            if not self._varying:
                return compiled(model, *args, **kwargs)
            with marked_only(tensors, [[] if is_tuned else self._axes_of(each) for each in tensors]):
                return compiled(model, *args, **kwargs)
        finally:
            revert()
            if pauses:
                gc.enable()

    def _is_like_example(self, tensors: list[torch.Tensor], held: list[Any]) -> bool:
        if sorted([list(each.shape) for each in tensors]) != self._shapes:
            return False
        numbers = {each for each in held if type(each) in (int, float)}
        self._numbers = numbers if self._numbers is None else self._numbers
        return self._numbers == numbers

    def _axes_of(self, tensor: torch.Tensor) -> list[int]:
        for shape, axes in self._varying:
            pairs = enumerate(zip(shape, tensor.shape, strict=False))
            if len(shape) == tensor.dim() and all(a == b or axis in axes for axis, (a, b) in pairs):
                return axes
        return []

    def _for_graphs(self, /, *args: Any, **kwargs: Any) -> Any:
        if _is_capturing():
            with torch.compiler.set_stance("eager_on_recompile"):  # compiling would break the capture
                return self._tuned(*args, **kwargs)
        # The first call in each mode compiles it, ready for a capture.
        mode = torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_autocast_enabled()
        is_first = mode not in self._compiled_modes
        self._compiled_modes.add(mode)
        return (self._tuned if is_first else self.kind.forward)(*args, **kwargs)


def twin_of(model: torch.nn.Module, router: Router) -> torch.nn.Module:
    """It is an instance of the model's class, and shares its parameters, buffers, hooks and mode.

    Compiled code cannot be pickled, so a pickle holds the original class.
    """
    kind = type(model)

    @functools.wraps(kind.forward)
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return kind.forward(self, *args, **kwargs)
        return router(self, args, kwargs)

    def as_original(self: Any, protocol: int) -> Any:
        return object.__new__, (kind,), self.__getstate__()

    def deep_copy(self: Any, memo: dict[int, Any]) -> Any:
        memo[id(self)] = other = object.__new__(type(self))
        other.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return other

    members = {"forward": forward, "__module__": kind.__module__, "__reduce_ex__": as_original}
    members["__deepcopy__"] = getattr(kind, "__deepcopy__", deep_copy)
    twin: torch.nn.Module = object.__new__(type(kind.__name__, (kind,), members))
    object.__setattr__(twin, "__dict__", vars(model))
    return twin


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
