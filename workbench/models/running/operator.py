"""The custom operation `workbench::run`, by which PyTorch calls a part's kernels."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import torch

from workbench.core.files import digest
from workbench.engines.base import Launch
from workbench.engines.registry import open_engine
from workbench.graph.buffers import POINTER_ALIGNMENT, as_part
from workbench.models.aten.builder import Placement
from workbench.models.aten.parts import Part
from workbench.plans.choosing import Decision
from workbench.solvers.base import InvokeParams, in_sequence
from workbench.space.knobs import config_json

_MOST_BINDINGS = 256  # PyTorch's allocator soon repeats its addresses, so a model needs few


class Runner:
    """Queues a part's kernels on PyTorch's current stream, with memory from PyTorch's allocator."""

    def __init__(self, part: Part, decision: Decision, ready: tuple[int, ...]) -> None:
        """`ready` numbers the inputs that no kernel just before this part writes."""
        self.inputs = [Placement.of(source) for source in part.sources]
        self.output, self.device = Placement.of(part.result), part.device
        names = list(part.graph.inputs)
        self._reads = [(names.index(str(name)), start) for name, start in map(as_part, part.stage.inputs)]
        self._ready = tuple(position for position, (index, _) in enumerate(self._reads) if index in ready)
        self._engine = open_engine(decision.search_space.device)
        self._actual_size: int | None = None
        self._build(decision)
        is_cuda = self.device.type == "cuda"
        self._stream = (
            partial(torch._C._cuda_getCurrentRawStream, self.device.index) if is_cuda else lambda: None
        )

    def with_config_of(self, decision: Decision) -> "Runner":
        other = copy.copy(self)
        other._build(decision)
        return other

    def stopping_at(self, actual_size: int, inputs: list[Placement], output: Placement) -> "Runner":
        """For one of the sizes in the range that its kernels were built for."""
        other = copy.copy(self)
        other._actual_size, other.inputs, other.output = actual_size, inputs, output
        other._launch_at = lru_cache(_MOST_BINDINGS)(other._bind)
        return other

    def _build(self, decision: Decision) -> None:
        self.choice, self._solution = _choice_of(decision), replace(decision.solution, fp16_alt=None)
        with self._engine.active():
            self._invoker = self._solution.build(self._engine)
        self._launch_at = lru_cache(_MOST_BINDINGS)(self._bind)

    def __call__(self, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        inputs = [
            each
            if each.stride() == wanted.strides and not each.data_ptr() % POINTER_ALIGNMENT
            else _placed(each, wanted)
            for each, wanted in zip(inputs, self.inputs, strict=True)
        ]
        output, size = self.output.empty(self.device), self._solution.workspace_size
        workspace = torch.empty(size, dtype=torch.uint8, device=self.device) if size else output
        pointers = tuple([each.data_ptr() for each in inputs])
        self._launch_at(pointers, output.data_ptr(), workspace.data_ptr(), self._stream())()
        return output

    def _bind(self, pointers: tuple[int, ...], output: int, workspace: int, stream: int | None) -> Launch:
        engine, inputs = self._engine, tuple(pointers[index] + start for index, start in self._reads)
        params = InvokeParams(inputs, (output,), workspace, engine.as_stream(stream))
        with engine.active():
            launches = self._invoker.launches(
                replace(
                    params, dependent_launch=True, ready_inputs=self._ready, actual_size=self._actual_size
                )
            )
        return engine.standalone(in_sequence(launches))


def _placed(tensor: torch.Tensor, wanted: Placement) -> torch.Tensor:
    """A copy with the strides and alignment that the kernel was built for, unless it has them in effect."""
    axes = zip(wanted.shape, wanted.strides, tensor.stride(), strict=True)
    if (
        all(size == 1 or ours == theirs for size, ours, theirs in axes)
        and not tensor.data_ptr() % POINTER_ALIGNMENT
    ):
        return tensor
    copy, distinct = wanted.empty(tensor.device), tuple(slice(None if each else 1) for each in wanted.strides)
    copy[distinct] = tensor[distinct]
    return copy


def _choice_of(decision: Decision) -> tuple[Any, ...]:
    space = decision.search_space
    return space.workload.key, space.device, space.solver.id, config_json(decision.config)


_runners: dict[str, Runner] = {}


class Substitution:
    """While it is entered, compiled graphs run the second config of each pair in place of the first."""

    def __init__(self, pairs: Sequence[tuple[Decision, Decision]]) -> None:
        others = {_choice_of(usual): other for usual, other in pairs}
        self._usual = {name: each for name, each in _runners.items() if each.choice in others}
        self._others = {name: each.with_config_of(others[each.choice]) for name, each in self._usual.items()}

    def __enter__(self) -> None:
        _runners.update(self._others)

    def __exit__(self, *exception: object) -> None:
        _runners.update(self._usual)


def name_of(part: Part, decision: Decision, ready: tuple[int, ...]) -> str:
    """It is the same in every process, so Inductor's cache works."""
    placements = [Placement.of(each) for each in (*part.sources, part.result)]
    facts = (part.key, part.stage.inputs, placements, part.device, ready, decision.search_space.solver.id)
    kernels = [kernel.key for kernel in decision.solution.kernels]
    return digest(repr(facts), config_json(decision.config), *kernels)


def register(part: Part, decision: Decision, ready: tuple[int, ...] = ()) -> str:
    """The name by which `run` finds the part."""
    if (name := name_of(part, decision, ready)) not in _runners:
        _runners[name] = Runner(part, decision, ready)
    return name


_library = torch.library.Library("workbench", "FRAGMENT")


def define(name: str, schema: str, call: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """torch.library.custom_op would add more host time to each call than all the rest takes."""
    _library.define(name + schema, tags=(torch.Tag.needs_exact_strides,))
    _library.impl(name, call, "CompositeExplicitAutograd")
    torch.library.register_fake(f"workbench::{name}", fake, lib=_library)
    return getattr(torch.ops.workbench, name).default


run = define(
    "run",
    "(str part, Tensor[] inputs) -> Tensor",
    lambda part, inputs: _runners[part](inputs),
    lambda part, inputs: _runners[part].output.empty(inputs[0].device),
)
