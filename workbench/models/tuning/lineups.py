"""Builds the whole model with a given choice of kernels, and checks it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from workbench.core.errors import Error
from workbench.models.running.capture import why_failed
from workbench.models.tuning.checking import disagreement
from workbench.models.tuning.example import Example
from workbench.models.tuning.recording import Switch
from workbench.plans.choosing import Decision


@dataclass(frozen=True)
class Lineup:
    """The problems that run on our kernels, and the graphs compiled for that. With none, it is Inductor's."""

    decisions: Mapping[str, Decision] = field(default_factory=dict)
    graphs: Mapping[Switch, Callable[..., Any]] = field(default_factory=dict)


class Lineups:
    """All of them share the one twin, and so the same guards and Python between its graphs."""

    def __init__(self, twin: torch.nn.Module, switches: Sequence[Switch], example: Example) -> None:
        self._twin, self._switches, self._example = twin, switches, example
        self.inductors_results = example.results_of(self.model(Lineup()))

    def build(self, decisions: Mapping[str, Decision]) -> Lineup:
        """Raises Error if it fails, or gives other results than the original."""
        graphs = {}
        try:
            for switch in self._switches:
                parts = switch.capture.parts
                if chosen := {part: decisions[part.key] for part in parts if part.key in decisions}:
                    graphs[switch] = switch.capture.compiled(chosen)
            results = self._example.results_of(self.model(lineup := Lineup(decisions, graphs)))
        except Exception as error:  # PyTorch may fail in any way
            raise Error(f"The tuned model failed. {why_failed(error)}") from error
        if fault := self.fault_in(results):
            raise Error(f"The tuned model failed its check: {fault}.")
        return lineup

    def fault_in(self, results: Sequence[torch.Tensor]) -> str | None:
        example = self._example
        return disagreement(results, example.expected, self.inductors_results, lambda: example.results_in_f32)

    def model(self, lineup: Lineup) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            self.install(lineup)
            return self._twin(*args, **kwargs)

        return call

    def install(self, lineup: Lineup) -> None:
        for switch in self._switches:
            switch.uses_capture = switch in lineup.graphs
            switch.capture.inner = lineup.graphs.get(switch, switch.capture.module)
