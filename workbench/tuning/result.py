"""What a sweep returns."""

from __future__ import annotations

import html
import math
import weakref
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from workbench.core.errors import Error
from workbench.core.units import format_time
from workbench.engines.registry import stored_timing
from workbench.history.analysis.host_time import host_time_note
from workbench.history.analysis.roofs import rate_text
from workbench.history.exchange.bundle import Bundle
from workbench.history.store.code import TrialCode, trial_id_of
from workbench.history.store.profile_files import PROFILE_FILES, profiles_about
from workbench.history.store.schema import Row, to_table
from workbench.history.store.writer import RunWriter
from workbench.objectives.stored import (
    TIME,
    best_of,
    error_of,
    format_value,
    is_a_time,
    objective_of,
    title_of,
    value_of,
    value_text,
)
from workbench.solvers.baselines.labels import SUPERSEDED, baseline_label, is_superseded
from workbench.space.knobs import config_of, format_config
from workbench.tuning.measure.sampling import is_tie

if TYPE_CHECKING:
    import pandas as pd

_FRAME_COLUMNS = {"reused": pa.bool_(), "tied": pa.bool_()}
_BEST_COLUMNS = {
    **_FRAME_COLUMNS,
    "ties": pa.int64(),
    "default_us": pa.float64(),
    "baseline": pa.string(),
    "baseline_label": pa.string(),
    "baseline_us": pa.float64(),
    "vs_baseline": pa.float64(),
    "default_value": pa.float64(),
    "baseline_value": pa.float64(),
}

# The kernels and functions that each result is of. They are kept outside it, so that it can be pickled.
_SWEPT: weakref.WeakKeyDictionary[SweepResult, Sequence[Any]] = weakref.WeakKeyDictionary()
_FOLDERS: dict[Path, None] = {}  # the histories that this process has swept into


class SweepResult:
    """`notes` says what a reader should know, and `interrupted` whether the sweep was stopped early.

    `run_id` names the run in its history, which is in `folder`.
    """

    def __init__(
        self,
        rows: Sequence[Row],
        objects: Mapping[str, str],
        notes: list[str],
        interrupted: bool,
        writer: RunWriter | None = None,
    ) -> None:
        self.notes, self.interrupted = notes, interrupted
        self.run_id = writer.record.run_id if writer else None
        self.folder = writer.folder if writer else None
        self._edits = writer.edits if writer else None
        self._rows, self._objects = [row | {"tied": False} for row in rows], objects
        groups: dict[tuple[Any, ...], list[Row]] = defaultdict(list)
        for row in self._rows:
            groups[row["problem"], row["device"], row["timing_method"], objective_of(row)].append(row)
        self._groups = [(group, _winner(group)) for group in groups.values()]

    @property
    def rows(self) -> list[Row]:
        """Every trial in order, as `on_trial` gives them, but with the re-timing's figures."""
        return [dict(row) for row in self._rows]

    @cached_property
    def frame(self) -> pd.DataFrame:
        """Every trial in order. `tied` marks a winner and the configs that cannot be told from it."""
        return _to_frame(self._rows, _FRAME_COLUMNS)

    @cached_property
    def best(self) -> pd.DataFrame:
        """The winner of each problem on each device. A problem on which every config failed has no row."""
        return _to_frame([winner for _, winner in self._groups if winner], _BEST_COLUMNS)

    def code(self, trial: Any = None) -> TrialCode:
        """The `source`, `ptx` and `sass` of a trial, given as its row or id; by default, the first winner."""
        if trial is None:
            found = [winner for _, winner in self._groups if winner]
        else:
            found = self.rows_of(trial_id_of(trial))
        if not found:
            raise Error("This sweep has no winner." if trial is None else "This sweep has no such trial.")
        return TrialCode.of(found[0], self._objects.__getitem__)

    def rows_of(self, trial_id: str) -> list[Row]:
        return [row for row in self._rows if row["trial_id"] == trial_id]

    def bundle(self) -> Bundle:
        """The trials with their sources, graphs and profiles, for a merge, a comparison or a report."""
        bundle = Bundle.of_rows(self._rows, self._objects, self._edits)
        stored = PROFILE_FILES.read_all(self.folder) if self.folder else {}
        return replace(bundle, profiles=profiles_about(stored, bundle.table))

    def summary(self) -> str:
        blocks = [_summarise(group, winner) for group, winner in self._groups] or ["No trial finished."]
        return "\n".join([*blocks, *(["Stopped early."] if self.interrupted else []), *self.notes])

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.summary())}</pre>"


def keep_subjects(result: SweepResult, subjects: Sequence[Any]) -> SweepResult:
    """While the result lives, so do they, and a row of it is enough to profile a trial."""
    _SWEPT[result] = subjects
    _FOLDERS.update({result.folder: None} if result.folder else {})
    return result


