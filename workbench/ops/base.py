"""The Op interface. docs/adding-an-operation.md implements it for a new operation.

An `Op` infers a graph's node. A `View` moves no data, a pointwise operation is fused, and an `Anchor` is the
operation that a problem is built around. Ops are stateless: a `Node` or a `Call` holds the particulars.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from workbench.core.errors import Error, Unsupported, unknown
from workbench.ops.bounds import Estimate, Tolerance
from workbench.tensors.dtypes import COMMON, DTYPES, INTEGERS, PACKED, value_dtype
from workbench.tensors.specs import Shape, TensorSpec

# A result, and the attributes in their canonical form.
Inferred = tuple[TensorSpec, dict[str, Any]]
# `x0` is a problem's first input, `t0` is its first step's result, and a float is itself.
Argument = str | float
# In the steps of one node, this stands for the result of the step before.
PREVIOUS = "previous"


@dataclass(frozen=True, eq=False)
class Node:
    """An operation applied to its operands in a graph."""

    operands: Sequence["Node | float"]
    attributes: Mapping[str, Any]
    spec: TensorSpec
    statistics: Mapping[str, TensorSpec]  # its further results
    is_image: bool  # an image keeps its layout when it becomes an output

    @property
    def operand_specs(self) -> list[TensorSpec]:
        return [operand.spec for operand in self.operands if isinstance(operand, Node)]


@dataclass(frozen=True)
class Step:
    """An operation within a problem."""

    op: str
    arguments: tuple[Argument, ...]
    attributes: tuple[Any, ...] = ()  # as `Op.step_attributes` gives them

    def __str__(self) -> str:
        return f"{self.op}({','.join(map(str, self.arguments + self.attributes))})"


class Call(NamedTuple):
    """A problem's anchor step, with the tensors that it loads itself and the problem's output."""

    step: Step
    operands: tuple[TensorSpec, ...]
    output: TensorSpec

    @property
    def attributes(self) -> Any:
        return self.step.attributes


class Op(ABC):
    name: str
    operands: tuple[str, ...] = ("x",)
    # Each attribute's default. None means that it must be given, or is inferred from the operands.
    attributes: Mapping[str, Any] = MappingProxyType({})
    optional: int = 0  # this many of the last operands may be left out, all together
    is_variadic: bool = False  # whether it takes any number of operands, from one up
    computes: bool = True  # False if its result is memory that already exists
    takes_numbers: bool = False  # whether an operand may be a number
    # For an optional operand, the number that means "none" when a later operand is given.
    stand_ins: Mapping[str, float] = MappingProxyType({})
    dtypes: tuple[str, ...] = DTYPES  # those that its operands may have
    statistics: tuple[str, ...] = ()  # the names of its further results, which `statistic` nodes select
    per_channel: Collection[int] = ()  # the operands that have one value for each channel, which is axis 1
    non_negative: Collection[int] = ()  # the operands whose test inputs must not be negative

    @property
    def operand_counts(self) -> Sequence[int]:
        return sorted({len(self.operands), len(self.operands) - self.optional})

    @abstractmethod
    def infer(self, *operands: Any, **attributes: Any) -> Inferred:
        """Takes each operand's spec or number, and every attribute by name. Raises Error to refuse them."""

    def infer_statistics(self, *operands: Any) -> dict[str, TensorSpec]:
        return {}

    def is_image(self, operands: Sequence[Node | float], result: TensorSpec) -> bool:
        return False

    def must_be_stored(self, position: int) -> bool:
        """Whether this operand has to come from memory, rather than from a fused step."""
        return position in self.per_channel

    def aligned_shape(self, node: Node, position: int) -> Shape | None:
        """The shape in which an operand broadcasts against the result, if that is not its own."""
        shape = node.spec.shape
        return (shape[1], *[1] * (len(shape) - 2)) if position in self.per_channel else None

    def step_attributes(self, node: Node) -> tuple[Any, ...]:
        return tuple({**self.attributes, **node.attributes}.values())

    def steps(self, node: Node, arguments: tuple[Argument, ...], constants: Collection[str]) -> list[Step]:
        """The steps that compute a node. `constants` names the arguments that never change between calls."""
        return [Step(self.name, arguments, self.step_attributes(node))]

    def apply(self, operands: Sequence[Node | float], attributes: Mapping[str, Any]) -> Node:
        """Checks what every operation checks, and then infers the node."""
        if len(operands) not in self.operand_counts and not (self.is_variadic and operands):
            counts = " or ".join(map(str, self.operand_counts))
            raise Error(f"It takes {counts} operands, and has {len(operands)}.")
        specs = [self._read(operand, attributes) for operand in operands]
        for name in attributes:
            if name not in self.attributes:
                raise unknown("attribute", name, self.attributes)
        if not self.takes_numbers and not all(isinstance(spec, TensorSpec) for spec in specs):
            raise Error("Its operands must be tensors, not numbers.")
        for spec in specs:
            if isinstance(spec, TensorSpec) and spec.dtype not in self.dtypes:
                raise Unsupported(self._why_not_dtype(spec.dtype))
        given = {name: value for name, value in attributes.items() if value is not None}
        result, canonical = self.infer(*specs, **{**self.attributes, **given})
        return Node(
            operands, canonical, result, self.infer_statistics(*specs), self.is_image(operands, result)
        )

    def _why_not_dtype(self, dtype: str) -> str:
        if dtype in PACKED:
            return f"The dtype {dtype} is for a matmul's weights, which may first be transposed or sliced."
        return f"The dtype {dtype} is not supported in {self.name}: only {', '.join(self.dtypes)}."

    def _read(self, operand: Node | float, attributes: Mapping[str, Any]) -> TensorSpec | float:
        """A computed result has memory of its own, so it inherits a layout but never a view's strides."""
        if not isinstance(operand, Node):
            return operand
        return operand.spec.dense() if self.computes else operand.spec


