"""A problem: the part of a graph that is solved as one."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from workbench.ops.base import Anchor, Argument, Call, Step
from workbench.ops.pointwise import IDENTITY, POINTWISE
from workbench.tensors.specs import Shape, TensorSpec, format_shape


@dataclass(frozen=True)
class Problem:
    """Steps that run in f32 or f64, the last of which is rounded into the output.

    At most one step, the anchor, is not pointwise. The steps that compute its operand are its prologue, and
    those that lead from it to the output are its epilogue. The inputs that the anchor loads come first, and
    no other step reads them. Per-channel inputs are shaped to broadcast.
    """

    inputs: tuple[TensorSpec, ...]
    steps: tuple[Step, ...]
    output: TensorSpec
    # The anchor's Op travels with the problem, so a measuring process need not have it registered.
    op: Anchor = field(default=IDENTITY, compare=False, repr=False)
    # The prologue's values that are outputs too, by name.
    saved: tuple[tuple[str, TensorSpec], ...] = ()
    # An axis of the output whose size is a capacity. Each call gives its actual size, where kernels stop.
    varying_axis: int | None = None

    def __str__(self) -> str:
        return self.key

    @property
    def operation(self) -> str:
        return self.op.name

    @cached_property
    def anchor(self) -> Step | None:
        return next((step for step in self.steps if step.op == self.operation), None)

    @cached_property
    def call(self) -> Call:
        step = self.anchor or Step(self.operation, ())
        return Call(step, self.inputs[: len(step.arguments) - self.op.takes_prologue], self.output)

    @property
    def attributes(self) -> Any:
        return self.call.attributes

    @property
    def operands(self) -> tuple[TensorSpec, ...]:
        """The inputs that the anchor loads itself."""
        return self.call.operands

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        """The output, then the anchor's statistics, and then the saved values."""
        return (*self.op.outputs(self.call), *(spec for _, spec in self.saved))

    def input(self, name: str) -> TensorSpec:
        return self.inputs[int(name[1:])]

    @property
    def fused_steps(self) -> list[tuple[str, Step]]:
        """The steps of the prologue and the epilogue, each with the name of its result."""
        return [(f"t{index}", step) for index, step in enumerate(self.steps) if step is not self.anchor]

    @property
    def anchor_result(self) -> str:
        """The name of the anchor's own value."""
        return f"t{self.steps.index(self.call.step)}"

    @property
    def prologue(self) -> list[tuple[str, Step]]:
        return self.steps_for(self.call.step.arguments[0]) if self.op.takes_prologue else []

    def steps_for(self, value: Argument) -> list[tuple[str, Step]]:
        """The fused steps that compute a value from the inputs and the anchor's result."""
        needed = {value}
        for name, step in reversed(self.fused_steps):
            if name in needed:
                needed.update(step.arguments)
        return [(name, step) for name, step in self.fused_steps if name in needed]

    @property
    def fused_inputs(self) -> dict[str, TensorSpec]:
        return {f"x{index}": spec for index, spec in enumerate(self.inputs) if index >= len(self.operands)}

    @property
    def fused_shape(self) -> Shape:
        return self.op.fused_shape(self.call)

    @property
    def result(self) -> str:
        """The name of the value that the epilogue stores, or else that the prologue gives to the anchor."""
        if self.op.takes_prologue and not self.op.takes_epilogue:
            return str(self.call.step.arguments[0])
        return f"t{len(self.steps) - 1}" if self.steps else "x0"

    @property
    def accumulator(self) -> str:
        """The dtype that the anchor accumulates in."""
        return self.op.accumulator(self.call)

    @property
    def arithmetic(self) -> str:
        """The dtype that the fused steps compute in. Writing s32 takes f64, as f32 cannot hold every s32."""
        written = {self.output.dtype, *(POINTWISE[step.op].rounds_to(step) for _, step in self.fused_steps)}
        is_wide = written & {"f64", "s32"} or any(spec.dtype == "f64" for spec in self.inputs)
        return "f64" if is_wide and "f64" in self.op.dtypes else "f32"

    @property
    def reduction_length(self) -> int:
        return self.op.reduction_length(self.call)

    @cached_property
    def key(self) -> str:
        """Histories find their rows by this text, so it is permanent. `keys.outline_of` reads it back."""
        main = self.operands[: self.op.main_operands]
        words = [
            self.operation,
            ":".join(format_shape(spec.shape) for spec in main or [self.output]),
            ":".join(spec.dtype for spec in (*main, self.output)),
            ":".join(spec.tag for spec in (*main, self.output)),
            *self.op.key_words(self.call),
            *(f"x{index}={spec}" for index, spec in enumerate(self.inputs) if index >= len(main)),
            *(f"{name}={POINTWISE[step.op].key_word(step)}" for name, step in self.fused_steps),
            *(f"save_{name}={spec}" for name, spec in self.saved),
            "" if self.varying_axis is None else f"varying_axis={self.varying_axis}",
        ]
        return " ".join(word for word in words if word)

    @property
    def flops(self) -> int:
        before = len(self.prologue)
        fused = math.prod(self.fused_shape) * before + self.output.size * (len(self.fused_steps) - before)
        return self.op.flops(self.call) + fused * self.op.counts_fused_flops

    @property
    def nbytes(self) -> int:
        """The memory that its tensors take."""
        return sum(spec.span_bytes for spec in (*self.inputs, *self.outputs))

    @cached_property
    def traffic(self) -> int:
        """The bytes that must move: each element that affects the result, and each output, once."""
        return sum(self.bytes_read) + self.bytes_written

    @property
    def bytes_written(self) -> int:
        return sum(spec.nbytes for spec in self.outputs)

    @property
    def bytes_read(self) -> list[int]:
        """The least that must be read of each input."""
        if not math.prod(self.fused_shape):
            return [0] * len(self.inputs)
        return [*self.op.bytes_read(self.call), *(spec.nbytes for spec in self.fused_inputs.values())]

    def columns(self) -> dict[str, Any]:
        """What a history row says about its problem, beside the key."""
        columns = {"operation": self.operation, "flops": float(self.flops), "bytes": float(self.traffic)}
        return columns | self.op.columns(self.call)
