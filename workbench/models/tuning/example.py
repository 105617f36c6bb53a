"""Calls a model on its example, always from the same state."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from workbench.core.errors import Error
from workbench.models.running.state import reachable, tensors_in


class Example:
    """A call may change the inputs, as by growing a cache, and the model's buffers. `restore` undoes that."""

    def __init__(self, model: torch.nn.Module, inputs: Any) -> None:
        is_named, is_listed = isinstance(inputs, Mapping), type(inputs) in (tuple, list)
        self.args = () if is_named else tuple(inputs) if is_listed else (inputs,)
        self.kwargs = dict(inputs) if is_named else {}
        self._state = (self.args, self.kwargs, [module._buffers for module in model.modules()])
        self._containers = [
            (each, each.copy()) for each in reachable(self._state) if type(each) in (dict, list)
        ]
        self._tensors = tensors_in(self._state)
        self._written = [(each, each.detach().clone()) for each in self._tensors]
        try:
            returned = self.call(model)
            self._written = [pair for pair in self._written if not torch.equal(*pair)]
            self.expected = self._results(returned)
        except Exception as error:  # the user's own code
            raise Error(f"The model failed on the example inputs: {type(error).__name__}: {error}") from error
        finally:
            self.restore()

    def call(self, model: Callable[..., Any]) -> Any:
        return model(*self.args, **self.kwargs)

    def results_of(self, model: Callable[..., Any]) -> list[torch.Tensor]:
        try:
            return self._results(self.call(model))
        finally:
            self.restore()

    def restore(self) -> None:
        for container, saved in self._containers:
            container.clear()
            (container.update if isinstance(container, dict) else container.extend)(saved)
        for tensor, saved in self._written:
            with torch.inference_mode(tensor.is_inference()), torch.no_grad():
                tensor.copy_(saved)

    def _results(self, returned: Any) -> list[torch.Tensor]:
        """Copies of what a call returned, wrote into the state, or added to it."""
        known = set(map(id, self._tensors))
        added = [each for each in tensors_in(self._state) if id(each) not in known]
        return [
            each.detach().clone() for each in (*tensors_in(returned), *added, *(t for t, _ in self._written))
        ]
