"""Writes one run: small parts as it goes, so that a kill loses little, then one part in their place."""

import contextlib
import sys
import time
import uuid
from dataclasses import replace
from pathlib import Path

from workbench.core.files import digest
from workbench.history.store import locks, parts
from workbench.history.store.edits import Edits, edit_of_run, run_path
from workbench.history.store.objects import add_objects
from workbench.history.store.run_records import RunRecord
from workbench.history.store.schema import Row, to_table

_FLUSH_SECONDS = 0.25


class RunWriter:
    """With no folder it stores nothing, and only holds the objects and the record for the run's result."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self.objects: dict[str, str] = {}
        self.record = RunRecord(uuid.uuid4().hex[:16])
        self.edits = Edits()  # the record, as it was last written
        self._rows: dict[str, Row] = {}
        self._reused: dict[str, None] = {}
        self._unsaved_rows: dict[str, Row] = {}
        self._unsaved_objects: list[str] = []
        self._has_unsaved_reuse = False
        self._parts: list[Path] = []
        self._flushed_at = 0.0
        self._running, self._record_lock = contextlib.ExitStack(), contextlib.ExitStack()

    def open(self, record: RunRecord | None = None) -> None:
        """Finds a folder that cannot be written before anything is measured."""
        self.record = record or self.record
        self._reused = dict.fromkeys(self.record.trial_ids)
        if self.folder:
            parts.prepare(self.folder)
            if source := self.record.call.source:
                add_objects(self.folder, {source: self.objects[source]})
        self._write_record()

    def add_object(self, text: str) -> str:
        hash = digest(text)
        if hash not in self.objects:
            self.objects[hash] = text
            self._unsaved_objects.append(hash)
        return hash

    def add(self, row: Row) -> None:
        """A new trial, or a later revision of one."""
        self._rows[row["trial_id"]] = self._unsaved_rows[row["trial_id"]] = row

    def reuse(self, trial_id: str) -> None:
        """A stored trial joins the run, and is not stored again."""
        if trial_id not in self._reused:
            self._reused[trial_id], self._has_unsaved_reuse = None, True

    def release(self, trial_id: str) -> None:
        """A reused trial leaves the run, which has measured it again."""
        self._reused.pop(trial_id, None)
        self._has_unsaved_reuse = True

    def prepare(self) -> None:
        """For a moment of waiting. Arrow imports pandas for its first table, which would hold up a row."""
        if self.folder and "pandas" not in sys.modules:
            to_table([{}])

    def flush_if_due(self) -> None:
        if time.monotonic() - self._flushed_at >= _FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        if not self.folder:
            return
        if self._has_unsaved_reuse:
            self._write_record()
            self._flushed_at = time.monotonic()
        if self._unsaved_rows:
            self._parts.append(self._publish(self.folder, list(self._unsaved_rows.values())))
            if len(self._parts) == 1:  # tells a compaction to leave this run's parts alone
                self._running.enter_context(locks.held(self._parts[0]))

    def close(self, *, is_finished: bool = True) -> None:
        with self._running, self._record_lock:
            self._join_parts()
            if self.folder:  # so that a run that reused every trial also mends a damaged object
                add_objects(self.folder, {hash: self.objects[hash] for hash in self._unsaved_objects})
            self.record = replace(self.record, finished=is_finished)
            self._write_record()

    def _write_record(self) -> None:
        """Replaces the run's record. The lock on the record tells other processes that the run is alive."""
        self.record = replace(self.record, trial_ids=tuple(self._reused), revision=self.record.revision + 1)
        edits = edit_of_run(self.record)
        if self.folder:
            with self._record_lock.pop_all():  # the old record stays locked until it is gone
                edits.add_to(self.folder, lambda path: self._record_lock.enter_context(locks.held(path)))
                for name in self.edits.records:
                    with contextlib.suppress(OSError):  # readers take the highest revision
                        run_path(self.folder, name).unlink()
        self.edits, self._has_unsaved_reuse = edits, False

    def _join_parts(self) -> None:
        if self.folder and (self._unsaved_rows or len(self._parts) > 1):
            pieces, self._parts = self._parts, [self._publish(self.folder, list(self._rows.values()))]
            for path in pieces:
                with contextlib.suppress(OSError):  # readers drop a duplicate, so a leftover is harmless
                    path.unlink()

    def _publish(self, folder: Path, rows: list[Row]) -> Path:
        # Objects first: no row may name one that is missing.
        add_objects(folder, {hash: self.objects[hash] for hash in self._unsaved_objects})
        part = parts.write_part(folder, to_table(rows))
        self._unsaved_rows, self._unsaved_objects, self._flushed_at = {}, [], time.monotonic()
        return part
