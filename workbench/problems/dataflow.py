"""Finds gated MLPs and rotary embeddings among the operations that a PyTorch module dispatches.

PyTorch has no operation for either, and every model spells them in its own way. They are therefore recognised
by how values flow, and not by any name.
"""

import math
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree

from workbench.tensors.specs import Shape

_COPIES = ("_to_copy", "clone")
_ACTIVATIONS = {"silu": "silu", "relu": "relu", "sigmoid": "sigmoid", "gelu": "gelu_erf"}
_JOINS = ("cat", "stack")
_FOLLOWED = (*_COPIES, *_ACTIVATIONS, *_JOINS, "mul", "add", "sub", "neg")


@dataclass(eq=False)
class Storage:
    """What last wrote a storage. It holds no tensor, so reading a module keeps no memory alive."""

    operation: str = ""
    operands: tuple["Value", ...] = ()
    activation: str | None = None
    holds_pairs: bool = False  # whether its real numbers have been viewed as complex ones
    product: Any = None  # whatever the reader noted of a matmul


class Value(NamedTuple):
    """A tensor as an operation saw it."""

    storage: Storage
    shape: Shape
    strides: Shape
    offset: int
    dtype: Any

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def stride(self, axis: int | None = None) -> Any:
        """As a tensor's."""
        return self.strides if axis is None else self.strides[axis]

    def operands_of(self, *operations: str) -> tuple["Value", ...]:
        """Empty unless one of these operations computed it. Casts and copies are passed over."""
        storage = self.original.storage
        return storage.operands if storage.operation in operations else ()

    @property
    def original(self) -> "Value":
        """What it is a cast or a copy of, or else itself."""
        value = self
        while value.storage.operation in _COPIES and value.storage.operands[0].size == value.size:
            value = value.storage.operands[0]
        return value


class Gate(NamedTuple):
    """`activation(gate) * up`. The two may be halves of one product."""

    activation: str
    gate: Value
    up: Value


class Rotation(NamedTuple):
    x: Value
    table: Value
    interleaved: bool


class Dataflow:
    def __init__(self) -> None:
        self._storages: weakref.WeakKeyDictionary[Any, Storage] = weakref.WeakKeyDictionary()

    def value(self, tensor: Any) -> Value:
        if tensor.layout != torch.strided or tensor.is_nested or not torch._C._has_storage(tensor):
            return Value(Storage(), (), (), 0, tensor.dtype)
        storage = self._storages.setdefault(tensor.untyped_storage(), Storage())
        return Value(storage, tuple(tensor.shape), tensor.stride(), tensor.storage_offset(), tensor.dtype)

    def follow(self, func: Any, named: Mapping[str, Any], result: Any) -> Gate | Rotation | None:
        """Notes an operation that has run, and gives the pattern that it completes, if any."""
        operation = func.overloadpacket.__name__.removesuffix("_")
        if operation == "view_as_complex":
            self.value(result).storage.holds_pairs = True
        is_followed = operation in _FOLLOWED and named.get("alpha", 1) == 1
        if not isinstance(result, torch.Tensor) or not (is_followed or func._schema.is_mutable):
            return None
        if not self.value(result).ndim:
            return None
        leaves = _pytree.tree_leaves([each for name, each in named.items() if name != "out"])
        operands = tuple(self.value(each) for each in leaves if isinstance(each, torch.Tensor))
        activation = "gelu_tanh" if named.get("approximate") == "tanh" else _ACTIVATIONS.get(operation)
        storage = Storage(operation, operands, activation) if is_followed else Storage()
        # An operation in place on a part leaves the rest as it was, so the storage keeps its earlier writer.
        if result.nbytes == result.untyped_storage().nbytes():
            self._storages[result.untyped_storage()] = storage
        if not is_followed or len(operands) != 2:
            return None
        if operation == "mul":
            return _complex_rotation(*operands) if result.is_complex() else _gate(*operands)
        if operation == "add":
            return _rotation_of_whole(*operands) or _rotation_of_whole(*operands[::-1])
        return _rotation_of_halves(*operands, operation == "stack") if operation in _JOINS else None


def _gate(*factors: Value) -> Gate | None:
    for activated, other in (factors, factors[::-1]):
        storage, up = activated.original.storage, other.original
        if storage.activation and activated.shape == other.shape:
            gate = storage.operands[0].original
            if gate.storage.product and up.storage.product and gate.shape == up.shape and gate != up:
                return Gate(storage.activation, gate, up)
    return None


def _rotation_of_whole(own: Value, partner: Value) -> Rotation | None:
    """x * cos + cat(-b, a) * sin, as transformers has it. With `stack` for `cat`, pairs are neighbours."""
    for swapped, sin in _either_order(partner.operands_of("mul")):
        halves = swapped.operands_of(*_JOINS)
        if len(halves) != 2 or not (negated := halves[0].operands_of("neg")):
            continue
        if _are_halves(halves[1], negated[0]):
            for x, cos in _either_order(own.operands_of("mul")):
                if x.shape == swapped.shape and cos.shape == sin.shape and _has_half(x, halves[1]):
                    return Rotation(x, cos, bool(swapped.operands_of("stack")))
    return None


def _rotation_of_halves(first: Value, second: Value, is_stacked: bool) -> Rotation | None:
    """cat(a * cos - b * sin, b * cos + a * sin), as the reference code of FlashAttention and Gemma has it."""
    terms = [term.operands_of("mul") for term in (*first.operands_of("sub"), *second.operands_of("add"))]
    if len(terms) != 4 or any(len(factors) != 2 for factors in terms):
        return None
    for a, cos in _either_order(terms[0]):
        for b, sin in _either_order(terms[1]):
            is_turn = {frozenset(factors) for factors in terms[2:]} == {
                frozenset((b, cos)),
                frozenset((a, sin)),
            }
            if is_turn and _are_halves(a, b) and a.size >= cos.size:
                return Rotation(_doubled(a), cos, is_stacked)
    return None


def _complex_rotation(*factors: Value) -> Rotation | None:
    """view_as_complex(x) * angles, as Meta's Llama has it."""
    table, x = sorted(factors, key=lambda factor: (factor.size, factor.storage.holds_pairs))
    if not x.storage.holds_pairs:
        return None
    real = x.dtype.to_real()
    return Rotation(_doubled(x)._replace(dtype=real), table._replace(dtype=real), True)


def _either_order(pair: Sequence[Value]) -> list[Sequence[Value]]:
    return [pair, pair[::-1]] if len(pair) == 2 else []


def _are_halves(a: Value, b: Value) -> bool:
    return a.ndim > 0 and a.offset < b.offset and a == b._replace(offset=a.offset)


def _has_half(whole: Value, half: Value) -> bool:
    return whole.storage is half.storage and whole.offset == half.offset and whole.size == 2 * half.size


def _doubled(half: Value) -> Value:
    return half._replace(shape=(*half.shape[:-1], 2 * half.shape[-1]))
