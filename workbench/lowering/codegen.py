"""Writes problem.h, the only generated source: sizes, offsets and the fused epilogue, as macros.

Tensors are called x0, x1 and so on in it, so no name from a user reaches a compiler.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from workbench.engines.sources import PROBLEM_HEADER, KernelSource, shipped_source
from workbench.lowering.descriptor import Axes, GemmDescriptor
from workbench.lowering.indexing import Access, AffineExpr, LoopIndices, extent
from workbench.ops.base import Argument, Step
from workbench.ops.pointwise import POINTWISE
from workbench.tensors.dtypes import as_f32
from workbench.tensors.specs import merge_axes

# 32-bit indices are much cheaper on a GPU. The margin is for the positions in a tile's padding.
_LARGEST_SMALL_INDEX = 2**30
# These let loops over selects and square roots vectorise, and make s32 wrap. None of them reorders a sum.
C_FLAGS = ("-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math", "-fwrapv")


def specialised_source(
    path: str, entry: str, gemm: GemmDescriptor, defines: Mapping[str, Any]
) -> KernelSource:
    """One of the shipped kernels, such as `cuda/gemm/matmul_simt.cu`, specialised to one problem."""
    source, is_c = shipped_source(path, entry, defines), path.startswith("cpu/")
    headers = {**source.headers, PROBLEM_HEADER: problem_header(gemm, is_wide=is_c)}
    return replace(source, headers=headers, flags=C_FLAGS if is_c else ())


@lru_cache(maxsize=512)
def problem_header(gemm: GemmDescriptor, is_wide: bool) -> str:
    """`is_wide` makes indices 64-bit whatever the sizes."""
    axes, out = gemm.axes, gemm.out
    members = [f"{'const ' * (not t.name.startswith('out'))}{t.dtype}* {t.name};" for t in gemm.tensors]
    members += ["long long actual;"] * bool(gemm.varying_axis)
    macros: dict[str, Any] = {
        **{name: f"((Index){getattr(gemm, name.lower())})" for name in ("BATCH", "M", "N", "K")},
        **_actual_sizes(gemm),
        "READS_ANCHOR": int(_reads_anchor(gemm)),
        "HAS_EPILOGUE": int(bool(gemm.epilogue) or gemm.result != "t0"),
        "REAL_IS_F64": int(gemm.arithmetic == "f64"),
        "ACCUMULATOR_IS_INTEGER": int(gemm.accumulator == "s32"),
        **_quantisation_macros(gemm),
        "SPLITS": gemm.splits,
        "B_COUNT": gemm.b_count,
        "B_POINTER(tensors, which)": _b_pointer(gemm),
        "TypeOut": out.dtype,
        "OUT_OFFSET(batch, m, n)": spell(out.offset, axes),
        "OUT_INSIDE(batch, m, n)": _inside(out, axes),
        "OUT_ALONG_N": _along_n(out, gemm),
        "FOR_EACH_INPUT(X)": _input_list(gemm.epilogue_inputs, gemm),
        "FOR_EACH_STEP(X)": _step_list(gemm.epilogue, gemm),
        "RESULT": gemm.result,
        "FOR_EACH_TAP_AXIS(X)": " ".join(_tap_axes(gemm)),
        **_prologue_macros(gemm),
    }
    for index, (letter, operand) in enumerate(zip("AB", gemm.operands, strict=False)):
        macros |= {
            f"Type{letter}": operand.dtype,
            f"{letter}_IS_F16": int(operand.dtype == "f16"),
            f"{letter}_IS_SIGNED": int(not (gemm.b_values if index else operand.dtype).startswith("u")),
            f"{letter}_TENSOR": operand.name,
            f"{letter}_OFFSET(batch, m, n, k)": spell(operand.offset, axes),
            f"{letter}_INSIDE(batch, m, n, k)": _inside(operand, axes),
            f"{letter}_K_MAJOR": int(gemm.is_k_major(index)),
            f"{letter}_ALONG_MAJOR": _along(operand, gemm.lines(index)),
            f"{letter}_ALONG_N": _along(operand, axes.n),
            f"{letter}_STRIDE_K": operand.stride(axes.k),
            f"{letter}_CONTIGUOUS_K": _unchecked_extent(operand, axes.k),
        }
    index_type = "long long" if is_wide or _largest_index(gemm) >= _LARGEST_SMALL_INDEX else "int"
    lines = [
        "#pragma once",
        f"typedef {index_type} Index;",
        f"typedef unsigned {index_type} Count;",
        f"typedef {gemm.accumulator} Accumulator;",
        f"typedef {gemm.arithmetic} Real;",
        f"typedef struct {{ {' '.join(members)} }} Tensors;",
        *(f"#define {name} {value}" for name, value in macros.items()),
    ]
    return "\n".join(lines) + "\n"


def spell(expr: AffineExpr, axes: Axes) -> str:
    """Writes an affine expression in C, in terms of batch, m, n and k."""
    terms = [str(expr.start)] * bool(expr.start)
    for name, axis in zip(Axes._fields, axes, strict=True):
        inner = extent(axis)
        extents = merge_axes([loop.size for loop in axis], [[expr.step(loop) for loop in axis]])
        for place, (size, (step,)) in enumerate(extents if inner else []):
            inner //= size
            if step and len(extents) == 1:
                terms.append(f"(Index)({name}) * {step}")
            elif step:  # unsigned division by a constant takes fewer instructions
                terms.append(f"(Index)((Count)({name}) / {inner}{f' % {size}' * bool(place)}) * {step}")
    return f"({' + '.join(terms) or 0})"


def _actual_sizes(gemm: GemmDescriptor) -> dict[str, str]:
    """Where an axis varies, BATCH or M is its capacity, and a call gives a length from 1 up to that."""
    macros = {
        "SIZE_VARIES": str(int(bool(gemm.varying_axis))),
        "M_MULTIPLE": f"((Index){gemm.multiple_of('m')})",
    }
    for axis in ("batch", "m"):
        length = "((Index)(tensors).actual)" if axis == gemm.varying_axis else axis.upper()
        macros[f"ACTUAL_{axis.upper()}(tensors)"] = length
    return macros


def _input_list(tensors: Iterable[Access], gemm: GemmDescriptor) -> str:
    return " ".join(f"X({tensor.name}, {_addressing(tensor, gemm)})" for tensor in tensors)


def _step_list(steps: Iterable[tuple[str, Step]], gemm: GemmDescriptor) -> str:
    return " ".join(f"X({name}, {_call(step, gemm.arithmetic)})" for name, step in steps)


def _addressing(tensor: Access, gemm: GemmDescriptor) -> str:
    offset, inside = spell(tensor.offset, gemm.axes), _inside(tensor, gemm.axes)
    return f"{tensor.dtype}, {offset}, {inside}, {_along_n(tensor, gemm)}"


def _prologue_macros(gemm: GemmDescriptor) -> dict[str, Any]:
    if gemm.prologue is None:
        return {}
    inputs, steps, result, saved = gemm.prologue
    return {
        "HAS_PROLOGUE_STEPS": int(bool(steps)),
        "FOR_EACH_PROLOGUE_INPUT(X)": _input_list(inputs, gemm),
        "FOR_EACH_PROLOGUE_STEP(X)": _step_list(steps, gemm),
        "FOR_EACH_SAVED(X)": " ".join(f"X({t.name}, {value}, {_addressing(t, gemm)})" for value, t in saved),
        "PROLOGUE_RESULT": result,
        "PEELS": int(gemm.peel is not None),
        **({"ROW_START(m)": spell(gemm.peel[0], gemm.axes)} if gemm.peel else {}),
    }


def _quantisation_macros(gemm: GemmDescriptor) -> dict[str, Any]:
    macros: dict[str, Any] = {"DEQUANTISES": int(gemm.dequantises)}
    for name, given, absent in (("Zero", gemm.zeros, "s32"), ("Scale", gemm.scales, "f32")):
        stored = (
            f"(tensors).{given.name}[{spell(given.offset, gemm.axes)}]"
            if isinstance(given, Access)
            else int(given or 0)
        )
        macros[f"HAS_{name.upper()}S"] = int(bool(given))
        macros[f"Type{name}"] = given.dtype if isinstance(given, Access) else absent
        macros[f"B_{name.upper()}(tensors, batch, n, k)"] = stored
    value = "(value)"
    if gemm.packed_b:
        sign = 8 * (gemm.packed_b == "s4")
        macros["B_IS_PACKED"] = 1
        value = f"(((((s32)(value) >> (k) % 2 * 4) & 15) ^ {sign}) - {sign})"
    if gemm.zeros:
        value = f"({value} - (s32)WIDEN(TypeZero, B_ZERO(tensors, batch, n, k)))"
    if gemm.scales:
        value = f"({value} * WIDEN(TypeScale, B_SCALE(tensors, batch, n, k)))"
    return macros | {"DEQUANTISED(value, tensors, batch, n, k)": value}


def _b_pointer(gemm: GemmDescriptor) -> str:
    """The pointer from which B_OFFSET finds the elements of the first B, or of a gated matmul's second."""
    if not gemm.second_b:
        return "(tensors).B_TENSOR"
    shift = gemm.second_b.start - gemm.operands[1].start
    return f"((which) ? (tensors).{gemm.second_b.name} + {shift} : (tensors).B_TENSOR)"


