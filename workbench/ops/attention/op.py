"""Attention's forward pass as an operation: its checks, its key and its costs."""

import math
from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from workbench.core.errors import Error, Unsupported
from workbench.ops.attention import stress
from workbench.ops.attention.masks import BOTTOM_RIGHT, Mask, parse_causal, parse_window
from workbench.ops.attention.reference import attention_reference, attention_tolerance
from workbench.ops.attention.settings import AttentionAttributes, Sizes
from workbench.ops.attributes import parse_number
from workbench.ops.base import Anchor, Argument, Call, Inferred, Node, Step
from workbench.ops.bounds import Estimate, Tolerance
from workbench.tensors.dtypes import COMMON, DTYPES
from workbench.tensors.specs import Shape, TensorSpec, broadcast_shapes

LARGEST_HEAD = 256
# Kernels hold positions in 32 bits, and add a window's side to them.
LONGEST_SEQUENCE = 2**29
# Sequence before heads, so that the usual transpose and reshape to (batch, sequence, heads * d) are views.
_RESULT_LAYOUT = "acbd"


class Attention(Anchor):
    name = "attention"
    operands = ("q", "k", "v", "bias", "kv_lengths")
    optional = 2
    attributes = MappingProxyType({"causal": False, "scale": None, "window": None})
    takes_numbers = True
    stand_ins = MappingProxyType({"bias": 0})
    dtypes = DTYPES  # `infer` has a rule for each operand
    multiplies_matrices = True
    main_operands = 3

    @property
    def operand_counts(self) -> Sequence[int]:
        return (3, 4, 5)

    def infer(
        self, q: Any, k: Any, v: Any, bias: Any = 0, kv_lengths: Any = None, **attributes: Any
    ) -> Inferred:
        _check_operands(q, k, v)
        _check_bias(bias, (*q.shape[:3], k.shape[2]))
        if kv_lengths is not None:
            _check_lengths(kv_lengths, q.shape[0])
        parsers = {"causal": parse_causal, "scale": _parse_scale, "window": parse_window}
        canonical = {name: parsers[name](value) for name, value in attributes.items() if value is not None}
        return TensorSpec((*q.shape[:3], v.shape[3]), q.dtype, _RESULT_LAYOUT), canonical

    def steps(self, node: Node, arguments: tuple[Argument, ...], constants: Collection[str]) -> list[Step]:
        """Settings that change nothing are dropped, so that equal work has equal keys."""
        (_, _, queries, head_dim), (_, _, keys, _) = (spec.shape for spec in node.operand_specs[:2])
        bias, lengths = (int(a[1:]) if isinstance(a, str) else None for a in (*arguments, 0, 0)[3:5])
        mask = Mask.of(node.attributes["causal"], node.attributes.get("window"))
        scale = node.attributes.get("scale")
        if scale is not None and np.float32(scale) == np.float32(head_dim**-0.5):
            scale = None
        given = AttentionAttributes(mask.simplified(queries, keys, lengths is not None), scale, bias, lengths)
        return [Step(self.name, tuple(each for each in arguments if isinstance(each, str)), given)]

    def key_words(self, call: Call) -> list[str]:
        mask, scale, bias, lengths = call.attributes
        sides = ",".join(str(-1 if side is None else side) for side in mask[:2])
        words = {
            "causal": mask.is_causal and (BOTTOM_RIGHT if mask.bottom_right else "top_left"),
            "window": (mask.left is not None or bool(mask.right)) and sides,
            "scale": scale is not None and repr(scale),
            "bias": bias and f"x{bias}",
            "kv_lengths": lengths and f"x{lengths}",
        }
        return [f"{name}={word}" for name, word in words.items() if word]

    def read_key(self, specs: Sequence[TensorSpec], words: Mapping[str, str]) -> tuple[Step, Shape]:
        window = parse_window([int(side) for side in words.get("window", "-1,-1").split(",")])
        mask = Mask.of(parse_causal(words.get("causal", False)), window)
        bias, lengths = (int(words[name][1:]) if name in words else None for name in ("bias", "kv_lengths"))
        given = AttentionAttributes(mask, float(words["scale"]) if "scale" in words else None, bias, lengths)
        return self._first_step(3 + bool(bias) + bool(lengths), given), self.infer(*specs)[0].shape

    def columns(self, call: Call) -> dict[str, Any]:
        """M, N and K are those of the product of Q and K, with a matrix for each head of each sequence."""
        sizes = Sizes.of(call)
        product = {
            "batch": sizes.batch * sizes.heads,
            "m": sizes.queries,
            "n": sizes.keys,
            "k": sizes.head_dim,
        }
        return super().columns(call) | product

    def reduction_length(self, call: Call) -> int:
        return Sizes.of(call).keys

    def flops(self, call: Call) -> int:
        """Both products, over the scores that the mask leaves. Trials are timed with every length full."""
        sizes = Sizes.of(call)
        scores = sizes.batch * sizes.heads * call.attributes.mask.pairs(sizes.queries, sizes.keys)
        return 2 * scores * (sizes.head_dim + sizes.value_dim)

    def bytes_read(self, call: Call) -> list[int]:
        sizes, mask = Sizes.of(call), call.attributes.mask
        lengths = sizes.queries, sizes.keys
        queries, keys = mask.queries_seeing(*lengths), mask.keys_seen(*lengths)
        read = [spec.nbytes for spec in call.operands]
        for position, (used, length) in enumerate([(queries, sizes.queries), *[(keys, sizes.keys)] * 2]):
            read[position] = read[position] * used // max(length, 1)
        if position := call.attributes.bias:
            rows, columns = (1, 1, *call.operands[position].shape)[-2:]
            used = mask.pairs(*lengths) if min(rows, columns) > 1 else min(rows, queries) * min(columns, keys)
            read[position] = read[position] * used // max(rows * columns, 1)
        return read

    def reads_view(self, spec: TensorSpec) -> bool:
        return True

    def length_limits(self, call: Call) -> dict[int, int]:
        position = call.attributes.kv_lengths
        return {position: Sizes.of(call).keys} if position else {}

    def stress_rounds(self, call: Call) -> int:
        return stress.rounds(call)

    def stress(self, call: Call, inputs: Sequence[np.ndarray], turn: int, rng: np.random.Generator) -> str:
        return stress.make_harder(call, inputs, turn, rng)

    def tolerance(self, call: Call, unit: float, rounding: float) -> Tolerance:
        return attention_tolerance(call, unit, rounding)

    def reference(self, call: Call, arguments: Sequence[Estimate], allowed: Tolerance) -> list[Estimate]:
        return [attention_reference(call, [each.value for each in arguments], allowed)]


