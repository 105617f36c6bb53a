"""One sweep's rows, on their way to the history, the progress bar and the caller."""

import math
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future, wait
from datetime import UTC, datetime
from typing import Any, TypeVar

from workbench.core.units import format_time
from workbench.core.version import VERSION
from workbench.history.schema import SCHEMA, Row
from workbench.history.writer import RunWriter
from workbench.tuning.children import Stopped

_POLL_SECONDS = 0.05

T = TypeVar("T")


class OutOfTime(Exception):
    pass


class Run:
    def __init__(
        self,
        writer: RunWriter,
        label: str | None,
        stop: threading.Event | None,
        on_trial: Callable[[Row], object] | None,
        shows_progress: bool,
    ) -> None:
        self.writer = writer
        self.rows: list[Row] = []
        self.notes: list[str] = []
        self._common = {"run_id": uuid.uuid4().hex[:16], "label": label, "workbench_version": VERSION}
        self._stop, self._on_trial, self._shows_progress = stop, on_trial, shows_progress
        self._bar: Any = None
        self._best_us = math.inf

    def record(self, columns: Row) -> Row:
        """Takes a new trial's columns, or a stored row marked as `reused`, which is not stored again."""
        if columns.get("reused"):
            row = columns
        else:
            fresh = {
                "trial_id": uuid.uuid4().hex,
                "revision": 0,
                "timestamp": datetime.now(UTC),
                "reused": False,
            }
            row = dict.fromkeys(SCHEMA.names) | self._common | columns | fresh
            self.writer.add(row)
        self.rows.append(row)
        self.writer.flush_if_due()
        if self._bar is not None and not row["is_baseline"]:
            if row["status"] == "ok" and row["time_us"] < self._best_us:
                self._best_us = row["time_us"]
                self._bar.set_postfix_str(f"best {format_time(self._best_us)}", refresh=False)
            self._bar.update()
        if self._on_trial:
            self._on_trial(dict(row))
        return row

    def revise(self, row: Row, columns: Row) -> None:
        row |= columns | {"revision": row["revision"] + 1}
        self.writer.add(row)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def check_stop(self) -> None:
        if self._stop and self._stop.is_set():
            raise Stopped

    def wait_for(self, future: Future[T], deadline: float) -> T:
        while True:
            self.check_stop()
            if time.monotonic() > deadline:
                raise OutOfTime
            if future.done() or wait([future], _POLL_SECONDS).done:
                return future.result()
            self.writer.flush_if_due()

    def start_progress(self, name: str, total: float) -> None:
        self.end_progress()
        self._best_us = math.inf
        if self._shows_progress:
            from tqdm.auto import tqdm

            self._bar = tqdm(desc=name, total=None if total > 10**9 else int(total), unit="config")

    def end_progress(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None
