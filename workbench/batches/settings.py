"""A collection's options, checked."""

import json
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from workbench.core.errors import Error, unknown
from workbench.core.files import digest
from workbench.history.schema import SCHEMA, Row
from workbench.history.selection import select
from workbench.history.store import History
from workbench.problems.listed import ListedProblem

MODES = ("corr", "perf")

# A run's id starts with a hash of its set and options, which is how a later call finds it.
_HASH_DIGITS, _RANDOM_DIGITS = 12, 8


@dataclass(frozen=True)
class Settings:
    is_perf: bool
    name: str
    impl: tuple[str, ...]
    skip_impl: tuple[str, ...]
    tune: bool

    @staticmethod
    def checked(collect: Any, name: Any, impl: Any, skip_impl: Any, tune: Any) -> "Settings":
        if collect not in MODES:
            raise unknown("kind of collection", collect, MODES)
        name = "" if name is None else name
        if not isinstance(name, str) or not name.isprintable():
            raise Error(f"The name must be one line of text, not {name!r}.")
        if collect == "perf" and "," in name:
            raise Error(f"The name {name!r} cannot hold a comma, which separates a record's fields.")
        return Settings(
            collect == "perf", name, _parts("impl", impl), _parts("skip_impl", skip_impl), bool(tune)
        )

    def allows(self, solver: str) -> bool:
        is_wanted = not self.impl or any(part in solver for part in self.impl)
        return is_wanted and not any(part in solver for part in self.skip_impl)

    def find_run(
        self, problems: Sequence[ListedProblem], where: str, history: History | None
    ) -> tuple[str, list[Row]]:
        """The id and rows of the history's newest run of this set with these options, or else a new id."""
        options = json.dumps([where, self.is_perf, self.name, self.impl, self.skip_impl, self.tune])
        texts = (f"{each.text} {each.name}" for each in problems)
        prefix = digest(options, *texts)[:_HASH_DIGITS]
        ids = select(history.folder, ["run_id"])["run_id"].unique().drop_null().to_pylist() if history else []
        if history and (newest := next((id for id in reversed(ids) if id.startswith(prefix)), None)):
            return newest, select(history.folder, SCHEMA.names, {"run_id": newest}).to_pylist()
        return prefix + uuid.uuid4().hex[:_RANDOM_DIGITS], []


def _parts(what: str, given: Any) -> tuple[str, ...]:
    texts = [given] if isinstance(given, str) else () if given is None else given
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        raise Error(f"{what} must be text with commas, or a list of it, not {given!r}.")
    return tuple(part.strip() for text in texts for part in text.split(",") if part.strip())
