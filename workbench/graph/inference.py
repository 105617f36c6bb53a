"""Each operation's rules: the attributes it takes, and the shape, dtype and layout of its result."""

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.core.errors import Error, unknown
from workbench.graph.dtypes import dtype_name, promote
from workbench.graph.pointwise import POINTWISE
from workbench.graph.tensors import TensorSpec, broadcast_shapes, parse_layout, parse_shape, row_major

Operand = TensorSpec | float
# The result, and the attributes in their canonical form.
Inferred = tuple[TensorSpec, dict[str, Any]]

_LARGEST_F32 = float(np.finfo(np.float32).max)


def infer(op: str, operands: Sequence[Operand], attributes: Mapping[str, Any]) -> Inferred:
    if op in POINTWISE:
        _check_call(operands, POINTWISE[op].arity, attributes, list(POINTWISE[op].attributes))
        return _pointwise(op, operands, attributes)
    if op not in _RULES:
        raise unknown("operation", op, [*_RULES, *POINTWISE])
    rule, arity, names = _RULES[op]
    _check_call(operands, arity, attributes, names)
    if not all(isinstance(operand, TensorSpec) for operand in operands):
        raise Error("Its operands must be tensors, not numbers.")
    return rule(*operands, *(attributes.get(name) for name in names))


def parse_number(what: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or value != value:
        raise Error(f"{what} must be a number, not {value!r}.")
    size: Any = abs(value)  # not yet a float, which a huge integer would overflow
    if _LARGEST_F32 < size != math.inf:
        raise Error(f"{what} is {value}, which f32 cannot hold.")
    return float(value)


def _check_call(
    operands: Sequence[Operand], arity: int, attributes: Mapping[str, Any], names: Sequence[str]
) -> None:
    if len(operands) != arity:
        raise Error(f"It takes {arity} operands, and has {len(operands)}.")
    for name in attributes:
        if name not in names:
            raise unknown("attribute", name, names)


def _tensor(shape: Any, dtype: Any, layout: Any, constant: Any) -> Inferred:
    if constant is not None and not isinstance(constant, bool | np.bool_):
        raise Error(f"constant must be true or false, not {constant!r}.")
    sizes = parse_shape(shape)
    spec = TensorSpec(sizes, dtype_name(dtype), parse_layout(layout, len(sizes)))
    return spec, {"shape": sizes, "dtype": spec.dtype, "layout": spec.layout, "constant": bool(constant)}


def _matmul(a: TensorSpec, b: TensorSpec, dtype: Any) -> Inferred:
    shapes = f"{a.shape} by {b.shape}"
    if min(len(a.shape), len(b.shape)) < 2:
        raise Error(f"Both operands need at least 2 axes, and this is {shapes}. Reshape a vector first.")
    if a.shape[-1] != b.shape[-2]:
        raise Error(f"The inner sizes must match, and {shapes} has {a.shape[-1]} and {b.shape[-2]}.")
    batch = broadcast_shapes([a.shape[:-2], b.shape[:-2]])
    if batch is None:
        raise Error(f"The batch sizes must be equal or 1, and this is {shapes}.")
    shape = parse_shape((*batch, a.shape[-2], b.shape[-1]))
    name = promote([a.dtype, b.dtype]) if dtype is None else dtype_name(dtype)
    return TensorSpec(shape, name, row_major(len(shape))), {} if dtype is None else {"dtype": name}


def _pointwise(op: str, operands: Sequence[Operand], attributes: Mapping[str, Any]) -> Inferred:
    tensors = [operand for operand in operands if isinstance(operand, TensorSpec)]
    if not tensors:
        raise Error("At least one operand must be a tensor.")
    shape = broadcast_shapes([tensor.shape for tensor in tensors])
    if shape is None:
        shapes = " and ".join(str(tensor.shape) for tensor in tensors)
        raise Error(f"The shapes {shapes} do not broadcast: from the right, sizes must be equal or 1.")
    given = {name: parse_number(name, value) for name, value in attributes.items() if value is not None}
    values = {**POINTWISE[op].attributes, **given}
    if op == "relu" and values["lower_clip"] > values["upper_clip"]:
        raise Error(f"lower_clip {values['lower_clip']} must not exceed upper_clip {values['upper_clip']}.")
    # As in PyTorch, a tensor without axes does not widen the others.
    dtype = promote([tensor.dtype for tensor in tensors if tensor.shape] or [t.dtype for t in tensors])
    layout = next((tensor.layout for tensor in tensors if tensor.shape == shape), row_major(len(shape)))
    changed = {name: value for name, value in values.items() if value != POINTWISE[op].attributes[name]}
    return TensorSpec(parse_shape(shape), dtype, layout), changed


def _cast(x: TensorSpec, dtype: Any) -> Inferred:
    return replace(x, dtype=dtype_name(dtype)), {"dtype": dtype_name(dtype)}


def _transpose(x: TensorSpec, axes: Any) -> Inferred:
    rank = len(x.shape)
    if axes is None:
        if rank < 2:
            raise Error(f"Swapping the last two axes needs at least 2, and the shape is {x.shape}.")
        axes = (*range(rank - 2), rank - 1, rank - 2)
    in_range = isinstance(axes, tuple | list) and all(
        isinstance(axis, int | np.integer) and -rank <= axis < rank for axis in axes
    )
    order = tuple(int(axis) % rank for axis in axes) if in_range else ()
    if not in_range or sorted(order) != list(range(rank)):
        raise Error(f"The axes {axes!r} must name each axis of the shape {x.shape} once.")
    return x.transposed(order), {"axes": order}


def _reshape(x: TensorSpec, shape: Any) -> Inferred:
    sizes = list(shape) if isinstance(shape, tuple | list) else [shape]
    if sizes.count(-1) == 1:
        rest = math.prod(parse_shape([size for size in sizes if size != -1]))
        sizes[sizes.index(-1)] = x.size // rest if rest else 0
    target = parse_shape(sizes)
    if math.prod(target) != x.size:
        raise Error(f"The shape {shape} cannot hold the {x.size} elements of {x.shape} exactly.")
    return x.reshaped(target) or TensorSpec(target, x.dtype, row_major(len(target))), {"shape": target}


# Operation: its rule, its number of operands, and the attributes that the rule takes after them.
_RULES: dict[str, tuple[Callable[..., Inferred], int, tuple[str, ...]]] = {
    "tensor": (_tensor, 0, ("shape", "dtype", "layout", "constant")),
    "matmul": (_matmul, 2, ("dtype",)),
    "cast": (_cast, 1, ("dtype",)),
    "transpose": (_transpose, 1, ("axes",)),
    "reshape": (_reshape, 1, ("shape",)),
}
