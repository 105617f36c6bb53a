"""Writes one run: small parts as it goes, so that a kill loses little, then one part in their place."""

import contextlib
import time
from pathlib import Path

from workbench.core.files import digest
from workbench.history import locks, parts
from workbench.history.objects import add_objects
from workbench.history.schema import Row, to_table

_FLUSH_SECONDS = 0.25


class RunWriter:
    """With no folder it stores nothing, and only holds the objects for the run's result."""

    def __init__(self, folder: Path | None) -> None:
        self.objects: dict[str, str] = {}
        self._folder = folder
        self._rows: dict[str, Row] = {}
        self._unsaved_rows: list[Row] = []
        self._unsaved_objects: list[str] = []
        self._parts: list[Path] = []
        self._flushed_at = 0.0
        self._running = contextlib.ExitStack()

    def open(self) -> None:
        """Finds a folder that cannot be written before anything is measured."""
        if self._folder:
            parts.prepare(self._folder)

    def add_object(self, text: str) -> str:
        hash = digest(text)
        if hash not in self.objects:
            self.objects[hash] = text
            self._unsaved_objects.append(hash)
        return hash

    def add(self, row: Row) -> None:
        """A new trial, or a later revision of one."""
        self._rows[row["trial_id"]] = row
        self._unsaved_rows.append(row)

    def flush_if_due(self) -> None:
        if self._folder and self._unsaved_rows and time.monotonic() - self._flushed_at >= _FLUSH_SECONDS:
            self._parts.append(self._publish(self._folder, self._unsaved_rows))
            if len(self._parts) == 1:  # tells a compaction to leave this run's parts alone
                self._running.enter_context(locks.held(self._parts[0]))

    def close(self) -> None:
        with self._running:
            self._join_parts()

    def _join_parts(self) -> None:
        if self._folder and (self._unsaved_rows or len(self._parts) > 1):
            pieces, self._parts = self._parts, [self._publish(self._folder, list(self._rows.values()))]
            for path in pieces:
                with contextlib.suppress(OSError):  # readers drop a duplicate, so a leftover is harmless
                    path.unlink()

    def _publish(self, folder: Path, rows: list[Row]) -> Path:
        # Objects first: no row may name one that is missing.
        add_objects(folder, {hash: self.objects[hash] for hash in self._unsaved_objects})
        part = parts.write_part(folder, to_table(rows))
        self._unsaved_rows, self._unsaved_objects, self._flushed_at = [], [], time.monotonic()
        return part
