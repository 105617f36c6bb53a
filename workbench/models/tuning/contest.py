"""One problem of a model: PyTorch's way of running it against ours."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from workbench.models.aten.builder import Folded
from workbench.models.aten.nodes import arguments
from workbench.models.aten.steps import BATCHNORM_PARAMETERS
from workbench.models.record import PartRecord
from workbench.models.running.capture import by_inductor
from workbench.models.running.folding import fold_batchnorms
from workbench.models.running.operator import register, run
from workbench.models.tuning.checking import disagreement
from workbench.models.tuning.recording import Sample
from workbench.models.tuning.stopwatch import Stopwatch
from workbench.plans.choosing import Decision
from workbench.workloads.search_spaces import Task

_HOPELESS = 2  # no search makes first guesses this many times faster
_FLOPS_PER_BYTE = 100
_LIBRARY_CALLS = ("matmul", "conv", "attention")  # Inductor writes a kernel of its own for all else


class Search:
    """What the sweeps of one problem have found."""

    def __init__(self, task: Task, record: PartRecord) -> None:
        self.task, self.record = task, record
        self.winner: Decision | None = None  # the fastest of ours
        self.runners_up: list[Decision] = []

    @property
    def model_us(self) -> float:
        """What the model spends here, on the faster side so far."""
        times = (self.record.pytorch_us, self.record.workbench_us)
        return self.record.calls * min(filter(None, times), default=0)

    @property
    def is_worth_searching(self) -> bool:
        return bool(self.record.workbench_us)


class Contest(Search):
    def __init__(self, sample: Sample, task: Task, record: PartRecord) -> None:
        super().__init__(task, record)
        self._part, self._values = sample.part, sample.values

    @property
    def is_worth_searching(self) -> bool:
        return self.gain > 1 / _HOPELESS

    @property
    def key(self) -> str:
        return self._part.key

    @property
    def gain(self) -> float:
        """PyTorch's time alone over ours, or 0 if ours is unknown."""
        ours, theirs = self.record.workbench_us, self.record.pytorch_us
        return theirs / ours if ours and theirs else 0

    @property
    def work(self) -> float:
        """A guess, in bytes, at what the model spends here, for before anything is timed."""
        problem = self._part.stage.problem
        return self.record.calls * (problem.traffic + problem.flops / _FLOPS_PER_BYTE)

    @property
    def is_fusable(self) -> bool:
        """Whether Inductor could merge it with the calls before and after it."""
        return not any(word in self._part.operation for word in _LIBRARY_CALLS)

    @cached_property
    def pytorchs(self) -> Callable[[], Any]:
        """The part's own calls, compiled by Inductor, so that PyTorch fuses what it can too."""
        graph, operands = Graph(), self._part.operands
        copies = {node: graph.placeholder(node.name) for node in operands}
        for node in self._part.nodes:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output((copies[self._part.result],))
        inputs = [self._values[node] for node in operands]
        call = partial(by_inductor(GraphModule({}, graph), inputs), *inputs)
        call()
        return call

    def time_pytorch(self, stopwatch: Stopwatch) -> None:
        self.record.pytorch_us = stopwatch.parts({"theirs": self.pytorchs}, list(self._values.values()))[
            "theirs"
        ]

    def settle(self, stopwatch: Stopwatch) -> None:
        """Checks our winner on the model's own values, and times it afresh, in turns with PyTorch's."""
        assert self.winner
        record, ours = self.record, self._take(self.winner)
        if fault := disagreement([ours()], self.pytorchs()):
            record.runs_on, record.reason = "pytorch", f"Ours disagrees with PyTorch on the example: {fault}."
            record.workbench_us = None
            return
        times = stopwatch.parts(
            {"ours": ours, "theirs": self.pytorchs}, [*self._values.values(), *self._inputs]
        )
        record.workbench_us, record.pytorch_us = times["ours"], times["theirs"]
        is_ours = times["ours"] < times["theirs"]
        record.runs_on = "workbench" if is_ours else "pytorch"
        ratio = max(times.values()) / min(times.values())
        record.reason = f"{'Ours' if is_ours else 'PyTorch'} is {ratio:.2f} times as fast."

    def overrule(self, *, is_ours: bool) -> None:
        """The whole model was faster with the loser of the race."""
        self.record.runs_on = "workbench" if is_ours else "pytorch"
        self.record.reason += f" But the whole model is faster with {'ours' if is_ours else 'PyTorch'} here."

    def adopt(self, runner_up: Decision, stopwatch: Stopwatch) -> None:
        """The whole model was faster with it."""
        self.record.workbench_us = stopwatch.parts({"ours": self._take(runner_up)}, self._inputs)["ours"]
        self.record.reason += " This runner-up of the sweep makes the whole model faster still."

    def _take(self, decision: Decision) -> Callable[[], torch.Tensor]:
        self.winner = decision
        self.record.solver, self.record.config = decision.search_space.solver.id, dict(decision.config)
        return partial(run, register(self._part, decision), self._inputs)

    @cached_property
    def _inputs(self) -> list[torch.Tensor]:
        return [self._value(source) for source in self._part.sources]

    def _value(self, source: Node | Folded) -> torch.Tensor:
        if isinstance(source, Node):
            return self._values[source]
        given = arguments(source.batchnorm)
        parameters = [self._values[given[name]] for name in BATCHNORM_PARAMETERS]
        return fold_batchnorms(parameters, given["eps"])[source.row].clone()
