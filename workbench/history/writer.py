"""Writes one run: small parts as it goes, so that a kill loses little, then one part in their place."""

import contextlib
import time
from pathlib import Path

from workbench.core.files import digest, write_atomically
from workbench.history import parts
from workbench.history.schema import Row, to_table
from workbench.history.store import object_path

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

    def close(self) -> None:
        if self._folder and (self._unsaved_rows or len(self._parts) > 1):
            pieces, self._parts = self._parts, [self._publish(self._folder, list(self._rows.values()))]
            for path in pieces:
                with contextlib.suppress(OSError):  # readers drop a duplicate, so a leftover is harmless
                    path.unlink()

    def _publish(self, folder: Path, rows: list[Row]) -> Path:
        # Objects first: no row may name one that is missing.
        for hash in self._unsaved_objects:
            if not (path := object_path(folder, hash)).exists():
                write_atomically(path, self.objects[hash].encode())
        part = parts.write_part(folder, to_table(rows))
        self._unsaved_rows, self._unsaved_objects, self._flushed_at = [], [], time.monotonic()
        return part
