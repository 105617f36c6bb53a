"""An attention problem as its kernels see it, and the problem.h that they include."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

from workbench.engines.sources import PROBLEM_HEADER, KernelSource, shipped_source
from workbench.graph.problem import Problem
from workbench.lowering.codegen import C_FLAGS, spell_argument
from workbench.ops.attention.masks import Mask
from workbench.ops.attention.settings import Sizes, scale_of
from workbench.tensors.dtypes import itemsize
from workbench.tensors.specs import Shape, TensorSpec

# Kernels stop exactly at the batch's actual size, but finish the tile that has the last actual query.
VARYING_AXES: dict[int | None, str] = {0: "batch", 2: "queries"}


class Strides(NamedTuple):
    """In elements. An axis of size 1, or one along which the tensor is broadcast, has 0."""

    batch: int
    head: int
    row: int  # to the next query, or for K and V the next key
    column: int  # along the head size, or for the bias to the next key


class Operand(NamedTuple):
    position: int  # among the problem's inputs, or among its outputs
    dtype: str
    strides: Strides
    offset: int = 0  # the elements between a call's pointer, which is aligned to 16 bytes, and the first

    @property
    def itemsize(self) -> int:
        return itemsize(self.dtype)

    def has_aligned_rows(self, nbytes: int = 16) -> bool:
        """Whether each row is contiguous, and starts on a multiple of `nbytes`."""
        *outer, column = self.strides
        return column == 1 and all(step * self.itemsize % nbytes == 0 for step in (*outer, self.offset))

    def first_element(self, pointers: Sequence[int]) -> int:
        return pointers[self.position] + self.offset * self.itemsize


@dataclass(frozen=True)
class AttentionDescriptor:
    """Head h reads KV head h // group. A backward pass or a paged cache would add operands here."""

    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    head_dim: int  # of Q and K
    value_dim: int  # of V and the output
    scale: float  # it may be 0 or negative
    mask: Mask
    q: Operand
    k: Operand
    v: Operand
    out: Operand  # its dtype may differ from that of Q, K and V
    bias: Operand | None  # added to the scaled scores or, if it is u8, nonzero where a query attends
    kv_lengths: Operand | None
    varying: str | None = None  # "batch" or "queries", if that size is a capacity

    @property
    def dtype(self) -> str:
        """Of Q, K and V."""
        return self.q.dtype

    @property
    def group(self) -> int:
        """The query heads that share a KV head."""
        return self.heads // self.kv_heads

    @property
    def packed_rows(self) -> int:
        """The rows that read one KV head: each query of each head in its group."""
        return self.queries * self.group

    def pack_tensors(self, inputs: tuple[int, ...], output: int, actual_size: int | None = None) -> bytes:
        """The `Tensors` struct of problem.h, which points at each tensor's first element."""
        operands = (self.q, self.k, self.v, self.bias, self.kv_lengths)
        pointers = [each.first_element(inputs) if each else 0 for each in operands]
        actual = struct.pack("q", actual_size or getattr(self, self.varying)) if self.varying else b""
        return struct.pack("6Q", *pointers, self.out.first_element([output])) + actual


@lru_cache(maxsize=256)
def attention_of(problem: Problem) -> AttentionDescriptor:
    sizes, given, specs = Sizes.of(problem.call), problem.attributes, problem.operands
    q, k, v = (_operand(position, specs[position], specs[position].shape) for position in range(3))
    bias = lengths = None
    if given.bias:
        bias = _operand(given.bias, specs[given.bias], (sizes.batch, sizes.heads, sizes.queries, sizes.keys))
    if given.kv_lengths:
        spec = specs[given.kv_lengths]
        lengths = Operand(given.kv_lengths, spec.dtype, Strides(spec.strides[0], 0, 0, 0), spec.offset)
    out = _operand(0, problem.output, problem.output.shape)
    operands, varying = (q, k, v, out, bias, lengths), VARYING_AXES.get(problem.varying_axis)
    return AttentionDescriptor(*sizes, scale_of(problem.call), given.mask, *operands, varying=varying)


def attention_source(
    path: str, entry: str, attention: AttentionDescriptor, defines: Mapping[str, Any]
) -> KernelSource:
    """A shipped kernel, such as `cuda/attention/attention_general.cu`, specialised to one problem."""
    source = shipped_source(path, entry, defines)
    headers = {**source.headers, PROBLEM_HEADER: attention_header(attention)}
    return replace(source, headers=headers, flags=C_FLAGS if path.startswith("cpu/") else ())


@lru_cache(maxsize=256)
def attention_header(attention: AttentionDescriptor) -> str:
    """Sizes are `int`, and strides and offsets are `long long`."""
    mask, bias, lengths = attention.mask, attention.bias, attention.kv_lengths
    macros: dict[str, Any] = {
        **{name.upper(): getattr(attention, name) for name in (*Sizes._fields, "group")},
        "SIZE_VARIES": int(bool(attention.varying)),
        **{
            f"ACTUAL_{size.upper()}(tensors)": "((int)(tensors).actual)"
            if size == attention.varying
            else size.upper()
            for size in VARYING_AXES.values()
        },
        "SCALE": f"({spell_argument(attention.scale)})",
        "TypeIn": attention.dtype,
        "TypeOut": attention.out.dtype,
        "TypeBias": bias.dtype if bias else "f32",
        "IN_IS_F16": int(attention.dtype == "f16"),
        "HAS_BIAS": int(bias is not None),
        "BIAS_IS_MASK": int(bias is not None and bias.dtype == "u8"),
        "BIAS_HAS_ALIGNED_PAIRS": int(bias is not None and bias.has_aligned_rows(2 * bias.itemsize)),
        "HAS_KV_LENGTHS": int(lengths is not None),
        "KV_LENGTHS_STRIDE": f"{lengths.strides.batch if lengths else 0}LL",
        "HAS_LEFT_LIMIT": int(mask.left is not None),
        "HAS_RIGHT_LIMIT": int(mask.right is not None),
        "LEFT_LIMIT": mask.left or 0,
        "RIGHT_LIMIT": mask.right or 0,
        "BOTTOM_RIGHT": int(mask.bottom_right),
    }
    for name in ("q", "k", "v", "out", "bias"):
        operand, prefix = getattr(attention, name), name.upper()
        strides = (operand.strides if operand else Strides(0, 0, 0, 0))._asdict()
        macros |= {f"{prefix}_STRIDE_{axis.upper()}": f"{stride}LL" for axis, stride in strides.items()}
        terms = " + ".join(f"({axis}) * {stride}LL" for axis, stride in strides.items())
        macros[f"{prefix}_OFFSET({', '.join(strides)})"] = f"({terms})"
    members = "const TypeIn *q, *k, *v; const TypeBias* bias; const s32* kv_lengths; TypeOut* out;"
    members += " long long actual;" * bool(attention.varying)
    lines = [
        "#pragma once",
        *(f"#define {name} {value}" for name, value in macros.items()),
        f"typedef struct {{ {members} }} Tensors;",
    ]
    return "\n".join(lines) + "\n"


def _operand(position: int, spec: TensorSpec, shape: Shape) -> Operand:
    return Operand(position, spec.dtype, Strides(*spec.broadcast_strides(shape)), spec.offset)
