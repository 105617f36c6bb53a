"""The back end while a model is tuned: it keeps each graph, and the values that reach each part."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._dynamo.exc import RestartAnalysis
from torch.fx import GraphModule, Interpreter, Node
from torch.utils._pytree import tree_map_only

from workbench.core.errors import Unsupported
from workbench.models.aten.parts import Part
from workbench.models.running.capture import Capture, compile_fx, why_failed


@dataclass
class Sample:
    """A part, with the values that it and PyTorch's calls for it read."""

    part: Part
    values: dict[Node, Any]


class Switch:
    """A compiled graph that runs on Inductor alone, or through its capture."""

    def __init__(self, by_inductor: Callable[..., Any], capture: Capture) -> None:
        self.by_inductor, self.capture = by_inductor, capture
        self.uses_capture, self.calls = True, 0

    def __call__(self, *arguments: Any) -> Any:
        self.calls += 1
        return (self.capture.call if self.uses_capture else self.by_inductor)(*arguments)


class Recorder:
    def __init__(self) -> None:
        self.switches: list[Switch] = []
        self.samples: dict[str, Sample] = {}  # by problem
        self.refusals: list[str] = []  # of whole graphs
        self.later: Callable[..., Any] | None = None  # the back end once the tuning is over

    def __call__(self, graph: GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
        if self.later:
            return self.later(graph, example_inputs)
        try:
            capture = Capture(graph, example_inputs)
            if capture.symbols:
                raise Unsupported("The model itself marks some of its sizes as dynamic.")
        except RestartAnalysis:  # Dynamo traces again
            raise
        except Exception as error:  # PyTorch may fail in any way, and its own route must then still be tried
            self.refusals.append(why_failed(error))
            return compile_fx(graph, example_inputs)
        # A sampler holds its last inputs and results, so none is kept.
        capture.inner = lambda *arguments: _Sampler(capture, self.samples).run(*arguments)
        self.switches.append(Switch(compile_fx(graph, example_inputs), capture))
        return self.switches[-1]


class _Sampler(Interpreter):
    def __init__(self, capture: Capture, samples: dict[str, Sample]) -> None:
        super().__init__(capture.module)
        self._wanted: dict[Node, list[Sample]] = {}
        for part in capture.parts:
            if part.key not in samples:
                samples[part.key] = sample = Sample(part, {})
                for node in {*part.operands, *(each for each in part.sources if isinstance(each, Node))}:
                    self._wanted.setdefault(node, []).append(sample)

    def run_node(self, node: Node) -> Any:
        value = super().run_node(node)
        if node.op == "output":
            # Like Inductor's results, these must have no `_base`, for which the next graph would be compiled.
            return tree_map_only(torch.Tensor, torch.Tensor.detach, value)
        for sample in self._wanted.pop(node, ()):
            sample.values[node] = value.detach() if isinstance(value, torch.Tensor) else value
        return value