def _check_operands(q: Any, k: Any, v: Any) -> None:
    for name, spec in zip("qkv", (q, k, v), strict=True):
        if not isinstance(spec, TensorSpec):
            raise Error(f"{name} must be a tensor, not a number.")
        if len(spec.shape) != 4:
            raise Error(f"{name} must have 4 axes, (batch, heads, sequence, head size), not {spec.shape}.")
        if spec.dtype not in COMMON:
            raise Unsupported(f"The dtype {spec.dtype} is not supported in {name}: only {', '.join(COMMON)}.")
        if not 1 <= spec.shape[3] <= LARGEST_HEAD:
            raise Unsupported(f"The head size of {name} must be 1 to {LARGEST_HEAD}, not {spec.shape[3]}.")
        if spec.shape[2] > LONGEST_SEQUENCE:
            raise Unsupported(
                f"The sequence length of {name} is over {LONGEST_SEQUENCE:,}: {spec.shape[2]:,}."
            )
    if not q.dtype == k.dtype == v.dtype:
        raise Error(f"q, k and v must have one dtype, and they have {q.dtype}, {k.dtype} and {v.dtype}.")
    shapes = f"They are q {q.shape}, k {k.shape} and v {v.shape}, as (batch, heads, sequence, head size)."
    rules = {
        "q, k and v must have the same batch size.": q.shape[0] == k.shape[0] == v.shape[0],
        "k and v must have the same number of heads.": k.shape[1] == v.shape[1],
        f"The {q.shape[1]} heads of q must be a multiple of the {k.shape[1]} heads of k and v.": (
            k.shape[1] > 0 and q.shape[1] % k.shape[1] == 0
        ),
        "k and v must have the same sequence length.": k.shape[2] == v.shape[2],
        "q and k must have the same head size.": q.shape[3] == k.shape[3],
    }
    for rule, holds in rules.items():
        if not holds:
            raise Error(f"{rule} {shapes}")


def _check_bias(bias: Any, scores: Shape) -> None:
    if not isinstance(bias, TensorSpec):
        if bias != 0:
            raise Error(f"bias must be a tensor, or 0 for none, not {bias}.")
    elif bias.dtype not in (*COMMON, "u8"):
        raise Error(f"bias must be {', '.join(COMMON)}, or a mask of bool or u8, not {bias.dtype}.")
    elif broadcast_shapes([bias.shape, scores]) != scores:
        raise Error(f"bias must broadcast to (batch, heads, queries, keys), {scores}, and is {bias.shape}.")


def _check_lengths(lengths: Any, batch: int) -> None:
    if not isinstance(lengths, TensorSpec) or (lengths.dtype, lengths.shape) != ("s32", (batch,)):
        found = f"{lengths.dtype} of shape {lengths.shape}" if isinstance(lengths, TensorSpec) else "a number"
        raise Error(
            f"kv_lengths must be an s32 tensor of shape ({batch},), one for each sequence, not {found}."
        )


def _parse_scale(value: Any) -> float:
    scale = parse_number("scale", value)
    if math.isinf(scale):
        raise Error(f"scale must be finite, not {scale}.")
    return scale
