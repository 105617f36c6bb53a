"""What the drivers' descriptors share: names, weights, and keys that each take a number."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, TypeVar

from workbench.core.errors import Error

_WEIGHT = re.compile(r"\*([0-9]{1,18})(?=&|$)")
_NOT_IN_NAME = re.compile(r"[\s*&\x00-\x1f]+")
_PAIR = re.compile(r"(eps)((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?)_?|([a-mo-z]+)([0-9]{1,18})_?")
_PAIRS = re.compile(f"(?:{_PAIR.pattern})*")

T = TypeVar("T")


class Label(NamedTuple):
    name: str = ""
    weight: int = 1
    suffix: str = ""  # as it follows the sizes


UNNAMED = Label()


def read_label(suffix: str) -> Label:
    """`n"a*3&b*2"` names two layers of one shape, which therefore occurs five times."""
    if not suffix:
        return UNNAMED
    name = suffix.removeprefix("_")[1:].strip("\"'“”")
    counts = _WEIGHT.findall(name)
    if not counts:
        return Label(name, 1, suffix)
    uncounted = name.count("&") + 1 - len(counts)
    return Label(_WEIGHT.sub("", name), sum(map(int, counts)) + uncounted, suffix)


def make_label(name: str, weight: int) -> Label:
    """For a problem from another format, whose name may hold what a descriptor's cannot."""
    if not name and weight == 1:
        return UNNAMED
    word = _NOT_IN_NAME.sub("_", name)
    return Label(name, weight, f'_n"{word}"' if weight == 1 else f'_n"{word}*{weight}"')


def descriptor_kind(driver: str) -> str:
    return f"{'an' if driver[0] in 'aeiou' else 'a'} {driver} descriptor"


def read_keys(text: str, driver: str, known: Collection[str]) -> tuple[dict[str, str], Label]:
    """`mb8_ic32n"name"` gives the numbers by key, as text, and the label."""
    pairs = _PAIRS.match(text)
    assert pairs
    values = {eps or key: small or whole for eps, small, key, whole in _PAIR.findall(pairs[0])}
    rest = text[pairs.end() :]
    stranger = next((key for key in values if key not in known), None)
    if stranger or rest[:1] not in ("", "n"):
        raise Error(
            f"Cannot read {stranger or rest[:20]!r}. {descriptor_kind(driver).capitalize()} has the keys "
            f"{', '.join(known)}, each with a number of 0 or more, and then may have n and a name."
        )
    return values, read_label(rest)


def spatial_axes(given: Mapping[str, T]) -> tuple[T, ...]:
    """From the axes d, h and w that a descriptor uses: h alone means a square, and d alone a cube."""
    used = "".join(given)
    if used in ("dh", "dw"):
        raise Error("With a d axis, give both h and w, or neither.")
    return tuple(given.values()) * {"d": 3, "h": 2}.get(used, 1)


def printed_axes(axes: Sequence[T]) -> list[tuple[str, T]]:
    """The reverse of `spatial_axes`."""
    named = list(zip("dhw"[3 - len(axes) :], axes, strict=True))
    return named[:1] if len(set(axes)) == 1 else named