class View(Op):
    """An operation that reads its operand's memory in another order or shape."""

    computes = False

    @abstractmethod
    def view(self, node: Node, source: TensorSpec) -> TensorSpec | None:
        """The result over memory that holds the operand as `source`, or None if that takes a copy."""

    @abstractmethod
    def source(self, node: Node, view: TensorSpec) -> TensorSpec | None:
        """The inverse of `view`: the operand over memory that holds the result."""


class Anchor(Op):
    """An operation that is not pointwise. A problem has at most one, and fuses pointwise steps to it."""

    dtypes: tuple[str, ...] = COMMON
    # Pointwise steps may be fused after it, and before it to compute its first operand.
    takes_epilogue: bool = False
    takes_prologue: bool = False
    # Whether its kernels can also store a prologue's value that something else needs, such as a residual sum.
    saves_prologue: bool = False
    # A contraction sums the products of its first two operands, so tensor cores and tiles apply to it.
    is_contraction: bool = False
    # Whether its FLOPs are products of matrices, so that the tensor cores' peak is its roof.
    multiplies_matrices: bool = False
    counts_fused_flops: bool = True  # whether each fused step adds one FLOP for each element
    # The names under which its epilogue reads the values that it computes beside its result.
    further_values: tuple[str, ...] = ()
    # A key begins with this many of the operands that it loads, and lists the others later. None means all.
    main_operands: int | None = None

    @abstractmethod
    def flops(self, call: Call) -> int: ...

    @abstractmethod
    def tolerance(self, call: Call, unit: float, rounding: float) -> Tolerance:
        """`unit` is the epsilon of the fused steps' arithmetic.

        `rounding` is the epsilon to which a library rounds intermediate values, and 0 for a fused kernel.
        """

    @abstractmethod
    def reference(self, call: Call, arguments: Sequence[Estimate], allowed: Tolerance) -> list[Estimate]:
        """The result, any further values and any statistics, in float64, each with its allowed error."""

    def must_be_stored(self, position: int) -> bool:
        return position > 0 or not self.takes_prologue

    def reads_view(self, spec: TensorSpec) -> bool:
        """Whether its solvers can read an input that is not dense. If not, the fuser copies it first."""
        return False

    def writes_view(self, spec: TensorSpec) -> bool:
        return self.reads_view(spec)

    def loaded_operands(self, node: Node) -> list[int]:
        """The positions of the operands that the anchor loads itself. They are its problem's first inputs."""
        tensors = (position for position, each in enumerate(node.operands) if isinstance(each, Node))
        return [position for position in tensors if self.must_be_stored(position)]

    def outputs(self, call: Call) -> tuple[TensorSpec, ...]:
        return (call.output,)

    def fused_shape(self, call: Call) -> Shape:
        """The shape that the prologue runs over, or the epilogue if there can be no prologue."""
        return call.output.shape

    def accumulator(self, call: Call) -> str:
        return "f32"

    def reduction_length(self, call: Call) -> int:
        """The most terms that go into one result."""
        return 0

    def bytes_read(self, call: Call) -> list[int]:
        """The least that must be read of each operand that it loads."""
        return [spec.nbytes for spec in call.operands]

    def input_spreads(self, call: Call, inputs: Sequence[TensorSpec]) -> list[float]:
        """The standard deviation of each test input of the problem. Integers fill their range."""
        dtypes = (value_dtype(spec.dtype) for spec in inputs)
        return [min(INTEGERS[name][1], 255) / 3 if name in INTEGERS else 1.0 for name in dtypes]

    def length_limits(self, call: Call) -> dict[int, int]:
        """The operands that hold lengths, by position, each with the longest. Trials are timed at that."""
        return {}

    def stress_rounds(self, call: Call) -> int:
        """How many sets of inputs from `stress` a kernel must also pass. They are not timed."""
        return 0

    def stress(self, call: Call, inputs: Sequence[np.ndarray], turn: int, rng: np.random.Generator) -> str:
        """Changes the usual test inputs in place, to show faults that those hide, and says what they have."""
        raise NotImplementedError

    def columns(self, call: Call) -> dict[str, Any]:
        """What a history row says about the call."""
        main = (*call.operands[: self.main_operands], call.output)
        return {"dtypes": ":".join(s.dtype for s in main), "layouts": ":".join(s.layout for s in main)}

    def key_words(self, call: Call) -> list[str]:
        """The attributes as the key spells them, without spaces. Once released, the spelling is permanent."""
        pairs = zip(self.attributes, call.attributes, strict=True)
        return [f"{name}={json.dumps(value, separators=(',', ':'))}" for name, value in pairs]

    def read_key(self, specs: Sequence[TensorSpec], words: Mapping[str, str]) -> tuple[Step, Shape]:
        """The step and the output's shape. `specs` are the main operands, or the output if there are none."""
        result, given = self.infer(*specs, **{name: json.loads(words[name]) for name in self.attributes})
        return self._first_step(len(specs), tuple({**self.attributes, **given}.values())), result.shape

    def _first_step(self, inputs: int, attributes: tuple[Any, ...]) -> Step:
        return Step(self.name, tuple(f"x{index}" for index in range(inputs)), attributes)
