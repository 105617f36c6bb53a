"""The history's runs, newest first, of which one can be picked."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import ipywidgets
import pandas as pd
import pyarrow as pa

from workbench.core.units import format_time
from workbench.history.schema import SCHEMA, Row
from workbench.history.store import History
from workbench.panels.markup import error_box, heading, tag
from workbench.panels.table import Table

_MOST_LISTED = 200
_COLUMNS = {
    "When": "",
    "Label": "",
    "Problem": "wb-fill",
    "Device": "",
    "Trials": "wb-right",
    "Best": "wb-right",
    "Of baseline": "wb-right",
}


class PastRuns(ipywidgets.Box):
    def __init__(self, history: History, on_pick: Callable[[list[Row], dict[str, Any]], None]) -> None:
        """`on_pick` gets the run's trials on one device, and its row of `history.runs()`."""
        self._history, self._on_pick = history, on_pick
        self._runs: dict[str, dict[str, Any]] = {}
        self.table = Table(columns=[{"label": label, "kind": kind} for label, kind in _COLUMNS.items()])
        self._caption = ipywidgets.HTML()
        super().__init__([heading("Past runs"), self.table.add_class("wb-runs"), self._caption])
        self.add_class("wb-footer")
        self.table.observe(self._pick, "value")
        self.refresh()

    def refresh(self) -> None:
        try:
            runs = self._history.runs()
        except Exception as error:
            self._caption.value = error_box(error)
            return
        listed = runs.head(_MOST_LISTED).to_dict("records")
        self._runs = {f"{run['run_id']} {run['device']} {run['problem']}": run for run in listed}
        self.table.rows = [{"id": id, "cells": _cells(run)} for id, run in self._runs.items()]
        caption = "Pick a run to plot it." if listed else "None yet."
        if len(runs) > len(listed):
            caption += f" These are the latest {len(listed)} of {len(runs):,}."
        folder = self._history.folder
        if folder.is_relative_to(Path.home()):
            folder = "~" / folder.relative_to(Path.home())
        self._caption.value = tag("div", "wb-aside", f"{caption} Trials are kept in {folder}")

    def _pick(self, change: Any) -> None:
        if not (run := self._runs.get(change.new)):
            return
        try:
            frame = self._history.frame()
            trials = frame[(frame["run_id"] == run["run_id"]) & (frame["device"] == run["device"])]
            if trials.empty:  # the folder has changed since it was listed
                self.refresh()
            else:
                self._on_pick(pa.Table.from_pandas(trials, SCHEMA).to_pylist(), run)
        except Exception as error:
            self._caption.value = error_box(error)


def local_time(timestamp: pd.Timestamp) -> str:
    return f"{timestamp.to_pydatetime(warn=False).astimezone():%Y-%m-%d %H:%M}"


def _cells(run: dict[str, Any]) -> list[str]:
    has_best = pd.notna(run["best_us"])
    return [
        local_time(run["timestamp"]),
        run["label"] if pd.notna(run["label"]) else "",
        run["problem"],
        run["device"],
        f"{run['trials']:,}",
        format_time(run["best_us"]) if has_best else "–",
        f"{run['baseline_us'] / run['best_us']:.0%}" if has_best and pd.notna(run["baseline_us"]) else "–",
    ]