def swept_folders() -> list[Path]:
    return list(_FOLDERS)[::-1]


def live_result_of(trial_id: str) -> SweepResult | None:
    return next((result for result in list(_SWEPT)[::-1] if result.rows_of(trial_id)), None)


def _winner(rows: list[Row]) -> Row | None:
    passed = [row for row in rows if row["status"] == "ok" and not row["is_baseline"]]
    if (best := best_of(passed)) is None:
        return None
    for row in passed:
        row["tied"] = row["sampling"] != "loser" and _is_tied(row, best)
    best["tied"] = True
    baselines = [row for row in rows if row["is_baseline"] and row["status"] == "ok"]
    baseline = min(baselines, key=is_superseded, default=None)
    is_fair = baseline is not None and not is_superseded(baseline)
    baseline_us = baseline["time_us"] if baseline and is_fair else None
    return best | {
        "ties": sum(row["tied"] for row in passed) - 1,
        "default_us": next((row["time_us"] for row in passed if row["is_default"]), None),
        "baseline": baseline and baseline["solver"],
        "baseline_label": baseline and (baseline_label(baseline) if is_fair else SUPERSEDED),
        "baseline_us": baseline_us,
        "vs_baseline": baseline_us and baseline_us / best["time_us"],
        "default_value": next((value_of(row) for row in passed if row["is_default"]), None),
        "baseline_value": value_of(baseline) if baseline and is_fair else None,
    }


def _is_tied(row: Row, best: Row) -> bool:
    if objective_of(best) == TIME:
        return is_tie(*(each["samples_us"] or [each["time_us"]] for each in (row, best)))
    value, least = value_of(row), value_of(best)
    return (
        value is not None and least is not None and value - least <= math.hypot(error_of(row), error_of(best))
    )


def _to_frame(rows: Sequence[Row], extra: Mapping[str, pa.DataType]) -> pd.DataFrame:
    table = to_table(rows)
    for name, kind in extra.items():
        table = table.append_column(name, pa.array([row[name] for row in rows], kind))
    return table.to_pandas()


def _times(winner: Row) -> list[str]:
    figures = [format_time(winner["time_us"]), *filter(None, [rate_text(winner)])]
    if winner["vs_baseline"]:
        figures.append(f"{winner['vs_baseline']:.0%} of {winner['baseline_label']}")
    if winner["default_us"]:
        figures.append(f"{winner['default_us'] / winner['time_us']:.2f}× the default config")
    return figures


def _values(winner: Row) -> list[str]:
    figures = [f"{value_text(winner)} in {format_time(winner['time_us'])}"]
    if winner["power_w"]:
        figures[0] += f" at {winner['power_w']:.0f} W"
    for name, column in (
        (winner["baseline_label"], "baseline_value"),
        ("the default config", "default_value"),
    ):
        if winner[column] is not None:
            figures.append(f"against {format_value(objective_of(winner), winner[column])} for {name}")
    return figures


def _summarise(rows: list[Row], winner: Row | None) -> str:
    trials = [row for row in rows if not row["is_baseline"]]
    counts = Counter(row["status"] for row in trials) + Counter(reused=sum(row["reused"] for row in trials))
    tally = ", ".join(f"{count} {status}" for status, count in counts.items())
    remark = stored_timing(rows[0]["engine"]).remark
    lines = [
        f"{rows[0]['problem']} on {rows[0]['device']}" + f" ({remark})" * bool(remark),
        f"  {len(trials)} config{'s' * (len(trials) != 1)}: {tally or 'none'}",
    ]
    objective = objective_of(rows[0])
    lines[0] += f", by {title_of(objective)}" * (objective != TIME)
    if winner is None and counts["ok"]:
        return "\n".join([*lines, "  the objective gave no config that passed a finite value"])
    if winner is None:
        return "\n".join(lines + [f"  none passed; the first said: {row['message']}" for row in trials[:1]])
    figures = _times(winner) if is_a_time(objective) else _values(winner)
    lines.append(f"  best: {', '.join(figures)}")
    lines.append(f"  {winner['solver']}: {format_config(config_of(winner), winner['solver'])}")
    if winner["baseline_label"] == SUPERSEDED:
        lines.append(f"  {SUPERSEDED}")
    if winner["ties"]:
        lines.append(f"  tied with {winner['ties']} other config{'s' * (winner['ties'] > 1)}")
    # Under load, the message has that note, and any on what widens the uncertainty.
    if note := winner["message"] if winner["energy_j"] else host_time_note(winner):
        lines.append(f"  {note}")
    if winner["throttle"]:
        lines.append(f"  the device was throttled while it was timed: {winner['throttle']}")
    return "\n".join(lines)
