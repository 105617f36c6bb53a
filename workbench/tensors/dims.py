"""Sizes that vary from call to call."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from workbench.core.errors import Error, Unsupported, whole_number

Sizes = Mapping[str, int]  # a value for each Dim, by its name


class Varying:
    """A Dim, or a product that has one. Its factors come outermost first, as a reshape joins axes."""

    factors: tuple["Dim | int", ...]

    def __mul__(self, other: Any) -> "Size":
        return product([self, _as_factor(other)])

    def __rmul__(self, other: Any) -> "Size":
        return product([_as_factor(other), self])

    def _refuse(self, *unused: Any) -> NoReturn:
        raise Unsupported(f"{self} varies, so it can be multiplied but not used in other arithmetic.")

    __add__ = __radd__ = __sub__ = __rsub__ = __floordiv__ = __truediv__ = __mod__ = __neg__ = _refuse


@dataclass(frozen=True, repr=False)
class Dim(Varying):
    """The size of an axis that each call sets, from 0 to `max`. Axes with one name have one size."""

    name: str
    max: int

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.isidentifier():
            raise Error(f"A Dim's name must be an identifier, such as 'tokens', not {self.name!r}.")
        object.__setattr__(self, "max", whole_number(f"The max of {self.name}", self.max))
        if self.max < 1:
            raise Error(f"The max of {self.name} must be 1 or more.")

    def __repr__(self) -> str:
        return self.name

    @property
    def factors(self) -> tuple["Dim"]:  # type: ignore[override]
        return (self,)


@dataclass(frozen=True, repr=False)
class Product(Varying):
    factors: tuple[Dim | int, ...]

    def __repr__(self) -> str:
        return "*".join(map(str, self.factors))


Size = int | Varying
VaryingShape = tuple[Size, ...]


def factors_of(size: Size) -> tuple[Dim | int, ...]:
    return size.factors if isinstance(size, Varying) else (size,)


def product(sizes: Iterable[Size]) -> Size:
    """Neighbouring numbers are multiplied out."""
    factors: list[Dim | int] = []
    for factor in (each for size in sizes for each in factors_of(size) if each != 1):
        if factors and not isinstance(factor, Dim) and not isinstance(last := factors[-1], Dim):
            factors[-1] = last * factor
        else:
            factors.append(factor)
    if 0 in factors:
        return 0
    return Product(tuple(factors)) if len(factors) > 1 else factors[0] if factors else 1


def dims_in(value: Any) -> list[Dim]:
    """Those of a size, or of a shape."""
    if isinstance(value, tuple | list):
        return [dim for each in value for dim in dims_in(each)]
    return [each for each in value.factors if isinstance(each, Dim)] if isinstance(value, Varying) else []


def multiplier(size: Size) -> int:
    """The product of its factors that are numbers."""
    return math.prod(factor for factor in factors_of(size) if not isinstance(factor, Dim))


def resolved(value: Any, sizes: Sizes) -> Any:
    """A size or a shape, with numbers for the Dims in `sizes`. Any other value is returned as it is."""
    if isinstance(value, Varying):
        return product(sizes.get(f.name, f) if isinstance(f, Dim) else f for f in value.factors)
    is_varying_shape = isinstance(value, tuple | list) and dims_in(value)
    return tuple(resolved(each, sizes) for each in value) if is_varying_shape else value


def at_maximum(value: Any) -> Any:
    return resolved(value, {dim.name: dim.max for dim in dims_in(value)})


def is_prefix(size: Size) -> bool:
    """Whether its actual positions are the first ones of an axis that is padded to a larger size."""
    return not dims_in(factors_of(size)[1:])


def _as_factor(value: Any) -> Size:
    return value if isinstance(value, Varying) else whole_number("A number that multiplies a Dim", value)
