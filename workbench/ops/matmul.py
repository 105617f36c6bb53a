"""Matmul, with and without scales and zero points, and the gated pair of matmuls."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from workbench.core.errors import Error, unknown
from workbench.core.units import ceil_div
from workbench.ops.base import Anchor, Argument, Call, Inferred, Node, Step
from workbench.ops.bounds import Estimate, Tolerance, dot_product_tolerance
from workbench.tensors.dtypes import (
    COMMON,
    DTYPES,
    FP8,
    HALVES,
    INTEGERS,
    NARROW_MODES,
    NIBBLES,
    PACKED,
    dtype_name,
    epsilon,
    finite_range,
    promote,
    unpack_nibbles,
    value_dtype,
)
from workbench.tensors.specs import Shape, TensorSpec, broadcast_shapes, parse_shape, row_major

FPMATH_MODES = ("strict", *NARROW_MODES, "any")

_SCALES, _A_SCALES = 2, 4  # their positions among a scaled matmul's operands
_LEAST_SPREAD = 0.2  # at this spread, one integer in 80 is not 0


class MatmulAttributes(NamedTuple):
    """A matmul step has these, or `()` if all are defaults. Scales that are constant along K are a `mul`."""

    # What operands may be rounded to: tf32, bf16 or f16. `any` lets fp8 products be summed in fewer bits.
    fpmath: str | None = None
    scales: str | None = None
    zero_points: Argument = 0.0
    may_prepack: bool = False  # the second operand is a constant of 4-bit values


class Matmul(Anchor):
    name = "matmul"
    operands: tuple[str, ...] = ("a", "b")
    attributes = MappingProxyType({"dtype": None, "fpmath": None})
    dtypes = (*DTYPES, *PACKED)
    takes_epilogue = True
    is_contraction = multiplies_matrices = True
    counts_fused_flops = False
    main_operands = 2

    def infer(self, a: Any, b: Any, *_: Any, dtype: Any, fpmath: Any) -> Inferred:
        shapes = f"{a.shape} by {b.shape}"
        if min(len(a.shape), len(b.shape)) < 2:
            raise Error(f"Both operands need at least 2 axes, and this is {shapes}. Reshape a vector first.")
        _refuse_packed(a=a)
        if b.dtype in PACKED and a.shape[-1] != 2 * b.shape[-2]:
            raise Error(
                f"Each byte of {b.dtype} holds two weights along K, so b must have half as many rows as a "
                f"has columns. This is {shapes}."
            )
        if a.shape[-1] != unpacked(b).shape[-2]:
            raise Error(f"The inner sizes must match, and {shapes} has {a.shape[-1]} and {b.shape[-2]}.")
        batch = broadcast_shapes([a.shape[:-2], b.shape[:-2]])
        if batch is None:
            raise Error(f"The batch sizes must be equal or 1, and this is {shapes}.")
        shape = parse_shape((*batch, a.shape[-2], b.shape[-1]))
        attributes = {} if dtype is None else {"dtype": dtype_name(dtype)}
        attributes |= {} if fpmath is None else {"fpmath": _parse_fpmath(fpmath)}
        natural = promote([a.dtype, b.dtype])
        name = attributes.get("dtype", "s32" if natural in INTEGERS else natural)
        return TensorSpec(shape, name, row_major(len(shape))), attributes

    def reads_view(self, spec: TensorSpec) -> bool:
        return True

    def loaded_operands(self, node: Node) -> list[int]:
        in_epilogue = {_A_SCALES} if _has_groups(node) else {_SCALES, _A_SCALES}
        return [position for position in super().loaded_operands(node) if position not in in_epilogue]

    def steps(self, node: Node, arguments: tuple[Argument, ...], constants: Collection[str]) -> list[Step]:
        """Settings that change nothing are dropped, so that equal work has equal keys."""
        absent: tuple[Argument, ...] = (1.0, 0.0, 1.0)
        a, b, scales, zero_points, a_scales = arguments + absent[len(arguments) - 2 :]
        grouped = str(scales) if _has_groups(node) else None
        dtypes = [value_dtype(spec.dtype) for spec in node.operand_specs[:2]]
        mode = _effective_mode(node.attributes.get("fpmath"), dtypes, bool(grouped or zero_points))
        attributes = MatmulAttributes(mode, grouped, zero_points, b in constants and dtypes[1] in NIBBLES)
        loaded = tuple(each for each in (a, b, grouped, zero_points) if isinstance(each, str))
        product = Step(Matmul.name, loaded, attributes if any(attributes) else ())
        factors = [each for each in (1.0 if grouped else scales, a_scales) if each != 1]
        return [product, *(Step("mul", (f"t{index}", each)) for index, each in enumerate(factors))]

    def key_words(self, call: Call) -> list[str]:
        given = MatmulAttributes(*call.attributes)._asdict()
        return [f"{name}={value}" for name, value in given.items() if value]

    def read_key(self, specs: Sequence[TensorSpec], words: Mapping[str, str]) -> tuple[Step, Shape]:
        loaded = 2 + sum(words.get(name, "").startswith("x") for name in ("scales", "zero_points"))
        result, _ = self.infer(*specs, dtype=None, fpmath=None)
        return self._first_step(loaded, MatmulAttributes(may_prepack="may_prepack" in words)), result.shape

    def columns(self, call: Call) -> dict[str, Any]:
        columns, (*batch, m, n) = super().columns(call), call.output.shape
        if mode := MatmulAttributes(*call.attributes).fpmath:
            columns["dtypes"] += f"({mode})"
        return columns | {"batch": math.prod(batch), "m": m, "n": n, "k": self.reduction_length(call)}

    def accumulator(self, call: Call) -> str:
        natural = promote(spec.dtype for spec in call.operands[:2])
        if natural == "f64":
            return "f64"
        return "s32" if natural in INTEGERS and not MatmulAttributes(*call.attributes).scales else "f32"

    def reduction_length(self, call: Call) -> int:
        return call.operands[0].shape[-1]

    def flops(self, call: Call) -> int:
        return 2 * call.output.size * self.reduction_length(call)

    def bytes_read(self, call: Call) -> list[int]:
        read = [spec.nbytes if self.reduction_length(call) else 0 for spec in call.operands]
        if MatmulAttributes(*call.attributes).may_prepack and call.operands[1].dtype not in PACKED:
            read[1] = ceil_div(read[1], 2)
        return read

    def input_spreads(self, call: Call, inputs: Sequence[TensorSpec]) -> list[float]:
        """Integers are narrowed until a typical result fits, since a saturated output would hide errors."""
        spreads, dtypes = super().input_spreads(call, inputs), [value_dtype(spec.dtype) for spec in inputs]
        room = min(finite_range(name)[1] for name in (call.output.dtype, self.accumulator(call))) / 2
        k = self.reduction_length(call)
        while True:
            (mean_a, square_a), (mean_b, square_b) = map(_moments, dtypes[:2], spreads)
            smaller = [
                max(0.8 * spread, _LEAST_SPREAD) if name in INTEGERS else spread
                for name, spread in zip(dtypes, spreads, strict=True)
            ]
            if k * mean_a * mean_b + math.sqrt(k * square_a * square_b) <= room or smaller[:2] == spreads[:2]:
                return spreads
            spreads = smaller

    def tolerance(self, call: Call, unit: float, rounding: float) -> Tolerance:
        k, dtypes = self.reduction_length(call), [spec.dtype for spec in call.operands]
        if set(dtypes) <= set(COMMON) and not call.attributes:
            return dot_product_tolerance(k, dtypes[0], unit, rounding)
        accumulator, mode = self.accumulator(call), MatmulAttributes(*call.attributes).fpmath
        truncations = k / 4 if accumulator == "f32" else 0
        of_terms, floor = epsilon(accumulator) * (16 + 4 * math.sqrt(k) + truncations), 0.0
        if set(dtypes[:2]) <= set(FP8):
            # Hopper accumulates fp8 products in about 14 bits: 128 at a time, or all of K with `any`.
            of_terms += 2**-6 + (math.sqrt(k) * 2**-9 if mode == "any" else 0)
        elif mode:  # tf32 is truncated rather than rounded, and f16 loses digits near 0
            of_terms += epsilon(mode) * (8 if mode == "tf32" else 3)
            floor = 2**-14 * math.sqrt(k) * (mode == "f16")
        of_terms += 4 * rounding * (accumulator != "s32")
        return Tolerance(floor, 8 * unit + rounding, of_terms, unit + rounding)

    def reference(self, call: Call, arguments: Sequence[Estimate], allowed: Tolerance) -> list[Estimate]:
        a, b = arguments[0].value, dequantised(call, [each.value for each in arguments])
        product, radius = a @ b, np.asarray(allowed.anchor)
        if allowed.of_terms:
            radius = radius + allowed.of_terms * np.sqrt(a**2 @ b**2)
        return [Estimate(product, radius + allowed.of_sum * np.abs(product) if allowed.of_sum else radius)]


class ScaledMatmul(Matmul):
    """It multiplies a * a_scales by (b - zero_points) * scales. In a problem it becomes a `matmul` step."""

    name = "scaled_matmul"
    operands = ("a", "b", "scales", "zero_points", "a_scales")
    optional = 1
    takes_numbers = True
    stand_ins = MappingProxyType({"scales": 1, "zero_points": 0})

    def infer(self, a: Any, b: Any, *quantisation: Any, dtype: Any, fpmath: Any) -> Inferred:
        scales, zero_points, a_scales = (*quantisation, 1.0)[:3]
        if not isinstance(a, TensorSpec) or not isinstance(b, TensorSpec):
            raise Error("Its operands must be tensors. Only scales and zero_points may be numbers.")
        spec, attributes = super().infer(a, b, dtype=dtype, fpmath=fpmath)
        _refuse_packed(scales=scales, zero_points=zero_points, a_scales=a_scales)
        is_packed, b = b.dtype in PACKED, unpacked(b)
        for name, given in (("scales", scales), ("a_scales", a_scales)):
            if isinstance(given, TensorSpec) and given.dtype in INTEGERS:
                raise Error(f"{name} must be floats, not {given.dtype}.")
        _check_a_scales(a_scales, a)
        _check_zero_points(zero_points, b)
        few, many = sorted((_groups("scales", scales, b), _groups("zero_points", zero_points, b)))
        if many % few:
            raise Error(f"Of the counts of groups in scales and zero_points, {few} must divide {many}.")
        if is_packed and (size := b.shape[-2] // many) % 2:
            raise Error(f"A group of packed weights must be whole bytes, and these have {size} weights.")
        if dtype is None and spec.dtype in INTEGERS and (scales, a_scales) != (1, 1):
            spec = replace(spec, dtype="f32")
        return spec, attributes

    def aligned_shape(self, node: Node, position: int) -> Shape | None:
        operand = node.operands[position]
        return by_rows(operand.spec.shape) if position == _A_SCALES and isinstance(operand, Node) else None


class GatedMatmul(Matmul):
    """Two products of one `a`, which its epilogue reads as t0 and u0. Graphs have no such node.

    The fuser makes it from two matmuls whose `b` have the same shape, dtype and strides.
    """

    name = "gated_matmul"
    operands = ("a", "b", "second_b")
    further_values = ("u0",)
    main_operands = 3

    def takes(self, node: Node) -> bool:
        """Whether a matmul can be one of its products: unscaled, and of one of the usual float dtypes."""
        return len(node.operands) == 2 and {spec.dtype for spec in node.operand_specs} in [
            {dtype} for dtype in COMMON
        ]

    def are_alike(self, first: Node, second: Node) -> bool:
        ours, theirs = first.operand_specs[1], second.operand_specs[1]
        is_same_math = first.attributes.get("fpmath") == second.attributes.get("fpmath")
        return is_same_math and ours.shape == theirs.shape and ours.has_strides(theirs.strides)

    def steps(self, node: Node, arguments: tuple[Argument, ...], constants: Collection[str]) -> list[Step]:
        """`node` is the first of the matmuls."""
        (product,) = super().steps(node, arguments[:2], constants)
        return [Step(self.name, arguments, product.attributes)]

    def read_key(self, specs: Sequence[TensorSpec], words: Mapping[str, str]) -> tuple[Step, Shape]:
        return self._first_step(len(specs), ()), super().read_key(specs, words)[1]

    def flops(self, call: Call) -> int:
        return 2 * super().flops(call)

    def reference(self, call: Call, arguments: Sequence[Estimate], allowed: Tolerance) -> list[Estimate]:
        a, *weights = arguments
        return [Matmul.reference(self, call, [a, b], allowed)[0] for b in weights]


GATED_MATMUL = GatedMatmul()


def dequantised(call: Call, operands: Sequence[np.ndarray]) -> np.ndarray:
    """A matmul's second operand, less its zero points and times its groups' scales."""
    b, (_, scales, zero_points, _) = operands[1], MatmulAttributes(*call.attributes)
    if (dtype := call.operands[1].dtype) in PACKED:
        b = unpack_nibbles(b.astype(np.uint8), dtype).astype(b.dtype)

    def for_each_k(argument: Argument) -> Any:
        values = np.atleast_2d(
            operands[int(argument[1:])] if isinstance(argument, str) else b.dtype.type(argument)
        )
        groups = values.shape[-2]
        return values.repeat(b.shape[-2] // groups, -2) if groups > 1 else values

    b = b - for_each_k(zero_points) if zero_points else b
    return b * for_each_k(scales) if scales else b


def unpacked(b: TensorSpec) -> TensorSpec:
    """The weights that a matmul's second operand stands for."""
    if b.dtype not in PACKED:
        return b
    *batch, rows, columns = b.shape
    return TensorSpec((*batch, 2 * rows, columns), PACKED[b.dtype], b.layout)


