"""One sweep's rows, on their way to the history, the progress bar and the caller."""

import math
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from datetime import UTC, datetime
from typing import Any, TypeVar

from workbench.core.version import VERSION
from workbench.history.store.schema import SCHEMA, Row
from workbench.history.store.writer import RunWriter
from workbench.objectives.base import BY_TIME, BaseObjective, ObjectiveError
from workbench.objectives.stored import format_value, value_of
from workbench.tuning.workers.children import Stopped

_POLL_SECONDS = 0.05

T = TypeVar("T")


class OutOfTime(Exception):
    pass


class Run:
    def __init__(
        self,
        writer: RunWriter,
        stop: threading.Event | None,
        on_trial: Callable[[Row], object] | None,
        shows_progress: bool,
        objective: BaseObjective = BY_TIME,
    ) -> None:
        self.writer, self.objective = writer, objective
        self.rows: list[Row] = []
        self.notes: list[str] = []
        self._stop, self._on_trial, self._shows_progress = stop, on_trial, shows_progress
        self._bar: Any = None
        self._best = math.inf

    @property
    def id(self) -> str:
        return self.writer.record.run_id

    def record(self, columns: Row) -> Row:
        """Takes a new trial's columns, or a stored row marked as `reused`, which is not stored again.

        A trial that is `borrowed` from another objective is stored anew, with its value under this one.
        """
        fault = None
        if columns.get("reused"):
            row = columns
            self.writer.reuse(row["trial_id"])
        else:
            row = dict.fromkeys(SCHEMA.names) | columns | self._identity() | {"reused": False}
            row["reused"], fault = row.pop("borrowed", False), self._evaluate(row)
            if retried := row.pop("retries", None):
                self._supersede(retried, row)
            self.writer.add(row)
        self.rows.append(row)
        self.writer.flush_if_due()
        if self._bar is not None and not row["is_baseline"]:
            if (value := value_of(row)) is not None and value < self._best:
                self._best = value
                self._bar.set_postfix_str(f"best {format_value(self.objective.name, value)}", refresh=False)
            self._bar.update()
        if self._on_trial:
            self._on_trial(dict(row))
        if fault:
            raise fault
        return row

    def revise(self, row: Row, columns: Row) -> None:
        row |= columns | {"revision": row["revision"] + 1}
        self._store_again(row)

    def remeasure(self, row: Row, columns: Row) -> None:
        """Puts a new trial in the place of a reused one, so that the run that stored it keeps its figures."""
        self.writer.release(row["trial_id"])
        row |= columns | self._identity()
        self._store_again(row)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def check_stop(self) -> None:
        if self._stop and self._stop.is_set():
            raise Stopped

    def wait_for(self, future: Future[T], deadline: float) -> T:
        self.first_done([future], deadline)
        return future.result()

    def first_done(self, futures: Sequence[Future[T]], deadline: float) -> int:
        """The place of the first that has its answer, once any has."""
        while True:
            self.check_stop()
            if time.monotonic() > deadline:
                raise OutOfTime
            if done := wait(futures, _POLL_SECONDS, FIRST_COMPLETED).done:
                return min(map(futures.index, done))
            self.writer.prepare()
            self.writer.flush_if_due()

    def start_progress(self, name: str, total: float) -> None:
        self.end_progress()
        self._best = math.inf
        if self._shows_progress:
            from tqdm.auto import tqdm

            self._bar = tqdm(desc=name, total=None if total > 10**9 else int(total), unit="config")

    def end_progress(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None

    def _evaluate(self, row: Row) -> ObjectiveError | None:
        """Gives the row its value. A fault is to be raised only once the trial has been stored."""
        try:
            row |= self.objective.columns(row)
        except ObjectiveError as error:
            row |= {"objective": self.objective.name, "objective_value": None, "objective_error": None}
            if not row["is_baseline"]:  # which has no knobs or registers for a function to read
                kept = " The trials so far are stored, and a mended function reuses them."
                error.args = (f"{error}{kept * bool(self.writer.folder)}",)
                return error
        return None

    def _store_again(self, row: Row) -> None:
        fault = self._evaluate(row)
        self.writer.add(row)
        if fault:
            raise fault

    def _identity(self) -> Row:
        return {
            "trial_id": uuid.uuid4().hex,
            "revision": 0,
            "timestamp": datetime.now(UTC),
            "run_id": self.id,
            "label": self.writer.record.label,
            "workbench_version": VERSION,
        }

    def _supersede(self, earlier: Row, row: Row) -> None:
        """A resumed run holds one trial of a config, even if it has to try that config again."""
        if earlier["run_id"] == self.id:
            row |= {name: earlier[name] for name in ("trial_id", "timestamp")}
            row["revision"] = earlier["revision"] + 1
        else:
            self.writer.release(earlier["trial_id"])
