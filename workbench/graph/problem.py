"""A problem: the part of a graph that is solved as one."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from workbench.graph.pointwise import POINTWISE
from workbench.graph.tensors import TensorSpec, format_shape

# `x0` is the first input, `t0` the first step's result, and a float is itself.
Argument = str | float


@dataclass(frozen=True)
class Step:
    op: str
    arguments: tuple[Argument, ...]
    # A pointwise operation's numeric attributes, all of them, in order; for a cast, its dtype.
    attributes: tuple[Any, ...] = ()

    def __str__(self) -> str:
        is_default = self.op in POINTWISE and self.attributes == tuple(POINTWISE[self.op].attributes.values())
        return f"{self.op}({','.join(map(str, self.arguments + (() if is_default else self.attributes)))})"


@dataclass(frozen=True)
class Problem:
    """Steps that run in f32, the last of which is rounded into the output.

    A matmul can only be the first step, and then multiplies `x0` by `x1`, which no other step reads.
    """

    inputs: tuple[TensorSpec, ...]
    steps: tuple[Step, ...]
    output: TensorSpec

    def __str__(self) -> str:
        return self.key

    @property
    def operation(self) -> str:
        return "matmul" if self.steps and self.steps[0].op == "matmul" else "pointwise"

    @property
    def chain(self) -> list[tuple[str, Step]]:
        """The pointwise steps, each with the name of its result."""
        return [(f"t{index}", step) for index, step in enumerate(self.steps) if step.op != "matmul"]

    @property
    def chain_inputs(self) -> dict[str, TensorSpec]:
        first = 2 if self.operation == "matmul" else 0
        return {f"x{index}": spec for index, spec in enumerate(self.inputs) if index >= first}

    @property
    def result(self) -> str:
        """The value that is stored. With no steps, the problem copies its input."""
        return f"t{len(self.steps) - 1}" if self.steps else "x0"

    @property
    def reduction_length(self) -> int:
        return self.inputs[0].shape[-1] if self.operation == "matmul" else 0

    @cached_property
    def key(self) -> str:
        """Histories find their rows by this text, so its form is permanent."""
        if self.operation == "matmul":
            shapes = ":".join(format_shape(spec.shape) for spec in self.inputs[:2])
        else:
            shapes = format_shape(self.output.shape)
        words = [self.operation, shapes, self._join("dtype"), self._join("layout")]
        words += [f"{name}={spec}" for name, spec in self.chain_inputs.items()]
        words += [f"{name}={step}" for name, step in self.chain]
        return " ".join(word for word in words if word)

    @property
    def flops(self) -> int:
        """A matmul counts 2 per multiply-add and nothing for its chain; a chain alone, 1 per step."""
        per_element = 2 * self.reduction_length if self.operation == "matmul" else len(self.steps)
        return self.output.size * per_element

    @property
    def nbytes(self) -> int:
        """The least traffic: each input read once and the output written once."""
        return sum(spec.nbytes for spec in self.inputs) + self.output.nbytes

    def columns(self) -> dict[str, Any]:
        """What a history row says about its problem, beside the key."""
        columns = {"operation": self.operation, "flops": float(self.flops), "bytes": float(self.nbytes)}
        columns |= {"dtypes": self._join("dtype"), "layouts": self._join("layout")}
        if self.operation == "matmul":
            *batch, m, n = self.output.shape
            columns |= {"batch": math.prod(batch), "m": m, "n": n, "k": self.reduction_length}
        return columns

    def _join(self, attribute: str) -> str:
        main = (*self.inputs[:2], self.output) if self.operation == "matmul" else (self.output,)
        return ":".join(getattr(spec, attribute) for spec in main)
