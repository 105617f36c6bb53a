"""The plan of a graph that has Dims. It has built the kernels of every range, and each call picks one."""

import copy
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from workbench.core.errors import Unsupported
from workbench.engines.base import Buffer, Engine
from workbench.engines.compiling import compile_all
from workbench.plans.arrays import describe
from workbench.plans.bound_call import BoundCall
from workbench.plans.choosing import Decision
from workbench.plans.invokers import Invocations
from workbench.plans.known_calls import remember
from workbench.plans.plan import Plan, by_name
from workbench.solvers.base import InvokeParams, Invoker
from workbench.solvers.strided_copy import strided_copy_kernel
from workbench.tensors.dims import Sizes
from workbench.workloads.graph.padded import PaddedProgram
from workbench.workloads.graph.varying import VaryingProgram


class VaryingPlan(Plan):
    """`ranges` says, for each problem, which sizes it serves."""

    _program: VaryingProgram

    def __init__(
        self, program: VaryingProgram, chosen: Sequence[Decision], engine: Engine, busy_wait_us: int
    ) -> None:
        compile_all([kernel for each in chosen for kernel in each.solution.all_kernels], engine.device)
        super().__init__(program, chosen, engine, busy_wait_us)
        self.ranges = [program.describe(tops) for tops, each in program.ranges.items() for _ in each.steps]
        self._by_range = {
            tops: _RangePlan(each, chosen, engine, self) for tops, each in program.ranges.items()
        }
        self._by_shapes: dict[Hashable, _RangePlan] = {}

    def __call__(self, tensors: Mapping[str, Any] | None = None, /, **named: Any) -> dict[str, Any]:
        """The arrays' shapes set the Dims. The options are those of any plan's call."""
        return self._plan_for(tensors, named)(tensors, **named)

    def bind(self, tensors: Mapping[str, Any] | None = None, /, **named: Any) -> BoundCall:
        return self._plan_for(tensors, named).bind(tensors, **named)

    def _plan_for(self, tensors: Any, named: Mapping[str, Any]) -> "_RangePlan":
        program, arguments = self._program, named if tensors is None else by_name(tensors, named)
        shapes = {name: _shape(name, arguments[name]) for name in program.sizing_inputs if name in arguments}
        if (plan := self._by_shapes.get(key := (*shapes.items(),))) is None:
            sizes = program.sizes_of(shapes)
            plan = self._by_range[program.range_of(sizes)].at(sizes)
            plan._ports = program.ports_at(sizes)
            remember(self._by_shapes, key, plan)
        plan._engine = self._engine  # which has the latest busy wait
        return plan

    def _label(self, index: int) -> str:
        return f"{self.ranges[index]}: {self.problems[index]}"

    def _prepare_launches(self, engine: Engine) -> None:
        """Each range prepares its own."""

    def _export_cuda(self, target: Path) -> None:
        example = ", ".join(f"{name}={dim.max}" for name, dim in self._program.dims.items())
        raise Unsupported(f"Only a plan of fixed sizes exports as source. Plan graph.at({example}), say.")


class _RangePlan(Plan):
    """It can be called only once `at` has given it sizes."""

    _program: PaddedProgram

    def __init__(
        self, program: PaddedProgram, chosen: Sequence[Decision], engine: Engine, whole: Plan
    ) -> None:
        super().__init__(program, chosen, engine, whole.busy_wait_us)
        self._own_workspace = whole._own_workspace
        self._copier = strided_copy_kernel(engine) if program.padded else None
        self._sizes: Sizes = {}

    def at(self, sizes: Sizes) -> "_RangePlan":
        """It shares the kernels, the workspace and the packed weights."""
        plan = copy.copy(self)
        plan._sizes, plan._known_calls = sizes, {}
        return plan

    def _steps(
        self, pointers: Mapping[str, int], call: InvokeParams, prepacked: Mapping[int, Buffer]
    ) -> Invocations:
        padded = {name: call.workspace + offset for name, offset in self._program.padded.items()}
        steps = super()._steps({**pointers, **padded}, call, prepacked)
        sizes = self._program.actual_sizes(self._sizes)
        return [
            (invoker, replace(params, actual_size=size))
            for (invoker, params), size in zip(steps, sizes, strict=True)
        ]

    def _invocations(
        self, pointers: Mapping[str, int], call: InvokeParams, prepacked: Mapping[int, Buffer]
    ) -> Invocations:
        program, steps = self._program, self._steps(pointers, call, prepacked)
        if self._copier is None:
            return steps
        before: list[tuple[Invoker, InvokeParams]] = [
            (fill.invoker(self._copier), replace(call, outputs=(call.workspace + program.padded[name],)))
            for name, fill in program.fills(self._sizes)
        ]
        after: Invocations = []
        for name in filter(program.padded.__contains__, self._ports):
            port, ends = self._ports[name], [(pointers[name],), (call.workspace + program.padded[name],)]
            source, target = reversed(ends) if port.is_written else ends
            invoker = program.copy_of(port, self._sizes).invoker(self._copier)
            (after if port.is_written else before).append(
                (invoker, replace(call, inputs=source, outputs=target))
            )
        return before + steps + after


def _shape(name: str, value: Any) -> tuple[int, ...]:
    shape = getattr(value, "shape", None)
    return shape if isinstance(shape, tuple) else describe(name, value).shape
