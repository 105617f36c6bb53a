"""The operations that compute nothing: inputs, views, concatenation, and selecting a further result."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from types import MappingProxyType
from typing import Any

import numpy as np

from workbench.core.errors import Error, unknown
from workbench.ops.attributes import parse_axes, parse_axis, parse_flag, parse_index
from workbench.ops.base import Inferred, Node, Op, View
from workbench.tensors.dtypes import DTYPES, PACKED, dtype_name, promote, spell_dtype
from workbench.tensors.specs import TensorSpec, parse_shape, parse_spec, row_major


class Input(Op):
    name = "tensor"
    operands = ()
    computes = False
    attributes = MappingProxyType(
        {"shape": None, "dtype": "f32", "layout": "any", "constant": False, "strides": None}
    )

    def infer(self, shape: Any, dtype: Any, layout: Any, constant: Any, strides: Any) -> Inferred:
        is_constant, sizes = parse_flag("constant", constant), parse_shape(shape)
        spelled = spell_dtype(dtype)
        stored = "u8" if spelled == "bool" else spelled if spelled in PACKED else dtype_name(dtype)
        spec = parse_spec(sizes, stored, layout, strides)
        given = {"shape": sizes, "dtype": spec.dtype, "layout": spec.layout, "constant": is_constant}
        return spec, given | ({"strides": spec.strides} if spec.is_view else {})

    def is_image(self, operands: Sequence[Node | float], result: TensorSpec) -> bool:
        """Channels last with three axes does not count, since it may be a batch of transposed matrices."""
        return result.layout in ("acdb", "acdeb")


class Statistic(Op):
    """Selects one of its operand's further results by name."""

    name = "statistic"
    operands = ("of",)
    computes = False
    attributes = MappingProxyType({"which": None})

    def infer(self, statistic: TensorSpec, which: str) -> Inferred:
        return statistic, {"which": which}

    def _read(self, operand: Node | float, attributes: Mapping[str, Any]) -> TensorSpec:
        statistics, which = operand.statistics if isinstance(operand, Node) else {}, attributes.get("which")
        if not isinstance(which, str) or which not in statistics:
            raise unknown("statistic", which, statistics)
        return statistics[which]


class Transpose(View):
    name = "transpose"
    dtypes = (*DTYPES, *PACKED)
    attributes = MappingProxyType({"axes": None})

    def infer(self, x: TensorSpec, axes: Any) -> Inferred:
        rank = len(x.shape)
        if axes is None:
            if rank < 2:
                raise Error(f"Swapping the last two axes needs at least 2, and the shape is {x.shape}.")
            axes = (*range(rank - 2), rank - 1, rank - 2)
        order = parse_axes(axes, rank)
        if order is None or len(order) != rank:
            raise Error(f"The axes {axes!r} must name each axis of the shape {x.shape} once.")
        return x.transposed(order), {"axes": order}

    def view(self, node: Node, source: TensorSpec) -> TensorSpec:
        return source.transposed(node.attributes["axes"])

    def source(self, node: Node, view: TensorSpec) -> TensorSpec:
        return view.transposed(np.argsort(node.attributes["axes"]).tolist())


class Reshape(View):
    name = "reshape"
    attributes = MappingProxyType({"shape": None})

    def infer(self, x: TensorSpec, shape: Any) -> Inferred:
        sizes = list(shape) if isinstance(shape, tuple | list) else [shape]
        if sizes.count(-1) == 1:
            rest = math.prod(parse_shape([size for size in sizes if size != -1]))
            sizes[sizes.index(-1)] = x.size // rest if rest else 0
        target = parse_shape(sizes)
        if math.prod(target) != x.size:
            raise Error(f"The shape {shape} cannot hold the {x.size} elements of {x.shape} exactly.")
        return x.reshaped(target) or TensorSpec(target, x.dtype, row_major(len(target))), {"shape": target}

    def view(self, node: Node, source: TensorSpec) -> TensorSpec | None:
        return source.reshaped(node.spec.shape)

    def source(self, node: Node, view: TensorSpec) -> TensorSpec | None:
        return view.reshaped(node.operand_specs[0].shape)


class Slice(View):
    """Python's `start:stop:step` along one axis. As in PyTorch, the step is positive."""

    name = "slice"
    dtypes = (*DTYPES, *PACKED)
    attributes = MappingProxyType({"axis": 0, "start": 0, "stop": None, "step": 1})

    def infer(self, x: TensorSpec, axis: Any, start: Any, stop: Any, step: Any) -> Inferred:
        along = parse_axis(axis, x.shape)
        if parse_index("step", step) < 1:
            raise Error(f"step must be 1 or more, not {step}.")
        given = {"axis": int(axis), "start": parse_index("start", start), "step": int(step)}
        given |= {} if stop is None else {"stop": parse_index("stop", stop)}
        return x.sliced(along, range(x.shape[along])[start:stop:step]), given

    def view(self, node: Node, source: TensorSpec) -> TensorSpec:
        return self.infer(source, **{**self.attributes, **node.attributes})[0]

    def source(self, node: Node, view: TensorSpec) -> TensorSpec | None:
        return view if view.shape == node.operand_specs[0].shape else None


class Concat(Op):
    """Its result is one buffer, and whatever computes an operand writes straight into its part."""

    name = "concat"
    operands = ("a", "b")
    is_variadic = True
    computes = False
    attributes = MappingProxyType({"axis": 0})

    def infer(self, *parts: TensorSpec, axis: Any) -> Inferred:
        first, along = parts[0], parse_axis(axis, parts[0].shape)
        if len({(len(p.shape), p.shape[:along], p.shape[along + 1 :]) for p in parts}) > 1:
            shapes = " and ".join(str(part.shape) for part in parts)
            raise Error(f"The shapes {shapes} must be equal along every axis but {along}.")
        shape = (*first.shape[:along], sum(part.shape[along] for part in parts), *first.shape[along + 1 :])
        layouts = {part.layout for part in parts if part.shape[along] > 1} or {first.layout}
        layout = layouts.pop() if len(layouts) == 1 else row_major(len(shape))
        dtype = promote([part.dtype for part in parts])
        return TensorSpec(parse_shape(shape), dtype, layout), {"axis": int(axis)}

    def is_image(self, operands: Sequence[Node | float], result: TensorSpec) -> bool:
        return all(isinstance(each, Node) and each.is_image for each in operands)

    def parts(self, node: Node, whole: TensorSpec) -> list[TensorSpec]:
        """Each operand's view of memory that holds the result as `whole`."""
        axis = node.attributes["axis"]
        ends = accumulate((spec.shape[axis] for spec in node.operand_specs), initial=0)
        return [whole.sliced(axis, range(start, stop)) for start, stop in pairwise(ends)]
