"""Calls a model on its example, always from the same state."""

import contextlib
import copy
from collections import OrderedDict, deque
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import torch

from workbench.core.errors import Error
from workbench.models.running.state import reachable, tensors_in

_CONTAINERS = (dict, OrderedDict, list, deque)
_HALVES = (torch.float16, torch.bfloat16)


class Example:
    """A call may change the inputs, as by growing a cache, and the model's state. `restore` undoes that."""

    def __init__(self, model: torch.nn.Module, inputs: Any) -> None:
        self._model, self._inputs = model, inputs
        is_named, is_listed = isinstance(inputs, Mapping), type(inputs) in (tuple, list)
        self.args = () if is_named else tuple(inputs) if is_listed else (inputs,)
        self.kwargs = dict(inputs) if is_named else {}
        self._modules = [(each, dict(vars(each)), tensors_in(_state_of(each))) for each in model.modules()]
        held = reachable(self._state())
        self._containers = [(each, copy.copy(each)) for each in held if type(each) in _CONTAINERS]
        self._tensors = tensors_in(self._state())
        self._is_inference = any(each.is_inference() for each in self._tensors)  # no other mode may write one
        dense = (each for each in self._tensors if each.layout == torch.strided and not each.is_meta)
        self._written = [(each, each.detach().clone()) for each in dense]
        try:
            returned = self.call(model)
            self._written = [pair for pair in self._written if not torch.equal(*pair)]
            self.expected = self._results(returned)
        except Exception as error:  # the user's own code
            raise Error(f"The model failed on the example inputs: {type(error).__name__}: {error}") from error
        finally:
            self.restore()

    def call(self, model: Callable[..., Any]) -> Any:
        with torch.inference_mode() if self._is_inference else contextlib.nullcontext():
            return model(*self.args, **self.kwargs)

    def results_of(self, model: Callable[..., Any]) -> list[torch.Tensor]:
        try:
            return self._results(self.call(model))
        finally:
            self.restore()

    @cached_property
    def results_in_f32(self) -> list[torch.Tensor]:
        """Of a copy of the model and the inputs. Empty if that fails, as for want of memory."""
        uses_cudnn = torch.backends.cudnn.enabled
        torch.backends.cudnn.enabled = False  # it would round to TF32, which is no finer than f16
        try:
            narrow = (each for each in (*self._model.parameters(), *self._tensors) if each.dtype in _HALVES)
            wide = {id(each): each.detach().float() for each in narrow}
            return Example(*copy.deepcopy((self._model, self._inputs), wide)).expected if wide else []
        except Exception:  # the user's own code
            return []
        finally:
            torch.backends.cudnn.enabled = uses_cudnn

    def restore(self) -> None:
        # A module that replaced a tensor gets all its attributes back, such as the length of a cached table.
        changed = [
            (vars(module), attributes)
            for module, attributes, tensors in self._modules
            if list(map(id, tensors_in(_state_of(module)))) != list(map(id, tensors))
        ]
        for container, saved in (*changed, *self._containers):
            if isinstance(container, dict):  # never emptied, as another thread may be using the module
                container.update(saved)
                for key in container.keys() - saved.keys():
                    del container[key]
            else:
                container.clear()
                container.extend(saved)
        for tensor, saved in self._written:
            with torch.inference_mode(tensor.is_inference()), torch.no_grad():
                tensor.copy_(saved)

    def _state(self) -> list[Any]:
        return [self.args, self.kwargs, [_state_of(module) for module, *_ in self._modules]]

    def _results(self, returned: Any) -> list[torch.Tensor]:
        """Copies of what a call returned, wrote into the state, or added to it."""
        known = set(map(id, self._tensors))
        added = [each for each in tensors_in(self._state()) if id(each) not in known]
        return [
            each.detach().clone() for each in (*tensors_in(returned), *added, *(t for t, _ in self._written))
        ]


def _state_of(module: torch.nn.Module) -> list[Any]:
    """It may also keep tensors in plain attributes, or in lists."""
    return [module._buffers, *filter(_holds_only_state, vars(module).values())]


def _holds_only_state(value: Any) -> bool:
    if isinstance(value, list | tuple | deque):
        return all(map(_holds_only_state, value))
    return isinstance(value, torch.Tensor) and not isinstance(value, torch.nn.Parameter)
