"""Reads a problem's tensors back from its key, which is all that a stored row is sure to have."""

import re
from functools import lru_cache

from workbench.core.errors import Error
from workbench.graph.problem import Problem
from workbench.ops.registry import find_anchor
from workbench.tensors.dtypes import DTYPES, value_dtype
from workbench.tensors.specs import TensorSpec, read_shape

_TENSOR = re.compile(r" (x\d+|save_t\d+)=(\w+)\[([\dx]*)\]([a-l]*(?:@[\dx+]*)?)")
_LONGEST_KEY = 100_000


@lru_cache(maxsize=1 << 12)
def outline_of(key: str) -> Problem | None:
    """The key's problem without its pointwise steps, or None if the key is not a graph's."""
    try:
        problem = _parse(key) if len(key) <= _LONGEST_KEY else None
        is_sound = problem and all(
            value_dtype(s.dtype) in DTYPES for s in (*problem.inputs, *problem.outputs)
        )
        return problem if problem and is_sound and 0 <= problem.traffic <= problem.nbytes < 2**80 else None
    except (Error, ValueError, LookupError, ArithmeticError, TypeError, RecursionError):
        return None  # a history may come from anywhere


def _parse(key: str) -> Problem | None:
    operation, *words = key.split()
    if (op := find_anchor(operation)) is None:
        return None
    # Shapes and layouts are empty for tensors without axes, and a key omits its empty words.
    shapes = words.pop(0).split(":") if words[0][0] in "0123456789:" else [""]
    dtypes = words[0].split(":")
    layouts = words[1].split(":") if shapes[0] or len(dtypes) > 1 else [""]
    *main, stored = zip(dtypes, layouts, strict=True)
    specs = [
        TensorSpec.from_tag(read_shape(shape), *each)
        for shape, each in zip(shapes, main or [stored], strict=True)
    ]
    step, shape = op.read_key(specs, dict(word.partition("=")[::2] for word in words))
    named = {
        name: TensorSpec.from_tag(read_shape(sizes), dtype, tag)
        for name, dtype, sizes, tag in _TENSOR.findall(key)
    }
    others = (spec for name, spec in named.items() if name.startswith("x"))
    saved = tuple((name.removeprefix("save_"), spec) for name, spec in named.items() if name[0] != "x")
    return Problem((*specs[: len(main)], *others), (step,), TensorSpec.from_tag(shape, *stored), op, saved)
