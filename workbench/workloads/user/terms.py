"""The terms on which a kernel's verdict is given, apart from its data."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Terms:
    checked: tuple[str, ...]
    poisoned: tuple[str, ...]
    has_expect: bool
    rtol: float | None
    atol: float | None
    structs: str | None  # a hash of the checked structs' fields, which a problem's key leaves out
    constants: str | None  # a hash of their values
    witness: str | None = None  # without `expect`, the config that the others were compared with

    @staticmethod
    def from_json(text: Any) -> "Terms | None":
        """None for a row that has none, or none that make sense: a history may come from anywhere."""
        try:
            given = json.loads(text)
            names = {key: tuple(map(str, given[key])) for key in ("checked", "poisoned")}
            limits = {key: None if given[key] is None else float(given[key]) for key in ("rtol", "atol")}
            return Terms(**given | names | limits)
        except (TypeError, ValueError, KeyError, OverflowError, RecursionError):
            return None

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    def identity(self, geometry: Mapping[str, Any]) -> str:
        """For the fingerprint. Stored rows depend on its exact spelling."""
        check = (self.checked, self.poisoned, not self.has_expect, self.rtol, self.atol)
        return repr((geometry, (*check, self.structs) if self.structs else check))

    def checks_as(self, other: "Terms") -> bool:
        """Whether the same arrays are compared alike, whatever the tolerance and reference config."""
        return replace(self, rtol=other.rtol, atol=other.atol, witness=other.witness) == other

    def is_as_tight_as(self, other: "Terms") -> bool:
        pairs = ((self.rtol, other.rtol), (self.atol, other.atol))
        return all(a in (b, 0) or (a is not None and b is not None and a < b) for a, b in pairs)
