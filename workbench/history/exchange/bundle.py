"""Trials on their way into a history, a comparison or a report, with all that is stored beside them."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from workbench.history.store import locks, parts
from workbench.history.store.edits import Edits, edits_of
from workbench.history.store.grouping import studies_of
from workbench.history.store.model_files import MODEL_FILES, add_models, each_model_once, models_about
from workbench.history.store.objects import OBJECT_COLUMNS, add_objects, read_objects
from workbench.history.store.profile_files import PROFILE_FILES, add_profiles, profiles_about
from workbench.history.store.run_records import in_order_of_use, with_reuses
from workbench.history.store.schema import SCHEMA, Row, to_table
from workbench.history.store.selection import reusing_runs, select


@dataclass(frozen=True)
class Bundle:
    """`table` has each trial once, oldest first. `find_object` gives None for a hash that it lacks."""

    table: pa.Table
    find_object: Callable[[str], str | None] = lambda _: None
    edits: Edits = field(default_factory=Edits)
    models: Mapping[str, str] = field(default_factory=dict)  # the texts of models' records, by name
    profiles: Mapping[str, str] = field(default_factory=dict)  # likewise

    @staticmethod
    def of_folder(folder: Path, where: Mapping[str, Any] = {}) -> "Bundle":
        table, edits = select(folder, SCHEMA.names, where), edits_of(folder)
        edits = edits.about(table, reusing_runs(folder, where)) if where else edits
        models = MODEL_FILES.read_all(folder)
        models = models_about(models, table) if where and models else models
        profiles = PROFILE_FILES.read_all(folder)
        profiles = profiles_about(profiles, table) if where else profiles
        return Bundle(table, _finder(folder, table), edits, models, profiles)

    @staticmethod
    def of_rows(
        rows: Sequence[Row], objects: Mapping[str, str] | Path | None = None, edits: Edits | None = None
    ) -> "Bundle":
        """`objects` maps hashes to their texts, or is the folder of a history that has them."""
        table = parts.each_once(to_table(rows))
        find = _finder(objects, table) if isinstance(objects, Path) else (objects or {}).get
        return Bundle(table, find, edits or Edits())

    @staticmethod
    def joined(bundles: Sequence["Bundle"]) -> "Bundle":
        def find_object(hash: str) -> str | None:
            return next(
                (text for hashes, b in owners if hash in hashes if (text := b.find_object(hash))), None
            )

        owners = [(set(_hashes(bundle.table)), bundle) for bundle in bundles]
        edits = Edits({name: record for b in bundles for name, record in b.edits.records.items()})
        table = parts.each_once(pa.concat_tables(bundle.table for bundle in bundles))
        models = each_model_once({name: text for b in bundles for name, text in b.models.items()})
        profiles = {name: text for b in bundles for name, text in b.profiles.items()}
        return Bundle(edits.relabel(table), find_object, edits, models, profiles)

    def objects(self) -> dict[str, str]:
        return {hash: text for hash in _hashes(self.table) if (text := self.find_object(hash)) is not None}

    def studies(self, *, by_run: bool = False) -> Iterator[list[Row]]:
        """Each trial once, in the order of its last use; or `by_run`, once under each run that holds it."""
        table = self.table.append_column("forgotten", self.edits.is_forgotten(self.table))
        return studies_of((with_reuses if by_run else in_order_of_use)(table, self.edits.reuses))

    def add_to(self, folder: Path) -> int:
        """Counts the trials that were new to the folder, or newer than its own."""
        parts.prepare(folder)
        with locks.held_folder(folder):
            present = select(folder, ["trial_id", "revision"])
            place = pc.index_in(self.table["trial_id"], present["trial_id"].combine_chunks())
            stored = present["revision"].fill_null(0).take(place)
            new = self.table.filter(pc.greater(self.table["revision"].fill_null(0), stored).fill_null(True))
            # Rows are written last, so that no reader sees one without its objects, or without an edit that
            # forgets it.
            add_objects(folder, self.objects())
            self.edits.add_to(folder)
            add_models(folder, self.models)
            add_profiles(folder, self.profiles)
            for start in range(0, len(new), parts.ROWS_PER_PART):
                parts.write_part(folder, new.slice(start, parts.ROWS_PER_PART))
        return len(new)


def _hashes(table: pa.Table) -> list[str]:
    return [hash for name in OBJECT_COLUMNS for hash in pc.unique(table[name]).drop_null().to_pylist()]


def _finder(folder: Path, table: pa.Table) -> Callable[[str], str | None]:
    """It reads the table's objects when the first is asked for, and warns once of all that it cannot."""

    @functools.cache
    def read() -> dict[str, str]:
        return read_objects(folder, _hashes(table))

    return lambda hash: read().get(hash)
