"""Writes problem.h, the only generated source: sizes, strides and the fused chain, as macros.

Tensors are called x0, x1 and so on in it, so no name from a user reaches a compiler.
"""

import math
import re
import struct
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

from workbench.core.folders import kernel_text
from workbench.engines.sources import KernelSource
from workbench.graph.dtypes import as_f32
from workbench.graph.problem import Argument, Problem, Step
from workbench.solvers.base import InvokeParams
from workbench.solvers.form import Access, Form, form_of

_PROBLEM_HEADER = "problem.h"
_SHARED_HEADERS = ("pointwise_ops.h",)
# 32-bit indices are much cheaper on a GPU. The margin is for the positions in a tile's padding.
_LARGEST_SMALL_INDEX = 2**30
# Lets loops over selects and square roots vectorise. None of these reorders a sum.
_C_FLAGS = ("-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math")


def problem_source(path: str, entry: str, problem: Problem, defines: Mapping[str, Any]) -> KernelSource:
    """One of the shipped kernels, such as `cuda/matmul_simt.cu`, specialised to a problem."""
    folder, filename = path.split("/")
    headers = {**_included(folder, filename), _PROBLEM_HEADER: problem_header(problem)}
    return KernelSource(
        filename, kernel_text(path), entry, headers, defines, _C_FLAGS if folder == "cpu" else ()
    )


def pack_tensors(params: InvokeParams) -> bytes:
    """The `Tensors` struct of problem.h."""
    pointers = (*params.inputs, *params.outputs)
    return struct.pack(f"{len(pointers)}Q", *pointers)


@lru_cache(maxsize=256)
def problem_header(problem: Problem) -> str:
    form = form_of(problem)
    largest = max(spec.size for spec in (*problem.inputs, problem.output))
    members = [f"const {spec.dtype}* x{index};" for index, spec in enumerate(problem.inputs)]
    inputs = [f"X({t.name}, {t.dtype}, {_offset(form, t)}, {t.n}, {t.alignment('n')})" for t in form.extras]
    macros: dict[str, Any] = {
        **{name: f"((Index){getattr(form, name.lower())})" for name in ("BATCH", "M", "N", "K")},
        "HAS_PRODUCT": int(bool(form.operands)),
        "TypeOut": form.out.dtype,
        "OUT_OFFSET(batch, m, n)": _offset(form, form.out),
        "OUT_STRIDE_N": form.out.n,
        "OUT_ALIGN": form.out.alignment("n"),
        "FOR_EACH_INPUT(X)": " ".join(inputs),
        "FOR_EACH_STEP(X)": " ".join(f"X({name}, {_call(step)})" for name, step in problem.chain),
        "RESULT": problem.result,
    }
    for letter, axis, operand in zip("AB", "mn", form.operands, strict=False):
        macros |= {
            f"Type{letter}": operand.dtype,
            f"{letter}_IS_F16": int(operand.dtype == "f16"),
            f"{letter}_TENSOR": operand.name,
            f"{letter}_BATCH_OFFSET(batch)": f"({_batch_offset(form, operand)})",
            f"{letter}_STRIDE_{axis.upper()}": getattr(operand, axis),
            f"{letter}_STRIDE_K": operand.k,
            f"{letter}_ALIGN": operand.alignment(operand.contiguous_axis(axis)),
        }
    lines = [
        f"// {problem.key}",
        "#pragma once",
        f"typedef {'int' if largest < _LARGEST_SMALL_INDEX else 'long long'} Index;",
        f"typedef struct {{ {' '.join(members)} {form.out.dtype}* out; }} Tensors;",
        *(f"#define {name} {value}" for name, value in macros.items()),
    ]
    return "\n".join(lines) + "\n"


@cache
def _included(folder: str, filename: str) -> dict[str, str]:
    headers: dict[str, str] = {}
    for name in re.findall(r'^#include "(.+)"', _read(folder, filename), re.MULTILINE):
        if name != _PROBLEM_HEADER:
            headers |= {name: _read(folder, name), **_included(folder, name)}
    return headers


def _read(folder: str, filename: str) -> str:
    return kernel_text(filename if filename in _SHARED_HEADERS else f"{folder}/{filename}")


def _batch_offset(form: Form, tensor: Access) -> str:
    terms, inner = [], form.batch
    for axis, (size, stride) in enumerate(zip(form.batch_sizes, tensor.batch, strict=True)):
        inner //= size
        if stride:
            terms.append(f"(Index)(batch) / {inner}{f' % {size}' if axis else ''} * {stride}")
    return " + ".join(terms) or "0"


def _offset(form: Form, tensor: Access) -> str:
    return f"({_batch_offset(form, tensor)} + (m) * {tensor.m} + (n) * {tensor.n})"


def _call(step: Step) -> str:
    if step.op == "cast":
        return f"cast_{step.attributes[0]}, {step.arguments[0]}"
    return ", ".join([step.op, *map(_spell, step.arguments + step.attributes)])


def _spell(argument: Argument) -> str:
    if isinstance(argument, str):
        return argument
    return f"{'-' * (argument < 0)}INFINITY" if math.isinf(argument) else f"{as_f32(argument)!r}f"
