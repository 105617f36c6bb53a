"""Sizes that follow the knobs and scalar arguments, such as a launch's grid."""

import numbers
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from workbench.core.errors import Error
from workbench.space.expressions import Expression
from workbench.space.rules import Rule, call_with_names, wanted_names
from workbench.workloads.user.tunable import listed

Size = int | Expression | Callable[..., Any]


def size_parts(what: str, value: Any, names: Collection[str]) -> tuple[Size, ...]:
    """Checks a number, expression or function, or a tuple of up to three. They may read `names`."""
    parts: list[Size] = []
    for part in listed(value):
        if isinstance(part, str):
            part = Expression(part)
            part.require_names(names)
        elif callable(part):
            wanted_names(part, names)
        elif not isinstance(part, numbers.Integral):
            raise Error(f"{what} takes whole numbers, expressions or functions, not {part!r}.")
        parts.append(part)
    if not 1 <= len(parts) <= 3:
        raise Error(f"{what} has one to three axes, not {len(parts)}.")
    return tuple(parts)


def resolve_sizes(what: str, parts: Iterable[Size], values: Mapping[str, Any]) -> tuple[int, ...]:
    sizes: list[Any] = []
    for part in parts:
        if isinstance(part, Expression):
            sizes.append(part.value(values))
        else:
            result = call_with_names(part, values) if callable(part) else part
            sizes.extend(result if isinstance(result, tuple | list) else [result])
    if not 1 <= len(sizes) <= 3 or not all(
        isinstance(size, numbers.Real) and size % 1 == 0 for size in sizes
    ):
        raise Error(f"{what} must be one to three whole numbers, and is {tuple(sizes)} for {dict(values)}.")
    return tuple(map(int, sizes))


def names_read(parts: Iterable[Size], known: Collection[str]) -> set[str]:
    """The knobs and scalars that they may read."""
    names: set[str] = set()
    for size in parts:
        if isinstance(size, Expression):
            names |= size.names
        elif callable(size):
            names |= Rule(size).names(known)
    return names


def sizes_key(parts: Iterable[Size]) -> tuple[Any, ...]:
    """Equal for sizes that were given alike."""
    return tuple(size.text if isinstance(size, Expression) else size for size in parts)
