"""Builds one part's graph, and records which of PyTorch's tensors each of its inputs is."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from workbench.core.errors import Unsupported
from workbench.graph.buffers import POINTER_ALIGNMENT
from workbench.graph.graph import Graph, Tensor
from workbench.graph.node import Value
from workbench.models.aten.nodes import FLOATS, arguments, value_of


class Folded(NamedTuple):
    """A batchnorm's scale (0) or shift (1) for each channel, in f32."""

    batchnorm: Node
    row: int


@dataclass(frozen=True)
class Placement:
    """A PyTorch tensor without its memory."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    @staticmethod
    def of(source: Node | Folded) -> "Placement":
        if isinstance(source, Folded):
            return Placement((value_of(arguments(source.batchnorm)["input"]).shape[1],), (1,), torch.float32)
        value = value_of(source)
        return Placement(tuple(value.shape), value.stride(), value.dtype)

    def empty(self, device: Any = "meta") -> torch.Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=device)


class Builder:
    """Our graphs fuse nothing across a reshape, so every step works in the shape of the anchor's result.

    A kernel is given only pointers, so an input may be declared in another shape than PyTorch's tensor has.
    """

    def __init__(self, name: str, device: torch.device, shape: tuple[int, ...], dtype: torch.dtype) -> None:
        self.graph, self._device = Graph(name), device
        self.shape, self.dtype = shape, dtype  # the anchor's shape, and the dtype that the part stores
        self.sources: list[Node | Folded] = []  # of the graph's inputs, in order
        self.values: dict[Node, Tensor] = {}
        self._declared: dict[tuple[Any, ...], Tensor] = {}

    def input(self, node: Node) -> Tensor:
        """In its own shape."""
        return self._declare(node, self._checked(node))

    def operand(self, value: Any, shape: tuple[int, ...], *, is_per_channel: bool = False) -> Value:
        """Of a pointwise step whose result PyTorch holds in this shape."""
        if not isinstance(value, Node | Folded):
            return value
        if value in self.values:
            return self.values[value]
        tensor = self._checked(value)
        if is_per_channel:
            tensor = tensor.view(-1, *[1] * (len(shape) - 2))
        tensor = self._viewed(tensor.expand(shape))
        tensor = tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]
        while tensor.dim() > 1 and tensor.shape[0] == 1:
            tensor = tensor[0]
        return self._declare(value, tensor)

    def finish(self, result: Node) -> Graph:
        tensor = self._viewed(Placement.of(result).empty())
        self.graph.output("y", self.values[result], dtype=tensor.dtype, strides=tensor.stride())
        return self.graph

    def _viewed(self, tensor: torch.Tensor) -> torch.Tensor:
        try:
            return tensor if tensor.shape == self.shape else tensor.view(self.shape)
        except RuntimeError:
            raise Unsupported(f"Strides {tensor.stride()} cannot be viewed as {self.shape}.") from None

    def _checked(self, source: Node | Folded) -> torch.Tensor:
        if isinstance(source, Node):
            value = value_of(source)
            if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
                raise Unsupported("An operand is not a dense tensor.")
            if value.dtype not in FLOATS:
                raise Unsupported(f"It has an operand of {value.dtype}, and not f32, f16 or bf16.")
            if value.device != self._device:
                raise Unsupported(f"It has an operand on {value.device}.")
            if value.storage_offset() * value.itemsize % POINTER_ALIGNMENT:
                raise Unsupported(f"An operand does not start on a multiple of {POINTER_ALIGNMENT} bytes.")
        return Placement.of(source).empty()

    def _declare(self, source: Node | Folded, tensor: torch.Tensor) -> Tensor:
        key = (source, tensor.shape, tensor.stride())
        if key not in self._declared:
            name = f"x{len(self.sources)}"
            self._declared[key] = self.graph.tensor(name, tensor.shape, tensor.dtype, strides=tensor.stride())
            self.sources.append(source)
        return self._declared[key]
