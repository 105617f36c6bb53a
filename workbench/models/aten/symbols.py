"""PyTorch's symbolic sizes. Parts are cut with a number in place of each."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_map_only

from workbench.core.errors import Unsupported
from workbench.models.aten.builder import Folded, Placement
from workbench.models.aten.nodes import SIZED, arguments, aten

Values = Mapping[sympy.Symbol, Any]  # numbers, or SymInts


def expression_of(size: int | torch.SymInt) -> sympy.Expr:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def symbols_of(module: GraphModule) -> dict[sympy.Symbol, Node]:
    """Dynamo passes each as an input of the graph."""
    sizes = ((node, node.meta.get("val")) for node in module.graph.find_nodes(op="placeholder"))
    named = ((expression_of(size), node) for node, size in sizes if isinstance(size, torch.SymInt))
    return {symbol: node for symbol, node in named if symbol.is_Symbol}


def hints_of(symbols: Mapping[sympy.Symbol, Node]) -> dict[sympy.Symbol, int]:
    """Their values in the call that is being compiled."""
    hints = {symbol: node.meta["val"].node.hint for symbol, node in symbols.items()}
    return {symbol: int(hint) for symbol, hint in hints.items() if hint is not None}


def image_symbols(module: GraphModule) -> set[sympy.Symbol]:
    """Those in the height and width of a convolution's input."""
    calls = module.graph.find_nodes(op="call_function", target=aten.convolution.default)
    sizes = (size for node in calls for size in arguments(node)["input"].meta["val"].shape[2:])
    return {symbol for size in sizes for symbol in expression_of(size).free_symbols}


def size_as(module: GraphModule, values: Values) -> None:
    """Makes `value_of` give tensors of fixed sizes."""

    def number(size: int | torch.SymInt) -> int:
        value = expression_of(size).xreplace(values) if isinstance(size, torch.SymInt) else size
        if getattr(value, "free_symbols", None):
            raise Unsupported("The size of a tensor depends on the values in another.")
        return int(value)

    def fixed(tensor: Any) -> torch.Tensor:
        if tensor.layout != torch.strided or not tensor._has_symbolic_sizes_strides:
            return tensor
        shape, strides = list(map(number, tensor.shape)), list(map(number, tensor.stride()))
        offset = number(tensor.storage_offset())
        span = offset + sum(size * stride for size, stride in zip(shape, strides, strict=True)) + 1
        with tensor.fake_mode:
            return torch.empty(span, dtype=tensor.dtype, device=tensor.device).as_strided(
                shape, strides, offset
            )

    for node in module.graph.nodes:
        node.meta[SIZED] = tree_map_only(torch.Tensor, fixed, node.meta.get("val"))


def evaluated(polynomial: sympy.Expr, values: Values) -> Any:
    """With Python's operators, so that the values may be SymInts."""
    if polynomial.is_Atom:
        return values[polynomial] if polynomial.is_Symbol else int(polynomial)
    result, *others = (evaluated(each, values) for each in polynomial.args)
    for other in [result] * (others[0] - 1) if polynomial.is_Pow else others:
        result = result + other if polynomial.is_Add else result * other
    return result


@dataclass(frozen=True)
class SymbolicPlacement:
    shape: tuple[sympy.Expr, ...]
    strides: tuple[sympy.Expr, ...]
    dtype: torch.dtype

    @staticmethod
    def of(source: Node | Folded, pinned: Values) -> "SymbolicPlacement":
        def polynomials(sizes: Collection[Any]) -> tuple[sympy.Expr, ...]:
            return tuple(sympy.sympify(expression_of(size).xreplace(pinned)) for size in sizes)

        if isinstance(source, Folded):
            fixed = Placement.of(source)
            return SymbolicPlacement(polynomials(fixed.shape), polynomials(fixed.strides), fixed.dtype)
        value = source.meta["val"]
        value = value[0] if isinstance(value, tuple | list) else value
        return SymbolicPlacement(polynomials(value.shape), polynomials(value.stride()), value.dtype)

    @property
    def symbols(self) -> set[sympy.Symbol]:
        return {symbol for size in (*self.shape, *self.strides) for symbol in size.free_symbols}

    @property
    def is_polynomial(self) -> bool:
        terms = (term for size in (*self.shape, *self.strides) for term in sympy.preorder_traversal(size))
        return all(
            each.is_Symbol or each.is_Integer or each.is_Add or each.is_Mul or (each.is_Pow and each.exp > 0)
            for each in terms
        )

    def at(self, values: Values) -> Placement:
        shape, strides = (
            tuple(evaluated(size, values) for size in each) for each in (self.shape, self.strides)
        )
        return Placement(shape, strides, self.dtype)
