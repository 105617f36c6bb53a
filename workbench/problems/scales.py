"""benchdnn's `--attr-scales`. Scales that are constant along the reduction apply to the product."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from workbench.core.errors import Error, Unsupported
from workbench.graph.graph import Graph, Tensor
from workbench.graph.tensors import Shape
from workbench.problems.operands import DTYPES, NAMED_MASKS, computed_dtype, read_number

_SCALARS = ("common", "host_scalar")
_FORM = "Scales are written arg:common:value or arg:mask[:dt[:groups]], and joined by +."


@dataclass(frozen=True)
class Scale:
    text: str
    argument: str
    policy: str
    value: float | None
    dtype: str
    is_plain: bool  # it has no groups, nor any other field

    @property
    def mask(self) -> int:
        mask = int(self.policy) if self.policy.isdecimal() else NAMED_MASKS.get(self.policy)
        if mask is None:
            raise self.refusal()
        return mask

    def refusal(self) -> Unsupported:
        return Unsupported(
            f"The option --attr-scales={self.text} is not supported. A scale is of src, wei or dst, has no "
            "groups, and is constant along the reduction."
        )


@lru_cache(maxsize=256)
def read_scales(text: str) -> dict[str, Scale]:
    """By argument."""
    scales = map(_read_entry, text.split("+")) if text else ()
    return {scale.argument: scale for scale in scales}


def scale_operands(g: Graph, text: str, shape_of: Callable[[Scale], Shape]) -> dict[str, Tensor | float]:
    """By argument. `shape_of` gives the shape that makes a scale broadcast against the result."""
    operands: dict[str, Tensor | float] = {}
    for argument, scale in read_scales(text).items():
        if argument not in ("src", "wei", "dst") or not scale.is_plain:
            raise scale.refusal()
        dtype = computed_dtype(scale.dtype)
        if scale.value is None:
            operands[argument] = g.tensor(f"{argument}_scale", shape_of(scale), dtype)
        elif scale.value != 1:
            operands[argument] = scale.value
    return operands


def _read_entry(text: str) -> Scale:
    argument, _, rest = text.lower().partition(":")
    policy, *fields = rest.split(":")
    if not argument or not policy or len(policy) > 20 or (policy in _SCALARS and not fields):
        raise Error(_FORM)
    has_value = policy in _SCALARS or (policy == "0" and bool(fields) and fields[0] not in DTYPES)
    # Older files mark a value that is given at run time with a star.
    value = read_number("A common scale", fields.pop(0).removesuffix("*")) if has_value else None
    dtype = fields.pop(0) if fields and fields[0] in DTYPES else "f32"
    return Scale(
        text, "src" if argument == "src0" else argument, policy, value, dtype, fields in ([], ["1x1"])
    )
