"""What is stored of a profile: counters and no diagnosis, so a later release reads them by its own rules."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from workbench.core.cautions import warn
from workbench.core.documents import field_of, parse_json
from workbench.core.errors import Error
from workbench.history.store.profile_files import PROFILE_FILES, trial_keys
from workbench.space.knobs import Config

VERSION = 1
_WHERE = "A profile"
_LARGEST_COUNT = 1e30


class Counters(dict[str, float]):
    """A counter that a GPU or a version of ncu does not have reads as 0."""

    def __missing__(self, name: str) -> float:
        return 0.0

    def ratio(self, part: str, whole: str) -> float:
        return self[part] / self[whole] if self[whole] > 0 else 0.0


@dataclass(frozen=True)
class Counted:
    """One launch of one kernel."""

    name: str
    counters: Counters
    places: dict[str, str] = field(default_factory=dict)  # by cause, the file and line that are most to blame
    # Likewise the instruction's offset and mnemonic. They are not stored.
    culprits: dict[str, tuple[int, str]] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class ProfileRecord:
    """One config of one problem. It has no launches if its counters could not be read."""

    problem: str
    device: str
    solver: str
    config: Config
    launches: Sequence[Counted] = ()
    # The compiler's and the launch's figures, named as a row's columns, with `blocks` and `multiprocessors`.
    resources: Counters = field(default_factory=Counters)
    knobs: dict[str, list[str]] = field(default_factory=dict)  # by topic, those that bear on it
    trial_id: str | None = None
    fingerprint: str | None = None
    data_hash: str | None = None
    trial_time_us: float | None = None  # as the sweep measured it, without a profiler
    timing_method: str | None = None  # of that time
    made: str | None = None  # in UTC

    @property
    def keys(self) -> set[str]:
        return trial_keys(vars(self))

    def to_json(self) -> str:
        launches = [{"name": e.name, "counters": e.counters, "places": e.places} for e in self.launches]
        return json.dumps(
            {"format": PROFILE_FILES.format, "version": VERSION, **vars(self), "launches": launches}
        )

    @staticmethod
    def from_json(text: str) -> "ProfileRecord":
        document = parse_json(text, _WHERE)
        if (version := field_of(document, "version", int, _WHERE)) != VERSION:
            raise Error(f"It has version {version}, and this release reads version {VERSION}. Upgrade.")
        launches = [
            Counted(
                field_of(each, "name", str, _WHERE), _counters(each, "counters"), _of(each, "places", str)
            )
            for each in field_of(document, "launches", list, _WHERE)
        ]
        kinds = dict.fromkeys(("trial_id", "fingerprint", "data_hash", "timing_method", "made"), str)
        optional: dict[str, Any] = {
            name: field_of(document, name, kind, _WHERE)
            for name, kind in (kinds | {"trial_time_us": float}).items()
            if document.get(name) is not None
        }
        if not 0 <= optional.get("trial_time_us", 0) < _LARGEST_COUNT:
            raise Error(f"{_WHERE} has an impossible trial_time_us.")
        problem, device, solver = (
            field_of(document, n, str, _WHERE) for n in ("problem", "device", "solver")
        )
        return ProfileRecord(
            problem,
            device,
            solver,
            _of(document, "config", int | float | str),
            launches,
            _counters(document, "resources"),
            {topic: list(map(str, names)) for topic, names in _of(document, "knobs", list).items()},
            **optional,
        )


def parse_profiles(texts: Mapping[str, str]) -> dict[str, ProfileRecord]:
    """Oldest first, with a warning for each that cannot be read."""
    records = {}
    for name in sorted(texts):
        try:
            records[name] = ProfileRecord.from_json(texts[name])
        except Error as error:
            warn(f"{PROFILE_FILES.skipped} {name}: {error}")
    return records


def newest_of(records: Sequence[ProfileRecord], row: Mapping[str, Any]) -> ProfileRecord | None:
    """`records` are oldest first."""
    keys = trial_keys(row)
    return next((record for record in reversed(records) if record.keys & keys), None)


def without_superseded(records: Sequence[ProfileRecord]) -> list[ProfileRecord]:
    """The newest of each trial's. They stay oldest first."""
    kept: list[ProfileRecord] = []
    seen: set[str] = set()
    for record in reversed(records):
        if not record.keys & seen:
            kept.append(record)
        seen |= record.keys
    return kept[::-1]


def _of(entry: Any, key: str, kind: Any) -> dict[str, Any]:
    values = field_of(entry, key, dict, _WHERE)
    if not all(isinstance(value, kind) for value in values.values()):
        raise Error(f"{_WHERE} has a value of the wrong type in {key!r}.")
    return values


def _counters(entry: Any, key: str) -> Counters:
    values = _of(entry, key, int | float)
    if not all(0 <= value < _LARGEST_COUNT for value in values.values()):
        raise Error(f"{_WHERE} has an impossible number in {key!r}.")
    return Counters(values)