def _refuse_packed(**operands: TensorSpec | float) -> None:
    for name, operand in operands.items():
        if isinstance(operand, TensorSpec) and operand.dtype in PACKED:
            raise Error(f"Only the weights, b, may be packed, and {name} is {operand.dtype}.")


def groups_of(parameter: TensorSpec | float) -> int:
    """How many values scales or zero points have along K."""
    return parameter.shape[-2] if isinstance(parameter, TensorSpec) and len(parameter.shape) > 1 else 1


def _groups(what: str, parameter: TensorSpec | float, b: TensorSpec) -> int:
    if not isinstance(parameter, TensorSpec):
        return 1
    *batch, k, n = b.shape
    groups = groups_of(parameter)
    whole = (*batch, groups, n)
    if not 0 < groups <= max(k, 1) or k % groups or broadcast_shapes([parameter.shape, whole]) != whole:
        raise Error(
            f"For weights of {b.shape}, {what} must be () for the tensor, ({n},) for each channel, or "
            f"(groups, {n}) with a count of groups that divides {k}. They are {parameter.shape}."
        )
    return groups


def by_rows(a_scales: tuple[Any, ...]) -> tuple[Any, ...]:
    """The shape in which `a_scales` broadcast against a. A vector has one value for each row."""
    return (*a_scales, 1) if len(a_scales) == 1 else a_scales


