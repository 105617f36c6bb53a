"""benchdnn's `--attr-scales`, and `--attr-zero-points`, which is written alike."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache

from workbench.core.errors import Error, Unsupported
from workbench.graph.graph import Graph, Tensor
from workbench.problems.benchdnn.operands import (
    DTYPES,
    NAMED_MASKS,
    computed_dtype,
    masked_shape,
    read_number,
)
from workbench.tensors.specs import Shape

_SCALARS = ("common", "host_scalar")
_FORM = "Scales are written arg:common:value or arg:mask[:dt[:groups]], and joined by +."


@dataclass(frozen=True)
class Scale:
    text: str
    argument: str
    policy: str
    value: float | None
    dtype: str
    groups: str  # with any further fields

    @property
    def mask(self) -> int:
        mask = int(self.policy) if self.policy.isdecimal() else NAMED_MASKS.get(self.policy)
        if mask is None:
            raise self.refusal()
        return mask

    def matmul_mask(self, rank: int) -> int:
        """In a matmul, these names count from the last axis."""
        return {"per_oc": 1 << rank - 1, "per_ocic": 3 << rank - 2}.get(self.policy) or self.mask

    def refusal(self, option: str = "attr-scales") -> Unsupported:
        return Unsupported(
            f"The option --{option}={self.text} is not supported. It is for src, wei or dst. Only a matmul's "
            "weights may vary along the reduction, in groups that are one column wide. A group of a matmul's "
            "src must be one whole row, 1xK."
        )


@lru_cache(maxsize=256)
def read_scales(text: str, dtype: str = "f32") -> dict[str, Scale]:
    """By argument. `dtype` is the default."""
    scales = [_read_entry(entry, dtype) for entry in text.split("+")] if text else ()
    return {scale.argument: scale for scale in scales}


def weights_parameter(wei: Tensor, option: str, given: Scale | None) -> Tensor | float | None:
    """A matmul's scales or zero points."""
    if given is None or given.value is not None:
        return given.value if given else None
    rank, found = len(wei.shape), re.fullmatch(r"(?:1x)*([1-9][0-9]{0,17})x1", given.groups)
    *batch, k, n = masked_shape(wei.shape, given.matmul_mask(rank))
    if not found or (k > 1 and k % int(found[1])):
        raise given.refusal(option)
    name = "wei_scale" if option == "attr-scales" else "wei_zero_point"
    return wei.graph.tensor(name, (*batch, max(k // int(found[1]), 1), n), computed_dtype(given.dtype))


def without_row_groups(scale: Scale, src: Shape) -> Scale:
    """oneDNN writes a matmul's scale for each row as groups of 1xK. That is a mask without K."""
    if scale.argument != "src" or src[-1] == 1 or not re.fullmatch(f"(?:1x)+{src[-1]}", scale.groups):
        return scale
    all_but_k = (1 << len(src) - 1) - 1
    return replace(scale, policy=str(scale.matmul_mask(len(src)) & all_but_k), groups="1x1")


def scale_operands(
    g: Graph, scales: Iterable[Scale], shape_of: Callable[[Scale], Shape]
) -> dict[str, Tensor | float]:
    """By argument. `shape_of` gives the shape that makes a scale broadcast against the result."""
    operands: dict[str, Tensor | float] = {}
    for scale in scales:
        argument = scale.argument
        if argument not in ("src", "wei", "dst") or scale.groups != "1x1":
            raise scale.refusal()
        dtype = computed_dtype(scale.dtype)
        if scale.value is None:
            operands[argument] = g.tensor(f"{argument}_scale", shape_of(scale), dtype)
        elif scale.value != 1:
            operands[argument] = scale.value
    return operands


def _read_entry(text: str, default_dtype: str) -> Scale:
    argument, _, rest = text.lower().partition(":")
    policy, *fields = rest.split(":")
    if not argument or not policy or len(policy) > 20 or (policy in _SCALARS and not fields):
        raise Error(_FORM)
    has_value = policy in _SCALARS or (policy == "0" and bool(fields) and fields[0] not in DTYPES)
    # Older files mark a value that is given at run time with a star.
    value = read_number("A common scale", fields.pop(0).removesuffix("*")) if has_value else None
    dtype = fields.pop(0) if fields and fields[0] in DTYPES else default_dtype
    return Scale(
        text, "src" if argument == "src0" else argument, policy, value, dtype, ":".join(fields) or "1x1"
    )