def _inside(tensor: Access, axes: Axes) -> str:
    checks = [f"((Count){spell(each.position, axes)} < {each.size})" for each in tensor.limits]
    return f"({' & '.join(checks) or 1})"


def _along(tensor: Access, axis: LoopIndices) -> str:
    """The STRIDE, ALIGN and VECTOR_WIDTH that vectors.cuh takes."""
    return f"{tensor.stride(axis)}, {tensor.alignment(axis)}, {tensor.vector_width(axis)}"


def _along_n(tensor: Access, gemm: GemmDescriptor) -> str:
    along = gemm.axes.n
    return f"{tensor.stride(along)}, {gemm.alignment_along_n(tensor)}, {tensor.vector_width(along)}"


def _unchecked_extent(tensor: Access, axis: LoopIndices) -> int:
    """How many consecutive elements along an axis share one stride and one bounds check."""
    is_checked = any(each.position.uses(axis[-1:]) for each in tensor.limits)
    return 1 if is_checked else tensor.contiguous_extent(axis)


def _reads_anchor(gemm: GemmDescriptor) -> bool:
    used = {gemm.result, *(argument for _, step in gemm.epilogue for argument in step.arguments)}
    return "t0" in used and "t0" not in dict(gemm.epilogue)


def _tap_axes(gemm: GemmDescriptor) -> list[str]:
    """The filter's axes along which k_range.h can skip taps.

    Their position depends only on the batch and on at most one loop of k, and falls as that loop advances.
    """
    axes, found = gemm.axes, []
    for position, size, _ in gemm.operands[1].limits if len(gemm.operands) == 2 else ():
        taps = [loop for loop in axes.k if position.uses([loop])]
        if position.uses((*axes.m, *axes.n)) or len(taps) > 1 or any(position.step(tap) > 0 for tap in taps):
            continue
        walks = ((-position.step(tap), tap.size, AffineExpr.of(*axes.k).step(tap)) for tap in taps)
        step, count, weight = next(walks, (1, 1, 0))
        found.append(f"X({spell(position.without(taps), axes)}, {size}, {step}, {count}, {weight})")
    return found


def _largest_index(gemm: GemmDescriptor) -> int:
    exprs = [each for t in gemm.tensors for each in (t.offset, *(c.position for c in t.limits))]
    spans = (abs(expr.start) + expr.high - expr.low for expr in exprs)
    return max(gemm.batch * gemm.m * gemm.n, gemm.k, *spans)


def _call(step: Step, arithmetic: str) -> str:
    function, arguments = POINTWISE[step.op].kernel_call(step)
    return ", ".join([function, *(spell_argument(each, arithmetic) for each in arguments)])


def spell_argument(argument: Argument, arithmetic: str = "f32") -> str:
    if isinstance(argument, str):
        return argument
    if math.isinf(argument):
        return f"{'-' * (argument < 0)}INFINITY"
    return f"{as_f32(argument)!r}f" if arithmetic == "f32" else repr(argument)