def _check_a_scales(a_scales: TensorSpec | float, a: TensorSpec) -> None:
    whole, m = (*a.shape[:-1], 1), a.shape[-2]
    if isinstance(a_scales, TensorSpec) and broadcast_shapes([by_rows(a_scales.shape), whole]) != whole:
        raise Error(
            f"For an a of {a.shape}, a_scales must be () for the tensor, or ({m},) or {whole} for each row. "
            f"They are {a_scales.shape}."
        )


def _check_zero_points(zero_points: TensorSpec | float, b: TensorSpec) -> None:
    if isinstance(zero_points, TensorSpec):
        if zero_points.dtype not in INTEGERS:
            raise Error(f"zero_points must be integers, not {zero_points.dtype}.")
    elif not zero_points.is_integer() or abs(zero_points) > 2**24:
        raise Error(f"A zero point must be a whole number, up to 2**24, not {zero_points}.")
    if zero_points != 0 and b.dtype not in INTEGERS:
        raise Error(f"Only integer weights have zero points, and these are {b.dtype}.")


def _parse_fpmath(value: Any) -> str:
    """oneDNN's `:true` extends a mode to integer weights, which here it always covers."""
    mode = value.lower().removesuffix(":true").removesuffix(":false") if isinstance(value, str) else value
    if not isinstance(mode, str) or mode not in FPMATH_MODES:
        raise unknown("fpmath mode", value, FPMATH_MODES)
    return mode


def _has_groups(node: Node) -> bool:
    """Whether the node has scales that vary along K."""
    scales = node.operands[_SCALES : _SCALES + 1]
    return any(isinstance(each, Node) and groups_of(each.spec) > 1 for each in scales)


def _effective_mode(asked: str | None, dtypes: Sequence[str], dequantises: bool) -> str | None:
    natural = promote(dtypes)
    if asked == "strict":
        return None
    if natural in HALVES:
        return natural if dequantises else None
    if set(dtypes) <= set(FP8):
        return "any" if asked == "any" and not dequantises else None
    return None if natural != "f32" else "tf32" if asked == "any" else asked


def _moments(dtype: str, spread: float) -> tuple[float, float]:
    """The mean and the mean square of rounded normal values. An unsigned dtype takes their magnitudes."""
    if dtype not in INTEGERS:
        return 0.0, spread**2
    at_least = {
        size: math.erfc((size - 0.5) / spread / math.sqrt(2)) for size in range(1, int(6 * spread) + 2)
    }
    mean = sum(at_least.values()) if INTEGERS[dtype][0] == 0 else 0.0
    return mean, sum((2 * size - 1) * chance for size, chance in at_least.items())
