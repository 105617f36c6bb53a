"""Copies of operands as matrices, in the workspace, that let a faster kernel take a GEMM."""

import math
from dataclasses import dataclass, replace

from workbench.core.units import round_up
from workbench.lowering.descriptor import Axes, GemmDescriptor
from workbench.lowering.indexing import (
    LINE_BYTES,
    SECTOR_BYTES,
    VECTOR_BYTES,
    Access,
    AffineExpr,
    Coordinate,
    LoopIndex,
    LoopIndices,
    extent,
)
from workbench.ops.base import Step
from workbench.tensors.dtypes import HALVES, itemsize

ALIGNMENT = 256
_LONG_ROW_BYTES = 8 * LINE_BYTES  # padding such a row to whole lines adds an eighth at most


@dataclass(frozen=True)
class Packed:
    """A GEMM over copied operands, the copies, and the bytes of workspace that they take."""

    gemm: GemmDescriptor
    copies: tuple[GemmDescriptor, ...] = ()  # pointwise kernels that run first
    nbytes: int = 0


def as_matrices(gemm: GemmDescriptor, dtypes: tuple[str, str] | None, *, aligns: bool = False) -> Packed:
    """Writes out each operand that is not yet a matrix. For an image, this is im2col.

    With `dtypes`, the copies are for the tensor cores: converted, dequantised, and padded to whole vectors.
    With `aligns`, the copies' long rows start on cache lines too.
    """
    vector_bytes = VECTOR_BYTES if dtypes else 1
    wanted = dtypes or [operand.dtype for operand in gemm.operands]
    # An image is read along its channels. A matrix keeps its major axis if the tensor cores can read that.
    along = {"m": "kk", "k": "mn"}.get(gemm.pixel_axis or "") or "".join(
        "k" if gemm.is_k_major(index) or wanted[0] not in HALVES or axis == gemm.varying_axis else axis
        for index, axis in enumerate("mn")
    )
    for axis in dict.fromkeys(along):
        gemm = _padded_to(gemm, axis, max(vector_bytes // itemsize(wanted[0]), 1))
    operands, copies, nbytes = list(gemm.factors), [], 0
    for place, tensor in enumerate(gemm.factors):
        index = min(place, 1)
        rows, depth, dequantises = gemm.rows(index), gemm.axes.k, index == 1 and gemm.dequantises
        outer, inner = (rows, depth) if along[index] == "k" else (depth, rows)
        is_matrix = not tensor.limits and tensor.is_plain(rows) and tensor.is_plain(depth)
        lines = inner if gemm.pixel_axis is None else gemm.lines(index)
        is_ready = is_matrix and tensor.is_vectorisable(lines, vector_bytes) and gemm.varying not in lines
        if not is_ready or dequantises or tensor.dtype != wanted[index]:
            outer = (*(loop for loop in gemm.axes.batch if tensor.uses((loop,))), *outer)
            is_long = aligns and extent(inner) * itemsize(wanted[index]) >= _LONG_ROW_BYTES
            pitch = round_up(extent(inner), LINE_BYTES // itemsize(wanted[index]) if is_long else 1)
            rows_and_columns = (
                Coordinate(AffineExpr.of(*outer), extent(outer), pitch),
                Coordinate(AffineExpr.of(*inner), extent(inner), 1),
            )
            operands[place] = Access(tensor.name, wanted[index], rows_and_columns, nbytes)
            copy = copy_of(tensor, operands[place], outer, inner, gemm.varying)
            for part in _dequantising(copy, gemm) if dequantises else [copy]:
                copies.append(part if gemm.pixel_axis else _by_sectors(part))
            nbytes += round_up(extent(outer) * pitch * itemsize(wanted[index]), ALIGNMENT)
    product = replace(gemm, operands=tuple(operands[:2]), second_b=operands[2] if gemm.second_b else None)
    product = replace(product, pixel_axis=None, scales=None, zeros=0.0, packed_b=None)
    return Packed(product, tuple(copies), nbytes)


def _dequantising(copy: GemmDescriptor, product: GemmDescriptor) -> list[GemmDescriptor]:
    """Packed weights take two copies: one for the low half of each byte, and one for the high half."""
    if not product.packed_b:
        return [_scaled(copy, product)]
    nibble, parts = product.axes.k[-1], []
    axes = Axes(*(tuple(loop for loop in axis if loop != nibble) for axis in copy.axes))
    for index in range(nibble.size):  # more than 2 only if K was padded along this loop
        steps = _nibble_steps(copy.result, is_high=index == 1, is_signed=product.packed_b == "s4")
        part = _scaled(replace(copy, axes=axes, epilogue=steps, result=steps[-1][0]), product)
        out, *inputs = (tensor.at(nibble, index) for tensor in (part.out, *part.epilogue_inputs))
        parts.append(replace(part, out=out, epilogue_inputs=tuple(inputs)))
    return parts


def _nibble_steps(byte: str, *, is_high: bool, is_signed: bool) -> tuple[tuple[str, Step], ...]:
    """Pointwise steps have no shifts or masks. These divide by 16 and round, which is exact in f32."""

    def remainder(name: str, value: str, least: int) -> dict[str, Step]:
        """`name` is `value` modulo 16, from `least` up, and `name`_count is how many 16s that removes."""
        return {
            f"{name}_centred": Step("sub", (value, least + 7.5)),
            f"{name}_ratio": Step("mul", (f"{name}_centred", 1 / 16)),
            f"{name}_count": Step("cast", (f"{name}_ratio",), ("s8",)),
            f"{name}_removed": Step("mul", (f"{name}_count", 16.0)),
            name: Step("sub", (value, f"{name}_removed")),
        }

    least = -8 * is_signed
    if not is_high:
        return tuple(remainder("low", byte, least).items())
    return tuple((remainder("low", byte, 0) | remainder("high", "low_count", least)).items())


def _scaled(copy: GemmDescriptor, product: GemmDescriptor) -> GemmDescriptor:
    steps, value = list(copy.epilogue), copy.result
    for op, by in (("sub", product.zeros), ("mul", product.scales)):
        if by:
            steps.append((f"{op}_result", Step(op, (value, by.name if isinstance(by, Access) else by))))
            value = f"{op}_result"
    return replace(
        copy,
        epilogue_inputs=(*copy.epilogue_inputs, *product.quantisation),
        epilogue=tuple(steps),
        result=value,
    )


def _by_sectors(copy: GemmDescriptor) -> GemmDescriptor:
    """Tiles a transposing copy: a warp writes about one sector of many rows, so that its reads coalesce."""
    outer, _, inner, _ = copy.axes
    if copy.epilogue_inputs[0].stride(inner) == 1 or not inner or outer in ((), (copy.varying,)):
        return copy
    low = LoopIndex("within", math.gcd(inner[-1].size, SECTOR_BYTES // copy.out.itemsize))
    high = LoopIndex("sector", inner[-1].size // low.size)
    out, *epilogue_inputs = (
        tensor.with_loop_split(inner[-1], high, low) for tensor in (copy.out, *copy.epilogue_inputs)
    )
    axes = Axes.of(batch=(*outer[:-1], *inner[:-1], high, outer[-1]), n=[low])
    return replace(copy, axes=axes, out=out, epilogue_inputs=tuple(epilogue_inputs))


def copy_of(
    source: Access, target: Access, outer: LoopIndices, inner: LoopIndices, varying: LoopIndex | None = None
) -> GemmDescriptor:
    axes, out = Axes.of(batch=outer, n=inner), replace(target, name="out")
    return GemmDescriptor(
        axes, (), (source,), out, result=source.name, varying=varying if varying in outer else None
    )


def _padded_to(gemm: GemmDescriptor, axis: str, multiple: int) -> GemmDescriptor:
    """Pads an axis to a multiple, by lengthening the loop that adds the least work."""
    loops = getattr(gemm.axes, axis) or (LoopIndex(f"padding_{axis}", 1),)
    total = extent(loops)
    if total % multiple == 0:
        return gemm
    sizes = {d: round_up(d.size, multiple // math.gcd(multiple, total // d.size)) for d in loops}
    loop = min(loops, key=lambda each: sizes[each] / each.size)
    return gemm.padded(axis, loop, sizes[loop])
