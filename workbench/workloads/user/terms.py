"""The terms on which a kernel's verdict is given, apart from its data."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

# For all the outputs, or by an array's name or a struct's `array.field`. None is the dtype's default.
Tolerance = float | Mapping[str, float] | None

# Stored rows without these keep their spelling, so they are left out where they are None.
_OPTIONAL = ("verify", "makers", "flags")


@dataclass(frozen=True)
class Terms:
    checked: tuple[str, ...]
    poisoned: tuple[str, ...]
    has_expect: bool
    rtol: Tolerance
    atol: Tolerance
    structs: str | None  # a hash of the checked structs' fields, which a problem's key leaves out
    constants: str | None  # a hash of their values
    witness: str | None = None  # without `expect` or `verify`, the config that the others were compared with
    verify: str | None = None  # its fingerprint
    makers: str | None = None  # a hash of the functions that make arguments or expected results for a config
    flags: str | None = None  # a hash of the rule by which the compiler's flags follow the knobs

    @staticmethod
    def from_json(text: Any) -> "Terms | None":
        """None for a row that has none, or none that make sense: a history may come from anywhere."""
        try:
            given = json.loads(text)
            names = {key: tuple(map(str, given[key])) for key in ("checked", "poisoned")}
            limits = {key: _read_tolerance(given[key]) for key in ("rtol", "atol")}
            hashes = {key: str(given[key]) for key in _OPTIONAL if key in given}
            return Terms(**given | names | limits | hashes)
        except (TypeError, ValueError, KeyError, OverflowError, RecursionError):
            return None

    def to_json(self) -> str:
        return json.dumps({k: v for k, v in asdict(self).items() if v is not None or k not in _OPTIONAL})

    def identity(self, geometry: Mapping[str, Any]) -> str:
        """For the fingerprint. Stored rows depend on its exact spelling."""
        check = (self.checked, self.poisoned, not self.has_expect, self.rtol, self.atol)
        hashes = [(key, getattr(self, key)) for key in _OPTIONAL if getattr(self, key)]
        return repr((geometry, (*check, self.structs) if self.structs else check, *hashes))

    def checks_as(self, other: "Terms") -> bool:
        """Whether the same arrays are compared alike, whatever the tolerance and reference config."""
        return replace(self, rtol=other.rtol, atol=other.atol, witness=other.witness) == other

    def is_as_tight_as(self, other: "Terms") -> bool:
        pairs = []
        for own, theirs in ((self.rtol, other.rtol), (self.atol, other.atol)):
            names = [name for each in (own, theirs) if isinstance(each, Mapping) for name in each]
            # One number leaves a struct's integers exact, and a field's own tolerance does not.
            if any("." in name for name in names) and own != theirs:
                return False
            pairs += [(tolerance_of(own, n), tolerance_of(theirs, n)) for n in (*self.checked, *names)]
        return all(a in (b, 0) or (a is not None and b is not None and a < b) for a, b in pairs)


def tolerance_of(tolerance: Tolerance, name: str) -> float | None:
    """A field that has none of its own takes its array's."""
    if not isinstance(tolerance, Mapping):
        return tolerance
    while name and name not in tolerance:
        name = name.rpartition(".")[0]
    return tolerance.get(name)


def _read_tolerance(value: Any) -> Tolerance:
    if isinstance(value, dict):
        return {name: float(each) for name, each in value.items()}
    return None if value is None else float(value)
